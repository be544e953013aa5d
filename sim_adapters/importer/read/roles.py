"""The roles that a column can play in an import, in the sets that the stages treat alike."""

DATE_ROLES = ("known", "date", "start", "period_end")
"""The columns that can date a row, in the order that a table without prices prefers them."""
KEY_ROLES = frozenset({"symbol", "end", *DATE_ROLES})
"""The columns that place a row, and are no fields."""
BARS = ("open", "high", "low", "vwap", "volume")
CLOSES = ("close", "adj_close")
PRICE_ROLES = frozenset({*CLOSES, *BARS, *(f"adj_{bar}" for bar in BARS), "amount", "adj_factor", "cfacpr"})
GROUP_ROLES = frozenset({"sector", "industry", "subindustry"})
NOT_FIGURES = KEY_ROLES | PRICE_ROLES | GROUP_ROLES | {"member"}
"""Any other column holds figures, such as sales, which count only from the day when they were published."""
