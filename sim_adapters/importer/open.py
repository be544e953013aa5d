"""One way in for every kind of market."""

from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union

from sim_adapters.market.demo import demo_contents
from sim_adapters.market.market import Market
from sim_adapters.market.store import is_store, read_store

if TYPE_CHECKING:
    import pandas as pd

MarketSource: TypeAlias = Union[str, Path, "pd.DataFrame", Market, None]


def open_market(source: MarketSource = None) -> Market:
    """The demo (None or "demo"), an imported market, or a file, folder or long DataFrame, imported with defaults.

    Show the user `Market.notes`: they say what an import spliced or set aside.
    """
    if isinstance(source, Market):
        return source
    if source is None or (isinstance(source, str | Path) and str(source) == "demo"):
        return Market(demo_contents())
    if isinstance(source, str | Path):
        source = Path(source).expanduser()
        if is_store(source):
            return Market(read_store(source))

    from sim_adapters.importer import import_in_memory

    return import_in_memory(source)
