"""Turns the user's files into a market.

`read` turns the files into long rows, `build` lays them on days by stocks and adjusts them, and `screen` looks for
look-ahead and bad values. `run` drives the three, and `open` gives a market from any source.
"""
