"""The baselines: random expressions, and genetic programming on DEAP. Both get the search's guards and its portfolio.

As in a search, a repeat and an expression that is refused cost nothing, and an alpha may be held either way round.
"""

import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, cast

from deap import algorithms, base, gp, tools

from agonalpha.construction.basis import Blend, SignalBasis, SignalFit
from roles.memory.learner import Learner
from roles.memory.memory import Lesson
from roles.objective import node_score, objective_of
from roles.portfolio.admission import Observation
from roles.portfolio.selection import PortfolioRules, complexity_penalty, degrees_of_freedom
from sim_adapters.errors import RepairError
from sim_adapters.fastexpr import canonical, is_level_free, parse
from sim_adapters.local.backtester import Backtester
from sim_adapters.protocol import Platform
from sim_adapters.records import Alpha
from sim_adapters.scoring.reflection import reflect

_WINDOWS = (5, 10, 20, 40, 60, 120)
_CORE = (
    *(f"ts_{name}({{0}}, DAYS)" for name in ("delta", "mean", "zscore", "std_dev", "delay", "rank")),
    *("ts_corr({0}, {1}, DAYS)", "rank({0})", "({0} + {1})", "({0} - {1})", "({0} * {1})"),
)
_OPERATORS = {
    "core": _CORE,
    "wide": (
        *_CORE,
        *(f"ts_{name}({{0}}, DAYS)" for name in ("av_diff", "decay_linear", "scale", "arg_max")),
        *("({0} / {1})", "abs({0})", "sign({0})", "zscore({0})", "max({0}, {1})", "if_else({0} > 0, {1}, 0)"),
    ),
}
_TALLEST = 5
_DEEPEN, _FRUITLESS = 200, 2000
"""So many expressions in a row without a new simulation make a baseline draw deeper ones, and at last end it."""


@dataclass(frozen=True)
class Baseline:
    """A baseline's settings. With a population it is genetic programming; without one, random search."""

    depths: tuple[int, int]
    operators: Literal["core", "wide"] = "core"
    ranked: bool = True
    """Whether each expression is wrapped in `rank`."""
    population: int = 0
    tournament: int = 3
    crossover: float = 0.3
    fitness: Literal["alone", "gain"] = "alone"
    """What an individual adds to the classics alone, or to the portfolio so far."""


class _SpentError(Exception):
    """The budget is spent, or no new expression turns up."""


class BaselineRun:
    """One run of a baseline: its simulations in order, and the portfolio that they lead to."""

    def __init__(
        self, backtester: Backtester, platform: Platform, budgets: Sequence[int], backtests: bool = True
    ) -> None:
        """Without `backtests` alphas are only offered to the model. That gives the same model sooner, but no `best`."""
        self._backtests = backtests
        self._backtester, self.platform, self._budgets = backtester, platform, budgets
        self._objective = objective_of(platform.settings)
        self.seen: list[Observation] = []
        self._best: tuple[float, Alpha | None] = 0.0, None
        self._known: dict[str, Observation | None] = {}
        self.fruitless = 0
        self.basis = SignalBasis.of(backtester.resolve(platform.settings)[1], platform, True, ())
        self.learner = Learner(PortfolioRules(), self.basis)
        self._blends: list[Blend] = []

    def observe(self, text: str) -> Observation | None:
        """Simulate an expression, unless it is refused or known. Raises `_SpentError` once the baseline must end."""
        self.fruitless += 1
        if len(self.seen) >= self._budgets[-1] or self.fruitless > _FRUITLESS:
            raise _SpentError
        with suppress(RepairError):
            text = canonical(text, self.platform.catalogue)
            if text not in self._known:
                self._known[text] = None
                self._known[text] = self._simulate(Alpha(expression=text, settings=self.platform.settings))
        return self._known.get(text)

    def _simulate(self, alpha: Alpha) -> Observation | None:
        free = is_level_free(parse(alpha.expression), self.platform.catalogue.fields)
        if not free and self._backtester.level_dependence(alpha):
            return None
        result = self._backtester.simulate(alpha) if self._backtests else None
        seen = Observation(
            source=f"0000/pass1/slot{len(self.seen) + 1}/simulate", alpha=alpha, sharpe=0, turnover=0, t=0
        )
        seen = self.basis.measure_now(seen).model_copy(update={"audited": True})
        self.learner.learn(Lesson(node="", observations=(seen,)))
        self.seen.append(seen)
        if result and not result.record.degenerate:
            held = (reflect(result) if self._objective.side(result.record) < 0 else result).record
            self._best = max(self._best, (node_score(self._objective, held), held.alpha), key=lambda pair: pair[0])
        self._blends += [self._blend() for _ in range(self._budgets[:-1].count(len(self.seen)))]
        self.fruitless = 0
        return seen

    def best(self) -> Alpha | None:
        """The alpha with the highest score, the way round that earns."""
        return self._best[1]

    def blends(self) -> list[Blend]:
        """The linear model at each of the budgets. For the last, the best near misses are offered once more."""
        trials = self.learner.knowledge.trials
        for lead in list(self.learner.knowledge.leads):
            if self.learner.portfolio.offer(lead.observation, trials):
                self.learner.memory.follow(self.learner.portfolio, lead)
        return self._blends + [self._blend()] * (len(self._budgets) - len(self._blends))

    def _blend(self) -> Blend:
        knowledge, fit = self.learner.knowledge, cast(SignalFit, self.learner.portfolio.selection.fit)
        return fit.blend({it.observation.source: it.observation.alpha for it in knowledge.members}, knowledge.trials)


def explore(baseline: Baseline, run: BaselineRun, seed: int) -> None:
    """Spend the run's budget. DEAP draws from Python's global generator, whose state is put back afterwards."""
    state = random.getstate()
    random.seed(seed)
    breeder = _Breeder(baseline, run)
    try:
        with suppress(_SpentError):
            while not baseline.population:
                breeder.observe(breeder.draw())
            breeder.evolve()
    finally:
        random.setstate(state)


class _Fitness(base.Fitness):  # type: ignore[misc]
    weights = (1.0,)


class _Individual(gp.PrimitiveTree):  # type: ignore[misc]
    def __init__(self, content: Any) -> None:
        super().__init__(content)
        self.fitness = _Fitness()


class _Breeder:
    """DEAP's toolbox. There is a primitive for each operator and window, so that all operators are equally likely."""

    def __init__(self, baseline: Baseline, run: BaselineRun) -> None:
        self._baseline, self._run = baseline, run
        self._shallowest, self._deepest = baseline.depths
        self._set = gp.PrimitiveSet("alpha", 0)
        self._texts: dict[str, str] = {}
        for number, template in enumerate(_OPERATORS[baseline.operators]):
            for days in _WINDOWS:
                self._texts[f"{number}/{days}"] = template.replace("DAYS", str(days))
                self._set.addPrimitive(None, template.count("{"), f"{number}/{days}")
        for name, field in sorted(run.platform.catalogue.fields.items()):
            if field.is_data:
                self._texts[name] = name if field.kind == "MATRIX" else f"vec_avg({name})"
                self._set.addTerminal(name, name)

    def draw(self) -> _Individual:
        return _Individual(gp.genHalfAndHalf(self._set, self._shallowest, self._deepest))

    def observe(self, tree: _Individual) -> Observation | None:
        if self._run.fruitless == _DEEPEN:
            self._deepest = min(self._deepest + 1, _TALLEST)
        stack: list[str] = []
        for part in reversed(tree):
            stack.append(self._texts[part.name].format(*(stack.pop() for _ in range(part.arity))))
        return self._run.observe(f"rank({stack[0]})" if self._baseline.ranked else stack[0])

    def evolve(self) -> None:
        baseline = self._baseline
        population: list[_Individual] = []
        offspring = [self.draw() for _ in range(baseline.population)]
        while True:
            population = list({str(tree): tree for tree in population + offspring}.values())
            observed = [self.observe(tree) for tree in population]
            for tree, seen in zip(population, observed, strict=True):
                tree.fitness.values = (self._fitness(seen) if seen else 0.0,)
            population = tools.selBest(population, baseline.population)
            parents = tools.selTournament(population, baseline.population, baseline.tournament)
            offspring = algorithms.varOr(parents, self, len(parents), baseline.crossover, 1 - baseline.crossover)
            offspring = [tree if tree.height <= _TALLEST else self.draw() for tree in offspring]

    def _fitness(self, seen: Observation) -> float:
        """Marked down for complexity, as the portfolio does."""
        t = self._run.learner.portfolio.gain(seen) if self._baseline.fitness == "gain" else seen.t
        return t / complexity_penalty(degrees_of_freedom(seen.alpha))

    def clone(self, tree: _Individual) -> _Individual:
        return _Individual(tree)

    def mate(self, first: _Individual, second: _Individual) -> Any:
        return gp.cxOnePoint(first, second)

    def mutate(self, tree: _Individual) -> Any:
        """A new subtree, another operator or field, one more operator or one fewer, another window, or a newcomer."""
        return random.choice(
            (
                lambda: gp.mutUniform(tree, lambda pset, type_: gp.genHalfAndHalf(pset, 0, 1), self._set),
                lambda: gp.mutNodeReplacement(tree, self._set),
                lambda: gp.mutInsert(tree, self._set),
                lambda: gp.mutShrink(tree),
                lambda: (self._other_window(tree),),
                lambda: (self.draw(),),
            )
        )()

    def _other_window(self, tree: _Individual) -> _Individual:
        place = random.randrange(len(tree))
        if tree[place].arity:
            tree[place] = self._set.mapping[f"{tree[place].name.partition('/')[0]}/{random.choice(_WINDOWS)}"]
        return tree
