"""A worldline's closes: a random walk with the market's recent covariance, pinned so that it meets every anchor.

A stage is first drawn freely. A constant drift then closes the gap to its anchors, which makes whatever is anchored a
Brownian bridge. The drift follows the covariance, so a stock shares in an anchor as far as it moves with it. Whatever
no anchor names stays a fair game: pinning every stock would hand a search a reversal to find.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np

from agonalpha.construction.risk import Matrix
from agonalpha.worldlines.manifest import Stage
from sim_adapters.errors import UsageError
from sim_adapters.market import Market
from sim_adapters.market.contents import NO_TRADE, Indexes, Mask
from sim_adapters.market.derived import last_values

RECENT_DAYS = 500
"""Volatilities and correlations are those of so many last days."""
LEAST_DAYS = 20
"""A stock with fewer returns gets the median volatility. One with no close in so many days does not continue."""
_COMPONENTS = 40
_MOST_CORRELATION = 0.95
_MOMENTUM_DAYS = 250
_STEPS, _PRECISION = 60, 1e-10


@dataclass(frozen=True)
class RecentMarket:
    """The stocks that continue, and how they have lately behaved. Each array has an entry for each of them."""

    stocks: Indexes
    """Their columns in the market."""
    members: Mask
    """Which are in the universe `ALL`, where they stay."""
    log_prices: Matrix
    """The logarithms of the last days' closes, with gaps filled."""
    volatility: Matrix
    loadings: Matrix
    """The loadings on the principal components, of returns scaled to a variance of 1."""

    @classmethod
    def of(cls, market: Market) -> "RecentMarket":
        """Estimate them. Raises `UsageError` if the market has too few days or stocks."""
        stocks = np.flatnonzero(np.isfinite(market.matrix("close")[-LEAST_DAYS:]).any(axis=0))
        rows = slice(-RECENT_DAYS, None)
        traded = market.trading_flags()[rows, stocks] & NO_TRADE == 0
        members = last_values(np.where(traded, market.universe("ALL")[rows, stocks], np.nan)) == 1
        close = market.matrix("close")[rows, stocks].astype(np.float64)
        returns = np.log1p(market.matrix("returns")[rows, stocks].astype(np.float64))
        traded &= np.isfinite(returns)
        returns[~traded] = 0
        counts = traded.sum(axis=0)
        returns -= traded * returns.sum(axis=0) / np.maximum(counts, 1)
        lengths = np.linalg.norm(returns, axis=0)
        seasoned = (counts >= LEAST_DAYS) & (lengths > 0)
        if (seasoned & members).sum() < 2:
            raise UsageError(
                f"A worldline takes its volatilities from the market's last days, and {market.name} has fewer than "
                f"two stocks with {LEAST_DAYS} returns. Import a longer history."
            )
        volatility = lengths / np.sqrt(np.maximum(counts - 1, 1))
        volatility[~seasoned] = np.median(volatility[seasoned])
        scores = returns * seasoned / np.where(seasoned, lengths, 1)
        series = np.linalg.svd(scores[:, members], full_matrices=False)[0][:, :_COMPONENTS]
        loadings = scores.T @ series
        loadings[~seasoned, 0] = np.median(loadings[seasoned, 0])
        loadings *= np.where(loadings[members].sum(axis=0) < 0, -1, 1)  # A component's sign is the library's whim.
        listed = np.isfinite(close)
        latest = np.maximum.accumulate(np.arange(len(close))[:, None] * listed, axis=0)
        filled = np.take_along_axis(close, np.maximum(latest, listed.argmax(axis=0)), axis=0)
        return cls(stocks, members, np.log(filled), volatility, loadings)

    @property
    def own_share(self) -> Matrix:
        """The share of each stock's variance that it has in common with no other."""
        share: Matrix = np.maximum(1 - (self.loadings**2).sum(axis=1), 0)
        return share

    @property
    def correlation(self) -> float:
        """The mean correlation over all pairs of members."""
        loadings, count = self.loadings[self.members], int(self.members.sum())
        return float(((loadings.sum(axis=0) ** 2).sum() - (loadings**2).sum()) / (count * (count - 1)))

    def covariance_with(self, books: Matrix) -> Matrix:
        """For each row of weights, every stock's covariance with that book."""
        scaled = books * self.volatility
        found: Matrix = (scaled @ self.loadings @ self.loadings.T + scaled * self.own_share) * self.volatility
        return found


def draw_stage(
    market: Market, recent: RecentMarket, stage: Stage, before: Matrix, days: int, random: np.random.Generator
) -> Matrix:
    """A stage's log prices, days by continuing stocks. `before` holds those of the days up to it.

    Raises `UsageError` if an anchor names what the market lacks, or if the anchors contradict one another.
    """
    count, usual = len(recent.stocks), recent.correlation
    shocks = random.standard_normal((days, recent.loadings.shape[1])) @ recent.loadings.T
    shocks += random.standard_normal((days, count)) * np.sqrt(recent.own_share)
    wanted = min(usual * stage.correlation, max(usual, _MOST_CORRELATION))
    if usual > 0 and wanted != usual:  # One more shock: common to all to raise it, and each stock's own to lower it.
        share, width = ((wanted - usual) / (1 - usual), 1) if wanted > usual else (1 - wanted / usual, count)
        shocks = np.sqrt(1 - share) * shocks + np.sqrt(share) * random.standard_normal((days, width))
    volatility = recent.volatility * stage.volatility
    walk = (shocks * volatility - volatility**2 / 2).cumsum(axis=0)
    gap = _gap_to_anchors(market, recent, stage, before, walk[-1])
    path: Matrix = before[-1] + walk + np.arange(1, days + 1)[:, None] / days * gap
    return path


def _gap_to_anchors(market: Market, recent: RecentMarket, stage: Stage, before: Matrix, moves: Matrix) -> Matrix:
    """What each stock's log return over the stage lacks, by Newton's method, since a basket's is not their mean."""
    named = list(_baskets(market, recent, stage))
    baskets = np.array([basket for basket, _ in named], bool).reshape(len(named), len(moves))
    slopes = _factor_books(market, recent, stage, before)
    wanted = np.log1p([*(anchor for _, anchor in named), *stage.factors.values()])
    if not len(wanted):
        return np.zeros(len(moves))
    sizes = baskets.sum(axis=1)
    books = np.vstack([baskets / sizes[:, None], slopes])
    # Where some stocks move against their basket, a drift along the covariance cannot bring it to every level.
    for directions in (recent.covariance_with(books), books):
        gap = np.zeros(len(moves))
        for _ in range(_STEPS):
            ends = moves + gap
            worth = baskets * np.exp(ends)
            missed = wanted - np.append(np.log(worth.sum(axis=1) / sizes), slopes @ ends)
            if np.abs(missed).max() < _PRECISION:
                return gap
            sensitivity = np.vstack([worth / worth.sum(axis=1, keepdims=True), slopes]) @ directions.T
            step = np.linalg.lstsq(sensitivity, missed, rcond=1e-10)[0] @ directions
            gap += step / max(1.0, np.abs(step).max())
    raise UsageError(
        "Its anchors contradict one another, or there are more of them than the market has stocks. Where groups or "
        "symbols cover the whole market, leave out `market` and `factors`."
    )


def _baskets(market: Market, recent: RecentMarket, stage: Stage) -> Iterator[tuple[Mask, float]]:
    """The stocks of each anchored basket, with its return."""
    if stage.market is not None:
        yield recent.members, stage.market
    groups = [name for name, field in market.fields.items() if field.kind == "GROUP"]
    for given, anchors in stage.groups.items():
        group = groups[_place(given, groups, "group")]
        codes = last_values(market.matrix(group)[-RECENT_DAYS:, recent.stocks])
        used = np.unique(codes[recent.members & np.isfinite(codes)]).astype(int).tolist()
        texts = market.contents.record.get("labels", {}).get(group)
        for label, anchor in anchors.items():
            code = used[_place(label, (texts[code] if texts else str(code) for code in used), group)]
            yield recent.members & (codes == code), anchor
    for symbol, anchor in stage.symbols.items():
        place = _place(symbol, (market.symbols[stock] for stock in recent.stocks), "symbol")
        yield np.arange(len(recent.stocks)) == place, anchor


def _place(name: str, known: Iterable[str], what: str) -> int:
    names = [each.lower() for each in known]
    if (wanted := name.strip().lower()) in names:
        return names.index(wanted)
    nearest = "".join(f" Did you mean {each}?" for each in get_close_matches(wanted, names, 1, 0))
    raise UsageError(f"No stock that still trades has the {what} {name}.{nearest}")


def _factor_books(market: Market, recent: RecentMarket, stage: Stage, before: Matrix) -> Matrix:
    """For each anchored factor, the weights that give its slope in a regression of members' log returns on them all."""
    books = np.zeros((len(stage.factors), len(recent.stocks)))
    if not stage.factors:
        return books
    traits = {
        "beta": recent.covariance_with(recent.members[None, :].astype(np.float64))[0],
        "momentum": before[-1] - before[-_MOMENTUM_DAYS - 1 :][0],
        "size": np.log(_sizes(market, recent)),
        "volatility": np.log(recent.volatility),
    }
    exposures = np.array([traits[name][recent.members] for name in stage.factors])
    exposures -= exposures.mean(axis=1, keepdims=True)
    exposures /= np.maximum(exposures.std(axis=1, keepdims=True), 1e-300)
    books[:, recent.members] = np.linalg.pinv(exposures.T)
    return books


def _sizes(market: Market, recent: RecentMarket) -> Matrix:
    """Market caps, or else the money traded. Without either, the calmer stocks stand for the larger."""
    if "cap" in market.fields:
        sizes = last_values(market.matrix("cap")[-RECENT_DAYS:, recent.stocks])
    else:
        sizes = usual_volume(market, recent) * np.exp(recent.log_prices[-1])
    known = sizes > 0
    found: Matrix = np.where(known, sizes, np.median(sizes[known])) if known.sum() > 1 else 1 / recent.volatility
    return found


def usual_volume(market: Market, recent: RecentMarket) -> Matrix:
    """Each stock's mean volume on the recent days that it traded, or NaN."""
    if "volume" not in market.fields:
        return np.full(len(recent.stocks), np.nan)
    volumes = np.ma.masked_invalid(market.matrix("volume")[-RECENT_DAYS:, recent.stocks].astype(np.float64))
    found: Matrix = np.ma.masked_less_equal(volumes, 0).mean(axis=0).filled(np.nan)
    return found
