"""The Markdown tables that benchmarks print."""

from collections.abc import Iterable, Sequence


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Every column but the first is aligned right. The product's own headers mark that with `>`, which is dropped."""
    rule = ["---", *["--:"] * (len(headers) - 1)]
    for row in ([header.removeprefix(">") for header in headers], rule, *rows):
        print("|", " | ".join("-" if cell is None else str(cell) for cell in row), "|")
    print()
