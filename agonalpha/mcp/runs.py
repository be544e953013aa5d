"""Runs and their results as an agent may see them: figures of the search period, and nothing from later days."""

from collections.abc import Iterator
from pathlib import Path

from agonalpha.run import Run
from agonalpha.store.folder import DATABASE
from roles.llm import briefing
from sim_adapters.errors import AgonAlphaError, UsageError
from sim_adapters.protocol import Platform

_NOT_BEGUN = "There is no run yet. next_task starts one."


class VisibleRuns:
    """The served run and the folders beside it. A run that searched on days that `platform` keeps unseen is closed."""

    def __init__(self, served: Path, platform: Platform) -> None:
        self._served, self._platform = served, platform

    def listing(self) -> str:
        """A line for each run that may be read."""
        lines = []
        for name in self._names():
            try:
                with self.open(name) as run:
                    lines.append(f"{name}{' (served)' * (name == self._served.name)}: {_state(run)}")
            except AgonAlphaError:
                continue
        return "\n".join(lines) or _NOT_BEGUN

    def results(self, name: str | None, top: int) -> str:
        """A run's state, its best nodes and its portfolio."""
        with self.open(name) as run:
            nodes = sorted((it for it in run.nodes() if it["expression"]), key=lambda it: -(it["score"] or 0))
            best = (
                f"{it['id']} (parent {it['parent']}): {it['expression']} -> score {it['score']:.2f}, "
                + ("in the library" if it["accepted"] else f"not accepted: {it['objection']}")
                for it in nodes[:top]
            )
            held = (f"{it['expression']} -> weight {it['weight']:.1%}, gain {it['gain']:.1f}" for it in run.members())
            parts = (
                ("State", _state(run)),
                ("The best nodes", "\n".join(best)),
                ("Portfolio", "\n".join(list(held)[:top])),
            )
        return briefing.sections(*parts)

    def node(self, name: str | None, node: str) -> str:
        """One node's report and review."""
        with self.open(name) as run:
            artifact = run.artifact(node)
        if not artifact:
            raise UsageError(f"Node {node} is not complete.")
        report, review = artifact.report, artifact.review
        won = report.winner and briefing.results(report.winner.evidence.record, detail=2)
        return briefing.sections(
            ("Winner", f"{briefing.alpha(report.winner.alpha)} -> {won}" if report.winner else "None."),
            *((part.capitalize(), text) for part, text in report.prose),
            (f"Review: {review.verdict}", "\n".join(it.message for it in review.findings) or "No findings."),
            ("Trials", briefing.history(report.trials)),
        )

    def open(self, name: str | None) -> Run:
        """A run by its folder's name, or else the served one. Raises `UsageError` if it may not be read."""
        if name and name not in self._names():
            raise UsageError(f"There is no run {name[:80]!r}. `runs` lists them.")
        if not name and not (self._served / DATABASE).exists():
            raise UsageError(_NOT_BEGUN)
        run = Run(self._served.parent / name if name else self._served)
        theirs, end = run.platform, self._platform.settings.end_date
        if theirs and self._platform.settings.test_period in (None, theirs.get("test_period")):
            ends_no_later = theirs["end_date"] and end and theirs["end_date"] <= end.isoformat()
            if ends_no_later or theirs["fingerprint"] == self._platform.fingerprint:
                return run
        run.close()
        raise UsageError(f"The run {run.path.name} may have searched on days that are unseen here, so it is not shown.")

    def _names(self) -> Iterator[str]:
        return (file.parent.name for file in sorted(self._served.parent.glob(f"*/{DATABASE}")))


def _state(run: Run) -> str:
    status = run.status()
    market = status["platform"]["name"] if status["platform"] else ""
    best = "" if status["best"] is None else f", best score {status['best']:.2f}"
    return (
        f"{status['state']}, on {market}, {status['nodes']['done']} nodes, {status['simulations']:,} simulations, "
        f"{status['accepted']} accepted{best}. {status['reason'] or ''}"
    ).strip()
