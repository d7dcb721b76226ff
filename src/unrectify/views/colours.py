"""The colours of classes and of values, from the usual palettes or from the user's."""

from collections.abc import Iterable, Sequence
from typing import Any, Union

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Colormap, ListedColormap, Normalize, to_rgba_array

from unrectify.support.errors import UnrectifyError
from unrectify.views.figures import PALETTE_SIZE, class_colours

Colours = Union[str, Colormap, Sequence[Any], "Palette", None]
Norm = str | Normalize | None
INK = "0.1"  # For what lies on colours. Pure black takes a web page's text colour, maybe white.
_OTHERS = np.ones(3)
_CLASS_TINT, _VALUE_TINT = 0.55, 0.7  # Light enough throughout for dark lines to show.


def tinted(colours: np.ndarray, strength: float) -> np.ndarray:
    return 1 - strength * (1 - colours)


def lightened(name: str) -> Colormap:
    return ListedColormap(tinted(colormaps[name](np.arange(256))[:, :3], _VALUE_TINT))


def colour_map(cmap: Colours) -> Colormap:
    """The user's colour map as it is, or else the usual one."""
    if cmap is None:
        return lightened("viridis")
    try:
        if isinstance(cmap, str | Colormap):
            return colormaps.get_cmap(cmap)
        colours = to_rgba_array(cmap)  # type: ignore[arg-type]
        return ListedColormap(colours[np.arange(max(1, len(colours)))])  # None at all is an error.
    except (ValueError, TypeError, IndexError) as error:
        remedy = "Name one of matplotlib's, such as 'magma', or give a list of colours."
        raise UnrectifyError(f"{cmap!r:.60} is not a colour map.", remedy=remedy) from error


class Palette:
    """Colours for ``count`` classes, of which those that matter are ``ranked``, the first most.

    Each class keeps its colour from picture to picture while there are enough for all. Otherwise
    the first in rank get one, and the others are white. Another ``Palette`` as ``cmap`` lends its
    colours. ``coloured`` lists the ranked classes that have one. ``strong`` has the colours of
    marks, and ``fills`` those of areas.
    """

    strong: np.ndarray
    fills: np.ndarray

    def __init__(self, count: int, ranked: Iterable[int], cmap: Colours = None) -> None:
        self.ranked = list(dict.fromkeys(ranked))
        self.coloured = sorted(self.ranked[:PALETTE_SIZE])
        if isinstance(cmap, Palette):
            self.strong, self.fills = cmap.strong, cmap.fills
            return
        owners = self.ranked[:PALETTE_SIZE] if count > PALETTE_SIZE else list(range(count))
        self.strong = np.tile(_OTHERS, (count, 1))
        self.strong[owners] = _distinct(len(owners), cmap)
        self.fills = tinted(self.strong, _CLASS_TINT) if cmap is None else self.strong


def _distinct(count: int, cmap: Colours) -> np.ndarray:
    if cmap is None:
        return class_colours(count)
    shades = colour_map(cmap)
    is_list = shades.N <= PALETTE_SIZE
    return shades(np.arange(count) % shades.N if is_list else np.linspace(0.1, 1, count))[:, :3]
