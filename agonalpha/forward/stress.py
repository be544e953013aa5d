"""`stress`: the loop on worldlines, to see what a book loses when its signals stop working."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from agonalpha.backtest import frame_of
from agonalpha.charts import svg_file
from agonalpha.config.forward import ForwardSource, load_forward
from agonalpha.forward.loop import Loop, Refits, Watch
from agonalpha.forward.origin import Origin
from agonalpha.forward.saved import STRESS, Curves, SavedReport, overlay, without_journal
from agonalpha.forward.summary import INVENTED, Track, summarise
from agonalpha.store.folder import DEFAULT_RUN
from agonalpha.store.reader import Reader
from agonalpha.store.records import Json
from agonalpha.unseen import now
from agonalpha.worldlines.extension import extend_market
from agonalpha.worldlines.manifest import Manifest
from agonalpha.worldlines.scenarios import NAMES, WorldlineSource, find_worldline
from sim_adapters.base_model import digest
from sim_adapters.errors import UsageError
from sim_adapters.importer.open import MarketSource
from sim_adapters.scoring.metrics import rounded

if TYPE_CHECKING:
    import pandas as pd

_ONCE = 100_000
"""More days between refits than any worldline has."""
_HEADLINES = {"net_returns": min, "total_return": min, "net_sharpe": min, "drawdown": max}
"""The figures that are compared across worldlines, each with the function that picks its worst value."""


@dataclass(frozen=True)
class StressTest:
    """What a run's portfolio did on worldlines. All of it is synthetic.

    Attributes:
        summary: What `stress --json` prints: each worldline's figures beside the reference's, the median and the worst.
    """

    summary: Json
    _tracks: list[dict[str, Track]] = field(repr=False)

    @property
    def table(self) -> "pd.DataFrame":
        """The headline figures of the portfolio and of the reference, a row for each worldline."""
        import pandas as pd

        rows = {
            row["name"]: {key: row[key] for key in _HEADLINES}
            | {f"reference_{key}": row["reference"][key] for key in _HEADLINES}
            for row in self.summary["worldlines"]
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("synthetic worldline")

    def returns(self, worldline: str) -> "pd.DataFrame":
        """Daily returns after costs of the `loop` and the `reference` in the worldline of that name."""
        tracks = self._tracks[[row["name"] for row in self.summary["worldlines"]].index(worldline)]
        return frame_of(np.array([it.net for it in tracks.values()]).T, tracks["loop"].dates, tuple(tracks))

    def chart(self) -> str:
        """An SVG document: the portfolio in all worldlines, and then beside the reference in each."""
        rows, curves = self.summary["worldlines"], [Curves.of(tracks) for tracks in self._tracks]
        together, worst, median = overlay(rows, curves)
        words = f"The portfolio in each. Red: the worst, {worst}. Blue: the median, {median}"
        charts = [(words, together, 220)] * (len(rows) > 1)
        for row, pair in zip(rows, curves, strict=True):
            words = f"portfolio {row['total_return']:+.0%}, reference (dashed) {row['reference']['total_return']:+.0%}"
            charts.append((f"{row['name']} (synthetic): {words}", pair.chart(), 130))
        return svg_file("Return after costs on synthetic worldlines: scenarios, not forecasts", charts)


def stress(
    run: str | PathLike[str] = DEFAULT_RUN,
    config: ForwardSource = None,
    *,
    worldlines: Sequence[WorldlineSource] | str = NAMES,
    seed: int | None = None,
    market: MarketSource = None,
    watch: Watch | None = None,
    **keys: Any,
) -> StressTest:
    """Run the forward loop on invented futures of a run's market. No real day's result is shown, so nothing is opened.

    Unless `refit` is given, the portfolio is refitted once, on the real days, and never on invented ones.

    Args:
        run: A local run's folder.
        config: The loop's settings, as a YAML file or a mapping. Its `start` is not used.
        worldlines: Names of built-in worldlines, or manifests' files. By default all nine.
        seed: Replaces the manifests' own, for other paths between the same anchors.
        market: Where the run's market is, if it has moved, or a longer copy of it.
        watch: Is called with the progress, about twice a second.
        **keys: Settings that override `config`, as for `walk_forward`.

    Returns:
        The figures, as JSON and as a table, and a chart.

    Raises:
        UsageError: A setting or a manifest is wrong.
        StopError: The run has no portfolio, is being served, or does not fit the market.
    """
    settings = load_forward(config, keys)
    if "refit" not in settings.model_fields_set and not settings.nodes:
        settings = settings.model_copy(update={"refit": _ONCE})
    sources = [worldlines] if isinstance(worldlines, str | PathLike) else worldlines or NAMES
    manifests = [find_worldline(it, None if seed is None else seed + place) for place, it in enumerate(sources)]
    rows, tracks, first_refit = [], [], Refits()
    with closing(Reader(Path(run))) as reader:
        origin = Origin(reader, market)
        first = origin.market.shape[0] - 1
        stages = [_stages(manifest, origin.market.dates[-1].item()) for manifest in manifests]  # or refuses, at once
        for manifest in manifests:
            longer = extend_market(origin.market, manifest)
            if longer.shape[0] <= first + origin.lag:
                raise UsageError(f"{manifest.name} ends before a position could earn. Lengthen it.")
            loop = Loop(origin, settings, longer, range(first, longer.shape[0]), watch, first_refit)
            # Only work that is paid for, or slow, is worth a journal.
            is_costly = settings.nodes or settings.asks_models
            loop.run(origin.loop_key(settings, first, digest(manifest.model_dump_json())) if is_costly else None)
            summary, pair = summarise(loop, loop.ledger())
            rows.append({"name": manifest.name, "seed": manifest.seed, **summary})
            tracks.append(pair)
        found = {"synthetic": True, "worldlines": rows, **_across(rows), "caveats": [INVENTED]}
        SavedReport(
            time=now(),
            simulations=reader.simulations(),
            summary=found | {"worldlines": [without_journal(row) for row in rows]},
            curves=[Curves.of(pair) for pair in tracks],
            stages=stages,
        ).save(reader.folder / STRESS)
    return StressTest(found, tracks)


def _across(rows: Sequence[Json]) -> Json:
    """The median and the worst of each headline figure, for the portfolio and for the reference."""

    def median(books: Sequence[Json]) -> Json:
        return {key: rounded(np.median([book[key] for book in books]), 4) for key in _HEADLINES}

    def worst(books: Sequence[Json]) -> Json:
        return {key: choose(book[key] for book in books) for key, choose in _HEADLINES.items()}

    references = [row["reference"] for row in rows]
    return {find.__name__: find(rows) | {"reference": find(references)} for find in (median, worst)}


def _stages(manifest: Manifest, last_day: date) -> list[Json]:
    ends = zip(manifest.ends(last_day), manifest.stages, strict=True)
    return [{"end": str(end), "narrative": stage.narrative, "market": stage.market} for end, stage in ends]
