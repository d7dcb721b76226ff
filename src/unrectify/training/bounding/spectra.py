"""Differentiable bounds on eigenvalues, in logs so that no scale overflows."""

from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from unrectify.graph.ops.affine import Weighted
from unrectify.numerics.spectra import diagonal

# The Schatten norm of n eigenvalues is at most n^(1/p) times the largest, and p is 2^squarings + 1.
SHARP = 10
Layer = TypeVar("Layer", bound=Weighted)


def floor_of(values: Tensor) -> float:
    """What is added to squares of size 1. It covers underflow, and keeps roots and logs smooth."""
    return torch.finfo(values.dtype).eps ** 2


def _parts(values: Tensor) -> Tensor:
    return torch.view_as_real(values) if values.is_complex() else values


def size_of(values: Tensor) -> Tensor:
    """A positive number to divide by. It needs no gradient, since it is multiplied back later."""
    least, most = _parts(values.detach()).aminmax()
    largest, tiny = most.maximum(-least), torch.finfo(values.dtype).tiny
    return largest.clamp(min=tiny).masked_fill_(largest == 0, tiny**0.5)


def normalised(op: Layer) -> tuple[Layer, Tensor]:
    """The operation with weights of size 1, and the log of what they were divided by."""
    size = size_of(op.weight)
    return op.map_weights(lambda weight: weight / size), size.log()


def schatten(matrices: Tensor, squarings: int) -> tuple[Tensor, Tensor]:
    """The log of the p-norm of all eigenvalues in a batch, and its gradient, without autograd.

    The matrices are positive semidefinite and not all zero, and ``squarings`` is even.
    """
    power, order, log = matrices, 2**squarings + 1, matrices.real.new_zeros(())
    negligible = torch.finfo(matrices.dtype).eps ** 1.25  # Its fourth power is not subnormal.
    for left in range(squarings, 0, -2):
        size = diagonal(power).max()
        log.add_(size.log(), alpha=2**left / order)
        power = power / size
        torch.hardshrink(_parts(power), negligible, out=_parts(power))
        power = torch.bmm(power, power)
        power = torch.bmm(power, power)
    trace = (power * matrices.conj()).real.sum()
    return log.add_(trace.log(), alpha=1 / order), power.div_(trace)


class _LogSchatten(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, matrices: Tensor) -> Tensor:
        log, gradient = schatten(matrices, SHARP)
        context.save_for_backward(gradient)
        return log

    @staticmethod
    @once_differentiable
    def backward(context: Any, outer: Tensor) -> Tensor:
        return context.saved_tensors[0] * outer


def log_top(matrices: Tensor) -> Tensor:
    """At least the log of the largest eigenvalue in a batch of positive semidefinite matrices.

    Unlike that eigenvalue it is smooth, and unlike a power iteration it errs only upwards.
    """
    return _LogSchatten.apply(matrices)


class _Gram(torch.autograd.Function):
    """Its gradient takes one product, where autograd would take two."""

    @staticmethod
    def forward(context: Any, matrices: Tensor, size: Tensor) -> Tensor:
        rows = matrices / size
        context.save_for_backward(rows, size)
        result = torch.bmm(rows, rows.mH)
        # A sum of products loses a few roundings of the rows' lengths, however much cancels.
        diagonal(result).mul_(1 + 64 * torch.finfo(rows.dtype).eps).add_(floor_of(rows))
        return result

    @staticmethod
    @once_differentiable
    def backward(context: Any, outer: Tensor) -> tuple[Tensor, None]:
        rows, size = context.saved_tensors
        return torch.bmm(outer + outer.mH, rows).div_(size), None


def gram(matrices: Tensor, size: Tensor) -> Tensor:
    """At least A Aᴴ / size² for each A of a batch."""
    return _Gram.apply(matrices, size)


def _short(matrices: Tensor) -> Tensor:
    """One batch of matrices that are no taller than they are wide."""
    short = matrices if matrices.shape[-2] <= matrices.shape[-1] else matrices.mT
    return short.reshape(-1, *short.shape[-2:])


def log_norm_bound(matrices: Tensor) -> Tensor:
    """At least the log of the largest spectral norm in a batch."""
    size = size_of(matrices)
    return size.log() + log_top(gram(_short(matrices), size)) / 2


def largest_norm(matrices: Tensor) -> Tensor:
    """The largest spectral norm in a batch. Among equal singular values, one gets the gradient."""
    size = size_of(matrices)
    short = _short(matrices) / size
    with torch.no_grad():
        grams = (short @ short.mH).nan_to_num()  # A NaN still reaches the result, below.
        top = torch.linalg.eigvalsh(grams)[:, -1].argmax() if len(grams) > 1 else 0
        direction = torch.linalg.eigh(grams[top]).eigenvectors[:, -1]
    return size * torch.linalg.vector_norm(direction.conj() @ short[top])
