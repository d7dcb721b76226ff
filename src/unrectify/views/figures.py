"""What all pictures share."""

import io
import re

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from unrectify.support.encoding import printable
from unrectify.support.files import PathLike, picture_format, replacing

PALETTE_SIZE = 20


def label(text: str) -> str:
    """A name as plain text: matplotlib would read what stands between dollar signs as a formula."""
    return printable(text).replace("$", r"\$")


def class_colours(count: int) -> np.ndarray:
    """Distinct RGB colours for as many classes as the palette has. Then they repeat."""
    order = [*range(0, PALETTE_SIZE, 2), *range(1, PALETTE_SIZE, 2)]  # The strong shades first.
    return matplotlib.colormaps["tab20"](np.resize(order, count))[:, :3]


def finished(figure: Figure, path: PathLike | None) -> Figure:
    if path is not None:
        kind = picture_format(path)
        with replacing(path) as scratch:
            # Beside square axes, the layout can push a wide legend and the labels off the figure.
            figure.savefig(scratch, dpi=160, format=kind, bbox_inches="tight")
    return figure


def inline_svg(figure: Figure) -> str:
    """The figure for a web page, with its black in the page's text colour."""
    buffer = io.StringIO()
    blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "unrectify"}):
        figure.savefig(
            buffer, format="svg", dpi=130, transparent=True, metadata=blank, bbox_inches="tight"
        )
    svg = buffer.getvalue().replace(": #000000", ": currentColor")
    opening = re.search(r'<svg [^>]*?(viewBox="[^"]*")[^>]*>', svg)
    assert opening
    body = re.sub(r"<style.*?</style>", "", svg[opening.end() :], flags=re.DOTALL)
    return f'<svg class="plot" fill="currentColor" role="img" {opening[1]}>{body}'
