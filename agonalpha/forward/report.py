"""`walk_forward`: the loop over a market's history, and what it earned beside the reference and the frozen book."""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date, timedelta
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from agonalpha.analysis.caveats import disclosure
from agonalpha.analysis.holdout import record_opening
from agonalpha.analysis.periods import changed_days
from agonalpha.analysis.positions import PositionSimulator
from agonalpha.analysis.trading import trade_portfolio
from agonalpha.backtest import as_day, frame_of
from agonalpha.config.forward import ForwardSource, load_forward
from agonalpha.construction.features import Feature
from agonalpha.forward.evidence import Evidence
from agonalpha.forward.ledger import Ledger
from agonalpha.forward.loop import Loop, Watch
from agonalpha.forward.origin import Origin
from agonalpha.forward.saved import WALK, Curves, SavedReport, in_brief, without_journal
from agonalpha.forward.summary import INVENTED, Track, summarise
from agonalpha.store.folder import DEFAULT_RUN, locked
from agonalpha.store.reader import Reader
from agonalpha.store.records import Json
from agonalpha.unseen import now, record_read
from agonalpha.worldlines.extension import first_invented_day
from sim_adapters.errors import StopError, UsageError
from sim_adapters.importer.open import MarketSource
from sim_adapters.market import Period
from sim_adapters.market.calendar import DAYS_A_YEAR
from sim_adapters.market.periods import days_before
from sim_adapters.scoring import metrics

if TYPE_CHECKING:
    import pandas as pd

DECAY_Z = 2.0
"""A signal has decayed if its recent IC lies so many standard errors below what the search promised."""


@dataclass(frozen=True)
class WalkForward:
    """What a forward loop did.

    Attributes:
        summary: What `forward --json` prints: the figures, those of the reference and the frozen portfolio, each
            signal's ICs, and the audit.
    """

    summary: Json
    _ledger: Ledger = field(repr=False)
    _tracks: dict[str, Track] = field(repr=False)

    @property
    def returns(self) -> "pd.DataFrame":
        """Daily returns after costs of the `loop`, the `reference` and, if the run has one, the `frozen` portfolio."""
        values = np.array([track.net for track in self._tracks.values()]).T
        return frame_of(values, self._tracks["loop"].dates, tuple(self._tracks))

    @property
    def weights(self) -> "pd.DataFrame":
        """The shares of the book really held, dated by the day whose return they earn."""
        return frame_of(*self._ledger.weights(), self._ledger.symbols)

    @property
    def targets(self) -> "pd.DataFrame":
        """The weights that each decision asked for, dated by the close at which it was made."""
        return frame_of(*self._ledger.targets(), self._ledger.symbols)

    def ledger(self) -> Iterator[Json]:
        """Each day's fills, refusals, holdings, profit and costs, and the decision at its close."""
        return self._ledger.lines()


def walk_forward(
    run: str | PathLike[str] = DEFAULT_RUN,
    config: ForwardSource = None,
    *,
    market: MarketSource = None,
    end: date | str | None = None,
    watch: Watch | None = None,
    **keys: Any,
) -> WalkForward:
    """Live through a market's days one at a time, from a run. Going over sealed days opens the hold-out.

    The loop is journaled in the run's folder, so the same call goes on after a kill, or after days were appended.

    Args:
        run: A local run's folder.
        config: The loop's settings, as a YAML file or a mapping.
        market: Where the run's market is, if it has moved, or a longer copy of it.
        end: The last day. By default the market's.
        watch: Is called with the progress, about twice a second.
        **keys: Settings that override `config`, such as `start`, `every`, `refit`, `nodes` and `preset`.

    Returns:
        The figures, the weights and the ledger.

    Raises:
        UsageError: A setting is wrong, or no day is left to trade.
        PauseError: The models' budget is spent. Nothing is lost.
        StopError: The run has no portfolio, is being served, or does not fit the market.
    """
    settings = load_forward(config, keys)
    with closing(Reader(Path(run))) as reader:
        origin = Origin(reader, market)
        days = _days(origin, settings.start, None if end is None else as_day(end))
        loop = Loop(origin, settings, origin.market, days, watch)
        loop.run(key := origin.loop_key(settings, days.start))
        ledger = loop.ledger()
        summary, tracks = summarise(loop, ledger)
        if frozen := _frozen(loop):
            tracks["frozen"] = frozen
        summary |= {"frozen": frozen and frozen.figures(), "members": _members(loop, ledger)}
        _record_reading(origin, days, key)
        disclosed, simulations = disclosure(reader), reader.simulations()
    invented = [INVENTED] * (first_invented_day(origin.market) < days.stop)
    assert loop.folder
    SavedReport(
        time=now(),
        simulations=simulations,
        summary=without_journal(summary) | {"caveats": invented},
        curves=[Curves.of(tracks)],
        days=[in_brief(day, summary["long_only"]) for day in ledger.days],
        symbols=ledger.symbols,
    ).save(loop.folder / WALK)
    return WalkForward({**summary, **disclosed, "caveats": invented + disclosed["caveats"]}, ledger, tracks)


def _days(origin: Origin, start: date | None, end: date | None) -> range:
    """The closes from the first decision to the end."""
    dates, first = origin.market.dates, origin.first_decision(start)
    stop = len(dates) if end is None or end >= dates[-1].item() else days_before(dates, end + timedelta(days=1))
    if stop <= first + origin.lag:
        raise UsageError(
            f"No trading day lies between {start or f'the seal of {origin.seal}'} and {end or dates[-1]}. Give an "
            "earlier --start or a later --end, or import later days."
        )
    periods = origin.meta["periods"]
    known_to, _ = periods.get("fingerprints", {}).get("holdout", ("9999", ""))
    is_whole = str(dates[first_invented_day(origin.market) - 1]) >= known_to
    if is_whole and (changed := changed_days(origin.market, periods, holdout=True)):
        raise StopError(f"The run's market cannot be used: {changed} If it has moved, name it with --market.")
    return range(first, stop)


def _frozen(loop: Loop) -> Track | None:
    """The run's own portfolio on the same days, traded as `holdout` trades it: without a break since the search."""
    origin, first, dates = loop.origin, loop.days.start + loop.origin.lag, loop.market.dates
    if not origin.portfolio:
        return None
    period = Period(first, loop.days.stop, dates[first].item(), dates[loop.days[-1]].item())
    simulator = PositionSimulator(loop.market, origin.periods.search, period, environment=loop.environment)
    whole = trade_portfolio(origin.portfolio, simulator, origin.periods).execution
    profit, net, traded = (series[-period.days :] for series in (whole.profit, whole.net, whole.traded))
    return Track.of(whole.dates[-period.days :], profit, net, traded, origin.portfolio.long_only)


def _members(loop: Loop, ledger: Ledger) -> list[Json]:
    """Each signal that has been in the library: its IC when it was chosen, since then, and in the last year."""
    evidence, dates, search = Evidence(loop.environment), loop.market.dates, loop.origin.periods.search
    inherited = {it.name for it in (*loop.origin.candidates.features, *loop.origin.candidates.winners)}
    joined, left, weights = dict[str, tuple[date, Feature]](), dict[str, str | None](), dict[str, float]()
    for day, decision in ledger.decisions:
        for change in decision.changes:
            if change.feature:
                joined.setdefault(change.name, (day, change.feature))
            if change.kind != "refuse":
                left[change.name] = str(day) if change.kind == "evict" else None
        if decision.ensemble:
            weights = decision.ensemble.weights
    rows = []
    for name, (day, feature) in joined.items():
        chosen = search.stop if name in inherited else days_before(dates, day) + 1
        since = range(max(chosen, loop.days.start + ledger.lag), loop.days.stop)
        promised, later, recent = (
            evidence.ic(feature.alpha, days) for days in (range(search.start, chosen), since, since[-DAYS_A_YEAR:])
        )
        sign, error = math.copysign(1, promised.mean), math.hypot(promised.error, recent.error)
        rows.append(
            {
                "name": name,
                "origin": feature.origin,
                "expression": feature.alpha.expression,
                "weight": round(weights.get(name, 0.0), 4),
                "admitted": str(day),
                "evicted": left[name],
                "promised_ic": metrics.rounded(promised.mean, 4),
                "ic": metrics.rounded(later.mean, 4) if later.days else None,
                "recent_ic": metrics.rounded(recent.mean, 4) if recent.days else None,
                "decayed": bool(recent.days and sign * (promised.mean - recent.mean) > DECAY_Z * error),
            }
        )
    return sorted(rows, key=lambda row: (row["origin"] == "classic", -abs(row["weight"])))


def _record_reading(origin: Origin, days: range, key: str) -> None:
    """Record which of the run's unseen days have had their figures shown. Invented days are none of them."""
    market, folder = origin.market, origin.reader.folder
    first, stop, seal = days.start + origin.lag, min(days.stop, first_invented_day(market)), market.seal(origin.seal)
    if first < min(seal, stop):
        last = str(market.dates[min(seal, stop) - 1])
        record_read(market, {"time": now(), "by": "forward", "first": str(market.dates[first]), "last": last})
    if max(first, seal) < stop:
        with locked(folder):
            record_opening(origin.reader, market, loop=f"{key} {market.dates[stop - 1]}")
