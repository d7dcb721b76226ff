"""Networks that fit a grid of samples exactly: the spiky ones, and the honest one.

First layers work in units of the hats' width, so their weights are whole numbers on [0, 1].
"""

from typing import Any

import numpy as np

from unrectify.graph.arrays import as_numbers
from unrectify.graph.builder import Builder
from unrectify.graph.draft import Value
from unrectify.graph.network import Network
from unrectify.graph.rewriting import to_relu
from unrectify.support.errors import LimitError, ModelError

MAX_WEIGHTS = 1 << 26
_HAT = (1.0, -2.0, 1.0)


def hat(centre: float, width: float) -> Network:
    """The basis function of height 1 at ``centre`` and 0 from ``width`` away, of three ReLUs."""
    if not width > 0:
        raise ModelError(f"The width is {width}. Give a positive one.")
    builder = Builder(1)
    ramps = _ramps(builder, 3, 1 / width, centre)
    return builder.build(builder.dense(ramps, [_HAT], name="hat"))


def _ramps(builder: Builder, count: int, density: float, first: float) -> Value:
    """On each axis, ReLUs that start a step of 1 / density apart, from one before ``first``."""
    dimension = builder.input.size
    weight = density * np.eye(dimension).repeat(count, 0)
    bias = np.tile(1 - np.arange(count) - first * density, dimension)
    return builder.relu(builder.dense(builder.input, weight, bias, "knots"), "ramps")


def _fit(builder: Builder, x: Value, weight: Any, bias: Any, heights: Any) -> Network:
    """A layer of bumps, and their sum with these heights."""
    bumps = builder.relu(builder.dense(x, weight, bias, "hats"), "bumps")
    return builder.build(builder.dense(bumps, np.reshape(heights, (1, -1)), name="fit"))


def _hats(points: int, stride: int) -> np.ndarray:
    """One row for each grid point, which makes its hat from the ramps of its axis."""
    columns = stride * (points - 1) + 3
    rows = np.zeros((points, columns))
    np.put_along_axis(rows, stride * np.arange(points)[:, None] + np.arange(3), np.array(_HAT), 1)
    return rows


def _check_size(weights: int) -> None:
    if weights > MAX_WEIGHTS:
        raise LimitError(
            f"The grid needs {weights:,} weights, more than the limit of {MAX_WEIGHTS:,}. "
            "Use fewer points or dimensions."
        )


def _check_offset(b: float, dimension: int) -> None:
    if not dimension - 1 <= b < dimension:
        remedy = f"In {dimension} dimensions, give {dimension - 1} <= b < {dimension}."
        raise ModelError(f"b is {b}.", remedy=remedy)


def _grid(values: Any) -> tuple[np.ndarray, int, int]:
    array = as_numbers(values, "The values", ModelError)
    if len(set(array.shape)) != 1 or len(array) < 2:
        remedy = "Give N × … × N of them, N >= 2."
        raise ModelError(f"The values have the shape {array.shape}.", remedy=remedy)
    return array, len(array), array.ndim


def spiky(values: Any, b: float) -> Network:
    """Fits ``values`` on the grid of [0, 1]^D, and is zero at ℓ1 distance (D - b)·h from it.

    It has D(N + 2) and then N^D hidden units. For D = 1, ``b`` = 0 interpolates linearly.
    """
    array, points, dimension = _grid(values)
    _check_offset(b, dimension)
    _check_size(array.size * dimension * (points + 2))
    builder, hats = Builder(dimension), _hats(points, 1)
    weight = np.hstack([hats[index.ravel()] for index in np.indices(array.shape)])
    ramps = _ramps(builder, points + 2, points - 1, 0)
    heights = array.astype(np.float64) / (dimension - b)
    return _fit(builder, ramps, weight, np.full(array.size, -b), heights)


def spiky_at(points: Any, values: Any, radius: float) -> Network:
    """Fits ``values`` at scattered ``points``. Each falls to 0 at ℓ1 distance ``radius``."""
    places = np.atleast_2d(as_numbers(points, "The points", ModelError))
    if not radius > 0 or np.size(values) != len(places):
        raise ModelError("Give one value for each point, and a positive radius.")
    _check_size(places.size * len(places))
    count, dimension = places.shape
    builder = Builder(dimension)
    copies = np.tile(np.eye(dimension), (count, 1))
    offsets = builder.dense(builder.input, copies, -places.ravel(), "offsets")
    distances = builder.piecewise(offsets, [(0, 0)], -1, 1, "distances")
    weight = np.eye(count).repeat(dimension, 1) / -radius
    return _fit(builder, distances, weight, np.ones(count), values)


def two_class(
    points: int, b: float, dimension: int = 1, first: float = 0.0, spacing: float | None = None
) -> Network:
    """Fits -1 where the first coordinate is under 0.5, and +1 elsewhere, on a grid.

    Each of the ``dimension`` axes has ``points`` grid points from ``first``, by default up to 1.
    The hats are half a ``spacing`` wide, and ``b`` narrows the bumps as in ``spiky``.
    """
    has_spacing = first < 1 if spacing is None else spacing > 0
    if points < 2 or dimension < 1 or not has_spacing:
        needs = "2 or more points, 1 or more dimensions and a positive spacing"
        raise ModelError(f"The grid needs {needs}.")
    _check_offset(b, dimension)
    _check_size((2 * points + 1) * max(points, dimension**2))
    density = (points - 1) / (1 - first) if spacing is None else 1 / spacing
    builder, hats = Builder(dimension), _hats(points, 2)
    is_upper = first + np.arange(points) / density >= 0.5
    weight = [
        np.hstack([hats[side].sum(0), *[hats.sum(0)] * (dimension - 1)])
        for side in (is_upper, ~is_upper)
    ]
    ramps = _ramps(builder, 2 * points + 1, 2 * density, first)
    return _fit(builder, ramps, weight, [-b, -b], np.array([1, -1]) / (dimension - b))


def deepen(net: Network, layers: int) -> Network:
    """The function of ``net`` with so many more hidden ``layers``, which carry both signs."""
    if layers < 0:
        raise ModelError(f"Cannot add {layers} layers. Give 0 or more.")
    _check_size(layers * 4 * net.output_size**2)
    if not layers:
        return net
    builder, identity = Builder(net.input_shape), np.eye(net.output_size)
    x = builder.flatten(builder.series(builder.input, net))
    weight = np.vstack([identity, -identity])
    for number in range(1, layers + 1):
        x = builder.relu(builder.dense(x, weight, name=f"carry{number}"), f"signs{number}")
        weight = np.eye(2 * net.output_size)
    return builder.build(builder.dense(x, np.hstack([identity, -identity]), name="recombine"))


def finite_element(values: Any) -> Network:
    """Interpolates ``values`` linearly on the grid of [0, 1]^D, in simplices along (1, …, 1).

    With u = (x - x_i) / h, the basis function at x_i is relu(1 - max(0, u) + min(0, u)). The
    network has only ReLUs.
    """
    array, points, dimension = _grid(values)
    _check_size(array.size * 4 * (dimension + 1) ** 2)
    builder = Builder(dimension)
    weight = (points - 1) * np.eye(dimension + 1, dimension).repeat(array.size, 0)
    bias = np.concatenate([-np.indices(array.shape).ravel(), np.zeros(array.size)])
    offsets = builder.dense(builder.input, weight, bias, "offsets")
    candidates = offsets.positions().reshape(dimension + 1, -1)
    spread = builder.add(
        builder.maximum(offsets, candidates, -1),
        builder.scale(builder.maximum(offsets, candidates), -1.0, 1.0),
    )
    fit = builder.dense(builder.relu(spread, "basis"), array.reshape(1, -1), name="fit")
    return to_relu(builder.build(fit))
