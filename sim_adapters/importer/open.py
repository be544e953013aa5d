"""Opens a market from any source: the demo, a market's folder, or the user's files or DataFrame."""

from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union

from sim_adapters.market.demo import demo_contents
from sim_adapters.market.market import Market
from sim_adapters.market.store import is_store, read_store

if TYPE_CHECKING:
    import pandas as pd

MarketSource: TypeAlias = Union[str, Path, "pd.DataFrame", Market, None]


def open_market(source: MarketSource = None) -> Market:
    """Open a market of daily stock data.

    Args:
        source: None or "demo" for the synthetic demo; a folder written by `agonalpha data import`; or a file, a
            folder of files or a long DataFrame, which is imported in memory with the default options.

    Returns:
        The market. Its `notes` say what the import adjusted, spliced or set aside, so show them to the user.

    Raises:
        StopError: The source is missing, damaged or ambiguous. The message names the cause and the fix.
    """
    if isinstance(source, Market):
        return source
    if source is None or (isinstance(source, str | Path) and str(source) == "demo"):
        return Market(demo_contents())
    given = Path(source).expanduser() if isinstance(source, str | Path) else source
    if isinstance(given, Path) and is_store(given):
        market = Market(read_store(given))
    else:
        from sim_adapters.importer.run import import_in_memory  # Loads pandas and Arrow, which takes a while.

        market = import_in_memory(given)
    market.source = given.resolve() if isinstance(given, Path) else None
    return market
