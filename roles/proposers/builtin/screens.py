"""Screens: the first tests of a market's ideas. Every idea is tried one way before any is tried a second way."""

import functools
import re
from collections.abc import Callable
from random import Random
from typing import NamedTuple

from roles.proposers.builtin.hypotheses import Hypothesis
from roles.proposers.builtin.search_space import Measure, SearchSpace, call, reading
from sim_adapters.catalogue import Field
from sim_adapters.fastexpr import Expr, fields_of

_PROBES: tuple[tuple[str, Callable[[Expr], Expr]], ...] = (
    ("against its own past", lambda x: call("ts_zscore", x, lookback=120)),
    ("by its level", lambda x: x),
    ("by how much it varies", lambda x: call("ts_std_dev", x, lookback=20)),
    ("by its older values", lambda x: call("ts_delay", call("ts_mean", x, lookback=40), lookback=20)),
    ("by how far it is from the crowd", lambda x: call("abs", call("zscore", x))),
    ("by the size of its change", lambda x: call("abs", call("ts_av_diff", x, lookback=60))),
    ("by its recent change", lambda x: call("ts_delta", x, lookback=10)),
)
"""Ways to read a field that overlap little. Most signals in one field correlate with one of them."""
_COMMON = {"against", "stock", "stocks", "with", "that", "from", "their", "than", "firms", "more", "alpha", "alphas"}


class Screen(NamedTuple):
    """One test of a hypothesis's measure or of a field. `round` counts the earlier tests of the same idea."""

    round: int
    subject: Measure | Field

    @property
    def core(self) -> Expr:
        """The expression to test, before it is standardised."""
        if isinstance(self.subject, Measure):
            return self.subject.core
        return _PROBES[self.round][1](comparable(self.subject))

    @property
    def probe(self) -> str:
        """In words, how a field is read in this round."""
        return _PROBES[self.round][0]


def comparable(field: Field) -> Expr:
    """A field as a number that can be compared between stocks: a price or a share count becomes a ratio."""
    value = reading(field)
    return call("divide", value, call("ts_mean", value, lookback=250)) if field.price_power else value


@functools.lru_cache(maxsize=64)
def screens(space: SearchSpace, seed: int, direction: str = "") -> tuple[list[Screen], list[Screen]]:
    """The screens of hypotheses and those of fields, in order. A direction keeps those that share a word with it."""
    random, wanted = Random(f"{seed}/screens"), _stems(direction)
    stated = [
        Screen(place, measure)
        for hypothesis, measures in random.sample(list(space.hypotheses.items()), len(space.hypotheses))
        if not direction or wanted & _stems(_about(hypothesis, measures))
        for place, measure in enumerate(random.sample(measures, len(measures)))
    ]
    turns = sorted((random.expovariate(odds), place) for place, odds in enumerate(space.odds))
    fields = [
        field
        for field in (space.others[place] for _, place in turns)
        if not direction or wanted & _stems(f"{field.name} {field.dataset} {field.description}")
    ]
    probed = [Screen(place, field) for place in range(len(_PROBES)) for field in fields]
    return sorted(stated, key=lambda screen: screen.round), probed


def _about(hypothesis: Hypothesis, measures: list[Measure]) -> str:
    return " ".join([hypothesis.name, hypothesis.buys, hypothesis.sells, *fields_of(measures[0].core)])


def _stems(text: str) -> set[str]:
    words = re.findall(r"[a-z0-9]+", text.lower())
    return {
        word.removesuffix("s")[:7] for word in words if (len(word) > 3 or not word.isalpha()) and word not in _COMMON
    }
