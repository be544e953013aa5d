"""The alphas that a run's library starts with, so that the search does not find them again."""

from agonalpha.config.model import Config
from agonalpha.journal.context import NodeContext
from agonalpha.journal.journal import Journal
from roles.context import gather_to_completion
from roles.gate import alpha_of
from roles.library import LibraryEntry
from scheduler.rules import ROOT
from sim_adapters.errors import RepairError, UsageError
from sim_adapters.protocol import Platform
from sim_adapters.records import Alpha, Pnl


def known_alphas(config: Config, platform: Platform) -> dict[str, Alpha]:
    """The alphas that the configuration lists under `known`, by their names in the library."""
    return {_name(alpha): alpha for alpha in (alpha_of(own.candidate(), platform.settings) for own in config.known)}


async def add_known_alphas(config: Config, platform: Platform, journal: Journal) -> None:
    """Add the account's submitted alphas and those under `known`, which are simulated once for their PnL."""
    context, present = NodeContext(journal, ROOT, config.seed), {each.name for each in journal.library}
    known = known_alphas(config, platform)

    async def simulate(name: str) -> tuple[str, Pnl]:
        try:
            await context.simulate("known/simulate", known[name], urgency=1.0)
        except RepairError as error:
            raise UsageError(f"The {name} cannot be simulated: {error}") from None
        pnl = (await context.details(known[name])).pnl
        assert pnl
        return name, pnl

    own = await gather_to_completion(simulate(name) for name in known if name not in present)
    for name, pnl in (*platform.library, *own):
        if name not in present:
            journal.add_to_library(LibraryEntry(name, pnl))
    await journal.writer.commit()


def _name(alpha: Alpha) -> str:
    settings = alpha.settings
    return f"known alpha {alpha.expression} [{settings.neutralization} {settings.decay} {settings.truncation:g}]"
