"""`serve --from`: the alphas that a new run takes over from another, of any format, method or platform.

Only expressions and their settings are taken. They enter the first tournaments, and so are checked and scored anew.
"""

from contextlib import closing
from pathlib import Path

from agonalpha.analysis.listing import OTHERS, listed
from agonalpha.config.model import Config, OwnAlpha
from agonalpha.store.reader import Reader
from agonalpha.store.records import Inheritance, MarketRead, RunMeta
from agonalpha.unseen import now
from roles.artifact import CHOSEN_SETTINGS
from sim_adapters.errors import StopError, UsageError


def inherit(config: Config, stored: RunMeta) -> Inheritance | None:
    """What a new run takes from `config.from_run`. None at a resume, which has stored it and needs no other run."""
    source = config.from_run
    if not source or str(source) == stored.get("inherited", {}).get("run"):
        return None
    if stored:
        raise UsageError(f"--from begins a new run, and {config.run} exists already. Name a new folder with --run.")
    with closing(Reader(source)) as reader:
        meta, alphas = reader.meta(), _alphas_of(reader)
    if not alphas:
        raise StopError(f"{source} has no alpha to go on from. Leave out --from.")
    candidates = [alpha.candidate("An alpha of an earlier run.").model_dump() for alpha in alphas]
    # As many lineages as the alphas need, or half of those that begin at once, which leaves the rest for new ideas.
    needed = -(-len(alphas) // config.tournament_rules.passes[0])
    count = max(needed, min(len(alphas), -(-min(config.workers, config.caps.nodes or config.workers) // 2)))
    lineages = [candidates[first::count] for first in range(count)]
    return {"run": str(source), "lineages": lineages, "reads": _days_seen(meta, source)}


def _alphas_of(reader: Reader) -> list[OwnAlpha]:
    """The portfolio's members, the library and the best others. A run that was made from a log has no settings."""
    rows = [*map(dict, reader.meta().get("portfolio", [])), *listed(reader)]
    found = [OwnAlpha(expression=it["expression"], **{k: it["settings"][k] for k in CHOSEN_SETTINGS}) for it in rows]
    if not found:
        best = sorted((it for it in reader.outline() if it.verdict != "fabricated"), key=lambda it: -(it.score or 0))
        found = [OwnAlpha(expression=row.expression) for row in best if row.expression][:OTHERS]
    return list(dict.fromkeys(found))


def _days_seen(meta: RunMeta, source: Path) -> list[MarketRead]:
    """The days that the earlier run's alphas were chosen on. They may reach into the new run's unseen days."""
    reads = list(meta.get("reads", []))
    if (platform := meta.get("platform")) and (first := platform["start_date"]) and (last := platform["end_date"]):
        reads.append({"time": now(), "by": "serve", "first": first, "last": last, "run": str(source)})
    for opening in meta.get("openings", [])[:1]:
        reads.append({"time": opening["time"], "by": "holdout", "first": meta["periods"]["seal"], "last": "9999-12-31"})
    return reads
