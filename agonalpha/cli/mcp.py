"""`agonalpha mcp`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from agonalpha.cli.output import MarketOption, VerboseFlag, locate_market, note, say


class AgentRole(StrEnum):
    """What the connected agent is to the search."""

    PROPOSER = "proposer"
    REVIEWER = "reviewer"
    BOTH = "both"


def mcp(
    config: Annotated[Path | None, typer.Argument(help="A YAML file. Flags override it.")] = None,
    run: Annotated[Path | None, typer.Option(help="The run folder.  [default: runs/default]")] = None,
    market: MarketOption = None,
    role: Annotated[
        AgentRole | None, typer.Option(help="The agent's part in the search.  [default: as configured, or proposer]")
    ] = None,
    workers: Annotated[int | None, typer.Option(help="Nodes at once.  [default: 1 if the agent proposes]")] = None,
    nodes: Annotated[int | None, typer.Option(help="Nodes in all.")] = None,
    extra_simulations: Annotated[
        int | None, typer.Option(min=0, help="What the agent may simulate outside the search.  [default: 100 on BRAIN]")
    ] = None,
    allow_submit: Annotated[bool, typer.Option("--allow-submit", help="Let the agent submit to BRAIN.")] = False,
    skill: Annotated[bool, typer.Option("--skill", help="Print the skill file for agents, and end.")] = False,
    verbose: VerboseFlag = False,
) -> None:
    """Serve an agent over MCP, on standard input and output.

    It can explore the market, read runs, and be the proposer or the reviewer of one. It cannot read unseen days.
    """
    if skill:
        from importlib.resources import files

        say((files("agonalpha.mcp") / "SKILL.md").read_text(encoding="utf-8").rstrip())
        return
    from agonalpha.config.loading import load_config
    from agonalpha.mcp.server import build_server

    flags = {
        "run": run and run.absolute(),
        "workers": workers,
        "budget.nodes": nodes,
        "simulator.market": locate_market(market),
    }
    loaded = load_config(config, flags)
    sections = {"proposer": loaded.proposer, "reviewer": loaded.reviewer}
    played = [name for name, section in sections.items() if section.kind == "agent"] or ["proposer"]
    if role:
        played = [name for name in sections if role in (name, AgentRole.BOTH)]
    changes: dict[str, Any] = {name: sections[name].model_copy(update={"kind": "agent"}) for name in played}
    if "proposer" in played and "workers" not in loaded.model_fields_set:
        changes["workers"] = 1  # or ten nodes would begin before the agent had one result to build on
    if sys.stdin.isatty():
        note("This server waits for an agent's client, which should be the one to start it. Ctrl-C stops it.")
    build_server(loaded.model_copy(update=changes), simulations=extra_simulations, allow_submit=allow_submit).run()
