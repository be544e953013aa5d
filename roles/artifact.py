"""The artifact of a node: the frozen report and its review."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sim_adapters.base_model import FrozenModel, added_field
from sim_adapters.records import Alpha, Record

ROOT = "root"
NEW_IDEA = "new"
CHOSEN_SETTINGS = ("neutralization", "decay", "truncation")
"""The settings that a candidate may choose. All others are the run's."""
Origin = Literal["simulated", "cached", "reflected"]
Fate = Literal["refused", "rejected", "dropped", "eliminated", "advanced", "finalist"]
Dimension = Literal["integrity", "sign", "constant", "regime", "redundancy"]


class Candidate(FrozenModel):
    """What a proposer puts forward. A setting that it leaves out takes the run's default."""

    expression: str
    """In FASTEXPR."""
    neutralization: str | None = None
    decay: int | None = None
    truncation: float | None = None
    rationale: str = ""
    """The idea, or what this revision changes and why. It holds no measured figure."""
    idea: str = ""
    """A short label for the family of ideas, for the proposer's own use."""
    derives_from: str | None = added_field(None)
    """`"new"` for a new idea, or the trial that it is a version of: `pass1/slot3`, or `0007/pass1/slot3` of another
    node. None stands for the survivor whose slot it takes, and in the first pass for a new idea."""


class Refusal(FrozenModel):
    """A candidate that was sent back to the proposer before simulation, and why."""

    candidate: Candidate
    reason: str


def cause_of(reason: str) -> str:
    """A refusal's reason without its line and column, so that like causes can be counted."""
    return reason.partition(" (line ")[0][:160]


class Evidence(FrozenModel):
    """A record, and where it came from."""

    origin: Origin
    """`cached` if the run had paid for it before; `reflected` if it is derived from the negation's record."""
    source: str
    """The journal step that paid for the simulation, such as `0007/pass2/slot5/simulate`."""
    record: Record


class Trial(FrozenModel):
    """One candidate's course through one pass of a tournament."""

    id: str
    """Such as `pass2/slot5`."""
    pass_number: int
    revises: str | None
    """The trial of this node that it is a version of. `candidate.derives_from` names one of another node."""
    candidate: Candidate
    """As last proposed. After a reflection, `evidence.record.alpha` is its negation, and is the one to revise."""
    refusals: tuple[Refusal, ...] = ()
    evidence: Evidence | None = None
    fate: Fate
    """`refused` by the gate, `rejected` by the simulator, `dropped` as degenerate or a copy, or how it ranked."""
    reason: str = ""
    """Why it went no further."""

    @property
    def live_record(self) -> Record | None:
        """Its record, unless it has none or was dropped."""
        return self.evidence.record if self.evidence and self.fate != "dropped" else None


def versions_of(trial_id: str, trials: Sequence[Trial]) -> list[Trial]:
    """A trial and those that it was revised from, the earliest first."""
    trial = next((each for each in trials if each.id == trial_id), None)
    return [*versions_of(trial.revises or "", trials), trial] if trial else []


class Winner(FrozenModel):
    """The chosen trial, with the platform's own record of the alpha."""

    trial: str
    """The trial's id."""
    alpha: Alpha
    evidence: Evidence


class Prose(FrozenModel):
    """The words of a report. A proposer cites a figure by a placeholder such as `{sharpe}`, which code fills in."""

    hypothesis: str
    """What is mispriced, and why."""
    rationale: str = ""
    """What the winner computes, and why that should pay."""
    lessons: str = ""
    """What the next node of this lineage should know."""


class Report(FrozenModel):
    """Everything that a tournament did, frozen before the review."""

    node: str
    parent: str
    parent_hash: str | None
    """The SHA-256 of the parent's report."""
    platform: str
    proposer: str
    prose: Prose
    score: float
    """The winner's, or 0 without one."""
    winner: Winner | None
    trials: tuple[Trial, ...]
    added: float | None = added_field(None)
    """By how much the node raised the squared t-statistic of a stock-level portfolio. The tree rewards it by that."""


class Finding(FrozenModel):
    """A reviewer's objection. Only a verified one about integrity changes the score."""

    dimension: Dimension
    message: str
    verified: bool = False
    """Code has proved it, or a second reader has confirmed it."""


class Review(FrozenModel):
    """The verdict on a report."""

    node: str
    report_hash: str
    reviewer: str
    verdict: Literal["pass", "warn", "fabricated"]
    audits: tuple[str, ...]
    """The audits that were run."""
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class Artifact:
    """A completed node: its frozen report and the review of it."""

    report: Report
    review: Review

    @property
    def fabricated(self) -> bool:
        """Whether the review found the report untrue."""
        return self.review.verdict == "fabricated"

    @property
    def score(self) -> float:
        """The report's score, or 0 if it is fabricated."""
        return 0.0 if self.fabricated else self.report.score

    @property
    def added(self) -> float | None:
        """What the node added to the portfolio by its report, or 0 if that is fabricated."""
        return self.report.added and (0.0 if self.fabricated else self.report.added)


def parent_of(ancestors: Sequence[Artifact]) -> str:
    """The id of the last ancestor, or that of the root."""
    return ancestors[-1].report.node if ancestors else ROOT
