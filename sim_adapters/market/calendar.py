"""The unit of time. Every market has one bar for each trading day, and annual figures count in those days."""

DAYS_A_YEAR = 250
"""The trading days in a year, by which returns and Sharpe ratios are annualised. It is BRAIN's figure."""
SHORTEST_YEAR = 60
"""A year with fewer scored days than this is a stub at the period's edge, and says nothing of a regime."""
