"""Maxima, products and normalisations, spelled in linear steps, ReLUs and curves."""

import math

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.ops.product import Range
from unrectify.numerics.rounding import TINY, gamma
from unrectify.search.folding.folder import NEGLIGIBLE, Folder
from unrectify.search.folding.tape import Step, Value
from unrectify.support.errors import LimitError
from unrectify.support.sizes import BATCH_VALUES

_RELU, _SQUARE = ops.Piecewise.relu(), ops.Pointwise("power", 2.0)


def maximum(folder: Folder, op: ops.Max, x: Value) -> Value:
    """A knockout tournament with max(a, b) = a + relu(b - a), among the candidates that may win."""
    x = x if op.sign > 0 else _scaled(folder, x, -1)
    table = op.candidates.sort(0).values
    best, leader = x.lower[table].max(0, keepdim=True)
    is_rival = (x.upper[table] > best) | (table == table.gather(0, leader))
    is_rival[1:] &= table[1:] != table[:-1]
    # Each column lists its rivals, and is filled up with -1.
    table = table.where(is_rival, -1).sort(0, descending=True).values[: int(is_rival.sum(0).max())]
    while len(table) > 1:
        table = torch.nn.functional.pad(table, (0, 0, 0, len(table) % 2), value=-1)
        is_present = table[::2] >= 0
        first, second = table[::2][is_present], table[1::2][is_present]
        is_match = second >= 0
        a, b = (_gathered(folder, x, side[is_match]) for side in (first, second))
        lead = folder.piecewise(_RELU, _difference(folder, b, a))
        winners = _sum(folder, _gathered(folder, x, first), _spread(folder, lead, is_match))
        pairs = torch.stack([first, second.where(is_match, first)])
        x, table = (
            winners.within(x.lower[pairs].amax(0), x.upper[pairs].amax(0)),
            _ranks(is_present),
        )
    x = _gathered(folder, x, table.reshape(op.index.shape[1:]))
    return x if op.sign > 0 else _scaled(folder, x, -1)


def multiply(folder: Folder, op: ops.Multiply, x: Value, y: Value) -> Value:
    return _product(folder, folder.tightened(x), folder.tightened(y))


def divide(folder: Folder, op: ops.Divide, x: Value, y: Value) -> Value:
    return _product(folder, folder.tightened(x), folder.curve(ops.Pointwise("power", -1.0), y))


def matrix_product(folder: Folder, op: ops.MatMul, x: Value, y: Value) -> Value:
    if x.size * y.shape[-1] > BATCH_VALUES:
        raise LimitError(
            f"A product of two activations has more than {BATCH_VALUES:,} terms.",
            remedy="Study the subgraph before it.",
        )
    x, y = folder.tightened(x), folder.tightened(y)
    left, right = torch.broadcast_tensors(_places(x)[..., None, :], _places(y).mT[..., None, :, :])
    terms = _product(folder, _gathered(folder, x, left), _gathered(folder, y, right))
    return _total(folder, terms, -1).reshaped(*left.shape[:-1])


def softmax(folder: Folder, op: ops.Softmax, x: Value) -> Value:
    """Inputs are taken relative to a leader, so that a shift of them all costs no precision."""
    leader = x.upper.reshape(x.shape).argmax(op.axis, keepdim=True)
    leaders = _places(x).gather(op.axis, leader).expand(x.shape)
    reach = torch.full_like(x.lower, math.inf).masked_fill((leaders == _places(x)).flatten(), 0)
    gaps = folder.tightened(_difference(folder, x, _gathered(folder, x, leaders)))
    gaps = gaps.within(-reach, reach)
    total = _total(folder, folder.curve(ops.Pointwise("exp"), gaps), op.axis)
    shift = _expanded(folder, folder.curve(ops.Pointwise("log"), total), x.shape)
    logs = _difference(folder, gaps, shift)
    logs = logs.within(*ops.Softmax(op.axis, log=True).value_range(*_ends(gaps)))
    return logs if op.log else _not_negative(folder.curve(ops.Pointwise("exp"), logs))


def normalize(folder: Folder, op: ops.Normalize, x: Value) -> Value:
    share = 1 / x.shape[-1]  # A linear step allows for more rounding than this adds.
    if op.centred:
        x = _difference(folder, x, _expanded(folder, _total(folder, x, -1, share), x.shape))
    x = folder.tightened(x)
    variance = _not_negative(_total(folder, _not_negative(folder.curve(_SQUARE, x)), -1, share))
    padded = _scaled(folder, variance, 1, x.lower.new_tensor(op.epsilon))
    scale = _expanded(folder, folder.curve(ops.Pointwise("power", -0.5), padded), x.shape)
    return _product(folder, x, scale).within(*op.value_range(*_ends(x)))


def _product(folder: Folder, x: Value, y: Value) -> Value:
    """About the centres a and b, xy = b(x - a) + ay + (x - a)(y - b).

    The last term is (p + q)² - (p - q)², where p and q are the two factors, scaled by powers of two
    to about the same width. It joins the error where it is negligible.
    """
    a, b = (((v.lower + v.upper) / 2).reshape(v.shape) for v in (x, y))
    moves = _scaled(folder, x, 1, -a), _scaled(folder, y, 1, -b)
    widths = moves[0].magnitude, moves[1].magnitude
    rest = widths[0] * widths[1]
    matters = rest > NEGLIGIBLE * x.magnitude * y.magnitude + TINY
    result = _sum(folder, _scaled(folder, moves[0], b), _scaled(folder, y, a))
    if matters.any():
        units = matters.nonzero()[:, 0]
        power = ((widths[1] / widths[0])[units].log2() / 2).round().clamp(-500, 500)
        p, q = (
            _scaled(folder, _gathered(folder, move, units), torch.exp2(sign * power - 1))
            for move, sign in zip(moves, (1, -1))
        )
        squares = (folder.curve(_SQUARE, join(folder, p, q)) for join in (_sum, _difference))
        result = _sum(folder, result, _spread(folder, _difference(folder, *squares), matters))
    slack = rest.masked_fill(matters, 0) * (1 + gamma(1)) + TINY
    lower, upper = ops.Multiply().value_range((x.lower, x.upper), (y.lower, y.upper))
    step = Step([result], lambda given: [given], None, slack)
    return folder.record(step, x.shape, lower - TINY, upper + TINY)


def _ends(x: Value) -> Range:
    return x.lower.reshape(1, *x.shape), x.upper.reshape(1, *x.shape)


def _not_negative(x: Value) -> Value:
    return x.within(torch.zeros_like(x.lower), x.upper)


def _places(x: Value) -> Tensor:
    return torch.arange(x.size).reshape(x.shape)


def _ranks(mask: Tensor) -> Tensor:
    """Counts the places where the mask is set, and is -1 elsewhere."""
    return (mask.flatten().cumsum(0) - 1).reshape(mask.shape).where(mask, -1)


def _gathered(folder: Folder, x: Value, index: Tensor) -> Value:
    return folder.linear(ops.Gather(index), x)


def _spread(folder: Folder, x: Value, mask: Tensor) -> Value:
    return _gathered(folder, x, _ranks(mask))


def _expanded(folder: Folder, x: Value, shape: ops.Shape) -> Value:
    return _gathered(folder, x, _places(x).expand(shape))


def _scaled(folder: Folder, x: Value, weight: Tensor | float, bias: Tensor | None = None) -> Value:
    return folder.linear(ops.Scale(torch.as_tensor(weight, dtype=torch.float64), bias=bias), x)


def _sum(folder: Folder, x: Value, y: Value) -> Value:
    return folder.linear(ops.Add(), x, y.reshaped(*x.shape))


def _difference(folder: Folder, x: Value, y: Value) -> Value:
    return _sum(folder, x, _scaled(folder, y, -1))


def _total(folder: Folder, x: Value, axis: int, weight: float = 1.0) -> Value:
    index = torch.arange(x.shape[axis])[None]
    return folder.linear(ops.Resample(x.lower.new_full(index.shape, weight), index, axis), x)
