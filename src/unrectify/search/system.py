"""A network on a domain, as a triangular system with worst-case errors.

The variables are the domain's unit coordinates, followed by the outputs of each layer in turn.
"""

from dataclasses import dataclass

from torch import Tensor

from unrectify.graph import ops


@dataclass(frozen=True, eq=False)
class Rows:
    """True values, each within ``error`` of ``weight @ variables[first:] + bias``.

    ``weight`` stops at the last variable that it needs. The values lie from ``lower`` to ``upper``.
    """

    weight: Tensor
    first: int
    bias: Tensor
    error: Tensor
    lower: Tensor
    upper: Tensor


@dataclass(frozen=True, eq=False)
class Layer:
    """Units that read only earlier variables. Each is a ReLU of its row, or else the ``curve``.

    ``sources`` has each unit's node, its place in that node and the number of its breakpoint. The
    node is -1 for a unit that stands for no piecewise unit.
    """

    rows: Rows
    curve: ops.Pointwise | None
    sources: Tensor


@dataclass(frozen=True, eq=False)
class System:
    """It holds on the part of the cube [-1, 1]^dimension where ``cuts @ (u, 1) >= 0``."""

    dimension: int
    cuts: Tensor
    layers: tuple[Layer, ...]
    outputs: Rows
