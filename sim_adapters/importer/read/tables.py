"""Files and DataFrames as tables: a few header rows, and the data in pieces of bounded size."""

import ast
import csv
import io
import itertools
import json
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from sim_adapters.delimited import DELIMITERS, sniff_delimiter
from sim_adapters.errors import StopError
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.read.columns import ColumnNames
from sim_adapters.importer.read.dates import looks_like_date
from sim_adapters.importer.read.roles import DATE_ROLES
from sim_adapters.importer.read.values import decimal_mark, is_text

PIECE_CELLS = 2_000_000
COLUMNS_AT_ONCE = 64
"""A reader holds a page or a batch of each column that it decodes, so a wider file is decoded in turns."""
HEAD_LINES = 60
MAX_REMARKS = 5
TEXT = frozenset({".csv", ".tsv", ".txt"})
PARQUET = frozenset({".parquet", ".pq", ".parq"})
FEATHER = frozenset({".feather", ".arrow"})
COMPRESSED = frozenset({".gz", ".bz2", ".zst"})
_LIVE_QUOTE = re.compile(r"\d{1,2}:\d\d(:\d\d)?( ?[ap]m)?", re.IGNORECASE)
"""The time that stands in place of the date in the row of a day that has not closed."""


@dataclass(frozen=True)
class Table:
    """A file's header rows, its data as pieces that each hold an Arrow array for each column, and its decimal mark."""

    header: list[list[str]]
    """The rows above the data, each as wide as the table. Empty when the file holds no data."""
    pieces: Iterator[list[pa.Array]]
    decimal: str = "point"


def name_and_format(path: Path) -> tuple[str, str]:
    """The file's name and its suffix in lower case, both without a suffix of compression."""
    plain = path.with_suffix("") if path.suffix.lower() in COMPRESSED else path
    return plain.stem, plain.suffix.lower()


def open_table(source: Path | pd.DataFrame, names: ColumnNames, options: ImportOptions) -> Table:
    """Start reading a CSV, Parquet or Feather file, or a DataFrame."""
    if isinstance(source, pd.DataFrame):
        table = pa.Table.from_pandas(source).combine_chunks()
        batches = table.to_batches(_piece_rows(table.num_columns))
        return _typed(table.schema, (batch.columns for batch in batches), names, options)
    suffix = name_and_format(source)[1]
    if suffix in PARQUET | FEATHER:
        schema, read = (_parquet if suffix in PARQUET else _feather)(source)
        return _typed(schema, _in_turns(schema, read), names, options)
    if suffix in {".xls", ".xlsx", ".ods", ".zip", ".json", ".pkl", ".h5"}:
        raise StopError(f"{suffix} files are not read. Save or unpack the data as CSV, Parquet or Feather.")
    return _text(source, names, options)


def _piece_rows(columns: int) -> int:
    return max(100, PIECE_CELLS // max(1, columns))


_ReadColumns = Callable[[list[int] | None], Iterator[pa.RecordBatch]]
"""Gives the columns at those positions, or all. Every choice of columns is cut into the same runs of rows."""


def _parquet(path: Path) -> tuple[pa.Schema, _ReadColumns]:
    file = pyarrow.parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20)
    schema = file.schema_arrow
    rows = _piece_rows(len(schema))

    def read(positions: list[int] | None) -> Iterator[pa.RecordBatch]:
        if positions is None:
            yield from file.iter_batches(rows)
            return
        for group in range(file.num_row_groups):
            yield from file.iter_batches(rows, [group], [schema.field(i).name for i in positions], use_threads=False)

    return schema, read


def _feather(path: Path) -> tuple[pa.Schema, _ReadColumns]:
    schema = pa.ipc.open_file(path).schema
    rows = _piece_rows(len(schema))

    def read(positions: list[int] | None) -> Iterator[pa.RecordBatch]:
        file = pa.ipc.open_file(path, options=pa.ipc.IpcReadOptions(included_fields=positions))
        for batch in map(file.get_batch, range(file.num_record_batches)):
            yield from (batch.slice(start, rows) for start in range(0, len(batch), rows))

    return schema, read


def _in_turns(schema: pa.Schema, read: _ReadColumns) -> Iterator[list[pa.Array]]:
    """The file's pieces. A wide file's columns wait in a temporary file until each piece has all of them."""
    width = len(schema)
    if width <= COLUMNS_AT_ONCE or len(set(schema.names)) < width:
        yield from (batch.columns for batch in read(None))
        return
    with tempfile.TemporaryFile() as file:

        def spill(batch: pa.RecordBatch) -> tuple[int, int]:
            start = file.tell()
            with pa.ipc.new_stream(file, batch.schema) as stream:
                stream.write_batch(batch)
            return start, file.tell() - start

        def load(start: int, size: int) -> list[pa.Array]:
            file.seek(start)
            return list(pa.ipc.open_stream(file.read(size)).read_next_batch().columns)

        turns = [list(range(width)[first : first + COLUMNS_AT_ONCE]) for first in range(0, width, COLUMNS_AT_ONCE)]
        for places in zip(*[list(map(spill, read(turn))) for turn in turns], strict=True):
            yield [column for place in places for column in load(*place)]


def _typed(schema: pa.Schema, pieces: Iterable[list[pa.Array]], names: ColumnNames, options: ImportOptions) -> Table:
    """pandas writes two levels of column names as the text of a tuple, and gives an unnamed index a placeholder."""
    headers = list(schema.names)
    for position, column in enumerate(schema):
        if column.name.startswith("__index_level_") or column.name == "index":
            role = "date" if pa.types.is_temporal(column.type) else "symbol" if is_text(column) else None
            rivals = [other for other in schema if role and names.role(other.name) == role]
            if role and all(pa.types.is_floating(other.type) for other in rivals):
                headers[position] = role
    header = [headers]
    if len((schema.pandas_metadata or {}).get("column_indexes", ())) == 2:
        pairs = [ast.literal_eval(name) if name.startswith("('") else (name, "") for name in headers]
        header = [[str(cell) for cell in row] for row in zip(*pairs, strict=True)]
    return Table(header, (piece for piece in pieces if piece and len(piece[0])), options.decimal or "point")


def _text(path: Path, names: ColumnNames, options: ImportOptions) -> Table:
    with pa.input_stream(path) as file:
        encoding = options.encoding or json.detect_encoding(file.read(4)).removesuffix("-sig")
    with io.TextIOWrapper(pa.input_stream(path), encoding=encoding) as file:
        lines = [line.removeprefix("\ufeff") for line in itertools.islice(file, HEAD_LINES)]
    if any("\0" in line for line in lines[:1]):
        raise UnicodeError
    separator = sniff_delimiter(lines) or ","
    rows = [[cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])] for line in lines]
    start = _first_data_row(rows, names)
    if start == len(rows):
        return Table([], iter(()))
    width = len(rows[start])
    header = [row for row in rows[:start] if any(row) and len(row) == width][-3:]
    if _LIVE_QUOTE.fullmatch(rows[start][0]) and any(looks_like_date(row[0]) for row in rows[start + 1 :][:1] if row):
        names.report.skipped_lines.append(lines[start].strip())
        start += 1
    if not header and width == 3 and all(map(looks_like_date, rows[start][1:])):
        header = [["symbol", "start", "end"]]  # Qlib's lists of members have no header.
    if not header:
        raise StopError(f"no header names the {width} columns of line {start + 1}. Add a row of column names above it.")
    cells = list(itertools.islice(itertools.chain(*rows[start:]), 2000))
    plain = separator == "," and "," not in "".join(cells)
    decimal = options.decimal or ("point" if plain else decimal_mark(cells, separator))
    return Table(header, _text_pieces(path, encoding, separator, start, width, names.report.skipped_lines), decimal)


def _first_data_row(rows: list[list[str]], names: ColumnNames) -> int:
    """Passes over titles and export details: data begins under a heading for dates, or else with a run of dates."""
    filled = [(number, row) for number, row in enumerate(rows) if any(row)]
    for place, (_, row) in enumerate(filled):
        column = next((i for i, cell in enumerate(row) if names.role(cell) in DATE_ROLES), None)
        if column is not None and not any(map(looks_like_date, row)):
            below = filled[place + 1 :]
            dated = (
                number
                for number, cells in below
                if looks_like_date(cells[0]) or re.search(r"\d", "".join(cells[column : column + 1]))
            )
            if (number := next(dated, None)) is not None:
                return number
    for place, (number, row) in enumerate(filled):
        for column in range(min(2, len(row))):
            if all(looks_like_date("".join(cells[column : column + 1])) for _, cells in filled[place : place + 4]):
                return number
    headings = [place for place, (_, row) in enumerate(filled) if "symbol" in map(names.role, row)]
    after = max(headings[:3], key=lambda place: sum(map(bool, filled[place][1])), default=0) + 1
    return filled[after][0] if after < len(filled) else len(rows)


def _text_pieces(
    path: Path, encoding: str, separator: str, skip: int, width: int, skipped: list[str]
) -> Iterator[list[pa.Array]]:
    """A few lines of words alone, such as a note of the source under the data, are added to `skipped`."""
    columns = [str(position) for position in range(width)]
    ragged: list[str] = []
    remarks: list[str] = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if text := row.text.strip(f" \t{separator}"):
            words = row.actual_columns == 1 and not re.match(r'"?\d', text) and not set(text) & set(DELIMITERS)
            (remarks if words and len(remarks) < MAX_REMARKS else ragged).append(row.text)
        return "error" if ragged else "skip"

    try:
        with pyarrow.csv.open_csv(
            path,
            pyarrow.csv.ReadOptions(
                column_names=columns, skip_rows=skip, encoding=encoding, block_size=max(1 << 21, width << 7)
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=on_ragged),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(columns, pa.string()), null_values=["", "null"], strings_can_be_null=True
            ),
        ) as reader:
            held: list[pa.RecordBatch] = []
            for batch in itertools.chain(reader, [None]):
                held += [batch] if batch else []
                if held and (batch is None or sum(map(len, held)) >= _piece_rows(width)):
                    yield pa.concat_batches(held).columns
                    held = []
        skipped += remarks
    except pa.ArrowInvalid as error:
        if ragged:
            raise StopError(f"the row {ragged[0][:80]!r} does not have {width} cells. Mend or remove it.") from error
        if "UTF8" in str(error):
            raise UnicodeError from error
        raise
