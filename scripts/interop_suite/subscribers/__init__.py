"""A minimal application on each subscriber library.

Each takes a port, the hub's URL and a topic, and subscribes with a secret. For every delivery that the library
hands to it, it prints `accepted`, the signature's algorithm and the body.
"""
