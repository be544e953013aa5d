"""From text to a checked expression, with every error that can be found at once."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sim_adapters.catalogue import Catalogue
from sim_adapters.fastexpr.attributes import MAX_NUMBER, InvalidValueError, convert_value, expand_range
from sim_adapters.fastexpr.dialects.hints import hint_for_call, hint_for_name, warning_for_call
from sim_adapters.fastexpr.operators import MAX_OPERATORS, MAX_WINDOW, OPERATORS, RETIRED
from sim_adapters.fastexpr.problems import ExpressionError, Problem, shorten, suggest
from sim_adapters.fastexpr.signature import WINDOW, Category, Operator, Parameter
from sim_adapters.fastexpr.syntax import (
    FASTEXPR,
    Apply,
    Binding,
    Name,
    Node,
    Number,
    Spelling,
    String,
    read_statements,
    slash_comments,
)
from sim_adapters.fastexpr.transform import constant_value, negate
from sim_adapters.fastexpr.tree import Attribute, Call, Constant, Expr, FieldRef
from sim_adapters.fastexpr.units import Units

MAX_INPUTS = 64
MAX_NAME = 200
MAX_ERRORS = 20

_WORDS = {"true": 1.0, "false": 0.0, "nan": math.nan}
WHOLE_TABLE = Catalogue({}, frozenset(OPERATORS), any_field=True)
_UNCHECKED = replace(WHOLE_TABLE)
"""Recognised by identity: under this catalogue alone, an operator that the table lacks is taken as written."""
_SYNONYMS = {"vwap": "close", "price": "close", "market_cap": "cap", "mcap": "cap", "vol": "volume", "ret": "returns"}
"""For names that people reach for, the field that is nearest in meaning rather than in spelling."""


@dataclass(frozen=True, slots=True)
class Checked:
    """The outcome of checking a program: its expression, or else all its errors, and any warnings."""

    expr: Expr | None
    """None if there are errors."""
    errors: tuple[Problem, ...]
    warnings: tuple[Problem, ...]
    operator_count: int
    """As written, the way BRAIN counts."""

    @property
    def ok(self) -> bool:
        """Whether there are no errors."""
        return not self.errors


def check(text: str, catalogue: Catalogue | None = None, *, translated: bool = False) -> Checked:
    """Check a program. Without a catalogue, any field and every operator of the table may be used.

    One that was `translated` from a dialect gets no advice to use a dialect.
    """
    checker = Checker(text, catalogue or WHOLE_TABLE, Units())
    checker.suggests_dialects = not translated
    return checker.check()


def resolve(text: str, catalogue: Catalogue | None) -> Expr:
    """The program's alpha, or an `ExpressionError`. Without a catalogue, any field and any operator may be used."""
    checked = Checker(text, catalogue or _UNCHECKED, None).check()
    if checked.expr is None:
        raise ExpressionError(checked.errors)
    return checked.expr


class _TooManyErrors(Exception):
    """Ends a check once MAX_ERRORS are known."""


class Checker:
    """Resolves syntax to an expression. A part that has an error resolves to None, and causes no further errors."""

    most_operators_read = 2 * MAX_OPERATORS
    """Of a longer program only the length is reported, which bounds the depth of recursion."""
    suggests_dialects = True
    """Whether the text may be another notation's formula that was given without its dialect."""

    def __init__(self, text: str, catalogue: Catalogue, units: Units | None, spelling: Spelling = FASTEXPR) -> None:
        self.text, self.spelling = text, spelling
        self.catalogue = catalogue
        self.errors: list[Problem] = []
        self.warnings: list[Problem] = []
        self.variables: dict[str, Expr | None] = {}
        self.unused: dict[str, Name] = {}
        self.units = units

    def check(self, whole_alpha: bool = True) -> Checked:
        """Read and resolve the text. Unless it is a `whole_alpha`, it may give a value of any kind."""
        try:
            statements = read_statements(self.text, self.spelling)
        except ExpressionError as error:
            return Checked(None, error.problems, (), 0)
        count, expr = sum(statement.size for statement in statements), None
        if count > MAX_OPERATORS:
            self.error(statements[-1], f"Too many operators: {count}, and the limit is {MAX_OPERATORS}.")
        if count <= self.most_operators_read:
            with contextlib.suppress(_TooManyErrors):
                expr = self.program(statements, whole_alpha)
        errors = sorted(self.errors, key=lambda problem: (problem.line, problem.start))
        return Checked(None if errors else expr, tuple(errors), (*slash_comments(self.text), *self.warnings), count)

    def error(self, node: Node, message: str) -> None:
        """Report an error at the node."""
        self.errors.append(Problem.at(self.text, node.start, node.end, message))
        if len(self.errors) >= MAX_ERRORS:
            raise _TooManyErrors

    def warn(self, node: Node, message: str) -> None:
        """Report a warning at the node."""
        if len(self.warnings) < MAX_ERRORS:
            self.warnings.append(Problem.at(self.text, node.start, node.end, message))

    def program(self, statements: list[Node], whole_alpha: bool) -> Expr | None:
        """Resolve the statements in order, and give the last, which is the alpha."""
        expr = None
        for statement in statements:
            if isinstance(statement, Binding):
                self.assign(statement.name, self.resolve(statement.value))
            else:
                expr = self.resolve(statement)
        if not statements:
            self.error(Node(0, 0, 0), "Expression cannot be empty.")
        elif isinstance(last := statements[-1], Binding):
            self.error(last.name, f"Expression cannot be empty. End with the alpha itself: ; {shorten(last.name.text)}")
        elif whole_alpha:
            if self.kind(expr) == "VECTOR":
                self.error(last, "The alpha cannot be event data. Reduce it first, as with vec_avg.")
            elif self.kind(expr) == "GROUP":
                self.warn(last, "Grouping data used outside of group operator.")
            for name in self.unused.values():
                self.warn(name, f'Found unused variables: "{shorten(name.text)}". BRAIN refuses to submit such alphas.')
        return expr

    def assign(self, target: Name, value: Expr | None) -> None:
        """Bind a variable."""
        name = target.text.lower()
        if name in OPERATORS or name in RETIRED or name in _WORDS or name == "covariance":
            self.error(target, f'Invalid variable name "{name}": the language reserves it. Choose another.')
        elif name in self.catalogue.fields:
            self.error(target, f'Invalid variable name "{name}": it is a data field. Choose another.')
        self.variables[name] = value
        self.unused[name] = target

    def kind(self, expr: Expr | None) -> str | None:
        """MATRIX, VECTOR and so on; None where it cannot be known."""
        if isinstance(expr, FieldRef):
            field = self.catalogue.fields.get(expr.name)
            return field.kind if field else None
        if isinstance(expr, Call):
            operator = OPERATORS.get(expr.operator)
            return operator.result if operator else None
        return None if expr is None else "MATRIX"

    def resolve(self, node: Node) -> Expr | None:
        """Give the expression that a node stands for."""
        if isinstance(node, Name):
            return self.name(node)
        if isinstance(node, Apply):
            return self.apply(node)
        if not isinstance(node, Number):
            self.error(node, "Unexpected string. Quotes belong around an attribute's value only.")
        elif abs(node.value) > MAX_NUMBER:
            self.error(node, "Number is too large: the limit is 34 followed by 37 zeros.")
        else:
            return Constant(node.value)
        return None

    def name(self, node: Name) -> Expr | None:
        """Resolve a bare name: a variable, a literal such as `nan`, or a field."""
        name = node.text.lower()
        if name in self.variables:
            self.unused.pop(name, None)
            return self.variables[name]
        if name in _WORDS:
            return Constant(_WORDS[name])
        fields = self.catalogue.fields
        if name in fields and fields[name].kind == "SYMBOL":
            self.error(node, f"Invalid data field {name}. It identifies a stock and holds no numbers.")
        elif len(name) > MAX_NAME:
            self.error(node, f"Name is too long: the limit is {MAX_NAME} characters.")
        elif name in fields or self.catalogue is _UNCHECKED or (self.catalogue.any_field and name != "inf"):
            return FieldRef(name)
        else:
            if name in OPERATORS:
                hint = f" Call it: {OPERATORS[name].signature}."
            else:
                meant = _SYNONYMS[name] if _SYNONYMS.get(name) in fields else name
                hint = hint_for_name(name) or suggest(meant, [*fields, *self.variables])
            self.error(node, f'Attempted to use unknown variable "{shorten(node.text)}".{hint}')
        return None

    def known_operators(self) -> list[str]:
        """The names to offer in place of a misspelled operator."""
        return list(self.catalogue.operators)

    def operator(self, node: Name) -> Operator | None:
        """Look up the operator of a call, or report why it cannot be used."""
        name, catalogue = node.text.lower(), self.catalogue
        available = catalogue.operators
        if name in available:
            if name in OPERATORS:
                return OPERATORS[name]
            if name in catalogue.signatures:
                with contextlib.suppress(ValueError):
                    return Operator.from_signature(catalogue.signatures[name])
            hint = " Its signature is not known."
        elif name in OPERATORS:
            kind = "a local" if OPERATORS[name].level == "extension" else "a higher-level"
            hint = f" It is {kind} operator that is not available here."
        elif name not in self.variables and (foreign := hint_for_call(name, 0, available)):
            hint = foreign
        elif name in RETIRED:
            hint = f' Did you mean "{RETIRED[name]}"?'
        elif name in self.variables or name in catalogue.fields:
            hint = " It is data, so write it without brackets."
        else:
            hint = f' Did you mean "ts_{name}"?' if f"ts_{name}" in available else suggest(name, self.known_operators())
        self.error(node, f'Attempted to use inaccessible or unknown operator "{shorten(node.text)}".{hint}')
        return None

    def apply(self, node: Apply) -> Expr | None:
        """Resolve a call."""
        if self.catalogue is _UNCHECKED and node.name.text.lower() not in OPERATORS:
            return self.as_written(node)
        errors = len(self.errors)
        operator = self.operator(node.name)
        positional = [argument for argument in node.arguments if not isinstance(argument, Binding)]
        if operator is None:
            for argument in positional:
                self.resolve(argument)
            return None
        named = self.named(operator, node) if len(positional) < len(node.arguments) else {}
        if operator.name not in OPERATORS:
            return self.published(operator, node, positional, named)
        if operator.windowed and "lookback" not in named and _ends_in_window(operator, positional):
            named["lookback"] = positional.pop()
        inputs = [self.resolve(argument) for argument in positional]
        if self.count_inputs(operator, node, len(inputs)):
            self.check_kinds(operator, positional, inputs)
        attributes = self.attributes(operator, node, named)
        resolved = tuple([x for x in inputs if x is not None])
        if len(self.errors) > errors or len(resolved) < len(inputs) or attributes is None:
            return None
        if len(resolved) == 2 and self.suggests_dialects:
            bound = resolved[1].value if isinstance(resolved[1], Constant) else None
            if doubt := warning_for_call(node.name.text, bound, isinstance(resolved[0], FieldRef)):
                self.warn(node, doubt)
        if operator.name == "reverse":
            return negate(resolved[0])
        call = Call(operator.name, resolved, attributes)
        if self.units and (mismatch := self.units.mismatch(call)):
            self.warn(positional[mismatch[0]], mismatch[1])
        return call

    def published(self, operator: Operator, node: Apply, positional: list[Node], named: dict[str, Node]) -> Call | None:
        """A call of an operator that is known only by its signature, which does not say what values attributes take."""
        call = self.as_written(node)
        if call is None:
            return None
        errors = len(self.errors)
        if operator.windowed and "lookback" not in named and _ends_in_window(operator, positional):
            named["lookback"] = positional.pop()
            if "lookback" not in call.attributes:
                self.value(WINDOW, named["lookback"])
        if self.count_inputs(operator, node, len(positional)):
            self.check_kinds(operator, positional, [*call.inputs, Constant(0.0)][: len(positional)])
        self.require(operator, node, named)
        return None if len(self.errors) > errors else call

    def as_written(self, node: Apply) -> Call | None:
        """A call read without a signature. A last input that could be a window is held as one, which prints alike."""
        given = [self.resolve(argument) for argument in node.arguments if not isinstance(argument, Binding)]
        inputs = [x for x in given if x is not None]
        bindings = sorted((x for x in node.arguments if isinstance(x, Binding)), key=lambda x: x.name.text.lower())
        attributes: dict[str, Attribute] = {}
        for binding in bindings:
            if binding.name.text.lower() == "lookback":
                attributes["lookback"] = self.value(WINDOW, binding.value)
            else:
                attributes[binding.name.text] = self.untyped(binding)
        if len(inputs) < len(given) or None in attributes.values():
            return None
        days = constant_value(inputs[-1]) if inputs and "lookback" not in attributes else None
        if days is not None and 1 <= days <= MAX_WINDOW and days.is_integer():
            inputs.pop()
            attributes["lookback"] = int(days)
        return Call(node.name.text.lower(), tuple(inputs), attributes)

    def untyped(self, binding: Binding) -> Attribute:
        """The value of an attribute that has no declaration."""
        node = binding.value
        word = node.text.lower() if isinstance(node, Name) else None
        if word in ("true", "false"):
            return word == "true"
        if isinstance(node, String) or (isinstance(node, Name) and word != "nan" and word not in self.variables):
            return node.text
        return math.nan if word == "nan" else self.value(Parameter(binding.name.text, "number"), node)

    def named(self, operator: Operator, node: Apply) -> dict[str, Node]:
        """The call's `name=value` arguments, by lower-case name."""
        named: dict[str, Node] = {}
        for argument in node.arguments:
            if isinstance(argument, Binding):
                name = argument.name.text.lower()
                if name in named:
                    self.error(argument.name, f'Attribute "{name}" is given twice.')
                elif name not in operator.attributes:
                    hint = suggest("lookback" if name in ("d", "window") else name, operator.attributes)
                    self.error(argument.name, f'Unknown attribute "{shorten(name)}" of {operator.signature}.{hint}')
                named[name] = argument.value
        return named

    def count_inputs(self, operator: Operator, node: Apply, count: int) -> bool:
        """Whether the operator takes that many inputs. If not, report it."""
        wanted = len(operator.inputs)
        if count == wanted or (operator.variadic and wanted < count <= MAX_INPUTS):
            return True
        bound = f"exactly {wanted}"
        if operator.variadic:
            bound = f"at least {wanted}" if count < wanted else f"at most {MAX_INPUTS}"
        fix = f"Write {operator.signature}"
        if count > wanted and any(name != "lookback" for name in operator.attributes):
            fix += ", with each attribute named"
        hint = hint_for_call(operator.name, count, self.catalogue.operators)
        self.error(node, f"Invalid number of inputs : {count}, should be {bound} input(s). {fix}.{hint}")
        return False

    def check_kinds(self, operator: Operator, nodes: list[Node], inputs: Sequence[Expr | None]) -> None:
        """Report each input that is not of the kind that the operator takes there."""
        for index, (node, expr) in enumerate(zip(nodes, inputs, strict=True)):
            wanted = operator.inputs[index] if index < len(operator.inputs) else "MATRIX"
            kind = self.kind(expr)
            if kind is None or kind == wanted:
                continue
            if wanted == "VECTOR":
                self.error(node, f"Got invalid input at index {index}, must be an event data. Use a VECTOR field.")
            elif kind == "VECTOR":
                self.error(node, f"Operator {operator.name} does not support event inputs. Wrap it in vec_avg.")
            elif kind == "GROUP" and operator.category is not Category.GROUP:
                self.warn(node, "Grouping data used outside of group operator.")
            elif wanted == "GROUP" and operator.name != "densify":
                message = f'Incompatible unit for input of "{operator.name}" at index {index}, expected "Unit[Group:1]"'
                self.warn(node, f"{message}. Use a group field, bucket or densify.")

    def require(self, operator: Operator, node: Apply, named: dict[str, Node]) -> None:
        """Report each required attribute that is missing."""
        for name, parameter in operator.attributes.items():
            if parameter.required and name not in named:
                self.error(node, f'Required attribute "{name}" must have a value. Write {operator.signature}.')

    def attributes(self, operator: Operator, node: Apply, named: dict[str, Node]) -> dict[str, Attribute] | None:
        """Every attribute's value, defaults included; None if one is invalid."""
        if not operator.attributes:
            return {}
        self.require(operator, node, named)
        attributes: dict[str, Attribute] = {}
        whole = True
        for name, parameter in operator.attributes.items():
            attributes[name] = self.value(parameter, named[name]) if name in named else parameter.default
            whole &= name not in named or attributes[name] is not None
        if operator.name == "bucket":
            if ("range" in named) == ("buckets" in named):
                self.error(node, 'Required attribute "range" or "buckets" must have a value, and only one of them.')
            elif isinstance(span := attributes["range"], tuple):
                attributes["buckets"] = expand_range(*span)
        return attributes if whole else None

    def value(self, parameter: Parameter, node: Node) -> Attribute:
        """One attribute's value; None if it is invalid."""
        given: float | str | None
        if isinstance(node, String) or (isinstance(node, Name) and parameter.type == "word"):
            given = node.text
        elif (expr := self.resolve(node)) is None:
            return None
        else:
            given = constant_value(expr)
        if given is None:
            self.error(node, f'Got invalid value for attribute "{parameter.spelling}", must be constant or string.')
            return None
        if parameter is WINDOW and isinstance(given, float):
            given = self.window(given)
        try:
            return convert_value(parameter, given)
        except InvalidValueError as wanted:
            shown = shorten(given, 40) if isinstance(given, str) else f"{given:.15g}"
            message = f'Got invalid value "{shown}" for attribute "{parameter.spelling}", should be {wanted}.'
            fractional = parameter is WINDOW and isinstance(given, float) and given > 1 and given % 1 > 0
            advice = " --dialect alpha101 rounds a window down." if fractional and self.suggests_dialects else ""
            self.error(node, message + advice)
            return None

    def window(self, days: float) -> float:
        """The window that a number stands for."""
        return days


def _ends_in_window(operator: Operator, positional: list[Node]) -> bool:
    """In `ts_corr(x, 20)` an input is missing; in `ts_corr(x, y)` it is the window."""
    if len(positional) > len(operator.inputs):
        return True
    return len(positional) > 1 and isinstance(positional[-1], Number)
