"""`agonalpha holdout`."""

from typing import Annotated

import typer

from agonalpha.cli.alphas import MovedOption, WeightsOption
from agonalpha.cli.output import DEFAULT_FOLDER, JsonFlag, RunOption, draw, emit, say, table
from agonalpha.cli.tables import check_destination, write_table
from agonalpha.results import HoldoutScores
from agonalpha.store.records import Json

_HEADERS = (
    "",
    ">Net Sharpe",
    ">In search",
    ">Net returns",
    ">Gross Sharpe",
    ">Gross returns",
    ">Turnover",
    ">Drawdown",
)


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
    from agonalpha.outputs import inputs_of
    from agonalpha.run import open_run

    with open_run(run) as opened:
        if weights:
            check_destination(weights, [market, *inputs_of(opened.reader.meta())])
            StoredPortfolio.require(opened.reader)
        found, daily_weights = open_holdout(opened.reader, cost_bps, market)
        if weights:
            write_table(daily_weights(), weights)
    (emit if as_json else _draw)(found)


def _draw(found: HoldoutScores) -> None:
    from sim_adapters.market.calendar import DAYS_A_YEAR

    period, rivals = found["period"], found["equal_weight"]
    if not period or not rivals:
        say("The run has no alpha to score, so the hold-out stays sealed.")
        return
    rows = [
        ("The portfolio", found["combined"]),
        ("Its members, equally weighted", rivals["members"]),
        ("All stocks, long and equally weighted", rivals["stocks"]),
        *((row["node"] + " (not accepted)" * (not row["accepted"]), row) for row in found["alphas"]),
    ]
    say(f"The hold-out, {period['first']} to {period['last']}. Net figures pay {found['cost_bps']:g} bps of trades.\n")
    draw(table(_HEADERS, (_cells(name, row) for name, row in rows if row)))
    if "information_ratio" in (held := found["combined"] or {}):
        active = (
            f"active returns of {held['active_returns']:.1%}, an information ratio of {held['information_ratio']:.2f}"
        )
        say(f"\nAgainst the universe and after costs, the long-only portfolio has {active}.")
    count, luck = len(found["holdout"]["openings"]), (DAYS_A_YEAR / period["days"]) ** 0.5
    say(
        f"\nOver {period['days']:,} days luck alone moves a Sharpe by about {luck:.1f}. "
        f"The run keeps this as opening {count}, and looking again adds none. "
        "An alpha chosen by this table has no unseen days left."
    )
    for caveat in found["caveats"]:
        say(caveat)


def _cells(name: str, row: Json) -> list[str | None]:
    shapes = {"net_sharpe": ".2f", "search_net_sharpe": ".2f", "net_returns": ".1%", "sharpe": ".2f"}
    shapes |= dict.fromkeys(("returns", "turnover", "drawdown"), ".1%")
    return [name, *(None if row.get(key) is None else format(row[key], shape) for key, shape in shapes.items())]
