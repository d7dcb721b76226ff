"""Painting a domain by class or by value, and drawing lines on it."""

from typing import Any

import numpy as np
from matplotlib.collections import Collection
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Polygon

from unrectify.domains.domain import Domain
from unrectify.graph.decisions.decision import Decision
from unrectify.graph.network import Network
from unrectify.regions.geometry.cells import Cells, path_to
from unrectify.support.errors import UnrectifyError
from unrectify.views.colours import INK, Colours, Norm, Palette, colour_map
from unrectify.views.figures import label
from unrectify.views.frames import output_label
from unrectify.views.marks import Marks
from unrectify.views.panel import Panel, Style
from unrectify.views.wording import class_heading, class_label, is_by_side

_VECTOR_SEGMENTS = 20_000  # More are drawn as pixels, even in an SVG or a PDF.
_UNNAMED_CLASSES = 3  # With more in sight, colour alone does not tell them apart.
_NAMING_STOPS = 64
_BRIGHTNESS = np.array([0.3, 0.59, 0.11])  # Of red, green and blue.
_BAND = 0.07  # As a share of the axes' height.


def show_image(panel: Panel, domain: Domain, image: np.ndarray, **style: Any) -> AxesImage:
    """Fill the domain with an image whose first row is the lowest. On a line it is a band."""
    if domain.dimension == 1:
        style |= {"extent": (domain.low[0], domain.high[0], 1 - _BAND, 1)}
        panel.axes.set_ymargin(1.6 * _BAND)
        shown = AxesImage(panel.axes, origin="lower", **style)
        shown.set(data=image, transform=panel.axes.get_xaxis_transform())
        return panel.axes.add_image(shown)
    extent = domain.low[0], domain.high[0], domain.low[1], domain.high[1]
    shown = panel.axes.imshow(image, extent=extent, origin="lower", aspect="auto", **style)
    if len(domain.first_cell.cuts):
        shown.set_clip_path(_outline(domain, transform=panel.axes.transData))
    return shown


def outline_polytope(panel: Panel, domain: Domain) -> None:
    """Draw the sides of a plane domain that does not fill its frame."""
    if domain.dimension == 2 and len(domain.first_cell.cuts):
        panel.axes.add_patch(_outline(domain, fill=False, color="0.15"))


def _outline(domain: Domain, **style: Any) -> Polygon:
    return Polygon(domain.from_unit(Cells.of_path(path_to(domain.first_cell)).outlines), **style)


def colour_by_value(
    panel: Panel, shown: AxesImage | Collection, heading: str, cmap: Colours, norm: Norm
) -> None:
    """Colour what is ``shown`` by its values, and add the colour bar. What is NaN stays blank."""
    shown.set_cmap(colour_map(cmap))
    try:
        shown.set_norm(norm)
        shown.autoscale_None()
        values: np.ndarray = np.ma.compressed(np.ma.asarray(shown.get_array()))
        shown.norm(values)  # This raises where a logarithm has nothing to show.
    except (ValueError, TypeError) as error:
        remedy = "Give 'linear', 'log' for positive values, or a Normalize of matplotlib."
        raise UnrectifyError(f"norm cannot be {norm!r:.60} here.", remedy=remedy) from error
    below, above = (values < shown.norm.vmin).any(), (values > shown.norm.vmax).any()
    panel.add_colour_bar(shown, heading, ("neither", "min", "max", "both")[below + 2 * above])


def palette_for(
    decision: Decision, field: np.ndarray, marks: Marks | None, cmap: Colours
) -> Palette:
    """For the classes in a ``field``, the commonest first, and for the true ones of marks."""
    counts = np.bincount(field[field >= 0], minlength=1)
    present = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
    true = marks.class_names if marks is not None and marks.are_classes else ()
    return Palette(decision.count, [*present, *true], cmap)


def paint_classes(panel: Panel, domain: Domain, field: np.ndarray, palette: Palette) -> None:
    """The class -1 stays blank."""
    colours = np.vstack(
        [np.column_stack([palette.fills, np.ones(len(palette.fills))]), np.zeros(4)]
    )
    show_image(panel, domain, (255 * colours).round().astype(np.uint8)[field])


def class_legend(
    panel: Panel, net: Network, decision: Decision, palette: Palette, where: str = ""
) -> None:
    heading = class_heading(decision, net.output_size)
    if is_by_side(decision) and net.output_names:
        heading = output_label(net, decision.outputs[0])
    if where:
        heading += f"\n{where}"
    elif decision.threshold is None and not panel.is_small:
        heading += f"\nby {decision.direction} output"
    if decision.assumed:
        heading += "\n(assumed)" if decision.threshold is None else "\n(assumed\nthreshold)"
    shown, rest = palette.coloured, palette.ranked[len(palette.coloured) :]
    texts = [class_label(decision, number) for number in shown]
    texts += [f"{len(rest):,} more"] if rest else []
    panel.add_legend(
        [Patch(fc=palette.fills[k], ec="0.5", lw=0.3) for k in shown + rest[:1]], texts, heading
    )


def name_classes(
    panel: Panel, field: np.ndarray, decision: Decision, palette: Palette, taken: list[np.ndarray]
) -> None:
    """Where there are many classes, write each one's name in its widest part, if it fits there.

    ``taken`` has rectangles to keep clear of: two corners each, as shares of the axes.
    """
    places = (np.arange(_NAMING_STOPS) + 0.5) / _NAMING_STOPS
    rows = (places * len(field)).astype(int)
    coarse, size = field[np.ix_(rows, rows)], 0.9 * panel.font
    present = np.unique(coarse[coarse >= 0])
    if panel.legend is False or len(present) <= _UNNAMED_CLASSES:
        return
    for corners in taken:
        (left, bottom), (right, top) = np.searchsorted(places, corners)
        coarse[bottom:top, left:right] = -1
    for number in present:
        text = class_label(decision, number)
        needed = size * np.array([1.1 / panel.height, (0.65 * len(text) + 0.3) / panel.width])
        if spot := _roomiest(coarse == number, np.ceil(needed * _NAMING_STOPS).astype(int)):
            style: Style = {"ha": "center", "va": "center_baseline", "size": size}
            style["bbox"] = {"fc": palette.fills[number], "lw": 0, "pad": 1}  # It hides edges.
            style["color"] = INK if palette.fills[number] @ _BRIGHTNESS > 0.4 else "white"
            where = places[spot[1]], places[spot[0]]
            panel.axes.text(*where, label(text), transform=panel.axes.transAxes, **style)


def _roomiest(is_free: np.ndarray, shape: np.ndarray) -> tuple[int, ...] | None:
    """The middle of a free rectangle of this shape, as far as can be from what is not free."""
    from scipy import ndimage

    fits = ndimage.minimum_filter(is_free, shape | 1, mode="constant")
    room = ndimage.distance_transform_edt(np.pad(fits, 1))[1:-1, 1:-1]
    return tuple(map(int, np.unravel_index(room.argmax(), room.shape))) if fits.any() else None


def draw_lines(panel: Panel, ends: np.ndarray, **style: Any) -> None:
    """Draw segments in a plane, or upright lines through points of a line."""
    if ends.shape[-1] == 1:
        across = ends.reshape(len(ends), -1)[:, [0, 0]]
        ends = np.stack([across, np.broadcast_to([0, 1], across.shape)], -1)
        style |= {"transform": panel.axes.get_xaxis_transform(), "zorder": 1.5}
    style |= {"rasterized": len(ends) > _VECTOR_SEGMENTS, "solid_capstyle": "round"}
    for start in range(0, len(ends), _VECTOR_SEGMENTS):  # Agg cannot draw a very long path.
        part = np.pad(ends[start : start + _VECTOR_SEGMENTS], ((0, 0), (0, 1), (0, 0)))
        part[:, -1] = np.nan
        panel.axes.plot(*part.reshape(-1, 2).T, scalex=False, scaley=False, **style)


def explain_line(panel: Panel, meaning: str, colour: Any, width: float) -> None:
    panel.explain(Line2D([], [], color=colour, linewidth=max(width, 0.4)), meaning)


def draw_boundary_lines(panel: Panel, ends: np.ndarray, meaning: str, width: float) -> None:
    if len(ends) and width:
        draw_lines(panel, ends, color="black" if ends.shape[-1] == 1 else INK, linewidth=width)
        explain_line(panel, meaning, "black", width)
