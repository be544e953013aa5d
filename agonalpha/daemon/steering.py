"""The user's steering put to work: the fields that a search may use, and each lineage's direction and seed."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from agonalpha.config.loading import ConfigError
from agonalpha.config.model import Config
from agonalpha.store.reader import Reader
from agonalpha.store.records import StoredSteer
from roles.artifact import Candidate
from roles.gate import checked
from roles.steering import Limits, Steer
from scheduler.rules import ROOT
from sim_adapters.errors import RepairError
from sim_adapters.protocol import Platform


def restrict_platform(platform: Platform, config: Config) -> Platform:
    """The platform as proposers get it. Raises `ConfigError` naming every seed or known alpha that does not fit."""
    allowed = replace(platform, catalogue=config.fields.narrow(platform.catalogue))

    def problems() -> Iterator[str]:
        for key, offer, limits in (("seeds", allowed, config.limits), ("known", platform, Limits())):
            for place, alpha in enumerate(getattr(config, key), 1):
                try:
                    checked(alpha.candidate(), offer, limits)
                except RepairError as error:
                    yield f"{key}, number {place}: {error}"

    if found := list(problems()):
        raise ConfigError(found)
    return allowed


def steer_of(stored: StoredSteer | None, limits: Limits) -> Steer:
    """A node's stored steering, as its pipeline takes it."""
    if not stored:
        return Steer(limits=limits)
    seed = Candidate(**stored["seed"]) if stored["seed"] else None
    companions = tuple(Candidate(**each) for each in stored.get("companions", ()))
    return Steer(stored["direction"], seed, stored["seeded"], limits, companions)


class SteeringAssigner:
    """Each child of the root takes the next unused seed and the least used direction. Its lineage keeps to them."""

    def __init__(self, config: Config, reader: Reader) -> None:
        self._config = config
        self._reader = reader
        held = [row.steer for row in reader.nodes(parent=ROOT) if row.steer and row.status != "discarded"]
        self._directions = Counter(steer["direction"] for steer in held)
        own = (seed.candidate("The user's own alpha.").model_dump() for seed in dict.fromkeys(config.seeds))
        seeds: list[StoredSteer] = [{"direction": "", "seed": seed, "seeded": True} for seed in own]
        for first, *rest in reader.meta().get("inherited", {}).get("lineages", ()):
            seeds.append({"direction": "", "seed": first, "seeded": False, "companions": rest})
        self._seeds = [seed for seed in seeds if all(seed["seed"] != steer["seed"] for steer in held)]

    def assign(self, parent: str) -> StoredSteer | None:
        """The steering of a new child of `parent`."""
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

    def give_back(self, stored: StoredSteer | None) -> None:
        """Return a discarded node's seed, for the next lineage to take."""
        if stored and stored["seed"]:
            self._seeds.insert(0, stored)

    def unused_seeds(self) -> str | None:
        """A notice for the user, if some seeds have not been tried."""
        if not self._seeds:
            return None
        count = sum(1 + len(seed.get("companions", ())) for seed in self._seeds)
        return (
            f"{count} of the seeds have not been tried, because they need lineages of their own. "
            "More nodes, more workers or a higher scheduler.k begin more lineages."
        )
