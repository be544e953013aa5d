"""Run every cell of a comparison that has not been run, and sum them up."""

import json
import math
import multiprocessing
import os
import signal
import statistics
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from scipy.special import stdtrit

from agonalpha.analysis.holdout import sealed_period
from agonalpha.compare.arms import ABLATIONS, BASELINES, DEFAULT, Arm, identity, own_keys
from agonalpha.compare.baselines import Baseline
from agonalpha.compare.cells import Terms, baseline_cell, opened, search_cell
from agonalpha.store.mirror import is_written, write_once
from agonalpha.store.records import Json
from agonalpha.unseen import now, record_read
from sim_adapters.base_model import digest
from sim_adapters.errors import StopError, UsageError
from sim_adapters.local.method import METHOD

SHARPES = ("sharpe", "net_sharpe", "best_sharpe")
_COUNTS = ("simulations", "members", "nodes", "depth", "root_share")


@dataclass(frozen=True)
class _Cell:
    name: str
    arm: Arm
    seed: int
    terms: Terms
    file: Path

    def run(self) -> "_Cell":
        if isinstance(self.arm, Baseline):
            result = baseline_cell(self.arm, self.terms, self.seed)
        else:
            folder, own = self.file.parents[1] / "runs" / self.file.stem, self.name not in (DEFAULT, *ABLATIONS)
            result = search_cell(own_keys(self.arm), self.terms, self.seed, folder, keep=own)
        write_once(self.file, json.dumps({"seed": self.seed} | result))
        return self

    def result(self) -> Json:
        result: Json = json.loads(self.file.read_bytes())
        return result


def compare(
    arms: Mapping[str, Arm],
    terms: Terms,
    seeds: Sequence[int],
    folder: Path,
    jobs: int = 1,
    tell: Callable[[str], None] = lambda line: None,
) -> Json:
    """Each arm with each seed. Finished cells are kept in `folder`, under a hash of all that they depend on."""
    market = opened(terms.market)
    sealed, universe = sealed_period(market, terms.holdout_start), (terms.universe or market.default_universe).upper()
    market.universe(universe)
    for name, arm in arms.items():
        if not isinstance(arm, Baseline):
            arm.proposer.require_keys()
            arm.reviewer.require_keys()
            if terms.simulations < (least := arm.worst_case):
                raise UsageError(f"One node of {name} may need {least} simulations. Give at least that many.")
            if arm.proposer.paid or arm.reviewer.paid:
                cap = f"${arm.caps.usd:g}" if arm.caps.usd else f"{arm.caps.tokens:,} tokens"
                tell(f"{name} pays for a model: up to {cap} for each of {len(seeds)} searches.")
    record_read(market, {"time": now(), "by": "compare", "first": str(sealed.first), "last": str(sealed.last)})
    resolved = {"market": market.fingerprint, "universe": universe, "holdout_start": sealed.first}
    common = [version("agonalpha"), METHOD, vars(terms) | resolved]

    def file(arm: Arm, seed: int) -> Path:
        key = digest(json.dumps([*common, identity(arm), seed], default=str))[:16]
        return folder.absolute() / "cells" / f"{key}.json"

    cells = [_Cell(name, arm, seed, terms, file(arm, seed)) for seed in seeds for name, arm in arms.items()]
    left = list({cell.file: cell for cell in cells if not is_written(cell.file)}.values())
    tell(f"Comparing on {market.name}: {len(left)} of {len(cells)} searches are still to run.")
    for number, cell in enumerate(_finished(left, jobs), 1):
        sharpe = cell.result()["net_sharpe"]
        tell(f"{number}/{len(left)}  {cell.name}, seed {cell.seed}: hold-out net Sharpe {sharpe:.2f}")
    return {
        "market": market.name,
        "synthetic": market.synthetic,
        "universe": universe,
        "holdout": {"first": str(sealed.first), "last": str(sealed.last), "days": sealed.days},
        "simulations": terms.simulations,
        "cost_bps": terms.cost_bps,
        "seeds": list(seeds),
        **summary({name: [cell.result() for cell in cells if cell.name == name] for name in arms}, terms.budgets),
    }


def _finished(cells: Sequence[_Cell], jobs: int) -> Iterator[_Cell]:
    if min(jobs, len(cells)) <= 1:
        yield from map(_Cell.run, cells)
        return
    others = multiprocessing.active_children()
    with ProcessPoolExecutor(min(jobs, len(cells)), multiprocessing.get_context("spawn"), _follow_parent) as pool:
        try:
            for future in as_completed([pool.submit(cell.run) for cell in cells]):
                yield future.result()
        except BrokenProcessPool:
            raise StopError("A search's process was killed, perhaps for memory. Go on with fewer --jobs.") from None
        except BaseException:
            for process in set(multiprocessing.active_children()) - set(others):
                process.kill()  # a run loses nothing by that
            raise


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end when it does."""

    def wait() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()


def interval(values: Sequence[float]) -> Json:
    """The mean, and the half-width of its 95% t-interval; None of a single value."""
    count = len(values)
    margin = float(stdtrit(count - 1, 0.975)) * statistics.stdev(values) / math.sqrt(count) if count > 1 else None
    return {"mean": round(statistics.fmean(values), 4), "margin": margin and round(margin, 4)}


def summary(results: Mapping[str, Sequence[Json]], budgets: Sequence[int]) -> Json:
    """Means over each arm's cells. All have theirs in the same order, so differences from the first are paired."""
    first = next(iter(results.values()))
    arms: list[Json] = [
        {
            "name": name,
            **{key: interval([cell[key] for cell in cells]) for key in SHARPES},
            "difference": interval(
                [ours["net_sharpe"] - its["net_sharpe"] for ours, its in zip(cells, first, strict=True)]
            ),
            **{key: round(statistics.fmean(c[key] for c in cells), 3) if key in cells[0] else None for key in _COUNTS},
            "curve": [interval(point) for point in zip(*(cell["curve"] for cell in cells), strict=True)],
            "cells": list(cells),
        }
        for name, cells in results.items()
    ]
    best = max(
        (arm for arm in arms if arm["name"] in BASELINES), key=lambda arm: arm["net_sharpe"]["mean"], default=None
    )
    for arm in arms:
        arm["reaches_baseline"] = best and _reaches(arm["curve"], budgets, best["net_sharpe"]["mean"])
    return {"budgets": list(budgets), "best_baseline": best and best["name"], "arms": arms}


def _reaches(curve: Sequence[Json], budgets: Sequence[int], target: float) -> int | None:
    """The budget from which the mean curve stays at or above a figure."""
    return next((budget for i, budget in enumerate(budgets) if all(p["mean"] >= target for p in curve[i:])), None)
