"""The user's steering put to work: which direction and seed each lineage gets, and what the library starts with."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from sqlalchemy import select

from agonalpha.config.model import Config
from agonalpha.journal.journal import Journal, NodeContext
from agonalpha.store.reader import Reader
from agonalpha.store.schema import nodes
from roles.artifact import Candidate
from roles.context import gather_to_completion
from roles.steering import Limits, Steer
from roles.tournament.gate import alpha_of, checked
from scheduler.rules import ROOT
from sim_adapters.errors import RepairError, UsageError
from sim_adapters.protocol import Platform
from sim_adapters.records import Alpha, Pnl

Stored = Mapping[str, Any] | None
"""A node's `steer` column."""


def restrict_platform(platform: Platform, config: Config) -> Platform:
    """The platform as proposers get it. Raises `UsageError` naming every seed or known alpha that does not fit."""
    allowed = replace(platform, catalogue=config.fields.narrow(platform.catalogue))

    def problems() -> Iterator[str]:
        for key, offer, limits in (("seeds", allowed, config.limits), ("known", platform, Limits())):
            for place, alpha in enumerate(getattr(config, key), 1):
                try:
                    checked(alpha.candidate(), offer, limits)
                except RepairError as error:
                    yield f"{key}, number {place}: {error}"

    if found := list(problems()):
        raise UsageError("\n  ".join(["The configuration cannot be used:", *found]))
    return allowed


def steer_of(stored: Stored, limits: Limits) -> Steer:
    if not stored:
        return Steer(limits=limits)
    return Steer(stored["direction"], stored["seed"] and Candidate(**stored["seed"]), stored["seeded"], limits)


class SteeringAssigner:
    """Each child of the root takes the next unused seed and the least used direction. Its lineage keeps to them."""

    def __init__(self, config: Config, platform: Platform, reader: Reader) -> None:
        self._config = config
        self._platform = platform
        self._reader = reader
        begun = select(nodes.c.steer).where(nodes.c.parent == ROOT, nodes.c.status != "discarded")
        held = reader.connection.scalars(begun.where(nodes.c.steer.is_not(None))).all()
        self._directions = Counter(steer["direction"] for steer in held)
        seeds = (seed.candidate("The user's own alpha.").model_dump() for seed in dict.fromkeys(config.seeds))
        self._seeds = [seed for seed in seeds if all(seed != steer["seed"] for steer in held)]

    def assign(self, parent: str) -> Stored:
        if parent != ROOT:
            above = self._reader.connection.scalar(select(nodes.c.steer).filter_by(id=parent))
            return {**above, "seed": None} if above else None
        if self._seeds:
            return {"direction": "", "seed": self._seeds.pop(0), "seeded": True}
        if self._config.directions:
            direction = min(self._config.directions, key=self._directions.__getitem__)
            self._directions[direction] += 1
            return {"direction": direction, "seed": None, "seeded": False}
        return None

    def give_back(self, stored: Stored) -> None:
        """A discarded node has made no use of its seed."""
        if stored and stored["seed"]:
            self._seeds.insert(0, stored["seed"])

    def unused_seeds(self) -> str | None:
        if not self._seeds:
            return None
        return (
            f"{len(self._seeds)} of the seeds have not been tried, because each needs a lineage of its own. "
            "More nodes, more workers or a higher scheduler.k begin more lineages."
        )

    async def shelve_known(self, journal: Journal) -> None:
        """Put the account's alphas and the user's into the library, so that the search does not find them again."""
        context, shelved = NodeContext(journal, ROOT, self._config.seed), {each.name for each in journal.library}
        alphas = (alpha_of(own.candidate(), self._platform.settings) for own in self._config.known)
        known = {_name(alpha): alpha for alpha in alphas}

        async def simulated(name: str) -> tuple[str, Pnl]:
            try:
                await context.simulate("known/simulate", known[name], urgency=1.0)
            except RepairError as error:
                raise UsageError(f"The {name} cannot be simulated: {error}") from None
            pnl = (await context.details(known[name])).pnl
            assert pnl
            return name, pnl

        own = await gather_to_completion(simulated(name) for name in known if name not in shelved)
        for name, pnl in (*self._platform.library, *own):
            if name not in shelved:
                journal.shelve(name, pnl)
        await journal.writer.commit()


def _name(alpha: Alpha) -> str:
    settings = alpha.settings
    return f"known alpha {alpha.expression} [{settings.neutralization} {settings.decay} {settings.truncation:g}]"
