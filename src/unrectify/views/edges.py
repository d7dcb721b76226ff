"""The edges between regions, with so little ink that the colours beneath stay clear."""

import numpy as np

from unrectify.regions.partition import Partition
from unrectify.views.painting import draw_lines, explain_line, show_image
from unrectify.views.panel import Panel

_MOST_DRAWN = 30_000  # Past this many regions, edges are painted into the pixels.
_DARKEST, _DARKENING = 0.7, 0.1  # The opacity of one edge, and of all on average over a square.
_SQUARES = 32  # So many of those go along each axis.
_PLACES_ON_A_LINE = 2000
_MEANING = "edge of a region"


def draw_edges(panel: Panel, regions: Partition, owners: np.ndarray, width: float | None) -> None:
    """``owners`` is an image of the region at each pixel. A given ``width`` is never made faint."""
    domain = regions.domain
    thickness = panel.line_width(width, float(np.clip(3 / len(regions) ** 0.3, 0.3, 0.7)))
    colour = "0.15" if domain.dimension == 2 else "0.45"
    if domain.dimension == 2 and len(regions) > _MOST_DRAWN and width is None:
        show_image(panel, domain, _veil(owners))
    elif len(regions) > 1 and thickness:
        ends = regions.edges()[1] if domain.dimension == 2 else _distinct_places(regions)
        covered = thickness * _densities(panel, (domain.to_unit(ends) + 1) / 2)
        opacities = _opacities(covered) if width is None else np.full(len(ends), _DARKEST)
        for opacity in np.unique(opacities):
            own = ends[opacities == opacity]
            draw_lines(panel, own, color=colour, linewidth=thickness, alpha=opacity, snap=False)
    else:
        return
    explain_line(panel, _MEANING, "0.5", thickness)


def _opacities(covered: np.ndarray) -> np.ndarray:
    """From the share of the area around each edge that edges cover. They take a few values.

    Most edges are equally dark, since changes look patchy. Only those in a crowd are fainter.
    """
    covered = covered.clip(min=1e-9)
    usual = min(_DARKEST, _DARKENING / np.quantile(covered, 0.25))
    halvings = np.log2(usual * covered / (1.5 * _DARKENING)).clip(min=0)
    return usual / 2 ** ((2 * halvings).round() / 2)


def _distinct_places(regions: Partition) -> np.ndarray:
    """On a line: the edges' two equal ends, without those that cannot be told apart."""
    places = regions.graph()[0][1:-1]
    slots = (regions.domain.to_unit(places) * _PLACES_ON_A_LINE / 2).round()
    return places[np.unique(slots, return_index=True)[1], None, None].repeat(2, axis=1)


def _densities(panel: Panel, ends: np.ndarray) -> np.ndarray:
    """For each edge, with ends as shares of the axes: the length of edges in a unit of area."""
    squares = (ends.mean(1) * _SQUARES).astype(int).clip(0, _SQUARES - 1)
    if ends.shape[-1] == 1:
        return np.bincount(squares[:, 0])[squares[:, 0]] * _SQUARES / panel.width
    side = np.array([panel.width, panel.height]) / _SQUARES
    lengths = np.hypot(
        *(np.abs(ends[:, 1] - ends[:, 0]).clip(max=1 / _SQUARES) * _SQUARES * side).T
    )
    numbers = squares @ [_SQUARES, 1]
    return np.bincount(numbers, lengths)[numbers] / side.prod()


def _veil(owners: np.ndarray) -> np.ndarray:
    """Black on the pixels where the region changes, and the fainter the more of them are near."""
    from scipy import ndimage

    changes = np.zeros(owners.shape, np.float32)
    changes[1:] += np.diff(owners, axis=0) != 0
    changes[:, 1:] += np.diff(owners, axis=1) != 0
    density = ndimage.uniform_filter(changes, len(owners) // _SQUARES).clip(min=1e-9)
    veil = np.zeros((*owners.shape, 4), np.uint8)
    veil[..., 3] = 255 * changes * np.minimum(_DARKEST / 3, _DARKENING / 2 / density)
    return veil
