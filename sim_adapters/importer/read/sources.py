"""Finds the files of an import and reads them, naming the file in every failure."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from sim_adapters.errors import StopError, UsageError
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.read.columns import ColumnNames
from sim_adapters.importer.read.layouts import read_batches
from sim_adapters.importer.read.qlib import is_qlib, read_qlib
from sim_adapters.importer.read.rows import Rows
from sim_adapters.importer.read.tables import FEATHER, PARQUET, TEXT, name_and_format, open_table
from sim_adapters.market.store import is_store

Source = Path | pd.DataFrame
_NOT_DATA = re.compile(r"[._~]|(readme|licen[cs]e)\b", re.IGNORECASE)


@contextmanager
def reading(source: Source, options: ImportOptions) -> Iterator[None]:
    """Turn any failure inside into an error that names the source."""
    where = f"In {source if isinstance(source, Path) else 'the DataFrame'}"
    try:
        yield
    except StopError as error:
        raise type(error)(f"{where}: {error}") from error
    except UnicodeError as error:
        raise UsageError(
            f"{where}: the text is not {options.encoding or 'UTF-8'}. Save it as UTF-8, or name its encoding, "
            "such as --encoding gbk, cp1252 or utf-16."
        ) from error
    except (OSError, pa.ArrowException, csv.Error, ValueError) as error:
        raise StopError(f"{where}: the data cannot be read ({error}). Check that it is whole and readable.") from error


def read_sources(sources: Sequence[Source], rows: Rows, names: ColumnNames, options: ImportOptions) -> list[str]:
    """Adds every source to `rows`, and names the files that held no data."""
    empty = []
    for source in _expand(sources, options):
        with reading(source, options):
            if isinstance(source, Path) and is_qlib(source):
                batches = read_qlib(source, names)
            else:
                batches = read_batches(open_table(source, names, options), _name(source, names), names, options)
            if not sum(rows.add(batch) for batch in batches):
                empty.append(source.name if isinstance(source, Path) else "the DataFrame")
    return empty


def _expand(sources: Sequence[Source], options: ImportOptions) -> Iterator[Source]:
    side_files = {path.resolve() for path in (options.groups, options.members) if path}
    for source in sources:
        if isinstance(source, pd.DataFrame):
            yield source
        elif not isinstance(source, Path):
            raise UsageError(f"A market comes from a path or a pandas DataFrame, not from a {type(source).__name__}.")
        elif not source.exists():
            raise StopError(f"There is no file or folder {source}. Check the path.")
        elif is_store(source):
            mend = "Use it with --market, or add days with --out and --append."
            raise UsageError(f"{source} is a market already. {mend}")
        elif not source.is_dir() or is_qlib(source):
            yield source
        elif files := [path for path in _data_files(source) if path.resolve() not in side_files]:
            yield from files
        else:
            raise UsageError(f"The folder {source} holds no market, Qlib store, or CSV, Parquet or Feather file.")


def _data_files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")):
        hidden = any(_NOT_DATA.match(part) for part in path.relative_to(folder).parts)
        if not hidden and name_and_format(path)[1] in TEXT | PARQUET | FEATHER and path.is_file():
            yield path


def _name(source: Source, names: ColumnNames) -> str:
    """A partitioned data set keeps the symbol in a folder's name, as in symbol=AAPL/part-0.parquet."""
    if isinstance(source, pd.DataFrame):
        return "dataframe"
    partitions = (part.split("=", 1) for part in source.parent.parts if "=" in part)
    return next((unquote(text) for key, text in partitions if names.role(key) == "symbol"), name_and_format(source)[0])
