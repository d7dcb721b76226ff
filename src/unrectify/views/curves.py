"""Plots of a census along the graph."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from unrectify.empirical.census.result import Census
from unrectify.support.errors import UnrectifyError
from unrectify.support.files import PathLike
from unrectify.views.figures import finished, label
from unrectify.views.panel import Panel, Style

_NAME_LENGTH = 18
# For each measure: its title, and its unit.
_MEASURES = {
    "regions": ("Regions that hold a sample", "regions"),
    "shared": ("Samples that share a region", "samples"),
    "largest": ("Samples in the fullest region", "samples"),
    "diameter": ("Largest distance in a region", "ℓ2 distance"),
}


def draw_census(
    census: Census,
    path: PathLike | None = None,
    *,
    line_width: float | None = None,
    title: str | bool | None = None,
    legend: bool = True,
    axes: Axes | Sequence[Axes] | None = None,
) -> Figure:
    """Draw a panel for each measure or, given ``axes``, the first measures in those."""
    rows = census.dividing_rows
    keys = [key for key in _MEASURES if getattr(rows[0], key) is not None]
    if axes is None:
        figure = Figure((9, 6.4), layout="constrained")
        places = [figure.add_subplot(2, 2, 1 + place) for place in range(len(keys))]
    elif not (places := list(np.ravel(np.array(axes, object)))):
        raise UnrectifyError("axes is empty. Give one for each measure to draw.")
    for key, place in zip(keys, places):
        panel = Panel((0, 0), title=title is not False, legend=legend, axes=place)
        figure = _draw_measure(panel, census, key, panel.line_width(line_width, 1.7))
    if isinstance(title, str):
        figure.suptitle(label(title))
    return finished(figure, path)


def _draw_measure(panel: Panel, census: Census, key: str, width: float) -> Figure:
    axes, rows, (title, unit) = panel.axes, census.dividing_rows, _MEASURES[key]
    values = [getattr(row, key) for row in rows]
    is_exact = key != "diameter" or all(row.diameter == row.diameter_upper for row in rows)
    axes.plot(values, marker="o", markersize=4 * panel.scale, lw=width, clip_on=False)
    top = max(values)
    if key != "diameter":
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        if 2 * top > census.samples:
            top = census.samples
            axes.axhline(top, color="0.5", ls=":", lw=1)
            if panel.legend:
                words: Style = {"size": 0.8 * panel.font, "va": "bottom", "color": "0.45"}
                place = axes.get_yaxis_transform()
                axes.text(0.01, top, f"all {top:,} samples", transform=place, **words)
    most = max(2, int(panel.width / (2.2 * panel.font)))
    ticks = range(0, len(rows), -(-len(rows) // most))
    names = [label(_ending(rows[i].name)) for i in ticks]
    style: Style = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(ticks, names, fontsize=min(8, panel.font), **style)
    axes.set_ylim(0, 1.14 * top or 1)
    panel.name_axes("node" if panel.is_small else "node, from the input to the output", unit)
    return panel.finish(f"{title} ({'exact' if is_exact else 'at least'})", None)


def _ending(name: str) -> str:
    return name if len(name) <= _NAME_LENGTH else f"…{name[1 - _NAME_LENGTH :]}"
