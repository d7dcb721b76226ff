"""What all pictures share."""

import io
import re
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from unrectify.support.errors import UnrectifyError
from unrectify.support.files import PathLike, replacing, writable_file
from unrectify.views.wording import printable

_FORMATS = (".png", ".svg", ".pdf")


def label(text: str) -> str:
    """A name as plain text: matplotlib would read what stands between dollar signs as a formula."""
    return printable(text).replace("$", r"\$")


def class_colours(count: int) -> np.ndarray:
    """Distinct RGB colours for up to 20 classes, which then repeat."""
    order = [*range(0, 20, 2), *range(1, 20, 2)]
    return matplotlib.colormaps["tab20"](np.resize(order, count))[:, :3]


def check_picture_path(path: PathLike) -> None:
    if Path(path).suffix.lower() not in _FORMATS:
        raise UnrectifyError(
            f"Cannot tell the picture's format from {path}. End it in .png or .svg."
        )
    writable_file(path)


def finished(figure: Figure, path: PathLike | None) -> Figure:
    if path is not None:
        check_picture_path(path)
        with replacing(path) as scratch:
            figure.savefig(scratch, dpi=160, format=Path(path).suffix[1:].lower())
    return figure


def inline_svg(figure: Figure) -> str:
    """The figure for a web page, with its black in the page's text colour."""
    buffer = io.StringIO()
    blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "unrectify"}):
        figure.savefig(buffer, format="svg", transparent=True, metadata=blank)
    svg = buffer.getvalue().replace(": #000000", ": currentColor")
    opening = re.search(r'<svg [^>]*?(viewBox="[^"]*")[^>]*>', svg)
    assert opening
    body = re.sub(r"<style.*?</style>", "", svg[opening.end() :], flags=re.DOTALL)
    return f'<svg class="plot" fill="currentColor" role="img" {opening[1]}>{body}'
