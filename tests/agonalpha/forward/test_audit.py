"""Faults are planted in the loop itself, and the audit must find them from the ledger."""

import numpy as np

from agonalpha import walk_forward
from agonalpha.forward import foresight
from agonalpha.forward.account import Account
from agonalpha.forward.ledger import Ensemble
from tests.agonalpha.forward.conftest import DATES, SEAL


def first_problems(run, **keys):
    audit = walk_forward(run, end=DATES[SEAL + 30], **keys).summary["audit"]
    assert not audit["ok"]
    return [(problem["date"], problem["kind"]) for problem in audit["problems"]]


def on(day, *kinds):
    return [(str(DATES[day].date()), kind) for kind in kinds]


def test_an_empty_library_under_a_declared_ensemble(runs, monkeypatch):
    """The library empties and the book falls back to equal weights, while the records name the old ensemble."""
    screen, first = foresight.ForesightStrategy.screen, []

    def stale(self, library):
        first.append(screen(self, library))
        monkeypatch.setattr(foresight, "LEAST_IC", 1)
        return first[0]

    monkeypatch.setattr(foresight.ForesightStrategy, "screen", stale)
    assert first_problems(runs(), preset="foresight")[:2] == on(SEAL + 8, "empty_library", "undeclared_fallback")


def test_an_ensemble_that_is_traded_but_not_declared(runs, monkeypatch):
    monkeypatch.setattr("agonalpha.forward.portfolios.BlendStrategy.screen", lambda *_: Ensemble())
    assert first_problems(runs())[:1] == on(SEAL - 2, "undeclared_ensemble")


def test_a_holding_that_no_proposal_asked_for(runs, monkeypatch):
    place = Account.place
    days = iter(range(SEAL - 2, 1000))

    def meddling(self, order):
        place(self, np.where(np.arange(len(order)) == 0, np.float32(0.2), order) if next(days) == SEAL + 5 else order)

    monkeypatch.setattr(Account, "place", meddling)
    assert first_problems(runs()) == on(SEAL + 7, "unasked_holding")


def test_an_order_that_is_lost(runs, monkeypatch):
    place = Account.place
    monkeypatch.setattr(Account, "place", lambda self, order: place(self, None))
    assert first_problems(runs())[:1] == on(SEAL, "lost_order")
