"""The FASTEXPR language: checking, printing and analysing expressions. Nothing here evaluates one."""

from sim_adapters.fastexpr.checker import Checked, check
from sim_adapters.fastexpr.levels import is_level_free, level_advice
from sim_adapters.fastexpr.operators import BASE_OPERATORS, BRAIN_OPERATORS, LOCAL_OPERATORS, MAX_OPERATORS, OPERATORS
from sim_adapters.fastexpr.parsing import canonical, canonical_text, parse
from sim_adapters.fastexpr.printer import operator_count, render
from sim_adapters.fastexpr.problems import ExpressionError, Problem
from sim_adapters.fastexpr.signature import Category, Operator
from sim_adapters.fastexpr.transform import fields_of, lookback, negate, ordered, rewrite
from sim_adapters.fastexpr.translation import check_formula, parse_formula, translate
from sim_adapters.fastexpr.tree import Call, Constant, Expr, FieldRef, subexpressions

__all__ = [
    "BASE_OPERATORS",
    "BRAIN_OPERATORS",
    "LOCAL_OPERATORS",
    "MAX_OPERATORS",
    "OPERATORS",
    "Call",
    "Category",
    "Checked",
    "Constant",
    "Expr",
    "ExpressionError",
    "FieldRef",
    "Operator",
    "Problem",
    "canonical",
    "canonical_text",
    "check",
    "check_formula",
    "fields_of",
    "is_level_free",
    "level_advice",
    "lookback",
    "negate",
    "operator_count",
    "ordered",
    "parse",
    "parse_formula",
    "render",
    "rewrite",
    "subexpressions",
    "translate",
]
