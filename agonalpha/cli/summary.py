"""The screen that ends a search: what was found, whether it can be trusted after costs, and what to do next."""

from collections.abc import Iterator

from agonalpha.cli.findings import (
    is_local,
    recommended_in_words,
    recommended_table,
    resuming_steps,
    sharpe_table,
    trust,
)
from agonalpha.cli.output import Step, clipped, say, step_lines, wrapped
from agonalpha.cli.portfolio import portfolio_in_words
from agonalpha.results import Findings, Status
from agonalpha.wording import EMPTY_PORTFOLIO, amount, command, counted

HEIGHT = 24
"""In lines. The alphas get those that the rest leaves, within `FEWEST` and `MOST`."""
FEWEST, MOST = 2, 5
_INDENT = "  "


def draw_summary(status: Status, found: Findings) -> None:
    """Print it."""
    above = ["", "What was found", *wrapped(_tally(status), _INDENT)]
    below = [
        *wrapped(_under_table(found), _INDENT),
        *("", "Can it be trusted?"),
        *(line for text in trust(status, found) for line in wrapped(text, _INDENT)),
        *("", "What to do next"),
        *wrapped(status["reason"] or "", _INDENT),
        *step_lines(_steps(status, found)),
    ]
    room = HEIGHT - len(above) - len(below) - len(_table(found, 0))
    rows = [clipped(_INDENT + line) for line in _table(found, min(max(room, FEWEST), MOST))]
    say("\n".join([*above, *rows, *below]))


def _tally(status: Status) -> str:
    work = f"{counted(status['nodes']['done'], 'node')} and {counted(status['simulations'], 'simulation')}"
    market = f" on {status['platform']['name']}" if status["platform"] else ""
    spend = status["spend"]
    models = f" Models used {spend['tokens']:,} tokens ({amount('usd', spend['usd'])})." if spend["roles"] else ""
    return f"{work}{market} gave {counted(status['accepted'], 'accepted alpha')}.{models}"


def _under_table(found: Findings) -> str:
    if recommended := found["recommended"]:
        return recommended_in_words(recommended)
    return portfolio_in_words(found["portfolio"]) if found["portfolio"] else EMPTY_PORTFOLIO * is_local(found)


def _table(found: Findings, count: int) -> list[str]:
    """The header, the portfolio and so many alphas: on BRAIN the recommended, or else the significant first."""
    if found["recommended"]:
        return recommended_table(found["recommended"][:count], expressions=True)
    best = sorted(found["alphas"], key=lambda row: not row["significant"])
    return sharpe_table(found, best[:count], wide=False) if best or found["portfolio"] else []


def _steps(status: Status, found: Findings) -> Iterator[Step]:
    run, platform, validation = status["run"], status["platform"], found["validation"]
    yield from resuming_steps(status)
    may_grow = not (status["resume"] or status["has_agent"] or status["holdout"]["openings"])
    if may_grow and (raised := _raised_caps(status)):
        yield "Search further", command(run, "serve", *raised)
    if found["alphas"] or found["portfolio"]:
        untested = is_local(found) and validation and validation["untested"]
        yield "Test and list the alphas" if untested else "List every alpha", command(run, "alphas")
    yield "Open the dashboard", command(run, "view")
    if found["recommended"]:
        yield "Submit the first, if you agree", command(run, "submit", found["recommended"][0]["id"])
    elif is_local(found) and platform and platform["synthetic"]:
        yield "Bring your own prices", "agonalpha data import --help"
    elif is_local(found) and validation and found["portfolio"] and not status["resume"]:
        if status["holdout"]["openings"]:
            yield "Get the next close's weights", command(run, "positions")
        elif found["portfolio"]["significant"] or validation["all_read"]:
            yield "Trade through the hold-out (opens it)", command(run, "forward")
        else:
            yield "Last, open the hold-out", command(run, "holdout")


def _raised_caps(status: Status) -> list[str]:
    """The flags that double the budget, unless a cap that has no flag may be what ended the search."""
    budget = status["budget"]
    flagged = [name for name in ("nodes", "simulations") if name in budget]
    if len(flagged) < len(budget) and budget.get("nodes", {}).get("left", 1):
        return []
    return [word for name in flagged for word in (f"--{name}", f"{2 * budget[name]['limit']:.0f}")]
