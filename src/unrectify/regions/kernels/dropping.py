"""Narrowing the search to the places where the first largest output changes.

A cell is dropped where one output leads, and clipped to a slab where just two contend. The planes
that clip stay clear of the ties, so they leave no mark on a mesh of them.
"""

from unrectify.numerics.compiling import outlined
from unrectify.propagation.zeros import TOLERANCE
from unrectify.regions.kernels.cuts import REGION, Cell, Found, cut, record
from unrectify.regions.kernels.exact import Exact
from unrectify.regions.kernels.leading import count_rivals, leader_at_centre
from unrectify.regions.kernels.polytope import Vertices, evaluate, norm_of
from unrectify.regions.kernels.reduction import Scratch, Span
from unrectify.regions.kernels.system import Rows, Trail

_WORTH_CLIPPING = 0.1  # A clip must take off this share of the depth that it leaves.
_FAR_BEHIND = -1e100


@outlined
def near_ties(
    rows: Rows,
    trail: Trail,
    scratch: Scratch,
    pool: Vertices,
    exact: Exact,
    found: Found,
    cell: Cell,
    nodes: int,
    span: Span,
    clearance: float,
    may_clip: bool,
) -> Cell:
    """The part of a cell that may hold ties, given the ``span`` that it was just refolded to.

    Its size is 0 if there is none. The clips are recorded from the node ``nodes`` on.
    """
    trail.before[span.head], planes = span.known, scratch.numbers
    rivals = count_rivals(rows, trail, scratch, pool, cell.start, cell.size, span, clearance)
    if rivals != 1 or not may_clip:
        return Cell(cell.start, cell.size if rivals else 0, cell.free, cell.node, cell.is_exact)
    for at in range(0, 2 * pool.stride, pool.stride):
        least, most = evaluate(pool, cell.start, cell.size, planes, at)
        tolerance = TOLERANCE * norm_of(pool, planes, at)
        if most > tolerance and -least > _WORTH_CLIPPING * most + tolerance:
            _, part = cut(pool, exact, found, cell, planes, at, tolerance)
            if part.size:
                record(found, nodes, cell.node, planes, at, tolerance)
                cell, nodes = (
                    Cell(part.start, part.size, part.free, nodes, part.is_exact),
                    nodes + 1,
                )
    return cell


@outlined
def list_leader(
    rows: Rows,
    trail: Trail,
    scratch: Scratch,
    pool: Vertices,
    found: Found,
    cell: Cell,
    span: Span,
    region: int,
) -> None:
    """List a cell on which one output leads, with a constant map in which only that one is 0."""
    leader = leader_at_centre(rows, trail, pool, cell.start, cell.size, span, scratch.numbers)
    found.kinds[cell.node] = REGION
    for output in range(span.stop - span.end):
        for axis in range(pool.dimension + 1):
            found.maps[region, output, axis] = 0.0
        if span.end + output != leader:
            found.maps[region, output, pool.dimension] = _FAR_BEHIND
