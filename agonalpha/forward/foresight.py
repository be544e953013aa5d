"""`--preset foresight`: the contract of FORESIGHT-9, with FactorMiner's admission by IC and the gate on trades."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import numpy as np

from agonalpha.construction.environment import Environment
from agonalpha.construction.features import Codes, Feature, rank_codes
from agonalpha.construction.optimizer import Row
from agonalpha.construction.risk import Matrix
from agonalpha.forward.account import Terms, equal_weights
from agonalpha.forward.evidence import Evidence, MeanIc
from agonalpha.forward.ledger import Ensemble, LibraryChange
from agonalpha.forward.origin import Candidates
from agonalpha.forward.strategy import Library, Proposal, Situation, admissions, take_stance
from sim_adapters.errors import StopError
from sim_adapters.local.ic import rank
from sim_adapters.market.calendar import DAYS_A_YEAR
from sim_adapters.records import Alpha
from sim_adapters.scoring.costs import CostModel

HORIZON = 10
"""The days of the returns that ICs and the gate's forecast are about."""
LEAST_IC, LEAST_ICIR = 0.007, 0.084
MOST_CORRELATION = 0.5
CAPACITY, ENSEMBLE = 30, 10
COST_BPS = 3.0
"""What a rebalance pays on its one-way turnover, which is half of what is bought and sold."""
TERMS = Terms(CostModel(COST_BPS / 2), long_only=True, fully_invested=True)


def gate(target: Row, held: Row, forecast: Matrix) -> Proposal:
    """A rebalance is worthwhile only if its forecast edge, in basis points, is above what it costs."""
    trades = np.nan_to_num(target.astype(np.float64) - held)
    moved = trades != 0
    turnover, edge = float(np.abs(trades[moved]).sum()) / 2, 10_000 * float(trades[moved] @ forecast[moved])
    passes = edge > COST_BPS * turnover
    reason = f"an edge of {edge:.2f} bps is {'' if passes else 'not '}above the cost of {COST_BPS * turnover:.2f} bps"
    return Proposal(target, passes, f"{reason}, for a turnover of {turnover:.4f}")


def select_by_ic(
    members: Sequence[str], scores: Mapping[str, MeanIc], correlation: Callable[[str, str], float]
) -> tuple[list[str], list[LibraryChange]]:
    """The library after its members are scored anew and every other signal in `scores` is offered, the best first."""
    quality = {name: score.quality for name, score in scores.items()}
    library, changes = list(members), list[LibraryChange]()

    def figures(name: str) -> str:
        return f"an IC of {scores[name].mean:.4f} and an ICIR of {scores[name].ratio:.3f}"

    def is_weak(name: str) -> bool:
        return abs(scores[name].mean) < LEAST_IC or abs(scores[name].ratio) < LEAST_ICIR

    def evict(name: str, reason: str) -> None:
        library.remove(name)
        changes.append(LibraryChange(kind="evict", name=name, reason=reason))

    def refuse(name: str, reason: str) -> None:
        changes.append(LibraryChange(kind="refuse", name=name, reason=reason))

    for name in filter(is_weak, members):
        evict(name, f"it now has only {figures(name)}")
    for name in sorted((name for name in scores if name not in members), key=lambda name: -quality[name]):
        if is_weak(name):
            refuse(name, f"it has only {figures(name)}")
            continue
        rivals = [other for other in library if abs(correlation(name, other)) > MOST_CORRELATION]
        if len(rivals) > 1:
            refuse(name, f"it correlates above {MOST_CORRELATION} with {len(rivals)} members")
            continue
        if rivals or len(library) >= CAPACITY:
            rival = rivals[0] if rivals else min(library, key=quality.__getitem__)
            why = f"they correlate {correlation(name, rival):.2f}" if rivals else "the library is full"
            if quality[name] <= quality[rival]:
                refuse(name, f"{rival} is better, and {why}")
                continue
            evict(rival, f"{name} is better, and {why}")
        library.append(name)
        changes.append(LibraryChange(kind="admit", name=name, reason=f"it has {figures(name)}"))
    return library, changes


class ForesightStrategy:
    """Long only and fully invested. It weighs the evidence from the day `since`, at the closes in `decisions`."""

    terms = TERMS
    admits_at_every_decision = True

    def __init__(self, environment: Environment, since: int, decisions: range) -> None:
        self._environment, self._since = environment, since
        self.evidence = Evidence(environment, HORIZON)
        step = decisions.step
        self._grid = range(since + (decisions.start - since) % step, decisions.stop, step)
        """The decisions' closes, continued backwards at the same step to `since`. Ranks are kept for these alone."""
        self._ranks = lru_cache(None)(self._find_ranks)
        self._correlations = lru_cache(None)(self._find_correlations)

    def inherit(self, candidates: Candidates) -> Library:
        """Nothing: every signal must be admitted by its IC."""
        return Library()

    def admit(self, day: int, library: Library, candidates: Candidates) -> tuple[Library, list[LibraryChange]]:
        """Each member's weight is its IC. The best, by IC times ICIR, stand first."""
        known = {it.name: it for it in (*library.features, *candidates.features, *candidates.winners)}
        scores = {name: self.evidence.ic(it.alpha, range(self._since, day + 1)) for name, it in known.items()}
        row = self._grid.index(day)

        def correlation(first: str, second: str) -> float:
            return float(self._correlations(known[first].alpha, known[second].alpha)[row])

        names, made = select_by_ic([it.name for it in library.features], scores, correlation)
        names.sort(key=lambda name: -scores[name].quality)
        changes = [
            admissions([known[it.name]], it.reason)[0] if it.kind == "admit" else it
            for it in made
            if it.kind != "refuse" or it.name not in library.refused
        ]
        features = tuple(known[name].model_copy(update={"weight": scores[name].mean}) for name in names)
        return Library(features=features, refused=tuple(name for name in known if name not in names)), changes

    def screen(self, library: Library) -> Ensemble:
        """The best members, which stand first, weighted by their signed ICs."""
        best = library.features[:ENSEMBLE]
        total = sum(abs(it.weight) for it in best)
        return Ensemble(weights={it.name: it.weight / total for it in best})

    def propose(self, situation: Situation) -> Proposal:
        """The better half of the universe by the ensemble's score, each stock weighted by its rank within that half."""
        day, held = situation.day, situation.held
        target = equal_weights(self._environment, day, held)
        if not (chosen := situation.library.chosen(situation.ensemble)):
            return Proposal(target, reason="without an ensemble the book is equal weights")
        stocks = np.flatnonzero(target > 0)
        score, forecast = self._forecast(day, chosen, stocks)
        tilt = take_stance(np.maximum(rank(score[None].astype(np.float32))[0] - np.float32(0.5), 0), situation.stance)
        target[stocks] = tilt * (target[stocks].sum() / tilt.sum())
        if not held.any():
            return Proposal(target, reason="the first allocation is free")
        return gate(target, held, np.bincount(stocks, forecast, len(held)).astype(np.float64))

    def _forecast(
        self, day: int, chosen: Sequence[tuple[Feature, float]], stocks: np.typing.NDArray[np.intp]
    ) -> tuple[Matrix, Matrix]:
        """The ensemble's score, and the return over the horizon that its members' ICs let one expect of that score."""
        ranks = np.array([self._ranks(it.alpha)[self._grid.index(day), stocks] for it, _ in chosen], np.float64)
        if len(stocks) > 1:
            ranks -= ranks.mean(axis=1, keepdims=True)
            ranks /= np.maximum(ranks.std(axis=1, keepdims=True), 1e-9)
        score = np.array([weight for _, weight in chosen]) @ ranks
        if len(stocks) < 2 or score.std() < 1e-9:
            raise StopError("The ensemble tells no two tradable stocks apart.")
        past = slice(max(day + 1 - DAYS_A_YEAR, 0), day + 1)
        returns = np.ma.masked_invalid(self.evidence.returns[past, stocks].astype(np.float64))
        dispersion = float(returns.std(axis=1).filled(0).mean())
        covariance = sum(weight * feature.weight for feature, weight in chosen)
        return score, score * (dispersion * covariance / score.var())

    def _find_ranks(self, alpha: Alpha) -> Codes:
        view = self._environment.view
        width = view.members.shape[1]
        cells = (np.array(self._grid)[:, None] * width + np.arange(width)).ravel()
        return rank_codes(view, alpha, cells).reshape(-1, width)

    def _find_correlations(self, first: Alpha, second: Alpha) -> Matrix:
        """For each day of the grid, the mean up to it of the two signals' Spearman correlations across stocks."""
        x, y = self._ranks(first), self._ranks(second)
        both, own, other = (np.einsum("ij,ij->i", a, b, dtype=np.int64) for a, b in ((x, y), (x, x), (y, y)))
        scale = np.sqrt(own * other)
        means: Matrix = (both / np.maximum(scale, 1)).cumsum() / np.maximum((scale > 0).cumsum(), 1)
        return means
