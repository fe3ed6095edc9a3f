"""One module for each scenario, with `PROGRAMS` and `play`. `__main__` lists them."""
