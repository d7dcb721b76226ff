"""Proven operator norms of chains of affine operations."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.network import Node
from unrectify.graph.ops import Shape, flat
from unrectify.graph.ops.affine import Weighted
from unrectify.lipschitz_bounds.frequencies import frequencies, symbol_error, symbols, torus_for
from unrectify.numerics.rounding import TINY, gamma, lifted
from unrectify.numerics.spectra import spectral_norm
from unrectify.propagation.walkers import Rules
from unrectify.support.budget import UNLIMITED, Budget
from unrectify.support.sizes import BATCH_VALUES, CACHE_VALUES, batch_length

_DENSE_VALUES = BATCH_VALUES // 2  # A matrix is held together with its magnitudes.
_QUICK_WORK = 2e8  # So many operations are done whatever the budget.
_MATRIX_SHARE = 1 / 16  # The most of a budget that the whole matrix of one convolution may take.
_SHORT_CHAIN = 4
_PLAIN = ops.Dense | ops.Scale | ops.Gather  # Alone, each has a tight norm without its matrix.

_Factor = tuple[Node, Shape]  # With the shape of its input.


@dataclass(frozen=True)
class Norms:
    spectral: float
    frobenius: float


def chain_norms(chain: Sequence[Node], shape: Shape, budget: Budget = UNLIMITED) -> Norms:
    """Bounds on the norms of a chain's linear part, for an input of this shape.

    They are tight for small chains. Otherwise each factor is bounded alone, and once the budget
    is spent only by quick, looser means.
    """
    factors = factors_of(chain, shape)
    size = math.prod(shape)
    if not factors:
        return Norms(1.0, math.sqrt(size))
    is_small = is_measured_whole(chain, factors, size)
    if len(factors) == 1 and isinstance(factors[0][0].op, ops.Conv):  # Its frequencies are quicker.
        sides = size, chain[-1].size
        work = 8 * max(sides) * min(sides) ** 2
        is_small &= work < _QUICK_WORK + _MATRIX_SHARE * budget.operations_left
    whole = _dense_norms(chain, shape) if is_small and not budget.is_spent else None
    # In a long chain, the rounding of the product can outgrow the product of the norms.
    if whole and len(factors) <= _SHORT_CHAIN:
        return whole
    apart = _factor_norms(factors, len(chain), budget)
    whole = whole or apart
    return Norms(min(whole.spectral, apart.spectral), min(whole.frobenius, apart.frobenius))


def is_measured_whole(chain: Sequence[Node], factors: list[_Factor], size: int) -> bool:
    """Whether it pays to form the matrix of a chain that reads so many values."""
    is_plain = len(factors) == 1 and isinstance(factors[0][0].op, _PLAIN)
    return size * max(size, *(node.size for node in chain)) <= _DENSE_VALUES and not is_plain


def _factor_norms(factors: list[_Factor], length: int, budget: Budget) -> Norms:
    spectral = [_SPECTRAL(*factor, budget) for factor in factors]
    if 0 in spectral:
        return Norms(0.0, 0.0)
    total = functools.reduce(lambda a, b: max(a * b, TINY), spectral)
    total *= 1 + gamma(length) * (len(factors) > 1)
    if not total < math.inf:
        return Norms(math.inf, math.inf)
    ratios = [_FROBENIUS(*factor) / norm for factor, norm in zip(factors, spectral)]
    return Norms(total, total * min(ratios))


def _dense_norms(chain: Sequence[Node], shape: Shape) -> Norms | None:
    """The norms of the chain's whole matrix, unless that overflows."""
    matrix = sizes = torch.eye(math.prod(shape), dtype=torch.float64).reshape(-1, *shape)
    terms = 0
    for node in chain:
        op = cast(ops.Linear, node.op)
        matrix, sizes = op.linear(matrix), op.map_weights(torch.abs).linear(lifted(sizes))
        terms += op.terms + 2  # Each factor keeps the two spare terms that gamma adds.
    if not sizes.isfinite().all():
        return None
    error = gamma(terms) * _length(sizes)
    return Norms(spectral_norm(flat(matrix), error), _length(matrix) + error)


def _length(values: Tensor) -> float:
    """A bound on the root of the sum of squares, which neither overflows nor underflows."""
    largest = float(values.abs().max())
    return largest and largest * float((values / largest).norm()) * (1 + gamma(values.numel()))


def keeps_values(node: Node) -> bool:
    """Whether the node's linear part is the identity on flat vectors."""
    op = node.op
    return isinstance(op, ops.Reshape) or (isinstance(op, ops.Scale) and op.only_shifts)


def factors_of(chain: Sequence[Node], shape: Shape) -> list[_Factor]:
    """Each node that changes lengths. Batch norm joins the layer before."""
    factors: list[_Factor] = []
    for node, source in zip(chain, [shape, *(node.shape for node in chain)]):
        if keeps_values(node):
            continue
        if factors and (both := _merged(factors[-1][0], node)):
            factors[-1] = both, factors[-1][1]
        else:
            factors.append((node, source))
    return factors


def along_axis(values: Tensor, shape: Shape, axis: int) -> Tensor | None:
    """One value for each position on an axis, if they vary along no other."""
    lengths = [1] * (len(shape) - values.ndim) + list(values.shape)
    return values.flatten().expand(shape[axis]) if lengths[axis] == values.numel() else None


def _merged(layer: Node, after: Node) -> Node | None:
    """One node for a layer and a scaling of its rows. Every norm of a layer covers the rounding."""
    op = layer.op
    if not isinstance(op, ops.Dense | ops.Conv) or getattr(op, "transposed", False):
        return None
    if not isinstance(after.op, ops.Scale) or layer.shape != after.shape:
        return None
    if (rows := along_axis(after.op.weight, after.shape, 1 - op.weight.ndim)) is None:
        return None
    scaled = op.map_weights(lambda w: (w.movedim(0, -1) * rows).movedim(-1, 0))
    return dataclasses.replace(layer, op=scaled)


def _row_sums(op: ops.Linear, source: Shape) -> Tensor:
    return op.map_weights(torch.abs).linear(torch.ones(1, *source).double())


def _frobenius(op: ops.Linear, source: Shape, largest: float) -> float:
    squares = _row_sums(op.map_weights(lambda w: (w / largest).square()), source)
    return largest * math.sqrt(float(squares.sum())) * (1 + gamma(squares.numel() + op.terms))


def _schur(op: ops.Linear, node: Node, source: Shape) -> float:
    """The root of the largest absolute row sum times the largest absolute column sum."""
    rows, ones = float(_row_sums(op, source).max()), torch.ones(1, *node.shape).double()
    columns = float(op.map_weights(torch.abs).adjoint(ones, source)[0].max())
    if not op.terms and columns <= 1:  # Values only move, and none is repeated.
        return columns
    return math.sqrt(rows) * math.sqrt(columns) * (1 + gamma(node.size + op.terms))


def _dense(op: ops.Dense, node: Node, source: Shape, budget: Budget) -> float:
    bound = _schur(op, node, source)
    if 8 * op.weight.numel() * min(op.weight.shape) >= _QUICK_WORK + budget.operations_left:
        return bound
    return min(bound, spectral_norm(op.weight, gamma(1) * _length(op.weight)))


def _convolution(op: ops.Conv, node: Node, source: Shape, budget: Budget) -> float:
    tight = _convolution_norm(op, source, node.shape, budget)
    return min(_schur(op, node, source), tight if tight < math.inf else _unfolded_norm(op))


def _resample(op: ops.Resample, node: Node, source: Shape, _: Budget) -> float:
    bound = _schur(op, node, source)
    if source[op.axis] * len(op.index) > _DENSE_VALUES:
        return bound
    matrix = op.weight.new_zeros(len(op.index), source[op.axis]).scatter_add(1, op.index, op.weight)
    return min(bound, spectral_norm(matrix, gamma(op.terms) * bound))


_SPECTRAL = Rules[float](
    "spectral norms",
    {
        ops.Scale: lambda op, node, source, _: float(op.weight.abs().max()),
        ops.Gather: lambda op, node, source, _: _schur(op, node, source),
        ops.Dense: _dense,
        ops.Conv: _convolution,
        ops.Resample: _resample,
    },
)
_FROBENIUS = Rules[float](
    "Frobenius norms",
    {
        ops.Gather: lambda op, _, source: _frobenius(op, source, 1.0),
        Weighted: lambda op, _, source: _frobenius(op, source, float(op.weight.abs().max())),
        ops.Resample: lambda op, _, source: _length(_row_sums(op, source)),  # Taps may repeat.
    },
)


def _unfolded_norm(conv: ops.Conv) -> float:
    """A quick bound: the kernel as a matrix, on patches that hold each input only so often."""
    axes = zip(conv.weight.shape[2:], conv.strides, conv.dilations)
    repeats = math.prod(-(-taps // (s // math.gcd(s, d))) for taps, s, d in axes)
    matrices = conv.weight.flatten(1).unflatten(0, (conv.groups, -1))
    norm = spectral_norm(matrices, gamma(1) * _length(matrices))
    return norm * math.sqrt(repeats) * (1 + gamma(2))


def _convolution_norm(conv: ops.Conv, source: Shape, shape: Shape, budget: Budget) -> float:
    """The zero-padded convolution is part of one on a torus, which splits by frequency."""
    if conv.transposed:  # It is the transpose of the plain one with the same weights.
        conv, source, shape = dataclasses.replace(conv, transposed=False), shape, source
    turns = frequencies(torus_for(conv, source, shape))
    if conv.weight[0, 0].numel() == 1:
        turns = turns[:1]
    error = symbol_error(conv) * _length(conv.weight.abs().flatten(2).sum(2))
    entries = math.prod(conv.weight.shape[:2]) * math.prod(conv.strides)
    bound = 0.0
    for part in turns.split(batch_length(entries, CACHE_VALUES)):
        if not budget.step():
            return math.inf
        bound = spectral_norm(symbols(conv, part), at_least=bound)
    return bound + error
