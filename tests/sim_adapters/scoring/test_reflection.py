from sim_adapters.records import Alpha, Check, Metrics, Record, Result, Settings
from sim_adapters.scoring.reflection import reflect


def test_a_platforms_record_is_reflected_by_its_own_limits():
    figures = {"pnl": -5_000_000, "bookSize": 20_000_000, "longCount": 900, "shortCount": 1100, "turnover": 0.125}
    record = Record(
        id="abc",
        alpha=Alpha(expression="-rank(some_field)", settings=Settings()),
        score=-1.55,
        grade="INFERIOR",
        metrics=Metrics(**figures, returns=-0.125, drawdown=0.6, margin=-0.002, sharpe=-1.55, fitness=-1.55),
        checks=(
            Check(name="LOW_SHARPE", result="FAIL", limit=1.58, value=-1.55),
            Check(name="LOW_FITNESS", result="FAIL", limit=1.0, value=-1.55),
            Check(name="HIGH_TURNOVER", result="PASS", limit=0.4, value=0.125),
            Check(name="LOW_SUB_UNIVERSE_SHARPE", result="PASS", limit=-0.67, value=-0.5),
            Check(name="SELF_CORRELATION", result="PASS", limit=0.7, value=0.1),
        ),
    )
    mirrored = reflect(Result(record, None))
    found = mirrored.record
    assert (found.alpha.expression, found.score, found.grade, mirrored.pnl) == ("rank(some_field)", 1.55, "GOOD", None)
    assert (found.metrics.drawdown, found.metrics.long_count, found.metrics.margin) == (None, 1100, 0.002)
    assert [(check.result, check.limit, check.value) for check in found.checks] == [
        ("FAIL", 1.58, 1.55),
        ("PASS", 1.0, 1.55),
        ("PASS", 0.4, 0.125),
        ("FAIL", 0.67, 0.5),
        ("PENDING", None, None),
    ]
    assert found.id != record.id
