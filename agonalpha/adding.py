"""`add_field`: a model's scores, or any other values, as a field of a market."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from sim_adapters.importer.adding import add_in_memory, add_to_store
from sim_adapters.importer.open import MarketSource, open_market
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.report import note_on_adding
from sim_adapters.market import Market
from sim_adapters.market.store import is_store


def add_field(
    market: MarketSource,
    values: "pd.DataFrame | pd.Series[float] | str | Path",
    name: str | None = None,
    *,
    lag: int | None = None,
    allow: Sequence[str] = (),
    replace: bool = False,
) -> Market:
    """Give a market a field, such as a model's scores, after screening it for look-ahead as an import does.

    Args:
        market: Whatever `open_market` takes. The path of an imported market has the field written to its folder.
            Anything else, such as an open `Market`, stays as it is, and the result lives in memory.
        values: A file, a long table with dates and symbols as columns or index, or a table of dates by symbols.
            A value is dated by the close at which it is known.
        name: The field's name. Without it, each column of a long table becomes a field.
        lag: Days from a row's date until its figures were known.
        allow: Fields to keep although the screen would set them aside.
        replace: Whether to replace a field of that name that was added before.

    Returns:
        The market with the field. What was left out or doubted is a Python warning, and is in its `notes`.

    Raises:
        UsageError: The name is taken, or no field passed the screen. The market is unchanged.
        StopError: The values or the market cannot be read, or they share no symbol.
    """
    if isinstance(values, pd.Series):
        values = values.to_frame(name or values.name or "score")
    source = Path(values).expanduser() if isinstance(values, str | Path) else values
    options = ImportOptions(lag=lag, allow=[allow] if isinstance(allow, str) else allow, replace=replace)
    before = open_market(market)
    if isinstance(market, str | Path) and before.source and is_store(before.source):
        wider = add_to_store(before.source, [source], name, options)
    else:
        wider = add_in_memory(before, [source], name, options)
    for note in wider.notes:
        if note not in before.notes and note not in map(note_on_adding, wider.added):
            warnings.warn(note, stacklevel=2)
    return wider
