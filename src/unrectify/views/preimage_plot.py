"""The picture of a preimage."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from unrectify.regions.unbounded.partition import UnboundedPartition
from unrectify.shapes.preimages import Preimage
from unrectify.support.files import PathLike
from unrectify.views.figures import class_colours, finished, label
from unrectify.views.region_plot import check_drawable, frame_around

_OUTLINED = 5000  # The edges of more polytopes than this would hide their colour.


def draw_preimage(
    found: Preimage,
    path: PathLike | None = None,
    *,
    title: str | None = None,
    axes: Axes | None = None,
) -> Figure:
    if isinstance(found.cells, UnboundedPartition):
        title = title or f"{found.target.text} (exact)"
        found = found.find_again(frame_around(found.cells), maps=found.has_maps)
    domain = found.domain
    check_drawable(domain, "class", 0, 1)
    height = 6.4 if domain.dimension == 2 else 1.8
    axes = axes or Figure((6.8, height), layout="constrained").subplots()
    points, starts = found.cells.vertices
    shapes = np.split(points, starts[1:])[:-1]
    if domain.dimension == 1:
        shapes = [np.column_stack([ends[[0, 1, 1, 0], 0], [0, 0, 1, 1]]) for ends in shapes]
        axes.set(ylim=(0, 1), yticks=[])
    else:
        axes.set(ylim=(domain.low[1], domain.high[1]), ylabel=domain.axis_names[1], box_aspect=1)
    colour = class_colours((found.target.label or 0) + 1)[-1]
    fill = 1 - 0.55 * (1 - colour)
    edges = colour if len(found) <= _OUTLINED else fill
    axes.add_collection(PolyCollection(shapes, facecolors=[fill], edgecolors=[edges], lw=0.4))
    title = title or f"{found.target.text}\n{found.share:.2%} of the domain (exact)"
    heading = "\n".join(map(label, title.split("\n")))
    axes.set(xlim=(domain.low[0], domain.high[0]), xlabel=domain.axis_names[0], title=heading)
    return finished(axes.get_figure(root=True), path)  # type: ignore[arg-type]
