"""The run's memory in a few hundred words, for a model to read."""

from collections.abc import Iterator, Mapping

from roles.artifact import ROOT
from roles.memory.memory import Lead, Memory
from roles.portfolio.selection import LEAST_GAIN
from sim_adapters.catalogue import Catalogue
from sim_adapters.keys import negated

_SHOWN = 8
"""The usual length of a list."""
_LONGEST_EXPRESSION = 500


def summarise(memory: Memory, catalogue: Catalogue, node: str, parent: str) -> str:
    """What a node should know of the run so far. Empty while there is nothing to tell."""
    return "\n".join(_lines(memory, catalogue, node, parent))


def _lines(memory: Memory, catalogue: Catalogue, node: str, parent: str) -> Iterator[str]:
    knowledge = memory.knowledge
    if knowledge.trials:
        yield (
            f"The run has made {knowledge.trials} simulations. Besides scores, it keeps a portfolio of alphas that "
            "add to each other. A gain is the t-statistic of what an alpha adds to it: one in twenty reaches "
            f"{LEAST_GAIN:g} by chance, and an alpha with fewer fields and windows needs less to join."
        )
    if knowledge.members:
        yield "The portfolio holds these. A version of one may score higher, but only a different idea has a gain:"
        yield from map(_lead, sorted(knowledge.members, key=lambda lead: -lead.gain)[: _SHOWN + 4])
    if knowledge.leads:
        yield "These nearly joined it:"
        yield from map(_lead, knowledge.leads[: _SHOWN // 2])
    for what, tallies in (
        ("Fields", knowledge.fields),
        ("Operators", knowledge.operators),
        ("Windows", knowledge.windows),
    ):
        if best := _best(tallies):
            yield f"{what} with the highest gain (gain/uses): {best}."
    if barren := sorted(name for name, (uses, gain) in knowledge.fields.items() if uses >= 3 and gain < LEAST_GAIN):
        yield f"Fields tried often with no gain: {_some(barren)}."
    data = [name for name, field in catalogue.fields.items() if field.is_data]
    if knowledge.trials and (untried := [name for name in data if name not in knowledge.fields]):
        start = knowledge.trials % len(untried)
        yield f"Untried fields: {_some(untried[start:] + untried[:start])}."
    if siblings := [text for child, text in knowledge.children.get(parent, {}).items() if child != node]:
        yield "Other lineages began with:" if parent == ROOT else "Other children of this parent have tried:"
        yield from (f"- {' '.join(text.split())}" for text in siblings)
    if knowledge.refusals:
        yield "Candidates were most often refused because:"
        yield from (f"- {cause} ({n}x)" for cause, n in sorted(knowledge.refusals.items(), key=lambda it: -it[1])[:3])


def _lead(lead: Lead) -> str:
    seen = lead.observation
    text = (negated(seen.alpha) if seen.side < 0 else seen.alpha).expression
    text = text if len(text) <= _LONGEST_EXPRESSION else f"{text[:_LONGEST_EXPRESSION]}..."
    settings = f"{seen.alpha.settings.neutralization}, decay {seen.alpha.settings.decay}"
    figures = f"gain {lead.gain:.1f}, Sharpe {abs(seen.sharpe):.2f}, turnover {seen.turnover:.0%}"
    return f"- {text} [{settings}]: {figures}, {lead.versions} alike tried"


def _best(tallies: Mapping[str, tuple[int, float]]) -> str:
    ranked = sorted(tallies.items(), key=lambda item: (-item[1][1], item[1][0]))[:_SHOWN]
    return ", ".join(f"{name} ({gain:.1f}/{uses})" for name, (uses, gain) in ranked if gain >= LEAST_GAIN)


def _some(names: list[str]) -> str:
    more = len(names) - 2 * _SHOWN
    return ", ".join(names[: 2 * _SHOWN]) + (f" and {more} more" if more > 0 else "")
