"""Turns the user's files into a market.

`sources` finds the files, `tables`, `layouts` and `qlib` read them as batches of long rows, `rows` keeps those, and `grid`
lays one column at a time on days by stocks. `build` then adjusts, splices, screens and derives the fields.
"""

from sim_adapters.local.importer.importing import import_in_memory, import_market
from sim_adapters.local.importer.options import ImportOptions

__all__ = ["ImportOptions", "import_in_memory", "import_market"]
