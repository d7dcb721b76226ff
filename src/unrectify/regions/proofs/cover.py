"""A proven cover of a domain by cells, with the network's outputs on each.

Proofs cannot use a partition, which drops slivers by the rule for zeros. Here each form carries a
worst-case error. A cell is cut along a unit's boundary into two parts that overlap by that error,
so that each part encloses the inputs that truly lie on its side. Where it is unclear whether a unit
changes state in a cell, the cell is not cut, and the errors grow to cover both states.

So every input belongs to some cell, inside which the true outputs are within the errors of that
cell's forms. Errors can grow too large to prove anything. Such cells are left to exact arithmetic.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unrectify.domains.domain import Box, Domain
from unrectify.graph import ops
from unrectify.graph.builder import Builder
from unrectify.graph.network import Network, Node
from unrectify.numerics.rounding import gamma
from unrectify.propagation import proven_forms
from unrectify.propagation.proven_forms import ProvenForms
from unrectify.regions.enumeration.jobs import whole_domain
from unrectify.regions.geometry.cells import Cells
from unrectify.regions.kernels.exact import VERTEX_ROUNDING
from unrectify.regions.kernels.signs import find_signs
from unrectify.support.budget import UNLIMITED, Budget

_BATCH_VALUES = 1 << 19
_BATCH_VERTICES = 1 << 16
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


@dataclass(frozen=True)
class _Batch:
    """Cells with their live tensors, before a node and, at a max, before one of its candidates."""

    cells: Cells
    live: dict[int, ProvenForms]
    node: int
    candidate: int = 1


def cover(
    net: Network, domain: Domain, with_slopes: bool, budget: Budget
) -> Iterator[tuple[Cells, ProvenForms]]:
    """Batches of exact cells with the outputs on them. The network must be piecewise linear."""
    widest = max(node.size for node in net.nodes) * (domain.dimension + 1)
    count = max(1, min(_BATCH_VALUES // widest, _BATCH_VERTICES >> domain.dimension))
    whole = Cells.of_path(whole_domain(domain.dimension).path, exactly=True)
    pending = [iter([_Batch(whole, {0: ProvenForms.of_input(domain, with_slopes)}, 1)])]
    while pending:
        budget.check()
        if (batch := next(pending[-1], None)) is None:
            pending.pop()
        elif batch.node == len(net.nodes):
            yield batch.cells, batch.live[batch.node - 1]
        else:
            pending.append(_advance(net, batch, count, budget))


@functools.cache
def compile_cover() -> None:
    """Compile the kernels, or load them from the cache, ahead of work that runs against a clock."""
    builder = Builder(1)
    list(cover(builder.build(builder.relu(builder.input)), Box([-1], [1]), False, UNLIMITED))


def _advance(net: Network, batch: _Batch, count: int, budget: Budget) -> Iterator[_Batch]:
    """The batches that one step makes of a batch, each of at most ``count`` cells."""
    node = net.nodes[batch.node]
    op, inputs = node.op, [batch.live[source] for source in node.inputs]
    later = {t: x for t, x in batch.live.items() if any(i > node.index for i in net.consumers[t])}
    if isinstance(op, ops.Linear):
        result = proven_forms.through_node(net, node, inputs)
        yield _Batch(batch.cells, later | {node.index: result}, node.index + 1)
        return
    if isinstance(op, ops.Piecewise):
        tests = proven_forms.less_breakpoints(node, inputs[0])
        for part in _settled(batch.cells, tests, count, budget):
            result = _after_piecewise(node, op, inputs[0].of_cells(part.owners), part)
            live = {t: x.of_cells(part.owners) for t, x in later.items()}
            yield _Batch(part.cells, live | {node.index: result}, node.index + 1)
        return
    assert isinstance(op, ops.Max)
    best = inputs[0].of_units(op.candidates[0]) if batch.candidate == 1 else batch.live[node.index]
    if batch.candidate == len(op.candidates):
        yield _Batch(batch.cells, later | {node.index: best}, node.index + 1)
        return
    rival = inputs[0].of_units(op.candidates[batch.candidate])
    lead = proven_forms.difference(*(rival, best)[:: op.sign])
    for part in _settled(batch.cells, lead, count, budget):
        result = _after_duel(part, *(x.of_cells(part.owners) for x in (best, rival, lead)))
        live = {t: x.of_cells(part.owners) for t, x in batch.live.items() if t != node.index}
        yield _Batch(part.cells, live | {node.index: result}, node.index, batch.candidate + 1)


def _after_piecewise(node: Node, op: ops.Piecewise, x: ProvenForms, part: Signs) -> ProvenForms:
    breaks, slopes, offsets = op.tables(node.shape)
    signs, oversteps = (torch.from_numpy(a).unflatten(1, breaks.shape) for a in part[2:])
    numbers = torch.arange(1, len(breaks) + 1)[:, None]
    result = proven_forms.on_pieces(node, x, (numbers * (signs > 0)).amax(1))
    if not oversteps.any():
        return result
    # The true piece may be another. Its slope differs by at most twice the steepest, and rounded
    # tables may leave a tiny step at the breakpoint.
    spread, rises = 2 * slopes.abs().amax(0), slopes.diff(dim=0) * breaks
    steps = (rises + offsets.diff(dim=0)).abs() + gamma(2) * (
        rises.abs() + offsets.diff(dim=0).abs()
    )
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

    def __init__(self, forms: Tensor, errors: Tensor, stride: int) -> None:
        self.forms = (
            torch.nn.functional.pad(forms.mT, (0, stride - forms.shape[1])).contiguous().numpy()
        )
        self.errors = errors[:, -1].contiguous().numpy()

    def find_signs(self, part: Signs) -> np.ndarray:
        """Update the part's signs, and return each cell's cut."""
        cuts, cells = np.empty(len(part.owners), np.int64), part.cells
        vertices = cells.pool, cells.starts, cells.facet_planes.errors
        find_signs(*vertices, self.forms.ravel(), self.errors, *part[1:], cuts)
        return cuts


def _unsettled(cells: Cells, tests: int) -> Signs:
    shape = len(cells), tests
    return Signs(cells, np.arange(len(cells)), np.zeros(shape, np.int8), np.zeros(shape))


def _settled(cells: Cells, tests: ProvenForms, count: int, budget: Budget) -> Iterator[Signs]:
    """Cut cells until every test has a sign on every part."""
    first = _unsettled(cells, tests.forms.shape[-1])
    _Tests(tests.forms, tests.errors, cells.pool.stride).find_signs(first)
    (unproven,) = np.nonzero(first.oversteps.any(0))  # Only these need be carried through the cuts.
    if not len(unproven):
        yield first
        return
    few = tests.of_units(torch.from_numpy(unproven))
    start = Signs(cells, first.owners, *(array.take(unproven, 1) for array in first[2:]))
    for part in _cut_until_settled(
        start, _Tests(few.forms, few.errors, cells.pool.stride), count, budget
    ):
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
    planes[:, -1] += errors + VERTEX_ROUNDING * (np.abs(forms).sum(1) + errors) + 1e-300
    planes[~np.isfinite(planes).all(1)] = np.eye(forms.shape[1])[-1]
    return cells.clipped_exactly(planes, chosen, _VERTEX_ERROR)
