"""Proposers, which write the candidates of a tournament: the protocol, the built-in one and a language model."""
