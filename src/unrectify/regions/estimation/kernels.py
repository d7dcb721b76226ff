"""One level of a search, for a batch of cells: divide each by one of the switches that cross it.

Every switch is a max of some affine forms, its candidates. A ReLU's are its input and zero. Cuts
are made in floating point even where rounding could change them, which an estimate can afford.
"""

from typing import NamedTuple

import numpy as np

from unrectify.numerics.compiling import inlined, kernel, outlined
from unrectify.regions.kernels.buffers import BufferFullError
from unrectify.regions.kernels.lanes import subtract
from unrectify.regions.kernels.polytope import Vertices, append_cell, evaluate, load_cell, split


class Switches(NamedTuple):
    """Candidate c of switch s is row ``s * candidates + c`` of ``forms``, padded as a vertex."""

    forms: np.ndarray
    tolerances: np.ndarray
    candidates: int
    gap: np.ndarray  # Scratch for the difference of two forms.


class Waiting(NamedTuple):
    """The switches from ``firsts[i]`` on, ``counts[i]`` in number, may cross the cell i."""

    switches: np.ndarray
    firsts: np.ndarray
    counts: np.ndarray


class Parts(NamedTuple):
    """The cells that a level makes. The switch that cuts a part deepest waits first."""

    vertices: Vertices
    starts: np.ndarray
    parents: np.ndarray
    waiting: Waiting
    centres: np.ndarray  # The mean vertex, with its final 1.
    covariances: np.ndarray  # Those of the vertices.


@inlined
def _gap(
    switches: Switches, pool: Vertices, start: int, size: int, ours: int, theirs: int
) -> tuple[float, float]:
    """Evaluate one row of the forms less another on a cell, and return its range."""
    stride = pool.stride
    subtract(switches.forms, ours * stride, theirs * stride, switches.gap, 0, stride)
    return evaluate(pool, start, size, switches.gap, 0)


@inlined
def _depth(
    switches: Switches, switch: int, pool: Vertices, start: int, size: int, centre: np.ndarray
) -> float:
    """How thick a part a rival takes from the candidate that leads at the centre. 0 is none."""
    first = switch * switches.candidates
    leader, highest = first, -np.inf
    for row in range(first, first + switches.candidates):
        value = 0.0
        for axis in range(pool.dimension + 1):
            value += switches.forms[row * pool.stride + axis] * centre[axis]
        if value > highest:
            leader, highest = row, value
    for row in range(first, first + switches.candidates):
        if row != leader:
            least, most = _gap(switches, pool, start, size, row, leader)
            if min(most, -least) > switches.tolerances[switch]:
                slope = 0.0
                for axis in range(pool.dimension):
                    slope += abs(switches.gap[axis])
                return min(most, -least) / slope
    return 0.0


@inlined
def _write_moments(pool: Vertices, start: int, size: int, parts: Parts, part: int) -> None:
    points, stride, centre = pool.points, pool.stride, parts.centres[part]
    for axis in range(pool.dimension + 1):
        total = 0.0
        for vertex in range(start, start + size):
            total += points[vertex * stride + axis]
        centre[axis] = total / size
    for a in range(pool.dimension):
        for b in range(a + 1):
            total = 0.0
            for at in range(start * stride, (start + size) * stride, stride):
                total += (points[at + a] - centre[a]) * (points[at + b] - centre[b])
            parts.covariances[part, a, b] = parts.covariances[part, b, a] = total / size


@outlined
def _add_part(
    switches: Switches,
    inherited: np.ndarray,
    pool: Vertices,
    start: int,
    size: int,
    parent: int,
    parts: Parts,
    part: int,
) -> None:
    """Store a cell, with those of the ``inherited`` switches that still cross it."""
    waiting = parts.waiting
    first = waiting.firsts[part - 1] + waiting.counts[part - 1] if part else 0
    if part >= len(parts.parents) or first + len(inherited) > len(waiting.switches):
        raise BufferFullError("parts")
    append_cell(pool, start, size, parts.vertices, parts.starts, part)
    _write_moments(pool, start, size, parts, part)
    end, deepest = first, 0.0
    for switch in inherited:
        depth = _depth(switches, switch, pool, start, size, parts.centres[part])
        if depth > 0:
            waiting.switches[end] = switch
            if depth > deepest:
                waiting.switches[end] = waiting.switches[first]
                waiting.switches[first], deepest = switch, depth
            end += 1
    parts.parents[part], waiting.firsts[part], waiting.counts[part] = parent, first, end - first


@inlined
def _cut(pool: Vertices, start: int, size: int, tolerance: float, to: int) -> tuple[int, int, int]:
    """``split``, which snaps no vertex if the tolerance leaves the cut ambiguous."""
    below, on, above = split(pool, start, size, tolerance, 0.0, to)
    return (below, on, above) if above else split(pool, start, size, 0.0, 0.0, to)


@inlined
def _winning_part(
    switches: Switches, switch: int, pool: Vertices, size: int, winner: int
) -> tuple[int, int]:
    """The start and size of the part of the pool's first cell where the row ``winner`` wins."""
    start, free, tolerance = 0, size, switches.tolerances[switch]
    for rival in range(switch * switches.candidates, (switch + 1) * switches.candidates):
        least, most = _gap(switches, pool, start, size, winner, rival)
        if most <= tolerance and (least < -tolerance or rival < winner):
            return start, 0
        if least < -tolerance:
            below, on, above = _cut(pool, start, size, tolerance, free)
            start, size, free = free + below, on + above, free + below + on + above
    return start, size


@kernel
def divide(
    source: Vertices,
    starts: np.ndarray,
    chosen: np.ndarray,
    waiting: Waiting,
    switches: Switches,
    cuts: bool,
    pool: Vertices,
    parts: Parts,
) -> int:
    """Divide each chosen cell by its first waiting switch, and return the number of parts.

    ``waiting`` has an entry for each chosen cell. Without ``cuts``, its lists are only weeded.
    """
    count = parts.starts[0] = 0
    for cell in range(len(chosen)):
        size, first = load_cell(source, starts, chosen[cell], pool), waiting.firsts[cell]
        own = waiting.switches[first : first + waiting.counts[cell]]
        if not (cuts and len(own)):
            _add_part(switches, own, pool, 0, size, cell, parts, count)
            count += 1
        elif switches.candidates == 2:  # One cut gives both parts.
            _gap(switches, pool, 0, size, 2 * own[0], 2 * own[0] + 1)
            below, on, above = _cut(pool, 0, size, switches.tolerances[own[0]], size)
            _add_part(switches, own[1:], pool, size, below + on, cell, parts, count)
            _add_part(switches, own[1:], pool, size + below, on + above, cell, parts, count + 1)
            count += 2
        else:
            for row in range(own[0] * switches.candidates, (own[0] + 1) * switches.candidates):
                start, won = _winning_part(switches, own[0], pool, size, row)
                if won:
                    _add_part(switches, own[1:], pool, start, won, cell, parts, count)
                    count += 1
    return count
