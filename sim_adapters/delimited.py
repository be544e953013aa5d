"""Finds which character separates the cells of a text table, for every kind of table that users bring."""

import csv
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

DELIMITERS = ",;\t|"


def sniff_delimiter(lines: Sequence[str], counts: Callable[[list[str]], bool] = bool) -> str | None:
    """The delimiter that splits the most lines into equally many cells, or None if none splits a line.

    Only rows that `counts` accepts take part, so a caller that knows the header can look for that alone.
    """

    def agreement(delimiter: str) -> tuple[int, int]:
        widths = Counter[int]()
        with suppress(csv.Error):  # Whoever reads the table reports a broken row, with its place.
            rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            widths.update(len(row) for row in rows if len(row) > 1 and counts(row))
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    found = {delimiter: score for delimiter in DELIMITERS if (score := agreement(delimiter))[0]}
    return max(found, key=found.__getitem__, default=None)
