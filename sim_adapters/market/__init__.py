"""Markets: panels of days by stocks, from the demo, a store or the user's own files."""

from sim_adapters.market.market import Market
from sim_adapters.market.periods import Period, Periods

__all__ = ["Market", "Period", "Periods"]
