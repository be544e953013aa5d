"""From a checked expression to its steps."""

from collections.abc import Callable

from sim_adapters.errors import RepairError
from sim_adapters.fastexpr.operators import OPERATORS
from sim_adapters.fastexpr.tree import Call, Constant, Expr, FieldRef, subexpressions
from sim_adapters.local.engine.definitions import (
    DEFINITIONS,
    GROUP_OPERATORS,
    WINDOW_STATISTICS,
    count,
    filled,
    labels_from,
)
from sim_adapters.local.engine.kernels.elementwise import Op
from sim_adapters.local.engine.nodes import FieldInput, OpNode, apply, as_step, delay


def lower(expr: Expr, nan_handling: bool, holds_labels: Callable[[Expr], bool]) -> OpNode:
    """`holds_labels` says whether a group input can be used as it is. Any other is relabelled first."""
    steps: dict[str, OpNode] = {}
    for part in subexpressions(expr):
        if isinstance(part, Constant):
            steps[part.key] = as_step(part.value)
        elif isinstance(part, FieldRef):
            steps[part.key] = OpNode(FieldInput(part.name))
        else:
            inputs = [steps[x.key] for x in part.inputs]
            for i, kind in enumerate(OPERATORS[part.operator].inputs):
                if kind == "GROUP" and not holds_labels(part.inputs[i]):
                    inputs[i] = labels_from(inputs[i])
            steps[part.key] = _define(part, inputs, nan_handling)
    return steps[expr.key]


def _define(call: Call, inputs: list[OpNode], nan_handling: bool) -> OpNode:
    name = OPERATORS[call.operator].kernel
    if name is None:
        raise RepairError(f"{call.operator} cannot be simulated locally, because BRAIN does not publish its method.")
    step = DEFINITIONS[name](*inputs, **call.attributes)
    if nan_handling and name in WINDOW_STATISTICS:
        lag = call.attributes.get("lag", 0)
        assert isinstance(lag, int)
        complete = inputs[0] * 0 + delay(inputs[1], lag) if len(inputs) > 1 else inputs[0]
        return apply(Op.IF_ELSE, count(complete, lookback=call.attributes["lookback"]), step, 0)
    return filled(step) if nan_handling and name in GROUP_OPERATORS else step
