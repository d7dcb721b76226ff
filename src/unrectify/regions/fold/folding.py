"""The fold: a network on a cell becomes a triangular system of the units that are unstable there.

Affine forms go through the DAG in place of numbers. Each tensor is a combination of the cell's
coordinates, the constant 1, and *generators*: the values of the switches found so far. A unit whose
bounds show that it stays on one piece disappears. Loose bounds only add rows that never cut.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unrectify.domains.domain import Domain
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import flat
from unrectify.propagation.walkers import Rules, forward
from unrectify.propagation.zeros import TOLERANCE
from unrectify.regions.enumeration.checking import Resolution, unresolved
from unrectify.regions.fold import tolerances
from unrectify.regions.fold.generators import Switches
from unrectify.regions.fold.tolerances import CellErrors
from unrectify.regions.kernels.system import Rows
from unrectify.support.budget import Budget
from unrectify.support.sizes import batch_length

# A fold stops where errors have grown to this many times a node's own rounding. It is deep after
# so many nodes with unstable units, and stops sooner then, since smaller cells have more to gain.
_MAX_GROWTH, _MAX_DEEP_GROWTH, _DEEP = 1e8, 1e5, 12
_GOLDEN_STEP = 0.6180339887498949  # Its multiples spread most evenly over the unit interval.
_WORTH_DROPPING = 0.8  # Unused generators are dropped once less than this share is in use.


@dataclass(frozen=True, eq=False)
class System:
    """A folded network: ``switches`` rows and then the outputs.

    An incomplete system has no ``resolution``. ``is_magnified`` says that growing errors ended it.

    ``origins`` has (node, unit, rival, leader) for each switch row. A piecewise node's row is the
    unit's input less the breakpoint numbered ``rival``, and its leader is -1. A max's row is how
    far its input at the flat position ``rival`` beats that at ``leader``.
    """

    rows: Rows
    origins: np.ndarray
    resolution: Resolution | None
    is_magnified: bool = False

    @property
    def switches(self) -> int:
        return len(self.origins)

    @property
    def outputs(self) -> int:
        return len(self.rows.first) - self.switches


@dataclass(frozen=True)
class _Form:
    """A tensor on the cell.

    ``terms`` has a row for each coordinate, one for the constant, and one for each of the sorted
    ``generators``.
    """

    terms: Tensor
    generators: Tensor
    errors: CellErrors


@dataclass(frozen=True)
class FoldLimits:
    """Once it has ``min_rows``, a fold stops at ``max_rows`` or ``max_values`` in one tensor."""

    min_rows: int
    max_rows: int
    max_values: int
    budget: Budget


class _IncompleteError(Exception):
    """The fold has met a limit."""


def fold(
    net: Network,
    domain: Domain,
    corners: np.ndarray,
    with_outputs: bool,
    limits: FoldLimits,
    is_local: bool = False,
) -> System:
    """Fold a network on the cell with these corners, in unit coordinates.

    A fold that stops at a limit gives an incomplete system, whose switches still make true cuts.
    With ``is_local``, tolerances follow the inputs' sizes in this cell, which must be exact.
    """
    switches = Switches(as_tensor(corners, net.device))
    folder, inputs = _Folder(domain, switches, limits), as_tensor(domain.unit_forms(), net.device)
    none = torch.zeros(0, dtype=torch.int64, device=net.device)
    errors = CellErrors.of_input(net, domain, corners, is_local)
    try:
        end = forward(net, folder.rules(), _Form(net.shaped(inputs), none, errors))
    except _IncompleteError:
        return System(switches.packed(None), switches.origins, None, folder.is_magnified)
    figures = end.errors.tolerances, end.errors.sizes, *end.errors.values.aminmax(dim=0)
    own, terms, lower, upper = (figure.flatten().cpu().numpy() for figure in figures)
    resolution = Resolution(own, terms, lower, upper, folder.first_swamped)
    has_grown = folder.growth > _MAX_DEEP_GROWTH and switches.rows >= limits.min_rows
    if has_grown and resolution.is_blurred.any():  # Smaller cells may resolve the outputs.
        return System(switches.packed(None), switches.origins, None, is_magnified=True)
    # Where the sampled ranges are too small to excuse a tolerance, the maps give the true ones.
    outputs = slice(None if with_outputs or resolution.is_blurred.any() else 0)
    block = flat(end.terms)[:, outputs], end.generators, end.errors.tolerances[outputs]
    return System(switches.packed(block), switches.origins, resolution)


class _Folder:
    def __init__(self, domain: Domain, switches: Switches, limits: FoldLimits) -> None:
        self.switches, self.limits = switches, limits
        self.head = switches.corners.shape[1]
        self.negligible, self.is_magnified = tolerances.negligible_error(domain), False
        self.first_swamped: int | None = None
        self.growth = 0.0

    @property
    def is_deep(self) -> bool:
        return len(self.switches.blocks) > _DEEP

    def rules(self) -> Rules[_Form]:
        table = {ops.Linear: self._linear, ops.Piecewise: self._piecewise, ops.Max: self._max}
        return Rules("the fold", {k: functools.partial(self._watched, table[k]) for k in table})

    def _watched(self, rule: Any, op: ops.Operation, node: Node, *inputs: _Form) -> _Form:
        """Apply a rule, within the limits on time and on the growth of errors."""
        self.limits.budget.check()
        try:
            form = rule(op, node, *inputs)
        except FloatingPointError as error:
            raise unresolved(node.name, str(error)) from None
        if self.first_swamped is None and form.errors.is_swamped(self.negligible):
            self.first_swamped = node.index
        self.growth = max(self.growth, form.errors.growth)
        max_growth = _MAX_DEEP_GROWTH if self.is_deep else _MAX_GROWTH
        if form.errors.growth > max_growth and self.switches.rows >= self.limits.min_rows:
            self.is_magnified = True
            raise _IncompleteError
        return form

    def _require(self, generators: int, size: int) -> None:
        rows, limits = self.switches.rows, self.limits
        too_large = generators * size > limits.max_values and rows >= limits.min_rows
        if too_large or rows > limits.max_rows:
            raise _IncompleteError

    def _linear(self, op: ops.Linear, node: Node, *inputs: _Form) -> _Form:
        generators = inputs[0].generators
        if len(inputs) > 1:
            generators = torch.cat([form.generators for form in inputs]).unique()
        self._require(len(generators), node.size)
        terms = op.linear(*(self._aligned(form, generators) for form in inputs))
        if op.bias is not None:
            if terms.data_ptr() == inputs[0].terms.data_ptr():
                terms = terms.clone()
            terms[self.head - 1] += op.bias
        errors = tolerances.after_linear(op, node, [x.errors for x in inputs])
        return _Form(terms, generators, errors)

    def _aligned(self, form: _Form, generators: Tensor) -> Tensor:
        if len(form.generators) == len(generators):
            return form.terms
        terms = form.terms.new_zeros(self.head + len(generators), *form.terms.shape[1:])
        terms[: self.head] = form.terms[: self.head]
        terms[self.head + torch.searchsorted(generators, form.generators)] = form.terms[self.head :]
        return terms

    def _piecewise(self, op: ops.Piecewise, node: Node, form: _Form) -> _Form:
        """The lowest piece that a unit reaches, plus a ramp for each breakpoint above it."""
        terms, x = flat(form.terms), form.errors
        breaks, slopes, offsets = op.tables(node.shape)
        jumps = slopes.diff(dim=0)
        tolerance = x.tolerances + TOLERANCE * breaks.abs()
        lower, upper = self.switches.bounds(terms, form.generators, breaks, tolerance)
        reaches, falls_short = upper - breaks > tolerance, lower - breaks < -tolerance
        is_past = reaches & ~falls_short
        piece = is_past.sum(0, keepdim=True)
        crosses = reaches & falls_short & (jumps != 0)
        which, unit = crosses.nonzero().T
        order = self._shuffled(len(unit))
        which, unit = which[order], unit[order]

        at = breaks[which, unit]
        rows = terms[:, unit]
        rows[self.head - 1] -= at
        block = rows, form.generators, tolerance[which, unit]
        bounds = lower[unit] - at, upper[unit] - at
        new = self.switches.add(block, bounds, (node.index, unit, which, -1))

        slope = slopes.gather(0, piece)[0]
        result, generators = self._extended(form, node.size, new, bool(slope.any()))
        kept = len(result) - len(new)
        torch.mul(terms[:kept], slope, out=result[:kept])
        result[self.head - 1] += offsets.gather(0, piece)[0]
        result[kept + torch.arange(len(new)), unit] = jumps[which, unit]
        oversteps = torch.where(is_past, breaks - lower, upper - breaks)
        errors = tolerances.after_piecewise(op, node, x, piece, crosses, oversteps, self.is_deep)
        return self._finished(node, result, generators, errors)

    def _max(self, op: ops.Max, node: Node, form: _Form) -> _Form:
        """A leading candidate, plus the max of zero and how far its rivals exceed it."""
        terms, candidates = flat(form.terms), op.candidates
        lower, upper = self.switches.bounds(terms, form.generators)
        if op.sign < 0:
            lower, upper = -upper, -lower
        own = form.errors.tolerances
        leader = candidates.gather(0, (lower + upper)[candidates].argmax(0, keepdim=True))[0]
        excess = (upper[candidates] - lower[leader]).masked_fill(candidates == leader, -torch.inf)
        contends = excess > torch.maximum(own[candidates], own[leader])
        which, unit = contends.nonzero().T
        pairs = (unit * terms.shape[1] + candidates[which, unit]).unique()
        unit, rival = pairs // terms.shape[1], pairs % terms.shape[1]
        tolerance = torch.maximum(own[rival], own[leader[unit]])

        def gaps(part: Tensor) -> Tensor:
            return op.sign * (terms[:, rival[part]] - terms[:, leader[unit[part]]])

        low, high = tolerance.new_empty(2, len(unit))
        for part in torch.arange(len(unit)).split(batch_length(len(terms))):
            limits = torch.zeros_like(low[part])[None], tolerance[part][None]
            low[part], high[part] = self.switches.bounds(gaps(part), form.generators, *limits)
        (wins,) = (high > tolerance).nonzero().T
        windows, group = unit[wins].unique(return_inverse=True)
        order = self._shuffled(len(windows))
        rank = torch.full_like(windows, len(windows))
        rank[order] = torch.arange(len(order), device=order.device)
        rank, by_rank = rank[group].sort(stable=True)
        wins, rank = wins[by_rank][rank < len(order)], rank[rank < len(order)]
        block = gaps(wins), form.generators, tolerance[wins]
        origins = node.index, unit[wins], rival[wins], leader[unit[wins]]
        new = self.switches.add(block, (low[wins], high[wins]), origins, group=rank)

        result, generators = self._extended(form, node.size, new, True)
        torch.gather(terms, 1, leader.expand(len(terms), -1), out=result[: len(terms)])
        result[len(terms) + torch.arange(len(new)), windows[order]] = float(op.sign)
        drifted = excess + form.errors.drift(candidates, leader)
        oversteps = drifted.masked_fill(contends, 0).amax(0)
        rivals = torch.minimum(high + form.errors.drift(rival, leader[unit]), tolerance)
        oversteps = oversteps.scatter_reduce(0, unit, rivals, "amax")
        errors = tolerances.after_max(node, form.errors, leader, windows, oversteps)
        return self._finished(node, result, generators, errors)

    def _shuffled(self, count: int) -> Tensor:
        """A fixed scrambled order, cut short just past the limit on rows.

        Neighbouring units often have nearly the same boundary, and would cut off slivers in turn.
        """
        scrambled = (torch.arange(count, dtype=torch.float64) * _GOLDEN_STEP + 0.5).frac()
        allowed = self.limits.max_rows - self.switches.rows + 1
        return scrambled.argsort()[:allowed].to(self.switches.corners.device)

    def _extended(self, form: _Form, size: int, new: Tensor, passes: bool) -> tuple[Tensor, Tensor]:
        """Space for a node's terms: its input's generators if any ``passes``, then new ones."""
        generators = torch.cat([form.generators, new]) if passes else new
        self._require(len(generators), size)
        result = form.terms.new_empty(self.head + len(generators), size)
        result[len(result) - len(new) :] = 0
        return result, generators

    def _finished(self, node: Node, terms: Tensor, generators: Tensor, errors: CellErrors) -> _Form:
        """Drop the generators that no longer matter, where they are many."""
        if len(generators):
            matters = terms[self.head :].any(1)
            if matters.sum() < _WORTH_DROPPING * len(matters):
                terms = torch.cat([terms[: self.head], terms[self.head :][matters]])
                generators = generators[matters]
        return _Form(terms.reshape(-1, *node.shape), generators, errors)
