"""Polygons that enclose the graph of a curve on an interval, and the lines that bound them."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.ops.smooth import CURVES
from unrectify.numerics.rounding import gamma

# Covers the error of torch's elementary functions and derivatives, and a short formula on them.
_MARGIN = 4e-14
# Knots are spread over the interval, and again over the part where the usual curves bend.
_SHARES, _SHARES_OF_BEND, _BEND = (0.2, 0.4, 0.6, 0.8), (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0), 4.0
# Beyond this, rounding blurs the phase of a periodic curve.
_PHASE_LOST = 1e6
_EXCHANGES = 4


class Outline(NamedTuple):
    """Corners, along the first axis. A line that is above them all is above the graph."""

    z: Tensor
    y: Tensor

    def slope(self, share: Tensor | float = 0.5) -> Tensor:
        """About the slope of the line above the corners that is lowest at a share of the range."""
        is_left = self.z <= self.z[:1].lerp(self.z.amax(0, keepdim=True), share)
        slope = torch.zeros_like(self.z[:1])
        for _ in range(_EXCHANGES):
            heights = self.y - slope * (self.z - self.z[:1])
            left, right = (
                heights.masked_fill(side, -math.inf).max(0, keepdim=True).indices
                for side in (~is_left, is_left)
            )
            rise, run = (values.gather(0, right) - values.gather(0, left) for values in self[::-1])
            slope = (rise / run).nan_to_num(0, 0, 0)
        return slope[0]

    def support(self, gain: Tensor | float, slope: Tensor) -> Tensor:
        """A proven bound on ``gain * y - slope * z`` on the graph, for a gain of at least 0."""
        heights, drops = gain * self.y, slope * self.z
        return (heights - drops + gamma(4) * (heights.abs() + drops.abs())).amax(0)


def outlines(curve: ops.Pointwise, lower: Tensor, upper: Tensor) -> tuple[Outline, Outline]:
    """The outlines of the curve and of its negative, for intervals in tensors of any one shape.

    Between two knots the curve is convex or concave, so it keeps within the triangle of its chord
    and the tangents at both knots.
    """
    knots, are_all_known = _knots(curve, lower, upper)
    left, right, values = knots[:-1], knots[1:], curve(knots)
    width, rise = right - left, values.diff(dim=0)
    # The slope may jump at a knot, so it is taken just inside.
    rises = curve.slope(torch.stack([left.nextafter(right), right.nextafter(left)])) * width
    rises = rises.masked_fill(width == 0, 0)
    margins = _MARGIN * (1 + values.abs())
    slack = margins[:-1] + margins[1:] + _MARGIN * (width + rises.abs().sum(0))
    least, most = curve.value_range(lower, upper)
    sides = []
    for sign, top in ((1, most), (-1, -least)):
        # How far each tangent is above the chord at its far end.
        first = (sign * (rises[0] - rise)).clamp(min=0) + slack
        second = (sign * (rise - rises[1])).clamp(min=0) + slack
        share = second / (first + second)
        apex = sign * (values[:-1] + share * rise) + share * first + slack
        z, y = torch.cat([knots, left + share * width]), torch.cat([sign * values + margins, apex])
        # Near a vertical tangent, or after an overflow, a flat line does better.
        is_usable = are_all_known & (y.amax(0) < top + (most - least))
        sides.append(Outline(z.where(z.isfinite(), lower), y.where(is_usable, top)))
    return sides[0], sides[1]


def _knots(curve: ops.Pointwise, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
    """Sorted points from end to end, and where they include all of the curve's landmarks."""
    landmarks, period = CURVES[curve.name].landmarks, CURVES[curve.name].period
    start, end = lower.clamp(-_BEND, _BEND), upper.clamp(-_BEND, _BEND)
    points = [lower, upper, *(lower.lerp(upper, share) for share in _SHARES)]
    points += [start.lerp(end, share) for share in _SHARES_OF_BEND]
    are_all_known = lower <= upper
    if period:
        points += [at + period * torch.ceil((lower - at) / period) for at in landmarks]
        are_all_known = (upper - lower < period) & (lower.abs() < _PHASE_LOST)
    else:
        points += [torch.full_like(lower, at) for at in landmarks]
    return torch.stack(points).clamp(lower, upper).sort(0).values, are_all_known
