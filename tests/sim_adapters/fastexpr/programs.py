"""A small catalogue, and seeded random programs over the whole operator table."""

from sim_adapters.catalogue import Catalogue, Field
from sim_adapters.fastexpr import LOCAL_OPERATORS, check
from sim_adapters.fastexpr.syntax import INFIX
from tests.support.calls import CALLS

FIELDS = {
    field.name: field
    for field in (
        *(Field(name, price_power=1) for name in ("open", "close")),
        Field("volume", price_power=-1),
        Field("returns"),
        Field("cap"),
        Field("sector", "GROUP"),
        Field("targets", "VECTOR", price_power=1),
        Field("ticker", "SYMBOL"),
    )
}
CATALOGUE = Catalogue(FIELDS, LOCAL_OPERATORS)
NUMBERS = ("0", "1", "2", "-1", "0.5", ".25", "0.0000001", "12345678901234567890", "nan", "true")


def read(text, catalogue=None):
    """The expression, by a route that keeps no answers."""
    checked = check(text, catalogue)
    assert checked.ok, (text, checked.errors)
    return checked.expr


def fill(call, x, y, z, window=3):
    """One of the engine's sample calls with other inputs."""
    name, _, arguments = call.format(d=window).partition("(")
    inputs = {"x": x, "y": y, "z": z, "g": "sector", "h": "sector", "v": "targets"}
    return f"{name}({', '.join(inputs.get(word, word) for word in arguments[:-1].split(', '))})"


def expression(rng, depth, leaves):
    """Calls and every symbolic form, with brackets left to chance."""
    if depth == 0 or rng.random() < 0.1:
        return rng.choice(leaves)
    x, y, z = (expression(rng, depth - 1, leaves) for _ in range(3))
    if rng.random() < 0.5:
        return fill(rng.choice(CALLS), x, y, z)
    text = rng.choice([*(f"{x} {symbol} {y}" for symbol in (*INFIX, "^")), f"-{x}", f"-{x}", f"!{x}", f"{x}?{y}:{z}"])
    return f"({text})" if rng.random() < 0.6 else text


def program(rng):
    leaves = ["open", "close", "volume", "returns"] * 3 + list(NUMBERS)
    return f"a = {expression(rng, 2, leaves)}; {expression(rng, 3, leaves + ['a'] * 12)}"
