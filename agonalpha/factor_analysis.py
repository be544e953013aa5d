"""Tear sheets from Python: `analyze`, and the `TearSheet` that it returns."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agonalpha.backtest import BacktestSession, opened_market, shared_backtester
from agonalpha.tear_sheet import loading
from agonalpha.tear_sheet.figures import HORIZONS, QUANTILES, Measurement, check_options, measure
from agonalpha.tear_sheet.page import page_values
from sim_adapters.errors import UsageError
from sim_adapters.importer.open import MarketSource
from sim_adapters.importer.options import ImportOptions
from sim_adapters.local.simulator import DEFAULT_MEMORY_MB
from sim_adapters.records import Settings

if TYPE_CHECKING:
    import pandas as pd

    from agonalpha.run import Run


@dataclass(frozen=True, eq=False, repr=False)
class TearSheet:
    """A signal's tear sheet. A notebook shows it as a page with charts, and the properties give tables."""

    _measured: Measurement

    def __repr__(self) -> str:
        net_sharpe = self.figures["books"][0]["net_sharpe"]
        return f"<TearSheet of {self.figures['name']!r}: rank IC {self.ic[1]}, net Sharpe {net_sharpe}>"

    def _repr_html_(self) -> str:
        """In a frame of its own, so that its style sheet does not reach the notebook."""
        page = escape(self.html())
        return f'<iframe srcdoc="{page}" title="Tear sheet" style="width:100%;height:900px;border:0"></iframe>'

    def html(self) -> str:
        """The whole sheet as one page that needs no other file."""
        from agonalpha.web.rendering import embedded, render

        return render("tear_sheet_file.html", embedded=embedded(), link=None, **page_values(self._measured))

    @property
    def figures(self) -> dict[str, Any]:
        """Everything but the daily series, as `agonalpha analyze --json` prints it."""
        return self._measured.figures

    @property
    def ic(self) -> dict[int, float | None]:
        """The mean rank IC, by horizon in days."""
        return {int(horizon): value for horizon, value in self.figures["ic"].items()}

    @property
    def exposures(self) -> dict[str, float | None]:
        """The mean rank correlation with each style."""
        return dict(self.figures["exposures"])

    @property
    def horizons(self) -> "pd.DataFrame":
        """A row for each horizon: ICs and quantile spreads with their margins, monotonicity and turnover."""
        return self._table("horizons", "horizon")

    @property
    def quantiles(self) -> "pd.DataFrame":
        """A row for each quantile: its mean return and turnover at each horizon."""
        return self._table("quantiles", "quantile")

    @property
    def decay(self) -> "pd.DataFrame":
        """The rank IC against the returns of single later days."""
        return self._table("decay", "day")

    @property
    def monthly(self) -> "pd.DataFrame":
        """The mean IC and rank IC of each month."""
        return self._table("monthly", "month")

    @property
    def books(self) -> "pd.DataFrame":
        """What the whole book, each leg and the neutral signal earn."""
        return self._table("books", "book")

    @property
    def costs(self) -> "pd.DataFrame":
        """The net Sharpe and returns at each cost."""
        return self._table("costs", "cost_bps")

    @property
    def capacity(self) -> "pd.DataFrame":
        """The net Sharpe and returns at each size of the book. Empty on a market without volumes."""
        return self._table("capacity", "capital")

    @property
    def daily(self) -> "pd.DataFrame":
        """The IC, rank IC, quantile returns and turnover at each horizon, dated by the signal's close."""
        import pandas as pd

        plain, persistence, columns = self._measured.daily.plain, self._measured.daily.persistence, dict[str, Any]()
        for place, horizon in enumerate(self.ic):
            whole = {"rank_ic": plain.rank_ic, "ic": plain.ic, "autocorrelation": persistence.autocorrelation}
            columns |= {f"{name}_{horizon}": series[:, place] for name, series in whole.items()}
            for name, series in (("returns", plain.quantile_returns), ("turnover", persistence.turnover)):
                columns |= {f"q{q}_{name}_{horizon}": each for q, each in enumerate(series[:, place].T, 1)}
        return pd.DataFrame(columns, pd.DatetimeIndex(self._measured.dates, name="date"))

    def _table(self, name: str, index: str) -> "pd.DataFrame":
        import pandas as pd

        rows = self.figures[name]
        return pd.json_normalize(rows, sep="_").set_index(index).astype(float) if rows else pd.DataFrame()


def analyze(
    signal: "str | PathLike[str] | pd.DataFrame | pd.Series[float] | None" = None,
    market: MarketSource = None,
    *,
    dialect: str | None = None,
    run: "str | PathLike[str] | Run | None" = None,
    node: str | int | None = None,
    horizons: Sequence[int] = HORIZONS,
    quantiles: int = QUANTILES,
    memory_mb: int = DEFAULT_MEMORY_MB,
    **settings: Any,
) -> TearSheet:
    """Make a signal's tear sheet, on the search period unless `start` or `end` names other days.

    Args:
        signal: An expression in FASTEXPR. Or values from elsewhere, dated by the close at which they are known: a
            table of dates by symbols, a long table, a Series indexed by date and symbol, or the `Path` of a file.
        market: Whatever `open_market` takes. By default the demo, or the market of `run`.
        dialect: "qlib" or "alpha101", if the expression is not in FASTEXPR.
        run: In place of `signal`, a run or its folder. Without `node`, its portfolio is analyzed.
        node: The node of `run` whose alpha is analyzed, with its own dates and settings.
        horizons: The days over which returns are measured. One day is always among them.
        quantiles: Into how many groups each day's stocks are sorted.
        memory_mb: The memory that the backtester stays within.
        **settings: Those of `simulate`, such as `universe`, `delay`, `neutralization`, `end` and `cost_bps`.

    Returns:
        The figures, tables and charts. A doubt about them is a Python warning, and is shown on the sheet.

    Raises:
        RepairError: The expression is wrong or names a field that the market lacks, or the signal never ranks stocks.
        StopError: An argument is wrong (`UsageError`), or the market, the run or the table cannot be read.
    """
    horizons = check_options(horizons, quantiles)
    if (signal is None) == (run is None) or (node is not None and run is None):
        raise UsageError("Give either a signal, or a run with or without one of its nodes.")
    if dialect is not None and not isinstance(signal, str):
        raise UsageError("A dialect is the notation of an expression. Leave it out for a table or a run.")
    settings = {{"start": "start_date", "end": "end_date"}.get(key, key): value for key, value in settings.items()}
    if unknown := settings.keys() - Settings.model_fields.keys():
        raise UsageError(f"There is no setting {min(unknown)!r}. `analyze` takes those of `simulate`.")
    if run is not None:
        from agonalpha.run import Run

        chosen = None if node is None else str(node)
        with Run(run.path if isinstance(run, Run) else Path(run)) as opened:
            subject = loading.from_run(opened.reader, chosen, market, memory_mb, **settings)
    elif isinstance(signal, str):
        session = BacktestSession(shared_backtester(opened_market(market), memory_mb), dialect, **settings)
        subject = loading.from_expression(session, signal)
    else:
        subject = loading.from_table(_table(signal), ImportOptions(), opened_market(market), memory_mb, **settings)
    for doubt in subject.warnings:
        warnings.warn(doubt, stacklevel=2)
    return TearSheet(measure(subject, horizons, quantiles))


def _table(signal: object) -> "Path | pd.DataFrame":
    import pandas as pd

    if isinstance(signal, PathLike):
        return Path(signal).expanduser()
    if isinstance(signal, pd.Series):
        return signal.to_frame("signal")
    if isinstance(signal, pd.DataFrame):
        return signal
    raise UsageError(f"A signal is an expression, a path or a pandas table, not a {type(signal).__name__}.")
