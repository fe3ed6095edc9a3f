"""The servers and clients that scenarios are made of."""
