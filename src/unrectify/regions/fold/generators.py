"""The switches that a fold has found: bounds in terms of them, and their packing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unrectify.graph.ops.product import Range
from unrectify.propagation.patches.patches import Patches
from unrectify.propagation.relaxation import relu_zonotope
from unrectify.regions.fold.columns import Columns, Selection
from unrectify.regions.fold.enclosures import Enclosures
from unrectify.regions.kernels.buffers import StoppedError, stop_flag
from unrectify.regions.kernels.polytope import stride_of
from unrectify.regions.kernels.system import Rows
from unrectify.support.budget import Budget
from unrectify.support.sizes import CACHE_VALUES, batch_length

# One node's rows of the system: their forms in parts, and their tolerances.
Block = tuple[list[tuple[Tensor, Columns]], Tensor]


class Switches:
    """Each switch makes one generator, whose value lies between 0 and its ceiling."""

    def __init__(self, corners: Tensor, budget: Budget) -> None:
        self.corners, self.budget = torch.nn.functional.pad(corners, (0, 1), value=1.0), budget
        self.ceilings = corners.new_zeros(0)
        self.enclosures = Enclosures(self.corners)
        self.blocks: list[Block] = []
        self.sizes: list[int] = []  # The rows of each switch.
        self.rows = 0
        self.coefficients = 0  # About how many the packed rows have.
        self.origins = np.zeros((0, 4), dtype=np.int64)  # As in ``System``.

    def check(self) -> None:
        """End a long step once the time is up, or its result is no longer wanted."""
        if not self.budget.seconds_left:
            self.budget.check()
        if stop_flag()[0]:
            raise StoppedError

    def bounds(self, head: Tensor, patches: Patches) -> Range:
        """Bound each unit of a tensor on the cell, by the generators' ranges alone."""
        return self._around(head, *patches.span(self.ceilings / 2))

    def _around(self, head: Tensor, middle: Tensor, swing: Tensor) -> Range:
        lower, upper = middle - swing, middle + swing
        step = batch_length(len(self.corners), CACHE_VALUES)
        for start in range(0, head.shape[1], step):
            values = self.corners @ head[:, start : start + step]
            lower[start : start + step] += values.amin(0)
            upper[start : start + step] += values.amax(0)
        if not (upper - lower).isfinite().all():
            raise FloatingPointError("Its values overflow")
        return lower, upper

    def tighten(self, selection: Selection, lower: Tensor, upper: Tensor) -> None:
        """Narrow the bounds on the selected units of a tensor."""
        for part, forms in selection.parts(len(self.ceilings)):
            self._narrow(forms, selection.units[part], lower, upper)

    def bounds_near_zero(self, selection: Selection, tolerance: Tensor) -> Range:
        """Bound some forms on the cell, closely where they might cross zero."""
        lower, upper = self.corners.new_empty(2, len(selection.units))
        for part, forms in selection.parts(len(self.ceilings)):
            halves, weights = self.ceilings[forms.generators] / 2, forms.weights
            low, high = self._around(forms.head, halves @ weights, halves @ weights.abs())
            lower[part], upper[part] = low, high
            (crosses,) = ((high > tolerance[part]) & (low < -tolerance[part])).nonzero().T
            self._narrow(forms.picked(crosses), part[crosses], lower, upper)
        return lower, upper

    def _narrow(self, forms: Columns, places: Tensor, lower: Tensor, upper: Tensor) -> None:
        self.check()
        if forms.weights.numel():
            low, high = self.enclosures.bounds(forms)
            lower[places], upper[places] = lower[places].maximum(low), upper[places].minimum(high)

    def block(self, selection: Selection, tolerance: Tensor) -> Block:
        return list(selection.parts(len(self.ceilings))), tolerance

    def add(
        self, block: Block, bounds: Range, origins: Sequence[Any], group: Tensor | None = None
    ) -> Tensor:
        """Add a row for each form, and return the new generators.

        Each of the four ``origins`` is one number, or has one for each row.
        ``group`` numbers each row's switch, in rising order. Without it, each row is a switch.
        """
        (lower, upper), parts, old = bounds, block[0], len(self.ceilings)
        sizes = torch.ones_like(upper, dtype=torch.int64) if group is None else group.bincount()
        new = torch.arange(old, old + len(sizes), device=upper.device)
        if not len(new):
            return new
        slope, radius = relu_zonotope(lower.clamp(max=0), upper)
        ceiling = upper
        if group is not None:  # A group of several rows is only enclosed by its range.
            firsts, is_alone = sizes.cumsum(0) - sizes, sizes == 1
            ceiling = upper.new_zeros(len(sizes)).scatter_reduce(0, group, upper, "amax")
            slope, radius = slope[firsts], radius[firsts].where(is_alone, ceiling / 2)
            picks = [is_alone[group[part]].nonzero()[:, 0] for part, _ in parts]
            parts = [(group[part[i]], forms.picked(i)) for (part, forms), i in zip(parts, picks)]
        self.enclosures.add(parts, slope, radius)
        for part, (_, generators, _) in block[0]:
            if len(generators):
                self.coefficients += len(part) * int(generators[-1] - generators[0])
        self.ceilings = torch.cat([self.ceilings, ceiling])
        self.blocks.append(block)
        columns = np.broadcast_arrays(*(torch.as_tensor(x).cpu().numpy() for x in origins))
        self.origins = np.vstack([self.origins, np.column_stack(columns)])
        self.sizes += sizes.tolist()
        self.rows += len(upper)
        return new

    def packed(self, outputs: Block | None) -> Rows:
        """Pack the rows. Every row of a switch gets its generator's coefficient."""
        sizes = np.array(self.sizes, dtype=np.int64)
        starts, head = np.concatenate([[0], sizes.cumsum()]), self.corners.shape[1]
        stride, blocks = stride_of(head - 1), self.blocks + ([] if outputs is None else [outputs])
        tolerances = np.concatenate([tolerance.cpu().numpy() for _, tolerance in blocks])
        first, last = np.zeros((2, len(tolerances)), np.int64)
        pieces, row = [], 0
        for parts, tolerance in blocks:
            for part, forms in parts:
                places, affine, generators, weights = (x.cpu().numpy() for x in (part, *forms))
                pieces.append((row + places, affine, generators, weights))
                if len(generators):
                    first[row + places] = starts[generators[0]]
                    last[row + places] = starts[generators[-1] + 1]
            row += len(tolerance)
        begin = np.concatenate([[0], (stride + last - first).cumsum()])
        numbers = np.zeros(begin[-1])
        for rows, affine, generators, weights in pieces:
            own = sizes[generators]
            columns = np.arange(own.sum()) + (starts[generators + 1] - own.cumsum()).repeat(own)
            numbers[begin[rows, None] + np.arange(head)] = affine.T
            numbers[(begin[rows] + stride - first[rows])[:, None] + columns] = weights.repeat(
                own, 0
            ).T
        group = np.pad(sizes.repeat(sizes), (0, len(first) - self.rows))
        return Rows(numbers, begin, first, last, group, tolerances)
