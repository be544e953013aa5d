"""`agonalpha alphas`, and the summary that ends a search."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from agonalpha.cli.output import DEFAULT_FOLDER, JsonFlag, RunOption, emit, say
from agonalpha.cli.portfolio import draw_holdings, settings_in_words
from agonalpha.cli.tables import check_destination, write_table
from agonalpha.results import Findings, Status
from agonalpha.store.records import Json
from agonalpha.wording import command, costs_in_words

SUMMARY = 5
"""How many of the library, and of the others, are shown when a search ends."""

MovedOption = Annotated[str | None, typer.Option("--market", help="Where the run's market is, if it has moved.")]
WeightsOption = Annotated[Path | None, typer.Option(help="Write the portfolio's daily weights to .parquet or .csv.")]


def alphas(
    run: RunOption = DEFAULT_FOLDER,
    others: Annotated[int, typer.Option(min=0, max=10**9, help="How many to list that were not accepted.")] = 10,
    weights: WeightsOption = None,
    market: MovedOption = None,
    as_json: JsonFlag = False,
) -> None:
    """List the library, the best other nodes and the portfolio, and say which are significant."""
    from agonalpha.outputs import inputs_of
    from agonalpha.run import open_run

    with open_run(run) as opened:
        if weights:
            check_destination(weights, [market, *inputs_of(opened.reader.meta())])
        found, status = opened.findings(others, market=market), opened.status()
        if weights:
            write_table(opened.weights(market=market), weights)
    if as_json:
        emit(found)
    else:
        draw_findings(found, status, whole=True)
        for caveat in found["caveats"]:
            say(caveat)


def draw_findings(found: Findings, status: Status, *, whole: bool = False) -> None:
    """Print the library, the best others and the portfolio: all of them if `whole`, else the first few."""
    library = [alpha for alpha in found["alphas"] if alpha["accepted"]]
    most = None if whole else SUMMARY
    shown, others = library[:most], found["alphas"][len(library) :][:most]
    part = f"The best {len(shown)} of the" if len(shown) < len(library) else "The"
    say(f"\n{part} {len(library)} accepted into the library:" if library else "\nNo alpha was accepted.")
    _draw_alphas(shown)
    if others:
        say("\nThe best that were not accepted:")
        _draw_alphas(others)
    if found["portfolio"]:
        _draw_portfolio(found["portfolio"], whole)
    if found["recommended"] is not None:
        _draw_recommended(found["recommended"], most)
    elif whole and found["order"]:
        say(f"\nOn BRAIN, submitting in this order admits the most: {' '.join(found['order'])}")
    if found["alphas"] or found["portfolio"]:
        is_synthetic = bool(status["platform"] and status["platform"]["synthetic"])
        synthetic = " The market is synthetic, so they say nothing of real ones." * is_synthetic
        say(
            f"\nThese are the best of {status['simulations']:,} simulations, scored {_costs(status)} on the days they "
            f"were chosen on.{synthetic} "
            + "".join(
                f"`{command(status['run'], 'show', it['node'])}` has the first one's evidence."
                for it in found["alphas"][:1]
            )
        )
    untested = not whole and found["validation"] and found["validation"]["untested"]
    say(f"\n{found['verdict']}" + f" `{command(status['run'], 'alphas')}` tests them." * bool(untested) + "\n")


def _draw_alphas(alphas: Sequence[Json]) -> None:
    for alpha in alphas:
        warnings = f", {alpha['warnings']} warning{'s' * (alpha['warnings'] > 1)}" if alpha["warnings"] else ""
        say(f"  {alpha['node']}  score {alpha['score']:.2f}, {_figures(alpha)}; {settings_in_words(alpha)}{warnings}")
        closest = alpha["closest"] and f"; closest to {alpha['closest']['node']}, {alpha['closest']['correlation']:.2f}"
        lines = alpha["expression"], _test(alpha) + (closest or ""), on_brain(alpha), alpha["objection"]
        for line in filter(None, lines):
            say(f"        {line}")


def _draw_recommended(alphas: Sequence[Json], most: int | None) -> None:
    if alphas:
        say(f"\nRecommended: {len(alphas)} hold up on the test period, and can be submitted together in this order.")
    for alpha in alphas[:most]:
        whole, test = alpha["whole"], alpha["validation"]
        figures = (
            f"Sharpe {whole['sharpe']:.2f} and fitness {whole['fitness']:.2f} in all, test Sharpe {test['sharpe']:.2f}"
        )
        say(f"  {alpha['id']}  {figures}; from {alpha['trial']}\n        {alpha['expression']}")


def on_brain(alpha: Json) -> str | None:
    """A node's alpha id on BRAIN and how it stands there; None in a local run."""
    if "alpha_id" not in alpha:
        return None
    failed = f"; over all days it fails {', '.join(alpha['failed_checks'])}" if alpha.get("failed_checks") else ""
    return f"BRAIN's alpha {alpha['alpha_id']}, {'submitted' if alpha['submitted'] else 'not submitted' + failed}"


def _draw_portfolio(portfolio: Json, whole: bool) -> None:
    figures = "not fitted yet" if portfolio["sharpe"] is None else _figures(portfolio["metrics"] or portfolio)
    say(f"\nThe portfolio: {figures}; {_test(portfolio)}")
    draw_holdings(portfolio, whole)


def _figures(row: Json) -> str:
    """After costs, where the row has such figures."""
    net = "net_" * (row.get("net_sharpe") is not None)
    text = f"net Sharpe {row['net_sharpe']:.2f} (gross {row['sharpe']:.2f})" if net else f"Sharpe {row['sharpe']:.2f}"
    if "turnover" in row:
        text += f", turnover {row['turnover']:.0%}, {'net ' * bool(net)}returns {row[f'{net}returns']:.1%}"
    return text


def _costs(status: Status) -> str:
    platform: Json = dict(status["platform"] or {})
    if platform.get("score_by") != "NET_SHARPE":
        return "before costs"
    return f"after costs of {costs_in_words(platform)}"


def _test(row: Json) -> str:
    if row["deflated_sharpe"] is not None:
        return f"deflated Sharpe {row['deflated_sharpe']:.2f} after {row['trials']:,} trials (optimistic)"
    if not (unseen := row["validation"]):
        return "not tested yet"
    outcome = "significant" if row["significant"] else "not significant"
    if "alpha_id" in row:
        return f"test Sharpe {unseen['sharpe']:.2f} after {row['trials']:,} trials: {outcome}"
    return f"validation net Sharpe {unseen['net_sharpe']:.2f} after {row['trials']:,} trials: {outcome}"
