"""The typed records that the store reads and writes. Rows are dataclasses, and what is kept as JSON is a TypedDict."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NotRequired, TypedDict

if TYPE_CHECKING:
    from sim_adapters.records import Pnl

Json = dict[str, Any]
"""A JSON object whose keys are declared elsewhere, such as an event or a dumped pydantic model."""
RunState = Literal["running", "paused", "stopped", "finished", "crashed"]
NodeStatus = Literal["pending", "done", "discarded"]
Family = Literal["alphas", "portfolio"]
"""The two groups of results that are tested for significance, each with its own share of the error rate."""


class Member(TypedDict):
    """An alpha in the portfolio, with its expression and Sharpe ratio the way round that it is held."""

    member: str
    """The step that paid for its simulation."""
    node: str
    expression: str
    settings: Json
    weight: float
    """Its share among the members."""
    gain: float
    """The t-statistic of what it adds to the other members."""
    sharpe: float
    net_sharpe: NotRequired[float | None]
    turnover: float
    request: str
    """The request key of the alpha as it was simulated."""
    sign: int
    """-1 if the portfolio holds the opposite of what was simulated."""


class PlatformSummary(TypedDict):
    """The market and the settings that a run's scores belong to."""

    name: str
    synthetic: bool
    fingerprint: str
    region: str
    universe: str
    delay: int
    start_date: str | None
    end_date: str | None
    cost_bps: NotRequired[float]
    borrow_bps: NotRequired[float]
    capital: NotRequired[float]
    price_limit: NotRequired[float]
    score_by: NotRequired[str]
    test_period: NotRequired[str]
    extras: NotRequired[list[list[Any]]]


class UnseenPeriods(TypedDict):
    """The first and last day of a local run's validation period, and the first day of its hold-out."""

    first: str
    last: str
    seal: str
    method: NotRequired[int]
    """The backtester's. This key and the next two are absent from runs of format 1, whose method is 1."""
    exposed: NotRequired[bool]
    """The run's seal is earlier than the market's own."""
    fingerprints: NotRequired[dict[str, list[str]]]
    """For `validation` and `holdout`, the period's last day and the fingerprint of the market up to it."""
    added: NotRequired[list[str]]
    """The fields that had been added to the market when the run began. It never sees later ones."""


class MarketRead(TypedDict):
    """A command's look at days past a market's search period, from the day `first` to the day `last`."""

    time: str
    by: str
    first: str
    last: str
    run: NotRequired[str]
    seal: NotRequired[str]
    """That of the run, if it is a search with a seal of its own."""


class Inheritance(TypedDict, total=False):
    """What a run took over from another: candidates for its first lineages, and the days that they were chosen on."""

    run: str
    lineages: list[list[Json]]
    reads: list[MarketRead]


class ValidationRecord(TypedDict):
    """How often a family was tested on the validation period, and the figures of all that was tested, by key."""

    looks: int
    figures: dict[str, Json]


class TestPeriodRecord(TypedDict):
    """A BRAIN run's latest look at its test period: the first and last day, the counts, and what it recommends."""

    first: str
    last: str
    tested: int
    significant: int
    nodes: dict[str, Json]
    """How each node's alpha did there."""
    order: list[str]
    """The most nodes that hold up and can be submitted together."""
    recommended: list[Json]
    """The same among all the run's alphas, eliminated trials included."""


class Opening(TypedDict):
    """One opening of the hold-out, with how far the run had got by then."""

    time: str
    simulations: int
    nodes: int
    loop: NotRequired[str]
    """If a forward loop opened it: that loop's name, and the last day shown."""


class StoredHoldout(TypedDict):
    """What the latest opening showed. `alphas` has figures by request key; the other figures are as `holdout` gives."""

    period: Json
    cost_bps: float
    alphas: dict[str, Json]
    portfolio: str | None
    """The key of the portfolio that `combined` and `pnl` are of."""
    combined: Json | None
    equal_weight: Json
    pnl: Json
    """Its `dates`, and its `net` PnL on each."""


class MemorySnapshot(TypedDict):
    """The run's memory as JSON after so many lessons, and the portfolio's rules at the time."""

    lessons: int
    rules: Json
    known: str


class WorkerStatus(TypedDict):
    """A node that is being worked on."""

    node: str
    waiting_for: str


class RunMeta(TypedDict, total=False):
    """The facts about a run as a whole. A key is absent until it is first set."""

    config: Json
    """The configuration of the latest start, without the roles that the user passed in from Python."""
    caps: dict[str, float]
    rules: str
    platform: PlatformSummary
    texts: Json
    """Each role's prompt and readings, as of its first start."""
    notes: list[str]
    """The platform's caveats that have been shown."""
    source: str
    """The log that the run was made from, if it was not searched."""
    earlier_calls: int
    """The model calls before the latest start. One of them without an outcome is lost, and no longer in flight."""
    serving: bool
    state: RunState
    reason: str | None
    workers: list[WorkerStatus]
    seconds: float
    streaks: dict[str, int] | None
    """Nodes in a row with no new simulation (`barren`), and with no progress (`stale`)."""
    memory: MemorySnapshot
    portfolio: list[Member]
    blend: Json
    """The linear model of a stock-level portfolio: its members, the classics and the known factors."""
    periods: UnseenPeriods
    validation: dict[Family, ValidationRecord]
    openings: list[Opening]
    holdout: StoredHoldout
    reads: list[MarketRead]
    """What others had read of its unseen days, by its latest start or opening."""
    inherited: Inheritance
    test_period: TestPeriodRecord


REPLACES = "replaces"
"""The name of the step that records which member of the library a node has replaced."""


class WinnerSummary(TypedDict):
    """What lists show of a node's alpha, so that they need not read its report."""

    request: str
    settings: Json
    metrics: Json


class StoredSteer(TypedDict):
    """The user's direction and seed alpha for a node."""

    direction: str
    seed: Json | None
    seeded: bool
    companions: NotRequired[list[Json]]


@dataclass(frozen=True)
class NodeRow:
    """A node of the search tree. The fields after `status` are None until they are known."""

    number: int
    id: str
    parent: str
    status: NodeStatus
    settled: int | None = None
    """The number of the event that completed or discarded it."""
    simulations: int | None = None
    """The run's total when it completed."""
    score: float | None = None
    reward: float | None = None
    verdict: str | None = None
    warnings: int | None = None
    accepted: bool | None = None
    objection: str | None = None
    """Why it was not accepted into the library, or why it was discarded."""
    expression: str | None = None
    winner: WinnerSummary | None = None
    decision: Json | None = None
    """Why the scheduler chose its parent."""
    steer: StoredSteer | None = None
    added: float | None = None
    """By how much it raised a stock-level portfolio's squared t-statistic. Its reward then follows from this."""


@dataclass(frozen=True)
class StepRow:
    """One step of a node's pipeline. Only a simulation or a submission is ever in another state than `result`."""

    node: str
    name: str
    request: str
    """The hash of what was asked."""
    kind: str
    state: Literal["intent", "handle", "again", "result", "rejected"] = "result"
    simulations: int = 0
    """How many it was charged."""
    handle: str | None = None
    result: str | None = None
    """The answer as JSON, or the platform's reason for a rejection."""
    pnl: "Pnl | None" = None

    @property
    def source(self) -> str:
        """The name by which evidence cites this step."""
        return f"{self.node}/{self.name}"


@dataclass(frozen=True)
class ArtifactRow:
    """A node's frozen report and, once the node is complete, its review, both as the text of their files."""

    node: str
    report_hash: str
    report: str
    review: str | None = None


@dataclass(frozen=True)
class SetupRow:
    """The configuration and the platform that a run worked under from one event on."""

    event: int
    """The last event before it came into force."""
    config: Json
    platform: Json
    capabilities: list[str]
    version: int | None
    """That of the pipeline. None in a run of format 1."""


class Spend(TypedDict):
    """The total of some model calls. `usd` is None if any of them has no known price."""

    calls: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    usd: float | None


class CallSummary(NamedTuple):
    """A model call without its texts. `answered_by` is None if no reply came."""

    node: str
    name: str
    role: str
    model: str
    answered_by: str | None
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    usd: float | None
