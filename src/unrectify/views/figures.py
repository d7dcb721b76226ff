"""What all pictures share."""

import io
import re

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from unrectify.support.encoding import printable
from unrectify.support.errors import UnrectifyError
from unrectify.support.files import PathLike, is_stream, replacing, writable_file
from unrectify.support.suffixes import PICTURE


def label(text: str) -> str:
    """A name as plain text: matplotlib would read what stands between dollar signs as a formula."""
    return printable(text).replace("$", r"\$")


def class_colours(count: int) -> np.ndarray:
    """Distinct RGB colours for up to 20 classes, which then repeat."""
    order = [*range(0, 20, 2), *range(1, 20, 2)]
    return matplotlib.colormaps["tab20"](np.resize(order, count))[:, :3]


def picture_format(path: PathLike) -> str:
    """The format to write there, if that is possible. A pipe or device takes PNG by default."""
    file = writable_file(path, PICTURE)
    if file.suffix.lower() in PICTURE.suffixes:
        return file.suffix[1:].lower()
    if not is_stream(file):
        raise UnrectifyError(f"Cannot tell the picture's format from {path}. {PICTURE.remedy}")
    return "png"


def finished(figure: Figure, path: PathLike | None) -> Figure:
    if path is not None:
        kind = picture_format(path)
        with replacing(path) as scratch:
            figure.savefig(scratch, dpi=160, format=kind)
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
