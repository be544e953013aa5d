"""The reference page of the operators: `python -m sim_adapters.fastexpr.reference > docs/operators.md`."""

from sim_adapters.fastexpr.operators import BASE_OPERATORS, LOCAL_OPERATORS, OPERATORS
from sim_adapters.fastexpr.signature import Category, Operator

_INTRODUCTION = f"""\
# Operators

<!-- Generated: python -m sim_adapters.fastexpr.reference > docs/operators.md -->

There are {len(OPERATORS)} operators, of which {len(LOCAL_OPERATORS)} run locally. Every BRAIN account has the \
{len(BASE_OPERATORS)} of the base level; the higher ones
depend on the account, and the extensions run locally only. [FASTEXPR](fastexpr.md) gives the syntax, and
[the engine](engine.md) the treatment of gaps and ties.

`d` is a window of today and the d - 1 trading days before it. `group`, `g1` and `g2` are groups, and `v` is a vector
field. Whatever has a default must be named: `winsorize(x, std=3)`.
"""


def page() -> str:
    """Give the page as Markdown."""
    lines = [_INTRODUCTION]
    for category in Category:
        lines += [f"## {category.capitalize()}", "", "| Operator | Level | Meaning |", "|---|---|---|"]
        lines += [*(_row(operator) for operator in OPERATORS.values() if operator.category is category), ""]
    return "\n".join(lines)


def _row(operator: Operator) -> str:
    notes = [operator.meaning]
    for parameter in operator.attributes.values():
        if parameter.choices:
            notes.append(f"{parameter.spelling} is one of {', '.join(parameter.choices)}.")
        elif parameter.maximum is not None:
            notes.append(f"{parameter.spelling} runs from {parameter.minimum:g} to {parameter.maximum:g}.")
    if not operator.local:
        notes.append("Runs on BRAIN only.")
    meaning = " ".join(notes).replace("|", r"\|").replace("*", r"\*")
    return f"| `{operator.signature}` | {operator.level} | {meaning} |"


if __name__ == "__main__":
    print(page(), end="")
