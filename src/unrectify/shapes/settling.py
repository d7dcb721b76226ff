"""Cutting a domain only until one score leads on each cell, or the cell is a region."""

import numpy as np

from unrectify.domains.domain import Domain
from unrectify.graph.network import Network
from unrectify.regions.enumeration.scheduling import Resources, outcomes
from unrectify.regions.geometry.classes import values_at
from unrectify.regions.geometry.tree import CutTree
from unrectify.regions.partition import Partition
from unrectify.shapes.crossing import CLEARANCE
from unrectify.support.errors import InconsistencyError, LimitError
from unrectify.support.spelling import option

_SAMPLES = 32
_COARSE = 1e-7  # A tolerance above this share of the smallest score could settle a cell wrongly.


def settled_cells(
    scores: Network, domain: Domain, resources: Resources, limit: int
) -> Partition | None:
    """On a cell that bounds settle, the map shows only which score leads.

    Bounds use tolerances of the whole domain. Where those are too coarse for some score, the
    result is None, and it takes the regions with their own.
    """
    points = domain.inputs_at(domain.first_cell.sample(_SAMPLES, seed=0))
    sizes = np.abs(scores(points)).max(0)
    allowed = _COARSE * sizes[sizes > 0].min(initial=np.inf) if sizes.any() else 0.0
    limit = min(limit, int(resources.max_memory / (8 * (len(sizes) + 4) * (domain.dimension + 2))))
    trees, tolerances, count = {}, np.zeros(len(sizes)), 0
    for job, outcome in outcomes(scores, domain, True, resources, CLEARANCE, lists_dropped=True):
        if (count := count + outcome.regions) > limit:
            raise LimitError(
                f"The preimage takes more than {limit:,} cells to find.",
                remedy=f"Use a smaller domain, or raise {option('max_regions')} and "
                f"{option('max_memory')}.",
            )
        if resources.progress:
            resources.progress(count)
        if outcome.tree and outcome.resolution:
            trees[job.key] = outcome.tree
            tolerances = np.maximum(tolerances, outcome.resolution.tolerances)
            if not tolerances.max() <= allowed or outcome.resolution.swamped is not None:
                return None
    tree = CutTree.joined([trees.pop(key) for key in sorted(trees)])
    found = Partition(scores, domain, tree, tolerances, workers=resources.workers)
    _check(found)
    return found


def _check(found: Partition) -> None:
    """Random points must each lie in a cell, where the leading score does lead."""
    unit = found.domain.first_cell.sample(_SAMPLES * 4, seed=1)
    cells, values = found.tree.locate(unit), found.network(found.domain.inputs_at(unit))
    leaders = values_at(found.tree.maps[cells], unit).argmax(1)
    behind = values.max(1) - values[np.arange(len(unit)), leaders]
    if (cells < 0).any() or not (behind <= CLEARANCE * found.tolerances.max()).all():
        raise InconsistencyError("The cells of a preimage disagree with the forward pass")
