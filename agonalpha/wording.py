"""Figures and sentences as the terminal, the dashboard and the exports all write them."""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

Json = Mapping[str, Any]

EMPTY_PORTFOLIO = (
    "The portfolio is empty, so there is nothing to trade: no signal has predicted returns more surely than luck "
    "would. More stocks, more years, other data or a longer search may change that."
)

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SUBMISSIONS_A_DAY = 4
_UNITS = {"Y": "year", "M": "month", "D": "day"}
_POLICIES = {"root": "This run starts every node at the root.", "greedy": "This run always extends its best node."}


def plain(text: str) -> str:
    """The text with its control characters spelled out."""
    return _CONTROL.sub(lambda match: ascii(match.group())[1:-1], text)


def shell_words(*words: str) -> str:
    """A command line, quoted so that this system's shell takes it as it stands."""
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def command(run: str | os.PathLike[str], name: str, *words: str) -> str:
    """The command `name` on a run, as it is typed."""
    return shell_words("agonalpha", *name.split(), "--run", os.fspath(run), *words)


def submission_step(recommended: Sequence[Json]) -> tuple[str, list[str]]:
    """The advice to submit as many of the recommended alphas as BRAIN takes in a day, and their ids."""
    which = f" the first {_SUBMISSIONS_A_DAY}, a day's limit" * (len(recommended) > _SUBMISSIONS_A_DAY)
    return f"Submit{which}, confirming each", [alpha["id"] for alpha in recommended[:_SUBMISSIONS_A_DAY]]


def successor_command(run: Path) -> str:
    """The command that begins a new run from this one's alphas, in a folder beside it that is still free."""
    run = run if run.name not in ("", "..") else run.resolve()
    free = next(folder for number in count(2) if not (folder := run.with_name(f"{run.name}-{number}")).exists())
    return command(free, "serve", "--from", str(run))


def as_text(cell: str) -> str:
    """A CSV cell that no spreadsheet takes for a formula."""
    return ("'" if cell.lstrip().startswith(("=", "+", "-", "@")) else "") + plain(cell)


def counted(count: int, noun: str) -> str:
    """Such as "1 node" and "1,200 nodes"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def amount(name: str, value: float | None) -> str:
    """A figure of the budget called `name`, such as "usd" or "tokens"."""
    if value is None:
        return "no known price"
    if name == "usd":
        return f"${value:,.{2 if value >= 0.1 else 4}f}"
    return f"{value:.3g}" if name == "hours" else f"{value:,}"


def platform_line(platform: Mapping[str, Any]) -> str:
    """A run's market, universe, delay and the days that it searches, in one line."""
    period = f", {platform['start_date']} to {platform['end_date']}" if platform["start_date"] else ""
    if lengths := re.findall(r"(\d+)([YMD])", platform.get("test_period") or ""):
        hidden = " and ".join(counted(int(number), _UNITS[unit]) for number, unit in lengths)
        period = f"{period or ', all days'} less a test period of {hidden}"
    return f"{platform['name']}, {platform['universe']}, delay {platform['delay']}{period}"


def settings_in_words(settings: Json) -> str:
    """The settings that a proposer may choose."""
    return f"{settings['neutralization']}, decay {settings['decay']}, truncation {settings['truncation']:g}"


def costs_in_words(settings: Mapping[str, Any]) -> str:
    """What net figures pay, such as "5 bp a dollar traded", from settings or a run's platform."""
    parts = [f"{settings['cost_bps']:g} bp a dollar traded"]
    parts += [f"{settings['borrow_bps']:g} bp a year on shorts"] if settings.get("borrow_bps") else []
    parts += [f"the market impact of a book of {settings['capital']:,.0f}"] if settings.get("capital") else []
    return " and ".join(parts)


def opening_in_words(holdout: Json) -> str:
    """When the hold-out was opened and what the portfolio made there, from `status["holdout"]`; empty if sealed."""
    if not (openings := holdout["openings"]):
        return ""
    times = "on" if len(openings) == 1 else f"{len(openings)} times, first on"
    text = f"The hold-out was opened {times} {openings[0]['time'][:10]}."
    if (latest := holdout["latest"]) and latest["combined"]:
        text += f" There the portfolio had a Sharpe of {latest['combined']['net_sharpe']:.2f}"
        text += f" after costs of {latest['cost_bps']:g} bp."
    return text


def p_value_in_words(test: Json) -> str:
    """Why a result is significant or not, from its `validation`."""
    p_value, level = test["p_value"], test["level"]
    if objection := test.get("objection"):
        return f"p = {p_value:.3g}, but {objection}"
    if not level:
        return f"p = {p_value:.3g}"
    return f"p = {p_value:.3g}, {'within' if p_value <= level else 'above'} {level:.3g}"


def model_in_words(model: Json) -> str:
    """How a portfolio's fitted model forecasts and trades."""
    shares = {"a neural network": model["network_share"], "boosted trees": model["tree_share"]}
    parts = " and ".join(f"{share:.0%} from {kind}" for kind, share in shares.items() if share)
    forecast = f"Beside the linear blend, its forecast takes {parts}" if parts else "Its forecast is linear"
    return f"{forecast}. It trades with a no-trade band of {model['band']:g} and smoothing of {model['smoothing']:g}."


def loop_in_words(summary: Json, dated: bool = True) -> str:
    """A forward loop's days and settings."""
    period, chosen = summary["period"], summary["settings"]
    parts = [f"{period['first']} to {period['last']}"] * dated
    if chosen["preset"] == "foresight":
        parts.append("under the contract of FORESIGHT-9")
    elif chosen["refit"] > summary["days"]:
        parts.append("refitted only at the start")
    else:
        parts.append(f"refitted every {chosen['refit']} days" if chosen["refit"] else "never refitted")
    parts += [f"deciding every {chosen['every']} days"] * (chosen["every"] > 1)
    parts += [f"nodes mined at each refit: {chosen['nodes']}"] * bool(chosen["nodes"])
    return ", ".join([*parts, *(f"with a model as {role}" for role in summary["spend"])])


def reasons(decision: Mapping[str, Any]) -> list[str]:
    """Why the scheduler chose a node's parent, a sentence for each step down the tree."""
    if decision["policy"] in _POLICIES:
        return [_POLICIES[decision["policy"]]]
    if pick := decision.get("pick"):
        return _reasons_for_trial(pick)
    if decision["policy"] == "pareto":
        cause = "No trial was free to build on" if decision["dead_end"] else "The run had too few lineages for its size"
        return [f"{cause}, so a new lineage began at the root."]
    if decision["policy"] != "tree":
        return [f"The policy {decision['policy']} chose it."]
    sentences = []
    for step in decision["descent"]:
        bounds = ", ".join(f"{child} {bound:.3f}" for child, bound in step["bounds"].items())
        passed_over = any(bound > step["bounds"].get(step["child"], 0) + 1e-3 for bound in step["bounds"].values())
        sentences.append(
            f"{step['node']} could take no new child, so on to {step['child']} (highest bounds: {bounds})."
            + " Those with a higher bound had no room for a new node." * passed_over
        )
    if decision["dead_end"]:
        return [*sentences, "No node that was reached could take a new child, so a new lineage began at the root."]
    return [*sentences, f"{decision['parent']} had fewer children than its visits allow."]


def _reasons_for_trial(pick: Json) -> list[str]:
    figures = ", ".join(f"{name} {own:.2f} ({pick['propagated'][name]:.3f})" for name, own in pick["own"].items())
    place = "at an end of that front" if pick["crowding"] is None else f"{pick['crowding']:.2f} from its neighbours"
    stood = f" It stood {place}." * (pick["front_size"] > 1)
    return [
        f"It builds on the trial {pick['trial']}, as its attempt number {pick['attempts'] + 1}.",
        f"That trial's own figures, and in brackets those mixed with related trials': {figures}.",
        f"By the mixed ones it was on Pareto front {pick['front']}, which held {pick['front_size']:,} of the "
        f"{pick['among']:,} trials with attempts left.{stood}",
        *[f"Other nodes were at work on the {pick['passed_over']} that ranked higher."] * bool(pick["passed_over"]),
    ]


def verdict(alphas: Sequence[Json], portfolio: Json | None, validation: Json | None, trials: int) -> str:
    """What may honestly be said of a run's findings."""
    if not alphas and not portfolio:
        return "Nothing significant has been found so far: the run has no alpha to test."
    if not validation:
        return (
            "This search saw every day that it was scored on, so nothing can be called significant. The deflated "
            f"Sharpe is the chance that a result beats the luckiest of {trials:,} trials, and it is optimistic: a "
            "search that builds on its own results finds more luck than that."
        )
    seen = "less the days that had been read" if validation["read_before"] else "which the search never saw"
    period = f"the validation period ({validation['first']} to {validation['last']}), {seen}"
    untested, passed = validation["untested"], sum(bool(row["significant"]) for row in alphas)
    if untested == len(alphas) + bool(portfolio):
        return f"Nothing has been tested yet on {period}."
    found = ["the portfolio"] * bool(portfolio and portfolio["significant"])
    found += [f"{passed} of {len(alphas)} alphas"] * bool(passed)
    corrected = f"corrected for the {counted(validation['tested'], 'test')} made there"
    if found:
        text = f"Significant on {period}, after costs and {corrected}: {' and '.join(found)}."
    elif validation["all_read"]:
        return (
            f"Nothing can be called significant: the validation period ({validation['first']} to {validation['last']}) "
            "had been read before the test. Only later days can test this run."
        )
    else:
        text = (
            f"Nothing significant was found. On {period}, nothing did better than luck would after costs, {corrected}. "
            f"Good figures in the search period are to be expected from {trials:,} trials, even on noise."
        )
    if validation["unrecorded"]:
        text += " What was not tested at the end of a search must meet a higher bar."
    return text + f" {untested} of these are not tested yet." * bool(untested)
