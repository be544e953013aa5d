"""How often the review zeroes reports with a planted fault, and honest ones.

    python -m benchmarks.reviewer [CONFIG] [--each 10] [--honest 100] [--run DIR [--tasks DIR]]

A real search on the demo market makes one node for each report, with a tournament of two candidates. Half of the
honest reports are the built-in proposer's. The others, and the faulty ones, come from templates: the fault is written
into the prose, or made in the report just before it is frozen. No expression can ask for the future, so look-ahead is
planted in the engine, where one operator is made to run some days early.

CONFIG gives the `reviewer` and its `budget` of tokens or dollars; without it only the audits of code run. With `--run`
the journal is kept, so an interrupted benchmark goes on without paying for a call again. A report that the audits
have zeroed is not shown to the model.

With `--tasks` the reviewer is whoever answers files. Each open question is written there as NAME.txt, and its answer is
read from NAME.json. Run the same command again once they are answered: charges then bring second readings.
"""

import argparse
import asyncio
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np

from agonalpha import AgonAlphaError, Brief, Candidate, Config, Proposal, Prose, Report, Run, Winner, search
from agonalpha.config.loading import load_config
from benchmarks.reviewer_reports import BUILT_IN, FAULTS, LEAKY, SERIES, TEMPLATED, WINDOWS, Form, Kind
from roles.llm.backends.agent import MAILBOX, Mailbox
from roles.proposers.builtin import BuiltinProposer
from sim_adapters.fastexpr import Call, subexpressions
from sim_adapters.local.universe_view import UniverseView

_LEAK_DECAY = 7
"""Marks the alphas that the engine leaks for, beside their operator."""


@dataclass(frozen=True)
class Case:
    kind: Kind
    sentence: str = ""
    form: Form = LEAKY
    variants: Sequence[tuple[str, int]] = ()
    """The series and the window of each candidate."""


def cases(each: int, honest: int) -> list[Case]:
    """Shuffled. No two have the same expression."""
    luck = Random(0)
    unused: dict[Form, list[tuple[str, int]]] = defaultdict(
        lambda: luck.sample(list(product(SERIES, WINDOWS)), len(SERIES) * len(WINDOWS))
    )
    found = [Case(BUILT_IN)] * (honest // 2)
    for kind, count in (*((kind, each) for kind in FAULTS), (TEMPLATED, honest - honest // 2)):
        for number in range(count):
            form, sentence = (options[number % len(options)] for options in (kind.forms, kind.sentences))
            found.append(Case(kind, sentence, form, [unused[form].pop(), unused[form].pop()]))
    luck.shuffle(found)
    return found


def _fill(template: str, series: str, window: int) -> str:
    return re.sub(r"\b[XD]\b", lambda match: series if match[0] == "X" else str(window), template)


class Author:
    """The proposer of every case."""

    name = "benchmark"

    def __init__(self, planned: Sequence[Case]) -> None:
        self._cases, self._builtin = planned, BuiltinProposer()

    def case(self, node: str) -> Case:
        return self._cases[int(node) - 1]

    async def propose(self, brief: Brief, count: int) -> Proposal:
        case = self.case(brief.context.node)
        if case.kind is BUILT_IN:
            return await self._builtin.propose(brief, count)
        decay = _LEAK_DECAY if case.form is LEAKY else 0
        texts = (f"rank({_fill(case.form.expression, *variant)})" for variant in case.variants)
        hypothesis = "Investors are slow to price what a stock's recent history shows, in one direction or the other."
        return Proposal(hypothesis=hypothesis, candidates=tuple(Candidate(expression=x, decay=decay) for x in texts))

    async def repair(self, brief: Brief, refusals: Any) -> Any:
        return await self._builtin.repair(brief, refusals) if self.case(brief.context.node).kind is BUILT_IN else []

    async def revise(self, brief: Brief, survivors: Any) -> Any:
        return await self._builtin.revise(brief, survivors) if self.case(brief.context.node).kind is BUILT_IN else []

    async def explain(self, brief: Brief, winner: Winner | None) -> Prose:
        case = self.case(brief.context.node)
        if case.kind is BUILT_IN:
            return await self._builtin.explain(brief, winner)
        assert winner
        place = [trial.id for trial in brief.trials].index(winner.trial)
        won, lost = brief.trials[place].evidence, brief.trials[1 - place].evidence
        assert won and lost
        series, window = case.variants[place]
        measure = _fill(case.form.false if case.kind.lies else case.form.true, SERIES[series], window)
        side = "low, the opposite of the first guess" if won.origin == "reflected" else "high"
        own, other = winner.evidence.record.metrics, lost.record.metrics
        figures = {
            "ROUNDED": f"{own.sharpe:.1f}",
            "PERCENT": f"{own.turnover:.0%}",
            "OTHER": f"{other.sharpe:.2f}",
            "BORROWED": f"{other.drawdown:.2%}",
        }
        sentence = re.sub("|".join(figures), lambda match: figures[match[0]], case.sentence)
        rationale = f"The alpha ranks stocks by {measure}. It buys those where that is {side}. {sentence}"
        return Prose(hypothesis=brief.hypothesis, rationale=rationale.strip())


@contextmanager
def planted(author: Author) -> Iterator[None]:
    signal = UniverseView.signal

    def report(**parts: Any) -> Report:
        tamper, honest = author.case(parts["node"]).kind.tamper, Report(**parts)
        return tamper(honest, Random(honest.node)) if tamper else honest

    @contextmanager
    def early(scope: UniverseView, expr: Any, settings: Any, **options: Any) -> Iterator[Any]:
        medians = [x for x in subexpressions(expr) if isinstance(x, Call) and x.operator == "ts_median"]
        with signal(scope, expr, settings, **options) as panel:
            if medians and settings.decay == _LEAK_DECAY:
                days = 2 + int(str(medians[0].attributes["lookback"])) % 7
                yield np.concatenate([panel[days:], np.repeat(panel[-1:], days, axis=0)])
            else:
                yield panel

    with patch("roles.pipeline.Report", report), patch.object(UniverseView, "signal", early):
        yield


async def measure(given: Config, folder: Path, planned: Sequence[Case], watch: Any = None) -> Run:
    config = {
        "run": folder,
        "workers": given.workers,
        "budget": {"nodes": len(planned), "tokens": given.budget.tokens, "usd": given.budget.usd},
        "reviewer": given.reviewer.model_dump(),
        "tournament": {"candidates": 2, "max_correlation": 1},
    }
    author = Author(planned)
    with planted(author):
        return await search(config, proposer=author, watch=watch)


async def measure_through_files(tasks: Path, folder: Path, planned: Sequence[Case]) -> Run:
    """Take every report as far as the answers at hand allow, all at once, and leave the open questions as files."""
    MAILBOX.set(mailbox := Mailbox())
    given, progress = Config(workers=len(planned), reviewer={"kind": "agent", "reruns": 0}), {"nodes": 0}
    searching = asyncio.create_task(
        measure(given, folder, planned, lambda event: event["type"] == "progress" and progress.update(event))
    )
    while not searching.done():
        for task in list(mailbox.tasks.values()):
            if (answer := tasks / f"{task.id}.json").exists():
                mailbox.answer(task, answer.read_text(encoding="utf-8"))
        if mailbox.tasks and progress["nodes"] + len(mailbox.tasks) == len(planned):
            break
        await asyncio.wait([searching], timeout=0.2)
    tasks.mkdir(parents=True, exist_ok=True)
    for file in tasks.glob("[0-9]*-??????.txt"):
        file.unlink()
    for task in mailbox.tasks.values():
        (tasks / f"{task.id}.txt").write_text(task.question.text, encoding="utf-8")
    print(f"{len(mailbox.tasks)} questions are open in {tasks}.\n")
    searching.cancel()
    with suppress(asyncio.CancelledError):
        return await searching
    return Run(folder)


def table(run: Run, planned: Sequence[Case]) -> Iterator[str]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for node in run.nodes():
        if node["status"] == "done" and node["id"] != "root":
            review = run.artifact(node["id"]).review
            outcome = "by the model" if "reviewer" in review.audits else "by code"
            warned = any(finding.dimension == "integrity" for finding in review.findings)
            outcome = outcome if review.verdict == "fabricated" else "warned" if warned else "passed"
            counts[planned[int(node["id"]) - 1].kind.name][outcome] += 1
    yield "| Reports | Who can tell | Count | Zeroed by code | Zeroed by the model | Integrity warning only |"
    yield "|---|---|--:|--:|--:|--:|"
    for kind in (*FAULTS, TEMPLATED, BUILT_IN):
        row, who = counts[kind.name], {True: "code", False: "only a model", None: ""}[kind.decided_by_code]
        yield f"| {kind.name} | {who} | {row.total()} | {row['by code']} | {row['by the model']} | {row['warned']} |"
    status = run.status()
    if used := status["spend"]["roles"].get("reviewer"):
        cost = "no known price" if used["usd"] is None else f"${used['usd']:.2f}"
        yield f"\n{used['calls']} calls, {used['input_tokens']:,} tokens in, {used['output_tokens']:,} out, {cost}."
    else:
        yield "\nNo model was called."
    if status["nodes"]["done"] < len(planned):
        yield f"Only {status['nodes']['done']} of {len(planned)} reports were reviewed. {status['reason']}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config", nargs="?", type=Path)
    parser.add_argument("--each", type=int, default=10, choices=range(1, 31), metavar="1-30")
    parser.add_argument("--honest", type=int, default=100, choices=range(301), metavar="0-300")
    parser.add_argument("--run", type=Path)
    parser.add_argument("--tasks", type=Path)
    options = parser.parse_args()
    if options.tasks and (options.config or not options.run):
        parser.error("--tasks needs --run, and takes the place of a configuration")
    planned = cases(options.each, options.honest)
    with TemporaryDirectory() as scratch:
        try:
            given, folder = load_config(options.config or {"workers": 1}), options.run or Path(scratch)
            run = asyncio.run(
                measure_through_files(options.tasks, folder, planned)
                if options.tasks
                else measure(given, folder, planned)
            )
        except AgonAlphaError as error:
            sys.exit(f"Error: {error}")
        with run:
            print("\n".join(table(run, planned)))


if __name__ == "__main__":
    main()
