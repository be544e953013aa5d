"""What most forked processes would otherwise load, each for itself."""

import gc
from importlib import import_module

for name in (
    *("agonalpha.cli.main", "agonalpha.daemon.start", "agonalpha.construction.fitting", "agonalpha.verify"),
    *("aiosqlite", "alembic.command", "pandas", "pyarrow.parquet", "sqlalchemy.dialects.sqlite"),
    *("pytest", "tests.support.commands", "tests.support.toy"),
):
    import_module(name)
gc.freeze()
