"""The three rule sets and their constants."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

ROOT = "root"
RuleSet = Literal["paper", "backtrack", "release"]
PolicyName = Literal["tree", "root", "greedy", "pareto"]
PARETO_KEYS = ("attempts", "best_children", "relations")
"""The rules that only the policy `pareto` reads."""


@dataclass(frozen=True)
class Rules:
    """`paper` is the published method, `release` its authors' code, and `backtrack` the first with no dead ends."""

    rules: RuleSet = "backtrack"
    c: float = 10.0
    """The weight of exploration in the upper confidence bound."""
    k: float = 1.0
    alpha: float = 0.5
    """A node may have up to `k * visits ** alpha` children."""
    pending: bool = True
    """Without it, work in progress counts for nothing, so that idle workers all make the same choice."""
    policy: PolicyName = "tree"
    """`pareto` picks a trial as the parent. `root` always starts a lineage, and `greedy` extends the best node."""
    attempts: int = 5
    """How many nodes may be built on one trial."""
    best_children: int = 3
    """A trial's fertility is the mean margin of so many of its children."""
    relations: tuple[float, float, float] = (1.0, 1.0, 1.0)
    """The weights of generation, structure and correlation, along which utilities spread."""

    def __post_init__(self) -> None:
        if self.rules not in get_args(RuleSet):
            raise ValueError(f"rules must be one of {', '.join(get_args(RuleSet))}")
        if self.policy not in get_args(PolicyName):
            raise ValueError(f"policy must be one of {', '.join(get_args(PolicyName))}")
        if not (0 <= self.c < math.inf and 0 < self.k < math.inf and 0 <= self.alpha <= 1):
            raise ValueError("c must be at least 0, k above 0, and alpha between 0 and 1")
        if not all(isinstance(count, int) and count >= 1 for count in (self.attempts, self.best_children)):
            raise ValueError("attempts and best_children must be whole numbers of at least 1")
        if len(self.relations) != 3 or min(self.relations) < 0 or not 0 < sum(self.relations) < math.inf:
            raise ValueError("relations must be three weights of at least 0, and not all 0")

    def in_force(self) -> dict[str, Any]:
        """The rules as a log states them, without those of another policy."""
        return {key: value for key, value in asdict(self).items() if self.policy == "pareto" or key not in PARETO_KEYS}

    @property
    def backs_up(self) -> bool:
        """Whether a dead end leads to the next best sibling rather than straight to the root."""
        return self.rules != "paper"

    @property
    def reranks(self) -> bool:
        """Whether rewards are recomputed at each selection, with fabricated nodes ranked as scores of 0."""
        return self.rules == "release"

    def width(self, load: int) -> float:
        """A node with `load` completed and pending visits is widened while it has fewer children than this."""
        return self.k * math.pow(max(load, 1) if self.rules == "release" else load, self.alpha)
