"""A network folded on a ball around one sample, in the layout of the kernels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from unrectify.domains.domain import Box
from unrectify.graph import ops
from unrectify.graph.ops.product import magnitude
from unrectify.numerics.rounding import TINY, gamma
from unrectify.regions.kernels.lanes import LANES
from unrectify.robustness.kernels import layout
from unrectify.robustness.kernels.layout import Cells, Packed
from unrectify.robustness.samples import Samples
from unrectify.search.folding.fold import fold_system
from unrectify.search.folding.outlines import outlines
from unrectify.search.system import Layer, Rows
from unrectify.support.budget import Budget
from unrectify.support.errors import LimitError


class Block(NamedTuple):
    """The rows of one layer, or of the leads, from ``start`` on. They read ``columns``."""

    start: int
    columns: slice
    weight: np.ndarray
    curve: ops.Pointwise | None

    @property
    def rows(self) -> slice:
        return slice(self.start, self.start + len(self.weight))


@dataclass(frozen=True, eq=False)
class Relaxation:
    """The moves are those of the inputs ``axes``, divided by ``radius``. ``root`` is one cell."""

    sample: Samples
    radius: float
    axes: np.ndarray
    system: Packed
    layers: list[Block]
    leads: Block
    root: Cells

    @classmethod
    def around(cls, sample: Samples, radius: float, budget: Budget) -> "Relaxation":
        """Raises ``LimitError`` where the ball is too large to fold."""
        metric, (point,) = sample.metric, sample.points
        reach = radius * metric.scale
        margin = np.where(metric.scale > 0, gamma(4) * (reach + np.abs(point)) + TINY, 0)
        low, high = point - reach - margin, point + reach + margin
        if not np.isfinite(high - low).all():
            raise LimitError("The ball is too large for float64.")
        box = Box(np.maximum(low, metric.low), np.minimum(high, metric.high))
        folded = fold_system(sample.contest.scores, box, budget)
        packer = _Packer(box, point[box.axes], reach[box.axes], folded.layers)
        leads = _lead_rows(folded.outputs, int(sample.classes[0]), sample.contest.error)
        system, blocks = packer.pack(leads, metric.norm == 2)
        *layers, lead_block = blocks
        return cls(sample, radius, box.axes, system, layers, lead_block, packer.root(layers))

    def unpacked(self, cells: Sequence[bytes]) -> Cells:
        """A batch, from cells as ``packed`` gives them."""
        table = np.frombuffer(b"".join(cells)).reshape(len(cells), -1)
        parts = np.split(table, np.cumsum([like.size for like in self.root[:-1]]), 1)
        shaped = (part.reshape(len(cells), *like.shape[1:]) for part, like in zip(parts, self.root))
        return Cells(*(part.astype(like.dtype, "C") for part, like in zip(shaped, self.root)))

    def whole_moves(self, moves: np.ndarray) -> np.ndarray:
        """From the kernels' moves to those of all inputs, in the metric's own units."""
        result = np.zeros((len(moves), self.sample.points.shape[1]))
        result[:, self.axes] = self.radius * moves
        return result


def packed(cells: Cells) -> list[tuple[float, bytes]]:
    """Each cell after its bound, with memory of its own."""
    count = len(cells.rows)
    table = np.hstack([array.reshape(count, math.prod(array.shape[1:])) for array in cells])
    return list(zip((-cells.distances).tolist(), map(bytes, table)))


def taken(cells: Cells, places: Any) -> Cells:
    return Cells(*(array[places] for array in cells))


def fit_lines(curve: ops.Pointwise, units: np.ndarray) -> None:
    """Set the two lines of these units of a curve, from their ranges."""
    ends = (torch.from_numpy(units[..., end].copy()) for end in (layout.LOWER, layout.UPPER))
    sides = zip((1, -1), (layout.HIGH_SLOPE, layout.LOW_SLOPE), outlines(curve, *ends))
    for sign, column, outline in sides:
        slope = outline.slope()
        units[..., column] = sign * slope.numpy()
        units[..., column + 1] = sign * outline.support(1, slope).numpy()


def _lead_rows(scores: Rows, own: int, threshold_error: float) -> Rows:
    others = torch.arange(len(scores.bias)) != own
    weight, bias = (
        scores.weight[own] - scores.weight[others],
        scores.bias[own] - scores.bias[others],
    )
    error = scores.error[own] + scores.error[others] + threshold_error
    unbounded = torch.full_like(bias, math.inf)
    return Rows(weight, scores.first, bias, error, -unbounded, unbounded)


class _Packer:
    """Restates rows from the box's unit coordinates u to moves, by u = stretch · move + shift."""

    def __init__(
        self, box: Box, point: np.ndarray, reach: np.ndarray, layers: tuple[Layer, ...]
    ) -> None:
        self.layers, self.inputs = layers, len(point)
        self.stretch, self.shift = reach / box.half, (point - box.middle) / box.half
        self.blur = gamma(4) * np.abs(box.middle) / box.half  # The middle was rounded.
        self.box = ((np.stack([box.low, box.high]) - point) / reach * (1 + gamma(3))).clip(-1, 1)
        # Bounds on the variables. Those on u also cover the rounding of this change.
        sizes, ranges = [np.abs(self.shift) + self.stretch], [np.empty((2, 0))]
        for layer in layers:
            lower, upper = layer.rows.lower, layer.rows.upper
            reached = magnitude(layer.curve.value_range(lower, upper)) if layer.curve else upper
            sizes.append(reached.numpy())
            ranges.append(np.stack([lower, upper]))
        self.sizes, self.ranges = np.concatenate(sizes), np.concatenate(ranges, 1)
        self.rounding = gamma(4 * len(self.sizes) + 16)

    def pack(self, leads: Rows, is_euclidean: bool) -> tuple[Packed, list[Block]]:
        """Each row starts and ends at a whole vector of the kernels' buffers."""
        groups = [*((layer.rows, layer.curve) for layer in self.layers), (leads, None)]
        lengths = [-(-(r.first % LANES + r.weight.shape[1]) // LANES) * LANES for r, _ in groups]
        weights = np.zeros(sum(len(r.bias) * length for (r, _), length in zip(groups, lengths)))
        blocks, parts, start, offset = [], [], 0, 0
        for (rows, curve), length in zip(groups, lengths):
            count, first = len(rows.bias), rows.first - rows.first % LANES
            columns = slice(first, rows.first + rows.weight.shape[1])
            own = weights[offset : offset + count * length].reshape(count, length)
            blocks.append(Block(start, columns, own[:, : columns.stop - first], curve))
            spans = np.broadcast_arrays(offset + length * np.arange(count), first, length)
            is_relu = np.full(count, curve is None)
            parts.append((np.column_stack(spans), *self._restate(rows, blocks[-1]), is_relu))
            start, offset = start + count, offset + count * length
        places, bias, slack, is_relu = map(np.concatenate, zip(*parts))
        lower, upper = self.ranges
        slack[: len(lower)] += self.rounding * np.maximum(-lower, upper)
        underflow = float(TINY * (1 + self.sizes.sum() + slack.sum() / self.rounding))
        arrays = weights, places, bias, slack, upper - lower, is_relu
        return Packed(*arrays, is_euclidean, self.rounding, underflow), blocks

    def _restate(self, rows: Rows, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Fill in the block's weights. Gives the bias and the slack of its rows."""
        block.weight[:, rows.first % LANES :] = rows.weight.numpy()
        bias, error = rows.bias.numpy(), rows.error.numpy()
        sizes = np.abs(block.weight) @ self.sizes[block.columns] + np.abs(bias) + error
        stretch, shift, blur = (v[block.columns] for v in (self.stretch, self.shift, self.blur))
        on_inputs = block.weight[:, : len(stretch)]
        slack = error + self.rounding * sizes + np.abs(on_inputs) @ blur + TINY
        bias = bias + on_inputs @ shift
        on_inputs *= stretch
        return bias, slack

    def root(self, layers: list[Block]) -> Cells:
        """The whole ball, with a cap that cuts nothing off."""
        inputs = np.zeros((1, layout.INPUT_ROWS, self.inputs))
        inputs[0, [layout.LOW, layout.HIGH]] = self.box
        units = np.zeros((1, self.ranges.shape[1], layout.UNIT_COLUMNS))
        units[0, :, layout.LOWER], units[0, :, layout.UPPER] = self.ranges
        for layer in layers:
            if layer.curve:
                fit_lines(layer.curve, units[:, layer.rows])
        return Cells(np.zeros(1, np.int64), inputs, units, np.zeros(1), np.zeros(1))
