"""The default strategies. They keep a run's portfolio up to date by the search's own rules, and trade it as it does."""

from typing import Any

import numpy as np

from agonalpha.analysis.combining import netted
from agonalpha.analysis.trading import model_of
from agonalpha.construction.basis import SignalBasis, SignalFit
from agonalpha.construction.environment import Environment
from agonalpha.construction.features import Feature
from agonalpha.construction.fitting import refit_model
from agonalpha.construction.optimizer import Optimizer, OptimizerState, Row
from agonalpha.construction.sample import Sample
from agonalpha.forward.account import Terms
from agonalpha.forward.evidence import Evidence
from agonalpha.forward.ledger import Ensemble, LibraryChange, intended
from agonalpha.forward.origin import Candidates, Origin
from agonalpha.forward.strategy import Library, Proposal, Situation, take_stance
from roles.objective import objective_of
from roles.portfolio.admission import Basis
from roles.portfolio.pnl_basis import PnlBasis
from roles.portfolio.selection import Portfolio
from sim_adapters.fastexpr import ordered, parse
from sim_adapters.market.contents import Panel
from sim_adapters.records import Alpha, Pnl


class _PortfolioStrategy:
    """What the two strategies below share: the choice of members, and computing signals for many days at once."""

    admits_at_every_decision = False

    def __init__(self, origin: Origin, environment: Environment) -> None:
        self._origin, self._environment = origin, environment
        self.terms = Terms(environment.costs, origin.config.portfolio.long_only)
        self.evidence = Evidence(environment)
        self._block: tuple[Library, Ensemble, range, Panel] | None = None

    def screen(self, library: Library) -> Ensemble:
        """Every signal that has a weight. Nonlinear models read the others too."""
        share = library.model.share_of() if library.model else 0.0
        weights = {it.name: it.weight for it in library.features if it.weight or share}
        return Ensemble(weights=weights, nonlinear_share=share)

    def _select(
        self, basis: Basis[Any], library: Library, candidates: Candidates
    ) -> tuple[Portfolio[Any], list[Feature], list[LibraryChange]]:
        """Evict the members that no longer add enough, and offer a place to each other candidate."""
        members = {it.name: it for it in library.features if it.origin == "search"}
        others = {it.name: it for it in candidates.features if it.origin == "search" and it.name not in members}
        series = [(name, basis.series_of(it.alpha)) for name, it in members.items()]
        portfolio = Portfolio(self._origin.config.portfolio, basis.fit, series)
        made = portfolio.review(candidates.trials)
        for name, other in others.items():
            made += portfolio.offer(name, basis.series_of(other.alpha), candidates.trials)
        changes = [
            LibraryChange(kind=kind, name=name, reason=why, feature=others[name] if kind == "admit" else None)
            for kind, name, why, _ in made
        ]
        return portfolio, [(members | others)[name] for name in portfolio.names], changes

    def _signal(self, situation: Situation) -> Row:
        """The day's row of `_signals`, which are computed for many days at once. No row reads a later day."""
        day, library, ensemble, block = situation.day, situation.library, situation.ensemble, self._block
        if not block or block[0] is not library or block[1].weights != ensemble.weights or day not in block[2]:
            days = range(day, situation.until)
            block = self._block = library, ensemble, days, self._signals(library, ensemble, days)
        row: Row = block[3][day - block[2].start]
        return row

    def _signals(self, library: Library, ensemble: Ensemble, days: range) -> Panel:
        """What a proposal starts from on each of those days: forecasts for the optimizer, or target weights."""
        raise NotImplementedError


class BlendStrategy(_PortfolioStrategy):
    """For a run that combines signals stock by stock: a fitted model's forecasts go through the optimizer."""

    def inherit(self, candidates: Candidates) -> Library:
        origin = self._origin
        assert origin.portfolio
        return Library(features=candidates.features, model=model_of(origin.portfolio, origin.market, origin.periods))

    def admit(self, day: int, library: Library, candidates: Candidates) -> tuple[Library, list[LibraryChange]]:
        sample = Sample(self._environment, range(self._origin.periods.search.start, day + 1))
        searched = self._origin.portfolio.blend if self._origin.portfolio else None
        assert searched
        basis = SignalBasis(sample, [it for it in library.features if it.origin != "search"], searched["shapes"])
        portfolio, members, changes = self._select(basis, library, candidates)
        assert isinstance(portfolio.fit, SignalFit) and library.model
        blend = portfolio.fit.blend({it.name: it.alpha for it in members}, candidates.trials)
        return Library(features=blend.features, model=refit_model(sample, blend, library.model)), changes

    def propose(self, situation: Situation) -> Proposal:
        carry, stance, held, model = situation.carry, situation.stance, situation.held, situation.library.model
        assert model
        state = None if carry.scores is None else OptimizerState(carry.scores, carry.aversion)
        optimizer = Optimizer(self._environment, model.rules, state)
        before = held if carry.full_book is None else carry.full_book
        target = optimizer.target(situation.day, self._signal(situation), before)
        carry.scores, carry.aversion = optimizer.state.scores, optimizer.state.aversion
        if stance.is_full and carry.full_book is None:
            return Proposal(target)
        whole = intended(target, before)
        carry.full_book = None if stance.is_full else whole
        return Proposal(take_stance(whole, stance))

    def _signals(self, library: Library, ensemble: Ensemble, days: range) -> Panel:
        model = library.model
        assert model
        if ensemble.by != "code":  # Nonlinear models read every signal, so a screener's choice does without them.
            weights = tuple(ensemble.weights.get(feature.name, 0.0) for feature in model.features)
            model = model.model_copy(update={"fold_ends": (), "coefficients": (weights,), "committees": ()})
        return model.forecast(self._environment, days)


class NettingStrategy(_PortfolioStrategy):
    """For a run that combines PnL series: each member makes its own book, and those are netted."""

    def inherit(self, candidates: Candidates) -> Library:
        return Library(features=candidates.features)

    def admit(self, day: int, library: Library, candidates: Candidates) -> tuple[Library, list[LibraryChange]]:
        origin, market = self._origin, self._environment.view.market
        backtester, objective = origin.backtester(market), objective_of(origin.settings)
        so_far = {"end_date": market.dates[day].item(), "cost_bps": origin.settings.cost_bps}

        def pnl_of(alpha: Alpha) -> Pnl:
            settings = alpha.settings.model_copy(update=so_far)
            return objective.series(backtester.simulate(Alpha(expression=alpha.expression, settings=settings)))

        basis, known = PnlBasis(pnl_of), [*library.features, *candidates.features]
        if not known:
            return library, []
        basis.set_calendar(known[0].alpha)
        portfolio, members, changes = self._select(basis, library, candidates)
        weights = portfolio.weights(candidates.trials)
        return Library(features=tuple(it.model_copy(update={"weight": weights[it.name]}) for it in members)), changes

    def propose(self, situation: Situation) -> Proposal:
        return Proposal(take_stance(self._signal(situation), situation.stance))

    def _signals(self, library: Library, ensemble: Ensemble, days: range) -> Panel:
        view = self._environment.view

        def targets(alpha: Alpha) -> Panel:
            with view.signal(ordered(parse(alpha.expression)), alpha.settings) as signal:
                return view.targets(signal, alpha.settings, days)

        if not (chosen := library.chosen(ensemble)):
            return np.zeros((len(days), view.members.shape[1]), np.float32)
        return netted((weight, targets(feature.alpha)) for feature, weight in chosen)
