"""Proven bounds on largest eigenvalues and spectral norms."""

import math

import torch
from torch import Tensor
from torch.linalg import matrix_norm

from unrectify.numerics.rounding import gamma

_LEAST_EIGENVALUE = 1e-290  # Cholesky does not underflow above this, and needs a positive bound.
_LARGEST_RATIO = 1e100  # Its square does not overflow.
# A few small matrices are solved at once. Of more or larger ones, one in _SOLVED_ONE_IN is.
_FEW, _SMALL, _SOLVED_ONE_IN = 64, 96, 16
_KRYLOV_STEPS, _GUESS_MARGIN = 24, 1.02


def diagonal(matrices: Tensor) -> Tensor:
    return matrices.diagonal(dim1=-2, dim2=-1).real


def plus_diagonal(matrices: Tensor, amounts: Tensor | float) -> Tensor:
    result = matrices.clone()
    result.diagonal(dim1=-2, dim2=-1).add_(amounts)
    return result


def top_eigenvalue(matrices: Tensor, at_least: float = 0.0) -> float:
    """A proven bound on the eigenvalues of a batch of positive semidefinite matrices.

    An eigensolver only suggests the bound. The proof is that Cholesky succeeds on bound·I - A,
    whose backward error is at most γ(n + 1) times the trace. γ(2n) covers complex entries too.
    """
    size, bound = matrices.shape[-1], max(at_least, _LEAST_EIGENVALUE)
    if not matrices.isfinite().all():
        return math.inf
    pending = matrices.reshape(-1, size, size)
    nudge = gamma(4 * size)  # A guess at the eigensolver's error, doubled until the proof holds.
    while True:
        if at_least:
            pending = pending[torch.linalg.cholesky_ex(plus_diagonal(-pending, bound)).info != 0]
            if not len(pending):
                return bound * (1 + size * gamma(2 * size))
        # Solve the likeliest few. A failed Cholesky, which is far cheaper, finds any others.
        count = _FEW if size <= _SMALL and len(pending) <= _FEW else len(pending) // _SOLVED_ONE_IN
        likeliest = pending[matrix_norm(pending).argsort(descending=True)[: max(1, count)]]
        at_least = bound = max(bound, float(torch.linalg.eigvalsh(likeliest).max())) * (1 + nudge)
        nudge *= 2


def likely_top_eigenvalue(matrix: Tensor) -> float:
    """A quick guess from just above, for a large positive semidefinite matrix. It is no bound."""
    basis = torch.linspace(1, 2, len(matrix), dtype=matrix.dtype)[:, None]
    for _ in range(_KRYLOV_STEPS):
        basis = torch.linalg.qr(torch.cat([basis, matrix @ basis[:, -1:]], 1))[0]
    return _GUESS_MARGIN * float(torch.linalg.eigvalsh(basis.T @ matrix @ basis)[-1])


def spectral_norm(matrices: Tensor, error: float = 0.0, at_least: float = 0.0) -> float:
    """A proven bound on the ℓ2 norm of a matrix, or the largest in a batch, plus ``error``.

    Matrices whose norm is under ``at_least``, which is returned for them, cost less.
    """
    largest = float(matrices.abs().max()) if matrices.numel() else 0.0
    if not 0 < largest < math.inf:
        return at_least + error if largest == 0 else math.inf
    scale = 2.0 ** math.frexp(largest)[1]  # A power of two, so that dividing by it is exact.
    short = (matrices if matrices.shape[-2] <= matrices.shape[-1] else matrices.mH) / scale
    gram = short @ short.mH
    # An entry sums two real products for each complex one, and the trace bounds all their errors.
    rounding = gamma(2 * short.shape[-1]) * float(diagonal(gram).sum(-1).max())
    top = top_eigenvalue(gram, min(at_least / scale, _LARGEST_RATIO) ** 2)
    return (max(at_least, scale * math.sqrt(top + rounding)) + error) * (1 + gamma(2))
