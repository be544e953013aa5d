"""`agonalpha holdout`."""

from pathlib import Path
from typing import Annotated

import typer

from agonalpha.cli.alphas import MovedOption, WeightsOption
from agonalpha.cli.files import check_destination, write_table
from agonalpha.cli.findings import SYNTHETIC, costs_paid, luck_in_words
from agonalpha.cli.output import DEFAULT_FOLDER, JsonFlag, RunOption, draw, emit, explain, figure, say, say_steps, table
from agonalpha.cli.portfolio import active_in_words
from agonalpha.results import HoldoutScores
from agonalpha.store.records import Json
from agonalpha.wording import command

_COLUMNS = {
    ">Net\nSharpe": ("net_sharpe", ".2f"),
    ">Was in\nsearch": ("search_net_sharpe", ".2f"),
    ">Net\nreturns": ("net_returns", ".1%"),
    ">Gross\nSharpe": ("sharpe", ".2f"),
    ">Gross\nreturns": ("returns", ".1%"),
    ">Turnover": ("turnover", ".1%"),
    ">Drawdown": ("drawdown", ".1%"),
}


def holdout(
    run: RunOption = DEFAULT_FOLDER,
    cost_bps: Annotated[
        float | None, typer.Option(help="The cost of each dollar traded, in basis points.  [default: the run's]")
    ] = None,
    weights: WeightsOption = None,
    market: MovedOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Open the sealed period and score the alphas and the portfolio on it. The run records every opening."""
    from agonalpha.analysis.holdout import open_holdout
    from agonalpha.analysis.portfolio import StoredPortfolio
    from agonalpha.run import open_run

    check_destination(weights, run, market)
    with open_run(run) as opened:
        if weights:
            StoredPortfolio.require(opened.reader)
        found, daily_weights = open_holdout(opened.reader, cost_bps, market)
        if weights:
            write_table(daily_weights(), weights)
        platform = dict(opened.platform or {})
    if as_json:
        emit(found)
    else:
        _draw(found, run, platform)


def _draw(found: HoldoutScores, run: Path, platform: Json) -> None:
    period, rivals, portfolio = found["period"], found["equal_weight"], found["combined"]
    if not period or not rivals:
        say("The run has no alpha to score, so the hold-out stays sealed.")
        return
    rows = [
        ("The portfolio", portfolio),
        ("Its members, equal weights", rivals["members"]),
        ("All stocks, long", rivals["stocks"]),
        *((row["node"] + " (not accepted)" * (not row["accepted"]), row) for row in found["alphas"]),
    ]
    say(f"The hold-out of {platform['name']}, {period['first']} to {period['last']}.\n")
    cells = ([name, *(figure(row, *column) for column in _COLUMNS.values())] for name, row in rows if row)
    draw(table(["", *_COLUMNS], cells))
    luck = luck_in_words(period["days"])
    say()
    if portfolio and "information_ratio" in portfolio:
        explain(f"The long-only portfolio had {active_in_words(portfolio)}. {luck}")
    else:
        explain(f"The portfolio had a net Sharpe of {portfolio['net_sharpe']:.2f}. {luck}" if portfolio else luck)
    explain(f"Net figures pay {costs_paid(platform | {'cost_bps': found['cost_bps']})}.")
    explain(
        f"The run keeps this as opening {len(found['holdout']['openings'])}, and looking again adds none. "
        "An alpha chosen by this table has no unseen days left."
    )
    for caveat in [SYNTHETIC] * platform["synthetic"] + found["caveats"]:
        explain(caveat)
    if portfolio:
        steps = {"Trade these days with yearly refits": "forward", "Get the next close's weights": "positions"}
        say_steps((purpose, command(run, name)) for purpose, name in steps.items())
