"""What is known of one operator, and how that is read from a printed signature."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Literal

from sim_adapters.fastexpr.tree import Attribute

Kind = Literal["MATRIX", "VECTOR", "GROUP"]
Level = Literal["base", "higher", "extension"]
"""Who has an operator: every BRAIN account, some accounts, or only the local engine."""
ParameterType = Literal["boolean", "integer", "number", "word", "numbers"]


class Category(StrEnum):
    """Which values an operator combines: one cell's, one stock's over time, one day's, one group's, or events."""

    ELEMENT_WISE = "element-wise"
    TIME_SERIES = "time series"
    CROSS_SECTION = "cross-section"
    GROUP = "group"
    VECTOR = "vector"


class Scaling(Enum):
    """What becomes of the result when the inputs are multiplied by positive factors. Group inputs do not count."""

    SAME = auto()
    """The inputs share one scale, which the result keeps."""
    COMPARE = auto()
    """The inputs share one scale, and the result has none."""
    FREE = auto()
    """Each input may have any scale, and the result has none."""
    PURE = auto()
    """The inputs must have no scale."""
    FIRST = auto()
    """The result has the first input's scale, and the others may have any."""
    BRANCH = auto()
    """A condition of any scale chooses between two inputs that share one."""
    SECOND = auto()
    """The result has the second input's scale, and the others may have any."""
    PRODUCT = auto()
    QUOTIENT = auto()
    INVERSE = auto()
    ROOT = auto()
    POWER = auto()
    """The first input's scale is raised to the second input, or to the attribute `k`."""
    LOG = auto()
    """A factor becomes an offset."""
    REGRESSION = auto()
    """It depends on `rettype`."""
    UNKNOWN = auto()


@dataclass(frozen=True, slots=True)
class Parameter:
    """The declaration of an attribute, which is an operator's named, constant argument."""

    spelling: str
    """As BRAIN prints it, such as `useStd`."""
    type: ParameterType
    default: Attribute = None
    required: bool = False
    choices: tuple[str, ...] = ()
    minimum: float | None = None
    maximum: float | None = None


WINDOW = Parameter("lookback", "integer", required=True, minimum=1)

_ARGUMENT = re.compile(r"""(?:"[^"]*"|'[^']*'|[^,"'])+""")
_SIGNATURE = re.compile(r"""\s*(\w+)\s*\(((?:"[^"]*"|'[^']*'|\([^()]*\)|[^()"'])*)\)""")
_STRAIGHT_QUOTES = str.maketrans("\u201c\u201d\u2018\u2019", "\"\"''")
_GROUP_INPUT = re.compile(r"(g|group)\d?")
_CATEGORY_PREFIXES = {"ts": Category.TIME_SERIES, "group": Category.GROUP, "vec": Category.VECTOR}


@dataclass(frozen=True, slots=True)
class Operator:
    """One operator: its inputs, its attributes and the properties that analyses need."""

    name: str
    signature: str
    inputs: tuple[Kind, ...]
    variadic: bool
    """More inputs may follow, and are combined from left to right."""
    attributes: Mapping[str, Parameter] = field(hash=False)
    """By lower-case name. The window is `lookback`."""
    category: Category
    meaning: str = ""
    result: Kind = "MATRIX"
    level: Level = "higher"
    scaling: Scaling = Scaling.UNKNOWN
    commutative: bool = False
    """Two inputs may swap places without changing a bit of the result."""
    mixes_stocks: bool = True
    """One stock's result may depend on another's inputs."""
    local: bool = False
    """The local engine can evaluate it. Any other operator can only be checked."""

    @property
    def windowed(self) -> bool:
        """Whether it takes a window of days."""
        return "lookback" in self.attributes

    @classmethod
    def from_signature(cls, signature: str, meaning: str = "") -> "Operator":
        """Read a signature as BRAIN publishes them, such as `ts_rank(x, d, constant = 0)`, or raise `ValueError`."""
        match = _SIGNATURE.match(signature.translate(_STRAIGHT_QUOTES))
        if match is None:
            raise ValueError(f"not an operator's signature: {signature!r}")
        name = match[1].lower()
        category = _CATEGORY_PREFIXES.get(name.partition("_")[0], Category.CROSS_SECTION)
        inputs: list[Kind] = []
        attributes: dict[str, Parameter] = {}
        variadic = False
        for argument in _ARGUMENT.findall(match[2]):
            word, named, default = (part.strip() for part in argument.partition("="))
            if word in ("d", "lookback"):
                attributes["lookback"] = WINDOW
            elif named:
                attributes[word.lower()] = _parameter(word, default)
            elif ".." in word or "\u2026" in word:
                variadic = True
            elif "lookback" in attributes:
                attributes[word.lower()] = Parameter(word, "number", required=True)
            elif category is Category.VECTOR and not inputs:
                inputs.append("VECTOR")
            elif word:
                inputs.append("GROUP" if _GROUP_INPUT.fullmatch(word) else "MATRIX")
        return cls(name, signature, tuple(inputs), variadic, attributes, category, meaning)


def _parameter(spelling: str, default: str) -> Parameter:
    if default.lower() in ("true", "false"):
        return Parameter(spelling, "boolean", default.lower() == "true")
    if re.fullmatch(r"-?(\d+\.?\d*|\.\d+)(e-?\d+)?", default):
        return Parameter(spelling, "number", float(default))
    return Parameter(spelling, "word", default.strip("\"'"))
