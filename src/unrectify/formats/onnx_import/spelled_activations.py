"""Recognising an activation that is spelled out in simpler operations.

The spelling is turned into one exact formula for each interval between its breakpoints. It is an
activation only if all of these are that activation's formula, term for term.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

from unrectify.formats.onnx_import import formulas
from unrectify.formats.onnx_import.activations import rescaled
from unrectify.formats.onnx_import.constants import is_rounded
from unrectify.formats.onnx_import.formulas import Erf, Formula, NoFormulaError, Polynomial, Term
from unrectify.graph import ops
from unrectify.graph.draft import Draft, Value
from unrectify.graph.network import Node

_LONGEST_SPELLING = 24
_MOST_PIECES = 32
# A rate and its reciprocal must both be ordinary floats.
_STEEPEST = 1e30
_GATES = ops.Multiply | ops.Divide
_CURVES = ("sigmoid", "tanh", "erf", "softplus", "exp", "log")
_MAGNITUDE = Formula.single(Term(degree=1))
# GELU's tanh form is x times the sigmoid of this polynomial.
_GELU_CUBIC = tuple(math.sqrt(8 / math.pi) * c for c in (0, 1, 0, 0.044715))


@dataclass(frozen=True)
class _Piece:
    """The spelling's formula in t, at x = ``side`` · t for t from ``start`` to ``end``."""

    side: int
    start: Fraction
    end: Fraction | float
    formula: Formula

    @property
    def x(self) -> Formula:
        return _MAGNITUDE * self.side


def as_activation(draft: Draft, end: Node) -> Value | None:
    """Grow a subgraph backwards from ``end``, and test it whenever it has a single source."""
    body, frontier = [end], set(end.inputs)
    while _is_scalar_function(body[0]) and len(body) <= _LONGEST_SPELLING:
        if len(frontier) == 1 and any(isinstance(node.op, _GATES) for node in body):
            (root,) = frontier
            with suppress(NoFormulaError):
                if match := _activation(_pieces(body, root)):
                    name, rate = match
                    return rescaled(draft, ops.Pointwise(name), draft.value(root), rate)
        body.insert(0, draft.nodes[max(frontier)])
        frontier = (frontier - {body[0].index}) | set(body[0].inputs)
    return None


def _is_scalar_function(node: Node) -> bool:
    op = node.op
    if isinstance(op, ops.Piecewise):
        return all(table[0].numel() == 1 for table in op.constants().values())
    is_uniform = all(constant.numel() == 1 for constant in op.constants().values())
    return is_uniform and isinstance(op, ops.Scale | ops.Pointwise | ops.Add | _GATES)


def _pieces(body: Sequence[Node], root: int) -> list[_Piece]:
    """Pieces that cover the real line. Those of positive x come first."""
    pieces: list[_Piece] = []
    pending: list[tuple[int, Fraction, Fraction | float]]
    pending = [(side, Fraction(0), math.inf) for side in (-1, 1)]
    while pending:
        if len(pending) + len(pieces) > _MOST_PIECES:
            raise NoFormulaError
        side, start, end = pending.pop()
        known = {root: _MAGNITUDE * side}
        for node in body:
            op, inputs = node.op, [known[source] for source in node.inputs]
            if not isinstance(op, ops.Piecewise):
                known[node.index] = _applied(op, inputs)
                continue
            offset, slope = _line(inputs[0])
            breaks = [formulas.as_fraction(at) for at in op.breaks.flatten().tolist()]
            cuts = ((at - offset) / slope for at in breaks if slope)
            if cut := next((t for t in cuts if start < t < end), None):
                pending += [(side, cut, end), (side, start, cut)]
                break
            inside = start + 1 if end == math.inf else (start + end) / 2
            number = sum(offset + slope * inside > at for at in breaks)
            known[node.index] = inputs[0] * op.slopes[number].item() + op.offsets[number].item()
        else:
            pieces.append(_Piece(side, start, end, known[body[-1].index]))
    return pieces


def _line(formula: Formula) -> Polynomial:
    """The offset and the slope."""
    coefficients = formula.polynomial()
    if len(coefficients) > 2:
        raise NoFormulaError
    return (*coefficients, Fraction(0), Fraction(0))[:2]


def _applied(op: ops.Operation, inputs: list[Formula]) -> Formula:
    bias = op.bias.item() if isinstance(op, ops.Linear) and op.bias is not None else 0
    match op:
        case ops.Scale():
            return inputs[0] * op.weight.item() + bias
        case ops.Add():
            return sum(inputs, Formula.of(bias))
        case ops.Multiply():
            return inputs[0] * inputs[1]
        case ops.Divide():
            return inputs[0] * inputs[1] ** -1
        case ops.Pointwise(name="power"):
            return inputs[0] ** op.parameter
        case ops.Pointwise(name=name) if name in _CURVES:
            return getattr(inputs[0], name)()
    raise NoFormulaError


def _activation(pieces: list[_Piece]) -> tuple[str, float] | None:
    """The name of f and the rate r, if the pieces are those of f(r · x) / r."""
    for name, rate, gate in _candidates(pieces[0].formula):
        with suppress(NoFormulaError):
            ratios = {piece.formula.ratio_to(piece.x * gate(piece.x)) for piece in pieces}
            if len(ratios) == 1 and is_rounded(ratios.pop() or 0, 1):
                return name, rate
    return ("hardswish", 1.0) if all(map(_is_hardswish, pieces)) else None


def _candidates(formula: Formula) -> Iterator[tuple[str, float, Callable[[Formula], Formula]]]:
    """Activations x · gate(x), each with the constants that the formula itself holds."""

    def at(coefficients: Polynomial, x: Formula) -> Formula:
        return sum((x**degree * c for degree, c in enumerate(coefficients)), Formula.of(0))

    for a, b in itertools.permutations({term.exponent for term in formula.bottom}, 2):
        inner = formulas.polynomial_sum(a, b, -1)
        if len(inner) == 2 and not inner[0] and 1 / _STEEPEST < inner[1] < _STEEPEST:
            rate = 1.0 if is_rounded(inner[1], 1) else float(inner[1])
            # The rate is not 1 in x * sigmoid(1.702 * x).
            yield "silu", rate, partial(lambda p, x: at(p, x).sigmoid(), inner)
        if _are_rounded(inner, _GELU_CUBIC):
            yield "gelu_tanh", 1.0, partial(lambda p, x: at(p, x).sigmoid(), inner)
    for factor in {term.factor for term in formula.top}:
        if isinstance(factor, Erf) and _are_rounded(factor.argument, (0, math.sqrt(0.5))):
            yield "gelu", 1.0, partial(lambda p, x: (at(p, x).erf() + 1) * 0.5, factor.argument)
    yield "mish", 1.0, lambda x: x.softplus().tanh()
    yield "softsign", 1.0, lambda x: (_MAGNITUDE + 1) ** -1


def _is_hardswish(piece: _Piece) -> bool:
    coefficients = piece.formula.polynomial()
    is_inner = piece.end <= 3 or is_rounded(piece.end, 3)
    is_outer = piece.start >= 3 or is_rounded(piece.start, 3)
    if is_inner and _are_rounded(coefficients, (0, piece.side / 2, 1 / 6)):
        return True
    return is_outer and _are_rounded(coefficients, (0, 1) if piece.side > 0 else ())


def _are_rounded(coefficients: Polynomial, ideals: Sequence[float]) -> bool:
    return len(coefficients) == len(ideals) and all(map(is_rounded, coefficients, ideals))
