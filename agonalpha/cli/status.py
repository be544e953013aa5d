"""`agonalpha status`, and the summary that ends a search."""

from agonalpha.cli.output import DEFAULT_FOLDER, JsonFlag, RunOption, draw, emit, say, table
from agonalpha.results import Status
from agonalpha.wording import amount, opening_in_words, platform_line

UNITS = {name: f"{name} spent" for name in ("nodes", "simulations", "tokens", "hours")}
UNITS |= {"usd": "spent", "patience": "nodes in a row without progress"}


def status(run: RunOption = DEFAULT_FOLDER, as_json: JsonFlag = False) -> None:
    """Show a run's state, its budget, and what each worker is waiting for."""
    from agonalpha.run import open_run

    with open_run(run) as opened:
        (emit if as_json else draw_status)(opened.status())


def draw_status(status: Status) -> None:
    """Print a run's status for a person."""
    nodes = status["nodes"]
    resume = f" `{status['resume']}` resumes it." if status["resume"] else ""
    say(f"Run          {status['run']}")
    if status["platform"]:
        say(f"Market       {platform_line(status['platform'])}")
    say(f"Nodes        {nodes['done']:,} done, {nodes['pending']} pending, {nodes['discarded']} discarded")
    say(f"Simulations  {status['simulations']:,}")
    if status["best"] is not None:
        counts = f"{status['accepted']} accepted, {status['portfolio']} in the portfolio"
        say(f"Alphas       {counts}, best score {status['best']:.2f}")
    for name, cap in status["budget"].items():
        spent, limit, left = (amount(name, cap[key]) for key in ("spent", "limit", "left"))
        say(f"Budget       {spent} of {limit} {UNITS[name]}, {left} left")
    for role, used in status["spend"]["roles"].items():
        tokens = f"{used['input_tokens']:,} tokens in ({used['cached_tokens']:,} cached), {used['output_tokens']:,} out"
        say(f"{role.capitalize():13}{used['calls']:,} calls, {tokens}, {amount('usd', used['usd'])}")
    if (reserved := status["spend"]["reserved"])["tokens"]:
        say(
            f"Reserved     up to {reserved['tokens']:,} tokens and {amount('usd', reserved['usd'])} for calls in flight"
        )
    if status["spend"]["roles"] and (each := status["spend"]["per_accepted"]):
        costs = f"{each['simulations']:,.0f} simulations, {each['tokens']:,.0f} tokens, {amount('usd', each['usd'])}"
        say(f"Cost         {costs} for each accepted alpha")
    if opened := opening_in_words(status["holdout"]):
        say(f"Hold-out     {opened.removeprefix('The hold-out was ')}")
    for caveat in status["caveats"]:
        say(f"Caveat       {caveat}")
    say(f"State        {status['state']}. {status['reason'] or ''}{resume}".rstrip())
    if status["workers"]:
        say()
        draw(table(("Node", "Waiting for"), ((each["node"], each["waiting_for"]) for each in status["workers"])))
