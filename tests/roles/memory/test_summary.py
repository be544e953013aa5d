from types import SimpleNamespace

import pytest

from agonalpha import Alpha, Settings
from roles.memory.memory import Knowledge, Lead
from roles.memory.summary import summarise
from roles.portfolio.admission import Observation


@pytest.mark.parametrize(
    ("sharpe", "shown"), [(1.0, "rank(a)"), (0.0, "rank(a)"), (-1.0, "-rank(a)"), (-0.0, "-rank(a)")]
)
def test_a_member_is_shown_the_better_way_round_even_if_both_ways_lose_after_costs(sharpe, shown):
    alpha = Alpha(expression="rank(a)", settings=Settings(universe="ALL"))
    seen = Observation(source="0001/pass1/slot1", alpha=alpha, sharpe=sharpe, turnover=1.2, t=4)
    stored = Observation.model_validate_json(seen.model_dump_json())
    memory = SimpleNamespace(knowledge=Knowledge(members=[Lead(stored, gain=4)]))
    assert f"\n- {shown} [" in summarise(memory, SimpleNamespace(fields={}), "0002", "0001")
