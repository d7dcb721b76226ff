"""The picture of a preimage."""

from typing import Any, Unpack

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from unrectify.regions.unbounded.partition import UnboundedPartition
from unrectify.shapes.preimages import Preimage
from unrectify.support.errors import UnrectifyError
from unrectify.support.files import PathLike
from unrectify.views import painting
from unrectify.views.colours import Colours, Norm, Palette
from unrectify.views.marks import as_marks
from unrectify.views.marks_plot import draw_marks
from unrectify.views.panel import Layout, Panel
from unrectify.views.region_plot import frame_around, one_for_each
from unrectify.views.scene import check_drawable, figure_size

_OUTLINED = 5000  # The edges of more polytopes than this would hide their colour.


def draw_preimage(
    found: Preimage,
    path: PathLike | None = None,
    *,
    values: Any = None,
    cmap: Colours = None,
    norm: Norm = None,
    edges: bool = True,
    edge_width: float | None = None,
    samples: Any = None,
    labels: Any = None,
    **layout: Unpack[Layout],
) -> Figure:
    """Draw the polytopes, and write them to any ``path``. The options are those of a partition."""
    title, net = f"{found.target.text} (exact)", found.network
    if isinstance(found.cells, UnboundedPartition):
        if values is not None:
            raise UnrectifyError("values needs a bounded domain. Find the preimage on a box.")
        found = found.find_again(frame_around(found.cells), maps=found.has_maps)
    else:
        title = f"{found.target.text}\n{found.share:.2%} of the domain (exact)"
    check_drawable(domain := found.domain)
    panel = Panel(figure_size(domain) if domain.dimension == 2 else (6.8, 2.4), **layout)
    panel.frame(net, domain)
    points, starts = found.cells.vertices
    shapes = np.split(points, starts[1:])[:-1]
    if domain.dimension == 1:
        shapes = [np.column_stack([ends[[0, 1, 1, 0], 0], [0, 0, 1, 1]]) for ends in shapes]
        panel.axes.set(ylim=(0, 1), yticks=[])
    number = found.target.label or 0
    palette = Palette(net.decision.count if net.decision else 1, [number], cmap)
    fill, is_outlined = palette.fills[number], edges and (edge_width or len(found) <= _OUTLINED)
    polygons = PolyCollection(shapes, rasterized=len(found) > _OUTLINED)
    if values is None:
        polygons.set_facecolor(fill)
        panel.explain(Patch(color=fill), "in the preimage")
    else:
        polygons.set_array(one_for_each(values, len(found), "polytope"))
        painting.colour_by_value(panel, polygons, "value", cmap, norm)
    # An edge in the colour of its face closes the hairline between neighbours.
    line, width = 0.7 * palette.strong[number], panel.line_width(edge_width, 0.4)
    polygons.set(edgecolor=line if is_outlined else "face", linewidth=width)
    panel.axes.add_collection(polygons, autolim=False)
    if is_outlined and len(found):
        painting.explain_line(panel, "edge of a polytope", line, width)
    painting.outline_polytope(panel, domain)
    if marks := as_marks(net, domain, samples, labels):
        draw_marks(panel, domain, marks, None, np.empty((0, 2)))
    return panel.finish(title, path)
