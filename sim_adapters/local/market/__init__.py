"""Markets: panels of days by stocks, from the demo, a store or the user's own files."""

from sim_adapters.local.market.opening import MarketSource, open_market
from sim_adapters.local.market.periods import Period, Periods
from sim_adapters.local.market.view import Market

__all__ = ["Market", "MarketSource", "Period", "Periods", "open_market"]
