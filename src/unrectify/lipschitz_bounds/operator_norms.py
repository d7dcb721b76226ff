"""Proven operator norms of chains of affine operations."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.network import Node
from unrectify.graph.ops import Shape, flat
from unrectify.lipschitz_bounds.frequencies import frequencies, symbol_error, symbols, torus_for
from unrectify.numerics.rounding import gamma
from unrectify.numerics.spectra import CHUNK_VALUES, TINY, lifted, spectral_norm
from unrectify.support.budget import UNLIMITED, Budget

_DENSE_VALUES = 1 << 21
_FLOPS_A_SECOND = 1e10  # A cautious rate, to tell what cannot finish in time.
_SHORT_CHAIN = 4

_Factor = tuple[ops.Linear, Shape, Shape]


@dataclass(frozen=True)
class Norms:
    spectral: float
    frobenius: float


def chain_norms(chain: Sequence[Node], shape: Shape, budget: Budget = UNLIMITED) -> Norms:
    """Bounds on the norms of a chain's linear part, for an input of this shape.

    They are tight for small chains. Otherwise each factor is bounded alone, and once the budget
    has passed only by quick, looser means.
    """
    factors = _factors(chain, shape)
    size = math.prod(shape)
    if not factors:
        return Norms(1.0, math.sqrt(size))
    widest = max(node.size for node in chain)
    is_plain = len(factors) == 1 and isinstance(factors[0][0], ops.Dense | ops.Scale | ops.Gather)
    is_small = size * max(size, widest) <= _DENSE_VALUES and not is_plain
    whole = _dense_norms(chain, shape) if is_small and not budget.is_spent else None
    # In a long chain, the rounding of the product can outgrow the product of the norms.
    if whole and len(factors) <= _SHORT_CHAIN:
        return whole
    apart = _factor_norms(factors, len(chain), budget)
    whole = whole or apart
    return Norms(min(whole.spectral, apart.spectral), min(whole.frobenius, apart.frobenius))


def _factor_norms(factors: list[_Factor], length: int, budget: Budget) -> Norms:
    spectral = [_spectral(*factor, budget) for factor in factors]
    if 0 in spectral:
        return Norms(0.0, 0.0)
    total = functools.reduce(lambda a, b: max(a * b, TINY), spectral)
    total *= 1 + gamma(length) * (len(factors) > 1)
    if not total < math.inf:
        return Norms(math.inf, math.inf)
    ratios = [_frobenius(op, source) / norm for (op, source, _), norm in zip(factors, spectral)]
    return Norms(total, total * min(ratios))


def _dense_norms(chain: Sequence[Node], shape: Shape) -> Norms | None:
    """The norms of the chain's whole matrix, unless that overflows."""
    matrix = sizes = torch.eye(math.prod(shape), dtype=torch.float64).reshape(-1, *shape)
    terms = 0
    for node in chain:
        assert isinstance(node.op, ops.Linear)
        matrix, sizes = node.op.linear(matrix), node.op.map_weights(torch.abs).linear(lifted(sizes))
        terms += node.op.terms + 2
    if not sizes.isfinite().all():
        return None
    error = gamma(terms) * _length(sizes)
    return Norms(spectral_norm(flat(matrix), error), _length(matrix) + error)


def _length(values: Tensor) -> float:
    """A bound on the root of the sum of squares, which neither overflows nor underflows."""
    largest = float(values.abs().max())
    return largest and largest * float((values / largest).norm()) * (1 + gamma(values.numel()))


def _factors(chain: Sequence[Node], shape: Shape) -> list[_Factor]:
    """Each operation that changes lengths, with its shapes. Batch norm joins the layer before."""
    factors: list[_Factor] = []
    for node in chain:
        op, source, shape = node.op, shape, node.shape
        assert isinstance(op, ops.Linear)
        if isinstance(op, ops.Reshape) or (isinstance(op, ops.Scale) and op.only_shifts):
            continue
        follows = bool(factors) and factors[-1][2] == shape
        if (
            follows
            and isinstance(op, ops.Scale)
            and (both := _scaled(factors[-1][0], op.weight, shape))
        ):
            factors[-1] = both, *factors[-1][1:]
        else:
            factors.append((op, source, shape))
    return factors


def along_axis(values: Tensor, shape: Shape, axis: int) -> Tensor | None:
    """One value for each position on an axis, if they vary along no other."""
    lengths = [1] * (len(shape) - values.ndim) + list(values.shape)
    return values.flatten().expand(shape[axis]) if lengths[axis] == values.numel() else None


def _scaled(op: ops.Linear, scale: Tensor, shape: Shape) -> ops.Linear | None:
    if not isinstance(op, ops.Dense | ops.Conv) or getattr(op, "transposed", False):
        return None
    rows = along_axis(scale, shape, 1 - op.weight.ndim)
    return (
        None if rows is None else op.map_weights(lambda w: (w.movedim(0, -1) * rows).movedim(-1, 0))
    )


def _frobenius(op: ops.Linear, shape: Shape) -> float:
    largest = float(op.weight.abs().max()) if isinstance(op, ops.affine.Weighted) else 1.0
    if isinstance(op, ops.Resample):  # Its taps may repeat a position.
        return _length(op.map_weights(torch.abs).linear(torch.ones(1, *shape).double()))
    squares = op.map_weights(lambda w: (w / largest).square()).linear(
        torch.ones(1, *shape).double()
    )
    return largest * math.sqrt(float(squares.sum())) * (1 + gamma(squares.numel() + op.terms))


def _spectral(op: ops.Linear, source: Shape, shape: Shape, budget: Budget) -> float:
    if isinstance(op, ops.Scale):
        return float(op.weight.abs().max())
    absolute = op.map_weights(torch.abs)
    rows = float(absolute.linear(torch.ones(1, *source).double()).max())
    columns = float(absolute.adjoint(torch.ones(1, *shape).double(), source)[0].max())
    if isinstance(op, ops.Gather) and columns <= 1:
        return columns
    bound = math.sqrt(rows) * math.sqrt(columns) * (1 + gamma(math.prod(shape) + op.terms))
    if isinstance(op, ops.Dense):
        work = 4 * op.weight.numel() * min(op.weight.shape)
        if work < 1e8 + _FLOPS_A_SECOND * budget.seconds_left:
            return min(bound, spectral_norm(op.weight, gamma(1) * _length(op.weight)))
    elif isinstance(op, ops.Conv):
        tight = _convolution_norm(op, source, shape, budget)
        return min(bound, tight if tight < math.inf else _unfolded_norm(op))
    elif isinstance(op, ops.Resample) and source[op.axis] * len(op.index) <= _DENSE_VALUES:
        matrix = op.weight.new_zeros(len(op.index), source[op.axis]).scatter_add(
            1, op.index, op.weight
        )
        return min(bound, spectral_norm(matrix, gamma(op.terms) * bound))
    return bound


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
    for part in turns.split(max(1, CHUNK_VALUES // entries)):
        if budget.is_spent:
            return math.inf
        bound = spectral_norm(symbols(conv, part), at_least=bound)
    return bound + error
