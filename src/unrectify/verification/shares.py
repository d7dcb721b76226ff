"""The share of a property's inputs that violate it. It comes from the regions, and is no proof."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from unrectify.domains.domain import Box
from unrectify.domains.properties import Case, Clause
from unrectify.graph.network import Network
from unrectify.graph.structure import is_piecewise_linear
from unrectify.regions.comparisons import tolerances_on
from unrectify.regions.geometry.cells import Cells
from unrectify.regions.geometry.conditions import outputs_near_conditions, parts_meeting
from unrectify.regions.partition import Partition
from unrectify.regions.partitioning import partition
from unrectify.support.budget import UNLIMITED, Budget
from unrectify.support.errors import DomainError, LimitError, PrecisionError
from unrectify.verification.conditions import Conditions


def violating_share(
    net: Network, cases: Sequence[Case], budget: Budget = UNLIMITED, **options: Any
) -> float | None:
    """None if there are no exact regions to measure it on. ``options`` go to ``partition``."""
    if any(case.trends for case in cases) or not (weights := _weights(cases)):
        return None
    shares = []
    for case in cases:
        conditions = Conditions.of(net, case.unsafe)
        if not is_piecewise_linear(conditions.values):
            return None
        try:
            regions = partition(conditions.values, case.domain, seconds=budget, **options)
            shares.append(share_on(regions, conditions.on_values(), budget))
        except (DomainError, LimitError, PrecisionError):
            return None
    return float(np.average(shares, weights=weights))


def _weights(cases: Sequence[Case]) -> list[float] | None:
    """The volumes of the domains, up to a factor, if they can be compared and do not overlap."""
    if len(cases) == 1:
        return [1.0] if cases[0].domain.dimension and cases[0].domain.is_bounded else None
    boxes = [case.domain for case in cases if isinstance(case.domain, Box)]
    if len(boxes) < len(cases) or len({box.axes.tobytes() for box in boxes}) > 1:
        return None
    low, high = np.array([box.low for box in boxes]), np.array([box.high for box in boxes])
    fixed = np.array([box.origin for box in boxes])
    for number, box in enumerate(boxes):
        meets = (low[:number] < box.high) & (box.low < high[:number])
        if (meets.all(1) & (fixed[:number] == box.origin).all(1)).any():
            return None
    return np.prod((high - low) / (high - low).max(0), 1).tolist()


def share_on(regions: Partition, clauses: Sequence[Clause], budget: Budget = UNLIMITED) -> float:
    """The share of the regions' domain where their outputs meet some clause."""

    def volume(batch: slice, cells: Cells) -> float:
        contested = functools.partial(outputs_near_conditions, clauses=clauses)
        tolerances = tolerances_on(regions, batch, cells, contested)
        parts = parts_meeting(cells, regions.tree.maps[batch], clauses, tolerances)
        return math.fsum(part.volumes.sum() for part in parts)

    return math.fsum(regions.map_batches(volume, budget)) / regions.domain.first_cell.volume
