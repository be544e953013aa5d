"""The test on the validation period. Each end of a search takes one recorded look, kept under `validation` in `meta`.

That record has, for the families `alphas` and `portfolio`, the number of looks and the figures of all that was tested.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import date
from typing import TYPE_CHECKING

import numpy as np

from agonalpha.analysis.caveats import read_through
from agonalpha.analysis.listing import alpha_of, listed, seal_of
from agonalpha.analysis.periods import reads_by_others
from agonalpha.analysis.portfolio import StoredPortfolio
from agonalpha.analysis.significance import Series, p_value, significance_level, unrecorded_level
from agonalpha.store.reader import Reader
from agonalpha.store.records import Family, Json, RunMeta
from sim_adapters.errors import AgonAlphaError, StopError
from sim_adapters.protocol import Simulator
from sim_adapters.records import Pnl

if TYPE_CHECKING:
    from agonalpha.construction.sample import Sample
    from agonalpha.store.writer import Writer
    from sim_adapters.importer.open import MarketSource
    from sim_adapters.local.simulator import LocalSimulator
    from sim_adapters.market import Market

GRACE = 2.0
"""Seconds that a search which was stopped may go on testing."""
FEWEST_UNREAD = 20
"""With fewer days of the validation period that nobody has read, nothing is significant."""
_KEPT_FIGURES = (
    *("sharpe", "net_sharpe", "returns", "net_returns", "turnover", "drawdown", "fitness", "days"),
    *("active_returns", "information_ratio"),
)


class _StoppedError(Exception):
    """The time for testing is over."""


def keep_figures(figures: Json, **more: object) -> Json:
    """Those of a period's figures that a run stores, and any `more`."""
    return {key: figures[key] for key in _KEPT_FIGURES if key in figures} | more


def validation_results(
    market: "Market",
    seal: date,
    alphas: Sequence[Json],
    portfolio: StoredPortfolio | None,
    last_read: str | None,
    on_traded: Callable[[Pnl], None] = lambda pnl: None,
) -> Iterator[tuple[Family, str, Json]]:
    """The family, key and figures of the portfolio, and then of each alpha. `on_traded` gets the portfolio's PnL.

    An idea that was screened on some days passes a test there by luck, so `p_value` is of the days after `last_read`.
    """
    from agonalpha.analysis.positions import PositionSimulator, performance, periods_of
    from agonalpha.analysis.trading import describe_search, trade_portfolio

    def tested(figures: Json, pnl: Series) -> Json:
        if not last_read:
            return keep_figures(figures, p_value=p_value(pnl))
        days = int(np.count_nonzero(market.dates[unseen.start : unseen.stop] > np.datetime64(last_read)))
        chance = p_value(pnl[-days:]) if days >= FEWEST_UNREAD else 1.0
        return keep_figures(figures, p_value=chance, read_through=last_read, unread_days=days)

    if not alphas and not portfolio:
        return
    periods = periods_of(market, seal, portfolio.alpha if portfolio else alpha_of(alphas[0]))
    simulator, unseen = PositionSimulator(market, periods.search, periods.validation), periods.validation
    if portfolio:
        track = trade_portfolio(portfolio, simulator, periods)
        on_traded(track.daily(simulator.days).pnl)
        in_search = describe_search(portfolio, track, simulator, periods.search)
        yield "portfolio", portfolio.key, tested(track.figures(unseen), track.judged(unseen)) | in_search
    for row in alphas:
        daily = simulator.daily(alpha_of(row), unseen)
        yield "alphas", row["request"], tested(performance(daily), daily.pnl.net.values)


@asynccontextmanager
async def validate_afterwards(
    simulator: Simulator, writer: "Writer", reader: Reader, sample: "Sample | None" = None
) -> AsyncIterator[None]:
    """Around a search: however it ends, test what it has found, if its simulator keeps days back.

    A search that ends by itself first has its portfolio's model fitted, on `sample`.
    """
    from sim_adapters.local.simulator import LocalSimulator

    if not isinstance(simulator, LocalSimulator):
        yield
        return
    try:
        yield
    except BaseException:
        with suppress(AgonAlphaError):  # what ended the search is the cause to report
            await _look(simulator, writer, reader, sample, GRACE)
        raise
    await _look(simulator, writer, reader, sample, None)


async def _look(
    simulator: "LocalSimulator", writer: "Writer", reader: Reader, sample: "Sample | None", seconds: float | None
) -> None:
    """Test the listed alphas and the portfolio in a thread, and store whatever is done within so many `seconds`."""
    writer.set_meta(
        state="running", reason="The search is over. What it found is being tested on the validation period."
    )
    if reader.meta()["config"].get("proposer", {}).get("kind") not in ("builtin", "llm"):
        # An agent or a program can run commands of its own while it proposes.
        writer.set_meta(reads=reads_by_others(simulator.market, reader.meta(), reader.folder))
    await writer.commit()
    meta, stop, portfolio = reader.meta(), threading.Event(), StoredPortfolio.of(reader)
    record, traded = meta.get("validation", {}), list[Pnl]()
    tested = record["alphas"]["figures"] if "alphas" in record else {}
    alphas = [row for row in listed(reader) if row["request"] not in tested]
    found: dict[Family, Json] = {"alphas": {}, "portfolio": {}}
    if portfolio and portfolio.blend:
        if seconds or reader.model_pnl(portfolio.key):  # There is no time to fit it, or it has been tested already.
            portfolio = None
        else:
            portfolio.reader = None  # A reader belongs to one thread.
            writer.event("notice", message="Fitting the portfolio's model, and testing it on the validation period.")

    def check() -> None:
        if stop.is_set():
            raise _StoppedError

    def test() -> None:
        from agonalpha.analysis.trading import model_of

        with suppress(_StoppedError):
            if portfolio and portfolio.blend:
                model_of(portfolio, simulator.market, simulator.periods, sample, check)
            for family, key, figures in validation_results(
                simulator.market, seal_of(meta), alphas, portfolio, read_through(meta), traded.append
            ):
                check()
                found[family][key] = figures

    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.to_thread(test), seconds)
    finally:
        stop.set()
        if portfolio and found["portfolio"]:
            writer.save_model(portfolio.key, portfolio.model.model_dump_json() if portfolio.model else "", traded[0])
        for family, figures in found.items():
            before = record.get(family, {"looks": 0, "figures": {}})
            # A test stands as it was made: a later read of its days takes nothing from it.
            if (after := figures | before["figures"]) != before["figures"]:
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

    def catch_up(self, alphas: Sequence[Json], portfolio: StoredPortfolio | None, moved: "MarketSource") -> None:
        """Test what no recorded look has. A reader cannot write to a run, so this look leaves no trace."""
        alphas = [row for row in alphas if ("alphas", row["request"]) not in self._figures]
        portfolio = None if portfolio and ("portfolio", portfolio.key) in self._figures else portfolio
        if not alphas and not portfolio:
            return
        from agonalpha.analysis.positions import market_of

        so_far = {"alphas": self._reader.node_counts()["done"], "portfolio": self._reader.event_count("admit", "evict")}
        try:
            market, seal, last_read = market_of(self._meta, moved), seal_of(self._meta), read_through(self._meta)
            for family, key, figures in validation_results(market, seal, alphas, portfolio, last_read):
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
        unread = [row["validation"].get("unread_days") for row in judged if row["validation"]]
        return {
            "first": self._meta["periods"]["first"],
            "last": self._meta["periods"]["last"],
            "read_before": bool(read_through(self._meta)),
            "all_read": bool(unread) and all(days is not None and days < FEWEST_UNREAD for days in unread),
            "tested": len(self._figures),
            "looks": max((kept["looks"] for kept in self._record.values()), default=0),
            "unrecorded": len(self._figures) - self._recorded,
            "untested": sum(row["validation"] is None for row in judged),
        }
