"""Reading a formula in a dialect, as the FASTEXPR expression that has the same values."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from sim_adapters.catalogue import Catalogue
from sim_adapters.errors import UsageError
from sim_adapters.fastexpr.checker import WHOLE_TABLE, Checked, Checker, check
from sim_adapters.fastexpr.dialects.dialect import Dialect, Function, UntranslatableError
from sim_adapters.fastexpr.dialects.hints import DIALECTS
from sim_adapters.fastexpr.operators import MAX_OPERATORS
from sim_adapters.fastexpr.parsing import parse
from sim_adapters.fastexpr.printer import operator_count, render
from sim_adapters.fastexpr.problems import ExpressionError, Problem, shorten
from sim_adapters.fastexpr.syntax import FASTEXPR, Apply, Binding, Name, Node, join_programs
from sim_adapters.fastexpr.transform import constant_value
from sim_adapters.fastexpr.tree import Constant, Expr


def check_formula(text: str, dialect: str | None, catalogue: Catalogue | None = None) -> Checked:
    """As `check`, for a formula in a dialect, or in FASTEXPR if that is None. Problems point into the formula."""
    if dialect is None:
        return check(text, catalogue)
    checked = _Translator(text, catalogue or WHOLE_TABLE, _dialect(dialect)).check()
    count = operator_count(checked.expr) if checked.expr else checked.operator_count
    if checked.ok and count > MAX_OPERATORS:
        message = f"Too many operators once it is translated: {count}, and the limit is {MAX_OPERATORS}."
        return Checked(None, (Problem.at(text, 0, len(text), message),), checked.warnings, count)
    return replace(checked, operator_count=count)


def parse_formula(text: str, dialect: str | None, catalogue: Catalogue | None = None) -> Expr:
    """As `parse`, for a formula in a dialect, or in FASTEXPR if that is None."""
    if dialect is None:
        return parse(text, catalogue)
    checked = check_formula(text, dialect, catalogue)
    if checked.expr is None:
        raise ExpressionError(checked.errors)
    return checked.expr


def translate(text: str, dialect: str | None, catalogue: Catalogue | None = None) -> str:
    """Write a formula of another notation as FASTEXPR.

    Args:
        text: The formula.
        dialect: "qlib" or "alpha101". With None, the text is given back as it is.
        catalogue: The fields and operators that it may use. By default, any.

    Returns:
        FASTEXPR text that has the formula's values.

    Raises:
        RepairError: The formula is not valid, or cannot be translated. The message gives each place and cause.
        UsageError: There is no such dialect.
    """
    return text if dialect is None else render(parse_formula(text, dialect, catalogue))


def split_formulas(lines: Iterable[str], dialect: str | None, plain: Callable[[str], str]) -> Iterator[str]:
    """Give the formulas of a file: a line each, unless one plainly goes on over several."""
    return join_programs(lines, FASTEXPR if dialect is None else _dialect(dialect).spelling, plain)


def _dialect(name: str) -> Dialect:
    if name.lower() not in DIALECTS:
        raise UsageError(f"There is no dialect {shorten(name)!r}. Use {' or '.join(DIALECTS)}.")
    return DIALECTS[name.lower()]


class _Body(Checker):
    """Resolves the FASTEXPR that defines a dialect's function. Arithmetic on numbers, such as the window, is done."""

    suggests_dialects = False

    def assign(self, target: Name, value: Expr | None) -> None:
        self.variables[target.text] = value

    def apply(self, node: Apply) -> Expr | None:
        expr = super().apply(node)
        number = None if expr is None else constant_value(expr)
        return expr if number is None else Constant(number)


class _Translator(Checker):
    """Puts its definition in place of each name and call that the dialect has, and leaves the rest to `Checker`."""

    most_operators_read = MAX_OPERATORS
    suggests_dialects = False

    def __init__(self, text: str, catalogue: Catalogue, dialect: Dialect) -> None:
        super().__init__(text, catalogue, None, dialect.spelling)
        self.dialect = dialect
        self.truths: set[Expr | None] = set()

    def name(self, node: Name) -> Expr | None:
        name = node.text.lower()
        if name.startswith("$") and self.refuses(node):
            return None
        for pattern, body in self.dialect.data.items():
            if name not in self.variables and (match := re.fullmatch(pattern, name)):
                return self.expand(node, match.expand(body), {})
        if not name.isidentifier():
            self.error(node, f'Attempted to use unknown variable "{shorten(node.text)}".')
            return None
        return super().name(node)

    def assign(self, target: Name, value: Expr | None) -> None:
        if not target.text.isidentifier():
            self.error(target, f'Invalid variable name "{shorten(target.text)}". Use letters, digits and _ alone.')
        super().assign(target, value)

    def apply(self, node: Apply) -> Expr | None:
        name, function = node.name.text, self.dialect.function(node.name.text)
        if self.refuses(node.name):
            return None
        if function is None or any(isinstance(argument, Binding) for argument in node.arguments):
            return super().apply(node)
        inputs = [x for argument in node.arguments if (x := self.resolve(argument)) is not None]
        if len(inputs) < len(node.arguments):
            return None
        if self.truths.issuperset(inputs) and name.lower() in self.dialect.on_truths:
            name = self.dialect.on_truths[name.lower()]
            function = self.dialect.function(name) or function
        try:
            if inputs and self.dialect.overloads(name, constant_value(inputs[-1]) if inputs[1:] else None):
                variables = {f"x{i}": x for i, x in enumerate(inputs)}
                return self.expand(node, f"{name.lower()}({', '.join(variables)})", variables)
            expr = self.call(node, function, inputs)
        except UntranslatableError as error:
            self.error(node, str(error))
            return None
        if name.lower() in self.dialect.truths:
            self.truths.add(expr)
        return expr

    def call(self, node: Apply, function: Function, inputs: list[Expr]) -> Expr | None:
        """Give what the function's definition makes of these inputs."""
        signature = f"{node.name.text}({function.parameters})"
        if len(inputs) != len(function.names):
            raise UntranslatableError(f"Invalid number of inputs : {len(inputs)}. Write {signature}.")
        variables = dict(zip(function.names, inputs, strict=True))
        days = constant_value(variables["d"]) if "d" in variables else 0.0
        if days is None:
            raise UntranslatableError(f"In {signature}, d is a window and must be a number.")
        body = function.body if isinstance(function.body, str) else function.body(days)
        return self.expand(node, body, variables | {"d": Constant(self.window(days))})

    def expand(self, node: Node, body: str, variables: Mapping[str, Expr]) -> Expr | None:
        """Resolve a definition, and lay its problems at the place in the formula that called for it."""
        inner = _Body(body, self.catalogue, None)
        inner.variables |= variables
        checked = inner.check(whole_alpha=False)
        for message in dict.fromkeys(problem.message for problem in checked.errors):
            self.error(node, message)
        for message in dict.fromkeys(problem.message for problem in checked.warnings):
            self.warn(node, message)
        return checked.expr

    def refuses(self, node: Name) -> bool:
        """Report a name that the dialect has and FASTEXPR cannot express."""
        reasons = [why for pattern, why in self.dialect.refused.items() if re.fullmatch(pattern, node.text.lower())]
        for reason in reasons:
            self.error(node, f"{shorten(node.text)} cannot be translated. {reason}")
        return bool(reasons)

    def window(self, days: float) -> float:
        return float(self.dialect.window(days))

    def known_operators(self) -> list[str]:
        return [*super().known_operators(), *map(str.lower, self.dialect.functions)]
