"""Narrowing the search to the places where the first largest output changes.

A cell is dropped where one output leads, and clipped to a slab where just two contend. The planes
that clip stay clear of the ties, so they leave no mark on a mesh of them.
"""

from unrectify.numerics.compiling import outlined
from unrectify.propagation.zeros import TOLERANCE
from unrectify.regions.kernels.cuts import Cell, Found, cut, record
from unrectify.regions.kernels.exact import Exact
from unrectify.regions.kernels.leading import count_rivals
from unrectify.regions.kernels.polytope import Vertices, evaluate, norm_of
from unrectify.regions.kernels.reduction import Scratch, Span
from unrectify.regions.kernels.system import Rows, Trail

_WORTH_CLIPPING = 0.1  # A clip must take off this share of the depth that it leaves.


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
) -> Cell:
    """The part of a cell that may hold ties, given the ``span`` that it was just refolded to.

    Its size is 0 if there is none. The clips are recorded from the node ``nodes`` on.
    """
    trail.before[span.head], planes = span.known, scratch.numbers
    rivals = count_rivals(rows, trail, scratch, pool, cell.start, cell.size, span, clearance)
    if rivals != 1:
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
