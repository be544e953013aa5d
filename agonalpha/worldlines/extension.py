"""A market continued along a worldline: its stored days as they are, and then invented ones."""

from collections.abc import Callable
from dataclasses import replace
from datetime import date
from functools import cache
from os import PathLike
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from agonalpha.construction.risk import Matrix
from agonalpha.worldlines.manifest import Manifest
from agonalpha.worldlines.prices import LEAST_DAYS, RECENT_DAYS, RecentMarket, draw_stage, usual_volume
from agonalpha.worldlines.scenarios import WorldlineSource, find_worldline
from sim_adapters.base_model import digest
from sim_adapters.errors import UsageError
from sim_adapters.importer.destination import store_market
from sim_adapters.importer.open import MarketSource, open_market
from sim_adapters.market import Market, derived
from sim_adapters.market.contents import (
    FIRST_DAY,
    FLAGS,
    NO_TRADE,
    RANK,
    WORLDLINE,
    Array,
    Contents,
    Dates,
    Mask,
    Panel,
    counts_of,
    offsets_of,
    tally,
)
from sim_adapters.market.periods import days_before

DISCLOSED_AFTER = 20
"""Trading days of a stage that pass before a model is told its narrative."""
MOST_CELLS = 200_000_000
_OVERNIGHT = 0.2
"""The share of a day's variance that falls before the open."""
_VOLUME_NOISE, _VOLUME_MEMORY = 0.4, 0.8
_PRICE_RANGE = 30
"""The log prices that float32 holds with room for sums and products."""


def extend_market(
    market: MarketSource,
    worldline: WorldlineSource,
    *,
    seed: int | None = None,
    out: str | PathLike[str] | None = None,
) -> Market:
    """Continue a market from its last day along an invented future. The market itself is not changed.

    Args:
        market: Whatever `open_market` takes.
        worldline: The name of a built-in worldline, such as `inflation`, or a manifest's YAML file.
        seed: Replaces the manifest's, for other paths between the same anchors.
        out: A new or empty folder to store the result in. By default it stays in memory.

    Returns:
        The longer market, which is labelled synthetic.

    Raises:
        UsageError: The manifest is wrong or does not fit the market, or `out` is in use.
    """
    manifest, opened = find_worldline(worldline, seed), open_market(market)
    if WORLDLINE in opened.contents.record:
        raise UsageError(f"{opened.name} ends in a worldline already. Extend the market that it was made from.")
    base = Market(opened.contents, opened.shape[0])
    with threadpool_limits(1, "blas"):  # More threads could change the last digit.
        contents = _Extension(base, manifest).contents()
    if out is None:
        return Market(contents)
    names = [FIRST_DAY, RANK, FLAGS, *contents.fields, *map(counts_of, contents.fields)]
    names += [offsets_of(name) for name, field in contents.fields.items() if field.kind == "VECTOR"]
    store_market(contents, names, Path(out).expanduser(), digest(manifest.model_dump_json())[:12])
    return open_market(Path(out))


def first_invented_day(market: Market) -> int:
    """The row at which a market's worldline begins, or its length if it has none."""
    worldline = market.contents.record.get(WORLDLINE)
    return days_before(market.dates, date.fromisoformat(worldline["starts"][0])) if worldline else market.shape[0]


def disclosed_narratives(market: Market, day: int) -> list[str]:
    """The narratives of the stages whose prices have begun to show by that day, the earliest first."""
    if not (worldline := market.contents.record.get(WORLDLINE)):
        return []
    shown = np.array(worldline["starts"], "datetime64[D]") <= market.dates[max(day - DISCLOSED_AFTER, 0)]
    stages = Manifest.model_validate(worldline["manifest"]).stages
    return [stage.narrative for stage in stages[: shown.sum()] if stage.narrative]


class _Extension:
    """Draws a worldline's bars. Each array is joined to the market's own when it is first read."""

    def __init__(self, base: Market, manifest: Manifest) -> None:
        self._base, self._manifest, self._recent = base, manifest, RecentMarket.of(base)
        ends = np.array(manifest.ends(base.dates[-1].item()), "datetime64[D]")
        self._dates = _trading_days(base.dates, ends[-1])
        self._lengths = np.diff(self._dates.searchsorted(ends, side="right"), prepend=0)
        if not self._lengths.all():
            raise UsageError(f"Stage {self._lengths.argmin() + 1} of {manifest.name} has no trading day. Lengthen it.")
        if len(self._dates) * base.shape[1] > MOST_CELLS:
            raise UsageError(f"{manifest.name} would add over {MOST_CELLS:,} stock-days to {base.name}. Shorten it.")
        self._random = np.random.default_rng(manifest.seed)
        self._drawn = self._bars(self._log_prices())
        self._listed: Mask = np.isfinite(self._widened(self._drawn["close"]))

    def contents(self) -> Contents:
        """The whole longer market."""
        base, name, first = self._base, self._manifest.name, self._dates[0].item()
        starts = self._dates[self._lengths.cumsum() - self._lengths].astype(str).tolist()
        record = {key: value for key, value in base.contents.record.items() if key in ("labels", "sources")}
        record["findings"] = {"added": base.added}  # A run that began before those fields goes on without them.
        note = f"From {first} on, every price is invented, along the worldline {name}. It is no forecast."
        return replace(
            base.contents,
            name=f"{base.name.removesuffix(' (synthetic)')} + {name} (synthetic)",
            dates=np.concatenate([base.dates, self._dates]),
            holdout_start=min(base.holdout_start, first),
            fields={name: base.contents.fields[name] for name in base.fields},
            load=cache(self._array),
            synthetic=True,
            notes=(note, *base.notes),
            record=record | {WORLDLINE: {"manifest": self._manifest.model_dump(mode="json"), "starts": starts}},
            has_flags=True,
        )

    def _log_prices(self) -> Matrix:
        """The logarithms of the continuing stocks' closes: the last stored one, and then the invented ones."""
        path = self._recent.log_prices
        for number, (stage, days) in enumerate(zip(self._manifest.stages, self._lengths.tolist(), strict=True), 1):
            try:
                path = np.vstack([path, draw_stage(self._base, self._recent, stage, path, days, self._random)])
                if np.abs(path[-days:]).max() > _PRICE_RANGE:
                    raise UsageError("Its prices leave the range that a market can hold. Lower the volatility.")
            except UsageError as error:
                raise UsageError(f"Stage {number} of {self._manifest.name} cannot be drawn. {error}") from None
        return path[-len(self._dates) - 1 :]

    def _bars(self, path: Matrix) -> dict[str, Panel]:
        """The fields that move with prices. The open, the high and the low are those of a walk between two closes."""
        random, stages, close, moves = self._random, self._manifest.stages, path[1:], np.diff(path, axis=0)

        def by_day(values: list[float]) -> Matrix:
            return np.repeat(values, self._lengths)[:, None]

        def noise(draw: Callable[..., Panel]) -> Panel:
            return draw(close.shape, np.float32)

        variance = (by_day([stage.volatility for stage in stages]) * self._recent.volatility) ** 2
        session = (1 - _OVERNIGHT) * moves
        session += np.sqrt(_OVERNIGHT * (1 - _OVERNIGHT) * variance) * noise(random.standard_normal)
        logs = {"close": close, "open": close - session}
        for name, side in (("high", 1), ("low", -1)):
            reach = np.sqrt(session**2 + 2 * (1 - _OVERNIGHT) * variance * noise(random.standard_exponential))
            logs[name] = close + (side * reach - session) / 2
        logs["vwap"] = sum(logs.values(), np.zeros(1)) / 4
        bars = {name: np.exp(values).astype(np.float32) for name, values in logs.items()}
        wander = noise(random.standard_normal)
        for day in range(1, len(wander)):
            wander[day] = _VOLUME_MEMORY * wander[day - 1] + (1 - _VOLUME_MEMORY**2) ** 0.5 * wander[day]
        activity = by_day([stage.volume for stage in stages]) * np.exp(_VOLUME_NOISE * wander - _VOLUME_NOISE**2 / 2)
        bars["volume"] = (usual_volume(self._base, self._recent) * activity).astype(np.float32)
        return bars

    def _array(self, name: str) -> Array:
        base, days = self._base, self._base.shape[0]
        field = name.partition(".")[0]
        if name == FIRST_DAY:
            first = base.contents.load(FIRST_DAY)
            return np.where(first < days, first, days + len(self._dates))
        if name == FLAGS:
            return np.vstack([base.trading_flags(), ~self._listed * np.uint8(NO_TRADE)])
        if name == RANK:
            return np.vstack([base.contents.load(RANK)[:days], self._ranks()])
        is_vector = base.fields[field].kind == "VECTOR"
        if name == counts_of(field):
            present = ~self._listed if is_vector else self._present(field)
            return np.append(base.contents.load(name)[:days], tally(field, present, self._listed)[1])
        if is_vector:  # It has no values on the new days.
            offsets, values = base.vector(field)
            return values if name == field else np.pad(offsets, (0, self._listed.size), "edge")
        return np.vstack([base.contents.load(name)[:days], self._new_rows(name)])

    def _present(self, name: str) -> Mask:
        """Which stocks have a value on the new days, which is the same on each."""
        if name == "returns":
            return self._listed
        drawn = self._drawn.get("volume" if name == "adv20" else name)
        return np.isfinite(self._widened(self._last(name)[None] if drawn is None else drawn[:1]))

    def _new_rows(self, name: str) -> Panel:
        drawn, before = self._drawn, np.exp(self._recent.log_prices[-1:]).astype(np.float32)
        if name in drawn:
            return self._widened(drawn[name])
        if name == "returns":
            return self._widened(derived.daily_returns(np.vstack([before, drawn["close"]]))[1:])
        if name == "adv20" and "volume" in self._base.fields:
            volume = self._with_history("volume", derived.ADV_DAYS)
            return derived.average_volume(volume, np.isfinite(volume))[-len(self._dates) :]
        held = self._last(name)
        if name == "cap":
            return self._widened(held * drawn["close"] / before)
        if name == "amount" and "volume" in self._base.fields:
            amount, close, volume = (self._latest(each) for each in (name, "close", "volume"))
            unit = derived.last_values(amount / np.where(volume > 0, close * volume, np.nan))
            return self._widened(unit * drawn["close"] * drawn["volume"])
        return self._widened(np.broadcast_to(held, drawn["close"].shape))

    def _ranks(self) -> Array:
        traded, eligible = None, np.zeros(self._base.shape[1], bool)
        if "volume" in self._base.fields:
            close, volume = (self._with_history(name, derived.LIQUIDITY_DAYS) for name in ("close", "volume"))
            traded = close * volume
        eligible[self._recent.stocks] = self._recent.members
        shape = self._listed.shape if traded is None else traded.shape
        return derived.universe_ranks(traded, np.broadcast_to(eligible, shape))[-len(self._dates) :]

    def _latest(self, name: str, days: int = RECENT_DAYS) -> Panel:
        return self._base.contents.load(name)[: self._base.shape[0]][-days:, self._recent.stocks]

    def _last(self, name: str) -> Matrix:
        return derived.last_values(self._latest(name, LEAST_DAYS))

    def _with_history(self, name: str, days: int) -> Panel:
        return np.vstack([self._base.matrix(name)[-days:], self._new_rows(name)])

    def _widened(self, values: Array) -> Panel:
        """The continuing stocks' values, with NaN for the market's other stocks."""
        panel = np.full((len(values), self._base.shape[1]), np.nan, np.float32)
        panel[:, self._recent.stocks] = values
        return panel


def _trading_days(dates: Dates, end: np.datetime64) -> Dates:
    """The days after the last up to `end`, on the days of the week on which the market usually trades."""
    calendar = np.arange(dates[-1] + np.timedelta64(1, "D"), end + np.timedelta64(1, "D"))
    counts = np.bincount(dates[-RECENT_DAYS:].astype(np.int64) % 7, minlength=7)
    days: Dates = calendar[(2 * counts > counts.max())[calendar.astype(np.int64) % 7]]
    return days
