"""Templates: one text that stands for many expressions.

`{a, b}` is a choice, and `{dataset:NAME}` a choice among a dataset's fields. Choices may nest, and each is made apart
from the others: to use one twice, give it to a variable.
"""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from sim_adapters.catalogue import Catalogue
from sim_adapters.errors import UsageError
from sim_adapters.fastexpr.problems import shorten, suggest

MOST_EXPRESSIONS = 100_000
"""How many may be written out at once."""
_DEEPEST = 8
_MARK = re.compile(r""""[^"\n]*"|'[^'\n]*'|(?:#|//)[^\n]*|/\*[\s\S]*?(?:\*/|\Z)|[{}(),]""")
_DATASET = re.compile(r"\s*dataset\s*:\s*(\S*?)\s*", re.IGNORECASE)
_REDUCER = re.compile(r"(?:vec_\w+|vec_[^{}]*\})\s*\(\s*$", re.IGNORECASE)


@dataclass(frozen=True)
class Template:
    """Fixed texts, with a choice between each two of them."""

    texts: tuple[str, ...]
    choices: tuple[tuple[str, ...], ...]

    @property
    def size(self) -> int:
        """How many expressions it stands for."""
        return math.prod(map(len, self.choices))

    def fill(self, chosen: Sequence[str]) -> str:
        """The expression with one option of each choice."""
        return "".join(itertools.chain.from_iterable(zip(self.texts, (*chosen, ""), strict=True)))

    def expand(self) -> list[str]:
        """Every expression. Raises `UsageError` if there are over `MOST_EXPRESSIONS`."""
        if self.size > MOST_EXPRESSIONS:
            raise UsageError(f"A template gives {self.size:,} expressions, and the limit is {MOST_EXPRESSIONS:,}.")
        return [self.fill(chosen) for chosen in itertools.product(*self.choices)]


def is_template(text: str) -> bool:
    """Whether the text has a brace outside its strings and comments."""
    return "{" in text and any(mark[0] == "{" for mark in _MARK.finditer(text))


def read_template(text: str, catalogue: Catalogue | None, before: str = "") -> Template:
    """Find a text's choices. A plain expression has none. Raises `UsageError` for one that cannot be read.

    A VECTOR field of a dataset is averaged, unless it stands in a `vec_` operator, which takes no other kind.
    `before` is what precedes the text, if that is itself a choice.
    """
    texts, choices, position = [], [], 0
    for start, end, options in _braces(text):
        texts.append(text[position:start])
        position, preceding = end, (before + text[:start])[-200:]
        found = (each for option in options for each in _expanded(option, catalogue, preceding))
        choices.append(tuple(dict.fromkeys(found)))
    return Template((*texts, text[position:]), tuple(choices))


def example_of(text: str) -> str:
    """An expression of the template's form, which needs no catalogue. A text that is no template stays as it is."""
    with suppress(UsageError):
        for start, end, (first, *_) in reversed(list(_braces(text))):
            text = text[:start] + ("field" if _DATASET.fullmatch(first) else example_of(first)) + text[end:]
    return text


def _braces(text: str) -> Iterator[tuple[int, int, list[str]]]:
    """Where each outermost pair of braces starts and ends, and its options. A comma in brackets parts none."""
    depth = brackets = 0
    cuts: list[int] = []
    for mark in _MARK.finditer(text):
        if mark[0] == "{":
            depth += 1
            if depth == 1:
                cuts, brackets = [mark.start()], 0
        elif mark[0] == "}":
            depth -= 1
            if not depth:
                edges = itertools.pairwise([*cuts, mark.start()])
                yield cuts[0], mark.end(), [text[start + 1 : end].strip() for start, end in edges]
        elif depth == 1:
            brackets += {"(": 1, ")": -1}.get(mark[0], 0)
            if mark[0] == "," and not brackets:
                cuts.append(mark.start())
        if not 0 <= depth <= _DEEPEST:
            break
    if depth:
        raise UsageError(f"The braces of {shorten(text, 80)} do not pair up, or nest over {_DEEPEST} deep.")


def _expanded(option: str, catalogue: Catalogue | None, before: str) -> list[str]:
    if not (named := _DATASET.fullmatch(option)):
        return read_template(option, catalogue, before).expand()
    if catalogue is None:
        raise UsageError(f"{{{option}}} needs a catalogue of fields, and there is none here.")
    held = [field for field in catalogue.fields.values() if fnmatchcase(field.dataset.lower(), named[1].lower())]
    if not held:
        known = {field.dataset for field in catalogue.fields.values()}
        raise UsageError(f"No dataset is called {named[1]}.{suggest(named[1], known)}")
    reduced = _REDUCER.search(before)
    kinds = ("VECTOR",) if reduced else ("MATRIX", "VECTOR")
    fields = [field for field in held if field.kind in kinds]
    if not fields and not reduced:
        fields = [field for field in held if field.kind == "GROUP"]
    if not fields:
        raise UsageError(f"The dataset {named[1]} has no {' or '.join(kinds)} field.")
    return [f"vec_avg({field.name})" if field.kind == "VECTOR" and not reduced else field.name for field in fields]
