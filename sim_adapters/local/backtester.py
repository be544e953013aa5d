"""The local backtester: an alpha goes in and BRAIN's kind of record comes out. Threads may share one."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date

import numpy as np

from sim_adapters.base_model import digest
from sim_adapters.errors import RepairError, StopError, UsageError
from sim_adapters.fastexpr import Expr, canonical_text, ordered, parse
from sim_adapters.local import guards
from sim_adapters.local.ledger import Ledger, trade_signal
from sim_adapters.local.method import method_fingerprint
from sim_adapters.local.universe_view import UniverseView
from sim_adapters.local.weights import LARGEST, RAW
from sim_adapters.market import Market
from sim_adapters.market.calendar import require_daily
from sim_adapters.market.contents import Panel
from sim_adapters.market.periods import days_before, warmup_days
from sim_adapters.records import Alpha, Record, Result, Settings
from sim_adapters.scoring import checks, metrics
from sim_adapters.scoring.reflection import with_negation


@dataclass(frozen=True)
class PreparedAlpha:
    """An alpha that is ready to simulate: parsed, with both its dates, its view of the market and its days."""

    alpha: Alpha
    expr: Expr
    view: UniverseView
    days: range

    @property
    def settings(self) -> Settings:
        """The alpha's settings, with both dates."""
        return self.alpha.settings


class Backtester:
    """Simulates alphas on one market, and keeps sub-expressions between them."""

    def __init__(self, market: Market, holdout_start: date | None, memory_mb: int) -> None:
        require_daily(market.dates, f"The prices of the market {market.name}")  # Format 1 took any dates.
        self.market, self._memory_mb = market, memory_mb
        self._holdout_start = holdout_start or market.holdout_start
        self._seal = min(market.seal(holdout_start), market.shape[0])
        self._span = functools.lru_cache(64)(self._find_span)
        self._views: dict[tuple[str, bool, int], UniverseView] = {}
        self._lock = threading.Lock()

    def resolve(self, settings: Settings) -> tuple[Settings, UniverseView, range]:
        """The settings with both dates, the view of the market that they need, and the days that they score.

        Without dates they run from the end of the warm-up to the seal.
        """
        days = self._span(settings.start_date, settings.end_date)
        if settings.start_date is None or settings.end_date is None:
            first, last = self.market.dates[[days[0], days[-1]]].tolist()
            dates = {"start_date": settings.start_date or first, "end_date": settings.end_date or last}
            settings = settings.model_copy(update=dates)
        key = settings.universe.upper(), settings.pasteurization == "ON", days.stop
        with self._lock, self.translate_errors():
            if key not in self._views:
                # The first view is the run's own and stays. Of any others, one at a time keeps a little in memory.
                self._views = dict(list(self._views.items())[:1])
                keep = 0.25 if self._views else 1.0
                self._views[key] = UniverseView(
                    self.market.head(days.stop), key[0], key[1], self._memory_mb << 20, keep
                )
            view = self._views[key]
        view.count_groups(settings.neutralization)
        if settings.capital and "volume" not in view.market.fields:
            raise UsageError(f"Market impact needs volumes, and {self.market.name} has none. Leave out the capital.")
        return settings, view, days

    def fingerprint(self, settings: Settings) -> str:
        """A hash of the method and of all the data that simulations with these settings can read."""
        _, view, _ = self.resolve(settings)
        return method_fingerprint(view.market.fingerprint)

    def prepare(self, alpha: Alpha) -> PreparedAlpha:
        """Parse the alpha. Raises `RepairError` if its expression or settings do not fit this market."""
        try:
            settings, view, days = self.resolve(alpha.settings)
        except UsageError as error:
            raise RepairError(str(error)) from error
        if settings is not alpha.settings:
            alpha = Alpha(expression=alpha.expression, settings=settings)
        return PreparedAlpha(alpha, _ordered(parse(alpha.expression, view.catalogue)), view, days)

    def simulate(self, alpha: Alpha, cached: bool = True, threads: int = 1) -> Result:
        """The alpha's record and daily PnL. Without `cached`, every sub-expression is computed anew.

        A search holds a losing alpha the other way round. If that is no mirror image, it is traded too, and attached.
        """
        prepared = self.prepare(alpha)
        trade = functools.partial(trade_signal, settings=prepared.settings, days=prepared.days, threads=threads)
        with self.signal(prepared, cached, threads) as signal:
            ledger = trade(prepared.view, signal)
            result = self.result(prepared, ledger)
            if result.record.metrics.pnl >= 0 or (ledger.execution.symmetric and not prepared.settings.borrow_bps):
                return result
            return with_negation(result, self.result(prepared, trade(prepared.view, signal, sign=-1)))

    @contextmanager
    def signal(self, prepared: PreparedAlpha, cached: bool = True, threads: int = 1) -> Iterator[Panel]:
        """The alpha's values after decay, on every day and stock of its view, valid until the block ends."""
        view, expr = prepared.view, prepared.expr
        with self.translate_errors(), view.signal(expr, prepared.settings, cached=cached, threads=threads) as signal:
            yield signal

    def ledger(self, prepared: PreparedAlpha, threads: int = 1, *, keep_weights: bool = False) -> Ledger:
        """Trade the alpha on its days."""
        view, settings = prepared.view, prepared.settings
        with self.signal(prepared, threads=threads) as signal:
            return trade_signal(view, signal, settings, prepared.days, keep_weights=keep_weights, threads=threads)

    def targets(self, prepared: PreparedAlpha, threads: int = 1) -> Panel:
        """The weights that the alpha wants through each of its days, as `Exchange.execute` takes them."""
        days, lag = prepared.days, prepared.settings.delay + 1
        with self.signal(prepared, threads=threads) as signal:
            return prepared.view.targets(signal, prepared.settings, range(days.start - lag, days.stop - lag))

    def parts(self, alpha: Alpha, day: date | None) -> list[Result]:
        """The alpha's result on all its days and, given a day, on those before it and on those from it on."""
        whole = self.prepare(alpha)
        cut = days_before(self.market.dates, day) if day else 0
        spans = [range(whole.days.start, cut), range(cut, whole.days.stop)] if day else []
        return [self.result(each, self.ledger(each)) for each in (whole, *(replace(whole, days=x) for x in spans))]

    def level_dependence(self, alpha: Alpha, threads: int = 1) -> str | None:
        """Why the alpha depends on back-adjusted price levels, or None if it does not."""
        prepared = self.prepare(alpha)
        with self.translate_errors():
            return guards.level_dependence(prepared.view, prepared.expr, prepared.settings, prepared.days, threads)

    def look_ahead(self, alpha: Alpha) -> str | None:
        """How the alpha's weights change when later days are taken away, or None if they do not."""
        prepared = self.prepare(alpha)
        with self.translate_errors():
            return guards.look_ahead(prepared.view, prepared.expr, prepared.settings, prepared.days)

    def result(self, prepared: PreparedAlpha, ledger: Ledger) -> Result:
        """Measure and check a ledger."""
        settings, view, rows = prepared.settings, prepared.view, slice(prepared.days.start, prepared.days.stop)
        daily, profile = ledger.execution.daily, ledger.profile
        figures, yearly, fitness = metrics.measure(daily)
        heaviest = profile[:, LARGEST].argmax()
        found = [
            *checks.metric_checks(figures, settings.delay),
            checks.concentrated_weight(profile[heaviest, LARGEST], str(daily.pnl.dates[heaviest])),
        ]
        if view.liquid_share is not None:
            value = metrics.sharpe(ledger.sub_universe, len(ledger.sub_universe))
            found.append(checks.sub_universe_sharpe(value, figures.sharpe, view.liquid_share))
        neutralized = view.count_groups(settings.neutralization) != RAW
        record = Record(
            id=digest(canonical_text(prepared.expr) + settings.model_dump_json().upper())[:12],
            alpha=prepared.alpha,
            score=metrics.net_score(daily.pnl) if settings.score_by == "NET_SHARPE" else fitness,
            grade=checks.grade(figures.fitness, settings.delay),
            metrics=figures,
            checks=tuple(found),
            yearly=yearly,
            degenerate=guards.degeneracy(profile, view.sizes[rows].sum() / len(profile), neutralized),
            warnings=(self._past_the_seal(),) if prepared.days.stop > self._seal else (),
        )
        return Result(record, daily.pnl)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Turn a fault of the machine into a `StopError`, so that it is never blamed on the alpha."""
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
