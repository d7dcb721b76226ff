"""One plot's axes, title and legends, sized for the room that it has."""

import math
import numbers
import textwrap
from collections.abc import Sequence
from typing import Any, TypedDict

from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation, Transform, blended_transform_factory

from unrectify.domains.domain import Domain
from unrectify.graph.network import Network
from unrectify.support.encoding import printable
from unrectify.support.errors import UnrectifyError
from unrectify.support.files import PathLike
from unrectify.views.figures import finished, label
from unrectify.views.frames import aspect, axis_labels, axis_names

# Lengths are in points, as in matplotlib.
_INCH = 72
_SMALL_WIDTH, _SMALL_FONT = 200, 7.0  # A narrower panel has small type, and its legends below.
_FULL_WIDTH = 380  # Lines are thinner in a panel that is narrower than this.
_LETTER, _HANDLE = 0.56, 3.0  # The widths of a letter and of a legend's handle, in font sizes.
_BAR = 5  # The thickness of a colour bar below a panel.

Style = dict[str, Any]  # Keyword arguments for matplotlib.


class Layout(TypedDict, total=False):
    """The options of every plot. ``title`` and ``legend`` are True, False or the words to show."""

    title: str | bool | None
    legend: str | bool
    axes: Axes | None


class Panel:
    """``width`` and ``height`` are those of the axes before the figure is laid out."""

    def __init__(
        self,
        size: tuple[float, float],
        /,
        title: str | bool | None = None,
        legend: str | bool = True,
        axes: Axes | None = None,
    ) -> None:
        self.axes = axes or Figure(size, layout="constrained").subplots()
        self.figure: Figure = self.axes.get_figure(root=True)  # type: ignore[assignment]
        self.title, self.legend = title, legend
        share, room = self.axes.get_position(original=True), self.axes.figure.bbox
        self.width: float = share.width * room.width * _INCH / self.figure.dpi
        self.height: float = share.height * room.height * _INCH / self.figure.dpi
        self.is_small = self.width < _SMALL_WIDTH
        self.font = min(rcParams["font.size"], _SMALL_FONT if self.is_small else math.inf)
        self.scale = min(1.0, math.sqrt(self.width / _FULL_WIDTH))
        self._key: dict[str, Artist] = {}
        self._depth = 3.7 * self.font  # How far below the axes the room is taken.
        self._has_bar = False
        if self.is_small:
            self.axes.set_anchor("N")  # Titles line up, and spare room goes to the legends.
            self.axes.tick_params(labelsize=self.font, length=2, pad=2)
            for axis in (self.axes.xaxis, self.axes.yaxis):
                axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
                axis.get_offset_text().set_fontsize(self.font)

    def frame(self, net: Network, domain: Domain) -> None:
        """Show just the domain, in its true proportions where it can be."""
        self.axes.set_xlim(domain.low[0], domain.high[0])
        if domain.dimension == 2:
            self.axes.set_ylim(domain.low[1], domain.high[1])
            self.axes.set_box_aspect(shape := aspect(domain) or 1)
            self.width = min(self.width, self.height / shape)
            self.height = self.width * shape
        self.name_axes(*(axis_names if self.width < _SMALL_WIDTH else axis_labels)(net, domain))

    def name_axes(self, across: str | None, up: str | None = None) -> None:
        style: Style = {"fontsize": self.font, "labelpad": 2} if self.is_small else {}
        for text, put in ((across, self.axes.set_xlabel), (up, self.axes.set_ylabel)):
            if text:
                put(label(text), **style)

    def line_width(self, given: float | None, usual: float) -> float:
        if given is None:
            return usual * self.scale
        if not (isinstance(given, numbers.Real) and 0 <= given < math.inf):
            raise UnrectifyError(f"A line cannot be {given!r} wide. Give a width in points.")
        return given

    def add_legend(self, handles: Sequence[Artist], texts: Sequence[str], heading: str) -> None:
        """The legend that says what the colours mean."""
        if self.legend is False or not texts:
            return
        heading = self.legend if isinstance(self.legend, str) and not self._has_bar else heading
        if self.is_small or self._has_bar:
            self.axes.legend_ = self._below(handles, texts, heading.replace("\n", " "))
        else:
            place: Style = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "alignment": "left"}
            size = min(self.font, self.height / (1.6 * (len(texts) + 3)))
            self.axes.legend_ = self._legend(handles, texts, heading, size, **place)

    def add_colour_bar(self, image: ScalarMappable, heading: str, extend: str) -> None:
        if self.legend is False:
            return
        text, self._has_bar = label(self.legend if isinstance(self.legend, str) else heading), True
        if not self.is_small:
            shrink = min(0.8, self.height / self.width)
            self.axes.figure.colorbar(image, ax=self.axes, shrink=shrink, label=text, extend=extend)
            return
        place = self.axes.inset_axes((0.05, 0, 0.9, _BAR / _INCH), transform=self._beneath(_BAR))
        bar = self.axes.figure.colorbar(image, cax=place, orientation="horizontal", extend=extend)
        place.tick_params(labelsize=self.font, length=2, pad=2)
        place.xaxis.get_offset_text().set_fontsize(self.font)
        bar.set_label(text, fontsize=self.font, labelpad=2)
        self._depth += _BAR + 3.7 * self.font

    def explain(self, handle: Artist, text: str) -> None:
        """Add a kind of line or mark to the key below the axes."""
        self._key[text] = handle

    def finish(self, title: str, path: PathLike | None) -> Figure:
        """``title`` is shown unless the user chose another, or none."""
        if self._key and self.legend is not False:
            key = self._below([*self._key.values()], [*self._key], None)
            self.axes.add_artist(key).set_clip_on(False)
        if self.title is not False:
            text = self.title if isinstance(self.title, str) and self.title else title
            style: Style = {"fontsize": self.font + 1, "pad": 4} if self.is_small else {}
            letters = max(16, int(1.15 * self.width / (_LETTER * (self.font + 1.5))))
            lines = (part for line in text.split("\n") for part in textwrap.wrap(line, letters))
            self.axes.set_title("\n".join(map(label, lines)), **style)
        return finished(self.figure, path)

    def _beneath(self, further: float = 0) -> Transform:
        """Shares of the axes' width across, and inches upwards from the room that is left."""
        inches = self.figure.dpi_scale_trans
        lowered = ScaledTranslation(0, -(self._depth + further) / _INCH, inches)
        corner = ScaledTranslation(0, 0, self.axes.transAxes)  # type: ignore[arg-type]
        upwards = inches + corner + lowered
        return blended_transform_factory(self.axes.transAxes, upwards)

    def _below(self, handles: Sequence[Artist], texts: Sequence[str], title: str | None) -> Legend:
        size = self.font if self.is_small else 0.9 * self.font
        widths = [size * (_LETTER * len(text) + _HANDLE) for text in texts]
        room = 1.15 * self.width
        rows = 1 if sum(widths) < room else math.ceil(len(texts) / max(1, int(room / max(widths))))
        place: Style = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 0}
        spacing = {"borderpad": 0, "columnspacing": 1, "labelspacing": 0.3, "handlelength": 1.3}
        options = place | spacing | {"ncols": math.ceil(len(texts) / rows), "handletextpad": 0.5}
        legend = self._legend(
            handles, texts, title, size, bbox_transform=self._beneath(), **options
        )
        self._depth += size * (1.4 * (rows + bool(title)) + 0.6)
        return legend

    def _legend(
        self,
        handles: Sequence[Artist],
        texts: Sequence[str],
        title: str | None,
        size: float,
        **options: Any,
    ) -> Legend:
        """The texts are set afterwards: matplotlib hides those that start with an underscore."""
        options |= {"title": title, "fontsize": size, "title_fontsize": size, "frameon": False}
        legend = Legend(self.axes, handles, [" "] * len(texts), **options)
        legend.get_title().set_parse_math(False)
        for entry, text in zip(legend.get_texts(), texts):
            entry.set(text=printable(text), parse_math=False)
        return legend
