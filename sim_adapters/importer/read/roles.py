"""The roles that a column can play in an import, in the sets that the stages treat alike."""

DATE_ROLES = ("known", "date", "start", "period_end")
"""The columns that can date a row, in the order that a table without prices prefers them."""
KEY_ROLES = frozenset({"symbol", "end", *DATE_ROLES})
"""The columns that place a row, and are no fields."""
BARS = ("open", "high", "low", "vwap", "volume")
CLOSES = ("close", "adj_close")
FACTOR_ROLES = frozenset({"adj_factor", "cfacpr", "trfd", "split", "applied_factor"})
"""`cfacpr` divides prices and `trfd` multiplies them. `applied_factor` is in the prices already, as Qlib's is."""
RETURN_ROLES = frozenset({"holding_return", "delisting_return"})
"""The vendor's own returns, with dividends."""
PRICE_ROLES = frozenset({*CLOSES, *BARS, *(f"adj_{bar}" for bar in BARS), "amount", *FACTOR_ROLES, *RETURN_ROLES})
"""The columns of a table of daily prices. Only closes, bars and the amount become fields."""
FLAG_ROLES = frozenset({"member", "non_stock"})
"""The columns that decide who is in a universe, and are no fields."""
GROUP_ROLES = frozenset({"sector", "industry", "subindustry"})
NOT_FIGURES = KEY_ROLES | PRICE_ROLES | GROUP_ROLES | FLAG_ROLES
"""Any other column holds figures, such as sales, which count only from the day when they were published."""
SESSION_PREFIX = "session."
"""Begins the name of a column that was reduced from intraday bars. No header's name can hold a dot."""
INTRADAY = "intraday"
"""The dataset of the fields that come of such columns."""
