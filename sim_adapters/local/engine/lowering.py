"""Lowering: from a checked expression to the graph of nodes that computes it."""

from collections.abc import Callable

from sim_adapters.errors import RepairError
from sim_adapters.fastexpr.operators import OPERATORS
from sim_adapters.fastexpr.tree import Call, Constant, Expr, FieldRef, subexpressions
from sim_adapters.local.engine.definitions import (
    DEFINITIONS,
    GROUP_OPERATORS,
    WINDOW_STATISTICS,
    count_values,
    fill_members,
    relabel,
)
from sim_adapters.local.engine.kernels.elementwise import Op
from sim_adapters.local.engine.nodes import FieldInput, OpNode, apply, as_node, delay


def lower(expr: Expr, nan_handling: bool, holds_labels: Callable[[Expr], bool]) -> OpNode:
    """Give the node that computes the expression, or raise `RepairError` if it cannot be computed locally.

    `holds_labels` says whether a group input can be used as it is. Any other is relabelled first.
    """
    nodes: dict[str, OpNode] = {}
    for part in subexpressions(expr):
        if isinstance(part, Constant):
            nodes[part.key] = as_node(part.value)
        elif isinstance(part, FieldRef):
            nodes[part.key] = OpNode(FieldInput(part.name))
        else:
            inputs = [nodes[x.key] for x in part.inputs]
            for i, kind in enumerate(OPERATORS[part.operator].inputs):
                if kind == "GROUP" and not holds_labels(part.inputs[i]):
                    inputs[i] = relabel(inputs[i])
            nodes[part.key] = _define(part, inputs, nan_handling)
    return nodes[expr.key]


def _define(call: Call, inputs: list[OpNode], nan_handling: bool) -> OpNode:
    name = call.operator
    if not OPERATORS[name].local:
        raise RepairError(f"{name} cannot be simulated locally, because BRAIN does not publish its method.")
    node = DEFINITIONS[name](*inputs, **call.attributes)
    if nan_handling and name in WINDOW_STATISTICS:
        lag = call.attributes.get("lag", 0)
        assert isinstance(lag, int)
        complete = inputs[0] * 0 + delay(inputs[1], lag) if len(inputs) > 1 else inputs[0]
        return apply(Op.IF_ELSE, count_values(complete, lookback=call.attributes["lookback"]), node, 0)
    return fill_members(node) if nan_handling and name in GROUP_OPERATORS else node
