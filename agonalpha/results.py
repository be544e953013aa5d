"""The shapes of what `Run` returns and `--json` prints. They are plain dicts."""

from typing import TypedDict

from agonalpha.store.records import Json, PlatformSummary, RunState, WorkerStatus


class Disclosure(TypedDict):
    """The openings of the hold-out, and the sentences that every report of the run must show."""

    holdout: Json
    validation_read_before: bool
    earlier_method: bool
    caveats: list[str]


class Status(Disclosure):
    """A run's state, its counts, its budget, and what each worker is waiting for."""

    state: RunState
    reason: str | None
    run: str
    resume: str | None
    """The command that resumes the run, if it has been interrupted and one can."""
    has_agent: bool
    """Whether a connected agent plays a role, so that only `mcp` can go on with the search."""
    finish: str | None
    """The command that ends an interrupted local run where it is, which fits its portfolio and tests it."""
    platform: PlatformSummary | None
    simulations: int
    nodes: dict[str, int]
    accepted: int
    portfolio: int
    best: float | None
    budget: dict[str, dict[str, float]]
    spend: Json
    workers: list[WorkerStatus]


class TreeNode(TypedDict):
    """A node of the tree, or its root. `visits` and `pending` count its subtree's completed and unfinished nodes."""

    id: str
    parent: str | None
    status: str
    score: float | None
    reward: float | None
    expression: str | None
    verdict: str | None
    warnings: int | None
    accepted: bool | None
    objection: str | None
    added: float | None
    depth: int
    visits: int
    pending: int


class Findings(Disclosure):
    """The listed alphas and the portfolio, with their tests and the order in which to submit the alphas."""

    alphas: list[Json]
    portfolio: Json | None
    correlations: Json
    order: list[str]
    validation: Json | None
    verdict: str
    recommended: list[Json] | None
    """On BRAIN with a test period: the most alphas that hold up there and can be submitted together, in order."""
    submitted: list[Json]
    """On BRAIN: the run's alphas that this machine knows to be submitted, eliminated trials included."""


class HoldoutScores(Disclosure):
    """How the listed alphas, the portfolio (`combined`) and two simple rivals did in the sealed period."""

    alphas: list[Json]
    combined: Json | None
    equal_weight: Json | None
    period: Json | None
    cost_bps: float
