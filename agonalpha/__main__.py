"""`python -m agonalpha`."""

import sys
from pathlib import Path

# Python puts the working directory first, where a user's own scheduler.py would hide ours.
if sys.path and Path(sys.path[0]) == Path.cwd() != Path(__file__).parents[1]:
    del sys.path[0]

from agonalpha.cli.main import main

main()
