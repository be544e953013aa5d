import subprocess
import sys

import agonalpha
from tests.support.commands import ROOT

PUBLIC = """
    BASE_OPERATORS AgonAlphaError Alpha Artifact Backtest Brief Candidate Catalogue Check Config Context Field Finding
    LocalSimulator Market Metrics PauseError Platform Pnl Proposal Proposer Prose Record Refusal RepairError Report
    Result RetryError Review Reviewer Run Settings Simulator StopError StressTest TearSheet Trial UsageError
    WalkForward Winner Year add_field analyze evaluate extend_market open_market open_run positions search simulate
    stress translate walk_forward
"""


def test_every_public_name_is_there_and_documented():
    assert agonalpha.__all__ == PUBLIC.split()
    assert sorted(agonalpha.__all__) == sorted(name for names in agonalpha._HOMES.values() for name in names)
    text = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    for name in agonalpha.__all__:
        assert getattr(agonalpha, name) is not None
        assert f"`{name}" in text or f"agonalpha.{name}" in text


def test_importing_the_package_and_the_command_loads_nothing_heavy():
    heavy = "numpy", "numba", "pandas", "sqlalchemy", "fastapi", "pydantic_ai", "httpx"
    code = f"import sys, agonalpha, agonalpha.cli.main; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], encoding="utf-8").strip() == "[]"
