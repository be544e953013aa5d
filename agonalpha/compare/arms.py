"""What can be compared: the search as it is, the baselines, the ablations, and a user's configuration files."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from agonalpha.compare.baselines import Baseline
from agonalpha.compare.cells import Terms
from agonalpha.config.loading import load_config
from agonalpha.config.model import Config
from sim_adapters.errors import UsageError
from sim_adapters.fastexpr.problems import suggest
from sim_adapters.scoring.costs import check_cost

Arm = Baseline | Config

BASELINES = {
    "random": Baseline((0, 1)),
    "genetic": Baseline((0, 2), population=100, fitness="gain"),
}
"""The best settings that `python -m benchmarks.discovery_tuning` found."""

ABLATIONS: dict[str, Mapping[str, Any]] = {
    "paper": {"preset": "paper"},
    "release-rules": {"scheduler": {"rules": "release"}},
    "root-only": {"scheduler": {"policy": "root"}},
    "greedy": {"scheduler": {"policy": "greedy"}},
    "pareto": {"scheduler": {"policy": "pareto"}},
    "no-pending": {"scheduler": {"pending": False}},
    "small-c": {"scheduler": {"c": 2}},
    "one-worker": {"workers": 1},
    "no-halving": {"tournament": {"halving": False}},
    "no-memory": {"memory": False},
    "rank-score": {"tournament": {"rank": "score"}},
    "rank-gain": {"tournament": {"rank": "gain"}},
}
"""Each is the default search, which has ten workers, with one change."""

DEFAULT = "default"
USUAL = (DEFAULT, "paper", *BASELINES)
_OURS = {"run", "seed", "simulator"}


def chosen(names: Sequence[str], files: Sequence[Path], folder: Path) -> dict[str, Arm]:
    """The arms with these names, and then one for each configuration file, named after it."""
    searches = {DEFAULT: {}, **ABLATIONS}
    arms: dict[str, Arm] = {}
    for name in names:
        if name not in searches and name not in BASELINES:
            known = [*searches, *BASELINES]
            raise UsageError(f"There is no arm {name!r}.{suggest(name, known)} The arms are {', '.join(known)}.")
        arms[name] = BASELINES.get(name) or Config.model_validate(searches[name])
    for file in files:
        config = load_config(file, {"run": folder / "runs"})
        if config.simulator.kind != "local":
            raise UsageError(f"{file} searches on {config.simulator.kind}, which keeps no days back to compare on.")
        arms[file.name if file.name not in arms else str(file)] = config
    return arms


def terms_for(arms: Mapping[str, Arm], simulations: int, **flags: Any) -> Terms:
    """What the arms share. Each of the `Terms` is that of a flag, or else the one that the files name, or a default."""
    sections = [arm.simulator.model_dump(exclude_unset=True) for arm in arms.values() if isinstance(arm, Config)]
    terms = {key: flag for key, flag in flags.items() if flag is not None}
    for key in (field.name for field in fields(Terms) if field.name not in terms):
        if len(named := {section.get(key) for section in sections} - {None}) > 1:
            raise UsageError(f"The files differ in simulator.{key}, so their results could not be compared.")
        if named:
            terms[key] = named.pop()
    check_cost(terms.get("cost_bps", 0))
    market, universe, seal = (terms.pop(key, None) for key in ("market", "universe", "holdout_start"))
    return Terms(str(market or "demo"), universe, seal, simulations, **terms)


def own_keys(config: Config) -> dict[str, Any]:
    """The configuration keys that an arm sets itself. The market, the seed and the budget are the comparison's."""
    spending = config.budget.model_dump(include={"usd", "tokens"})
    return config.model_dump(exclude=_OURS, exclude_unset=True) | {"budget": spending}


def identity(arm: Arm) -> object:
    """All that an arm's results depend on, defaults included."""
    if isinstance(arm, Baseline):
        return asdict(arm)
    resolved = [arm.rules.in_force(), arm.tournament_rules.model_dump(), arm.remembers, own_keys(arm)["budget"]]
    texts = [arm.proposer.texts(), arm.reviewer.texts()]
    return [arm.model_dump(mode="json", exclude={*_OURS, "budget"}), resolved, texts]
