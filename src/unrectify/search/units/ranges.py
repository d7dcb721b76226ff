"""The range of every row in a cell, and the lines that enclose each curve on its range."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from unrectify.numerics.rounding import gamma
from unrectify.search.folding.outlines import Outline, outlines
from unrectify.search.units.kernels.tuning import LINES
from unrectify.search.units.layout import Layout

# A hull has these fields for the curve and for its negative. The lines lie above it, and so does
# the path through the corners. The last line repeats, since there is one more corner than lines.
SLOPE, OFFSET, CORNER_Z, CORNER_Y = range(4)
HULL_SHAPE = (2, 4, LINES + 1)


class Split(NamedTuple):
    """One row's narrower range, with its hull if it is a curve."""

    row: int
    lower: float
    upper: float
    hull: np.ndarray | None


class Ranges(NamedTuple):
    """Proven bounds on each row, and a hull for each curve. Cells share these."""

    lower: np.ndarray
    upper: np.ndarray
    hulls: np.ndarray

    @classmethod
    def of(cls, layout: Layout) -> "Ranges":
        rows = layout.curved
        hulls = hulls_of(layout, rows, layout.lower[rows], layout.upper[rows])
        return cls(layout.lower, layout.upper, hulls)

    def after(self, layout: Layout, splits: Sequence[Split]) -> "Ranges":
        """Each split is within the earlier ones of its row."""
        lower, upper, hulls = (values.copy() for values in self)
        for split in splits:
            lower[split.row], upper[split.row] = split.lower, split.upper
            if split.hull is not None:
                hulls[layout.matrices.curves[split.row]] = split.hull
        return Ranges(lower, upper, hulls)

    def narrowed(self, layout: Layout, sign: int, limits: np.ndarray) -> "Ranges":
        """With upper bounds on ``sign`` times each row."""
        lower = self.lower if sign > 0 else np.maximum(self.lower, -limits)
        upper = np.minimum(self.upper, limits) if sign > 0 else self.upper
        is_new = ((lower > self.lower) | (upper < self.upper))[layout.curved]
        rows, hulls = layout.curved[is_new], self.hulls.copy()
        hulls[is_new] = hulls_of(layout, rows, lower[rows], upper[rows])
        return Ranges(lower, upper, hulls)

    def bends(self, layout: Layout) -> np.ndarray:
        """Which rows are curves or unstable ReLUs."""
        is_bent = (layout.kinds >= 0) | ((self.lower < 0) & (self.upper > 0))
        return is_bent & (np.arange(layout.rows) < layout.outputs)


def splits_of(layout: Layout, ranges: Iterable[tuple[int, float, float]]) -> list[Split]:
    """From rows with their new ends."""
    splits = [Split(row, lower, upper, None) for row, lower, upper in ranges]
    if curved := [place for place, split in enumerate(splits) if layout.kinds[split.row] >= 0]:
        rows, lower, upper = map(np.array, zip(*(splits[place][:3] for place in curved)))
        for place, hull in zip(curved, hulls_of(layout, rows, lower, upper)):
            splits[place] = splits[place]._replace(hull=hull.copy())
    return splits


def hulls_of(layout: Layout, rows: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    hulls = np.empty((len(rows), *HULL_SHAPE))
    for kind, curve in enumerate(layout.curves):
        if (chosen := layout.kinds[rows] == kind).any():
            ends = torch.from_numpy(lower[chosen]), torch.from_numpy(upper[chosen])
            sides = [_hull(outline, *ends) for outline in outlines(curve, *ends)]
            hulls[chosen] = torch.stack(sides).permute(3, 0, 1, 2).numpy()
    return hulls


def gaps_of(hulls: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """How far apart each curve's lines are in the middle of its range."""
    middle = hulls[:, 0, :, LINES // 2] + hulls[:, 1, :, LINES // 2]
    return middle[:, SLOPE] * (lower + upper) / 2 + middle[:, OFFSET]


def _hull(outline: Outline, lower: torch.Tensor, upper: torch.Tensor) -> torch.Tensor:
    """Between two corners the path is above one of the lines, wherever the corners fall."""
    copies = Outline(*(values[:, None].expand(-1, LINES, -1) for values in outline))
    slopes = copies.slope(((torch.arange(LINES, dtype=lower.dtype) + 0.5) / LINES)[:, None])
    offsets = copies.support(1, slopes)
    crossings = (-offsets.diff(dim=0) / slopes.diff(dim=0)).nan_to_num(-torch.inf)
    z = torch.cat([lower[None], crossings.clamp(lower, upper).cummax(0).values, upper[None]])
    before, after = [0, *range(LINES)], [*range(LINES), LINES - 1]
    rises, heights = (
        torch.stack([slopes[before], slopes[after]]) * z,
        torch.stack([offsets[before], offsets[after]]),
    )
    y = (rises + heights + gamma(3) * (rises.abs() + heights.abs())).amax(0)
    return torch.stack([slopes[after], offsets[after], z, y])
