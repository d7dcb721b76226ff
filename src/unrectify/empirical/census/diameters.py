"""The largest distance between two samples of one region."""

import math

import numpy as np
import torch
from torch import Tensor

from unrectify.graph.arrays import Rows, as_tensor
from unrectify.support.sizes import batch_length

_SMALL_REGION = 256  # Regions of at most so many samples are measured many at once.
_EXACT_WORK = 1e10  # Multiply-adds for the pairs of one region.
_PAIR_WORK = 16  # What a pair costs besides its inner product, in multiply-adds.
_BLOCK = 1024
_ROUNDING = 1e-12  # Far more than the relative error of a distance from the centre.


def largest_diameter(rows: Rows, regions: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """A lower and an upper bound, which are equal unless some region is too large."""
    members, starts = np.argsort(regions, kind="stable"), counts.cumsum() - counts
    lower = upper = 0.0
    for count in np.unique(counts[counts > 1])[::-1]:
        groups = starts[counts == count]
        if count > _SMALL_REGION:
            for start in groups:
                lower, reach = _large_region(rows, members[start : start + count], lower)
                upper = max(upper, reach)
            continue
        step = batch_length(count * max(count, rows.shape[1]))
        for first in range(0, len(groups), step):
            chosen = members[groups[first : first + step, None] + np.arange(count)]
            points = as_tensor(rows[chosen.ravel()]).reshape(*chosen.shape, -1)
            points = points - points[:, :1]
            lower = max(lower, _farthest(points, points))
    return lower, max(lower, upper)


def _farthest(a: Tensor, b: Tensor) -> float:
    """The largest distance within any of a batch of pairs of point sets near the origin."""
    sizes = a.square().sum(2)[:, :, None] + b.square().sum(2)[:, None]
    squares = torch.baddbmm(sizes, a, b.mT, alpha=-2)
    group, i, j = np.unravel_index(int(squares.argmax()), squares.shape)
    return float((a[group, i] - b[group, j]).norm())


def _large_region(rows: Rows, members: np.ndarray, lower: float) -> tuple[float, float]:
    """Two points are no farther apart than the sum of their distances from the centre.

    So only the outermost can beat ``lower``, and those left untried give the upper bound.
    """

    length = batch_length(rows.shape[1])
    parts = np.split(members, range(length, len(members), length))
    centre = sum(as_tensor(rows[part]).sum(0) for part in parts) / len(members)
    radii = torch.cat([(as_tensor(rows[part]) - centre).norm(dim=1) for part in parts]).numpy()
    order = np.argsort(-radii, kind="stable")
    radii = np.append(radii[order], -math.inf)
    count = min(len(members), max(2, int(math.sqrt(_EXACT_WORK / (rows.shape[1] + _PAIR_WORK)))))
    step = min(_BLOCK, length)

    def block(start: int) -> Tensor:
        chosen = np.sort(members[order[start : min(start + step, count)]])
        return (as_tensor(rows[chosen]) - centre)[None]

    for first in range(0, count, step):
        for second in range(first, count, step):
            if radii[first] + radii[second] > lower:
                lower = max(lower, _farthest(block(first), block(second)))
    return lower, float(radii[0] + radii[count]) * (1 + _ROUNDING)
