"""A proven cover of a domain by cells, with the network's outputs on each.

Proofs cannot use a partition, which drops slivers by the rule for zeros. Here each form carries a
worst-case error. A cell is cut along a unit's boundary into two parts that overlap by that error,
so that each part encloses the inputs that truly lie on its side. Where it is unclear whether a unit
changes state in a cell, the cell is not cut, and the errors grow to cover both states.

So every input belongs to some cell, inside which the true outputs are within the errors of that
cell's forms. Errors can grow too large to prove anything. Such cells are left to exact arithmetic.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from unrectify.domains.domain import Domain
from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.numerics.rounding import TINY_PRODUCT, gamma
from unrectify.propagation import proven_forms
from unrectify.propagation.proven_forms import ProvenForms
from unrectify.propagation.walkers import Rules, depth_first, forward_in_parts
from unrectify.regions.geometry.cells import Cells, path_to
from unrectify.regions.kernels.exact import VERTEX_ROUNDING
from unrectify.regions.kernels.signs import find_signs
from unrectify.support.budget import Budget
from unrectify.support.sizes import CACHE_VALUES

_BATCH_VERTICES = 1 << 16  # Each cell is taken to have as many as a cube.
# Vertices are interpolated, which is quick, for as long as that leaves them this close.
_VERTEX_ERROR = 1e-9


class Signs(NamedTuple):
    """For each of some cells, the cell that it is a part of, and ``find_signs``'s results."""

    cells: Cells
    owners: np.ndarray
    signs: np.ndarray
    oversteps: np.ndarray

    def picked(self, chosen: np.ndarray) -> "Signs":
        return Signs(self.cells.picked(chosen), *(array[chosen] for array in self[1:]))

    @classmethod
    def joined(cls, parts: list["Signs"]) -> "Signs":
        cells, *arrays = zip(*parts)
        return cls(Cells.joined(cells), *map(np.concatenate, arrays))


_Parts = tuple[Cells, Any]  # A batch of cells, and the cell of the earlier batch that each is in.
_Outcome = tuple[_Parts, ProvenForms]


def cover(
    net: Network, domain: Domain, with_slopes: bool, budget: Budget
) -> Iterator[tuple[Cells, ProvenForms]]:
    """Batches of exact cells with the outputs on them. The network must be piecewise linear."""
    widest = max(node.size for node in net.nodes) * (domain.dimension + 1)
    count = max(1, min(CACHE_VALUES // widest, _BATCH_VERTICES >> domain.dimension))
    whole = Cells.of_path(path_to(domain.first_cell), exactly=True)
    start: _Outcome = (whole, slice(None)), ProvenForms.of_input(domain, with_slopes)
    walk = forward_in_parts(net, _rules(net, count, budget), start, budget, _restricted)
    return ((cells, outputs) for (cells, _), outputs in walk)


def _restricted(x: ProvenForms, parts: _Parts) -> ProvenForms:
    return x.of_cells(parts[1])


def _rules(net: Network, count: int, budget: Budget) -> Rules[Iterable[_Outcome]]:
    """Each rule cuts a batch of cells into batches of about ``count``."""

    def linear(_: ops.Linear, node: Node, parts: _Parts, *xs: ProvenForms) -> Iterator[_Outcome]:
        yield (parts[0], slice(None)), proven_forms.through_node(net, node, list(xs))

    def piecewise(op: ops.Piecewise, node: Node, parts: _Parts, x: ProvenForms) -> Iterator[Any]:
        for part in _settled(parts[0], proven_forms.less_breakpoints(node, x), count, budget):
            yield part[:2], _after_piecewise(op, node, x.of_cells(part.owners), part)

    def maximum(op: ops.Max, _: Node, parts: _Parts, x: ProvenForms) -> Iterator[_Outcome]:
        def duel(candidates: Tensor, so_far: _Outcome) -> Iterator[_Outcome]:
            (cells, owners), best = so_far
            rival = x.of_units(candidates).of_cells(owners)
            lead = proven_forms.difference(*(rival, best)[:: op.sign])
            for part in _settled(cells, lead, count, budget):
                result = _after_duel(part, *(y.of_cells(part.owners) for y in (best, rival, lead)))
                yield (part.cells, owners[part.owners]), result

        first = (parts[0], np.arange(len(parts[0]))), x.of_units(op.candidates[0])
        return depth_first(first, list(op.candidates[1:]), duel, budget)

    return Rules("the cover", {ops.Linear: linear, ops.Piecewise: piecewise, ops.Max: maximum})


def _after_piecewise(op: ops.Piecewise, node: Node, x: ProvenForms, part: Signs) -> ProvenForms:
    breaks, slopes, offsets = op.tables(node.shape)
    signs, oversteps = (torch.from_numpy(a).unflatten(1, breaks.shape) for a in part[2:])
    numbers = torch.arange(1, len(breaks) + 1)[:, None]
    result = proven_forms.on_pieces(node, x, (numbers * (signs > 0)).amax(1))
    if not oversteps.any():
        return result
    # The true piece may be another. Its slope differs by at most twice the steepest, and rounded
    # tables may leave a tiny step at the breakpoint.
    spread = 2 * slopes.abs().amax(0)
    rises, shifts = slopes.diff(dim=0) * breaks, offsets.diff(dim=0)
    steps = (rises + shifts).abs() + gamma(2) * (rises.abs() + shifts.abs())  # Each rounded twice.
    more = spread * (x.sizes + x.errors)
    more[:, -1] = (spread * oversteps + steps.where(oversteps > 0, 0)).sum(1)
    return proven_forms.widened(result, (oversteps > 0).any(1, keepdim=True), more)


def _after_duel(
    part: Signs, best: ProvenForms, rival: ProvenForms, lead: ProvenForms
) -> ProvenForms:
    wins, oversteps = torch.from_numpy(part.signs > 0)[:, None], torch.from_numpy(part.oversteps)
    result = ProvenForms(rival.forms.where(wins, best.forms), rival.errors.where(wins, best.errors))
    more = lead.sizes + lead.errors
    more[:, -1] = oversteps
    return proven_forms.widened(result, oversteps[:, None] > 0, more)


class _Tests:
    """Forms whose signs matter, laid out for ``find_signs``."""

    def __init__(self, x: ProvenForms, cells: Cells) -> None:
        padding = 0, cells.pool.stride - x.forms.shape[1]
        self.forms = torch.nn.functional.pad(x.forms.mT, padding).contiguous().numpy()
        self.errors = x.errors[:, -1].contiguous().numpy()

    def find_signs(self, part: Signs) -> np.ndarray:
        """Update the part's signs, and return each cell's cut."""
        cuts, cells = np.empty(len(part.owners), np.int64), part.cells
        vertices = cells.pool, cells.starts, cells.facet_planes.errors
        find_signs(*vertices, self.forms.ravel(), self.errors, *part[1:], cuts)
        return cuts


def _settled(cells: Cells, tests: ProvenForms, count: int, budget: Budget) -> Iterator[Signs]:
    """Cut cells until every test has a sign on every part."""
    shape = len(cells), tests.forms.shape[-1]
    first = Signs(cells, np.arange(len(cells)), np.zeros(shape, np.int8), np.zeros(shape))
    _Tests(tests, cells).find_signs(first)
    (unproven,) = np.nonzero(first.oversteps.any(0))  # Only these need be carried through the cuts.
    if not len(unproven):
        yield first
        return
    few = tests.of_units(torch.from_numpy(unproven))
    start = Signs(cells, first.owners, *(array.take(unproven, 1) for array in first[2:]))
    for part in _cut_until_settled(start, _Tests(few, cells), count, budget):
        signs, oversteps = first.signs[part.owners], first.oversteps[part.owners]
        signs[:, unproven], oversteps[:, unproven] = part.signs, part.oversteps
        yield Signs(part.cells, part.owners, signs, oversteps)


def _cut_until_settled(start: Signs, tests: _Tests, count: int, budget: Budget) -> Iterator[Signs]:
    pending, done = [start], []
    while pending:
        budget.check()
        part = pending.pop()
        cuts = tests.find_signs(part)
        done.append(part.picked(np.flatnonzero(cuts < 0)))
        (cutting,) = np.nonzero(cuts >= 0)
        for first in range(0, len(cutting), step := max(1, count // 2)):
            chosen = cutting[first : first + step]
            pending.append(_halves(part, tests, chosen, cuts[chosen]))
        if not pending or sum(len(own.owners) for own in done) >= count // 2:
            whole, done = Signs.joined(done), []
            if len(whole.owners):
                yield whole


def _halves(part: Signs, tests: _Tests, chosen: np.ndarray, cuts: np.ndarray) -> Signs:
    chosen, cuts, sides = chosen.repeat(2), cuts.repeat(2), np.tile([1, -1], len(chosen))
    owners, signs, oversteps = (array[chosen] for array in part[1:])
    signs[np.arange(len(cuts)), cuts], oversteps[np.arange(len(cuts)), cuts] = sides, 0
    forms = sides[:, None] * tests.forms[owners, cuts, : part.cells.dimension + 1]
    cells = enclosing_parts(part.cells, forms, tests.errors[owners, cuts], chosen)
    return Signs(cells, owners, signs, oversteps)


def enclosing_parts(
    cells: Cells, forms: np.ndarray, errors: np.ndarray, chosen: np.ndarray
) -> Cells:
    """Parts of the chosen cells that hold, well inside, all points where a form may reach 0."""
    planes = forms.copy()
    planes[:, -1] += errors + VERTEX_ROUNDING * (np.abs(forms).sum(1) + errors) + TINY_PRODUCT
    planes[~np.isfinite(planes).all(1)] = np.eye(forms.shape[1])[-1]
    return cells.clipped_exactly(planes, chosen, _VERTEX_ERROR)
