"""The `proposer` and `reviewer` sections, and the roles that they stand for."""

from typing import Literal

from agonalpha.config.section import Section
from roles.proposer import Proposer


class ProposerConfig(Section):
    kind: Literal["builtin"] = "builtin"

    def build(self) -> Proposer:
        from roles.builtin import BuiltinProposer

        return BuiltinProposer()


class ReviewerConfig(Section):
    kind: Literal["builtin"] = "builtin"
