"""Products and quotients of two activations: attention and gates."""

import math

import torch
from torch import Tensor

from unrectify.graph.ops.base import Operation

Range = tuple[Tensor, Tensor]
# Eight times float64's unit roundoff. It covers one operation and the arithmetic on its bounds.
_ROUNDING = 2.0**-50


def magnitude(bounds: Range) -> Tensor:
    return torch.maximum(bounds[0].abs(), bounds[1].abs())


class Product(Operation):
    kind = "product"

    def value_range(self, left: Range, right: Range) -> Range:
        """Proven bounds on the output. This default needs it to be monotone in each operand."""
        corners = torch.stack([self(a, b) for a in left for b in right])
        slack = _ROUNDING * corners.abs().amax(0)
        return corners.amin(0) - slack, corners.amax(0) + slack

    def gains(self, left: Range, right: Range, norm: float) -> tuple[float, float]:
        """How much the output moves at most for a move of each operand within its range."""
        raise NotImplementedError


class Multiply(Product):
    """The elementwise product of two tensors of one shape."""

    def __call__(self, *inputs: Tensor) -> Tensor:
        return inputs[0] * inputs[1]

    def gains(self, left: Range, right: Range, norm: float) -> tuple[float, float]:
        return float(magnitude(right).max()), float(magnitude(left).max())


class Divide(Product):
    """The elementwise quotient of two tensors of one shape."""

    is_partial = True

    def __call__(self, *inputs: Tensor) -> Tensor:
        return inputs[0] / inputs[1]

    def value_range(self, left: Range, right: Range) -> Range:
        lower, upper = super().value_range(left, right)
        pole = (right[0] <= 0) & (right[1] >= 0)
        return lower.masked_fill(pole, -math.inf), upper.masked_fill(pole, math.inf)

    def gains(self, left: Range, right: Range, norm: float) -> tuple[float, float]:
        gap = torch.maximum(right[0], -right[1])
        if gap.min() <= 0:
            return math.inf, math.inf
        return float(1 / gap.min()), float((magnitude(left) / gap.square()).max())


class MatMul(Product):
    """The matrix product over the last two axes. The other axes agree."""

    def __call__(self, *inputs: Tensor) -> Tensor:
        return inputs[0] @ inputs[1]

    def value_range(self, left: Range, right: Range) -> Range:
        (a, a_radius), (b, b_radius) = (((lo + hi) / 2, (hi - lo) / 2) for lo, hi in (left, right))
        radius = a.abs() @ b_radius + a_radius @ magnitude(right)
        # Each term of the sum rounds once, and so do the centre and the radius of both operands.
        radius += _ROUNDING * (a.shape[-1] + 4) * (magnitude(left) @ magnitude(right))
        return a @ b - radius, a @ b + radius

    def gains(self, left: Range, right: Range, norm: float) -> tuple[float, float]:
        def gain(matrices: Tensor) -> float:
            by_rows = matrices.sum(-1).amax(-1)
            if norm == math.inf:
                return float(by_rows.max())
            schur = (by_rows * matrices.sum(-2).amax(-1)).sqrt()
            return float(torch.minimum(schur, torch.linalg.matrix_norm(matrices)).max())

        return gain(magnitude(right).mT), gain(magnitude(left))
