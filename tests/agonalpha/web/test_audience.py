"""How long a dashboard outlives its search, on a clock that only sleeping moves."""

import pytest

from agonalpha.web import audience as module
from agonalpha.web.audience import LONGEST_WAIT, PAUSE, RETURN_TIME, SILENCE, Audience


class Clock:
    def __init__(self):
        self.now, self.plan = 100.0, {}

    def monotonic(self):
        return self.now

    def sleep(self, _):
        self.now += 1
        self.plan.get(self.now - 100, lambda: None)()


@pytest.fixture
def waited(monkeypatch):
    """The seconds of a wait for pages that have asked just before it, while `plan` says what they ask during it."""

    def wait(pages, plan, connected=True):
        def ask(page, shows=None):
            audience.notice_request()
            if page is None:  # it has no token
                return
            with audience.serving(page):
                if shows:
                    audience.confirm(page, *{"end": [clock.now], "earlier": [99], "closed": []}[shows])

        monkeypatch.setattr(module, "time", clock := Clock())
        audience = Audience()
        for page in pages:
            ask(page, "earlier")
        clock.plan = {second: lambda asked=asked: ask(*asked) for second, asked in plan.items()}
        audience.wait_until_current(lambda: connected)
        return clock.now - 100

    return wait


def test_it_waits_for_the_slowest_page_and_for_one_whose_first_request_is_still_on_its_way(waited):
    assert waited("ab", {1: ("a", "end"), 20: ("b",), 40: ("b", "end")}) == 40
    assert waited("", {10: ("a",), 12: ("a", "end")}) == 12


def test_a_request_without_the_token_neither_ends_the_wait_for_a_page_nor_lengthens_it(waited):
    assert waited("", {1: (None,), 2: ("a",), 9: ("a", "end")}) == 9
    assert waited("", dict.fromkeys(range(100), (None,))) == 1 + RETURN_TIME


def test_time_in_which_the_process_was_held_up_is_not_taken_for_a_browser_that_has_gone(monkeypatch):
    monkeypatch.setattr(module, "time", clock := Clock())
    audience = Audience()
    clock.plan = {1: lambda: setattr(clock, "now", 110), 20: audience.notice_request}
    audience.wait_until_current(lambda: clock.now != 110)  # the server has just started, and accepted nobody yet
    assert clock.now == 120 + RETURN_TIME


def test_it_does_not_wait_for_a_page_that_was_closed_or_a_browser_that_has_gone(waited):
    assert waited("ab", {1: ("a", "closed"), 2: ("a", "earlier"), 3: ("b", "end")}) == 3
    assert waited("a", {}, connected=False) == PAUSE + 1
    assert (waited([""], {}), waited("a", {})) == (PAUSE, SILENCE)
    assert waited("a", dict.fromkeys(range(100), ("a",))) == LONGEST_WAIT
