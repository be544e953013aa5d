"""Formulas over a session's bars. They have FASTEXPR's grammar, and functions that reduce a session to one number."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sim_adapters.errors import UsageError
from sim_adapters.fastexpr.problems import ExpressionError, suggest
from sim_adapters.fastexpr.syntax import Apply, Binding, Name, Node, Number, read_statements
from sim_adapters.market.contents import Array

MAX_OPERATORS = 200

STANDARD = {
    "vwap": ("sum(vwap * volume) / sum(volume)", "Volume-weighted average price"),
    "realized_volatility": ("sqrt(sum(returns ^ 2))", "Realised volatility of the day's bars"),
    "realized_skewness": (
        "sqrt(count(returns)) * sum(returns ^ 2 * returns) / sum(returns ^ 2) ^ 1.5",
        "Realised skewness of the day's bars",
    ),
    "realized_kurtosis": (
        "count(returns) * sum((returns ^ 2) ^ 2) / sum(returns ^ 2) ^ 2",
        "Realised kurtosis of the day's bars",
    ),
    "downside_share": (
        "sum(returns ^ 2 * (returns < 0)) / sum(returns ^ 2)",
        "Share of the day's variance that came from falling bars",
    ),
    "first30_return": ("last(where(close, minute <= 30)) / first(open) - 1", "Return of the first half hour"),
    "last30_return": (
        "last(where(close, minutes_left < 30)) / last(where(close, minutes_left >= 30)) - 1",
        "Return of the last half hour",
    ),
    "first30_volume_share": ("sum(volume * (minute <= 30)) / sum(volume)", "Share of volume in the first half hour"),
    "last30_volume_share": (
        "sum(volume * (minutes_left < 30)) / sum(volume)",
        "Share of volume in the last half hour",
    ),
    "volume_concentration": ("sum(volume ^ 2) / sum(volume) ^ 2", "How much of the day's volume came in few bars"),
    "price_volume_corr": ("corr(close, volume)", "Correlation of price and volume over the day's bars"),
    "return_volume_corr": ("corr(returns, volume)", "Correlation of return and volume over the day's bars"),
}
"""The formula and the description of each field that bars always give, if they have the columns for it."""


@dataclass(frozen=True)
class Value:
    """A constant, or a number for each session or each bar. A split scales it as it does a price to the `power`."""

    numbers: Any
    power: float = 0
    per_bar: bool = False


class UnknownNameError(UsageError):
    """A formula names a column that the bars lack."""


def read_formula(name: str, text: str) -> list[Node]:
    """The formula's statements. Raises `UsageError` if it cannot be parsed."""
    try:
        statements = read_statements(text)
    except ExpressionError as error:
        raise UsageError(f"In the session field {name}: {error}") from error
    if not statements or isinstance(statements[-1], Binding) or sum(s.size for s in statements) > MAX_OPERATORS:
        raise UsageError(f"The session field {name} needs a formula of up to {MAX_OPERATORS} operators.")
    return statements


def _truth(test: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*inputs: Any) -> Any:
        missing = np.isnan(sum(inputs[1:], inputs[0]))
        return np.where(missing, np.nan, test(*inputs)) if missing.any() else test(*inputs).astype(float)

    return apply


_SAME_UNIT = {"add": np.add, "subtract": np.subtract, "min": np.minimum, "max": np.maximum}
_COMPARISONS = {
    name: _truth(getattr(np, name)) for name in ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
}
_LOGIC = {name: _truth(getattr(np, f"logical_{name}")) for name in ("and", "or", "not")}
_ARITIES = {
    1: "sum mean std skewness kurtosis min max first last count abs sign sqrt log exp reverse not",
    2: "corr where delay power min max add subtract multiply divide and or " + " ".join(_COMPARISONS),
    3: "if_else",
}


class Sessions:
    """Evaluates formulas on the bars of many sessions, which lie end to end and begin at `starts`."""

    def __init__(self, starts: Array, bars: int, columns: Mapping[str, Value]) -> None:
        self._starts, self._sizes, self.columns = starts, np.diff(starts, append=bars), dict(columns)
        self._bars = bars
        self._known: dict[str, Value] = {}

    def evaluate(self, name: str, text: str) -> Value:
        """The formula's number for each session. Raises `UsageError` if it has none that a market could hold."""
        names, statements = dict(self.columns), read_formula(name, text)
        try:
            with np.errstate(all="ignore"):
                for statement in statements:
                    # Variables give one text several meanings, so only formulas without them share their parts.
                    known = self._known if len(statements) == 1 else {}
                    value = self._visit(statement.value if isinstance(statement, Binding) else statement, names, known)
                    if isinstance(statement, Binding):
                        names[statement.name.text.lower()] = value
            if value.per_bar or not np.ndim(value.numbers):
                raise UsageError("it must reduce the bars to one number, as sum, mean and last do.")
            if value.power not in (-1, 0, 1):
                raise UsageError("it must be a price, a number of shares, or free of both. Divide it by one.")
        except UsageError as error:
            raise type(error)(f"In the session field {name}: {error}") from error
        return Value(_finite(value.numbers), value.power)

    def _delay(self, numbers: Array, bars: int) -> Array:
        """Each value as it was that many bars earlier in its session."""
        earlier = np.full(self._bars, np.nan)
        earlier[bars:] = numbers[: max(0, self._bars - bars)]
        earlier[np.arange(self._bars) - np.repeat(self._starts, self._sizes) < bars] = np.nan
        return earlier

    def _visit(self, node: Node, names: Mapping[str, Value], known: dict[str, Value]) -> Value:
        if isinstance(node, Number):
            return Value(np.float64(node.value))
        if isinstance(node, Name):
            if (word := node.text.lower()) not in names:
                raise UnknownNameError(f"the bars have no {word!r}, only {', '.join(names)}.")
            return names[word]
        if not isinstance(node, Apply):
            raise UsageError("a function takes no quoted text and no named input.")
        if (key := _key(node)) not in known:
            known[key] = self._call(node.name.text.lower(), [self._visit(x, names, known) for x in node.arguments])
        return known[key]

    def _call(self, function: str, inputs: list[Value]) -> Value:
        if function not in _ARITIES.get(len(inputs), "").split():
            every = " ".join(_ARITIES.values()).split()
            mend = "" if function in every else suggest(function, every)
            raise UsageError(f"there is no function {function} of {len(inputs)} inputs.{mend}")
        x, y = inputs[0], inputs[-1]
        if function == "corr":
            return Value(self._correlate(self._each(x), self._each(y)))
        if function == "delay":
            if np.ndim(y.numbers) or not 0 <= y.numbers < 1e6 or y.numbers % 1:
                raise UsageError("delay takes a whole number of bars, from 0.")
            return Value(self._delay(self._each(x), int(y.numbers)), x.power, True)
        if len(inputs) == 1 and (reduced := self._reduce(function, x)):
            return reduced
        per_bar = any(each.per_bar for each in inputs)
        numbers = [self._each(each) if per_bar and np.ndim(each.numbers) else each.numbers for each in inputs]
        result, power = _apply(function, inputs, numbers)
        return Value(result, power, per_bar)

    def _each(self, value: Value) -> Array:
        """The value on every bar."""
        numbers: Array = value.numbers
        return numbers if value.per_bar else np.repeat(np.broadcast_to(numbers, self._starts.shape), self._sizes)

    def _reduce(self, function: str, x: Value) -> Value | None:
        """None if the function is no reduction. Bars without a value are passed over."""
        match function:
            case "sum" | "mean" | "count":
                total, count = self._total(self._each(x))
                numbers = {"sum": np.where(count > 0, total, np.nan), "mean": total / count, "count": count}[function]
                return Value(numbers, x.power * (function != "count"))
            case "min" | "max":
                return Value((np.fmin if function == "min" else np.fmax).reduceat(self._each(x), self._starts), x.power)
            case "first" | "last":
                present = np.flatnonzero(~np.isnan(numbers := self._each(x)))
                first, stop = present.searchsorted([self._starts, self._starts + self._sizes])
                picked = np.full(len(first), np.nan)
                picked[first < stop] = numbers[present[(first if function == "first" else stop - 1)[first < stop]]]
                return Value(picked, x.power)
            case "std" | "skewness" | "kurtosis":
                centred = self._centre(self._each(x))
                squares, count = self._total(centred * centred)
                if function == "std":
                    return Value(np.where(count > 1, np.sqrt(squares / (count - 1)), np.nan), x.power)
                order = 3 if function == "skewness" else 4
                moment = self._total(centred**order)[0] / count / (squares / count) ** (order / 2)
                return Value(moment - 3 * (order == 4))
        return None

    def _total(self, numbers: Array) -> tuple[Array, Array]:
        """The sum and the count of each session's values."""
        missing = np.flatnonzero(np.isnan(numbers))
        if len(missing):
            numbers = numbers.copy()
            numbers[missing] = 0
        lacking = np.diff(missing.searchsorted(self._starts), append=len(missing))
        return np.add.reduceat(numbers, self._starts), (self._sizes - lacking).astype(float)

    def _centre(self, numbers: Array) -> Array:
        total, count = self._total(numbers)
        centred: Array = numbers - np.repeat(total / count, self._sizes)
        return centred

    def _correlate(self, x: Array, y: Array) -> Array:
        x, y = self._centre(x + 0 * y), self._centre(y + 0 * x)
        (xy, count), (xx, _), (yy, _) = (self._total(product) for product in (x * y, x * x, y * y))
        return np.where(count > 2, xy / np.sqrt(xx * yy), np.nan)


def _apply(function: str, inputs: list[Value], numbers: list[Any]) -> tuple[Any, float]:
    """A function of each bar, or each session, by itself, and the power of its result."""
    x, y = inputs[0], inputs[-1]
    match function:
        case "multiply":
            return numbers[0] * numbers[1], x.power + y.power
        case "divide":
            return _finite(numbers[0] / numbers[1]), x.power - y.power
        case "power" if not np.ndim(y.numbers):
            return _finite(numbers[0] ** float(y.numbers)), x.power * float(y.numbers)
        case "power" | "log" | "exp":
            return _finite(getattr(np, function)(*numbers)), _shared_power(function, [*inputs, Value(1.0)])
        case "abs" | "reverse":
            return (np.abs if function == "abs" else np.negative)(numbers[0]), x.power
        case "sqrt":
            return np.sqrt(numbers[0]), x.power / 2
        case "sign":
            return np.sign(numbers[0]), 0
        case "where":
            return np.where(np.abs(numbers[1]) > 0, numbers[0], np.nan), x.power
        case "if_else":
            chosen = np.where(np.isnan(numbers[0]), np.nan, np.where(numbers[0] != 0, numbers[1], numbers[2]))
            return chosen, _shared_power(function, inputs[1:])
    if function in _LOGIC:
        return _LOGIC[function](*numbers), 0
    power = _shared_power(function, inputs)
    return (_SAME_UNIT[function](*numbers), power) if function in _SAME_UNIT else (_COMPARISONS[function](*numbers), 0)


def _shared_power(function: str, inputs: list[Value]) -> float:
    powers = {each.power for each in inputs if np.ndim(each.numbers) or each.numbers != 0}
    if len(powers) > 1:
        raise UsageError(
            f"its {function} depends on the level of prices or volumes, which a split changes. Use a ratio, as in "
            "log(close / open) or volume > 2 * mean(volume)."
        )
    return powers.pop() if powers else 0


def _finite(numbers: Any) -> Any:
    return np.where(endless, np.nan, numbers) if (endless := np.isinf(numbers)).any() else numbers


def _key(node: Node) -> str:
    """The same for two parts that compute the same."""
    if isinstance(node, Apply):
        return f"{node.name.text}({','.join(map(_key, node.arguments))})"
    return node.text if isinstance(node, Name) else repr(node.value if isinstance(node, Number) else node)
