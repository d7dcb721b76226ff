"""Proven bounds on largest eigenvalues and spectral norms."""

import math

import torch
from torch import Tensor

from unrectify.numerics.rounding import gamma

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


def lifted_weights(weights: Tensor) -> Tensor:
    """Magnitudes, raised where not zero so that they make no ``lifted`` value underflow."""
    return weights.abs().clamp(min=1e-50).masked_fill(weights == 0, 0)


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
