"""Certified accuracy against radius: what is proven, and what the witnesses leave possible."""

import math
from typing import Unpack

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from unrectify.robustness.result import NearestChange
from unrectify.support.files import PathLike
from unrectify.views.panel import Layout, Panel
from unrectify.views.wording import counted

_SHOWN_SHARE = 0.98  # The axis leaves out the farthest few changes.


def draw_robustness(
    result: NearestChange,
    path: PathLike | None = None,
    *,
    line_width: float | None = None,
    **layout: Unpack[Layout],
) -> Figure:
    ends = np.unique([0, *np.atleast_1d(result.lower), *np.atleast_1d(result.upper)])
    ends = ends[ends < math.inf]
    right = 1.1 * np.quantile(ends, _SHOWN_SHARE, method="higher") or 1.0
    radii = np.append(ends[ends < right], right)
    # Each step holds from its radius on, so the first is read just beyond 0.
    least, most = result.certified_accuracy(np.maximum(radii, math.ulp(0)))
    panel = Panel((6.4, 4.4), **layout)
    axes, width = panel.axes, panel.line_width(line_width, 1.8)
    (upper,) = axes.step(radii, most, "tab:red", where="post", lw=width, ls=(0, (3, 1)), zorder=3)
    (lower,) = axes.step(radii, least, "tab:blue", where="post", lw=width)
    panel.explain(lower, "at least (proven)")
    panel.explain(upper, "at most (change found)")
    if (least < most).any():
        gap = axes.fill_between(radii, least, most, step="post", color="0.6", alpha=0.3, lw=0)
        panel.explain(gap, "undecided")
    radius = f"{result.distance_name} radius"
    meaning = f"How far the input may move ({radius})"
    panel.name_axes(radius if panel.is_small else meaning, result.share_name)
    axes.set(xlim=(0, right), ylim=(0, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    exact = np.atleast_1d(result.exact)
    title = f"Robustness of {counted(len(exact), 'sample')}, exact for {exact.sum():,}"
    return panel.finish(title, path)
