"""The part of a catalogue that a prompt has room for, and a search of the rest."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import zip_longest

from sim_adapters.catalogue import Catalogue, Field

_BASIC = "close open high low vwap volume returns cap adv20 sharesout market sector industry subindustry"
_FILLER = "the and for with from that this against into over than are not its their use per"


def terms(text: str) -> list[str]:
    """The words to search by, without a plural's ending."""
    found = (word for word in re.findall(r"\w{3,}", text.lower()) if word not in _FILLER.split())
    return list(dict.fromkeys(word[:-1] if len(word) > 4 and word.endswith("s") else word for word in found))


class Fields:
    """A catalogue's data and group fields, by name and by dataset, with a keyword search."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.all = {name: f for name, f in sorted(catalogue.fields.items()) if f.kind in ("MATRIX", "VECTOR", "GROUP")}
        self.basic = [self.all[name] for name in _BASIC.split() if name in self.all]
        self.datasets: dict[str, list[Field]] = defaultdict(list)
        for field in self.all.values():
            self.datasets[field.dataset or "other"].append(field)
        self._texts = {name: f"{name} {f.dataset} {f.description}".lower() for name, f in self.all.items()}
        self._holding = lru_cache(maxsize=1024)(self._scan)

    def search(self, query: str, most: int) -> list[Field]:
        """The fields that match best. A rare word counts for more, one in the name twice, and coverage breaks ties."""
        scores: dict[str, float] = defaultdict(float)
        for term in terms(query)[:40]:
            names = self._holding(term)
            for name in names:
                scores[name] += math.log(1 + len(self.all) / len(names)) * (1 + (term in name) + (term == name))
        best = sorted(scores, key=lambda name: (-scores[name], -self.all[name].coverage, len(name), name))
        return [self.all[name] for name in best[:most]]

    def _scan(self, term: str) -> list[str]:
        return [name for name, text in self._texts.items() if term in text]


@lru_cache(maxsize=4)
def fields_in(catalogue: Catalogue) -> Fields:
    """The `Fields` of a catalogue, built once."""
    return Fields(catalogue)


def blended(lists: Iterable[Sequence[Field]], most: int) -> list[Field]:
    """The head of each list in turn, without repeats."""
    return list(dict.fromkeys(field for row in zip_longest(*lists) for field in row if field))[:most]


def listing(fields: Iterable[Field], *, described: bool = True) -> str:
    """Fields for a prompt: a line each with its description, or only their names."""
    lines = []
    for field in fields:
        remarks = [field.kind.lower()] * (field.kind != "MATRIX")
        remarks += [f"{field.coverage:.0%} filled"] * (field.coverage < 0.9)
        meaning = " ".join(field.description.split())[:120] if described else ""
        lines.append(field.name + f" ({', '.join(remarks)})" * bool(remarks) + f": {meaning}" * bool(meaning))
    return ("\n" if described else ", ").join(lines)
