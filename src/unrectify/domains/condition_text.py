"""Conditions as people type them, such as ``0 <= y0 <= 2*x1 + 1 or y1 > y0``."""

import ast
import re
from typing import Any

from unrectify.domains.cases import Clause
from unrectify.domains.formulas import Expander
from unrectify.domains.inequalities import Assembler
from unrectify.domains.variables import NUMBERED, Variables, place_of
from unrectify.graph.network import Network
from unrectify.support.errors import DomainError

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


def clauses_of(text: str, net: Network, holds: bool) -> tuple[list[Clause], list[str]]:
    """The clauses where a condition ``holds`` or fails, and notes on rounding. No code is run."""
    variables, sizes = Variables.of(net), {"x": net.input_size, "y": net.output_size}

    def number_of(name: str) -> int:
        if not (found := NUMBERED.fullmatch(name)):
            raise ValueError(f"{name} is no variable")
        letter, index = place_of(found)
        if index >= sizes[letter]:
            raise ValueError(f"there is no {name}, since the last is {letter}{sizes[letter] - 1}")
        return index if letter == "x" else net.input_size + index

    def refusal(fault: str) -> DomainError:
        example = variables.with_names("y0 <= 2*x0 + 1")
        quotes = " A name with other signs than letters needs quotes." if variables else ""
        remedy = f"Compare sums of inputs and outputs, by name or as x0, y0 and so on: {example}"
        return DomainError(fault, remedy=f"{remedy}.{quotes}")

    if not isinstance(text, str):
        raise refusal(f"A {type(text).__name__} is no condition.")
    assembler, code = Assembler(net.input_size, net.output_size), None
    try:
        code = variables.with_numbers(text, sizes)
        code = " ".join(code.replace("≤", "<=").replace("≥", ">=").replace("−", "-").split())
        code = re.sub("(?<![<>=!])=(?!=)", "==", code)
        formula = _prefix_form(ast.parse(code, mode="eval").body)
        clauses = [*map(assembler.clause, Expander(number_of).choices(formula, holds=holds))]
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else str(error)
        reason = reason if code is None else variables.with_names(reason)
        raise refusal(f"The condition {text!r:.80} cannot be read: {reason}.") from error
    if not clauses:
        raise refusal(f"The condition {text!r:.80} is always true.")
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
