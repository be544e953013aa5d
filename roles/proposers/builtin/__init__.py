"""The proposer that needs no model."""

from roles.proposers.builtin.proposer import BuiltinProposer

__all__ = ["BuiltinProposer"]
