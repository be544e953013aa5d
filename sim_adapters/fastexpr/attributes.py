"""The values of an operator's named parameters, such as `std=4`, checked against their declarations."""

import math
import re

from sim_adapters.fastexpr.operators import MAX_WINDOW
from sim_adapters.fastexpr.signature import WINDOW, Parameter
from sim_adapters.fastexpr.tree import Attribute

MAX_NUMBER = 3.4e38
"""About the largest float32."""
MAX_LISTED = 1000
"""Numbers in one attribute, such as the boundaries of `bucket`."""

_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)|nan")


class InvalidValueError(ValueError):
    """A value that its parameter does not take. The message says what it should be: "a positive integer"."""


def convert_value(parameter: Parameter, value: float | str) -> Attribute:
    """Convert a number or a text to the type that the parameter declares, or raise `InvalidValueError`."""
    if parameter.type == "word":
        return _word(parameter, value)
    if parameter.type == "numbers":
        return _numbers(parameter, value)
    if isinstance(value, str):
        text = value.strip().lower()
        value = float(text) if _NUMBER.fullmatch(text) else {"true": 1.0, "false": 0.0}.get(text, math.inf)
    if parameter.type == "boolean":
        if value not in (0, 1):
            raise InvalidValueError("true or false")
        return bool(value)
    if parameter is WINDOW:
        if value < 0:
            raise InvalidValueError("a positive integer: windows reach back, and no operator reads later days")
        if not (value >= 1 and value.is_integer()):
            raise InvalidValueError("a positive integer")
        if value > MAX_WINDOW:
            raise InvalidValueError(f"a positive integer of at most {MAX_WINDOW} days")
        return int(value)
    return _bounded(parameter, value)


def _word(parameter: Parameter, value: float | str) -> str:
    if isinstance(value, str) and (not parameter.choices or value.lower() in parameter.choices):
        return value.lower() if parameter.choices else value
    raise InvalidValueError("one of " + ", ".join(parameter.choices) if parameter.choices else "a word")


def _bounded(parameter: Parameter, value: float) -> float:
    if math.isnan(value) and parameter.spelling == "newval":
        return math.nan
    low = -MAX_NUMBER if parameter.minimum is None else parameter.minimum
    high = MAX_NUMBER if parameter.maximum is None else parameter.maximum
    whole = parameter.type == "integer"
    if low <= value <= high and (value.is_integer() or not whole):
        return int(value) if whole else value + 0.0
    noun = "an integer" if whole else "a number"
    if parameter.maximum is not None:
        raise InvalidValueError(f"{noun} from {low:g} to {high:g}")
    raise InvalidValueError(noun if parameter.minimum is None else f"{noun} of at least {low:g}")


def _numbers(parameter: Parameter, value: float | str) -> tuple[float, ...]:
    words = value.lower().replace(",", " ").split() if isinstance(value, str) else []
    listed = [float(word) + 0.0 for word in words if _NUMBER.fullmatch(word)] if isinstance(value, str) else [value]
    if len(listed) < max(len(words), 1) or len(listed) > MAX_LISTED or any(abs(x) > MAX_NUMBER for x in listed):
        raise InvalidValueError(f"a quoted list of 1 to {MAX_LISTED} numbers")
    finite = [x for x in listed if not math.isnan(x)]
    if parameter.spelling == "ignore":
        return (math.nan,) * (len(finite) < len(listed)) + tuple(sorted(set(finite)))
    if len(finite) < len(listed):
        raise InvalidValueError("a list of numbers without NaN")
    if parameter.spelling == "range":
        if len(listed) != 3 or not listed[0] < listed[1] or not listed[1] - listed[0] < listed[2] * MAX_LISTED:
            raise InvalidValueError(f'"start,end,step", rising in fewer than {MAX_LISTED} steps')
        return tuple(listed)
    return tuple(sorted(set(listed)))


def expand_range(start: float, end: float, step: float) -> tuple[float, ...]:
    """List the boundaries of `bucket`'s `range`, rounded so that three steps of 0.1 give 0.3."""
    digits = 9 - math.floor(math.log10(step))
    steps = math.floor((end - start) / step + 1e-9)
    return tuple(round(start + index * step, digits) + 0.0 for index in range(steps + 1))
