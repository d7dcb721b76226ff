"""Conditions as people type them, such as ``0 <= y0 <= 2*x1 + 1 or y1 > y0``."""

import ast
import re
from typing import Any

from unrectify.domains.cases import Clause
from unrectify.domains.formulas import Expander
from unrectify.domains.inequalities import Assembler
from unrectify.support.errors import DomainError

_VARIABLE = re.compile(r"([xy])_?([0-9]+)|([xy])\[([0-9]+)\]", re.IGNORECASE)
_OPERATORS: dict[type, str] = {
    ast.And: "and",
    ast.Or: "or",
    ast.Not: "not",
    ast.UAdd: "+",
    ast.USub: "-",
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "=",
    ast.NotEq: "!=",
}
_REMEDY = "Compare sums of inputs x0, x1, … and outputs y0, y1, …, as in 'y0 <= 2*y1 + 1'."


def clauses_of(text: str, inputs: int, outputs: int, holds: bool) -> tuple[list[Clause], list[str]]:
    """The clauses where a condition ``holds`` or fails, and notes on rounding. No code is run."""

    def number_of(name: str) -> int:
        if not (found := _VARIABLE.fullmatch(name)):
            raise ValueError(f"{name} is no variable")
        letter, digits = filter(None, found.groups())
        start, count = (0, inputs) if letter in "xX" else (inputs, outputs)
        if int(digits) >= count:
            raise ValueError(f"there is no {name}, since the last is {letter}{count - 1}")
        return start + int(digits)

    if not isinstance(text, str):
        raise DomainError(f"A {type(text).__name__} is no condition.", remedy=_REMEDY)
    assembler = Assembler(inputs, outputs)
    try:
        code = " ".join(text.replace("≤", "<=").replace("≥", ">=").replace("−", "-").split())
        code = re.sub("(?<![<>=!])=(?!=)", "==", code)
        formula = _prefix_form(ast.parse(code, mode="eval").body)
        clauses = [*map(assembler.clause, Expander(number_of).choices(formula, holds=holds))]
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else error
        cause = f"The condition {text!r:.80} cannot be read: {reason}."
        raise DomainError(cause, remedy=_REMEDY) from error
    if not clauses:
        raise DomainError(f"The condition {text!r:.80} is always true.", remedy=_REMEDY)
    return clauses, list(assembler.notes)


def _prefix_form(node: ast.expr) -> Any:
    match node:
        case ast.Constant(int() | float()) | ast.Name() | ast.Subscript():
            return ast.unparse(node)
        case ast.BoolOp(op, values):
            return _OPERATORS[type(op)], *map(_prefix_form, values)
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)], _prefix_form(operand)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)], _prefix_form(left), _prefix_form(right)
        case ast.Compare(left, relations, others) if {*map(type, relations)} <= _OPERATORS.keys():
            terms = [*map(_prefix_form, (left, *others))]
            return "and", *zip((_OPERATORS[type(one)] for one in relations), terms, terms[1:])
    raise ValueError(f"{ast.unparse(node):.60} is not linear")
