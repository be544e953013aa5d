"""Turns the user's files into a market.

`read` turns the files into long rows, `intraday` reduces bars to daily rows, `build` lays the rows on days by stocks
and adjusts them, and `screen` looks for look-ahead and bad values. `run` drives them and writes to a `destination`,
`adding` gives a finished market more fields, and `open` gives a market from any source.
"""
