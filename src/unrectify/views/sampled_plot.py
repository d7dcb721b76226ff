"""The picture of a sampled view, beside the exact regions of its centre."""

from typing import Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import Formatter, MaxNLocator

from unrectify.domains.domain import AxisDomain
from unrectify.shapes.sampling.view import SampledView
from unrectify.support.files import PathLike
from unrectify.views.colours import INK
from unrectify.views.figures import finished
from unrectify.views.panel import Panel, Style
from unrectify.views.region_plot import draw_partition
from unrectify.views.scene import Options, Scene, figure_size
from unrectify.views.wording import counted

_LEAST_FRAME = 0.012  # A smaller inset is marked by a frame of this share of the width.


def draw_sampled(
    view: SampledView,
    path: PathLike | None = None,
    *,
    points: bool = False,
    edges: bool = True,
    edge_width: float | None = None,
    **options: Unpack[Options],
) -> Figure:
    """Draw the ``view``, and write it to any ``path``. ``points`` shows where it was sampled.

    Any inset goes beside it, with its ``edges`` so wide, unless ``axes`` are given. The other
    ``options`` are those of a ``Scene``.
    """
    if not (view.inset and view.inset_scale) or options.get("axes"):
        return _draw_whole(Scene(view.network, view.domain, **options), view, path, points)
    width, height = figure_size(view.domain)
    figure = Figure((2 * width - 1, height), layout="constrained")
    left, right = figure.subplots(1, 2)
    whole = Scene(view.network, view.domain, **options | Options(axes=left))
    _frame_centre(whole.panel, view.inset_scale, view.domain.dimension)
    _draw_whole(whole, view, None, points)
    title = f"The centre, {view.inset_scale:.2g} as wide: {counted(len(view.inset), 'region')}"
    own: Options = {**options, "axes": right, "samples": None}
    own["title"] = options.get("title") is not False and f"{title} (exact)"
    if whole.palette and view.domain.dimension == 2:
        own["cmap"] = whole.palette
    draw_partition(view.inset, edges=edges, edge_width=edge_width, **own)
    if not isinstance(view.domain, AxisDomain):  # The inset's coordinates are its own.
        for axis, original, middle in zip(_both(right), _both(left), view.domain.middle):
            _rescale(axis, middle, view.inset_scale)
            axis.label.set_text(original.label.get_text().partition(" (")[0])
    return finished(figure, path)


def _both(axes: Axes) -> tuple[Axis, Axis]:
    return axes.xaxis, axes.yaxis


def _rescale(axis: Axis, middle: float, scale: float) -> None:
    """Let the ticks of an inset's axis read in the coordinates of the whole."""
    ends = middle + scale * (np.array(axis.get_view_interval()) - middle)
    ticks = np.array(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(*ends))
    ticks = ticks[(ends[0] <= ticks) & (ticks <= ends[1])]
    texts = [Formatter.fix_minus(f"{tick + 0.0:.12g}") for tick in ticks.round(14)]
    axis.set_ticks(middle + (ticks - middle) / scale, texts)


def _frame_centre(panel: Panel, scale: float, dimension: int) -> None:
    side = max(scale, _LEAST_FRAME)
    width, height = side, side if dimension == 2 else 1
    corner = 0.5 - width / 2, 0.5 - height / 2
    style: Style = {"fill": False, "ls": "--", "lw": 0.9}
    frame = Rectangle(corner, width, height, color=INK, zorder=3, **style)
    panel.axes.add_artist(frame).set_transform(panel.axes.transAxes)
    panel.explain(Rectangle((0, 0), 1, 1, color="0.4", **style), "the centre, enlarged beside")


def _draw_whole(scene: Scene, view: SampledView, path: PathLike | None, points: bool) -> Figure:
    domain = view.domain
    panel, is_slope = scene.panel, scene.colour == "slope"
    if is_slope:
        scene.paint_values(np.atleast_2d(view.slope_image))
    if domain.dimension == 1:
        order = np.argsort(view.points[:, 0])
        scene.draw_curves(view.points[order, 0], view.values[order], in_cmap=not is_slope)
    elif scene.colour == "output":
        scene.paint_values(view.output_image(scene.output))
    elif not is_slope and view.class_image is not None:
        scene.paint_classes(view.class_image)
    if points:
        spots = np.pad((view.lattice.unit + 1) / 2, ((0, 0), (0, 2 - domain.dimension)))
        style: Style = {"color": INK, "marker": ".", "ls": "", "mew": 0}
        size = np.clip(80 / len(view) ** 0.5, 0.6, 3) * panel.scale
        panel.axes.plot(*spots.T, transform=panel.axes.transAxes, ms=size, rasterized=True, **style)
        panel.explain(Line2D([], [], ms=4, **style), "point evaluated")
    is_exact = view.boundary is not None
    if is_exact and scene.colour == "class":
        title = "Classes and their boundary (exact)"
    elif panel.is_small:
        title = f"Sampled at {len(view):,} points"
    else:
        title = "Sampled at " + view.fineness.replace(", ", ",\n", 1)
    return scene.finish(title, path, lambda: view.segments, is_exact=is_exact)
