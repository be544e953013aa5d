"""`agonalpha status`."""

from collections.abc import Iterator
from pathlib import Path

from agonalpha.cli.findings import resuming_steps
from agonalpha.cli.output import DEFAULT_FOLDER, JsonFlag, RunOption, draw, emit, explain, say, say_steps, table
from agonalpha.results import Status
from agonalpha.wording import amount, opening_in_words, platform_line, successor_command

UNITS = {name: f"{name} spent" for name in ("nodes", "simulations", "tokens", "hours")}
UNITS |= {"usd": "spent", "patience": "nodes in a row without progress"}


def status(run: RunOption = DEFAULT_FOLDER, as_json: JsonFlag = False) -> None:
    """Show a run's state, its budget, and what each worker is waiting for."""
    from agonalpha.run import open_run

    with open_run(run) as opened:
        (emit if as_json else _draw)(opened.status())


def _draw(status: Status) -> None:
    say(f"{'Run':13}{status['run']}")  # A path is not wrapped at its spaces.
    for label, text in _facts(status):
        explain(text, f"{label:13}")
    if status["workers"]:
        say()
        draw(table(("Node", "Waiting for"), ((each["node"], each["waiting_for"]) for each in status["workers"])))
    if status["earlier_method"]:
        say_steps([("Go on from its alphas", successor_command(Path(status["run"])))])
    elif steps := list(resuming_steps(status)):
        say_steps(steps)


def _facts(status: Status) -> Iterator[tuple[str, str]]:
    nodes, spend = status["nodes"], status["spend"]
    yield "State", f"{status['state']}. {status['reason'] or ''}"
    if status["platform"]:
        yield "Market", platform_line(status["platform"])
    yield "Nodes", f"{nodes['done']:,} done, {nodes['pending']} pending, {nodes['discarded']} discarded"
    yield "Simulations", f"{status['simulations']:,}"
    if status["best"] is not None:
        counts = f"{status['accepted']} accepted, {status['portfolio']} in the portfolio"
        yield "Alphas", f"{counts}, best score {status['best']:.2f} in the search period"
    for name, cap in status["budget"].items():
        spent, limit, left = (amount(name, cap[key]) for key in ("spent", "limit", "left"))
        yield "Budget", f"{spent} of {limit} {UNITS[name]}, {left} left"
    for role, used in spend["roles"].items():
        tokens = f"{used['input_tokens']:,} tokens in ({used['cached_tokens']:,} cached), {used['output_tokens']:,} out"
        yield role.capitalize(), f"{used['calls']:,} calls, {tokens}, {amount('usd', used['usd'])}"
    if (reserved := spend["reserved"])["tokens"]:
        yield (
            "Reserved",
            f"up to {reserved['tokens']:,} tokens and {amount('usd', reserved['usd'])} for calls in flight",
        )
    if spend["roles"] and (each := spend["per_accepted"]):
        costs = f"{each['simulations']:,.0f} simulations, {each['tokens']:,.0f} tokens, {amount('usd', each['usd'])}"
        yield "Cost", f"{costs} for each accepted alpha"
    if opened := opening_in_words(status["holdout"]):
        yield "Hold-out", opened
    for caveat in status["caveats"]:
        yield "Caveat", caveat
