"""What the pictures of regions and of samples share: their options, layers and order."""

from collections.abc import Callable
from typing import Any, Literal, Unpack

import numpy as np
from matplotlib.figure import Figure

from unrectify.domains.domain import Domain
from unrectify.graph.network import Network
from unrectify.graph.selection import output_indices
from unrectify.support.errors import DomainError, UnrectifyError
from unrectify.support.files import PathLike
from unrectify.views import painting
from unrectify.views.colours import Colours, Norm, Palette, lightened
from unrectify.views.frames import aspect, output_label
from unrectify.views.marks import as_marks
from unrectify.views.marks_plot import draw_marks
from unrectify.views.panel import Layout, Panel
from unrectify.views.wording import class_label

Colouring = Literal["class", "slope", "output"]
_CURVES = 10
_LINE_POINTS = 500


class Options(Layout, total=False):
    colour: Colouring
    output: int | str
    samples: Any
    labels: Any
    boundary: bool
    boundary_width: float | None
    line_width: float | None
    cmap: Colours
    norm: Norm


def check_drawable(
    domain: Domain, colour: str = "class", output: int = 0, outputs: int = 1
) -> None:
    if domain.dimension > 2:
        raise DomainError(
            "A picture has one or two dimensions. Fix more axes of the box, or ask for no picture."
        )
    if not isinstance(colour, str):
        raise UnrectifyError("colour is a word. Give a number for each region as values=.")
    if colour not in ("class", "slope", "output") or not -outputs <= output < outputs:
        raise UnrectifyError(
            f"Cannot colour by {colour!r}, output {output}. Use 'class', 'slope' or 'output', and "
            f"an output from 0 to {outputs - 1}."
        )


def figure_size(domain: Domain) -> tuple[float, float]:
    if domain.dimension == 1:
        return 7.5, 4.4
    shape = aspect(domain) or 1
    return 2 + 5.5 / max(shape, 1) ** 0.5, 1.3 + 5.5 * min(shape, shape**0.5)


class Scene:
    """A line or a plane, to be painted once and then finished."""

    def __init__(
        self,
        net: Network,
        domain: Domain,
        /,
        colour: Colouring = "class",
        output: int | str = 0,
        samples: Any = None,
        labels: Any = None,
        boundary: bool = True,
        boundary_width: float | None = None,
        line_width: float | None = None,
        cmap: Colours = None,
        norm: Norm = None,
        **layout: Unpack[Layout],
    ) -> None:
        output = int(output_indices(net, output)[0]) if isinstance(output, str) else output
        check_drawable(domain, colour, output, net.output_size)
        self.net, self.domain, self.output = net, domain, output
        self.colour = "output" if colour == "class" and not net.decision else colour
        self.has_boundary = boundary and net.decision is not None
        self.boundary_width, self.line_width = boundary_width, line_width
        self.cmap, self.norm = cmap, norm
        self.marks = as_marks(net, domain, samples, labels)
        self.panel = Panel(figure_size(domain), **layout)
        self.panel.frame(net, domain)
        self.palette: Palette | None = None
        self._classes: np.ndarray | None = None

    def paint_classes(self, field: np.ndarray) -> None:
        decision = self.net.decision
        assert decision
        self.palette = painting.palette_for(decision, field, self.marks, self.cmap)
        self._classes = field
        painting.paint_classes(self.panel, self.domain, field, self.palette)
        painting.class_legend(self.panel, self.net, decision, self.palette)

    def paint_values(self, field: np.ndarray, heading: str | None = None) -> None:
        """Without a ``heading``, they are what was chosen to colour by."""
        is_output = heading is None and self.colour == "output"
        heading = heading or (output_label(self.net, self.output) if is_output else "slope (ℓ2)")
        cmap = lightened("coolwarm") if is_output and self.cmap is None else self.cmap
        image = painting.show_image(self.panel, self.domain, field, interpolation="nearest")
        painting.colour_by_value(self.panel, image, heading, cmap, self.norm)

    def draw_curves(self, t: np.ndarray, values: np.ndarray, *, in_cmap: bool = True) -> None:
        """The outputs that come nearest to winning, each in the colour of its class."""
        net, decision, axes = self.net, self.net.decision, self.panel.axes
        heights = (np.nan_to_num(values) * (decision.sign if decision else 1)).max(0)
        rivals = decision.outputs if decision and decision.threshold is None else ()
        # An output that competes has its class's number, and the others follow.
        numbers = {o: k for k, o in enumerate(dict.fromkeys([*rivals, *range(len(heights))]))}
        shown = sorted(numbers, key=lambda o: (numbers[o] >= len(rivals), -heights[o]))[:_CURVES]
        palette = Palette(len(numbers), [numbers[o] for o in shown], self.cmap if in_cmap else None)
        width, lines = self.panel.line_width(self.line_width, 1.4), []
        for output in sorted(shown):
            colour = palette.strong[numbers[output]]
            lines += axes.plot(t, values[:, output], color=colour, lw=width, scalex=False)
        is_named = len(lines) == 1 and net.output_names
        self.panel.name_axes(None, output_label(net, 0) if is_named else "output")
        if len(lines) > 1:
            rest = f"\n({len(shown)} of {len(numbers):,})" if len(shown) < len(numbers) else ""
            texts = [_curve_label(net, output) for output in sorted(shown)]
            self.panel.add_legend(lines, texts, f"output{rest}")
        if self.marks and {numbers[o] for o in shown if o in rivals} >= set(self.marks.class_names):
            self.palette = palette

    def finish(
        self,
        title: str,
        path: PathLike | None,
        boundary: Callable[[], np.ndarray],
        *,
        is_exact: bool = True,
    ) -> Figure:
        """Add the ``boundary``, if it is wanted, and the marks."""
        panel, domain, taken, lines = self.panel, self.domain, [], np.empty((0, 2))
        painting.outline_polytope(panel, domain)
        if self.has_boundary:
            ends, kind = boundary(), "exact" if is_exact else "sampled"
            width = panel.line_width(self.boundary_width, 1.8 if is_exact else 1.1)
            painting.draw_boundary_lines(panel, ends, f"decision boundary ({kind})", width)
            if domain.dimension == 2 and len(ends):
                lines = _points_along((domain.to_unit(ends) + 1) / 2)
        if self.marks:
            taken = draw_marks(panel, domain, self.marks, self.palette, lines)
        if self._classes is not None and self.net.decision and self.palette:
            painting.name_classes(panel, self._classes, self.net.decision, self.palette, taken)
        return panel.finish(title, path)


def _curve_label(net: Network, output: int) -> str:
    """The output's name or number, and the name of its class if that differs."""
    text, decision = output_label(net, output) if net.output_names else str(output), net.decision
    if decision and decision.names and decision.threshold is None and output in decision.outputs:
        name = class_label(decision, decision.outputs.index(output))
        return text if name == text else f"{text}: {name}"
    return text


def _points_along(ends: np.ndarray) -> np.ndarray:
    """Points that are evenly spread over some segments."""
    moves = ends[:, 1] - ends[:, 0]
    reached = np.append(0, np.hypot(*moves.T).cumsum())
    places = np.interp(np.linspace(0, reached[-1], _LINE_POINTS), reached, range(len(reached)))
    segments = places.astype(int).clip(max=len(ends) - 1)
    return ends[segments, 0] + (places - segments)[:, None] * moves[segments]
