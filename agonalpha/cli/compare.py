"""`agonalpha compare`."""

import json
import signal
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from agonalpha.cli.findings import SYNTHETIC, luck_in_words
from agonalpha.cli.output import JsonFlag, MarketOption, draw, emit, explain, locate_market, note, say, table
from agonalpha.store.records import Json
from agonalpha.wording import counted
from sim_adapters.errors import UsageError


def compare(
    configs: Annotated[list[Path] | None, typer.Argument(help="YAML files of your own, each one more arm.")] = None,
    market: MarketOption = None,
    universe: Annotated[str | None, typer.Option(help="TOPn or ALL.  [default: TOP1000]")] = None,
    holdout_start: Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"], help="The first sealed day.")] = None,
    cost_bps: Annotated[
        float | None, typer.Option(help="Basis points that a dollar traded costs.  [default: 5]")
    ] = None,
    simulations: Annotated[int, typer.Option(min=12, help="The budget of each search.")] = 480,
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="Searches for each arm.")] = 4,
    arms: Annotated[
        str | None, typer.Option(help="Names, with commas between.  [default: default,paper,random,genetic]")
    ] = None,
    ablations: Annotated[bool, typer.Option("--ablations", help="Add every ablation.")] = False,
    jobs: Annotated[int | None, typer.Option(min=1, help="Processes at once.  [default: one a core]")] = None,
    out: Annotated[Path, typer.Option(help="Where results are kept, and resumed from.")] = Path("runs/compare"),
    as_json: JsonFlag = False,
) -> None:
    """Compare schedulers, proposers and baselines at equal budgets, by their net Sharpe on the hold-out."""
    from agonalpha.compare import comparison, report
    from agonalpha.compare.arms import ABLATIONS, USUAL, chosen, terms_for
    from sim_adapters.local.pool import cores

    names = USUAL if arms is None else arms.lower().replace(",", " ").split()
    picked = chosen([*names, *(ABLATIONS if ablations else ())], configs or [], out)
    if not picked:
        raise UsageError("There is nothing to compare. Name an arm with --arms, or a configuration file.")
    source = locate_market(market)
    seal = holdout_start and holdout_start.date()
    terms = terms_for(picked, simulations, market=source, universe=universe, holdout_start=seal, cost_bps=cost_bps)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        found = comparison.compare(picked, terms, range(1, seeds + 1), out, jobs or cores(), note)
    except KeyboardInterrupt:
        note("Stopped. The same command goes on from here.")
        return
    title = f"{found['market']}, {found['universe']}: {simulations:,} simulations, {counted(seeds, 'seed')}"
    found["plot"] = str(out / "comparison.svg")
    Path(found["plot"]).write_text(report.plot(found, title), encoding="utf-8")
    (out / "comparison.json").write_text(json.dumps(found, indent=1) + "\n", encoding="utf-8")
    if as_json:
        emit(found)
    else:
        say(f"{title}\n")
        draw(table(["\n".join(header.rsplit(" ", 1)) for header in report.HEADERS], report.rows(found)))
        _explain(found, out)


def _explain(found: Json, out: Path) -> None:
    sealed = found["holdout"]
    explain(
        f"\nFigures are Sharpe ratios after {found['cost_bps']:g} bp of costs on the hold-out, {sealed['first']} to "
        f"{sealed['last']}, as means with 95% intervals over the seeds. Differences are from the first arm. The "
        f"intervals leave out the luck of those days. {luck_in_words(sealed['days'])}"
    )
    if found["best_baseline"]:
        explain(
            f"Reaches baseline is the budget from which an arm stays level with the end of {found['best_baseline']}."
        )
    if flat := [arm["name"] for arm in found["arms"] if arm["depth"] == 1 and arm["name"] != "root-only"]:
        explain(f"No lineage was extended in {', '.join(flat)}. To compare schedulers, raise --simulations.")
    if found["synthetic"]:
        explain(SYNTHETIC)
    else:
        explain("A setting chosen by this table has seen the hold-out, which is then no untouched test of it.")
    explain(f"The plot is {found['plot']}, and every figure is in {out / 'comparison.json'}.")
