"""A language model as the proposer."""

from roles.proposers.llm.proposer import ModelProposer

__all__ = ["ModelProposer"]
