"""Marking samples in a picture, with a caption and a thumbnail for those that span it."""

from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.offsetbox import AnnotationBbox, OffsetImage, TextArea, VPacker

from unrectify.domains.domain import Domain
from unrectify.views.colours import INK, Palette
from unrectify.views.marks import Marks
from unrectify.views.panel import Panel, Style

_FEW, _MANY = 10, 500
_THUMBNAIL = 0.11  # Its longer side, as a share of the panel's.
_GAP = 7  # From a sample to its caption, in points.
_TURNS = np.radians(np.arange(0, 360, 15))
_AROUND = np.array([[-0.02], [0.02]])  # From a mark to the corners of the room that it needs.


def draw_marks(
    panel: Panel, domain: Domain, marks: Marks, palette: Palette | None, lines: np.ndarray
) -> list[np.ndarray]:
    """Returns the rectangles that it covers: two corners each, as shares of the axes.

    ``palette`` has the classes' colours, if the legend explains them. Captions keep clear of
    ``lines``, which are points as shares of the axes.
    """
    spots = np.full((len(marks), 2), 0.025)  # On a line, the marks stand at the bottom.
    spots[:, : domain.dimension] = (domain.to_unit(marks.coordinates) + 1) / 2
    colours, tint = _colours(panel, marks, palette)
    size = (8.0 if len(marks) < _FEW else 4.5 if len(marks) < _MANY else 3.2) * panel.scale
    sizes = np.full(len(marks), size)
    sizes[list(marks.captions)] = 8 * panel.scale
    style: Style = {"transform": panel.axes.transAxes, "clip_on": False}
    x, y = spots.T
    if (off := ~marks.lies_on).any():
        areas, inks = sizes[off] ** 2, 0.8 * colours[off] if tint else INK
        panel.axes.scatter(
            x[off], y[off], areas, inks, marker="x", lw=panel.scale, zorder=4, **style
        )
        meaning = "projected sample" if panel.is_small else "sample off the slice, projected"
        panel.explain(Line2D([], [], color="0.4", marker="x", ls="", ms=5), meaning)
    if (on := marks.lies_on).any():
        rim: Style = {"edgecolors": INK, "lw": min(0.8, size / 7)}
        panel.axes.scatter(x[on], y[on], sizes[on] ** 2, colours[on], zorder=5, **rim, **style)
        panel.explain(_dot("0.7" if tint else "white"), f"sample{tint}")
    taken: list[np.ndarray] = []
    obstacles = np.vstack([lines, spots[:: 1 + len(spots) // _MANY]])
    for place in marks.captions:
        taken.append(_caption(panel, marks, place, spots, obstacles, taken))
    if domain.dimension == 1:  # The curves move up, clear of all this.
        (bottom, top), free = panel.axes.get_ylim(), 1 - max([0.04, *(box[1, 1] for box in taken)])
        panel.axes.set_ylim(top - (top - bottom) / max(free, 0.3), top)
    return [*taken, *(spots[:_MANY, None] + _AROUND)]


def _dot(colour: Any) -> Line2D:
    return Line2D([], [], color=INK, mfc=colour, marker="o", ls="", ms=5)


def _colours(panel: Panel, marks: Marks, palette: Palette | None) -> tuple[np.ndarray, str]:
    """Each mark's colour, and the words that say what that shows."""
    if marks.classes is None:
        return np.ones((len(marks), 3)), ""
    kind = "true class" if marks.are_classes else "label"
    if palette is None or not marks.are_classes:
        palette = Palette(max(marks.class_names, default=0) + 1, marks.class_names)
        for number in palette.coloured:
            panel.explain(_dot(palette.strong[number]), f"{kind} {marks.class_names[number]}")
    return palette.strong[marks.classes], f" (colour: {kind})"


def _caption(
    panel: Panel,
    marks: Marks,
    place: int,
    spots: np.ndarray,
    obstacles: np.ndarray,
    taken: list[np.ndarray],
) -> np.ndarray:
    font, text = 0.85 * panel.font, marks.captions[place]
    if panel.is_small:
        text = text.replace("sample ", "#", 1).replace("\nclass", ":", 1)
    words: Style = {"size": font, "color": INK, "parse_math": False, "multialignment": "center"}
    parts: list = [TextArea(text, textprops=words)]
    lines = text.split("\n")
    size = font * np.array([0.6 * max(map(len, lines)), 1.2 * len(lines)])
    if (image := marks.thumbnails.get(place)) is not None:
        zoom = max(_THUMBNAIL * min(panel.width, panel.height), 3 * font) / max(image.shape)
        parts.insert(0, OffsetImage(image, zoom=zoom, interpolation="auto"))
        size = np.array([max(size[0], zoom * image.shape[1]), size[1] + zoom * len(image)])
    room = np.array([panel.width, panel.height])
    half = (size / 2 + 0.4 * font) / room
    keep_clear = [*taken, *(spots[other] + _AROUND for other in marks.captions)]
    middle = _clearest(spots[place], half, _GAP * panel.scale / room, obstacles, keep_clear)
    box = AnnotationBbox(
        VPacker(children=parts, align="center", pad=0, sep=2),
        spots[place],
        tuple(middle),
        xycoords="axes fraction",
        pad=0.25,
        fontsize=font,
        bboxprops={"edgecolor": "0.4", "linewidth": 0.5, "facecolor": "white"},
        arrowprops={"arrowstyle": "-", "color": INK, "lw": 0.7, "shrinkA": 0, "shrinkB": 0},
        zorder=4.5,
    )
    panel.axes.add_artist(box).set_in_layout(False)
    return np.stack([middle - half, middle + half])


def _clearest(
    spot: np.ndarray,
    half: np.ndarray,
    gap: np.ndarray,
    obstacles: np.ndarray,
    keep_clear: list[np.ndarray],
) -> np.ndarray:
    """The middle of a box near a spot, inside the axes, that hides least. Outwards is preferred."""
    around = np.column_stack([np.cos(_TURNS), np.sin(_TURNS)])
    around /= np.abs(around).max(1, keepdims=True)
    middles = np.vstack([spot + around * (half + gap) * reach for reach in (1, 1.6, 2.6)])
    middles = middles.clip(half + 0.005, 0.995 - half)
    low, high = np.stack(keep_clear, 1)
    overlaps = np.minimum(middles[:, None] + half, high) - np.maximum(middles[:, None] - half, low)
    hidden = (np.abs(middles[:, None] - obstacles) < half).all(-1).mean(1)
    farness = np.hypot(*(middles - spot).T) - 0.1 * np.abs(middles - 0.5).sum(1)
    return middles[np.argmin(1e4 * overlaps.clip(min=0).prod(-1).sum(1) + 5 * hidden + farness)]
