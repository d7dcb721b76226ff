"""Plots of a census along the graph."""

import numpy as np
from matplotlib.figure import Figure

from unrectify.empirical.census.result import Census
from unrectify.support.files import PathLike
from unrectify.views.figures import finished, label

_TICKS = 12
_NAME_LENGTH = 18


def draw_census(census: Census, path: PathLike | None = None) -> Figure:
    rows = census.dividing_rows
    measures = {
        "regions": "Occupied regions",
        "shared": "Samples that share a region",
        "largest": "Largest region",
    }
    if rows[0].diameter is not None:
        is_exact = all(row.diameter == row.diameter_upper for row in rows)
        measures["diameter"] = "Largest distance in a region" + ("" if is_exact else ", at least")
    figure = Figure((9, 5.6), layout="constrained")
    ticks = np.unique(np.linspace(0, len(rows) - 1, _TICKS).round().astype(int))
    for position, (key, title) in enumerate(measures.items(), 1):
        axes = figure.add_subplot(2, 2, position)
        values = [getattr(row, key) for row in rows]
        axes.plot(values, marker="o", markersize=4)
        names = [label(rows[i].name[-_NAME_LENGTH:]) for i in ticks]
        axes.set_xticks(ticks, names, rotation=35, ha="right", fontsize=8)
        axes.set(title=title, ylim=(0, 1.08 * max(values) or 1))
    return finished(figure, path)
