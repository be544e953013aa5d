"""The optimizer: one day's target weights, from a forecast, the risk model, what is held and what trading costs.

It maximises `forecast - risk - cost of trading`. The cost is linear, which gives each stock a no-trade band: a position
is changed only where the forecast has moved by more than the trade would cost, and then only to the band's edge.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agonalpha.construction.environment import Environment
from agonalpha.construction.risk import Matrix
from sim_adapters.base_model import FrozenModel
from sim_adapters.local.engine import auto_vectorised
from sim_adapters.local.limits import HALTED
from sim_adapters.market.contents import Panel

Row = NDArray[np.float32]

_MOST_SCORE = 4.0
"""Forecasts are standardised each day, and clipped at this."""
_LARGEST_POSITION = 8.0
"""In equal weights of the universe, and never more than half the book."""
_GROSS_TOLERANCE = 0.05
"""How far the size of a long-short book may stray from 1 before all of it is scaled."""
_FEEDBACK = 0.15
"""How fast the aversion to risk follows the size of the book."""
_BALANCE = 2.0
"""The penalty on net exposure, as the loading of one more factor, in typical specific volatilities."""
_SWEEPS, _PRECISION = 40, 1e-3


class TradingRules(FrozenModel):
    """How a forecast is traded."""

    band: float = 0.0
    """What a trade must gain to be made, in standard deviations of the forecast."""
    smoothing: float = 1.0
    """The weight of each new forecast in an exponential average of them."""
    long_only: bool = False
    """Hold the universe in equal weights, tilted by the forecast, with no short position."""


@dataclass
class OptimizerState:
    """What the optimizer carries from one day to the next."""

    scores: Matrix
    """Each stock's smoothed forecast, NaN while it is out of the universe."""
    aversion: float = 0.0
    """The price of risk that keeps the book at its size. 0 before the first day."""


class Optimizer:
    """Gives targets day after day. `state` lets it go on from where another left off."""

    def __init__(self, environment: Environment, rules: TradingRules, state: OptimizerState | None = None) -> None:
        self._environment, self._rules = environment, rules
        self.state = state or OptimizerState(np.full(environment.view.members.shape[1], np.nan))

    def target(self, day: int, forecast: Row, held: Row) -> Row:
        """The weights to trade to, by what is known at a day's close. NaN leaves a position as it is.

        A forecast that is the same for all stocks gives no position, or for a long-only book the universe.

        Args:
            day: The close at which the forecast was made.
            forecast: For each stock, its expected residual return over its volatility, on any scale.
            held: The book's weights at that close.
        """
        environment, rules, state = self._environment, self._rules, self.state
        halted = environment.exchange.restrictions[day] & HALTED == HALTED
        members, frozen = np.flatnonzero(environment.view.members[day] & ~halted), np.flatnonzero(halted & (held != 0))
        target = np.zeros(len(held), np.float32)
        target[frozen] = np.nan
        scores = self._scores(members, forecast)
        if scores is None and not rules.long_only:
            return target
        if scores is None:
            target[members] = max(0.0, 1 - held[frozen].sum()) / max(len(members), 1)
            return target
        specific, loadings = environment.risk.specific[day, members].astype(np.float64), environment.risk.loadings(day)
        typical, equal = float(specific.mean()), 1 / len(members)
        benchmark = equal * rules.long_only
        factors = np.hstack([loadings[members], np.full((len(members), 1), _BALANCE * typical, np.float32)])
        fixed = np.append(held[frozen] @ loadings[frozen].astype(np.float64), _BALANCE * typical * held[frozen].sum())
        bands = np.full(len(members), rules.band * typical)
        if environment.costs and environment.costs.capital:
            rates = environment.cost_rates(day)[members]
            bands *= rates / (np.median(rates) or 1)
        largest = min(0.5, _LARGEST_POSITION * equal)
        limits = (-benchmark if rules.long_only else -largest), largest - benchmark
        before, expected = held[members].astype(np.float64) - benchmark, scores * specific
        first = not state.aversion
        if first:  # A first book has nothing to keep, and its size takes a few tries.
            state.aversion, bands = float(np.abs(scores / specific).sum()), bands * 0
        stuck = 0.0 if rules.long_only else float(np.abs(held[frozen]).sum())
        for _ in range(4 if first else 1):
            active, price = before.copy(), 1 / state.aversion
            scratch = np.arange(len(members)), fixed + before @ factors
            _descend(expected * price, specific * specific, factors, before, bands * price, *limits, *scratch, active)
            gross = float(np.abs(active).sum())
            state.aversion *= min(max(gross + stuck, 0.3), 3) ** (1 if first else _FEEDBACK)
        state.aversion = max(state.aversion, 0.02 * len(members) / typical)
        weights = active + benchmark
        if rules.long_only:
            target[members] = weights * (max(0.0, 1 - held[frozen].sum()) / (weights.sum() or 1))
            return target
        wanted = min(max(gross + stuck, 1 - _GROSS_TOLERANCE), 1 + _GROSS_TOLERANCE) - stuck
        if gross and abs(wanted - gross) > 1e-9:
            weights = np.clip(weights * (max(wanted, 0) / gross), -largest, largest)
        target[members] = np.where(weights == before, np.nan, weights)
        return target

    def _scores(self, members: NDArray[np.intp], forecast: Row) -> Matrix | None:
        """The members' smoothed forecasts as z-scores, or None if they are all alike."""
        if (new := _z_scores(forecast[members].astype(np.float64))) is None:
            return None
        old = self.state.scores[members]
        self.state.scores[:] = np.nan  # A stock that comes back to the universe starts afresh.
        smoothed = self.state.scores[members] = np.where(np.isnan(old), new, old + self._rules.smoothing * (new - old))
        return _z_scores(smoothed)


def _z_scores(values: Matrix) -> Matrix | None:
    if len(values) < 2:
        return None
    centred = values - values.sum() / len(values)
    deviation = math.sqrt(centred @ centred / len(values))
    return (centred / deviation).clip(-_MOST_SCORE, _MOST_SCORE) if deviation > 1e-12 else None


@auto_vectorised
def _descend(
    expected: Matrix,
    variances: Matrix,
    factors: Panel,
    before: Matrix,
    bands: Matrix,
    lowest: float,
    highest: float,
    order: NDArray[np.int64],
    exposures: Matrix,
    weights: Matrix,
) -> None:
    """Coordinate descent, in shuffled order because a fixed one converges slowly under a strong common factor."""
    draw = 1
    for _ in range(_SWEEPS):
        moved = 0.0
        for place in range(len(order)):
            draw = draw * 48271 % 2147483647
            other = place + draw % (len(order) - place)
            stock, order[other] = order[other], order[place]
            order[place] = stock
            loadings = factors[stock]
            hedge = common = 0.0
            for k in range(len(loadings)):
                hedge += loadings[k] * exposures[k]
                common += loadings[k] * loadings[k]
            pull = expected[stock] - hedge + common * weights[stock]
            total = variances[stock] + common
            within_band = min(max(before[stock], (pull - bands[stock]) / total), (pull + bands[stock]) / total)
            best = min(max(within_band, lowest), highest)
            change = best - weights[stock]
            if change != 0:
                weights[stock] = best
                moved += abs(change)
                for k in range(len(loadings)):
                    exposures[k] += change * loadings[k]
        if moved < _PRECISION:
            return
