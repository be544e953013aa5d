"""The BRAIN account's ledger as an agent may see it: without any figure, check or order that a test period enters."""

from contextlib import closing

from agonalpha.config.simulator import SimulatorConfig
from agonalpha.store.ledger import Filter
from roles.llm.briefing import clipped
from sim_adapters.brain.ledger import LedgerEntry
from sim_adapters.brain.settings import period_of
from sim_adapters.records import Settings


def ledger_text(section: SimulatorConfig, settings: Settings, text: str | None, dataset: str | None, top: int) -> str:
    """The latest alphas of the region that contain the text and use the dataset."""
    which = Filter(region=settings.region, text=text, dataset=dataset)
    with closing(section.ledger()) as ledger:
        entries, count = ledger.entries(which, "created", top), ledger.count(which)
    lines = (f"{it.id} {it.status}: {clipped(it.expression, 500)} {_figures(it, settings)}" for it in entries)
    return "\n".join([f"The latest {len(entries)} of {count:,} alphas.", *lines])


def _figures(entry: LedgerEntry, settings: Settings) -> str:
    chosen = f"[{entry.universe}, {entry.settings.get('neutralization')}, decay {entry.settings.get('decay')}]"
    if not settings.test_period:
        return f"{chosen} -> Sharpe {entry.sharpe}, fitness {entry.fitness}"
    if period_of(entry.settings.get("testPeriod")) == settings.test_period:
        return f"{chosen} -> Sharpe {entry.train_sharpe}, fitness {entry.train_fitness}"
    return f"{chosen} -> its figures include unseen days"
