"""The fold: a network on a cell becomes a triangular system of the switches that can flip there.

Affine forms go through the DAG in place of numbers. Each tensor is a combination of the cell's
coordinates, the constant 1, and *generators*: the values of the switches found so far. A unit whose
bounds show that it stays on one piece disappears. Loose bounds only add switches that never flip.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unrectify.graph import ops, rounding
from unrectify.graph.arrays import as_tensor
from unrectify.graph.domains import Domain
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import flat
from unrectify.regions.switches import Switches, System
from unrectify.support.deadline import Deadline

_CHUNK_VALUES = 1 << 22


@dataclass(frozen=True)
class _Form:
    """A tensor on the cell.

    ``terms`` has a row for each coordinate, one for the constant, and one for each of the sorted
    ``generators``. ``squares`` holds the squared rounding scales.
    """

    terms: Tensor
    generators: Tensor
    squares: Tensor


@dataclass(frozen=True)
class FoldLimits:
    """Once it has ``min_rows``, a fold stops at ``max_rows`` or ``max_values`` in one tensor."""

    min_rows: int
    max_rows: int
    max_values: int
    deadline: Deadline


class _TooLargeError(Exception):
    pass


def unit_forms(domain: Domain) -> np.ndarray:
    """The inputs as affine forms of the unit coordinates: a row for each, then the constant."""
    return np.vstack([domain.half[:, None] * domain.directions, domain.centre])


def fold(
    net: Network,
    domain: Domain,
    corners: np.ndarray,
    with_outputs: bool,
    limits: FoldLimits,
) -> System:
    """Fold a network on the cell with these corners, in unit coordinates.

    A fold that stops at a limit gives an incomplete system, whose switches still make true cuts.
    """
    folder = _Folder(net, Switches(as_tensor(corners, net.device)), limits)
    terms = as_tensor(unit_forms(domain), net.device)
    squares = as_tensor(domain.extent, net.device).square()[None]
    none = torch.zeros(0, dtype=torch.int64, device=net.device)
    try:
        end = net.walk(_Form(net.shaped(terms), none, net.shaped(squares)), folder.step)
    except _TooLargeError:
        return folder.switches.system(None)
    outputs = slice(None if with_outputs else 0)
    tolerances = rounding.TOLERANCE * end.squares.flatten().sqrt()
    return folder.switches.system(
        (flat(end.terms)[:, outputs], end.generators, tolerances[outputs])
    )


class _Folder:
    def __init__(self, net: Network, switches: Switches, limits: FoldLimits) -> None:
        self.switches, self.limits = switches, limits
        self.head = switches.corners.shape[1]
        self.depths = rounding.switch_depths(net)

    def step(self, node: Node, inputs: list[_Form]) -> _Form:
        self.limits.deadline.check()
        if isinstance(node.op, ops.Linear):
            return self._linear(node, node.op, inputs)
        if isinstance(node.op, ops.Max):
            return self._max(node, node.op, inputs[0])
        assert isinstance(node.op, ops.Piecewise)
        return self._piecewise(node, node.op, inputs[0])

    def _require(self, generators: int, size: int) -> None:
        rows, limits = self.switches.rows, self.limits
        too_large = generators * size > limits.max_values and rows >= limits.min_rows
        if too_large or rows > limits.max_rows:
            raise _TooLargeError

    def _linear(self, node: Node, op: ops.Linear, inputs: list[_Form]) -> _Form:
        generators = inputs[0].generators
        if len(inputs) > 1:
            generators = torch.cat([form.generators for form in inputs]).unique()
        self._require(len(generators), node.size)
        terms = op.linear(*(self._aligned(form, generators) for form in inputs))
        if op.bias is not None:
            if terms.data_ptr() == inputs[0].terms.data_ptr():
                terms = terms.clone()
            terms[self.head - 1] += op.bias
        return _Form(terms, generators, rounding.linear_scale(op, [x.squares for x in inputs]))

    def _aligned(self, form: _Form, generators: Tensor) -> Tensor:
        if len(form.generators) == len(generators):
            return form.terms
        terms = form.terms.new_zeros(self.head + len(generators), *form.terms.shape[1:])
        terms[: self.head] = form.terms[: self.head]
        terms[self.head + torch.searchsorted(generators, form.generators)] = form.terms[self.head :]
        return terms

    def _piecewise(self, node: Node, op: ops.Piecewise, form: _Form) -> _Form:
        """The lowest piece that a unit reaches, plus a ramp for each breakpoint above it."""
        terms, squares = flat(form.terms), form.squares.flatten()
        breaks, slopes, offsets = op.tables(node.shape)
        jumps = slopes.diff(dim=0)
        tolerance = rounding.TOLERANCE * (squares + breaks.square()).sqrt()
        lower, upper = self.switches.bounds(terms, form.generators, breaks, tolerance)
        reaches, falls_short = upper - breaks > tolerance, lower - breaks < -tolerance
        piece = (reaches & ~falls_short).sum(0, keepdim=True)
        flips = reaches & falls_short & (jumps != 0)
        which, unit = flips.nonzero().T
        order = self._shuffled(len(unit))
        which, unit = which[order], unit[order]

        at = breaks[which, unit]
        rows = terms[:, unit]
        rows[self.head - 1] -= at
        ranges = lower[unit] - at, upper[unit] - at
        new = self.switches.add(rows, form.generators, tolerance[which, unit], *ranges)

        slope = slopes.gather(0, piece)[0]
        gain = rounding.unknown_gain(node, slopes, self.depths[node.index])
        gain = torch.where(flips.any(0), gain, slope.square())
        result, generators = self._extended(form, node.size, new, bool(slope.any()))
        kept = len(result) - len(new)
        torch.mul(terms[:kept], slope, out=result[:kept])
        offset = offsets.gather(0, piece)[0]
        result[self.head - 1] += offset
        result[kept + torch.arange(len(new)), unit] = jumps[which, unit]
        return self._finished(node, result, generators, squares * gain + offset.square())

    def _max(self, node: Node, op: ops.Max, form: _Form) -> _Form:
        """A leading candidate, plus the max of zero and how far its rivals exceed it."""
        terms, candidates = flat(form.terms), op.candidates
        lower, upper = self.switches.bounds(terms, form.generators)
        if op.sign < 0:
            lower, upper = -upper, -lower
        squares = form.squares.flatten()[candidates].amax(0)
        tolerance = rounding.TOLERANCE * squares.sqrt()
        leader = candidates.gather(0, (lower + upper)[candidates].argmax(0, keepdim=True))[0]
        contends = (upper[candidates] - lower[leader] > tolerance) & (candidates != leader)
        which, unit = contends.nonzero().T
        pairs = (unit * terms.shape[1] + candidates[which, unit]).unique()
        unit, rival = pairs // terms.shape[1], pairs % terms.shape[1]

        def gaps(part: Tensor) -> Tensor:
            return op.sign * (terms[:, rival[part]] - terms[:, leader[unit[part]]])

        low, high = tolerance.new_empty(2, len(unit))
        for part in torch.arange(len(unit)).split(max(1, _CHUNK_VALUES // len(terms))):
            limits = torch.zeros_like(low[part])[None], tolerance[unit[part]][None]
            low[part], high[part] = self.switches.bounds(gaps(part), form.generators, *limits)
        (wins,) = (high > tolerance[unit]).nonzero().T
        windows, group = unit[wins].unique(return_inverse=True)
        order = self._shuffled(len(windows))
        rank = torch.full_like(windows, len(windows))
        rank[order] = torch.arange(len(order), device=order.device)
        rank, by_rank = rank[group].sort(stable=True)
        wins, rank = wins[by_rank][rank < len(order)], rank[rank < len(order)]
        rows = gaps(wins), form.generators, tolerance[unit[wins]], low[wins], high[wins]
        new = self.switches.add(*rows, group=rank)

        result, generators = self._extended(form, node.size, new, True)
        torch.gather(terms, 1, leader.expand(len(terms), -1), out=result[: len(terms)])
        result[len(terms) + torch.arange(len(new)), windows[order]] = float(op.sign)
        return self._finished(node, result, generators, squares)

    def _shuffled(self, count: int) -> Tensor:
        """A fixed scrambled order, cut short just past the limit on rows.

        Neighbouring units often have nearly the same boundary, and would cut off slivers in turn.
        """
        scrambled = (torch.arange(count, dtype=torch.float64) * 0.6180339887498949 + 0.5).frac()
        room = self.limits.max_rows - self.switches.rows + 1
        return scrambled.argsort()[:room].to(self.switches.corners.device)

    def _extended(self, form: _Form, size: int, new: Tensor, passes: bool) -> tuple[Tensor, Tensor]:
        """Room for a node's terms: its input's generators if any ``passes``, then the new ones."""
        generators = torch.cat([form.generators, new]) if passes else new
        self._require(len(generators), size)
        result = form.terms.new_empty(self.head + len(generators), size)
        result[len(result) - len(new) :] = 0
        return result, generators

    def _finished(self, node: Node, terms: Tensor, generators: Tensor, squares: Tensor) -> _Form:
        """Drop the generators that no longer matter, where they are many."""
        if len(generators):
            matters = terms[self.head :].any(1)
            if matters.sum() < 0.8 * len(matters):
                terms = torch.cat([terms[: self.head], terms[self.head :][matters]])
                generators = generators[matters]
        return _Form(terms.reshape(-1, *node.shape), generators, squares.reshape(1, *node.shape))
