"""The grammar: from text to a syntax tree. Nothing here knows which fields and operators exist."""

import functools
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from string import Template
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken

from sim_adapters.fastexpr.problems import ExpressionError, Problem

MAX_LENGTH = 20_000
MAX_NESTING = 100
_MOST_LINES = 200
_QUOTES, _OPEN_ENDS = "\"'", tuple("+-*/^<>=&|?:,!~")

# The infix operators form one flat chain that `_fold` orders. A rule for each of their six ranks would cost the
# parser six reductions for every name and number.
_GRAMMAR = r"""
start: (statement ";")* statement?
?statement: expression | NAME "=" expression -> binding
expression: chain ("?" expression ":" expression)?
chain: operand ((INFIX | SIGN) operand)*
?operand: atom | atom _POWER operand -> power | (SIGN | BANG) operand -> prefix
?atom: NUMBER -> number | NAME -> name | STRING -> string | "(" expression ")"
     | NAME "(" (statement ("," statement)*)? CLOSE -> call

INFIX: /$infix|\/(?![*\/])/
_POWER.2: /$power/
SIGN: /[+-]/
BANG: /[$negation](?!=)/
CLOSE: ")"
NAME: /$name/
NUMBER: /(?:[0-9]+\.?[0-9]*|\.[0-9]+)$exponent/
STRING: /"[^"\n]*"|'[^'\n]*'/
%ignore /(?:[ \t\r\n]+|(?:#|\/\/)[^\n]*|\/\*[\s\S]*?\*\/)/
"""

INFIX = {
    "||": ("or", 1),
    "&&": ("and", 2),
    "==": ("equal", 3),
    "!=": ("not_equal", 3),
    "<": ("less", 4),
    "<=": ("less_equal", 4),
    ">": ("greater", 4),
    ">=": ("greater_equal", 4),
    "+": ("add", 5),
    "-": ("subtract", 5),
    "*": ("multiply", 6),
    "/": ("divide", 6),
}
"""Each symbol's operator, and how tightly it binds."""


@dataclass(frozen=True, eq=False)
class Spelling:
    """The tokens of the grammar, which are all that a dialect changes in it. The defaults are FASTEXPR's."""

    name: str = r"[A-Za-z_][A-Za-z0-9_]*"
    exponents: bool = False
    """Whether a number may be written as 1e-6."""
    powers: tuple[str, ...] = ("^",)
    negations: str = "!"
    infix: Mapping[str, tuple[str, int]] = field(default_factory=lambda: INFIX)
    unchained: int | None = None
    """The rank of the infix symbols that may not follow one another without brackets."""
    label: str = ""
    """The pattern of a label that may stand before the formula, and is skipped."""


FASTEXPR = Spelling()

_QUOTED_OR_COMMENT = re.compile(r""""[^"\n]*"|'[^'\n]*'|(?:#|//)[^\n]*|/\*[\s\S]*?(?:\*/|\Z)""")

_HINTS = [
    (r"\$", "Write the field without its $, or use --dialect qlib."),
    (r"(?<=(?i:indclass))\.", "Write the group alone, such as sector for IndClass.sector, or use --dialect alpha101."),
    (r"(?<=[0-9.])[eE][-+]?[0-9]", "Write the number without an exponent, such as 0.000001."),
    (r"(?<=\*)\*", "Write a power as x ^ y or power(x, y)."),
    (r"/\*", "Close the comment with */."),
    (r"&(?!&)|(?i:and)\b", "Write && for and."),
    (r"\|(?!\|)|(?i:or)\b", "Write || for or."),
    (r"%", "There is no remainder operator; write a percentage as a fraction."),
    (r"[\[\]]", "There is no indexing; ts_delay(x, d) gives an earlier value."),
    (r"[\u2018\u2019\u201c\u201d]", "Use straight quotes."),
    (r"[^\x00-\x7f]", "Outside comments, use ASCII characters only."),
    (r"[\"']", "Close the quote on the same line."),
    (r"=(?!=)", "Compare with ==; a single = names a variable or an attribute."),
    (r"\)", "An input is missing before this bracket, or the bracket closes nothing."),
    (r"[\w.]", "An operator, a comma or a ; is missing before it."),
]


@dataclass(slots=True)
class Node:
    """A node of the syntax tree, which spans the text between two offsets."""

    start: int
    end: int
    size: int
    """How many operators it holds, as BRAIN counts them."""


@dataclass(slots=True)
class Number(Node):
    """A number, with its sign."""

    value: float


@dataclass(slots=True)
class Name(Node):
    """An identifier, in the case in which it was written."""

    text: str


@dataclass(slots=True)
class String(Node):
    """A quoted text, without its quotes."""

    text: str


@dataclass(slots=True)
class Binding(Node):
    """`name = value`: a variable as a statement, an attribute as an argument."""

    name: Name
    value: Node


@dataclass(slots=True)
class Apply(Node):
    """A call, or an infix or prefix form of one."""

    name: Name
    arguments: list[Node]


def _name(token: Any, text: str) -> Name:
    return Name(token.start_pos, token.end_pos, 0, text)


def _apply(name: Name, arguments: list[Node], start: int, end: int) -> Apply:
    return Apply(start, end, 1 + sum([argument.size for argument in arguments]), name, arguments)


def _symbolic(operator: str, arguments: list[Node]) -> Apply:
    start, end = arguments[0].start, arguments[-1].end
    return _apply(Name(start, end, 0, operator), arguments, start, end)


class _ChainError(Exception):
    """Has the token of a comparison that follows another."""


def _fold(chain: list[Any], spelling: Spelling) -> Node:
    """Operands and infix symbols, in turn, grouped by precedence and then from the left."""
    operands: list[Node] = [chain[0]]
    waiting: list[tuple[str, int]] = []
    for index in range(1, len(chain) + 1, 2):
        coming = spelling.infix[chain[index].value] if index < len(chain) else ("", 0)
        if coming[1] == spelling.unchained and any(rank == coming[1] for _, rank in waiting):
            raise _ChainError(chain[index])
        while waiting and waiting[-1][1] >= coming[1]:
            operands[-2:] = [_symbolic(waiting.pop()[0], operands[-2:])]
        waiting.append(coming)
        operands += chain[index + 1 : index + 2]
    return operands[0]


class _Build(Transformer[Token, list[Node]]):
    """Runs inside the parser, so that no depth of nesting needs recursion."""

    def __init__(self, spelling: Spelling) -> None:
        super().__init__()
        self._spelling = spelling

    def start(self, parts: list[Node]) -> list[Node]:
        return parts

    def binding(self, parts: list[Any]) -> Node:
        token, value = parts
        return Binding(token.start_pos, value.end, value.size, _name(token, token.value), value)

    def expression(self, parts: list[Node]) -> Node:
        return parts[0] if len(parts) == 1 else _symbolic("if_else", parts)

    def chain(self, parts: list[Node]) -> Node:
        return parts[0] if len(parts) == 1 else _fold(parts, self._spelling)

    def power(self, parts: list[Node]) -> Node:
        return _symbolic("power", parts)

    def prefix(self, parts: list[Any]) -> Node:
        symbol = parts[0]
        operand: Node = parts[1]
        if symbol.value == "+":
            return operand
        if symbol.value == "-" and isinstance(operand, Number):
            return Number(symbol.start_pos, operand.end, 0, 0.0 - operand.value)
        name = _name(symbol, "reverse" if symbol.value == "-" else "not")
        return _apply(name, [operand], name.start, operand.end)

    def number(self, parts: list[Any]) -> Node:
        return Number(parts[0].start_pos, parts[0].end_pos, 0, float(parts[0].value))

    def name(self, parts: list[Any]) -> Node:
        return _name(parts[0], parts[0].value)

    def string(self, parts: list[Any]) -> Node:
        return String(parts[0].start_pos, parts[0].end_pos, 0, parts[0].value[1:-1])

    def call(self, parts: list[Any]) -> Node:
        return _apply(_name(parts[0], parts[0].value), parts[1:-1], parts[0].start_pos, parts[-1].end_pos)


@functools.cache
def _parser(spelling: Spelling) -> Any:
    infix = sorted(spelling.infix.keys() - {"+", "-", "/"}, key=lambda symbol: (-len(symbol), symbol))
    grammar = Template(_GRAMMAR).substitute(
        infix="|".join(map(re.escape, infix)),
        power="|".join(map(re.escape, spelling.powers)),
        negation=spelling.negations,
        name=spelling.name,
        exponent="(?:[eE][-+]?[0-9]+)?" * spelling.exponents,
    )
    # Building the tables takes longer than most simulations. Lark checks the file, and does without one if it must.
    tables = Path(__file__).with_name("__pycache__") / f"grammar.{zlib.crc32(grammar.encode()):08x}.lark"
    with suppress(OSError):
        tables.parent.mkdir(exist_ok=True)
    options = {"parser": "lalr", "lexer": "basic", "maybe_placeholders": False, "cache": str(tables)}
    return Lark(grammar, transformer=_Build(spelling), **options)


@functools.lru_cache(maxsize=1024)
def read_statements(text: str, spelling: Spelling = FASTEXPR) -> list[Node]:
    """The statements of a program, which the caller must leave as they are, or an `ExpressionError`."""
    if len(text) > MAX_LENGTH:
        message = f"Expression is too long: {len(text):,} characters, and the limit is {MAX_LENGTH:,}."
        raise ExpressionError([Problem.at(text, 0, 1, message)])
    if spelling.label and (label := re.match(rf"\s*{spelling.label}", text)):
        text = re.sub(r"\S", " ", label[0]) + text[label.end() :]
    if text.count("(") > MAX_NESTING:
        _limit_nesting(text)
    try:
        statements: list[Node] = _parser(spelling).parse(text)
    except _ChainError as error:
        message = "Two comparisons meet here. Put each in brackets: (a > b) & (c > d)."
        raise ExpressionError([Problem.at(text, error.args[0].start_pos, error.args[0].end_pos, message)]) from None
    except UnexpectedInput as error:
        raise ExpressionError([_unexpected(text, error)]) from None
    return statements


def join_programs(lines: Iterable[str], spelling: Spelling, plain: Callable[[str], str]) -> Iterator[str]:
    """Give each line, but those of a program that runs over several as one text.

    A program goes on while a bracket is open, a line ends in an operator or a comma, or the last statement names a
    variable. Lines that would not parse together are given one by one, so that one slip does not hide the rest.
    `plain` gives the text to parse, which for a template is one of its expressions.
    """
    held: list[str] = []
    code = ""
    for line in lines:
        held.append(line)
        bare = re.sub(rf"^\s*{spelling.label}", "", line)
        code = f"{code} {_QUOTED_OR_COMMENT.sub(lambda match: '0' * (match[0][0] in _QUOTES), bare)}".rstrip()
        if len(held) > _MOST_LINES or len(code) > MAX_LENGTH or not _is_unfinished(code):
            whole = "\n".join(held)
            yield from [whole] if len(held) > 1 and _parses(plain(whole), spelling) else held
            held, code = [], ""
    yield from held


def _is_unfinished(code: str) -> bool:
    last = code.removesuffix(";").rpartition(";")[2]
    return code.count("(") > code.count(")") or code.endswith(_OPEN_ENDS) or bool(re.match(r"\s*\w+\s*=(?!=)", last))


def _parses(text: str, spelling: Spelling) -> bool:
    try:
        read_statements(text, spelling)
    except ExpressionError:
        return False
    return True


def slash_comments(text: str) -> list[Problem]:
    """A warning for the first // comment, a form that BRAIN is not known to take."""
    if "//" in text:
        for match in _QUOTED_OR_COMMENT.finditer(text):
            if match[0].startswith("//"):
                message = "// starts a comment here, which BRAIN may refuse. Use # for a comment and / to divide."
                return [Problem.at(text, match.start(), match.start() + 2, message)]
    return []


def _limit_nesting(text: str) -> None:
    code = _QUOTED_OR_COMMENT.sub(lambda match: " " * len(match[0]), text)
    for offset, depth in enumerate(accumulate((character == "(") - (character == ")") for character in code)):
        if depth > MAX_NESTING:
            message = f"Expression is nested too deeply: the limit is {MAX_NESTING} brackets."
            raise ExpressionError([Problem.at(text, offset, offset + 1, message)])


def _unexpected(text: str, error: UnexpectedInput) -> Problem:
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        end = error.token.end_pos or 0
        fix = "Close every bracket." if "CLOSE" in error.accepts else "Finish the expression."
        return Problem.at(text, end - 1, end, f"Unexpected end of input. {fix}")
    offset = error.pos_in_stream or 0
    near = " ".join(text[max(0, offset - 10) : offset + 10].split())
    hint = next((f" {hint}" for pattern, hint in _HINTS if re.compile(pattern).match(text, offset)), "")
    return Problem.at(text, offset, offset + 1, f'Unexpected character {text[offset]!r} near "{near}".{hint}')
