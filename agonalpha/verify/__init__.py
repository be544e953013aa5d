"""Check that a run is what it says: unchanged, decided by its rules, and within what it declares. It only reads."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from agonalpha.analysis.caveats import has_earlier_method
from agonalpha.analysis.periods import keep_fields
from agonalpha.daemon.setups import read_setups
from agonalpha.store.reader import Reader
from agonalpha.verify.audits import Audits
from agonalpha.verify.consistency import ConsistencyChecks
from agonalpha.verify.files import Listing, check_files
from agonalpha.verify.hashes import check_hashes
from agonalpha.verify.outcome import Outcome
from agonalpha.verify.resimulate import UNREPEATABLE, check_simulations, check_unseen_days, local_simulator


def verify(folder: Path, *, resimulate: bool = False) -> Iterator[Outcome]:
    """Each check's outcome as it comes. The run may be live, or just killed."""
    with closing(Reader(folder).snapshot()) as reader, ExitStack() as exits:
        listing, consistency = Listing.of(folder), ConsistencyChecks(reader)
        checks: dict[str, Callable[[Outcome], None]] = {
            "hashes": partial(check_hashes, reader),
            "files": partial(check_files, reader, listing=listing),
            "scheduler": consistency.scheduler,
        }
        if consistency.journaled:
            checks["audits"] = Audits(reader, exits).check
            checks |= {
                name: getattr(consistency, name) for name in ("library", "portfolio", "budget", "holdout", "models")
            }
        if resimulate and has_earlier_method(reader.meta()):
            checks["simulations"] = lambda outcome: outcome.notes.append(UNREPEATABLE)
        elif resimulate:
            setups = read_setups(reader)
            simulator = keep_fields(local_simulator(setups), reader.meta())
            if "periods" in reader.meta():
                checks["validation"] = partial(check_unseen_days, reader)
            checks["simulations"] = partial(check_simulations, reader, simulator=simulator, setup=setups[-1])
        for name, check in checks.items():
            outcome = Outcome(name)
            with outcome.reading(f"The {name}"):
                check(outcome)
            yield outcome
