"""The local backtester: an alpha goes in and BRAIN's kind of record comes out. Threads may share one."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date

import numpy as np

from sim_adapters.base_model import digest
from sim_adapters.errors import RepairError, StopError, UsageError
from sim_adapters.fastexpr import Expr, canonical_text, ordered, parse
from sim_adapters.local import book, guards
from sim_adapters.local.universe_view import NO_WEIGHTS, UniverseView
from sim_adapters.market import Market
from sim_adapters.market.contents import Panel
from sim_adapters.market.periods import days_before, warmup_days
from sim_adapters.records import Alpha, Pnl, Record, Result, Settings
from sim_adapters.scoring import checks, metrics

METHOD = 1
"""Raised whenever a change to the backtester could change a score, so that old and new scores are never mixed."""


@dataclass(frozen=True)
class PreparedAlpha:
    """An alpha that was found fit to simulate, with both its dates, and the days that they span."""

    alpha: Alpha
    expr: Expr
    scope: UniverseView
    days: range

    @property
    def settings(self) -> Settings:
        return self.alpha.settings

    def daily(self, ledger: book.Doubles) -> metrics.Daily:
        dollars = (ledger[:, book.PROFIT] * metrics.BOOK).astype(np.float32)
        pnl = Pnl(self.scope.market.dates[self.days.start : self.days.stop], dollars)
        return metrics.Daily(pnl, ledger[:, book.TURNOVER], ledger[:, book.LONGS], ledger[:, book.SHORTS])


class Backtester:
    def __init__(self, market: Market, holdout_start: date | None, memory_mb: int) -> None:
        self.market, self._memory_mb = market, memory_mb
        self._holdout_start = holdout_start or market.holdout_start
        self._seal = min(market.seal(holdout_start), market.shape[0])
        self._span = functools.lru_cache(64)(self._find_span)
        self._scopes: dict[tuple[str, bool, int], UniverseView] = {}
        self._lock = threading.Lock()

    def prepare(self, settings: Settings) -> tuple[Settings, UniverseView, range]:
        """Load what the settings need. Without dates they run from the end of the warm-up to the seal."""
        days = self._span(settings.start_date, settings.end_date)
        if settings.start_date is None or settings.end_date is None:
            first, last = self.market.dates[[days[0], days[-1]]].tolist()
            dates = {"start_date": settings.start_date or first, "end_date": settings.end_date or last}
            settings = settings.model_copy(update=dates)
        key = settings.universe.upper(), settings.pasteurization == "ON", days.stop
        with self._lock, self.explained():
            if key not in self._scopes:
                # The first scope is the run's own and stays. Of any others, one at a time keeps a little in memory.
                self._scopes = dict(list(self._scopes.items())[:1])
                keep = 0.25 if self._scopes else 1.0
                self._scopes[key] = UniverseView(
                    self.market.head(days.stop), key[0], key[1], self._memory_mb << 20, keep
                )
            scope = self._scopes[key]
        scope.groups(settings.neutralization)
        return settings, scope, days

    def fingerprint(self, settings: Settings) -> str:
        """A hash of the method and of all the data that simulations with these settings can read."""
        _, scope, _ = self.prepare(settings)
        return digest(f"{METHOD} {scope.market.fingerprint}")

    def job(self, alpha: Alpha) -> PreparedAlpha:
        """Raises `RepairError` if the expression or its settings do not fit this market."""
        try:
            settings, scope, days = self.prepare(alpha.settings)
        except UsageError as error:
            raise RepairError(str(error)) from error
        if settings is not alpha.settings:
            alpha = Alpha(expression=alpha.expression, settings=settings)
        return PreparedAlpha(alpha, _ordered(parse(alpha.expression, scope.catalogue)), scope, days)

    def simulate(self, alpha: Alpha, cached: bool = True, threads: int = 1) -> Result:
        job = self.job(alpha)
        return self.result(job, self.ledger(job, cached=cached, threads=threads))

    def ledger(
        self, job: PreparedAlpha, weights: Panel = NO_WEIGHTS, cached: bool = True, threads: int = 1
    ) -> book.Doubles:
        """Trade the job's days. `weights`, if given, is filled with a row for each: the shares that earn its return."""
        with self.explained(), job.scope.signal(job.expr, job.settings, cached=cached, threads=threads) as signal:
            return job.scope.trade(signal, job.settings, job.days, weights, threads)

    def trade(self, job: PreparedAlpha, threads: int = 1) -> tuple[metrics.Daily, Panel]:
        """What the book did on each of the job's days, and its weights: days by the stocks of the job's scope."""
        weights = np.zeros((len(job.days), job.scope.market.shape[1]), np.float32)
        return job.daily(self.ledger(job, weights, threads=threads)), weights

    def level_dependence(self, alpha: Alpha, threads: int = 1) -> str | None:
        job = self.job(alpha)
        with self.explained():
            return guards.level_dependence(job.scope, job.expr, job.settings, job.days, threads)

    def look_ahead(self, alpha: Alpha) -> str | None:
        job = self.job(alpha)
        with self.explained():
            return guards.look_ahead(job.scope, job.expr, job.settings, job.days)

    def result(self, job: PreparedAlpha, ledger: book.Doubles) -> Result:
        settings, scope, rows = job.settings, job.scope, slice(job.days.start, job.days.stop)
        daily = job.daily(ledger)
        figures, yearly, score = metrics.measure(daily)
        heaviest = ledger[:, book.LARGEST].argmax()
        found = [
            *checks.metric_checks(figures, settings.delay),
            checks.concentrated_weight(ledger[heaviest, book.LARGEST], str(daily.pnl.dates[heaviest])),
        ]
        if scope.liquid_share is not None:
            value = metrics.sharpe(ledger[:, book.SUB_PROFIT], int(ledger[:, book.SUB_HELD].sum()))
            found.append(checks.sub_universe_sharpe(value, figures.sharpe, scope.liquid_share))
        neutralized = scope.groups(settings.neutralization) != book.RAW
        record = Record(
            id=digest(canonical_text(job.expr) + settings.model_dump_json().upper())[:12],
            alpha=job.alpha,
            score=score,
            grade=checks.grade(figures.fitness, settings.delay),
            metrics=figures,
            checks=tuple(found),
            yearly=yearly,
            degenerate=guards.degeneracy(ledger, scope.sizes[rows].sum() / len(ledger), neutralized),
            warnings=(self._past_the_seal(),) if job.days.stop > self._seal else (),
        )
        return Result(record, daily.pnl)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """A fault of the machine stops the work: it says nothing about the alpha."""
        try:
            yield
        except MemoryError as error:
            raise StopError(
                f"The machine ran out of memory on the market {self.market.name}. Free some, or lower the "
                f"simulator's memory limit, now {self._memory_mb} MB, or use a smaller universe."
            ) from error
        except OSError as error:
            raise StopError(f"The simulator could not read or write a file: {error}.") from error

    def _past_the_seal(self) -> str:
        return (
            f"This simulation reads the hold-out, which starts on {self._holdout_start}. "
            "An alpha chosen by it has no unseen days left to be tested on."
        )

    def _find_span(self, start: date | None, end: date | None) -> range:
        dates = self.market.dates
        stop = self._seal if end is None else int(dates.searchsorted(np.datetime64(end, "D"), side="right"))
        warm = warmup_days(self._seal)
        first = (warm if warm < stop else warmup_days(stop)) if start is None else days_before(dates, start)
        if first < stop:
            return range(first, stop)
        if end is None and first < len(dates):
            raise UsageError(
                f"A simulation stops before the hold-out, which starts on {self._holdout_start}, and no day is left "
                "to score. Give an earlier start, or an end date to read the hold-out."
            )
        raise UsageError(
            f"No trading day lies between {start or 'the start'} and {end or 'the end'}. "
            f"The market {self.market.name} runs from {dates[0]} to {dates[-1]}."
        )


_ordered = functools.lru_cache(maxsize=4096)(ordered)
