"""The operators on offer, as a prompt shows them: a short list of all, and definitions of those that matter now."""

import re
from collections import defaultdict
from collections.abc import Iterable

from roles.llm.fields import terms
from sim_adapters.catalogue import Catalogue
from sim_adapters.fastexpr import BASE_OPERATORS, OPERATORS

_INFIX = "add subtract multiply divide reverse less less_equal greater greater_equal equal not_equal and or not"
_UNGUESSABLE = ("trade_when", "ts_regression", "hump", "bucket")
"""These are always defined, because their names do not tell how to call them."""
_OPTIONAL = re.compile(r", \w+=[^,)]*")
_CALLED = re.compile(r"([a-z_]\w*)\s*\(")


def called_in(expressions: Iterable[str]) -> list[str]:
    """The names that expressions call as operators, also in ones that do not parse."""
    return list(dict.fromkeys(name for text in expressions for name in _CALLED.findall(text.lower())))


def definitions(catalogue: Catalogue, names: Iterable[str]) -> str:
    """A line for each of the names that is an operator of this catalogue."""
    return "\n".join(
        f"{OPERATORS[name].signature}: {OPERATORS[name].meaning}" if name in OPERATORS else catalogue.signatures[name]
        for name in names
        if (name in OPERATORS and name in catalogue.operators) or name in catalogue.signatures
    )


def overview(catalogue: Catalogue, size: int, *, vectors: bool) -> str:
    """The operators by their required arguments. Size 2 leaves out the definitions, and 3 all but the basic ones."""
    names = [name for name in OPERATORS if name in catalogue.operators and name not in _INFIX.split()]
    names = [it for it in names if (vectors or not it.startswith("vec_")) and (size < 3 or it in BASE_OPERATORS)]
    defined = [name for name in names if name in _UNGUESSABLE and size < 2]
    by_arguments = defaultdict(list)
    for name in names:
        if name not in _UNGUESSABLE:
            by_arguments[_OPTIONAL.sub("", OPERATORS[name].signature.removeprefix(name))].append(name)
    lines = [f"{arguments}: {' '.join(group)}" for arguments, group in by_arguments.items()]
    unlisted = sorted(catalogue.signatures.keys() - OPERATORS.keys()) if size < 3 else []
    return "\n".join([*lines, definitions(catalogue, defined + unlisted)]).strip()


def search(catalogue: Catalogue, query: str, most: int) -> str:
    """The definitions of the operators that a query names, or else of those that share most words with it."""
    offered = [name for name in (*OPERATORS, *catalogue.signatures) if name in catalogue.operators]
    words = re.findall(r"\w+", query.lower())
    if words and all(word in offered for word in words):
        return definitions(catalogue, words[: 4 * most])
    wanted = terms(query)
    texts = {name: definitions(catalogue, [name]).lower() for name in offered}
    hits = {name: sum((term in text) + (term in name) for term in wanted) for name, text in texts.items()}
    return definitions(catalogue, sorted(filter(hits.get, hits), key=lambda name: -hits[name])[:most])
