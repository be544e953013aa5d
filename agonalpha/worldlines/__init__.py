"""Worldlines: invented futures that continue a market from its last day, for stress tests.

A `manifest` says how each stage ends, `scenarios` holds the nine that are built in, `prices` draws the closes, and
`extension` makes a whole market of them. docs/worldlines.md gives the method.
"""
