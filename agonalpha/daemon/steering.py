"""The user's steering put to work: the fields that a search may use, and each lineage's direction and seed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from agonalpha.config.loading import ConfigError
from agonalpha.config.model import Config, OwnAlpha
from agonalpha.daemon.resume import keep_brain_settings
from agonalpha.store.reader import Reader
from agonalpha.store.records import Json, NodeRow, StoredSteer
from roles.artifact import Artifact, Candidate
from roles.gate import checked
from roles.objective import choose_score
from roles.steering import Limits, ParentTrial, Steer
from roles.step_id import StepId
from scheduler.rules import ROOT
from sim_adapters.errors import RepairError, UsageError
from sim_adapters.protocol import Platform
from sim_adapters.templates import is_template, read_template


def configured_platform(described: Platform, config: Config) -> Platform:
    """A simulator's platform as the search gets it: with the run's settings, fields and score."""
    return choose_score(restrict_platform(keep_brain_settings(described, config), config), config.score)


def restrict_platform(platform: Platform, config: Config) -> Platform:
    """The platform as proposers get it. Raises `ConfigError` naming every seed or known alpha that does not fit."""
    allowed = replace(platform, catalogue=config.limits.narrow(config.fields.narrow(platform.catalogue)))

    def problems() -> Iterator[str]:
        for key, offer, limits in (("seeds", allowed, config.limits), ("known", platform, Limits())):
            for place, alpha in enumerate(getattr(config, key), 1):
                try:
                    for candidate in _expanded(alpha, offer) if key == "seeds" else [alpha.candidate()]:
                        checked(candidate, offer, limits)
                except (RepairError, UsageError) as error:
                    yield f"{key}, number {place}: {error}"

    if found := list(problems()):
        raise ConfigError(found)
    return allowed


def _expanded(seed: OwnAlpha, platform: Platform) -> list[Candidate]:
    """The seed, or each expression of its template."""
    texts = read_template(seed.expression, platform.catalogue).expand()
    return [seed.model_copy(update={"expression": text}).candidate("The user's own alpha.") for text in texts]


def steer_of(row: NodeRow, ancestors: Sequence[Artifact], limits: Limits) -> Steer:
    """A node's stored steering and its parent trial, as its pipeline takes them."""
    parent = None
    if pick := (row.decision or {}).get("pick"):
        trials = {trial.id: trial for trial in ancestors[-1].report.trials}
        parent = ParentTrial(pick["trial"], trials[StepId.parse(pick["trial"]).name], pick["own"]["quality"])
    if not (stored := row.steer):
        return Steer(limits=limits, parent_trial=parent)
    seed = Candidate(**stored["seed"]) if stored["seed"] else None
    companions = tuple(Candidate(**each) for each in stored.get("companions", ()))
    return Steer(stored["direction"], seed, stored["seeded"], limits, companions, parent)


class SteeringAssigner:
    """Each child of the root takes the next unused seed and the least used direction. Its lineage keeps to them.

    A template's expressions fill the first passes of as many nodes as they need, wherever in the tree those are.
    """

    def __init__(self, config: Config, platform: Platform, reader: Reader) -> None:
        self._config = config
        self._reader = reader
        held = [row.steer for row in reader.nodes(parent=ROOT) if row.steer and row.status != "discarded"]
        self._directions = Counter(steer["direction"] for steer in held)
        given = {seed: [x.model_dump() for x in _expanded(seed, platform)] for seed in config.seeds}
        own = (found[0] for seed, found in given.items() if not is_template(seed.expression))
        seeds: list[StoredSteer] = [{"direction": "", "seed": seed, "seeded": True} for seed in own]
        for first, *rest in reader.meta().get("inherited", {}).get("lineages", ()):
            seeds.append({"direction": "", "seed": first, "seeded": False, "companions": rest})
        self._seeds = [seed for seed in seeds if all(seed["seed"] != steer["seed"] for steer in held)]
        self._batches = _batches(
            [x for seed, found in given.items() if is_template(seed.expression) for x in found], reader, config
        )

    def assign(self, parent: str) -> StoredSteer | None:
        """The steering of a new child of `parent`."""
        if self._batches and not (parent == ROOT and self._seeds):
            return self._batches.pop(0)
        if parent != ROOT:
            above = self._reader.node(parent).steer
            return {"direction": above["direction"], "seed": None, "seeded": above["seeded"]} if above else None
        if self._seeds:
            return self._seeds.pop(0)
        if self._config.directions:
            direction = min(self._config.directions, key=self._directions.__getitem__)
            self._directions[direction] += 1
            return {"direction": direction, "seed": None, "seeded": False}
        return None

    def give_back(self, discarded: NodeRow) -> None:
        """Return a discarded node's seed, for the next node to take."""
        if discarded.steer and discarded.steer["seed"]:
            (self._seeds if discarded.parent == ROOT else self._batches).insert(0, discarded.steer)

    def unused_seeds(self) -> str | None:
        """A notice for the user, if some seeds have not been tried."""
        if not self._seeds and not self._batches:
            return None
        count = sum(1 + len(seed.get("companions", ())) for seed in self._seeds + self._batches)
        return (
            f"{count} of the seeds have not been tried, because they need nodes or lineages of their own. "
            "More nodes, more workers or a higher scheduler.k begin more lineages."
        )


def _batches(candidates: Sequence[Json], reader: Reader, config: Config) -> list[StoredSteer]:
    """Those of the templates' expressions that no node has had, a first pass at a time."""
    steers = [row.steer for row in reader.nodes() if row.steer and row.status != "discarded"] if candidates else []
    taken = {Candidate(**each) for x in steers for each in (x["seed"], *x.get("companions", ())) if each}
    left = [each.model_dump() for each in dict.fromkeys(Candidate(**each) for each in candidates) if each not in taken]
    size = config.tournament.passes[0]
    return [
        {"direction": "", "seed": left[place], "seeded": True, "companions": left[place + 1 : place + size]}
        for place in range(0, len(left), size)
    ]
