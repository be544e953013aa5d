"""Advice for a formula of another notation that was given as FASTEXPR. A name that is spelled alike would mislead."""

import re
from collections.abc import Container

from sim_adapters.fastexpr.dialects.alpha101 import ALPHA101
from sim_adapters.fastexpr.dialects.qlib import QLIB

DIALECTS = {dialect.name: dialect for dialect in (QLIB, ALPHA101)}

_ELSEWHERE = {
    "sma": 'For a plain average, write "ts_mean". SMA(x, n, m) is ts_decay_exp_window(x, 10 * n, factor=1 - m / n).',
    "ma": 'Did you mean "ts_mean"?',
    "highday": 'Did you mean "ts_arg_max"?',
    "lowday": 'Did you mean "ts_arg_min"?',
    "regbeta": "Write ts_regression(y, x, d, rettype=2).",
    "regresi": "Write ts_regression(y, x, d).",
}
"""Functions of other well-known lists of factors, which have no dialect."""


def hint_for_call(name: str, inputs: int, available: Container[str]) -> str:
    """Say what another notation means by this function, after a space; nothing if none has it with so many inputs."""
    found = {x.name: function for x in DIALECTS.values() if (function := x.function(name)) is not None}
    if name in available:
        found = {dialect: function for dialect, function in found.items() if len(function.names) == inputs}
    if not found:
        return f" {_ELSEWHERE[name]}" if name in _ELSEWHERE else ""
    function, flags = next(iter(found.values())), " or ".join(f"--dialect {dialect}" for dialect in found)
    if function.nearest not in available:
        return f" With {flags}, it is read as written."
    return " ".join(filter(None, [f' Did you mean "{function.nearest}"?', function.caution, f"Or use {flags}."]))


def hint_for_name(name: str) -> str:
    """Say what another notation means by this name of data, after a space; nothing if none has it."""
    if days := re.fullmatch(r"adv([0-9]{1,4})", name):
        return f" Write ts_mean(volume, {days[1]}), or use --dialect alpha101."
    return " A formula that begins with its number, as Alpha#1: does, needs --dialect alpha101." * (name == "alpha")


def warning_for_call(written: str, last: float | None, on_field: bool) -> str | None:
    """Warn of a valid call of two inputs that would mean something else in a dialect, and looks as if it were meant to.

    `last` is the second input if that is a number, and `on_field` says whether the first is a field.
    """
    name = written.lower()
    if written in ("Greater", "Less"):
        kept = "larger" if name == "greater" else "smaller"
        return f"{written} compares here, and gives 1 or 0. For the {kept} input, as in Qlib, use --dialect qlib."
    shortest = 2 if on_field or written != name else 5  # max(zscore(x), 3) is more likely a bound
    if name in ("max", "min") and last is not None and last >= shortest and last.is_integer() and last <= 260:
        return (
            f"{last:g} is a bound here, not a window: {name} takes the {'larger' if name == 'max' else 'smaller'} of "
            f"its inputs. For a window, write ts_{name}, or use --dialect qlib or --dialect alpha101."
        )
    return None
