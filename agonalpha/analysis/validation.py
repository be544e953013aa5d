"""The test on the validation period. Each end of a search takes one recorded look, kept under `validation` in `meta`.

That record has, for the families `alphas` and `portfolio`, the number of looks and the figures of all that was tested.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import date, timedelta
from typing import TYPE_CHECKING

from agonalpha.analysis.findings import order_to_keep
from agonalpha.analysis.listing import Row, alpha_of, listed, portfolio_key, seal_of, shares_of
from agonalpha.analysis.significance import Family, p_value
from agonalpha.store.reader import Reader
from agonalpha.store.writer import Writer
from sim_adapters.errors import AgonAlphaError
from sim_adapters.local.simulator import LocalSimulator
from sim_adapters.protocol import Simulator
from sim_adapters.scoring.correlation import correlation
from sim_adapters.scoring.costs import DEFAULT_COST_BPS
from sim_adapters.scoring.metrics import Daily

if TYPE_CHECKING:
    from sim_adapters.market import Market

GRACE = 2.0
"""Seconds that a search which was stopped may go on testing."""
_KEPT = ("sharpe", "net_sharpe", "returns", "net_returns", "turnover", "drawdown", "fitness", "days")


def tests(
    market: "Market", seal: date, alphas: Sequence[Row], members: Sequence[Row], threads: int | None = None
) -> Iterator[tuple[Family, str, Row]]:
    """The family, key and figures of the portfolio, and then of each alpha."""
    from agonalpha.analysis.combining import as_one
    from agonalpha.analysis.positions import PositionSimulator, figures

    def tested(daily: Daily) -> Row:
        found = figures(daily, DEFAULT_COST_BPS)
        return {key: found[key] for key in _KEPT} | {"p_value": p_value(daily.pnl.values)}

    periods = market.periods(seal)
    books = PositionSimulator(market, periods.search, periods.validation, threads)
    if members:
        shares = shares_of(members)
        weights, (alpha, count) = books.netted(shares), as_one(shares)
        searched, unseen = (books.settled(weights, alpha, period) for period in (periods.search, periods.validation))
        tracking = correlation(books.daily(alpha, periods.search).pnl, searched.pnl)
        formula = alpha.model_dump(mode="json") | {"members": count, "tracking": tracking}
        in_search = {"metrics": figures(searched, DEFAULT_COST_BPS), "formula": formula}
        yield "portfolio", portfolio_key(members), tested(unseen) | in_search
    for row in alphas:
        yield "alphas", row["request"], tested(books.daily(alpha_of(row), periods.validation))


@asynccontextmanager
async def validated(simulator: Simulator, writer: Writer, reader: Reader) -> AsyncIterator[None]:
    """Around a search: however it ends, test what it has found, if its simulator keeps days back."""
    if not isinstance(simulator, LocalSimulator):
        yield
        return
    unseen, sealed = simulator.periods.validation, simulator.periods.holdout
    seal = sealed.first if sealed else simulator.market.dates[-1].item() + timedelta(days=1)
    writer.note(periods={"first": str(unseen.first), "last": str(unseen.last), "seal": str(seal)})
    try:
        yield
    except BaseException:
        with suppress(AgonAlphaError):  # what ended the search is the cause to report
            await _look(simulator, writer, reader, GRACE)
        raise
    await _look(simulator, writer, reader, None)
    writer.note(order=order_to_keep(reader))


async def _look(simulator: LocalSimulator, writer: Writer, reader: Reader, seconds: float | None) -> None:
    await writer.commit()
    meta, stop = reader.meta(), threading.Event()
    found: dict[Family, Row] = {"alphas": {}, "portfolio": {}}
    work = tests(simulator.market, seal_of(meta), listed(reader), meta.get("portfolio", []))

    def test() -> None:
        for family, key, figures in work:
            if stop.is_set():
                return
            found[family][key] = figures

    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.to_thread(test), seconds)
    finally:
        stop.set()
        record = meta.get("validation", {})
        for family, figures in found.items():
            before = record.get(family, {"looks": 0, "figures": {}})
            if (after := before["figures"] | figures) != before["figures"]:
                record[family] = {"looks": before["looks"] + 1, "figures": after}
        writer.note(validation=record)
