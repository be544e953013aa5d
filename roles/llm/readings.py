"""Readings: notes on mechanisms, the user's own notes, and a sheet for each dataset. A node draws two."""

import re
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random

from roles.llm.fields import Fields, listing, terms
from sim_adapters.catalogue import Field

PAGE = 3000
"""A longer note of the user's becomes several readings."""
USED = 0.02
"""What a reading's chance is multiplied by each time that the lineage has used it."""
_EXAMPLES = 8
"""The fields on a dataset's sheet."""
_DATA = re.compile(r"^Data: (.*)\n", re.MULTILINE)


@dataclass(frozen=True)
class Reading:
    """A text that may give a model an idea. Its `kind` is note (ours), own (the user's) or sheet (on a dataset)."""

    name: str
    kind: str
    text: str
    query: str = ""
    """Finds the fields that a note is about."""
    fields: Sequence[Field] = ()


def available(notes: Mapping[str, str], own: Mapping[str, str], fields: Fields) -> list[Reading]:
    """Every reading for a market. Our notes name the data that they need, and are left out where there is none."""
    readings = []
    for name, text in notes.items():
        needs = match[1] if (match := _DATA.search(text)) else ""
        if any(term in field for term in needs.split() for field in fields.all) or not needs:
            readings.append(Reading(name, "note", _DATA.sub("", text).strip(), needs))
    for name, text in own.items():
        pages = textwrap.wrap(text, PAGE, replace_whitespace=False, break_on_hyphens=False)
        for number, page in enumerate(pages, 1):
            label = f"{name} (part {number})" if len(pages) > 1 else name
            readings.append(Reading(label, "own", f"# The user's note {label}\n\n{page}", page))
    for name, members in fields.datasets.items():
        data = [field for field in members if field.kind != "GROUP"]
        if len(data) < len(fields.all) and set(data) - set(fields.basic):
            readings.append(Reading(f"dataset {name}", "sheet", _sheet(name, data), fields=data))
    return readings


def _sheet(name: str, fields: Sequence[Field]) -> str:
    """A dataset by example: well-filled fields, each chosen to say the most that those before it have not."""
    vectors = sum(field.kind == "VECTOR" for field in fields)
    coverage = sorted(field.coverage for field in fields)[len(fields) // 2]
    words = {field: set(terms(f"{field.name.replace('_', ' ')} {field.description[:120]}")) for field in fields}
    unsaid = Counter(word for found in words.values() for word in found)
    examples: list[Field] = []
    while words and len(examples) < _EXAMPLES:
        examples.append(
            max(words, key=lambda it: it.coverage * sum(unsaid[x] for x in words[it]) / (len(words[it]) + 3))
        )
        for word in words.pop(examples[-1]):
            unsaid[word] = 0
    return (
        f"# Dataset {name}\n\nIt has {len(fields)} fields, {vectors} of them vectors. The median field is "
        f"{coverage:.0%} filled. These show its range:\n{listing(examples)}"
    )


def draw(readings: Sequence[Reading], used: Mapping[str, int], direction: str, random: Random) -> list[Reading]:
    """Two readings, mostly of two kinds. Each kind has the same chance, and what fits the direction a better one."""
    sizes, wanted = Counter(reading.kind for reading in readings), terms(direction)
    weights = {
        index: USED ** min(used.get(reading.name, 0), 20)
        / sizes[reading.kind]
        * 8 ** min(sum(term in reading.text.lower() for term in wanted), 3)
        for index, reading in enumerate(readings)
    }
    drawn: list[Reading] = []
    while weights and len(drawn) < 2:
        (index,) = random.choices(list(weights), list(weights.values()))
        drawn.append(readings[index])
        weights = {i: w * (0.1 if readings[i].kind == drawn[0].kind else 1) for i, w in weights.items() if i != index}
    return drawn
