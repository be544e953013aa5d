"""Economic hypotheses, each with ways to measure it. A market gets those whose aliases its fields can fill."""

from dataclasses import dataclass

FIELD_ALIASES: dict[str, tuple[str, ...]] = {
    **{name: (name,) for name in ("open", "high", "low", "close", "vwap", "volume", "sharesout", "cash", "market")},
    "returns": ("returns", "close / ts_delay(close, 1) - 1"),
    "traded": ("close * volume", "amount"),
    "cap": ("cap", "market_cap", "close * sharesout"),
    "peers": ("industry", "sector", "subindustry"),
    "earnings": ("income", "net_income", "earnings"),
    "eps": ("eps", "earnings_per_share"),
    "book": ("equity", "book_value", "book_equity"),
    "book_per_share": ("bookvalue_ps", "book_value_per_share"),
    "sales": ("sales", "revenue"),
    "costs": ("cogs", "cost_of_revenue"),
    "operating_profit": ("operating_income", "ebit", "ebitda"),
    "cash_flow": ("cashflow_op", "operating_cash_flow", "cashflow", "cash_flow"),
    "assets": ("assets", "total_assets"),
    "debt": ("debt", "total_debt", "liabilities"),
    "capex": ("capex", "capital_expenditure"),
    "dividend": ("dividend", "dividends"),
    "forecast_eps": ("est_eps", "eps_estimate"),
    "forecast_profit": ("est_netprofit", "est_ebit"),
    "tone": ("scl12_sentiment", "snt_social_value", "sentiment"),
    "buzz": ("scl12_buzz", "snt_social_volume"),
    "short_interest": ("short_interest", "news_short_interest"),
    "call_volatility": ("implied_volatility_call_120", "implied_volatility_call_30"),
    "put_volatility": ("implied_volatility_put_120", "implied_volatility_put_30"),
    "put_call_ratio": ("pcr_oi_270", "pcr_oi_all"),
}
"""For each alias, expressions over the usual field names. The first that a market can compute fills it."""

_DAYS, _WEEKS, _MONTHS = (2, 3, 5, 10, 20), (5, 10, 20, 40, 60), (20, 40, 60, 120, 250)
_QUARTERS, _NO_WINDOW = (60, 120, 250), (0,)
_MARKET = "group_mean(returns, 1, market)"
_OVERNIGHT = "open / ts_delay(close, 1) - 1"


@dataclass(frozen=True, slots=True, eq=False)
class Hypothesis:
    """A known anomaly: whom it buys and sells, why that should pay, and how to measure it."""

    name: str
    buys: str
    sells: str
    mechanism: str
    windows: tuple[int, ...]
    """The horizons at which the mechanism is claimed, ascending."""
    measures: tuple[str, ...]
    """Expressions over aliases and the window `{d}`, high for the stocks to buy."""


def _state(name: str, sides: str, mechanism: str, windows: tuple[int, ...], *measures: str) -> Hypothesis:
    buys, sells = sides.split(" | ")
    return Hypothesis(name, buys, sells, mechanism, windows, measures)


# fmt: off
HYPOTHESES = (
    _state("short-term reversal", "recent losers | recent winners",
           "hurried orders push a price too far, and those who take the other side are paid as it comes back", _DAYS,
           "-ts_sum(returns, {d})", "-(close / ts_mean(close, {d}))",
           "-(ts_sum(returns, {d}) / ts_std_dev(returns, 60))"),
    _state("peer reversal", "stocks that lately lagged their peers | stocks that lately led them",
           "a move that peers do not share is more often order flow than news, and fades", _DAYS,
           "-ts_sum(group_neutralize(returns, peers), {d})", "-ts_mean(group_rank(returns, peers), {d})"),
    _state("momentum", "long-run winners | long-run losers",
           "investors take in news slowly and sell winners too soon, so trends persist", _QUARTERS,
           "ts_delay(close, 20) / ts_delay(close, {d})", "ts_mean(returns, {d}) / ts_std_dev(returns, {d})",
           "ts_mean(close, 20) / ts_mean(close, {d})"),
    _state("own momentum", "stocks that long outran their peers | stocks that long trailed them",
           "news about one firm spreads more slowly than news about its whole industry", _QUARTERS,
           "ts_delay(ts_mean(group_neutralize(returns, peers), {d}), 20)", "ts_mean(group_rank(returns, peers), {d})"),
    _state("industry momentum", "stocks whose industry has risen | stocks whose industry has fallen",
           "news about an industry reaches its members one after another", (5, 10, 20, 60, 120),
           "group_mean(ts_sum(returns, {d}), 1, peers)"),
    _state("steady gains", "stocks that rose on most days | stocks that fell on most days",
           "news that comes in small pieces draws little attention and is priced late", _QUARTERS,
           "ts_mean(sign(returns), {d})", "ts_corr(close, ts_step(1), {d})"),
    _state("anchoring", "stocks near their long-run high | stocks far from it",
           "traders anchor on a past high and hesitate to bid beyond it after good news", _QUARTERS,
           "ts_scale(close, {d})", "-ts_arg_max(close, {d})"),
    _state("seasonality", "stocks that rose at this time last year | stocks that fell then",
           "earnings and fund flows follow the calendar, and prices with them", (10, 20),
           "ts_delay(ts_sum(returns, {d}), 231)"),
    _state("low volatility", "calm stocks | volatile stocks",
           "investors who cannot borrow overpay for risk", _MONTHS,
           "-ts_std_dev(returns, {d})", "-ts_mean(high / low, {d})",
           "-ts_std_dev(group_neutralize(returns, peers), {d})"),
    _state("calming volatility", "stocks calmer than they usually are | stocks more volatile than usual",
           "risk limits make holders sell as volatility rises, and buy back as it falls", (5, 10, 20, 60),
           "-(ts_std_dev(returns, {d}) / ts_std_dev(returns, 250))",
           "-(ts_mean(high / low - 1, {d}) / ts_mean(high / low - 1, 250))"),
    _state("low beta", "stocks that move little with the market | stocks that move with it most",
           "funds that seek market exposure without borrowing bid up the most sensitive stocks", _QUARTERS,
           f"-ts_regression(returns, {_MARKET}, {{d}}, rettype=2)", f"-ts_corr(returns, {_MARKET}, {{d}})"),
    _state("lottery demand", "stocks without large upward jumps | stocks with them",
           "gamblers overpay for a small chance of a large gain", _MONTHS,
           "-ts_mean(power(max(returns, 0), 2), {d})", "-ts_corr(returns, abs(returns), {d})"),
    _state("crash risk", "stocks that fall most when the market swings | stocks that gain then",
           "holders ask a premium for losing when it hurts most", _QUARTERS,
           f"-ts_corr(returns, abs({_MARKET}), {{d}})"),
    _state("slow diffusion", "stocks that follow the market a day late | stocks that do not",
           "neglected stocks take in news late, and their holders are paid for that neglect", _QUARTERS,
           f"ts_corr(returns, ts_delay({_MARKET}, 1), {{d}})"),
    _state("overnight demand", "stocks that gain overnight | stocks that lose overnight",
           "the same investors return to the same stocks at each opening", _MONTHS,
           f"ts_mean({_OVERNIGHT}, {{d}})", f"ts_mean(sign({_OVERNIGHT}), {{d}})"),
    _state("intraday reversal", "stocks that fell during trading hours | stocks that rose then",
           "moves between open and close owe more to order flow than to news, and fade", _WEEKS,
           "-ts_mean(close / open, {d})", "-ts_mean(sign(close - open), {d})"),
    _state("closing pressure", "stocks that close weakly within the day's prices | stocks that close strongly",
           "orders that must be done by the close move the price for a short while only", _DAYS,
           "-ts_mean((close - low) / (high - low), {d})", "ts_mean(vwap / close, {d})",
           "ts_mean((high + low) / close, {d})"),
    _state("rejected highs", "stocks that seldom fall back from the day's high | stocks that often do",
           "a rally that is sold into within the day shows informed sellers", _WEEKS,
           "-ts_mean((high - max(open, close)) / (high - low), {d})"),
    _state("volume attention", "stocks traded more than usual | stocks traded less than usual",
           "unusual volume makes a stock visible and brings new buyers", (2, 5, 10, 20, 60),
           "ts_mean(volume, {d}) / ts_mean(volume, 120)", "ts_mean(ts_rank(volume, 60), {d})"),
    _state("crowded rallies", "stocks whose volume comes at falling prices | stocks whose volume comes at rising ones",
           "volume that chases the price is speculation, and it unwinds", _WEEKS,
           "-ts_corr(close, volume, {d})", "-ts_corr(returns, volume, {d})",
           "-(ts_sum(sign(returns) * volume, {d}) / ts_sum(volume, {d}))"),
    _state("forced selling", "stocks that fell on heavy volume | stocks that rose on heavy volume",
           "large uninformed orders move the price most, and their effect wears off", _DAYS,
           "-ts_sum(returns * volume / ts_mean(volume, 60), {d})"),
    _state("illiquidity", "stocks that are costly to trade | stocks that are cheap to trade",
           "holders are paid for bearing the cost of getting out", _MONTHS,
           "ts_mean(abs(returns), {d}) / ts_mean(traded, {d})", "-ts_mean(traded / cap, {d})"),
    _state("steady trading", "stocks with even volume | stocks with erratic volume",
           "bursts of trading mark disagreement, and the optimists set the price", _MONTHS,
           "-(ts_std_dev(volume, {d}) / ts_mean(volume, {d}))"),
    _state("unrealised gains", "stocks above their holders' average cost | stocks below it",
           "holders sell gains too soon and keep losses too long, which delays the price", _QUARTERS,
           "close / (ts_sum(close * volume, {d}) / ts_sum(volume, {d}))"),
    _state("small size", "small firms | large firms", "small firms are less followed and harder to hold", _NO_WINDOW,
           "-cap"),
    _state("value", "stocks that are cheap against their accounts | expensive stocks",
           "investors extrapolate growth too far and neglect dull firms", _NO_WINDOW,
           "earnings / cap", "book / cap", "sales / cap", "cash_flow / cap", "operating_profit / cap",
           "eps / close", "book_per_share / close"),
    _state("cheap against its past", "stocks cheaper than they usually are | stocks dearer than usual",
           "a firm's valuation returns to its own norm", _QUARTERS,
           "ts_rank(operating_profit / cap, {d})", "ts_zscore(sales / cap, {d})", "ts_zscore(cash_flow / cap, {d})",
           "ts_zscore(book / cap, {d})", "ts_rank(eps / close, {d})"),
    _state("profitability", "profitable firms | unprofitable firms",
           "high profits last longer than prices assume", _NO_WINDOW,
           "(sales - costs) / assets", "operating_profit / assets", "cash_flow / assets", "earnings / assets",
           "earnings / sales", "sales / assets"),
    _state("earnings quality", "firms whose profits are backed by cash | firms whose profits are accruals",
           "investors fix on reported profit and miss that accruals do not recur", _NO_WINDOW,
           "(cash_flow - earnings) / assets", "(cash_flow - earnings) / cap"),
    _state("earnings drift", "firms whose results have improved | firms whose results have worsened",
           "prices answer an earnings report only in part, and drift afterwards", _QUARTERS,
           "ts_delta(earnings, {d}) / cap", "ts_zscore(operating_profit, {d})", "ts_delta(eps, {d}) / close",
           "ts_delta(sales, {d}) / sales"),
    _state("restrained investment", "firms that expand little | firms that expand fast",
           "managers overinvest when capital is cheap, and returns disappoint", _QUARTERS,
           "-(assets / ts_delay(assets, {d}))", "-ts_mean(capex / assets, {d})"),
    _state("payout", "firms that return capital | firms that keep or raise it",
           "managers issue shares when they are dear and pay out when they are cheap", _QUARTERS,
           "-(sharesout / ts_delay(sharesout, {d}))", "ts_sum(dividend / close, {d})"),
    _state("sound finances", "firms with little debt or much cash | indebted firms",
           "the risk of distress is underpriced", _NO_WINDOW, "-(debt / assets)", "cash / assets"),
    _state("forecast revisions", "stocks whose forecasts have risen | stocks whose forecasts have fallen",
           "analysts revise in small steps, and prices follow them late", _MONTHS,
           "ts_delta(forecast_eps, {d}) / close", "ts_zscore(forecast_eps, {d})",
           "ts_delta(forecast_profit, {d}) / cap"),
    _state("forward value", "stocks that are cheap against forecast profit | stocks that are dear against it",
           "prices give too little weight to profits that are already foreseen", _NO_WINDOW,
           "forecast_eps / close", "forecast_profit / cap"),
    _state("tone", "stocks that are spoken well of | stocks that are spoken ill of",
           "soft information takes days to reach the price", _WEEKS, "ts_mean(tone, {d})"),
    _state("hype", "stocks that are little talked about | stocks that are much talked about",
           "attention draws in buyers who overpay", _WEEKS, "-ts_mean(buzz, {d})"),
    _state("informed shorts", "lightly shorted stocks | heavily shorted stocks",
           "short sellers do their research, and limits on shorting slow its effect", _WEEKS,
           "-ts_mean(short_interest, {d})"),
    _state("option demand", "stocks whose calls are in demand | stocks whose puts are",
           "informed traders go to the option market first", _WEEKS,
           "ts_mean(call_volatility - put_volatility, {d})", "-ts_mean(put_call_ratio, {d})"),
)
# fmt: on

CONDITIONS = {
    "volume is above its recent average": "volume > ts_mean(volume, 20)",
    "the stock's volume is high for the quarter": "ts_rank(volume, 60) > 0.8",
    "the stock is more volatile than usual": "ts_std_dev(returns, 10) > ts_std_dev(returns, 60)",
    "the stock is calmer than usual": "ts_std_dev(returns, 10) < ts_std_dev(returns, 60)",
    "the day's move is large for the stock": "abs(returns) > ts_std_dev(returns, 20)",
}
"""When to renew a position, over aliases."""

BUCKETS = {
    "size": 'bucket(rank(cap), range="0.2,0.8,0.2")',
    "liquidity": 'bucket(rank(ts_mean(traded, 60)), range="0.2,0.8,0.2")',
    "volatility": 'bucket(rank(ts_std_dev(returns, 60)), range="0.2,0.8,0.2")',
}
"""Groups of like stocks that a market without sectors has too, over aliases."""
