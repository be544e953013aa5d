"""What trading costs."""

DEFAULT_COST_BPS = 5.0
"""Basis points of each dollar traded."""
