"""Screens: the first tests of a market's ideas. Every idea is tried one way before any is tried a second way."""

import functools
import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from random import Random
from typing import NamedTuple

from roles.proposers.builtin.hypotheses import Hypothesis
from roles.proposers.builtin.search_space import Measure, SearchSpace, call, over_its_mean, reading
from sim_adapters.catalogue import Field
from sim_adapters.fastexpr import Expr, fields_of


class Probe(NamedTuple):
    """A way to read a field. Probes overlap little, and most signals in one field correlate with one of them."""

    words: str
    read: Callable[[Expr], Expr]


_LEVEL = Probe("by its level", lambda x: x)
_OWN_PAST = Probe("against its own past", lambda x: call("ts_zscore", x, lookback=120))
_VARIATION = Probe("by how much it varies", lambda x: call("ts_std_dev", x, lookback=20))
_CROWD = Probe("by how far it is from the crowd", lambda x: call("abs", call("zscore", x)))
_SHOCK = Probe("by the size of its change", lambda x: call("abs", call("ts_av_diff", x, lookback=60)))
_PNL_PROBES = (
    (_LEVEL, 1.0),
    (_OWN_PAST, 0.8),
    (_VARIATION, 0.7),
    (Probe("by its older values", lambda x: call("ts_delay", call("ts_mean", x, lookback=40), lookback=20)), 0.5),
    (_CROWD, 0.4),
    (_SHOCK, 0.33),
    (Probe("by its recent change", lambda x: call("ts_delta", x, lookback=10)), 0.14),
)
"""Each with its worth, in the order of their rounds."""
_STOCK_LEVEL_PROBES = (
    (_LEVEL, 1.0),
    (_VARIATION, 0.7),
    (_OWN_PAST, 0.45),
    (Probe("by how much it varies over a quarter", lambda x: call("ts_std_dev", x, lookback=60)), 0.4),
    (_SHOCK, 0.14),
)
"""Stock by stock, one test of a field's level also tests its lags, changes, means and extremes."""
_ROUNDS = (1.0, 0.8, 0.7, 0.5, 0.4, 0.33, 0.14)
"""The worth of a hypothesis's first test, of its second, and so on. The last holds for all later ones."""
_COMMON = {"against", "stock", "stocks", "with", "that", "from", "their", "than", "firms", "more", "alpha", "alphas"}


class Screen(NamedTuple):
    """One test of a hypothesis's measure, or of a field through a probe."""

    worth: float
    subject: Measure | Field
    probe: Probe = _LEVEL

    @property
    def core(self) -> Expr:
        """The expression to test, before it is standardised."""
        return self.subject.core if isinstance(self.subject, Measure) else self.probe.read(comparable(self.subject))


def comparable(field: Field) -> Expr:
    """A field as a number that can be compared between stocks: a price or a share count becomes a ratio."""
    return over_its_mean(reading(field), 250) if field.price_power else reading(field)


@functools.lru_cache(maxsize=64)
def screens(
    space: SearchSpace, seed: int, direction: str = "", stock_level: bool = False, dataset: str | None = None
) -> tuple[list[Screen], list[Screen]]:
    """The screens of hypotheses and those of fields, in order.

    A direction keeps those that share a word with it, and a dataset, in which `*` is any text, those that read it.
    """

    def reads(names: Iterable[str]) -> bool:
        held = (space.catalogue.fields[name].dataset.lower() for name in names)
        return not dataset or any(fnmatchcase(each, dataset.lower()) for each in held)

    random, wanted = Random(f"{seed}/screens"), _stems(direction)
    stated = [
        Screen(_ROUNDS[min(place, len(_ROUNDS) - 1)], measure)
        for hypothesis, measures in random.sample(list(space.hypotheses.items()), len(space.hypotheses))
        if not direction or wanted & _stems(_about(hypothesis, measures))
        for place, measure in enumerate(x for x in random.sample(measures, len(measures)) if reads(fields_of(x.core)))
    ]
    turns = sorted((random.expovariate(odds), place) for place, odds in enumerate(space.odds))
    fields = [
        field
        for field in (space.others[place] for _, place in turns)
        if not direction or wanted & _stems(f"{field.name} {field.dataset} {field.description}")
        if reads([field.name])
    ]
    probes = _STOCK_LEVEL_PROBES if stock_level else _PNL_PROBES
    probed = [Screen(worth, field, probe) for probe, worth in probes for field in fields]
    return sorted(stated, key=lambda screen: -screen.worth), probed


def _about(hypothesis: Hypothesis, measures: list[Measure]) -> str:
    return " ".join([hypothesis.name, hypothesis.buys, hypothesis.sells, *fields_of(measures[0].core)])


def _stems(text: str) -> set[str]:
    words = re.findall(r"[a-z0-9]+", text.lower())
    return {
        word.removesuffix("s")[:7] for word in words if (len(word) > 3 or not word.isalpha()) and word not in _COMMON
    }
