"""Bounded coordinates (u, t) for an unbounded domain.

Only the directions that some switch or some row of the domain reads can divide the space. As many
inputs as those have dimensions stand for all: they are ``scales * u / t``, and the others are 0.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
import torch
from torch import Tensor

from unrectify.domains.domain import MAX_DIMENSION, Box, Polytope
from unrectify.domains.first_cell import FirstCell
from unrectify.domains.halfspaces import axis_scales
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.homogeneous import homogenised
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import flat
from unrectify.propagation.zeros import TOLERANCE, Rounded, evaluate_with_errors
from unrectify.support.errors import DomainError, PrecisionError
from unrectify.support.spelling import either
from unrectify.support.torch_modes import in_plain_torch

MAX_RANK = MAX_DIMENSION - 1
_FIRST_COLUMNS, _DIRECTIONS = 16, 16
# A boundary this many times as far out as the scale is still 500 tolerances clear of being lost.
_FARTHEST = 2.0**36
# To reach one, the scale may grow by this factor. Small regions near 0 lose as much precision.
_MOST_GROWTH = 2.0**8
_FINEST_DETAIL = 2.0**-20  # Boundaries that pass 0 more closely than this do not set the scale.


class HalfCube(Box):
    """The points (u, t) of the cube that stand for inputs. All of its cuts pass through 0."""

    def __init__(self, cuts: np.ndarray, inner: np.ndarray) -> None:
        super().__init__(-np.ones(len(inner)), np.ones(len(inner)))
        self._cell = FirstCell.of_cuts(np.pad(cuts, ((0, 0), (0, 1))), inner)

    @property
    def first_cell(self) -> FirstCell:
        return self._cell


@dataclass(frozen=True, eq=False)
class Chart:
    """``scales`` has a power of two for each input that stands for the others, and else 0."""

    net: Network
    domain: Polytope
    scales: np.ndarray

    @classmethod
    @in_plain_torch
    def of(cls, net: Network, domain: Polytope) -> "Chart":
        """The chart in which no boundary of a piecewise-linear network is too near or too far."""
        net = net.to("cpu")
        _spanning_scales(_read_directly(net, domain, _FIRST_COLUMNS)[0])  # A quick refusal.
        scales = _spanning_scales(_read_directly(net, domain, net.input_size)[0])
        usual, farthest = boundary_distances(net, domain, scales)
        if not farthest <= usual * _FARTHEST * _MOST_GROWTH:
            raise PrecisionError(
                f"Some boundaries lie {farthest / usual:.0e} times as far out as others, and "
                "float64 cannot resolve both at once. A unit whose weights are all but zero has "
                "such a boundary.",
                remedy="Choose a bounded domain, or set such weights to zero.",
            )
        return cls(net, domain, scales * power_of_two(max(usual, farthest / _FARTHEST)))

    @cached_property
    def axes(self) -> np.ndarray:
        return np.flatnonzero(self.scales)

    @cached_property
    def cone_net(self) -> Network:
        return homogenised(self.net, self.scales)

    @cached_property
    def half_cube(self) -> HalfCube:
        cuts = np.column_stack([-(self.domain.A * self.scales)[:, self.axes], self.domain.b])
        cuts = np.vstack([np.eye(len(self.axes) + 1)[-1], cuts])
        cuts = np.ldexp(cuts, -np.frexp(np.abs(cuts).max(1, keepdims=True))[1])
        return HalfCube(cuts, self.to_cube(self.domain.inner_point[None])[0] / 2)

    @cached_property
    def projection(self) -> np.ndarray:
        """The matrix that takes an input to the u / t with the same states."""
        result = np.zeros((len(self.axes), len(self.scales)))
        if len(self.axes) < len(self.scales):
            rows = self._direct[0]
            lengths = np.abs(rows * self.scales).max(1, keepdims=True)
            rows = rows[lengths[:, 0] > 0] / lengths[lengths[:, 0] > 0]
            result = np.linalg.lstsq((rows * self.scales)[:, self.axes], rows, rcond=0)[0]
        result[:, self.axes] = np.diag(1 / self.scales[self.axes])
        return result

    @cached_property
    def drift(self) -> np.ndarray:
        """How the outputs move with the part of an input that the projection drops."""
        direct = self._direct[1]
        kept = (direct * self.scales)[:, self.axes]
        drift = direct - kept @ self.projection
        sizes = np.abs(direct) + np.abs(kept) @ np.abs(self.projection)
        return np.where(np.abs(drift) > TOLERANCE * sizes, drift, 0)

    @cached_property
    def _direct(self) -> tuple[np.ndarray, np.ndarray]:
        return _read_directly(self.net, self.domain, self.net.input_size)

    def to_cube(self, inputs: np.ndarray) -> np.ndarray:
        points = np.column_stack([inputs @ self.projection.T, np.ones(len(inputs))])
        return points / np.abs(points).max(1, keepdims=True)

    def moves(self, points: np.ndarray) -> np.ndarray:
        """The u of some points, as changes of the input."""
        result = np.zeros((len(points), len(self.scales)))
        result[:, self.axes] = points[:, :-1]
        return result * self.scales

    def inputs_at(self, points: np.ndarray) -> np.ndarray:
        return self.moves(points) / points[:, -1:]


def power_of_two(value: float) -> float:
    return float(2.0 ** np.ceil(np.log2(value)))


def boundary_distances(net: Network, domain: Polytope, scales: np.ndarray) -> tuple[float, float]:
    """How far from 0 a quarter of the boundaries lie, and all, in units of the ``scales``.

    Along a direction, a switch changes about where its slope far out makes up for its value at 0.
    """
    axes = np.flatnonzero(scales)
    moves = np.random.default_rng(0).standard_normal((_DIRECTIONS // 2, len(axes)))
    points = scipy.linalg.block_diag(np.vstack([moves, -moves]), 1)
    rows = np.column_stack([(domain.A * scales)[:, axes], domain.b])
    found = [np.abs(points @ rows.T)]

    def visit(node: Node, inputs: list[Rounded], _: Rounded) -> None:
        values, tolerances = flat(inputs[0].values), inputs[0].tolerances
        if isinstance(node.op, ops.Max):
            values, tolerances = node.op.pick(values), node.op.pick(tolerances)
            values = flat(values - values.roll(1, 1))
            tolerances = flat(tolerances + tolerances.roll(1, 1))
        if isinstance(node.op, ops.Switching):
            found.append(values.abs().where(values.abs() > tolerances, 0).numpy())

    evaluate_with_errors(homogenised(net, scales), as_tensor(points), visit=visit)
    sizes = np.hstack(found)
    with np.errstate(all="ignore"):
        distances = (sizes[-1] / sizes[:-1])[(sizes[-1] > 0) & (sizes[:-1] > 0)]
    if not distances.size:
        return 1.0, 1.0
    farthest = float(distances.max())
    usual = float(np.quantile(distances, 0.25, method="lower"))
    return max(usual, _FINEST_DETAIL * min(farthest, 1)), farthest


@in_plain_torch
def _read_directly(net: Network, domain: Polytope, count: int) -> tuple[np.ndarray, np.ndarray]:
    """What the first ``count`` inputs add by paths that pass no switch.

    The first matrix has a row for each value that a switch or the domain reads, and the second one
    for each output.
    """
    read: list[Tensor] = []

    def rule(node: Node, inputs: list[Tensor]) -> Tensor:
        if isinstance(node.op, ops.Linear):
            return node.op.linear(*inputs)
        read.append(flat(inputs[0]))
        return inputs[0].new_zeros(len(inputs[0]), *node.shape)

    count, columns = min(count, net.input_size), []
    for start in range(0, count, net.batch_size):
        axes = as_tensor(np.eye(min(net.batch_size, count - start), net.input_size, start))
        outputs = flat(net.walk(net.shaped(axes), rule))
        columns.append(torch.cat([*read, outputs], 1).numpy())
        read.clear()
    rows, direct = np.split(np.vstack(columns).T, [-net.output_size])
    return np.vstack([rows[rows.any(1)], domain.A[:, :count]]), direct


def _spanning_scales(rows: np.ndarray) -> np.ndarray:
    """Balanced scales for some columns that span all others, and 0 for the others."""
    scales, rows = axis_scales(rows), rows[rows.any(1)]
    chosen = np.zeros(1, np.int64)
    if len(rows):
        rows = rows * scales / np.abs(rows * scales).max(1, keepdims=True)
        triangle, order = scipy.linalg.qr(rows, mode="r", pivoting=True)
        lengths = np.abs(triangle.diagonal())
        chosen = order[: np.count_nonzero(lengths > TOLERANCE * lengths[0])]
    if len(chosen) > MAX_RANK:
        other = either(
            "a Box that fixes some axes, or a Slice", "--through, or --lower and --upper"
        )
        raise DomainError(
            f"The boundaries face in more than {MAX_RANK} independent directions, which is the "
            "most for regions on an unbounded domain.",
            remedy=f"Use {other}.",
        )
    return np.where(np.isin(np.arange(len(scales)), chosen), scales, 0)
