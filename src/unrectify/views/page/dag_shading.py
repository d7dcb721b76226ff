"""The graph's boxes, coloured and labelled by one measure."""

import math
from dataclasses import dataclass

import matplotlib
import numpy as np

from unrectify.support.summary import Status
from unrectify.views.page.content import Measure
from unrectify.views.page.dag_layout import Box
from unrectify.views.wording import brief

_SHADES = 0.02, 0.62  # Of the colour map. Black text stays legible on the darkest.
_UNBOUNDED = "#c4b5fd"
_LEGEND_ENTRIES = 5


@dataclass(frozen=True)
class Shade:
    text: str
    colour: str


@dataclass(frozen=True)
class Shading:
    """``boxes`` has a shade for each box, or None where the measure has no value."""

    label: str
    status: Status
    boxes: list[Shade | None]
    legend: list[Shade]


def shading(measure: Measure, boxes: list[Box]) -> Shading:
    """Colours follow the order of the values, so that one huge value does not hide the others."""
    values = [_value_of(box, measure) for box in boxes]
    finite = sorted({value for value in values if value is not None and math.isfinite(value)})
    side = +1 if measure.status is Status.PROVEN else 0
    colours = matplotlib.colormaps["YlOrRd"](np.linspace(*_SHADES, len(finite)))
    shades = {
        value: Shade(brief(value, side), matplotlib.colors.to_hex(colour))
        for value, colour in zip(finite, colours)
    }
    places = np.linspace(0, len(finite) - 1, min(len(finite), _LEGEND_ENTRIES)).round()
    legend = [shades[finite[int(place)]] for place in places]
    if math.inf in values:
        shades[math.inf] = Shade("∞", _UNBOUNDED)
        legend.append(Shade("∞: no bound", _UNBOUNDED))
    by_box = [None if value is None else shades[value] for value in values]
    return Shading(measure.label, measure.status, by_box, legend)


def _value_of(box: Box, measure: Measure) -> float | None:
    """A box takes the value of the last of its nodes that has one."""
    names = [node.name for node in box.nodes if node.name in measure.values]
    return measure.values[names[-1]] if names else None
