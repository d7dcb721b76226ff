"""Pictures of a partition, or of a sampled view."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Polygon, Rectangle

from unrectify.domains.domain import Domain
from unrectify.graph.arrays import as_rows
from unrectify.graph.decisions.decision import Decision
from unrectify.lipschitz_bounds.region_slopes import region_constants
from unrectify.regions.geometry.cells import Cells, path_to
from unrectify.regions.geometry.classes import values_at
from unrectify.regions.partition import Partition
from unrectify.regions.partitioning import partition
from unrectify.regions.sampling import SampledView
from unrectify.regions.unbounded.partition import UnboundedPartition
from unrectify.support.errors import DataError, DomainError, UnrectifyError
from unrectify.support.files import PathLike
from unrectify.support.workers import run_jobs
from unrectify.views.figures import PALETTE_SIZE, class_colours, finished, label
from unrectify.views.wording import class_heading, class_label

Colouring = Literal["class", "slope", "output"]
_PIXELS = 1000
_BAND = 16  # The rows of pixels in one job.
_DRAWN_EDGES = 60_000  # Past this many regions, edges are painted into the pixels.
_CURVES = 10
_TINT = 0.55
_FRAME_REACH = 0.8  # From the middle of the vertices, as a share of their spread.
_POINTLIKE = 1e-9  # A spread under this share of the coordinates is that of a single vertex.


def draw_partition(
    regions: Partition,
    path: PathLike | None = None,
    *,
    colour: Colouring = "class",
    output: int = 0,
    samples: Any = None,
    labels: Any = None,
    boundary: bool = True,
    title: str | None = None,
    axes: Axes | None = None,
) -> Figure:
    """Draw the ``regions`` or, on a line, the outputs' graphs, and write them to any ``path``.

    ``colour`` is "class", "slope" or "output", and ``output`` says which. ``samples`` are inputs
    to mark, coloured by their ``labels``. ``boundary`` adds the decision boundary. Without classes
    the colour shows the output. The picture has a ``title``, and goes into any given ``axes``.
    """
    check_drawable(regions.domain, colour, output, regions.network.output_size)
    decision = regions.network.decision
    height = 6.4 if regions.domain.dimension == 2 else 4
    axes = axes or Figure((7.5, height), layout="constrained").subplots()
    if regions.domain.dimension == 1:
        _draw_line(axes, regions)
    else:
        _draw_plane(axes, regions, colour, output)
    if boundary and decision:
        _draw_boundary(axes, regions.decision_boundary)
    frame_domain(axes, regions.domain, title or f"{len(regions):,} regions (exact)")
    if samples is not None:
        points = as_rows(samples, regions.network.input_shape)[:]
        _mark(axes, regions.domain, points, labels, decision)
    return finished(axes.get_figure(root=True), path)  # type: ignore[arg-type]


def draw_unbounded(
    regions: UnboundedPartition, path: PathLike | None = None, **options: Any
) -> Figure:
    """Draw the ``regions`` in a frame around their vertices. ``options`` are those of any plot."""
    framed = partition(regions.network, frame_around(regions), regions.workers)
    options["title"] = options.get("title") or f"{len(regions):,} regions (exact)"
    return draw_partition(framed, path, **options)


def frame_around(regions: UnboundedPartition) -> Domain:
    """The part of the domain that a picture shows."""
    check_drawable(regions.domain, "class", 0, 1)
    points = regions.vertices[0] if len(regions) else regions.chart.domain.inner_point[None]
    low, high = points.min(0), points.max(0)
    reach = np.where(high - low > _POINTLIKE * np.abs(high), high - low, np.abs(high).clip(min=1))
    return regions.chart.domain.near(low / 2 + high / 2, _FRAME_REACH * reach)


def draw_sampled(
    view: SampledView,
    path: PathLike | None = None,
    *,
    colour: Colouring = "class",
    output: int = 0,
    samples: np.ndarray | None = None,
    labels: Any = None,
) -> Figure:
    domain, values, decision = view.domain, view.values, view.decision
    check_drawable(domain, colour, output, values.shape[-1])
    size = 13 if view.inset else 7.5, 6.2 if domain.dimension == 2 else 4
    figure = Figure(size, layout="constrained")
    axes, *beside = figure.subplots(1, 1 + bool(view.inset), squeeze=False)[0]
    if domain.dimension == 1:
        t = np.linspace(domain.low[0], domain.high[0], len(values))
        _draw_curves(axes, t, values, decision)
    elif colour == "class" and decision:
        _paint_classes(axes, domain, decision.classes_of(values).T, decision, values.shape[-1])
    else:
        field = view.slopes if colour == "slope" else values[..., output]
        _paint_values(axes, domain, field.T, colour, output)
    frame_domain(axes, domain, f"Sampled at {' × '.join(map(str, values.shape[:-1]))} points")
    if samples is not None:
        _mark(axes, domain, samples, labels, decision)
    if view.inset and view.inset_scale:
        title = f"The centre, {view.inset_scale:.2g} as wide: {len(view.inset):,} regions (exact)"
        draw_partition(view.inset, colour=colour, output=output, title=title, axes=beside[0])
        if domain.dimension == 2:
            reach = view.inset_scale * domain.half
            corner = tuple(domain.middle - reach)
            axes.add_patch(Rectangle(corner, *(2 * reach), fill=False, color="black"))
    return finished(figure, path)


def check_drawable(domain: Domain, colour: str, output: int, outputs: int) -> None:
    if domain.dimension > 2:
        raise DomainError(
            "A picture has one or two dimensions. Fix more axes of the box, or ask for no picture."
        )
    if colour not in ("class", "slope", "output") or not -outputs <= output < outputs:
        raise UnrectifyError(
            f"Cannot colour by {colour!r}, output {output}. Use 'class', 'slope' or 'output', and "
            f"an output from 0 to {outputs - 1}."
        )


def frame_domain(axes: Axes, domain: Domain, title: str) -> None:
    axes.set(xlim=(domain.low[0], domain.high[0]), xlabel=domain.axis_names[0], title=label(title))
    if domain.dimension == 2:
        axes.set(ylim=(domain.low[1], domain.high[1]), ylabel=domain.axis_names[1])
        axes.set_box_aspect(1)


def _draw_curves(axes: Axes, t: np.ndarray, values: np.ndarray, decision: Decision | None) -> None:
    """The outputs that come nearest to winning, each with the name of its class."""
    heights = (np.nan_to_num(values) * (decision.sign if decision else 1)).max(0)
    classes = {output: k for k, output in enumerate(decision.outputs)} if decision else {}
    ranked = sorted(range(len(heights)), key=lambda o: (o not in classes, -heights[o]))
    texts, lines = [], []
    for output, colour in zip(sorted(ranked[:_CURVES]), class_colours(_CURVES)):
        texts.append(str(output))
        lines += axes.plot(t, values[:, output], color=colour, linewidth=1.4, label=texts[-1])
        if decision and decision.names and decision.threshold is None and output in classes:
            texts[-1] += f": {class_label(decision, classes[output])}"
    axes.set_ylabel("output")
    if len(lines) > 1:
        add_legend(axes, lines, texts, "output")


def add_legend(axes: Axes, handles: Sequence[Artist], texts: Sequence[str], title: str) -> None:
    """The texts are set afterwards, since matplotlib hides those that start with an underscore."""
    place: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "alignment": "left"}
    legend = axes.legend(handles, [" "] * len(texts), title=title, frameon=False, **place)
    for entry, text in zip(legend.get_texts(), texts):
        entry.set(text=text, parse_math=False)


def _draw_line(axes: Axes, regions: Partition) -> None:
    t, values = regions.graph()
    spots = t
    if len(t) >= 2 * _PIXELS:  # More lines than this cannot be told apart.
        spots = t[np.unique(np.searchsorted(t, np.linspace(t[0], t[-1], 2 * _PIXELS)))]
    width = _edge_width(len(t) ** 2)
    axes.vlines(spots, 0, 1, color="0.55", lw=width, transform=axes.get_xaxis_transform())
    _draw_curves(axes, t, values, regions.network.decision)


def _draw_boundary(axes: Axes, ends: np.ndarray) -> None:
    if ends.ndim == 2:
        axes.vlines(ends[:, 0], 0, 1, color="black", lw=1.8, transform=axes.get_xaxis_transform())
    else:
        axes.add_collection(LineCollection(list(ends), colors="black", lw=2, capstyle="round"))


def _edge_width(regions: int) -> float:
    return float(np.clip(3 / max(regions, 1) ** 0.3, 0.12, 0.7))


def _draw_plane(axes: Axes, regions: Partition, colour: Colouring, output: int) -> None:
    centres = (np.arange(_PIXELS) + 0.5) * 2 / _PIXELS - 1
    points = np.stack(np.meshgrid(centres, centres), -1).reshape(-1, 2)
    maps, earlier = regions.tree.maps, len(axes.images)
    decision = regions.network.decision if colour == "class" else None
    if decision:
        present = decision.precedence[regions.class_shares[decision.precedence] > 0]
        scores = decision.score_forms(maps)[:, present]
    else:
        scores = maps[:, [output]]

    found = np.empty((_PIXELS, _PIXELS), np.int64)
    field = np.empty((_PIXELS, _PIXELS), np.int64 if decision else float)

    def shade(_: None, row: int) -> None:
        band = slice(row * _PIXELS, (row + _BAND) * _PIXELS)
        owners = found.ravel()[band] = regions.tree.locate(points[band])
        values = values_at(scores[owners], points[band])
        field.ravel()[band] = present[values.argmax(1)] if decision else values[:, 0]

    list(run_jobs(shade, None, range(0, _PIXELS, _BAND), regions.workers, None))
    field = region_constants(regions)[found] if colour == "slope" else field
    field[found < 0] = field.flat[found.argmax()]  # Pixels outside a polytope must add no colour.
    if decision:
        _paint_classes(axes, regions.domain, field, decision, maps.shape[1])
    else:
        _paint_values(axes, regions.domain, field, colour, output)
    if len(regions) <= _DRAWN_EDGES:
        edges = regions.edges()[1]
        joined = np.concatenate([edges, np.full((len(edges), 1, 2), np.nan)], 1).reshape(-1, 2)
        axes.plot(*joined.T, color="0.15", linewidth=_edge_width(len(regions)), alpha=0.7)
    else:
        veil = np.zeros((_PIXELS, _PIXELS, 4), np.float32)
        veil[1:, :, 3] += 0.2 * (np.diff(found, axis=0) != 0)
        veil[:, 1:, 3] += 0.2 * (np.diff(found, axis=1) != 0)
        axes.imshow(veil, **_placement(regions.domain))
    if outline := outline_polytope(axes, regions.domain):
        for image in axes.images[earlier:]:
            image.set_clip_path(outline)


def outline_polytope(axes: Axes, domain: Domain) -> Patch | None:
    """Draw the sides of a domain that does not fill its frame."""
    if not len(domain.first_cell.cuts):
        return None
    corners = domain.from_unit(Cells.of_path(path_to(domain.first_cell)).outlines)
    return axes.add_patch(Polygon(corners, fill=False, color="0.15"))


def _placement(domain: Domain) -> dict[str, Any]:
    extent = domain.low[0], domain.high[0], domain.low[1], domain.high[1]
    return {"extent": extent, "origin": "lower", "aspect": "auto", "interpolation": "nearest"}


def _paint_values(
    axes: Axes, domain: Domain, field: np.ndarray, colour: Colouring, output: int
) -> None:
    is_slope = colour == "slope"
    full = colormaps["viridis" if is_slope else "coolwarm"](np.arange(256))[:, :3]
    shades = ListedColormap(1 - 0.7 * (1 - full))  # Light enough throughout for dark edges to show.
    image = axes.imshow(field, cmap=shades, **_placement(domain))
    what = "slope (ℓ2)" if is_slope else f"output {output}"
    axes.figure.colorbar(image, ax=axes, shrink=0.8, label=what)


def _paint_classes(
    axes: Axes, domain: Domain, field: np.ndarray, decision: Decision, outputs: int
) -> None:
    present, counts = np.unique(field, return_counts=True)
    palette = 1 - _TINT * (1 - class_colours(decision.count))
    if decision.count > PALETTE_SIZE:  # Then only the classes that are present get a colour.
        palette[present] = palette[: len(present)].copy()
    axes.imshow(palette.astype(np.float32)[field], **_placement(domain))
    shown = np.sort(present[np.argsort(-counts)[:PALETTE_SIZE]])
    title = class_heading(decision, outputs)
    if decision.threshold is None:
        title += f"\nby {decision.direction} output"
    if decision.assumed:
        title += "\n(assumed)" if decision.threshold is None else "\n(assumed\nthreshold)"
    handles = [Patch(color=palette[number]) for number in shown]
    add_legend(axes, handles, [class_label(decision, number) for number in shown], title)


def _mark(
    axes: Axes, domain: Domain, points: np.ndarray, labels: Any, decision: Decision | None
) -> None:
    x, *y = domain.coordinates(points).T
    if not y:
        axes.plot(x, 0 * x, "k^", transform=axes.get_xaxis_transform(), clip_on=False)
        return
    colours: Any = "white"
    if labels is not None:
        tags = np.ravel(labels)
        is_class = tags.dtype.kind in "iu" and tags.min() >= 0
        numbers = tags if is_class else np.unique(tags, return_inverse=True)[1]
        with suppress(DataError):  # Labels that are not the classes still tell samples apart.
            numbers = decision.match(tags)[0] if decision else numbers
        colours = class_colours(PALETTE_SIZE)[numbers % PALETTE_SIZE]
    size = 70 if len(x) < 10 else 18
    axes.scatter(x, y[0], s=size, c=colours, edgecolors="black", linewidths=0.8, zorder=5)
