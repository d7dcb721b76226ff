"""Samples and a counterexample, as the dots and the labelled pins of the report's picture."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from unrectify.views.figures import PALETTE_SIZE
from unrectify.views.marks import Marks
from unrectify.views.page.arrays import image_address
from unrectify.views.page.slice_frame import Frame

BASELINE = -0.95  # The height of a mark on a line, unless it has a target.
_PLAIN, _ALARM = "#ffffff", "#ff2d2d"


class Key(NamedTuple):
    """An entry of the legend. Its ``kind`` names a style in ``templates/slice.css``."""

    kind: str
    colour: str
    text: str


class Pin(NamedTuple):
    point: np.ndarray
    colour: str
    lines: list[str]
    thumbnail: str | None = None
    is_counterexample: bool = False


@dataclass
class Marking:
    dots: list[dict[str, Any]] = field(default_factory=list)
    pins: list[Pin] = field(default_factory=list)
    keys: list[Key] = field(default_factory=list)

    def add_samples(
        self, frame: Frame, marks: Marks, heights: Any, colour_of: Callable[[int], str]
    ) -> None:
        """Those of the ``marks`` that the ``frame`` shows. On a line they have ``heights``."""
        points = frame.points(marks.coordinates, heights)
        shown = np.flatnonzero(frame.shows(points))
        noun = "true class" if marks.are_classes else "label"
        present = [] if marks.classes is None else np.unique(marks.classes[shown]).tolist()
        colours = {k: colour_of(k) for k in present} if len(present) <= PALETTE_SIZE else {}
        for place in shown.tolist():
            colour, text = _PLAIN, f"sample {marks.numbers[place]}"
            if marks.classes is not None:
                number = int(marks.classes[place])
                colour = colours.get(number, _PLAIN)
                text += f", {noun} {marks.class_names[number]}"
            if place in marks.captions:
                pixels = marks.thumbnails.get(place)
                thumbnail = None if pixels is None else image_address(pixels)
                lines = marks.captions[place].splitlines()
                self.pins.append(Pin(points[place], colour, lines, thumbnail))
            dot = {"point": points[place].round(7), "colour": colour, "text": text}
            self.dots.append(dot | {"isProjected": not marks.lies_on[place]})
        for number, colour in colours.items():
            self.keys.append(Key("dot", colour, f"sample, {noun} {marks.class_names[number]}"))
        if len(shown) and not colours:
            self.keys.append(Key("dot", _PLAIN, "sample"))
        if not marks.lies_on[shown].all():
            self.keys.append(Key("square", _PLAIN, "sample nearby, projected onto the picture"))

    def add_counterexample(self, frame: Frame, x: np.ndarray) -> None:
        if frame.holds(x):
            (point,) = frame.points(frame.domain.coordinates(x[None]), BASELINE).clip(-1, 1)
            self.pins.append(Pin(point, _ALARM, ["counterexample"], is_counterexample=True))
            self.keys.append(Key("counterexample", _ALARM, "an input that violates the property"))
