"""Discover trading signals with a tree search over proposer-reviewer tournaments."""
