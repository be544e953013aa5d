"""What every report of a run must say of its unseen days."""

from agonalpha.results import Disclosure
from agonalpha.store.reader import Reader


def disclosure(reader: Reader) -> Disclosure:
    """When the hold-out was opened, and the caveat of a run that has gone on since."""
    openings = reader.meta().get("openings", [])
    since = reader.simulations() - openings[0]["simulations"] if openings else 0
    caveat = since and (
        f"This run was continued for {since:,} simulations after its hold-out was opened on "
        f"{openings[0]['time'][:10]}, so the hold-out is no longer an untouched test of it."
    )
    return {"holdout": {"openings": openings, "continued": bool(since)}, "caveats": [caveat] if caveat else []}
