import pytest

from roles.proposers.builtin.bar_statistics import bar_statistics_of
from roles.proposers.builtin.search_space import search_space_of
from roles.proposers.builtin.signs import divides_safely
from sim_adapters.fastexpr import canonical_text, parse
from tests.roles.proposers.arena import ANONYMOUS, BARS, lineage, platform


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("rank(abs(ts_delay(returns, 20)) / returns)", False),
        ("eps / ts_mean(eps, 250)", False),
        ("inverse(close - open)", False),
        ("eps / ts_mean(abs(eps), 250)", True),
        ("(close - low) / (high - low)", True),
        ("returns / ts_std_dev(returns, 20) / ts_mean(close * volume, 5)", True),
    ],
)
def test_a_denominator_must_keep_its_sign(text, safe):
    assert divides_safely(parse(text)) is safe


async def test_the_proposer_never_divides_by_what_crosses_zero():
    trials = [trial for artifact in await lineage(platform(BARS + ANONYMOUS), 4) for trial in artifact.report.trials]
    assert all(divides_safely(parse(trial.candidate.expression)) for trial in trials)


def test_every_statistic_of_the_bars_is_sound_and_reads_back():
    space = search_space_of(platform(BARS).catalogue, True)
    statistics = bar_statistics_of(space)
    for statistic in statistics.screens(0)[::23]:
        core = parse(canonical_text(statistics.core(statistic)))
        assert space.allows(core) and divides_safely(core)
        found = statistics.read(core)
        assert (found.form, set(found.measures), found.days) == (
            statistic.form,
            set(statistic.measures),
            statistic.days,
        )
