"""`agonalpha show`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from agonalpha.cli.alphas import on_brain
from agonalpha.cli.output import DEFAULT_FOLDER, JsonFlag, RunOption, draw, emit, explain, say, table, warn
from agonalpha.cli.records import draw_record
from agonalpha.store.records import Json
from agonalpha.wording import amount, p_value_in_words, platform_line, reasons, settings_in_words

if TYPE_CHECKING:
    from roles.artifact import Artifact, Trial
    from roles.calls import ModelCall


def show(
    node: Annotated[str, typer.Argument(help="Such as 0007, or 7.")],
    run: RunOption = DEFAULT_FOLDER,
    calls: Annotated[bool, typer.Option("--calls", help="Print its calls to models instead, in full.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show one node: hypothesis, alpha, yearly table, tournament, verdict, and why its parent was chosen."""
    from agonalpha.analysis.findings import RecordedTests
    from agonalpha.run import open_run

    with open_run(run) as opened:
        if calls:
            _print_calls(opened.calls(node), as_json)
            return
        row, artifact, platform = opened.node(node), opened.artifact(node), opened.platform
        caveats, recorded = opened.caveats(), RecordedTests(opened.reader)
        tested = None if as_json else recorded.of(row)
        brain = recorded.account.of_node(row["id"]) if row["winner"] and recorded.account else {}
    if as_json:
        parts = {part: artifact and getattr(artifact, part).model_dump(mode="json") for part in ("report", "review")}
        emit(
            {key: value for key, value in row.items() if key not in ("number", "settled", "winner")}
            | parts
            | brain
            | {"caveats": caveats}
        )
        return
    for caveat in caveats:
        warn(caveat)
    outcome = row["status"] if row["score"] is None else f"score {row['score']:.2f}, reward {row['reward']:.2f}"
    say(f"Node {row['id']}, child of {row['parent']}: {outcome}")
    if platform:
        say(platform_line(platform))
    if row["accepted"] or row["objection"]:
        say("Accepted into the library." if row["accepted"] else f"Not accepted: {row['objection']}.")
    if brain:
        say(f"{on_brain(brain)}.")
    if row["winner"]:
        explain(_unseen_days(tested or {}))
    if steer := row["steer"]:
        if steer["direction"]:
            say(f"Direction: {steer['direction']}")
        if steer["seed"]:
            say(f"Seed: {steer['seed']['expression']}")
    if artifact:
        _draw_artifact(artifact)
    elif row["expression"]:
        say(f"\n{row['expression']}")
    if row["decision"]:
        say("\nWhy this parent")
        for sentence in reasons(row["decision"]):
            explain(sentence, "  ")


def _unseen_days(alpha: Json) -> str:
    below = "The figures below are of the days that it was chosen on."
    if not (test := alpha.get("validation")):
        return f"It has not been tested on unseen days. {below}"
    outcome = f"{'significant' if alpha['significant'] else 'not significant'} ({p_value_in_words(test)})"
    if "alpha_id" in alpha:
        return f"Sharpe {test['sharpe']:.2f} in the test period: {outcome}. {below}"
    sealed = f" In the hold-out: {alpha['holdout']['net_sharpe']:.2f}." if alpha["holdout"] else ""
    return f"Net Sharpe {test['net_sharpe']:.2f} in the validation period: {outcome}.{sealed} {below}"


def _print_calls(calls: "Sequence[ModelCall]", as_json: bool) -> None:
    if as_json:
        emit({"calls": [call.model_dump(mode="json") for call in calls]})
        return
    if not calls:
        say("This node has made no call to a model.")
    shown = None
    for call in calls:
        request, usage = call.request, call.usage
        cost = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out, {amount('usd', usage.usd)}"
        say(f"==== {call.name}: {request.role}, {request.model}, {cost}")
        say(f"---- Instructions\n{'As above.' if request.instructions == shown else request.instructions}")
        shown = request.instructions
        say(f"---- Prompt\n{request.prompt}")
        if call.reply:
            say(f"---- Reply from {call.reply.answered_by}\n{call.reply.text}\n")
        else:
            say(f"---- No reply\n{call.error or 'None is on record, so the call is charged at its bound.'}\n")


def _draw_artifact(artifact: "Artifact") -> None:
    report, review = artifact.report, artifact.review
    for part, text in report.prose:
        if text:
            say(f"\n{part.capitalize()}")
            explain(text, "  ")
    if report.winner:
        settings = report.winner.alpha.settings
        say(f"\nAlpha, from {report.winner.trial}\n  {report.winner.alpha.expression}")
        say(f"  {settings_in_words(dict(settings))}\n")
        draw_record(report.winner.evidence.record)
    say(f"\nTournament, proposed by {report.proposer}")
    winner = report.winner.trial if report.winner else None
    headers = ("Trial", "Revises", ">Score", "Record", "Outcome", "Expression")
    draw(table(headers, (_trial(trial, trial.id == winner) for trial in report.trials)))
    explain(f"\nVerdict: {review.verdict}, by {review.reviewer} (audits: {', '.join(review.audits)})")
    for finding in review.findings:
        explain(f"{finding.dimension}{', verified' if finding.verified else ''}: {finding.message}", "  ")


def _trial(trial: "Trial", won: bool) -> tuple[object, ...]:
    outcome = "winner" if won else trial.fate
    expression = trial.candidate.expression
    if not trial.evidence:
        return trial.id, trial.revises, None, None, outcome, f"{expression}\n{trial.reason}"
    alpha = trial.evidence.record.alpha
    settings = f"[{alpha.settings.neutralization} {alpha.settings.decay} {alpha.settings.truncation:g}]"
    why = f"\n{trial.reason}" if trial.fate == "dropped" else ""
    score = f"{trial.evidence.record.score:.2f}"
    return trial.id, trial.revises, score, trial.evidence.origin, outcome, f"{alpha.expression}  {settings}{why}"
