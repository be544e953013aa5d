import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

# As the command does for itself. Idle threads of BLAS and OpenMP spin, on the core that another worker needs.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
gc.set_threshold(50_000)
# Under xdist, readline has set it to 80, and printouts would wrap otherwise than in a single process.
os.environ.pop("COLUMNS", None)
# Without bytecode, each process that a test starts would compile the source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# Hypothesis would draw on the constants of every module that is loaded, so examples would depend on what ran before.
providers.is_local_module_file = lambda path: False
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")

ORDER = (
    # A default search, for which one worker compiles most kernels.
    "agonalpha/analysis/test_costs",
    # Files that need hardly any, so that the other workers do not compile the same ones meanwhile.
    *("roles/llm", "agonalpha/daemon", "scheduler", "roles/tournament", "sim_adapters/fastexpr"),
    # The other kernels, and then the long files, so that the workers end together.
    *("sim_adapters/local/engine/test_numbers", "sim_adapters/importer", "agonalpha/web", "test_docs"),
    *("agonalpha/cli", "agonalpha/compare", "sim_adapters/local/test_cluster", "roles/proposers", "agonalpha"),
)
"""The files that run first, by how their paths begin."""


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would go by the number of tests in a file.


def pytest_collection_modifyitems(items):
    def place(item):
        return next((at for at, start in enumerate(ORDER) if item.nodeid.startswith(f"tests/{start}")), len(ORDER))

    items.sort(key=place)


@pytest.fixture(scope="session")
def shared():
    """The reference data beside the checkout, which is other people's and so is not part of the project."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("AGONALPHA_NO_SKIPS") else pytest.skip
        stop("the reference data folder is not beside this checkout")
    return folder


@pytest.fixture(scope="session", autouse=True)
def _own_state_folder(tmp_path_factory):
    """No test may read or write the user's real login or caches."""
    os.environ["AGONALPHA_STATE_DIR"] = str(tmp_path_factory.mktemp("state"))
