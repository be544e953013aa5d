"""The search's portfolio on a local market: signals combined stock by stock, with the classics and known factors."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from datetime import date
from functools import cached_property, lru_cache

import numpy as np

from agonalpha.construction.classics import CLASSICS, chart_shapes, classic_features
from agonalpha.construction.environment import Environment
from agonalpha.construction.features import Feature, rank_codes
from agonalpha.construction.filters import best_filters
from agonalpha.construction.regression import Regression, Signal
from agonalpha.construction.risk import Matrix
from agonalpha.construction.sample import Sample
from roles.portfolio.admission import Observation
from roles.portfolio.selection import LEAST_GAIN, SHRINKAGE_SLOPE, complexity_penalty, degrees_of_freedom
from sim_adapters.base_model import FrozenModel
from sim_adapters.fastexpr import canonical, fields_of, parse
from sim_adapters.keys import request_key
from sim_adapters.local.universe_view import UniverseView
from sim_adapters.market.periods import days_before
from sim_adapters.protocol import Platform
from sim_adapters.records import Alpha

_CACHE_BYTES = 200 << 20
_SKETCH_ROWS = 16_000
"""Two candidates are compared on so many rows."""
_LEAST_TRIALS, _BENEFIT_OF_DOUBT = 500, 0.4
"""Where real signals are rare, an alpha is as likely real as not if it gains what the luckiest trial would. It is
admitted, with a small weight, from this much below."""
_CERTAIN, _RELATED_TESTS = 4.5, 60
"""A field with a member of this gain surely predicts, and another alpha on such fields is one of only so many tests."""
_PRICES = frozenset({"open", "high", "low", "close", "vwap", "volume", "returns"})
"""These have too many readings for one to vouch for another."""
_PRICE_OF_CHOICE, _PRICE_BETWEEN_IDEAS = 1.5, 0.3
"""In squared t, what each further field or window must earn: in a version of the same idea, and in another idea."""
_TESTS_A_CHOICE = 4.0
"""Each further choice in an alpha, up to a few, stands for this many times as many tests."""
_LOW_BAR = 2.3
"""Where the classics show that weak signals abound, this gain is enough."""
_MEMBER_PENALTY = 4.0
"""A member's effect is expected to be half a classic's, which is this many times the penalty."""
_CLASSIC_BAR = 3.3
"""The gain at which one classic is as likely real as not, on a market where the library as a whole predicts nothing."""
_LEAST_ODDS = 0.25
"""On such a market, a classic or a known factor with lower odds is left out of the blend."""


class Blend(FrozenModel):
    """The linear model: every feature that the model reads, with its weight."""

    features: tuple[Feature, ...]
    credibility: float
    """The share of its edge in the search period that is expected to be real."""
    shapes: tuple[str, ...] = ()
    """Further expressions that only the nonlinear models read."""


class SignalBasis:
    """Measures alphas by their ranks on a sample. `base` is in every model, whatever the members are."""

    stock_level = True

    def __init__(self, sample: Sample, base: Sequence[Feature], shapes: Sequence[str] = ()) -> None:
        self.sample, self.base, self.shapes = sample, list(base), tuple(shapes)
        self.sketch_step = max(1, len(sample) // _SKETCH_ROWS) | 1
        self._cached = lru_cache(min(_CACHE_BYTES // max(len(sample), 1), 400))(self._signal)
        self.regression = self._latest = Regression(sample, [self._signal(feature.alpha) for feature in base])
        classics = [x for x, feature in zip(self.regression.signals, base, strict=True) if feature.origin == "classic"]
        self.classic_penalty = Regression(sample, classics, self.regression).common_penalty()
        """The lower it is, the more of the market's returns weak signals predict."""

    @classmethod
    def of(cls, view: UniverseView, platform: Platform, classics: bool, known: Sequence[Alpha]) -> "SignalBasis":
        """The basis of a search whose view ends with its search period."""
        base = classic_features(platform) if classics else []
        base += [Feature(name=f"known {place}", origin="known", alpha=alpha) for place, alpha in enumerate(known, 1)]
        days = range(days_before(view.market.dates, platform.settings.start_date or date.min), view.market.shape[0])
        return cls(Sample(Environment(view, platform.settings), days), base, chart_shapes(platform) if classics else ())

    @property
    def description(self) -> str:
        held = {feature.alpha.expression for feature in self.base}
        classics = [name for name, text, windows in CLASSICS if canonical(text.format(d=windows[0])) in held]
        known = [feature.alpha.expression[:200] for feature in self.base if feature.origin == "known"][:20]
        start = f" It holds these from the start, so they have no gain: {'; '.join(classics + known)}." * bool(held)
        return (
            "Your node is rewarded for its gains, more than for its score. The portfolio combines signals stock by "
            "stock, and does its own smoothing and hedging. So a single, unsmoothed idea can have a gain although its "
            f"own score is negative, and a sum of what the portfolio holds has none.{start}"
        )

    def set_calendar(self, alpha: Alpha) -> None:
        """Does nothing: the sample already fixes the days."""

    def series_of(self, alpha: Alpha) -> Signal:
        return self._cached(alpha)

    def fit(self, members: Sequence[Signal]) -> "SignalFit":
        """The model with these members."""
        self._latest = Regression(self.sample, [*self.regression.signals, *members], self._latest)
        return SignalFit(self, self._latest)

    async def measure(self, observation: Observation) -> Observation:
        """Put what the signal adds, stock by stock, in place of the t-statistic of its own profit."""
        return await asyncio.to_thread(self.measure_now, observation, self._latest)

    def measure_now(self, observation: Observation, present: Regression | None = None) -> Observation:
        """`measure` in this thread, against the model as it was in `present` or else as it is."""
        signal, present = self.series_of(observation.alpha), present or self._latest
        t = round(max(present.gain(signal), self.regression.gain(signal)), 2)
        is_plain_field = signal.choices < 2 and observation.alpha.settings.decay <= 1
        hints = best_filters(self.sample, observation.alpha) if is_plain_field else ()
        return observation.model_copy(update={"t": t, "hints": hints})

    async def profile(self, alpha: Alpha) -> Matrix:
        """Its ranks on a part of the rows."""
        return (await asyncio.to_thread(self.series_of, alpha)).sketch(self.sketch_step).astype(np.float64)

    def _signal(self, alpha: Alpha) -> Signal:
        codes = rank_codes(self.sample.environment.view, alpha, self.sample.cells)
        return Signal(
            request_key(alpha), codes, degrees_of_freedom(alpha), frozenset(fields_of(parse(alpha.expression)))
        )


class SignalFit:
    """The regression on the base and some members."""

    capacity = 80

    def __init__(self, basis: SignalBasis, regression: Regression) -> None:
        self._basis, self._regression, self._first = basis, regression, len(basis.base)
        self.members = regression.signals[self._first :]
        self._penalties = lru_cache(1)(self._find_penalties)

    @cached_property
    def gains(self) -> Matrix:
        """Each member's gain among the others."""
        return self._regression.own_gains[self._first :].round(2)

    @cached_property
    def _certain(self) -> list[Signal]:
        return [member for member, gain in zip(self.members, self.gains, strict=True) if gain >= _CERTAIN]

    def gains_of(self, alphas: Sequence[Signal]) -> list[float]:
        return [round(self._regression.gain(alpha), 2) for alpha in alphas]

    def correlations(self, alpha: Signal, others: Sequence[Signal]) -> Matrix:
        """The size of its rank correlation with each of the others, on a subsample of the rows."""
        step = self._basis.sketch_step
        return np.abs([alpha.sketch(step) @ other.sketch(step) for other in others])

    def improvement(self, place: int, newcomer: Signal) -> float:
        """The rise in squared t, less a price for further fields and windows: some version always fits the noise."""
        rise = self._regression.gain(newcomer, self._first + place) ** 2 - float(self.gains[place]) ** 2
        member = self.members[place]
        price = _PRICE_OF_CHOICE if newcomer.fields & member.fields - _PRICES else _PRICE_BETWEEN_IDEAS
        return rise - price * (newcomer.choices - member.choices)

    def threshold(self, alpha: Signal, trials: int, rival: Signal | None = None) -> float:
        """Near the luckiest trial's gain where real signals are rare, and low where they abound."""
        abundance = min(1.0, 2 / (1 + _MEMBER_PENALTY * self._basis.classic_penalty))
        low = _LOW_BAR * math.pow(complexity_penalty(alpha.choices), 0.2)
        return abundance * low + (1 - abundance) * (self._even_odds(alpha, trials, rival) - _BENEFIT_OF_DOUBT)

    def weights(self, trials: int) -> Matrix:
        return _shares(self._regression.coefficients(self._penalties(trials))[self._first :])

    def blend(self, members: Mapping[str, Alpha], trials: int) -> Blend:
        """The base and these members, which are this fit's in order, with their weights after so many trials."""
        coefficients = self._regression.coefficients(penalties := self._penalties(trials))
        found = [Feature(name=name, origin="search", alpha=alpha) for name, alpha in members.items()]
        features = [
            feature.model_copy(update={"weight": float(weight), "penalty": float(cost) if cost < math.inf else None})
            for feature, weight, cost in zip([*self._basis.base, *found], _shares(coefficients), penalties, strict=True)
        ]
        credibility = self._regression.credibility(coefficients)
        return Blend(features=tuple(features), credibility=round(credibility, 4), shapes=self._basis.shapes)

    def _even_odds(self, alpha: Signal, trials: int, rival: Signal | None = None) -> float:
        """The gain at which an alpha is as likely real as not, where real signals are rare."""
        witnesses = (member for member in self._certain if member.key != alpha.key and member is not rival)
        proven = {name for member in witnesses for name in member.fields}
        tests = _RELATED_TESTS if alpha.fields <= proven - _PRICES else max(trials, _LEAST_TRIALS)
        return math.sqrt(2 * (math.log(tests) + math.log(_TESTS_A_CHOICE) * (min(alpha.choices, 3.5) - 1.25)))

    def _find_penalties(self, trials: int) -> Matrix:
        """Each is one over a prior variance: that of weak signals in general, plus the odds of a strong one."""
        basis, regression = self._basis, self._regression
        gains = np.append(regression.own_gains[: self._first], self.gains)
        bars = [_CLASSIC_BAR if feature.origin == "classic" else LEAST_GAIN for feature in basis.base]
        bars += [self._even_odds(member, trials) for member in self.members]
        odds = np.minimum(np.exp(np.minimum(SHRINKAGE_SLOPE * (gains - bars), 10)), gains * gains)
        is_member = np.arange(len(gains)) >= self._first
        odds[~is_member & (odds < _LEAST_ODDS)] = 0
        general = np.where(is_member, 1 / _MEMBER_PENALTY, 1) / basis.classic_penalty
        variances = general + odds * regression.inverse.diagonal()
        penalties: Matrix = np.divide(1, variances, out=np.full(len(gains), math.inf), where=variances > 0)
        return penalties.round(6)


def _shares(coefficients: Matrix) -> Matrix:
    shares: Matrix = (coefficients / (np.abs(coefficients).sum() or 1)).round(4)
    return shares
