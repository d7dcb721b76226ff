"""The report's picture of a line or a plane, with its legend and its caption."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.colors import to_hex

from unrectify.domains.domain import Domain
from unrectify.support.summary import Status, strict_json
from unrectify.views.colours import Palette, colour_map, tinted
from unrectify.views.figures import class_colours
from unrectify.views.frames import output_label
from unrectify.views.marks import Marks
from unrectify.views.page.arrays import floats
from unrectify.views.page.slice_data import Content
from unrectify.views.page.slice_frame import Frame
from unrectify.views.page.slice_marks import BASELINE, Key, Marking, Pin
from unrectify.views.page.slice_wording import (
    class_words,
    is_before_activation,
    percentage,
    what_it_shows,
)
from unrectify.views.wording import shortened

_GRAPH_TINT = 0.45  # Classes are paler behind curves.
_PLAIN_CURVE = "#333333"
_SHADES = 128
_GRAPH_REACH = 1.2  # The height of a graph, as a multiple of its values' range.


@dataclass(frozen=True, eq=False)
class SlicePicture:
    """What ``templates/slice.html`` draws. It starts with the first of the ``colourings``.

    ``alternative`` tells in words what can be seen, and ``data`` goes to the script.
    """

    id: str
    title: str
    status: Status
    caption: str
    alternative: str
    ratio: float
    colourings: dict[str, str]
    keys: list[Key]
    pins: list[Pin]
    data: dict[str, Any]


@dataclass(eq=False)
class Scene:
    """What a picture and its inset share, so that a class has one colour in both ``contents``.

    ``targets`` are the outputs that the ``marks`` should have, for a graph to show. ``polytope`` is
    outlined, where the picture is of a box around it.
    """

    contents: Sequence[Content]
    marks: Marks | None = None
    targets: np.ndarray | None = None
    counterexample: np.ndarray | None = None
    polytope: Domain | None = None

    @cached_property
    def _palette(self) -> Palette:
        """If colours are short, areas come first, then curves, then samples."""
        decision = self.contents[0].network.decision
        ranked = [number for content in self.contents for number in content.shares]
        ranked += _classes_of_outputs(self.contents[0]).values()
        if decision and self.marks and self.marks.are_classes:
            ranked += self.marks.class_names
        return Palette(decision.count if decision else 0, ranked)

    def _mark_colour(self, number: int) -> str:
        is_class = self.marks and self.marks.are_classes and number < len(self._palette.strong)
        colours = self._palette.strong if is_class else class_colours(number + 1)
        return to_hex(colours[number])

    def picture(
        self, frame: Frame, content: Content, title: str, inset_scale: float | None = None
    ) -> SlicePicture:
        net, fills = content.network, self._palette.fills
        fills = tinted(fills, _GRAPH_TINT) if content.graph else fills
        colours = {number: to_hex(fills[number]) for number in content.shares}
        keys = _class_keys(content, colours, self._palette.coloured) + _line_keys(content)
        axes, curves, heights = frame.axes, [], BASELINE
        if content.graph:
            axes.append(self._output_axis(frame, content))
            curves = self._curves(content, axes[1])
            keys += [Key("line", curve["colour"], curve["name"]) for curve in curves]
            if self.targets is not None:
                heights = (self.targets - axes[1]["middle"]) / axes[1]["half"]
        marking = Marking()
        if self.marks is not None:
            marking.add_samples(frame, self.marks, heights, self._mark_colour)
        if self.counterexample is not None:
            marking.add_counterexample(frame, self.counterexample)
        if self.polytope and frame.scale == 1:
            keys.append(Key("line", "#777777", "the sides of the polytope"))
        labels = [output_label(net, output) for output in content.outputs]
        data = {
            "isExact": content.status == Status.EXACT,
            "dimension": frame.domain.dimension,
            "axes": axes,
            "shear": frame.shear,
            "outline": frame.outline(self.polytope),
            "inset": inset_scale and frame.centre_corners(inset_scale),
            "inputs": frame.inputs,
            "outputs": [shortened(net.output_name(output)) for output in content.outputs],
            "classColours": colours,
            "classLabels": {number: class_words(net, number) for number in content.shares},
            "ramp": [*map(to_hex, colour_map(None)(np.linspace(0, 1, _SHADES)))],
            "slopeScale": _scale(
                "slope: output change per unit of input, in ℓ2", 0, content.steepest
            ),
            "outputScales": [_scale(label, *ends) for label, ends in zip(labels, content.ranges)],
            "curves": curves,
            "dots": marking.dots,
            "pins": [pin.point for pin in marking.pins],
        }
        return SlicePicture(
            "slice-whole" if frame.scale == 1 else "slice-inset",
            title,
            content.status,
            _caption(frame, content, inset_scale, self.targets is not None),
            f"{title}: {what_it_shows(frame.network, content)}.",
            frame.ratio,
            _colourings(content, labels, frame.scale < 1),
            keys + marking.keys,
            marking.pins,
            strict_json(data) | content.arrays,
        )

    def _output_axis(self, frame: Frame, content: Content) -> dict[str, Any]:
        values = content.ranges.ravel()
        if self.marks is not None and self.targets is not None:
            is_shown = frame.shows(frame.points(self.marks.coordinates)) & np.isfinite(self.targets)
            values = np.append(values, self.targets[is_shown])
        low, high = values.min() / 2, values.max() / 2
        is_one = len(content.outputs) == 1
        title = output_label(content.network, content.outputs[0]) if is_one else "outputs"
        half = _GRAPH_REACH * (high - low) or abs(high) or 1.0
        return {"title": title, "middle": low + high, "half": half}

    def _curves(self, content: Content, axis: dict[str, Any]) -> list[dict[str, Any]]:
        """An output that stands for a class has that class's colour."""
        assert content.graph
        net, (places, values), curves = content.network, content.graph, []
        classes = _classes_of_outputs(content)
        for output, column, rgb in zip(content.outputs, values.T, class_colours(len(values.T))):
            if len(content.outputs) > 1 and not net.decision:
                colour = to_hex(rgb)
            elif classes.get(output) in self._palette.coloured:
                colour = to_hex(self._palette.strong[classes[output]])
            else:
                colour = _PLAIN_CURVE
            points = np.column_stack([places, (column - axis["middle"]) / axis["half"]])
            name = output_label(net, output)
            curves.append({"name": name, "colour": colour, "points": floats(points)})
        return curves


def _classes_of_outputs(content: Content) -> dict[int, int]:
    """The class that each output on the page competes for."""
    decision = content.network.decision
    competing = decision.outputs if decision and decision.threshold is None else ()
    return {output: competing.index(output) for output in content.outputs if output in competing}


def _scale(title: str, low: float, high: float) -> dict[str, Any]:
    return {"title": title, "low": low, "high": high}


def _colourings(content: Content, labels: list[str], is_inset: bool) -> dict[str, str]:
    """A whole picture of one class would show nothing, so it starts with an output."""
    by_class = {"class": "class"} if content.shares else {}
    if content.graph:
        return (by_class or {"nothing": "nothing"}) | {"slope": "slope"}
    by_number = {str(place): label for place, label in enumerate(labels)} | {"slope": "slope"}
    return by_class | by_number if is_inset or len(content.shares) > 1 else by_number | by_class


def _class_keys(content: Content, colours: dict[int, str], coloured: list[int]) -> list[Key]:
    keys = []
    for number in sorted(content.shares.keys() & coloured):
        text = f"{class_words(content.network, number)}: {percentage(content.shares[number])}"
        keys.append(Key("class", colours[number], text))
    if rest := [number for number in content.shares if number not in coloured]:
        share = percentage(sum(content.shares[number] for number in rest))
        keys.append(Key("class", colours[rest[0]], f"{len(rest):,} more: {share}"))
    return keys


def _line_keys(content: Content) -> list[Key]:
    keys = []
    if content.boundary:
        keys.append(Key("line", "#000000", f"decision boundary ({content.boundary})"))
    if len(content.arrays.get("stages", ())) > 1:
        keys.append(Key("edge", "#666666", "edge between two linear regions"))
    return keys


def _caption(frame: Frame, content: Content, inset_scale: float | None, has_targets: bool) -> str:
    decision, sentences = content.network.decision, []
    if content.graph:
        dots = ", and the dots are the samples at their targets" * has_targets
        sentences.append(f"The curves are the network's outputs{dots}.")
    else:
        sentences += ["Each point is an input of the network.", frame.words]
    if (total := content.network.output_size) > len(content.outputs):
        sentences.append(f"The page holds {len(content.outputs)} of the {total:,} outputs.")
    if is_before_activation(frame.network, content):
        sentences.append("Outputs and slopes are taken before the output activation.")
    if decision:
        basis = "is assumed to be" if decision.assumed else "is"
        rule = decision.rule_with(content.network.output_names)
        sentences.append(f"The decision {basis} {rule}.")
    if content.has_gaps:
        sentences.append("It is blank where an output is not finite.")
    if inset_scale:
        sentences.append("The dashed frame leads to the inset, which has every linear region.")
    return " ".join(sentences)
