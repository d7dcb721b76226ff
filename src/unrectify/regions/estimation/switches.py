"""The switches of a node that may cross each of some cells, in the form that the kernel takes."""

import numpy as np
import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.network import Node
from unrectify.regions.estimation.kernels import Switches
from unrectify.regions.kernels.polytope import stride_of


def crossing_switches(
    node: Node, forms: Tensor, values: Tensor, swings: Tensor, tolerances: Tensor
) -> tuple[Switches, np.ndarray]:
    """The switches, and the cell of each, in rising order.

    ``forms`` is the node's flat input, as (cells, coefficients, units). On each cell it stays
    within ``swings`` of its ``values``.
    """
    find = _of_max if isinstance(node.op, ops.Max) else _of_piecewise
    cells, candidates, own = find(node, forms, values, swings, tolerances)
    _, count, width = candidates.shape
    stride = stride_of(width - 1)
    padded = torch.nn.functional.pad(candidates, (0, stride - width)).flatten()
    switches = Switches(padded.cpu().numpy(), own.cpu().numpy(), count, np.empty(stride))
    return switches, cells.cpu().numpy()


def _of_piecewise(
    node: Node, forms: Tensor, values: Tensor, swings: Tensor, tolerances: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Each breakpoint of a unit is a switch between the unit's input and that breakpoint."""
    assert isinstance(node.op, ops.Piecewise)
    breaks, slopes, _ = node.op.tables(node.shape)
    is_near = (values[:, None] - breaks).abs() < (swings - tolerances)[:, None]
    cells, which, units = (is_near & (slopes.diff(dim=0) != 0)).nonzero().T
    candidates = forms.new_zeros(len(cells), 2, forms.shape[1])
    candidates[:, 0], candidates[:, 1, -1] = forms[cells, :, units], breaks[which, units]
    return cells, candidates, tolerances[units]


def _of_max(
    node: Node, forms: Tensor, values: Tensor, swings: Tensor, tolerances: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The leader and the rivals that may beat it come first, and all others are left out."""
    assert isinstance(node.op, ops.Max)
    op, own = node.op, tolerances[node.op.candidates].amax(0)
    lower, upper = (op.pick(op.sign * values + side * swings) for side in (-1, 1))
    floor, leader = lower.max(1, keepdim=True)
    rivals = (upper > floor + own).scatter(1, leader, False).sum(1)
    cells, outputs = rivals.nonzero().T
    upper = upper.scatter(1, leader, torch.inf)
    highest = upper[cells, :, outputs].argsort(dim=1, descending=True, stable=True)
    needed = int(rivals.max()) + 1
    units = op.candidates[highest[:, :needed], outputs[:, None]]
    return cells, op.sign * forms[cells[:, None], :, units], own[outputs]
