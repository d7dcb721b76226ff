"""Certified accuracy against radius: what is proven, and what the witnesses leave possible."""

import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from unrectify.robustness.result import NearestChange
from unrectify.support.files import PathLike
from unrectify.views.figures import finished
from unrectify.views.wording import counted

_SHOWN_SHARE = 0.98  # The axis leaves out the farthest few changes.


def draw_robustness(result: NearestChange, path: PathLike | None = None) -> Figure:
    ends = np.unique([0, *np.atleast_1d(result.lower), *np.atleast_1d(result.upper)])
    ends = ends[ends < math.inf]
    right = 1.1 * np.quantile(ends, _SHOWN_SHARE, method="higher") or 1.0
    radii = np.append(ends[ends < right], right)
    # Each step holds from its radius on, so the first is read just beyond 0.
    least, most = result.certified_accuracy(np.maximum(radii, math.ulp(0)))
    figure = Figure((6.4, 4), layout="constrained")
    axes = figure.add_subplot()
    axes.step(radii, most, "tab:red", where="post", label="at most: no witness is this near")
    axes.step(radii, least, "tab:blue", where="post", label="at least: proven")
    axes.fill_between(radii, least, most, step="post", color="0.87", label="undecided")
    exact = np.atleast_1d(result.exact)
    axes.set(
        title=f"{counted(len(exact), 'sample')}, {exact.sum():,} exact",
        xlabel=f"{result.distance_name} radius",
        ylabel=result.share_name,
        xlim=(0, right),
        ylim=(0, 1.02),
    )
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    axes.legend(loc="upper right" if most[radii >= right / 2][0] < 0.7 else "lower left")
    return finished(figure, path)
