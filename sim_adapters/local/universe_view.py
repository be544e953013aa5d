"""The part of a market that a simulation may see, made ready for the engine and the book."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from sim_adapters.catalogue import Catalogue
from sim_adapters.errors import RepairError, StopError, UsageError
from sim_adapters.fastexpr import LOCAL_OPERATORS, Call, Expr, FieldRef, parse, rewrite
from sim_adapters.local.engine import Engine
from sim_adapters.local.execution import Exchange
from sim_adapters.local.weights import BY_MARKET, PROFILE_COLUMNS, RAW, Doubles, fill_targets
from sim_adapters.market import Market
from sim_adapters.market.contents import Array, Indexes, Mask, Panel, read_only
from sim_adapters.records import Settings

SUB_UNIVERSES = (1000, 500, 200)
PANELS_AT_WORK = 6
"""What one simulation is expected to hold at once: the engine's intermediate results and the signal."""
_COPIED_AT_WORK = 5
"""The fields that it reads at once, with the returns and the groups."""

_RESCALED = ".rescaled"
"""The name of the factors that rescale prices, and the suffix of a rescaled vector field. No field's name has a dot."""


class _Fields:
    """A market's fields, of which only the latest used stay in memory, and those that rescale its prices."""

    def __init__(self, market: Market, kept: int) -> None:
        self.shape, self._market = market.shape, market
        self.matrix = functools.lru_cache(kept)(self._matrix)
        self.vector = functools.lru_cache(kept // 4)(self._vector)

    def _factors(self) -> Panel:
        """A seeded power of two for each stock, which floating point applies exactly."""
        exponents = np.random.default_rng(0).permutation(self.shape[1]) % 7 - 3
        return np.tile(np.exp2(exponents).astype(np.float32), (self.shape[0], 1))

    def _matrix(self, name: str) -> Panel:
        return read_only(self._factors()) if name == _RESCALED else self._market.afresh().matrix(name)

    def _vector(self, name: str) -> tuple[Indexes, Panel]:
        field = name.removesuffix(_RESCALED)
        offsets, values = self._market.afresh().vector(field)
        if field != name:
            values = values * (self._factors() ** self._market.fields[field].price_power).repeat(np.diff(offsets))
        return offsets, values


class UniverseView:
    """A market's first days and a universe. With pasteurization, stocks that are never members are left out.

    Running simulations may need all of `memory` bytes. Of what one leaves, up to half goes to keeping fields and
    sub-expressions, or the share `keep` of that.
    """

    def __init__(self, market: Market, universe: str, pasteurized: bool, memory: int, keep: float) -> None:
        ever = np.flatnonzero(market.universe(universe).any(axis=0))
        if not len(ever):
            mend = "A stock needs 40 days of prices and volumes to be ranked: use the universe ALL, or a later end."
            if universe == "ALL":
                mend = "None is a member with a close that could be traded at: `data info` has the market's notes."
            raise UsageError(f"No stock is in the universe {universe} up to {market.dates[-1]}. {mend}")
        self.market = market = market.select(ever) if pasteurized and len(ever) < market.shape[1] else market
        self.universe, self.pasteurized, self._memory = universe, pasteurized, memory
        self.catalogue = Catalogue(market.fields, LOCAL_OPERATORS)
        self.members: Mask = market.universe(universe)
        self.sizes = np.count_nonzero(self.members, axis=1)
        self.tiers, self.liquid_share = self._tiers()
        panel = 4 * self.members.size
        # Some of a market's stocks are copied out of its files, where all of them are only mapped.
        reading = (_COPIED_AT_WORK if market.shape[1] < len(market.contents.symbols) else 0) * panel
        working = PANELS_AT_WORK * panel + reading
        if memory < working:
            raise StopError(
                f"A simulation on {market.shape[1]:,} stocks by {market.shape[0]:,} days needs a memory limit of "
                f"{(working >> 20) + 1:,} MB, and it is {memory >> 20:,} MB. Raise it "
                "(simulator.memory_mb, or --memory-mb), or use a smaller universe."
            )
        self.simulations_at_once = max(1, memory // 2 // working)
        spare = int(keep * max(0, min(memory // 2, memory - working - 2 * panel)))
        self.fields = _Fields(market, spare // 2 // panel)
        self._labels = functools.lru_cache(1)(self.fields.matrix)  # Every block of days needs the same groups.
        self.returns = self.fields.matrix("returns") if "returns" in market.fields else _blank(market.shape)
        limits = spare // 2, max(PANELS_AT_WORK * panel, memory - spare // 2 - reading - 2 * panel)
        self._new_engine = functools.partial(Engine, self.fields, self.members if pasteurized else None, *limits)
        self.engine = self._new_engine()
        self._group_counts = {"none": RAW, "market": BY_MARKET}
        self._exchanges: dict[float | None, Exchange] = {}
        self._lock = threading.Lock()

    def _tiers(self) -> tuple[Array, float | None]:
        """Each stock's tier on each day, and the size of the sub-universe as a share, if there is one."""
        size = int(self.sizes.max())
        top = next((top for top in SUB_UNIVERSES if 3 * top <= 2 * size), None)
        tiers = self.members.view(np.uint8)
        if top is None or "volume" not in self.market.fields:
            return read_only(tiers), None
        return read_only(tiers + self.market.universe(f"TOP{top}")), top / size

    def cut_short(self, days: int) -> "UniverseView":
        """A view of the first days alone, with no cache. Where memory is short, this view empties its own."""
        if self.simulations_at_once < 3:
            self.engine = self._new_engine()
            self.fields.matrix.cache_clear()
            self._labels.cache_clear()
        return UniverseView(self.market.head(days), self.universe, self.pasteurized, self._memory, 0)

    def rescale_prices(self, expr: Expr) -> Expr:
        """The expression on other price levels: each stock's prices times its factor, and share counts over it."""

        def rescale(part: Expr) -> Expr:
            if not isinstance(part, FieldRef) or not (field := self.market.fields[part.name]).price_power:
                return part
            if field.kind == "VECTOR":
                return FieldRef(field.name + _RESCALED)
            scaling = parse("x * y" if field.price_power > 0 else "x / y")
            assert isinstance(scaling, Call)
            for _ in range(abs(field.price_power)):
                part = Call(scaling.operator, (part, FieldRef(_RESCALED)), scaling.attributes)
            return part

        return rewrite(expr, rescale)

    def count_groups(self, neutralization: str) -> int:
        """The number of groups of a neutralization, or RAW or BY_MARKET. Raises `RepairError` for an unknown one."""
        name = neutralization.lower()
        if name not in self._group_counts:
            known = ["none", "market", *(field.name for field in self.market.fields.values() if field.kind == "GROUP")]
            if name not in known:
                raise RepairError(
                    f"The market {self.market.name} has no neutralization {neutralization!r}. "
                    f"Use one of {', '.join(dict.fromkeys(known)).upper()}."
                )
            labels = self._labels(name)
            if np.fmin.reduce(labels, axis=None, initial=0) < 0:
                raise StopError(f"The group {name} of the market {self.market.name} is damaged. Import it again.")
            self._group_counts[name] = int(np.fmax.reduce(labels, axis=None, initial=0)) + 1
        return self._group_counts[name]

    @contextmanager
    def signal(self, expr: Expr, settings: Settings, *, cached: bool = True, threads: int = 1) -> Iterator[Panel]:
        """The expression's values after decay, for members and others alike, valid until the block ends."""
        if settings.decay > 1:
            # Counting a missing day as 0 would pull a new member's rank towards the bottom, and so sell it short.
            expr = Call("ts_decay_linear", (expr,), {"lookback": settings.decay, "dense": True})
        handled = settings.nan_handling == "ON"
        with self.engine.evaluate(expr, nan_handling=handled, cached=cached, threads=threads) as signal:
            yield signal

    def exchange(self, price_limit: float | None = None) -> Exchange:
        """Where weights on this view's stocks are traded. It is made on first use."""
        with self._lock:
            if price_limit not in self._exchanges:
                self._exchanges = {price_limit: Exchange(self.market, price_limit, self.returns)}
            return self._exchanges[price_limit]

    def targets(self, signal: Panel, settings: Settings, days: range) -> Panel:
        """The weights that the signal of each of those days calls for, whenever and whether they are traded."""
        weights = np.empty((len(days), signal.shape[1]), np.float32)
        self.fill_targets(signal, settings, days.start, 1, weights, np.empty((len(days), PROFILE_COLUMNS)))
        return weights

    def fill_targets(
        self, signal: Panel, settings: Settings, first: int, sign: int, weights: Panel, profile: Doubles
    ) -> None:
        """Fill `weights` and `profile` from the signal, times `sign`, of the days from `first` on."""
        groups, cap = self.count_groups(settings.neutralization), float(settings.truncation)
        labels = self._labels(settings.neutralization.lower()) if groups > 0 else self.returns
        fill_targets(read_only(signal), self.tiers, labels, groups, cap, first, sign, weights, profile)


def _blank(shape: tuple[int, int]) -> Panel:
    return read_only(np.full(shape, np.nan, np.float32))
