"""The local backtester as a `Simulator`. Importing this module and making a simulator load no data and no compiler."""

import asyncio
from dataclasses import replace
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sim_adapters.catalogue import Catalogue
from sim_adapters.errors import RepairError, StopError, UsageError
from sim_adapters.fastexpr import is_level_free, parse
from sim_adapters.importer.open import open_market
from sim_adapters.inspection import Profile
from sim_adapters.local.pool import Pool, cores
from sim_adapters.market import Market, Periods
from sim_adapters.market.periods import days_before
from sim_adapters.protocol import Platform
from sim_adapters.records import Alpha, Pnl, Record, Result, user_settings
from sim_adapters.scoring.costs import DEFAULT_COST_BPS

if TYPE_CHECKING:
    from sim_adapters.local.backtester import Backtester
    from sim_adapters.local.cluster import Cluster
    from sim_adapters.local.universe_view import UniverseView

DEFAULT_MEMORY_MB = 1792
MIN_SEARCH_DAYS = 45
MIN_LABELLED = 0.8
"""A search is not offered a group that labels less of the universe: who has a label may tell of the future."""
_AUDIT = 1.0
"""An audit is the last that a pipeline waits for, so it is as urgent as work can be."""


class LocalSimulator:
    """A `Simulator` that backtests on a market of your own. Alphas without dates are simulated on the search period.

    Args:
        market: An open market, or the path of an imported one or of a data file. None is the demo.
        universe: ALL or TOPn. By default TOP1000, or all of a smaller market.
        delay: Days from a signal's close to the close at which it is traded.
        holdout_start: The first sealed day, in place of the market's own.
        threads: Simulations at once. By default, one for each core.
        memory_mb: The memory for running simulations and the cache.
        cluster: The address of a Dask scheduler, whose workers then simulate.
        start: The first day of the search period. By default the end of the warm-up.
        cost_bps: What each dollar traded costs, in basis points.
        borrow_bps: What each dollar held short costs a year, in basis points.
        capital: The book's size, long plus short, in the market's currency. With it, orders pay for market impact.
        price_limit: The exchange's daily price limit in percent, or 0 for none. By default the data shows it.

    Raises:
        StopError: From `describe`, if the market cannot be opened or searched with these arguments.
    """

    def __init__(
        self,
        market: Market | str | Path | None,
        universe: str | None = None,
        delay: int = 1,
        holdout_start: date | None = None,
        threads: int | None = None,
        memory_mb: int = DEFAULT_MEMORY_MB,
        cluster: str | None = None,
        *,
        start: date | None = None,
        cost_bps: float = DEFAULT_COST_BPS,
        borrow_bps: float = 0.0,
        capital: float | None = None,
        price_limit: float | None = None,
    ) -> None:
        self._source, self._universe, self._start, self._holdout_start = market, universe, start, holdout_start
        costs = {"cost_bps": cost_bps, "borrow_bps": borrow_bps, "capital": capital}
        self._chosen = {"delay": delay, "price_limit": price_limit, **costs}
        self._threads, self._memory_mb, self._address = threads or cores(), memory_mb, cluster
        self._loading: asyncio.Task[None] | None = None
        self._workers: Pool | Cluster | None = None
        self.added: list[str] | None = None
        """Which of the market's added fields it reads, if not all. Set it before the market is opened."""

    @cached_property
    def market(self) -> Market:
        """The whole market, sealed days included. It is opened on first use, which `describe` does in a thread."""
        market = open_market(self._source)
        return market if self.added is None else market.with_added(self.added)

    @cached_property
    def periods(self) -> Periods:
        """The market's warm-up, search, validation and hold-out periods."""
        return search_periods(self.market, self._holdout_start, self._start)

    async def describe(self) -> Platform:
        """Load the market, and return the fields and settings of its search period."""
        if self._loading is None:
            self._loading = asyncio.create_task(self._connect())
        await asyncio.shield(self._loading)
        return self._platform

    async def search_view(self) -> "UniverseView":
        """The universe's data up to the end of the search period, as the simulations see it."""
        await self.describe()
        return self._view

    async def start(self, alpha: Alpha, *, urgency: float = 0.0) -> str:
        """The handle is the request itself. The work is done when its result is asked for, and the same each time."""
        return f"{float(urgency)} {alpha.model_dump_json()}"

    async def result(self, handle: str) -> Result:
        """Run the simulation that the handle names."""
        try:
            number, request = handle.split(" ", 1)
            alpha, urgency = Alpha.model_validate_json(request), float(number)
        except ValueError as error:
            raise StopError(f"{handle[:80]!r} is not a handle of the local simulator.") from error
        result: Result = await self._run("simulate", alpha, urgency)
        return result

    async def parts(self, alpha: Alpha, day: date | None) -> list[Result]:
        """The alpha's result on all its days and, given a day, on those before it and on those from it on."""
        results: list[Result] = await self._run("parts", alpha, 0.0, day=day)
        return results

    async def vet(self, alpha: Alpha) -> None:
        """Raise `RepairError` for an alpha that depends on back-adjusted price levels, which know of later splits."""
        platform = await self.describe()
        if platform.back_adjusted:
            expr = parse(alpha.expression, platform.catalogue)
            if not is_level_free(expr, platform.catalogue.fields) and (
                refusal := await self._run("level_dependence", alpha, _AUDIT)
            ):
                raise RepairError(refusal)

    async def confirm(self, record: Record) -> Record:
        """Simulate the record's alpha again, past the cache."""
        result: Result = await self._run("simulate", record.alpha, _AUDIT, cached=False)
        return result.record

    async def look_ahead(self, alpha: Alpha) -> str | None:
        """How the alpha's weights change when later days are taken away, or None if they do not."""
        finding: str | None = await self._run("look_ahead", alpha, _AUDIT)
        return finding

    async def profile(self, alpha: Alpha) -> Profile:
        """The coverage, distribution and pace of change of the expression's values."""
        await self.describe()
        from sim_adapters.local.profile import profile

        return await asyncio.to_thread(profile, self._backtester, self._dated(alpha))

    async def centred_pnl(self, alpha: Alpha) -> Pnl:
        """The daily PnL less its mean."""
        pnl: Pnl = (await self._run("simulate", alpha, _AUDIT)).pnl
        return Pnl(pnl.dates, pnl.values - pnl.values.mean())

    async def aclose(self) -> None:
        """Let go of the threads or the cluster."""
        if self._loading is not None:
            self._loading.cancel()
        if self._workers is not None:
            await self._workers.aclose()

    async def _run(self, method: str, alpha: Alpha, urgency: float, **options: Any) -> Any:
        """Call that method of a backtester, here or on the cluster."""
        if self._workers is None:
            await self.describe()
        alpha = self._dated(alpha)
        if isinstance(self._workers, Pool):
            return await self._workers.run(partial(getattr(self._backtester, method), alpha, **options), urgency)
        assert self._workers is not None
        return await self._workers.run(method, alpha, options, urgency)

    def _dated(self, alpha: Alpha) -> Alpha:
        """The alpha with the search period's dates where it has none."""
        if alpha.settings.start_date and alpha.settings.end_date:
            return alpha
        search, asked = self.periods.search, alpha.settings
        dates = {"start_date": asked.start_date or search.first, "end_date": asked.end_date or search.last}
        return Alpha(expression=alpha.expression, settings=asked.model_copy(update=dates))

    async def _connect(self) -> None:
        self._backtester, self._view, self._platform = await asyncio.to_thread(self._load)
        if self._address is None:
            self._workers = Pool(min(self._threads, self._view.simulations_at_once))
        else:
            from sim_adapters.local.cluster import Cluster, WorkerSpec

            spec = WorkerSpec.of(self._source, self._holdout_start, self._memory_mb, self._platform)
            self._workers = await Cluster.connect(self._address, replace(spec, added=tuple(self.market.added)))

    def _load(self) -> tuple["Backtester", "UniverseView", Platform]:
        from sim_adapters.local.backtester import Backtester

        backtester, search = Backtester(self.market, self._holdout_start, self._memory_mb), self.periods.search
        universe = (self._universe or self.market.default_universe).upper()
        settings = user_settings(universe=universe, start_date=search.first, end_date=search.last, **self._chosen)
        _, view, days = backtester.resolve(settings)
        fields = {
            name: field
            for name, field in view.catalogue.fields.items()
            if field.kind != "GROUP" or _labelled(view, name, days) >= MIN_LABELLED
        }
        same = len(fields) == len(view.catalogue.fields)
        platform = Platform(
            name=self.market.name,
            catalogue=view.catalogue if same else Catalogue(fields, view.catalogue.operators),
            settings=settings,
            neutralizations=("MARKET", *(x.upper() for x in ("sector", "industry", "subindustry") if x in fields)),
            fingerprint=backtester.fingerprint(settings),
            synthetic=self.market.synthetic,
            back_adjusted=self.market.back_adjusted,
            notes=self.market.notes,
        )
        return backtester, view, platform


def search_periods(market: Market, holdout_start: date | None, start: date | None) -> Periods:
    """The market's periods, with the search begun on or after `start`. Validation and hold-out stay where they are."""
    periods = market.periods(holdout_start)
    if start is None:
        return periods
    search, first = periods.search, max(1, days_before(market.dates, start))
    if search.stop - first < MIN_SEARCH_DAYS:
        raise UsageError(
            f"The search period ends on {search.last}, and needs {MIN_SEARCH_DAYS} days. "
            f"Give a start of {market.dates[search.stop - MIN_SEARCH_DAYS]} or earlier, not {start}."
        )
    eve, day = market.dates[first - 1 : first + 1].tolist()
    warmup = replace(periods.warmup, stop=first, last=eve)
    return replace(periods, warmup=warmup, search=replace(search, start=first, first=day))


def _labelled(view: "UniverseView", group: str, days: range) -> float:
    """The share of the universe that has a label on those days."""
    members = view.members[days.start :]
    labelled = members & ~np.isnan(view.fields.matrix(group)[days.start :])
    return int(np.count_nonzero(labelled)) / max(1, int(np.count_nonzero(members)))
