"""`agonalpha submit`."""

import sys
from collections.abc import Sequence
from contextlib import aclosing, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agonalpha.cli.output import DEFAULT_FOLDER, JsonFlag, RunOption, console, emit, note, say, table
from sim_adapters.errors import UsageError

if TYPE_CHECKING:
    from agonalpha.store.reader import Reader
    from sim_adapters.brain.simulator import BrainSimulator
    from sim_adapters.records import Record, Standing


def submit(
    nodes: Annotated[list[str], typer.Argument(metavar="NODE", help="Nodes of a run on BRAIN.")],
    run: RunOption = DEFAULT_FOLDER,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Submit nodes' alphas to BRAIN, which cannot be undone.

    They go one at a time, in the order that admits the most, each after fresh checks and your confirmation.
    """
    import asyncio

    from agonalpha.config.loading import load_config
    from agonalpha.store.reader import Reader

    results: list[dict[str, Any]] = []
    with closing(Reader(run)) as reader:
        section = load_config(None, {"run": Path(run).absolute()}).simulator
        if section.kind != "brain":
            raise UsageError(f"{run} was not searched on BRAIN, so BRAIN has none of its alphas to submit.")

        async def in_turn() -> None:
            async with aclosing(section.brain()) as simulator:
                for node, record in await _in_submission_order(reader, simulator, nodes):
                    standing = await _confirm_and_submit(simulator, reader, node, record, yes)
                    results.append({"node": node, "alpha": record.id, **standing.model_dump(mode="json")})
                    line = f"Node {node}, alpha {record.id}: {standing.state}. {standing.message}"
                    (note if as_json else say)(line.rstrip())

        try:
            asyncio.run(in_turn())
        finally:
            if as_json and results:  # what was submitted is reported even if a later node meets a fault
                emit({"submissions": results})
    if any(result["state"] not in ("submitted", "already submitted") for result in results):
        raise typer.Exit(1)


async def _in_submission_order(
    reader: "Reader", simulator: "BrainSimulator", nodes: Sequence[str]
) -> list[tuple[str, "Record"]]:
    from agonalpha.analysis.submission_order import order_of, winner_of

    records = {node.zfill(4): winner_of(reader, node.zfill(4))[0] for node in nodes}
    hopeful = [node for node, record in records.items() if not record.failed_checks]
    first = order_of(reader, hopeful, await simulator.account.pool()).admitted if len(hopeful) > 1 else ()
    return [(node, records[node]) for node in dict.fromkeys([*first, *records])]


async def _confirm_and_submit(
    simulator: "BrainSimulator", reader: "Reader", node: str, record: "Record", yes: bool
) -> "Standing":
    standing = await simulator.standing(record.id)
    artifact = reader.artifact(node)
    note(f"\nNode {node}: {record.alpha.expression}")
    rows = [(check.name, check.result, check.value, check.limit, check.message or "") for check in standing.checks]
    console(stderr=True).print(table(["Check", "Result", ">Value", ">Limit", ""], rows))
    for finding in artifact.review.findings if artifact else ():
        note(f"The review warns: {finding.message}")
    if standing.state != "ready":
        return standing
    if not yes:
        print(f"Submit node {node}? This cannot be undone. [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            return standing.model_copy(update={"message": "It was not submitted: answer y, or add --yes."})
    return await simulator.submit(record.id)
