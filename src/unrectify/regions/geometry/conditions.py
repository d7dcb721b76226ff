"""Where the outputs meet linear conditions."""

from collections.abc import Sequence

import numpy as np

from unrectify.domains.properties import Clause
from unrectify.regions.geometry.cells import Cells, exactly_if_needed


def _rows(clause: Clause, maps: np.ndarray, tolerances: np.ndarray) -> tuple[np.ndarray, ...]:
    """On each cell, the clause's rows as affine forms, and their tolerances."""
    forms = np.einsum("ko,nod->nkd", clause.matrix, maps)
    forms[..., -1] += clause.offset
    return forms, tolerances @ np.abs(clause.matrix).T


def outputs_near_conditions(
    cells: Cells, maps: np.ndarray, tolerances: np.ndarray, clauses: Sequence[Clause]
) -> np.ndarray:
    """For each cell, the outputs whose tolerances could decide where a clause holds."""
    result = np.zeros(maps.shape[:2], bool)
    for clause in clauses:
        forms, slack = _rows(clause, maps, tolerances)
        least, most = cells.extremes(forms)
        result |= ((least <= slack) & (most >= -slack)) @ (clause.matrix != 0)
    return result


@exactly_if_needed
def parts_meeting(
    cells: Cells, maps: np.ndarray, clauses: Sequence[Clause], tolerances: np.ndarray
) -> list[Cells]:
    """Disjoint full-dimensional parts of whole regions, on which some clause holds."""
    found, pending = [], [(cells, np.arange(len(cells)))]
    for clause in clauses:
        forms, slack = _rows(clause, maps, tolerances)
        outside = []
        for inside, owners in pending:
            # Cells that one row excludes are left whole, or later clauses would meet fragments.
            missed = (inside.extremes(forms[owners])[1] < -slack[owners]).any(1)
            outside.append((inside.picked(np.flatnonzero(missed)), owners[missed]))
            inside, owners = inside.picked(np.flatnonzero(~missed)), owners[~missed]
            for row, strict in enumerate(clause.strict):
                rest, survive = inside.where(-forms[owners, row], slack[owners, row], not strict)
                outside.append((rest, owners[survive]))
                inside, survive = inside.where(forms[owners, row], slack[owners, row], strict)
                owners = owners[survive]
            found.append(inside)
        pending = [(part, owners) for part, owners in outside if len(owners)]
    return [part for part in found if len(part)]
