"""The files that commands write: where they may go, and tables of dates by columns as Parquet or CSV."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from agonalpha.cli.output import note
from agonalpha.wording import as_text
from sim_adapters.errors import UsageError

if TYPE_CHECKING:
    import pandas as pd


def check_destination(
    path: Path | None, run: Path | None, *inputs: Path | str | None, suffixes: Sequence[str] = (".parquet", ".csv")
) -> None:
    """Before the work is done, refuse a file of another kind, or one that would replace an input or one of `run`'s."""
    if path is None:
        return
    from agonalpha.outputs import check_output, inputs_of
    from agonalpha.store.reader import stored_meta

    if path.suffix.lower() not in suffixes or path.is_dir():
        raise UsageError(f"Cannot write to {path}. Name a file that ends in {' or '.join(suffixes)}.")
    if not path.parent.is_dir():
        raise UsageError(f"Cannot write {path}: there is no folder {path.parent}.")
    check_output(path, [*inputs, *(inputs_of(stored_meta(run)) if run else ())])


def write_table(frame: "pd.DataFrame", path: Path) -> None:
    """The first column is the date. An earlier file of that name stays whole unless the new one is."""
    import pyarrow as pa
    from pyarrow import csv, parquet

    from agonalpha.outputs import replacing

    as_csv = path.suffix.lower() == ".csv"
    columns = [pa.array(values, from_pandas=True) for values in frame.to_numpy().T]
    names = [as_text(name) if as_csv else name for name in frame.columns]
    table = pa.table([frame.index.to_numpy("datetime64[D]"), *columns], names=["date", *names])
    with replacing(path) as draft, draft.open("wb") as file:
        (csv.write_csv if as_csv else parquet.write_table)(table, file)
    note(f"Wrote {path}")
