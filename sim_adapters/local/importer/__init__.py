"""Turns the user's files into a market.

`sources` finds the files; `tables`, `layouts` and `qlib` read them as batches of long rows, which `timing` dates;
`rows` keeps those; `grid` lays one column at a time on days by stocks; `build` adjusts, splices and derives; and
`outlet` screens and writes.
"""

from sim_adapters.local.importer.importing import import_in_memory, import_market
from sim_adapters.local.importer.options import ImportOptions

__all__ = ["ImportOptions", "import_in_memory", "import_market"]
