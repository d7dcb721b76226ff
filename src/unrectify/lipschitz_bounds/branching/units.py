"""A network as a triangular system of ReLUs, and its slopes at some points."""

import itertools
from typing import NamedTuple

import numpy as np

# How the slopes along the measured directions make a norm.
EUCLIDEAN, SUM, LARGEST = range(3)


class Units(NamedTuple):
    """A triangular system of ReLUs.

    Its *variables* are the units' values, the coordinates and the constant 1. On a slice, further
    ones stand for the directions along which slopes are measured. Its *readers* are the units'
    inputs, the outputs, and one that is the constant 1.
    """

    weights: np.ndarray  # For each variable and reader.
    sizes: np.ndarray  # At least the magnitudes of both these weights and the true ones.
    rounding: float  # This share of ``sizes`` covers a weight's error and a sum's rounding.
    # For each variable: the first unit that reads it, one past the last, and one past any reader.
    spans: np.ndarray
    layers: np.ndarray  # Where each starts, and the last one's end. A unit reads only earlier ones.
    dimension: int
    first_direction: int  # The variable of the first measured direction.
    directions: int
    norm: int
    columns: int  # How many outputs are measured together.
    is_global: bool
    # On a domain: the range of each unit's input, and a bound on the rounding of work on its row.
    lower: np.ndarray
    upper: np.ndarray
    slack: np.ndarray


def jacobians_at(system: Units, points: np.ndarray) -> np.ndarray:
    """For each point, the Jacobian of the outputs by the coordinates."""
    count, one = len(system.lower), len(system.lower) + system.dimension
    weights, layers = system.weights, list(itertools.pairwise(system.layers))
    with np.errstate(all="ignore"):
        inputs = points @ weights[count:one, :count] + weights[one, :count]
        for start, stop in layers:
            readers = slice(stop, system.spans[start:stop, 1].max())
            inputs[:, readers] += inputs[:, start:stop].clip(0) @ weights[start:stop, readers]
        rows = np.tile(weights[:one, count:-1].T, (len(points), 1, 1))
        for start, stop in reversed(layers):
            readers = slice(stop, system.spans[start:stop, 1].max())
            rows[..., start:stop] += rows[..., readers] @ weights[start:stop, readers].T
            rows[..., start:stop] *= inputs[:, None, start:stop] > 0
        return rows[..., count:] + rows[..., :count] @ weights[count:one, :count].T
