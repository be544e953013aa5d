"""Discover trading signals with a tree search over proposer-reviewer tournaments.

The names in `__all__` are the whole public API. Each is imported on first use, so `import agonalpha` is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agonalpha.adding import add_field
    from agonalpha.backtest import Backtest, simulate
    from agonalpha.config.model import Config
    from agonalpha.daemon.start import search
    from agonalpha.evaluation import evaluate
    from agonalpha.factor_analysis import TearSheet, analyze
    from agonalpha.forward.positions import positions
    from agonalpha.forward.report import WalkForward, walk_forward
    from agonalpha.forward.stress import StressTest, stress
    from agonalpha.run import Run, open_run
    from agonalpha.worldlines.extension import extend_market
    from roles.artifact import Artifact, Candidate, Finding, Prose, Refusal, Report, Review, Trial, Winner
    from roles.context import Context
    from roles.proposers.base import Brief, Proposal, Proposer
    from roles.reviewers.base import Reviewer
    from sim_adapters.catalogue import Catalogue, Field
    from sim_adapters.errors import AgonAlphaError, PauseError, RepairError, RetryError, StopError, UsageError
    from sim_adapters.fastexpr.operators import BASE_OPERATORS
    from sim_adapters.fastexpr.translation import translate
    from sim_adapters.importer.open import open_market
    from sim_adapters.local.simulator import LocalSimulator
    from sim_adapters.market import Market
    from sim_adapters.protocol import Platform, Simulator
    from sim_adapters.records import Alpha, Check, Metrics, Pnl, Record, Result, Settings, Year

__all__ = [
    "BASE_OPERATORS",
    "AgonAlphaError",
    "Alpha",
    "Artifact",
    "Backtest",
    "Brief",
    "Candidate",
    "Catalogue",
    "Check",
    "Config",
    "Context",
    "Field",
    "Finding",
    "LocalSimulator",
    "Market",
    "Metrics",
    "PauseError",
    "Platform",
    "Pnl",
    "Proposal",
    "Proposer",
    "Prose",
    "Record",
    "Refusal",
    "RepairError",
    "Report",
    "Result",
    "RetryError",
    "Review",
    "Reviewer",
    "Run",
    "Settings",
    "Simulator",
    "StopError",
    "StressTest",
    "TearSheet",
    "Trial",
    "UsageError",
    "WalkForward",
    "Winner",
    "Year",
    "add_field",
    "analyze",
    "evaluate",
    "extend_market",
    "open_market",
    "open_run",
    "positions",
    "search",
    "simulate",
    "stress",
    "translate",
    "walk_forward",
]

_HOMES = {
    "agonalpha.adding": ("add_field",),
    "agonalpha.backtest": ("Backtest", "simulate"),
    "agonalpha.config.model": ("Config",),
    "agonalpha.factor_analysis": ("TearSheet", "analyze"),
    "agonalpha.evaluation": ("evaluate",),
    "agonalpha.forward.positions": ("positions",),
    "agonalpha.forward.report": ("WalkForward", "walk_forward"),
    "agonalpha.forward.stress": ("StressTest", "stress"),
    "agonalpha.worldlines.extension": ("extend_market",),
    "agonalpha.run": ("Run", "open_run"),
    "agonalpha.daemon.start": ("search",),
    "roles.artifact": ("Artifact", "Candidate", "Finding", "Prose", "Refusal", "Report", "Review", "Trial", "Winner"),
    "roles.context": ("Context",),
    "roles.proposers.base": ("Brief", "Proposal", "Proposer"),
    "roles.reviewers.base": ("Reviewer",),
    "sim_adapters.catalogue": ("Catalogue", "Field"),
    "sim_adapters.errors": ("AgonAlphaError", "PauseError", "RepairError", "RetryError", "StopError", "UsageError"),
    "sim_adapters.fastexpr.operators": ("BASE_OPERATORS",),
    "sim_adapters.fastexpr.translation": ("translate",),
    "sim_adapters.importer.open": ("open_market",),
    "sim_adapters.market": ("Market",),
    "sim_adapters.local.simulator": ("LocalSimulator",),
    "sim_adapters.protocol": ("Platform", "Simulator"),
    "sim_adapters.records": ("Alpha", "Check", "Metrics", "Pnl", "Record", "Result", "Settings", "Year"),
}


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'agonalpha' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
