"""The nine built-in worldlines, and finding a worldline by its name or its file.

Their courses and the lengths of their stages follow FORESIGHT-9. Every magnitude is our own: they are scenarios, and
not forecasts.
"""

from os import PathLike
from pathlib import Path

from agonalpha.config.loading import load_file
from agonalpha.worldlines.manifest import Factor, Manifest, Stage
from sim_adapters.errors import UsageError

WorldlineSource = Manifest | str | PathLike[str]

_Row = tuple[float, float, float, float, float, dict[Factor, float], str]
"""Years, the market's return, volatility, correlation, volume, the factors' returns, and the narrative."""

_STAGES: dict[str, tuple[_Row, ...]] = {
    "conflict": (
        (1.5, -0.08, 1.2, 1.1, 1.0, {"volatility": -0.03}, "Tension between great powers rises step by step."),
        (1.9, -0.32, 2.4, 1.8, 1.6, {"momentum": -0.06, "size": 0.04}, "A short war breaks out."),
        (3.5, -0.10, 1.5, 1.3, 0.7, {"size": 0.05}, "Sanctions cut trade and capital flows."),
        (5.5, 0.30, 1.1, 1.0, 0.9, {"momentum": -0.05}, "Supply chains are rebuilt around the sanctions."),
        (9.5, 0.35, 0.9, 0.9, 1.0, {}, "A new balance of power holds."),
    ),
    "technology-split": (
        (1.5, 0.05, 1.1, 0.9, 1.1, {"momentum": 0.04}, "Export controls widen to whole technologies."),
        (3.5, -0.22, 1.5, 1.0, 0.9, {"size": -0.08}, "Networks and standards divide into two blocs."),
        (5.5, -0.05, 1.3, 0.7, 0.7, {"volatility": -0.06}, "Payments divide too, and foreign investors leave."),
        (9.5, 0.30, 1.0, 0.7, 0.8, {"size": -0.04}, "Each bloc grows on its own, more slowly."),
    ),
    "nuclear-escalation": (
        (1.5, -0.12, 1.3, 1.2, 1.0, {"volatility": -0.04}, "A nuclear test ends years of restraint."),
        (2.0, -0.35, 2.5, 1.9, 1.5, {"size": 0.05}, "A regional war begins."),
        (3.5, -0.40, 2.8, 2.0, 0.5, {"volatility": -0.10}, "Deterrence fails, and markets barely function."),
        (5.5, 0.45, 1.7, 1.4, 0.7, {"momentum": -0.15}, "A ceasefire holds, and rebuilding starts."),
        (9.5, 0.60, 1.1, 1.0, 0.9, {}, "Rebuilding carries a long recovery."),
    ),
    "sovereign-debt": (
        (1.5, -0.06, 1.1, 1.1, 1.0, {"beta": -0.03}, "Bond auctions show strain, and yields climb."),
        (3.5, -0.48, 2.0, 1.7, 1.3, {"size": 0.08}, "A large government cannot refinance, and markets crash."),
        (5.5, -0.05, 1.4, 1.3, 0.7, {"volatility": -0.06}, "Debts are inflated away while growth stalls."),
        (9.5, 0.70, 1.0, 1.0, 0.9, {"momentum": -0.08}, "Budgets and banks are repaired."),
    ),
    "currency-disorder": (
        (1.5, 0.02, 1.1, 1.0, 1.0, {"size": 0.03}, "Reserves drain as a currency peg is defended."),
        (3.5, -0.38, 1.9, 1.6, 1.2, {"size": 0.10}, "A devaluation spreads through the region."),
        (5.5, 0.20, 1.4, 1.2, 0.6, {"momentum": -0.08}, "Capital controls bring an uneasy calm."),
        (9.5, 0.45, 1.0, 1.0, 0.9, {}, "Currencies float, and capital returns."),
    ),
    "inflation": (
        (1.5, 0.06, 1.1, 1.0, 1.1, {"momentum": -0.05}, "Inflation returns, and is called temporary."),
        (3.5, -0.30, 1.6, 1.4, 1.0, {"volatility": -0.08}, "Central banks lose their credibility."),
        (5.5, -0.12, 1.4, 1.3, 0.8, {"beta": -0.04}, "Prices keep rising while output stagnates."),
        (9.5, 0.25, 1.1, 1.1, 0.8, {}, "High interest rates slowly wear inflation down."),
    ),
    "financial-fragility": (
        (1.5, 0.35, 0.7, 0.7, 1.4, {"momentum": 0.10}, "Calm markets draw borrowed money into the same trades."),
        (3.0, -0.50, 2.4, 1.9, 1.8, {"momentum": -0.15, "volatility": 0.05}, "A run forces everyone out at once."),
        (4.5, 0.25, 1.5, 1.4, 0.6, {"volatility": 0.08}, "Rescues stop the run, and the worst stocks rebound."),
        (6.5, 0.08, 1.0, 1.0, 0.6, {"size": 0.04}, "New rules limit borrowing and trading."),
        (9.5, 0.28, 0.8, 0.9, 0.8, {}, "A smaller financial system grows steadily."),
    ),
    "energy": (
        (1.5, -0.15, 1.4, 1.2, 1.2, {"momentum": 0.05}, "A blockade closes a main route for oil and gas."),
        (3.5, -0.36, 1.9, 1.5, 1.0, {"size": 0.06}, "Industry collapses where fuel is rationed."),
        (5.5, 0.15, 1.4, 1.0, 0.8, {"momentum": -0.10}, "Firms are restructured or closed."),
        (7.5, 0.30, 1.1, 0.9, 1.0, {"volatility": 0.04}, "Investment pours into new supply."),
        (9.5, 0.18, 0.9, 0.9, 1.0, {}, "Energy is cheap again."),
    ),
    "pandemic-automation": (
        (1.5, 0.22, 0.8, 0.8, 1.1, {"momentum": 0.05}, "Automation lifts growth."),
        (3.5, -0.34, 2.2, 1.8, 1.6, {"beta": -0.05}, "A new disease shuts whole economies."),
        (5.5, -0.08, 1.4, 1.3, 0.9, {"size": 0.08}, "A long recession follows, and jobs do not return."),
        (7.5, 0.55, 1.2, 0.9, 1.3, {"momentum": -0.10}, "Firms that automated lead a recovery."),
        (9.5, 0.50, 1.2, 0.7, 1.5, {"momentum": 0.10}, "The recovery becomes a boom."),
    ),
}
_KEYS = ("years", "market", "volatility", "correlation", "volume", "factors", "narrative")

NAMES = tuple(_STAGES)


def find_worldline(source: WorldlineSource, seed: int | None = None) -> Manifest:
    """A built-in worldline by its name, or the manifest in a YAML file. `seed` replaces its own."""
    if isinstance(source, Manifest):
        manifest = source
    elif (name := "-".join(str(source).lower().replace("_", " ").split())) in _STAGES:
        stages = tuple(Stage.model_validate(dict(zip(_KEYS, row, strict=True))) for row in _STAGES[name])
        manifest = Manifest(name=name, seed=NAMES.index(name) + 1, stages=stages)
    elif (path := Path(source).expanduser()).exists():
        manifest = load_file(path, Manifest, "manifest", {"name": path.stem[:60]})
    else:
        raise UsageError(f"There is no worldline {source}. Name a manifest's file, or one of {', '.join(NAMES)}.")
    if seed is not None and seed < 0:
        raise UsageError(f"A seed is 0 or more, not {seed}.")
    return manifest if seed is None else manifest.model_copy(update={"seed": seed})
