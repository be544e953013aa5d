"""Which ideas the built-in proposer adds up on BRAIN."""

from roles.proposers.builtin.sums import Idea, sums


def names(trials, **ts):
    ideas = [Idea(name, None, t / 1.7, t, min(t / 5, 1)) for name, t in ts.items()]
    return {"".join(sorted(idea.name for idea in each.ideas)) for each in sums(ideas, 1.25, trials)}


def test_a_doubtful_idea_is_only_paired_with_the_strongest_and_more_trials_raise_the_bar():
    ts = {"a": 5, "b": 4, "c": 3, "x": 2.5, "y": 2.4}
    assert names(600, **ts) == {"ab", "ac", "bc", "abc", "ax", "bx", "ay", "by"}
    assert names(5000, **ts) == {"ab", "ac", "bc", "ax", "bx", "ay", "by"}
    assert names(600, x=2.5, y=2.4) == names(0) == set()
