"""The switches that a fold has found: bounds in terms of them, and their packing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unrectify.graph.ops.product import Range
from unrectify.propagation.relaxation import relu_zonotope
from unrectify.regions.kernels.polytope import stride_of
from unrectify.regions.kernels.system import Rows
from unrectify.support.sizes import CACHE_VALUES

_LEAST_COLUMNS = 64  # Matrix products with fewer columns are slow.

# Terms with one column for each row of the system, their generators, and their tolerances.
Block = tuple[Tensor, Tensor, Tensor]


class Switches:
    """Each switch makes one generator, whose value lies between 0 and its ceiling.

    A generator also has an enclosure, as in a zonotope: an affine form of the coordinates plus
    multiples of noise symbols in [-1, 1], one for it and for each generator before it.
    """

    def __init__(self, corners: Tensor) -> None:
        self.corners = torch.nn.functional.pad(corners, (0, 1), value=1.0)
        self.head = self.corners.shape[1]
        self.ceilings = corners.new_zeros(0)
        self.enclosures = corners.new_zeros(0, self.head)
        self.blocks: list[Block] = []
        self.sizes: list[int] = []  # The rows of each switch.
        self.rows = 0
        self.origins = np.zeros((0, 4), dtype=np.int64)  # As in ``System``.

    def bounds(
        self,
        terms: Tensor,
        generators: Tensor,
        levels: Tensor | None = None,
        tolerance: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Bound each column on the cell, closely where it might cross one of its ``levels``."""
        halves = self.ceilings[generators] / 2
        lower, upper = terms.new_empty(2, terms.shape[1])
        step = max(_LEAST_COLUMNS, CACHE_VALUES // max(len(terms), len(self.corners)))
        for start in range(0, terms.shape[1], step):
            part = slice(start, start + step)
            low, high = (self.corners @ terms[: self.head, part]).aminmax(dim=0)
            weights = terms[self.head :, part]
            middle, swing = halves @ weights, halves @ weights.abs()
            lower[part], upper[part] = low + (middle - swing), high + (middle + swing)
        if not (upper - lower).isfinite().all():
            raise FloatingPointError("Its values overflow")
        if levels is None or tolerance is None or not len(generators):
            return lower, upper
        crosses = (upper - levels > tolerance) & (lower - levels < -tolerance)
        (unstable,) = crosses.any(0).nonzero().T
        enclosures = self._enclosures_of(generators)
        for units in unstable.split(max(_LEAST_COLUMNS, CACHE_VALUES // len(enclosures))):
            enclosed = self._enclose(terms[:, units], enclosures)
            low, high = (self.corners @ enclosed[: self.head]).aminmax(dim=0)
            slack = enclosed[self.head :].abs().sum(0)
            lower[units] = torch.maximum(lower[units], low - slack)
            upper[units] = torch.minimum(upper[units], high + slack)
        return lower, upper

    def _enclosures_of(self, generators: Tensor) -> Tensor:
        return self.enclosures[generators, : self.head + len(self.ceilings)].T

    def _enclose(self, terms: Tensor, enclosures: Tensor) -> Tensor:
        enclosed = enclosures @ terms[self.head :]
        enclosed[: self.head] += terms[: self.head]
        return enclosed

    def add(
        self, block: Block, bounds: Range, origins: Sequence[Any], group: Tensor | None = None
    ) -> Tensor:
        """Add a row for each column, and return the new generators.

        Each of the four ``origins`` is one number, or has one for each row.
        ``group`` numbers each row's switch, in rising order. Without it, each row is a switch.
        """
        (terms, generators, _), (lower, upper) = block, bounds
        group = torch.arange(len(upper), device=upper.device) if group is None else group
        sizes, old = torch.bincount(group), len(self.ceilings)
        new = torch.arange(old, old + len(sizes), device=upper.device)
        if not len(new):
            return new
        firsts = sizes.cumsum(0) - sizes
        ceiling = upper.new_zeros(len(sizes)).scatter_reduce(0, group, upper, "amax")
        slope, radius = relu_zonotope(lower[firsts].clamp(max=0), ceiling)
        # A group of several rows is only enclosed by its range.
        slope, radius = slope.where(sizes == 1, 0), radius.where(sizes == 1, ceiling / 2)
        enclosed = self._enclose(terms[:, firsts], self._enclosures_of(generators)) * slope
        enclosed[self.head - 1] += radius
        if old + len(new) > len(self.enclosures):
            extra = max(len(new), old // 2)
            self.enclosures = torch.nn.functional.pad(self.enclosures, (0, extra, 0, extra))
        self.enclosures[old : old + len(new), : self.head + old] = enclosed.T
        self.enclosures[new, self.head + new] = radius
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
        starts = np.concatenate([[0], sizes.cumsum()])
        stride = stride_of(self.head - 1)
        numbers, spans, tolerances = [], [], []
        for block in self.blocks if outputs is None else [*self.blocks, outputs]:
            terms, generators, tolerance = (tensor.cpu().numpy() for tensor in block)
            matters = terms[self.head :].any(1)
            generators, weights = generators[matters], terms[self.head :][matters]
            first, last = (generators[0], generators[-1] + 1) if len(generators) else (0, 0)
            dense = np.zeros((terms.shape[1], stride + starts[last] - starts[first]))
            dense[:, : self.head] = terms[: self.head].T
            columns = np.isin(np.arange(first, last), generators).repeat(sizes[first:last])
            dense[:, stride:][:, columns] = weights.repeat(sizes[generators], 0).T
            numbers.append(dense.ravel())
            spans.append(np.tile([starts[first], starts[last]], (len(dense), 1)))
            tolerances.append(tolerance)
        first_rows, last_rows = np.concatenate(spans).T.copy()
        begin = np.concatenate([[0], (stride + last_rows - first_rows).cumsum()])
        group = np.pad(sizes.repeat(sizes), (0, len(first_rows) - self.rows))
        return Rows(
            np.concatenate(numbers), begin, first_rows, last_rows, group, np.concatenate(tolerances)
        )
