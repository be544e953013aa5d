"""`agonalpha alphas`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from agonalpha.cli.files import check_destination, write_table
from agonalpha.cli.findings import (
    is_local,
    recommended_in_words,
    recommended_table,
    resuming_steps,
    sharpe_table,
    trust,
)
from agonalpha.cli.output import DEFAULT_FOLDER, JsonFlag, RunOption, emit, explain, say, say_steps
from agonalpha.cli.portfolio import draw_portfolio
from agonalpha.results import Findings, Status
from agonalpha.store.records import Json
from agonalpha.wording import EMPTY_PORTFOLIO, command, counted, platform_line, settings_in_words, submission_step

MovedOption = Annotated[str | None, typer.Option("--market", help="Where the run's market is, if it has moved.")]
WeightsOption = Annotated[Path | None, typer.Option(help="Write the portfolio's daily weights to .parquet or .csv.")]
_INDENT = " " * 4


def alphas(
    run: RunOption = DEFAULT_FOLDER,
    others: Annotated[int, typer.Option(min=0, max=10**9, help="How many to list that were not accepted.")] = 10,
    weights: WeightsOption = None,
    market: MovedOption = None,
    as_json: JsonFlag = False,
) -> None:
    """List the library, the best other nodes and the portfolio, and say which are significant."""
    from agonalpha.run import open_run

    check_destination(weights, run, market)
    with open_run(run) as opened:
        found, status = opened.findings(others, market=market), opened.status()
        if weights:
            write_table(opened.weights(market=market), weights)
    if as_json:
        emit(found)
    else:
        draw_findings(found, status)


def on_brain(alpha: Json) -> str | None:
    """A node's alpha id on BRAIN and how it stands there; None in a local run."""
    if "alpha_id" not in alpha:
        return None
    failed = f"; over all days it fails {', '.join(alpha['failed_checks'])}" if alpha.get("failed_checks") else ""
    return f"BRAIN's alpha {alpha['alpha_id']}, {'submitted' if alpha['submitted'] else 'not submitted' + failed}"


def draw_findings(found: Findings, status: Status) -> None:
    """Print the listed alphas, the portfolio, and how far they can be trusted."""
    listed, portfolio = found["alphas"], found["portfolio"]
    if status["platform"]:
        say(platform_line(status["platform"]))
    if listed or portfolio:
        others = len(listed) - status["accepted"]
        counts = counted(status["accepted"], "accepted alpha")
        say(
            f"{counted(status['simulations'], 'simulation')} gave {counts}." + " The best others follow." * bool(others)
        )
        say()
        lines = sharpe_table(found, listed, wide=True)
        say("\n".join(lines[: 2 + bool(portfolio)]))
        for line, alpha in zip(lines[2 + bool(portfolio) :], listed, strict=True):
            say(f"{line}\n{_INDENT}{alpha['expression']}")
            for remark in _remarks(alpha):
                explain(remark, _INDENT)
    if portfolio:
        say()
        draw_portfolio(portfolio)
    elif is_local(found):
        explain(f"\n{EMPTY_PORTFOLIO}")
    _draw_order(found)
    say()
    for text in trust(status, found):
        explain(text)
    steps = [*resuming_steps(status)]
    steps += [("See a node's evidence", command(status["run"], "show", alpha["node"])) for alpha in listed[:1]]
    if found["recommended"]:
        advice, ids = submission_step(found["recommended"])
        steps.append((advice, command(status["run"], "submit", *ids)))
    if steps:
        say_steps(steps)


def _remarks(alpha: Json) -> Iterator[str]:
    closest = alpha["closest"] and f"closest to {alpha['closest']['node']} ({alpha['closest']['correlation']:.2f})"
    warnings = alpha["warnings"] and counted(alpha["warnings"], "warning")
    yield "; ".join(filter(None, (settings_in_words(alpha), closest, warnings)))
    if not alpha["accepted"]:
        yield f"Not accepted: {alpha['objection']}" if alpha["objection"] else "Not accepted"
    if objection := (alpha["validation"] or {}).get("objection"):
        yield f"Not significant: {objection}"
    if standing := on_brain(alpha):
        yield standing


def _draw_order(found: Findings) -> None:
    """What has been submitted and what to submit, for a run on BRAIN."""
    if submitted := found["submitted"]:
        explain(f"\nSubmitted so far: {' '.join(alpha['id'] for alpha in submitted)}")
    if recommended := found["recommended"]:
        say(f"\n{recommended_in_words(recommended)}")
        lines = recommended_table(recommended, expressions=False)
        say("\n".join(lines[:2]))
        for line, alpha in zip(lines[2:], recommended, strict=True):
            say(f"{line}\n{_INDENT}{alpha['expression']}")
    elif found["order"] and any("alpha_id" in alpha for alpha in found["alphas"]):
        explain(f"\nSubmitting in this order admits the most: {' '.join(found['order'])}")
