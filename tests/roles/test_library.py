import numpy as np

from roles.library import Library, LibraryEntry
from sim_adapters.records import Pnl
from sim_adapters.scoring.correlation import correlation

DATES = np.busday_offset("2020-01-01", np.arange(300))
COMMON, *OWN = np.random.default_rng(0).normal(0, 1e4, (12, len(DATES))).astype(np.float32)


def test_an_overlap_is_decided_by_the_last_digit_of_the_correlation():
    pnl = Pnl(DATES, COMMON)
    for place, own in enumerate(OWN):
        days = slice(place % 2, None)  # every other member has dates of its own
        member = Pnl(DATES[days], (COMMON + own)[days])
        library, exact = Library([LibraryEntry("known", member)]), correlation(pnl, member)
        assert library.overlap(pnl, exact) is None
        assert library.overlap(pnl, exact - 0.0001) == f"correlates {exact:.2f} with known in the library"


def test_an_earlier_library_has_the_members_of_its_time():
    library = Library([LibraryEntry("first", Pnl(DATES, COMMON), 1.0), LibraryEntry("other", Pnl(DATES, OWN[0]), 1.0)])
    before = library.as_it_was(2)
    library.add(LibraryEntry("better", Pnl(DATES, COMMON + OWN[1] / 10), 2.0, replaces="first"))
    for whole in (library, Library(library.history)):
        assert [[member.name for member in whole.as_it_was(size)] for size in range(4)] == [
            [],
            ["first"],
            ["first", "other"],
            ["other", "better"],
        ]
    assert [each.outdone_by(Pnl(DATES, COMMON), 0.85, 3.0) for each in (before, library)] == ["first", "better"]
