"""Reviewers, which audit a frozen report: the protocol, the audits in code and a language model."""
