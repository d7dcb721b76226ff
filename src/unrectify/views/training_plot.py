"""The curves of a tracker over training."""

import math
from collections import defaultdict

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from unrectify.support.errors import DataError
from unrectify.support.files import PathLike
from unrectify.support.summary import Field
from unrectify.training.tracker import Tracker
from unrectify.training.tracker_figures import BOUND, COMPLEXITY, DEAD, OCCUPIED, REGIONS
from unrectify.views.figures import finished, label

_COLUMNS, _MOST_MARKERS, _MOST_IN_A_LEGEND = 3, 40, 10
_DASHES = ["-", "--", ":"]
Panel = tuple[Field, str]  # A measure, and the end of its title.


def draw_history(
    tracker: Tracker, path: PathLike | None = None, *, log_steps: bool = False
) -> Figure:
    if not tracker.history:
        raise DataError("The tracker has no records to draw.", remedy="Call record() first.")
    panels = _panels(tracker)
    rows = math.ceil(len(panels) / _COLUMNS)
    columns = math.ceil(len(panels) / rows)
    figure = Figure((4.2 * columns, 3.1 * rows), layout="constrained")
    for place, ((measure, scope), curves) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        _draw_curves(axes, tracker.history, curves, is_by_layer=bool(scope))
        axes.set_title(label(measure.label + scope), fontsize=10)
        axes.set(xlabel="step", ylabel=measure.status or "")
        if log_steps:
            axes.set_xscale("symlog", linthresh=1, linscale=0.4)
        _scale_values(axes, measure)
    return finished(figure, path)


def _panels(tracker: Tracker) -> dict[Panel, dict[str, str]]:
    """For each panel, the name of each key's curve. The first group is also shown by layer."""
    panels: dict[Panel, dict[str, str]] = defaultdict(dict)
    first = next(iter(tracker.series.values())).group
    for key, (measure, group, layer) in tracker.series.items():
        if layer is None:
            panels[measure, ""][key] = group or ""
        elif measure == COMPLEXITY and group == first:
            scope = ", by layer" if group is None else f", by layer ({group})"
            panels[measure, scope][key] = f"layer {layer}" if layer.isdecimal() else layer
    order = [COMPLEXITY, OCCUPIED, DEAD, REGIONS, BOUND]
    ranks = {measure: rank for rank, measure in enumerate(order)}
    return dict(sorted(panels.items(), key=lambda item: ranks.get(item[0][0], len(order))))


def _draw_curves(
    axes: Axes, history: list[dict[str, float]], curves: dict[str, str], is_by_layer: bool
) -> None:
    colours = colormaps["viridis"](np.linspace(0, 0.9, len(curves)))
    named = np.linspace(0, len(curves) - 1, _MOST_IN_A_LEGEND).round()
    lines = {}
    for place, (key, name) in enumerate(curves.items()):
        steps, values = np.array([(r["step"], r[key]) for r in history if key in r]).T
        marker = "o" if len(steps) <= _MOST_MARKERS else None
        # Groups often coincide, and dashes let one curve show through another.
        look = {"color": colours[place]} if is_by_layer else {"linestyle": _DASHES[place % 3]}
        (line,) = axes.plot(steps, values, marker=marker, markersize=3, **look)
        if name and place in named:
            lines[line] = label(name)
    if lines:
        axes.legend(lines, lines.values(), fontsize=8, frameon=False)


def _scale_values(axes: Axes, measure: Field) -> None:
    values = np.concatenate([np.asarray(line.get_ydata()) for line in axes.lines])
    values = values[np.isfinite(values)]
    if not len(values):
        axes.text(0.5, 0.5, "no finite value", ha="center", transform=axes.transAxes)
        axes.set_yticks([])
    elif measure in (BOUND, REGIONS) and 0 < 20 * values.min() < values.max():
        axes.set_yscale("log")
    elif measure.status:
        axes.set_ylim(0, 1.08 * values.max() or 1)
        if measure in (OCCUPIED, DEAD, REGIONS):
            axes.yaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5]))
