"""`agonalpha export`."""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from agonalpha.cli.output import DEFAULT_FOLDER, JsonFlag, RunOption, emit, say
from sim_adapters.errors import UsageError

Format = Literal["html", "markdown", "csv", "json"]
BY_SUFFIX: dict[str, Format] = {".html": "html", ".htm": "html", ".csv": "csv", ".json": "json", ".md": "markdown"}


def export(
    run: RunOption = DEFAULT_FOLDER,
    kind: Annotated[
        Format | None, typer.Option("--format", case_sensitive=False, help="[default: as --out ends, or html]")
    ] = None,
    out: Annotated[str | None, typer.Option(help="A file, or a folder.  [default: in RUN/exports]")] = None,
    metrics_only: Annotated[
        bool, typer.Option("--metrics-only", help="Only figures: no expression, setting, prose, name or path.")
    ] = False,
    top: Annotated[
        int | None, typer.Option(min=0, help="Nodes to write in full, the best first.  [default: all, or 100 in HTML]")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a run as one HTML report, as Markdown for each node, or as CSV or JSON."""
    from agonalpha import export

    place = Path(out) if out else None
    into = bool(out and (out.endswith(("/", os.sep)) or Path(out).is_dir()))
    suffix = place.suffix.lower() if place and not into else ""
    if suffix and suffix not in BY_SUFFIX and not kind:
        raise UsageError(f"Cannot write a {suffix} file. End --out in .html, .md, .csv or .json, or give --format.")
    kind = kind or BY_SUFFIX.get(suffix, "html")
    path = export.export(run, kind, place, metrics_only=metrics_only, top=top, into=into)
    if as_json:
        emit({"path": str(path), "format": kind, "metrics_only": metrics_only})
    else:
        say(f"Wrote {path}")
