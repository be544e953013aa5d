"""The test on the validation period. Each end of a search takes one recorded look, kept under `validation` in `meta`.

That record has, for the families `alphas` and `portfolio`, the number of looks and the figures of all that was tested.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import date
from typing import TYPE_CHECKING

from agonalpha.analysis.caveats import validation_reads
from agonalpha.analysis.listing import alpha_of, listed, portfolio_key, seal_of, shares_of
from agonalpha.analysis.significance import p_value, significance_level, unrecorded_level
from agonalpha.store.reader import Reader
from agonalpha.store.records import Family, Json, Member, RunMeta
from sim_adapters.errors import AgonAlphaError, StopError
from sim_adapters.protocol import Simulator
from sim_adapters.scoring.correlation import correlation
from sim_adapters.scoring.metrics import Daily

if TYPE_CHECKING:
    from agonalpha.store.writer import Writer
    from sim_adapters.importer.open import MarketSource
    from sim_adapters.local.simulator import LocalSimulator
    from sim_adapters.market import Market

GRACE = 2.0
"""Seconds that a search which was stopped may go on testing."""
_KEPT = ("sharpe", "net_sharpe", "returns", "net_returns", "turnover", "drawdown", "fitness", "days")


def validation_results(
    market: "Market", seal: date, alphas: Sequence[Json], members: Sequence[Member], threads: int | None = None
) -> Iterator[tuple[Family, str, Json]]:
    """The family, key and figures of the portfolio, and then of each alpha."""
    from agonalpha.analysis.combining import as_one
    from agonalpha.analysis.positions import PositionSimulator, performance, periods_of

    def tested(daily: Daily) -> Json:
        found = performance(daily)
        return {key: found[key] for key in _KEPT} | {"p_value": p_value(daily.pnl.net.values)}

    if not alphas and not members:
        return
    periods = periods_of(market, seal, alpha_of(alphas[0] if alphas else members[0]))
    simulator = PositionSimulator(market, periods.search, periods.validation, threads)
    if members:
        shares = shares_of(members)
        weights, (alpha, count) = simulator.netted(shares), as_one(shares)
        searched, unseen = (
            simulator.execute(weights, alpha, period).daily for period in (periods.search, periods.validation)
        )
        tracking = correlation(simulator.daily(alpha, periods.search).pnl, searched.pnl)
        formula = alpha.model_dump(mode="json") | {"members": count, "tracking": tracking}
        in_search = {"metrics": performance(searched), "formula": formula}
        yield "portfolio", portfolio_key(members), tested(unseen) | in_search
    for row in alphas:
        yield "alphas", row["request"], tested(simulator.daily(alpha_of(row), periods.validation))


@asynccontextmanager
async def validate_afterwards(simulator: Simulator, writer: "Writer", reader: Reader) -> AsyncIterator[None]:
    """Around a search: however it ends, test what it has found, if its simulator keeps days back."""
    from sim_adapters.local.simulator import LocalSimulator

    if not isinstance(simulator, LocalSimulator):
        yield
        return
    try:
        yield
    except BaseException:
        with suppress(AgonAlphaError):  # what ended the search is the cause to report
            await _look(simulator, writer, reader, GRACE)
        raise
    await _look(simulator, writer, reader, None)


async def _look(simulator: "LocalSimulator", writer: "Writer", reader: Reader, seconds: float | None) -> None:
    await writer.commit()
    meta, stop = reader.meta(), threading.Event()
    found: dict[Family, Json] = {"alphas": {}, "portfolio": {}}
    work = validation_results(simulator.market, seal_of(meta), listed(reader), meta.get("portfolio", []))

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
        writer.set_meta(validation=record)


class ValidationTests:
    """The figures of the validation period, each with the level that its p-value must beat to be significant."""

    def __init__(self, reader: Reader, meta: RunMeta) -> None:
        self._reader, self._meta = reader, meta
        self._record = meta.get("validation", {})
        self._figures: dict[tuple[Family, str], Json] = {}
        for family, kept in self._record.items():
            level = significance_level(family, kept["looks"], len(kept["figures"]) if family == "alphas" else 1)
            self._figures |= {(family, key): figures | {"level": level} for key, figures in kept["figures"].items()}
        self._recorded = len(self._figures)
        self.trouble = ""
        """Why `catch_up` could not test, if it could not."""

    def catch_up(self, alphas: Sequence[Json], members: Sequence[Member], moved: "MarketSource") -> None:
        """Test what no recorded look has. A reader cannot write to a run, so this look leaves no trace."""
        alphas = [row for row in alphas if ("alphas", row["request"]) not in self._figures]
        members = [] if ("portfolio", portfolio_key(members)) in self._figures else members
        if not alphas and not members:
            return
        from agonalpha.analysis.positions import market_of

        so_far = {"alphas": self._reader.node_counts()["done"], "portfolio": self._reader.event_count("admit", "evict")}
        try:
            market, seal = market_of(self._meta, moved), seal_of(self._meta)
            for family, key, figures in validation_results(market, seal, alphas, members):
                self._figures[family, key] = figures | {"level": unrecorded_level(so_far[family])}
        except StopError as error:
            self.trouble = f" {error}"

    def of(self, family: Family, key: str) -> Json:
        """The keys `validation` and `significant` of an alpha or the portfolio. Both are None until it is tested."""
        figures = self._figures.get((family, key))
        # A run of format 1 has its p-values from before costs.
        significant = figures and figures["p_value"] <= figures["level"] and figures["net_sharpe"] > 0
        return {"validation": figures, "significant": significant}

    def summary(self, judged: Sequence[Json]) -> Json:
        """The period, and how many tests were made on it."""
        return {
            "first": self._meta["periods"]["first"],
            "last": self._meta["periods"]["last"],
            "read_before": bool(validation_reads(self._meta)),
            "tested": len(self._figures),
            "looks": max((kept["looks"] for kept in self._record.values()), default=0),
            "unrecorded": len(self._figures) - self._recorded,
            "untested": sum(row["validation"] is None for row in judged),
        }
