"""What most forked processes would otherwise load, each for itself."""

import asyncio
import gc
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.toy import toy_search

for name in (
    *("agonalpha.cli.main", "agonalpha.cli.progress", "agonalpha.construction.fitting", "agonalpha.verify"),
    *("pandas", "pyarrow.parquet", "scipy.special", "pytest", "tests.support.commands"),
):
    import_module(name)
# The grammar, the records' schemas and the database's drivers are built or loaded on first use.
with TemporaryDirectory() as folder:
    asyncio.run(toy_search(Path(folder), tournament={"candidates": 2})).close()
gc.freeze()
