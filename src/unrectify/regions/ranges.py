"""Each output's exact range over the regions."""

from dataclasses import dataclass

import numpy as np

from unrectify.domains.domain import Domain
from unrectify.propagation.zeros import NEARLY_EQUAL
from unrectify.regions.arrays import RegionArrays
from unrectify.regions.geometry.cells import Cells


@dataclass(frozen=True, eq=False)
class Extremes:
    """Each output's extremes, and the coordinates and the inputs that reach them."""

    lower: np.ndarray
    upper: np.ndarray
    lower_at: np.ndarray
    upper_at: np.ndarray
    domain: Domain

    @property
    def lower_inputs(self) -> np.ndarray:
        return self.domain.points(self.lower_at)

    @property
    def upper_inputs(self) -> np.ndarray:
        return self.domain.points(self.upper_at)


def output_range(regions: RegionArrays) -> Extremes:
    """Each output's least and largest value, and where they are reached."""
    tree, domain = regions.tree, regions.domain

    def extremes(batch: slice, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        least, most = cells.extremes(tree.maps[batch])
        both = np.stack([-least, most])  # The least is negated, so that both are maxima.
        return both.max(1), both.argmax(1) + batch.start

    values, owners = map(np.stack, zip(*regions.map_batches(extremes)))
    # An end that is zero but for rounding is given as zero, unless the whole range is as small.
    zero = np.minimum(regions.tolerances, NEARLY_EQUAL * values.max(0).sum(0))
    values[np.abs(values) <= zero] = 0
    best = np.take_along_axis(owners, values.argmax(0)[None], 0)[0]
    places = np.empty((*best.shape, domain.dimension))
    for region in np.unique(best):
        points = tree.cells(slice(region, region + 1)).points
        for side, output in np.argwhere(best == region):
            heights = (2 * side - 1) * points @ tree.maps[region, output, :-1]
            places[side, output] = domain.from_unit(points[heights.argmax()])
    return Extremes(0.0 - values.max(0)[0], values.max(0)[1], places[0], places[1], domain)
