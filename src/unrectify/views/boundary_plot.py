"""Pictures of a level set or a decision boundary: a curve, or a shaded surface."""

import itertools
import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from unrectify.shapes.boundary import Boundary
from unrectify.support.errors import UnrectifyError
from unrectify.support.files import PathLike
from unrectify.views.figures import PALETTE_SIZE, class_colours, finished
from unrectify.views.region_plot import add_legend, frame_domain, outline_polytope
from unrectify.views.shading import nearest_triangles
from unrectify.views.wording import class_heading, class_label, counted

_PIXELS = 1600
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
    title: str | None = None,
    axes: Axes | None = None,
) -> Figure:
    """Draw the ``boundary``, and write it to any ``path``.

    A surface is seen from an ``azimuth`` and an ``elevation`` in degrees, with the third coordinate
    upwards. The picture has a ``title``, and goes into any given ``axes``.
    """
    check_view(azimuth, elevation)
    axes = axes or Figure((7.5, 6.4), layout="constrained").subplots()
    is_curve = boundary.domain.dimension == 2
    faces = counted(len(boundary), "segment" if is_curve else "triangle")
    title = (
        title or f"{boundary.title}: {faces}, {counted(boundary.components, 'component')} (exact)"
    )
    frame_domain(axes, boundary.domain, title)
    if is_curve:
        _draw_curve(axes, boundary)
    else:
        _draw_surface(axes, boundary, _camera(azimuth, elevation))
    return finished(axes.get_figure(root=True), path)  # type: ignore[arg-type]


def check_view(azimuth: float, elevation: float) -> None:
    if not (math.isfinite(azimuth) and math.isfinite(elevation)):
        raise UnrectifyError("The azimuth and the elevation must be finite numbers of degrees.")


def _draw_curve(axes: Axes, boundary: Boundary) -> None:
    """Between more than two classes, each pair has its own colour."""
    pairs, numbers = np.unique(np.sort(boundary.sides), axis=0, return_inverse=True)
    palette = class_colours(len(pairs)) if boundary.decision.count > 2 else np.zeros((1, 3))
    ends, colours = boundary.vertices[boundary.faces], palette[numbers.ravel()]
    axes.add_collection(LineCollection(list(ends), colors=colours, lw=1.4, capstyle="round"))
    outline_polytope(axes, boundary.domain)
    if boundary.decision.count > 2 and len(pairs):
        shown = pairs[:PALETTE_SIZE].tolist()
        texts = [" | ".join(class_label(boundary.decision, k) for k in pair) for pair in shown]
        add_legend(axes, [Patch(color=c) for c in palette[: len(shown)]], texts, "classes")


def _camera(azimuth: float, elevation: float) -> np.ndarray:
    """Its columns point to the right, up, and towards the viewer."""
    turn, tilt = np.radians([azimuth, elevation])
    towards = np.array([np.cos(tilt) * np.cos(turn), np.cos(tilt) * np.sin(turn), np.sin(tilt)])
    right = np.array([-np.sin(turn), np.cos(turn), 0.0])
    return np.column_stack([right, np.cross(towards, right), towards])


def _draw_surface(axes: Axes, boundary: Boundary, camera: np.ndarray) -> None:
    """The surface fills the picture, inside the smallest box that holds it."""
    domain, unit = boundary.domain, boundary.unit_vertices
    ends = np.stack([unit.min(0), unit.max(0)]) if len(unit) else np.outer([-1, 1], np.ones(3))
    widths = domain.half / domain.half.max()
    view = (widths[:, None] if widths.min() > 1 / _LONGEST_SIDE else 1) * camera
    box = np.array(list(itertools.product(*ends.T))) @ view
    origin, spread = box.min(0), np.ptp(box[:, :2], axis=0).max()
    box, points = ((x - origin) * (_PIXELS / spread) for x in (box, unit @ view))
    width, height = np.ceil(box[:, :2].max(0)).astype(int) + 1
    colours = _shaded(axes, boundary, points[boundary.faces])
    image = colours[nearest_triangles(points[boundary.faces], height, width)]
    axes.imshow(image, origin="lower", zorder=2)
    _draw_box(axes, box, domain.from_unit(ends), domain.axis_names)
    margin = 0.06 * _PIXELS
    axes.set(xlim=(-margin, width + margin), ylim=(-margin, height + margin))
    axes.set_axis_off()


def _shaded(axes: Axes, boundary: Boundary, corners: np.ndarray) -> np.ndarray:
    """Each triangle's colour, that of the class on its far side, and last a transparent one."""
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    is_front = normals[:, 2] > 0
    lengths = np.linalg.norm(normals, axis=1).clip(min=1e-300)
    normals /= np.where(is_front, lengths, -lengths)[:, None]
    light = _AMBIENT + _FROM_LAMP * (normals @ _LAMP).clip(min=0) + _FROM_VIEWER * normals[:, 2]
    present, numbers = np.unique(np.where(is_front, *boundary.sides.T), return_inverse=True)
    decision = boundary.decision
    if decision.count <= PALETTE_SIZE:
        palette = class_colours(decision.count)[present]
    else:  # Then only the classes that are present get a colour.
        palette = class_colours(len(present))
    palette = 1 - _TINT * (1 - palette)
    if len(present) and not (boundary.is_closed and decision.count == 2):
        texts = [class_label(decision, number) for number in present[:PALETTE_SIZE]]
        heading = f"{class_heading(decision, 1)}\nbeyond the surface"
        add_legend(axes, [Patch(color=c) for c in palette[: len(texts)]], texts, heading)
    colours = np.column_stack([(palette[numbers] * light[:, None]).clip(0, 1), np.ones(len(light))])
    return (255 * np.vstack([colours, np.zeros(4)])).astype(np.uint8)


def _draw_box(axes: Axes, box: np.ndarray, ends: np.ndarray, names: tuple[str, ...]) -> None:
    """The edges behind the surface, and each coordinate's range beside an edge of the outline."""
    nearest, centre = int(box[:, 2].argmax()), box[:, :2].mean(0)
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
        x, y = centre + middles[(middles @ across).argmax()] + 0.025 * _PIXELS * across
        angle = np.degrees(np.arctan2(along[1], along[0]))
        low, high = (f"{end + 0.0:.3g}" for end in ends[:, axis])
        is_backwards = abs(angle) > 90
        text = f"{high} ≥ {name} ≥ {low}" if is_backwards else f"{low} ≤ {name} ≤ {high}"
        turned = angle + 180 * is_backwards
        axes.text(x, y, text, rotation=turned, ha="center", va="center", color="0.35", size=9)
