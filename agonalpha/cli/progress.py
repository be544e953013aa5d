"""A search's progress on standard error: a live panel on a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from agonalpha.cli.output import clipped, console, note, one_line, table, wrapped
from agonalpha.config.model import Config
from agonalpha.store.writer import Watcher
from agonalpha.wording import counted, plain

WORKERS_SHOWN = 12


def _line(event: Mapping[str, Any], config: Config, waits: dict[str, float]) -> str | None:
    match event["type"]:
        case "start":
            workers = counted(event["workers"], "worker")
            if config.simulator.kind == "brain":
                return f"Searching {event['platform']} at {config.simulator.url} with {workers}."
            return f"Searching {event['platform']} with {workers}. After an install, kernels are compiled first."
        case "complete":
            outcome = "accepted" if event["accepted"] else "fabricated" if event["fabricated"] else ""
            found = one_line(event["expression"] or event["objection"] or "")
            return clipped(f"{event['node']}  score {event['score']:5.2f}  {outcome:8}  {found}")
        case "discard":
            return clipped(f"{event['node']}  discarded: {one_line(event['reason'])}")
        case "wait":
            return _wait(event, waits)
        case "notice":
            return "\n".join(wrapped(event["message"]))
        case "stopping":
            return f"Waiting for {counted(event['replies'], 'paid call')} to a model. Ctrl-C gives up the replies."
        case "address":
            return str(event["line"])  # It is never wrapped, so that a script finds the address on the line.
    return None


def _wait(event: Mapping[str, Any], waits: dict[str, float]) -> str | None:
    """A reason that holds up many nodes is told once. `waits` has when each wait that was told of ends."""
    seconds, reason = event["seconds"], event["reason"]
    if time.monotonic() < waits.get(reason, 0):
        return None
    waits[reason] = time.monotonic() + seconds
    hours, minutes = divmod(round(seconds / 60), 60)
    length = f"{hours} h {minutes} min" if hours else f"{minutes} min" if seconds >= 120 else f"{seconds:.3g} s"
    return f"{event['node']}  waits {length}: {reason}"


@contextmanager
def progress(config: Config) -> Iterator[Watcher]:
    """A watcher for `search` that shows what it is told."""
    waits: dict[str, float] = {}
    if not sys.stderr.isatty():
        yield lambda event: note(line) if (line := _line(event, config, waits)) else None
        return
    began = time.monotonic()
    with Live(Text("Loading..."), console=console(stderr=True), auto_refresh=False, transient=True) as live:

        def watch(event: Mapping[str, Any]) -> None:
            if event["type"] == "progress":
                live.update(_panel(event, config, time.monotonic() - began), refresh=True)
            elif line := _line(event, config, waits):
                style = "green" if event.get("accepted") else ""
                live.console.print(Text(plain(line), style), soft_wrap=True)

        live.refresh()
        yield watch


def _panel(event: Mapping[str, Any], config: Config, seconds: float) -> Group:
    caps = config.caps.model_dump()
    share = max((event[name] / caps[name] for name in ("nodes", "simulations") if caps[name]), default=0)
    counts = [
        f"{event[name]:,}{f' of {caps[name]:,}' if caps[name] else ''} {name}" for name in ("nodes", "simulations")
    ]
    summary = ", ".join([*counts, f"{event['accepted']} accepted", f"{seconds:.0f} s"])
    waits = [(worker["node"], worker["waiting_for"]) for worker in event["workers"][:WORKERS_SHOWN]]
    return Group(Text(), Text(summary, "bold"), table(("Node", "Waiting for"), waits), ProgressBar(1, share, width=60))
