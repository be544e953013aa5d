"""Searches, ablations and baselines at equal budgets, scored on the hold-out."""
