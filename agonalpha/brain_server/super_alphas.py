"""SuperAlphas on the local server: mixes of submitted alphas, chosen and weighed by formulas over their figures.

The components' PnL is added up. Their trades are not netted, so turnover is higher than BRAIN would give.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agonalpha.brain_server.alphas import StoredAlpha
from sim_adapters.brain.replies import SuperAlpha
from sim_adapters.brain.settings import SUPER_DEFAULTS, Json
from sim_adapters.errors import RepairError
from sim_adapters.fastexpr import Call, Constant, parse, subexpressions
from sim_adapters.records import Check, Pnl, Record, Result
from sim_adapters.scoring.checks import grade, metric_checks
from sim_adapters.scoring.metrics import Daily, measure

_PROPERTIES = {
    "turnover": ("is", "turnover"),
    "long_count": ("is", "longCount"),
    "short_count": ("is", "shortCount"),
    "self_correlation": ("is", "selfCorrelation"),
    "prod_correlation": ("is", "prodCorrelation"),
    "decay": ("settings", "decay"),
    "truncation": ("settings", "truncation"),
    "operator_count": ("regular", "operatorCount"),
}
_SAME_NAME = ("add", "subtract", "multiply", "divide", "abs", "less", "less_equal", "greater", "greater_equal", "equal")
_OPERATORS: dict[str, Callable[..., Any]] = {name: getattr(np, name) for name in (*_SAME_NAME, "not_equal", "log")} | {
    "reverse": np.negative,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "min": np.minimum,
    "max": np.maximum,
    "if_else": np.where,
}
_HANDLINGS: dict[str, Callable[[Any], Any]] = {
    "POSITIVE": lambda scores: scores > 0,
    "NON_ZERO": lambda scores: np.abs(scores) > 0,
    "NON_NAN": lambda scores: ~np.isnan(scores),
}


def select(selection: str, settings: Json, submitted: Sequence[StoredAlpha]) -> list[StoredAlpha]:
    """The regular alphas of that region and delay that score highest. Raises `RepairError` for a bad formula."""
    given: Json = SUPER_DEFAULTS | dict(settings)
    alike = [
        each
        for each in submitted
        if each.json["type"] == "REGULAR"
        and all(str(each.json["settings"][key]) == str(given.get(key)) for key in ("region", "delay"))
    ]
    scores = _evaluate(selection, alike)
    kept = np.flatnonzero(_HANDLINGS[given["selectionHandling"]](scores))
    return [alike[place] for place in sorted(kept, key=lambda place: -scores[place])][: int(given["selectionLimit"])]


def combine(alpha: SuperAlpha, components: Sequence[StoredAlpha], spans: Sequence[slice]) -> list[Result]:
    """The mix's result on each span of its days."""
    weights = np.nan_to_num(_evaluate(alpha.expression, components), posinf=0, neginf=0)
    if not weights.any():
        raise RepairError("The selection and the combo leave no alpha to hold.")
    weights /= np.abs(weights).sum()
    dates = components[0].pnl.dates
    pnl = (weights @ np.array([each.pnl.values for each in components])).astype(np.float32)

    def result(span: slice) -> Result:
        figures = np.array(
            [[each.json["is"][key] for key in ("turnover", "longCount", "shortCount")] for each in components]
        )
        turnover, longs, shorts = (np.full(len(dates[span]), mean) for mean in np.abs(weights) @ figures)
        daily = Daily(Pnl(dates[span], pnl[span]), turnover, longs, shorts)
        metrics, yearly, score = measure(daily)
        checks = (*metric_checks(metrics, alpha.settings.delay), Check(name="CONCENTRATED_WEIGHT", result="PASS"))
        mark = grade(metrics.fitness, alpha.settings.delay)
        record = Record(id="", alpha=alpha, score=score, grade=mark, metrics=metrics, checks=checks, yearly=yearly)
        return Result(record, daily.pnl)

    return [result(span) for span in spans]


def _evaluate(text: str, alphas: Sequence[StoredAlpha]) -> NDArray[np.float64]:
    values: dict[str, Any] = {}
    for part in subexpressions(parse(text)):
        if isinstance(part, Constant):
            value: Any = np.full(len(alphas), part.value)
        elif isinstance(part, Call) and part.operator in _OPERATORS:
            function, inputs = _OPERATORS[part.operator], [values[x.key] for x in part.inputs]
            with np.errstate(all="ignore"):
                value = (
                    functools.reduce(function, inputs)
                    if len(inputs) > 1 and function is not np.where
                    else function(*inputs)
                )
        elif isinstance(part, Call):
            raise RepairError(f'Attempted to use inaccessible or unknown operator "{part.operator}"')
        elif part.name in _PROPERTIES:
            block, key = _PROPERTIES[part.name]
            value = [alpha.json[block][key] for alpha in alphas]
        else:
            raise RepairError(f'Attempted to use unknown variable "{part.name}"')
        values[part.key] = last = np.asarray(value, np.float64)
    return last
