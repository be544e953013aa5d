"""The proposer that needs no model."""

from roles.builtin.proposer import BuiltinProposer

__all__ = ["BuiltinProposer"]
