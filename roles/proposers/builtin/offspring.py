"""What to try on the trial that the scheduler has picked as a node's parent."""

from collections.abc import Iterator

from roles.proposers.builtin import moves
from roles.proposers.builtin.bar_statistics import bar_statistics_of
from roles.proposers.builtin.moves import Draft, Edit, MoveContext
from roles.proposers.builtin.neighbours import neighbours
from roles.proposers.builtin.template import AlphaTemplate, read_template
from roles.steering import ParentTrial


def offspring(parent: ParentTrial, resources: MoveContext, stock_level: bool) -> Iterator[Draft | None]:
    """Its versions and relatives, the likeliest first, and then changes by chance without end."""
    assert parent.trial.evidence
    alpha = parent.trial.evidence.record.alpha
    if template := read_template(alpha.expression, resources.space.catalogue):
        for edit in _edits(template.under(alpha.settings), resources, stock_level):
            yield edit and Draft(*edit, parent.name)


def _edits(template: AlphaTemplate, resources: MoveContext, stock_level: bool) -> Iterator[Edit | None]:
    statistics, term = bar_statistics_of(resources.space), template.terms[0]
    if len(template.terms) == 1 and (statistic := statistics.read(term.core)):
        relatives = ((it, "changes its form or one of its measures") for it in statistics.relatives(statistic))
        for other, change in (*statistics.versions(statistic), *relatives):
            yield template._replace(terms=(term._replace(core=statistics.core(other)),)), change
    yield from neighbours(template, resources.space, tuple(resources.neutralizations))
    while True:
        yield resources.random.choice(moves.TRADING if stock_level else moves.BLIND)(template, resources)
