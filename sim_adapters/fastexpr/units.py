"""BRAIN's unit warnings, for the fields whose units are known."""

from sim_adapters.fastexpr.scaling import fits_any_scale, scale_degree
from sim_adapters.fastexpr.tree import Call, Constant, Expr

Unit = tuple[float, float]
"""The exponents of price and share."""

_NONE: Unit = (0, 0)
_FIELDS: dict[str, Unit] = {
    **dict.fromkeys(("open", "high", "low", "close", "vwap"), (1, 0)),
    **dict.fromkeys(("volume", "adv20", "sharesout"), (0, 1)),
    "cap": (1, 1),
    "returns": _NONE,
}


class Units:
    """The units of one program's parts. A part whose unit is unknown raises no warning."""

    def __init__(self) -> None:
        self._calls: dict[str, Unit] = {}

    def _of(self, expr: Expr) -> Unit | None:
        if isinstance(expr, Constant):
            return _NONE
        return self._calls.get(expr.key) if isinstance(expr, Call) else _FIELDS.get(expr.name)

    def mismatch(self, call: Call) -> tuple[int, str] | None:
        """Take in a call after its inputs, and give the index and the message of an input with the wrong unit."""
        units = [unit for x in call.inputs if (unit := self._of(x)) is not None]
        if len(units) < len(call.inputs):
            return None
        price, share = (scale_degree(call, [unit[axis] for unit in units]) for axis in (0, 1))
        if price is not None and share is not None:
            self._calls[call.key] = (price, share)
        if call.operator in ("add", "subtract", "log", "power"):
            measured = [(index, unit) for index, unit in enumerate(units) if not fits_any_scale(call.inputs[index])]
            for index, unit in measured:
                expected = measured[0][1] if call.operator in ("add", "subtract") else _NONE
                if unit != expected:
                    return index, (
                        f'Incompatible unit for input of "{call.operator}" at index {index}, '
                        f'expected "{_spell(expected)}", found "{_spell(unit)}".'
                    )
        return None


def _spell(unit: Unit) -> str:
    parts = [f"{name}:{power:g}" for name, power in zip(("CSPrice", "CSShare"), unit, strict=True) if power]
    return f"Unit[{','.join(parts)}]"
