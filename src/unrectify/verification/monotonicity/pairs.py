"""Turning a point where the slope is wrong into two inputs that provably violate a trend."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from unrectify.numerics.number_types import representable
from unrectify.propagation.intervals import output_bounds
from unrectify.support.budget import Budget
from unrectify.verification.monotonicity.bounds import Bounds, Cell
from unrectify.verification.monotonicity.circuit import Circuit
from unrectify.verification.monotonicity.witnesses import Line

# A line is tried at even steps, and at these shares of its length from the point.
_EVEN_STEPS, _OFFSETS = 65, 0.5 ** np.arange(2, 54, 2)


class Pair(NamedTuple):
    """``survives`` says whether the output also moves the wrong way in float32."""

    inputs: np.ndarray
    survives: bool


def find_pair(
    line: Line, point: np.ndarray, circuit: Callable[[], Circuit | None], budget: Budget
) -> Pair | None:
    """Two inputs on the line through a point, or through the nearest one that float32 holds."""
    box = line.box
    offsets = 2 * box.half[line.axis] * np.concatenate([-_OFFSETS, [0], _OFFSETS])
    even = box.from_unit(np.linspace(-1, 1, _EVEN_STEPS)[:, None].repeat(box.dimension, 1))
    points = np.tile(point, (len(offsets) + _EVEN_STEPS, 1))
    points[:, line.axis] = np.sort([*(point[line.axis] + offsets), *even[:, line.axis]])
    points = points.clip(box.low, box.high)
    for pair in _proven_pairs(line, points, circuit, budget):
        return Pair(inputs := box.points(pair), _survives(line, inputs))
    return None


def _proven_pairs(
    line: Line, points: np.ndarray, circuit: Callable[[], Circuit | None], budget: Budget
) -> Iterator[np.ndarray]:
    """Proven pairs, best first: those with the largest drop, then those too near to show one."""
    lines = representable(points, line.box.low, line.box.high, np.float32), points
    for rows in lines:
        values = line.sign * line.net(line.box.points(rows))[:, 0]
        values[~np.isfinite(values)] = math.nan
        drops = np.nan_to_num(np.fmax.accumulate(values) - values)
        if drops[end := int(drops.argmax())] > 0:
            pair = rows[[int(np.nanargmax(values[:end])), end]]
            high, low = line.box.points(pair)[:: line.sign]
            if output_bounds(line.net, high)[0] > output_bounds(line.net, low)[1]:
                yield pair
    if (known := circuit()) is not None:
        for rows in lines:
            yield from _wrong_segments(known, line, rows, budget)


def _wrong_segments(
    circuit: Circuit, line: Line, points: np.ndarray, budget: Budget
) -> Iterator[np.ndarray]:
    """Neighbours between which the slope is proven wrong, though it may not show in float64."""
    segments = np.stack([points[:-1], points[1:]], 1)
    lengths = np.diff(points[:, line.axis])
    is_suspect = (lengths > 0) & (line.wrong_slopes(segments.mean(1)) >= 0)
    segments = segments[is_suspect][np.argsort(-lengths[is_suspect])]
    for start in range(0, len(segments), circuit.batch_size):
        batch = segments[start : start + circuit.batch_size]
        bounds = Bounds(circuit, [Cell.of_box(circuit, *ends) for ends in batch], budget)
        yield from batch[(bounds.focus.lower > 0) & ~bounds.is_undefined]


def _survives(line: Line, inputs: np.ndarray) -> bool:
    net = line.net.in_type(torch.float32)
    rough = np.diff(net.forward(torch.from_numpy(inputs).float())[:, 0].double().numpy())
    change = np.diff(line.net(inputs)[:, 0])
    # A change that float32's rounding merely happens to show would not show in another runtime.
    return bool(line.sign * change < 0 and abs(rough - change) < abs(change) / 2)
