"""From free parameters to a diagonal D above G, and to the inverse of the gap between the two.

With s = diag(G)·exp(u), D = s·‖G/√(s sᵀ)‖_p·(1 + exp(t)) is feasible for every t and u.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from unrectify.numerics.spectra import diagonal
from unrectify.training.bounding.spectra import SHARP, schatten

MAX_LOG = 12.0  # Parameters are clamped to this, so that no ratio of two multipliers overflows.
# Four keep D too far from the edge of feasibility, and eight gain nothing on MNIST.
_SQUARINGS = 6
# It is added to t. Nearer the edge, the first bounds are so large that Adam slows down for long.
_FIRST_MARGIN = -0.7
_LEAST_COUPLING = 1e-5


class _Gap(torch.autograd.Function):
    """The gradient is written out, since autograd's many small steps would outweigh products."""

    @staticmethod
    def forward(
        context: Any, g: Tensor, parameters: Tensor, squarings: int
    ) -> tuple[Tensor, Tensor]:
        own = diagonal(g).sum(0)
        shape = own * parameters[1:].exp() if len(parameters) > 1 else torch.ones_like(own)
        root = shape.sqrt()
        scaled = g / root.outer(root)
        log, pull = schatten(scaled, squarings)
        excess = (parameters[0] + _FIRST_MARGIN).exp()
        ratio = excess + (1 + 4 * torch.finfo(g.dtype).eps ** 0.5)
        size = log.exp() * ratio
        gap = scaled / -size
        diagonal(gap).add_(1)
        lower, failures = torch.linalg.cholesky_ex(gap)
        # That happens only if a weight is not finite, and must not pass for an inverse.
        diagonal(lower).masked_fill_(failures.bool()[:, None], torch.nan)
        k, final_root = torch.cholesky_inverse(lower).mH, root * size.sqrt()
        context.save_for_backward(own, root, scaled, pull, size, excess / ratio, k, final_root)
        context.is_by_unit = len(parameters) > 1
        return final_root, k

    @staticmethod
    @once_differentiable
    def backward(context: Any, by_root: Tensor, by_k: Tensor) -> tuple[Tensor, Tensor, None]:
        """Each ``by_x`` is the gradient with respect to x. That of a matrix is made Hermitian."""
        own, root, scaled, pull, size, share, k, final_root = context.saved_tensors

        def row_sums(by_scaled: Tensor) -> Tensor:
            return (by_scaled * scaled.conj()).real.sum((0, 2))

        by_scaled = torch.bmm(torch.bmm(k, by_k + by_k.mH), k).div_(2 * size)
        by_log_d = by_root * final_root / 2
        by_log_size = (by_log_d - row_sums(by_scaled)).sum()
        by_scaled.addcmul_(pull, by_log_size)
        by_g, by_margin = by_scaled / root.outer(root), (by_log_size * share)[None]
        if not context.is_by_unit:
            return by_g, by_margin, None
        by_log_shape = by_log_d - row_sums(by_scaled)
        diagonal(by_g).add_(by_log_shape / own)
        return by_g, torch.cat([by_margin, by_log_shape]), None


def gap_of(g: Tensor, parameters: Tensor, coupling: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """√D and (I - G/√(D Dᵀ))⁻¹, for a batch G and the ``parameters`` t and u.

    Without u, D is a multiple of the identity. For an absolute value, the best D is only as far
    above the edge as other rows of Σ are coupled to G, so it takes the square of that ``coupling``.
    """
    if coupling is None:
        return _Gap.apply(g, parameters, _SQUARINGS)
    margin = parameters[:1] + (coupling.clamp(min=0) + _LEAST_COUPLING).log() / 2 - _FIRST_MARGIN
    return _Gap.apply(g, torch.cat([margin, parameters[1:]]), SHARP)
