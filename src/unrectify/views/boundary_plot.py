"""Pictures of a level set or a decision boundary: a curve, or a shaded surface."""

import itertools
import math
from collections.abc import Sequence
from typing import Unpack

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from unrectify.shapes.boundary import Boundary
from unrectify.shapes.sampling.classes import enclosed_classes
from unrectify.support.errors import UnrectifyError
from unrectify.support.files import PathLike
from unrectify.views import painting
from unrectify.views.colours import Colours, tinted
from unrectify.views.figures import label
from unrectify.views.frames import axis_names
from unrectify.views.panel import Layout, Panel, Style
from unrectify.views.scene import figure_size
from unrectify.views.shading import nearest_triangles
from unrectify.views.wording import counted

_PIXELS, _FILL_PIXELS = 1600, 1000
_LAMP = np.array([-0.45, 0.6, 0.66])  # To the right, up, and towards the viewer.
_AMBIENT, _FROM_LAMP, _FROM_VIEWER = 0.32, 0.5, 0.25
_TINT = 0.7
_LONGEST_SIDE = 20  # A box whose sides differ by more than this factor is drawn as a cube.


def draw_boundary(
    boundary: Boundary,
    path: PathLike | None = None,
    *,
    azimuth: float = -55.0,
    elevation: float = 25.0,
    cmap: Colours = None,
    boundary_width: float | None = None,
    **layout: Unpack[Layout],
) -> Figure:
    """Draw the ``boundary``, and write it to any ``path``.

    A surface is seen from an ``azimuth`` and an ``elevation`` in degrees, with the third coordinate
    upwards. A curve is ``boundary_width`` points wide. ``cmap`` has the classes' colours.
    """
    check_view(azimuth, elevation)
    is_curve = boundary.domain.dimension == 2
    panel = Panel(figure_size(boundary.domain) if is_curve else (7.5, 6.4), **layout)
    if is_curve:
        _draw_curve(panel, boundary, cmap, boundary_width)
    else:
        _draw_surface(panel, boundary, _camera(azimuth, elevation), cmap)
    faces = counted(len(boundary), "segment" if is_curve else "triangle")
    parts = counted(boundary.components, "component")
    details = "" if panel.is_small else f": {faces}, {parts}"
    return panel.finish(f"{boundary.title}{details} (exact)", path)


def check_view(azimuth: float, elevation: float) -> None:
    if not (math.isfinite(azimuth) and math.isfinite(elevation)):
        raise UnrectifyError("The azimuth and the elevation must be finite numbers of degrees.")


def _draw_curve(panel: Panel, boundary: Boundary, cmap: Colours, width: float | None) -> None:
    """Its sides are painted by class, unless that would hide what the axes already show."""
    domain, decision, is_blank = boundary.domain, boundary.decision, not panel.axes.has_data()
    panel.frame(boundary.network, domain)
    if len(boundary) and is_blank:
        field = enclosed_classes(boundary, _FILL_PIXELS, int(boundary.sides[0, 0]))
        palette = painting.palette_for(decision, field, None, cmap)
        painting.paint_classes(panel, domain, field, palette)
        painting.class_legend(panel, boundary.network, decision, palette)
        painting.name_classes(panel, field, decision, palette, [])
    ends, meaning = boundary.vertices[boundary.faces], f"{boundary.title.lower()} (exact)"
    painting.draw_boundary_lines(panel, ends, meaning, panel.line_width(width, 1.4))
    painting.outline_polytope(panel, domain)


def _camera(azimuth: float, elevation: float) -> np.ndarray:
    """Its columns point to the right, up, and towards the viewer."""
    turn, tilt = np.radians([azimuth, elevation])
    towards = np.array([np.cos(tilt) * np.cos(turn), np.cos(tilt) * np.sin(turn), np.sin(tilt)])
    right = np.array([-np.sin(turn), np.cos(turn), 0.0])
    return np.column_stack([right, np.cross(towards, right), towards])


def _draw_surface(panel: Panel, boundary: Boundary, camera: np.ndarray, cmap: Colours) -> None:
    """The surface fills the picture, inside the smallest box that holds it."""
    axes, domain, unit = panel.axes, boundary.domain, boundary.unit_vertices
    ends = np.stack([unit.min(0), unit.max(0)]) if len(unit) else np.outer([-1, 1], np.ones(3))
    widths = domain.half / domain.half.max()
    view = (widths[:, None] if widths.min() > 1 / _LONGEST_SIDE else 1) * camera
    box = np.array(list(itertools.product(*ends.T))) @ view
    origin, spread = box.min(0), np.ptp(box[:, :2], axis=0).max()
    box, points = ((x - origin) * (_PIXELS / spread) for x in (box, unit @ view))
    width, height = np.ceil(box[:, :2].max(0)).astype(int) + 1
    seen = nearest_triangles(points[boundary.faces], height, width)
    image = _shaded(panel, boundary, points[boundary.faces], seen, cmap)[seen]
    axes.imshow(image, origin="lower", zorder=2)
    _draw_box(panel, box, domain.from_unit(ends), axis_names(boundary.network, domain))
    margin = 0.06 * _PIXELS
    axes.set(xlim=(-margin, width + margin), ylim=(-margin, height + margin))
    axes.set_axis_off()


def _shaded(
    panel: Panel, boundary: Boundary, corners: np.ndarray, seen: np.ndarray, cmap: Colours
) -> np.ndarray:
    """Each triangle's colour, that of the class on its far side, and last a transparent one."""
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    is_front = normals[:, 2] > 0
    lengths = np.linalg.norm(normals, axis=1).clip(min=1e-300)
    normals /= np.where(is_front, lengths, -lengths)[:, None]
    light = _AMBIENT + _FROM_LAMP * (normals @ _LAMP).clip(min=0) + _FROM_VIEWER * normals[:, 2]
    beyond = np.where(is_front, *boundary.sides.T)
    palette = painting.palette_for(boundary.decision, beyond[seen[seen >= 0]], None, cmap)
    palette.fills = tinted(palette.strong, _TINT if cmap is None else 1)
    painting.class_legend(panel, boundary.network, boundary.decision, palette, "beyond the surface")
    lit = (palette.fills[beyond] * light[:, None]).clip(0, 1)
    colours = np.column_stack([lit, np.ones(len(light))])
    return (255 * np.vstack([colours, np.zeros(4)])).astype(np.uint8)


def _draw_box(panel: Panel, box: np.ndarray, ends: np.ndarray, names: Sequence[str]) -> None:
    """The edges behind the surface, and each coordinate's range beside an edge of the outline."""
    axes, nearest, centre = panel.axes, int(box[:, 2].argmax()), box[:, :2].mean(0)
    for axis, name in enumerate(names):
        bit = 4 >> axis
        pairs = [[corner, corner | bit] for corner in range(8) if not corner & bit]
        edges = box[[pair for pair in pairs if nearest not in pair], :2]
        axes.add_collection(LineCollection(list(edges), colors="0.7", lw=0.6, zorder=1))
        middles, along = edges.mean(1) - centre, edges[0, 1] - edges[0, 0]
        length = np.linalg.norm(along)
        if length < 0.1 * _PIXELS:  # It is seen end on, or the surface is flat along it.
            continue
        across = np.array([along[1], -along[0]]) / length
        across *= -1 if across @ [0.1, 1] > 0 else 1  # Labels go below, or else to the left.
        x, y = (
            centre + middles[(middles @ across).argmax()] + 0.025 * _PIXELS / panel.scale * across
        )
        angle = np.degrees(np.arctan2(along[1], along[0]))
        low, high = (f"{end + 0.0:.3g}" for end in ends[:, axis])
        is_backwards = abs(angle) > 90
        text = f"{high} ≥ {name} ≥ {low}" if is_backwards else f"{low} ≤ {name} ≤ {high}"
        turned = angle + 180 * is_backwards
        style: Style = {"ha": "center", "va": "center", "size": 0.9 * panel.font}
        axes.text(x, y, label(text), rotation=turned, **style)
