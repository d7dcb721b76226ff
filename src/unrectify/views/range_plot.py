"""Each output's proven range, around the values that were found."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from unrectify.graph.network import Network
from unrectify.verification.ranges import OutputRange
from unrectify.views.figures import label

_ROW_INCHES = 0.32
_FARTHEST = 20  # A proven end more than this many found widths away is drawn as an arrow.


def draw_ranges(ranges: OutputRange, net: Network) -> Figure:
    rows = np.arange(len(ranges.outputs))
    figure = Figure((6.4, 1.3 + _ROW_INCHES * len(rows)), layout="constrained")
    axes = figure.add_subplot()
    least, most = ranges.lowest.min(), ranges.highest.max()
    reach = _FARTHEST * (most - least or abs(most) or 1)
    lower, upper = np.maximum(ranges.lower, least - reach), np.minimum(ranges.upper, most + reach)
    axes.barh(rows, upper - lower, 0.7, lower, color="#9ecae1", label="proven range")
    found: Any = {"color": "#2171b5", "edgecolor": "#2171b5", "label": "values found"}
    axes.barh(rows, ranges.highest - ranges.lowest, 0.3, ranges.lowest, **found)
    for drawn, true, marker in (lower, ranges.lower, "<"), (upper, ranges.upper, ">"):
        if (is_cut := drawn != true).any():
            text = f"proven end lies further {'left' if marker == '<' else 'right'}"
            axes.plot(drawn[is_cut], rows[is_cut], marker, color="tab:red", label=text)
    axes.use_sticky_edges = False
    axes.set_yticks(rows, [label(net.output_name(output)) for output in ranges.outputs])
    axes.set(xlabel="Value of the output", ylim=(len(rows) - 0.4, -0.6))
    axes.grid(axis="x", alpha=0.3)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure
