"""The names of journal steps: the one place that writes them and reads them back."""

import re
from typing import NamedTuple

from roles.calls import SearchRole

OPENING = "propose"
"""The action that gives a node its first candidates."""
WINNER_SIMULATION = "winner/simulate"
"""The action that gives a reflected winner a record of its own."""
CONFIRMATION, LOOK_AHEAD = "confirm", "look-ahead"
"""The actions that audit a trial before it may join the portfolio."""
READING = "review/reviewer"
"""The action that holds the configured reviewer's findings."""

_NAME = re.compile(r"(?:attempt(\d+)/)?(?:pass(\d+)(?:/slot(\d+))?(?:/|$))?(.*)", re.DOTALL)
_PROPOSER_ACTIONS = re.compile(r"propose|revise|repair\d+|explain")
_IN_WORDS = {
    OPENING: "the proposer's candidates",
    "revise": "the proposer's revisions",
    "repair": "the proposer's repairs",
    "explain": "the proposer's report",
    "gate": "the simulator's check of the candidates",
    CONFIRMATION: "a second simulation of the winner",
    LOOK_AHEAD: "the test for look-ahead",
    "learn": "the update of the memory",
    "review": "the review",
}


class StepId(NamedTuple):
    """Where in a run a step belongs. As text it is, for example, `0007/attempt2/pass3/slot1/simulate`.

    Without an action it names a pass or a trial. A pass or a slot of 0 means that the step belongs to none.
    """

    node: str
    attempt: int = 1
    pass_number: int = 0
    slot: int = 0
    action: str = ""

    @classmethod
    def parse(cls, text: str) -> "StepId":
        """The inverse of `str`, for a stored name such as `Evidence.source`."""
        node, _, name = text.partition("/")
        return cls.of(node, name)

    @classmethod
    def of(cls, node: str, name: str) -> "StepId":
        """The step that a node's journal keeps under `name`."""
        match = _NAME.fullmatch(name)
        assert match
        return cls(node, int(match[1] or 1), int(match[2] or 0), int(match[3] or 0), match[4])

    @property
    def name(self) -> str:
        """The name within its node, as the journal keeps it: `pass3/slot1/simulate`."""
        parts = (
            self.attempt > 1 and f"attempt{self.attempt}",
            self.pass_number and f"pass{self.pass_number}",
            self.slot and f"slot{self.slot}",
            self.action,
        )
        return "/".join(part for part in parts if part)

    @property
    def role(self) -> SearchRole | None:
        """The role whose whole answer this step records, if it is such a step."""
        if self.action == READING:
            return "reviewer"
        return "proposer" if _PROPOSER_ACTIONS.fullmatch(self.action) else None

    @property
    def in_words(self) -> str:
        """What a worker waits for while this step is under way."""
        return _IN_WORDS.get(self.action.partition("/")[0].rstrip("0123456789"), "the run's records")

    def with_action(self, action: str) -> "StepId":
        """Another step of the same pass or trial. An empty action gives that pass or trial itself."""
        return self._replace(action=action)

    def __str__(self) -> str:
        return f"{self.node}/{self.name}"
