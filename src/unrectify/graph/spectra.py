"""Proven largest eigenvalues, and convolutions as one small matrix for each frequency."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.ops import Shape
from unrectify.graph.rounding import gamma

_DIRECT_SIZE = 96
# Frequencies are taken in chunks of this many values. Larger temporaries are mapped afresh each
# time, and their page faults cost more than the arithmetic.
CHUNK_VALUES = 1 << 19
TINY = 1e-250


def lifted(values: Tensor) -> Tensor:
    """Magnitudes, raised where not zero so that no weight above 1e-50 makes them underflow.

    Relative rounding errors hold only without underflow, and later layers may magnify the loss.
    """
    return values.abs().clamp(min=TINY).masked_fill(values == 0, 0)


def diagonal(matrices: Tensor) -> Tensor:
    return matrices.diagonal(dim1=-2, dim2=-1).real


def plus_diagonal(matrices: Tensor, amounts: Tensor | float) -> Tensor:
    result = matrices.clone()
    result.diagonal(dim1=-2, dim2=-1).add_(amounts)
    return result


def top_eigenvalue(matrices: Tensor, at_least: float = 0.0) -> float:
    """A proven bound on the eigenvalues of a batch of positive semidefinite matrices.

    An eigensolver only suggests the bound. The proof is that Cholesky succeeds on bound·I - A,
    whose backward error is at most γ(n + 1) times the trace.
    """
    size, bound = matrices.shape[-1], max(at_least, 1e-290)
    if not matrices.isfinite().all():
        return math.inf
    pending, nudge = matrices.reshape(-1, size, size), gamma(4 * size)
    while True:
        if at_least:
            pending = pending[torch.linalg.cholesky_ex(plus_diagonal(-pending, bound)).info != 0]
            if not len(pending):
                return bound * (1 + size * gamma(2 * size))
        # Solve the likeliest few. A failed Cholesky, which is far cheaper, finds any others.
        count = max(1, len(pending) // 16) if size > _DIRECT_SIZE or len(pending) > 64 else 64
        likeliest = pending[torch.linalg.matrix_norm(pending).argsort(descending=True)[:count]]
        at_least = bound = max(bound, float(torch.linalg.eigvalsh(likeliest).max())) * (1 + nudge)
        nudge *= 2


def spectral_norm(matrices: Tensor, error: float = 0.0, at_least: float = 0.0) -> float:
    """A proven bound on the ℓ2 norm of a matrix, or the largest in a batch, plus ``error``.

    Matrices whose norm is under ``at_least``, which is returned for them, cost less.
    """
    largest = float(matrices.abs().max()) if matrices.numel() else 0.0
    if not 0 < largest < math.inf:
        return at_least + error if largest == 0 else math.inf
    scale = 2.0 ** math.frexp(largest)[1]
    short = (matrices if matrices.shape[-2] <= matrices.shape[-1] else matrices.mH) / scale
    gram = short @ short.mH
    rounding = gamma(2 * short.shape[-1]) * float(diagonal(gram).sum(-1).max())
    top = top_eigenvalue(gram, min(at_least / scale, 1e100) ** 2)
    return (max(at_least, scale * math.sqrt(top + rounding)) + error) * (1 + gamma(2))


def torus_for(conv: ops.Conv, image: Shape, output: Shape) -> Shape:
    """The least torus, in output positions, on which the zero-padded convolution does not wrap."""
    axes = zip(image[-conv.rank :], output[-conv.rank :], conv.strides, conv.before, conv.after)
    return tuple(max(m, -(-(n + max(a, b, 0)) // s)) for n, m, s, a, b in axes)


def frequencies(torus: Sequence[int]) -> Tensor:
    """The frequencies of a torus in turns, without most of those that mirror another."""
    axes = [torch.arange(length, dtype=torch.float64) / length for length in torus]
    axes[-1] = axes[-1][: torus[-1] // 2 + 1]
    return torch.cartesian_prod(*axes).reshape(-1, len(torus))


def symbols(conv: ops.Conv, turns: Tensor) -> Tensor:
    """The convolution at each frequency, as (frequencies, groups, outputs, inputs × phases).

    A stride splits the input into phases, which count as further channels.
    """
    places = torch.tensor(list(itertools.product(*map(range, conv.weight.shape[2:]))))
    offsets = places * torch.tensor(conv.dilations) - torch.tensor(conv.before)
    strides, phases = torch.tensor(conv.strides), math.prod(conv.strides)
    radix = torch.tensor([math.prod(conv.strides[axis + 1 :]) for axis in range(conv.rank)])
    phase = (offsets % strides * radix).sum(1)
    angles = math.tau * (turns @ (offsets // strides).double().T).frac()
    weight = conv.weight.flatten(2).flatten(0, 1).T
    result = torch.empty(len(turns), weight.shape[1], phases, 2, dtype=torch.float64)
    for number in range(phases):
        taps = phase == number
        result[:, :, number, 0] = angles[:, taps].cos() @ weight[taps]
        result[:, :, number, 1] = angles[:, taps].sin() @ weight[taps]
    shape = len(turns), conv.groups, len(conv.weight) // conv.groups, conv.weight.shape[1] * phases
    return torch.view_as_complex(result).reshape(shape)


def symbol_error(conv: ops.Conv) -> float:
    """Bounds the error of a symbol's entry, relative to the sum of its taps' magnitudes."""
    reach = sum(
        k * d + abs(b) for k, d, b in zip(conv.weight.shape[2:], conv.dilations, conv.before)
    )
    return gamma(math.prod(conv.weight.shape[2:]) + 16 * (reach + 1))
