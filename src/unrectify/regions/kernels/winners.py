"""Dividing a cell among the candidates of a max.

Candidate 0 is zero, and candidate c is the group's row c - 1. Each one's part is cut out of the
whole cell, so the parts must agree about ties. Where candidates are clearly apart or exactly equal,
they do. Where some nearly coincide, "equal within the tolerance" is not transitive, and volume
would be lost. Then those that never lead by the tolerance withdraw first, one by one, and the
others divide the cell with no more tolerance than the cuts themselves need.
"""

from typing import NamedTuple

from unrectify.numerics.compiling import inlined, outlined
from unrectify.propagation.zeros import NEARLY_EQUAL, NEARLY_TIED, TOLERANCE
from unrectify.regions.kernels.cuts import Cell, Found, cut, record
from unrectify.regions.kernels.exact import Exact
from unrectify.regions.kernels.lanes import LANES, copy_scaled, splat, store, subtract
from unrectify.regions.kernels.polytope import Vertices, evaluate, norm_of
from unrectify.regions.kernels.system import Rows, Trail, substitute


class Contest(NamedTuple):
    """Where a group's forms and flags lie in the trail."""

    gap: int  # Scratch for the difference of two forms. The candidates' forms follow it.
    flags: int  # Whether each candidate has withdrawn, and then whether any nearly coincide.
    candidates: int
    tolerance: float


@inlined
def _write_gap(trail: Trail, stride: int, contest: Contest, candidate: int, rival: int) -> None:
    ours, theirs = contest.gap + (candidate + 1) * stride, contest.gap + (rival + 1) * stride
    subtract(trail.forms, ours, theirs, trail.forms, contest.gap, stride)


@inlined
def _has_near_ties(trail: Trail, pool: Vertices, cell: Cell, contest: Contest) -> bool:
    """Whether two unequal candidates differ little, as forms or on this cell."""
    for candidate in range(contest.candidates):
        for rival in range(candidate):
            _write_gap(trail, pool.stride, contest, candidate, rival)
            norm = norm_of(pool, trail.forms, contest.gap)
            if norm:
                least, most = evaluate(pool, cell.start, cell.size, trail.forms, contest.gap)
                if min(NEARLY_EQUAL * norm, NEARLY_TIED * max(most, -least)) < contest.tolerance:
                    return True
    return False


@outlined
def _leading_part(
    trail: Trail,
    pool: Vertices,
    exact: Exact,
    found: Found,
    nodes: int,
    cell: Cell,
    contest: Contest,
    candidate: int,
    lead: float,
) -> Cell:
    """The part of a cell where a candidate leads every rival by so much. Its size may be 0."""
    for rival in range(contest.candidates):
        if rival == candidate or trail.flags[contest.flags + rival]:
            continue
        _write_gap(trail, pool.stride, contest, candidate, rival)
        trail.forms[contest.gap + pool.dimension] -= lead
        tolerance = contest.tolerance
        if trail.flags[contest.flags + contest.candidates]:
            tolerance = min(tolerance, TOLERANCE * norm_of(pool, trail.forms, contest.gap)) / 2
        least, most = evaluate(pool, cell.start, cell.size, trail.forms, contest.gap)
        if most <= tolerance and (least < -tolerance or rival < candidate):
            return Cell(cell.start, 0, cell.free, cell.node, cell.is_exact)
        if least < -tolerance:
            _, part = cut(pool, exact, found, cell, trail.forms, contest.gap, tolerance)
            record(found, nodes, cell.node, trail.forms, contest.gap, tolerance)
            cell, nodes = Cell(part.start, part.size, part.free, nodes, part.is_exact), nodes + 1
            if not cell.size:
                break
    return cell


@inlined
def winning_part(
    rows: Rows,
    trail: Trail,
    pool: Vertices,
    exact: Exact,
    found: Found,
    nodes: int,
    cell: Cell,
    row: int,
    on: int,
    candidate: int,
) -> Cell:
    """Clip a cell to where one candidate of the group at ``row`` wins. They must come in order.

    The cuts are recorded from the node ``nodes`` on, and the candidate's form is left as the
    trail's entry ``on``. The size is 0 if the candidate never wins.
    """
    stride, members, zero = pool.stride, rows.group[row], (on + 1) * pool.stride
    for lane in range(0, stride, LANES):
        store(trail.forms, zero + lane, splat(0.0))
    tolerance = 0.0
    for member in range(members):
        substitute(rows, trail, row + member, stride, on, trail.forms, zero + (member + 1) * stride)
        tolerance = max(tolerance, rows.tolerance[row + member])
    contest = Contest(on * stride, 2 * row, members + 1, tolerance)
    if candidate == 0:
        for other in range(contest.candidates):
            trail.flags[contest.flags + other] = False
        has_near_ties = _has_near_ties(trail, pool, cell, contest)
        trail.flags[contest.flags + contest.candidates] = has_near_ties
        for other in range(members if has_near_ties else -1, -1, -1):
            trial = _leading_part(trail, pool, exact, found, nodes, cell, contest, other, tolerance)
            trail.flags[contest.flags + other] = trial.size == 0
    if trail.flags[contest.flags + candidate]:
        return Cell(cell.start, 0, cell.free, cell.node, cell.is_exact)
    part = _leading_part(trail, pool, exact, found, nodes, cell, contest, candidate, 0.0)
    copy_scaled(trail.forms, zero + candidate * stride, 1.0, trail.forms, contest.gap, stride)
    return part
