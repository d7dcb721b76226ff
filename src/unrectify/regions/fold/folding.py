"""The fold: a network on a cell becomes a triangular system of the units that are unstable there.

Affine forms go through the DAG in place of numbers. Each tensor is a combination of the cell's
coordinates, the constant 1, and *generators*: the values of the switches found so far. A unit whose
bounds show that it stays on one piece disappears. Loose bounds only add rows that never cut.
A generator starts at one unit, so its coefficients are kept as a patch around that unit.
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
from unrectify.propagation.patches.layout import Layout
from unrectify.propagation.patches.linear import picked, pushed
from unrectify.propagation.patches.patches import Patches
from unrectify.propagation.walkers import Rules, forward
from unrectify.propagation.zeros import TOLERANCE
from unrectify.regions.enumeration.checking import Resolution, unresolved
from unrectify.regions.fold import tolerances
from unrectify.regions.fold.columns import Selection
from unrectify.regions.fold.generators import Block, Switches
from unrectify.regions.fold.tolerances import CellErrors
from unrectify.regions.kernels.system import Rows
from unrectify.support.budget import Budget

# A fold stops where errors have grown to this many times a node's own rounding. It is deep after
# so many nodes with unstable units, and stops sooner then, since smaller cells have more to gain.
_MAX_GROWTH, _MAX_DEEP_GROWTH, _DEEP = 1e8, 1e5, 12
_MAX_COEFFICIENTS = 1 << 23  # Each thread of the search holds a copy of the system.
_GOLDEN_STEP = 0.6180339887498949  # Its multiples spread most evenly over the unit interval.


@dataclass(frozen=True, eq=False)
class System:
    """A folded network: ``switches`` rows and then the outputs.

    An incomplete system has no ``resolution``. ``is_magnified`` says that growing errors ended it.

    ``origins`` has (node, unit, rival, leader) for each switch row. A piecewise node's row is the
    unit's input less the breakpoint numbered ``rival``, and its leader is -1. A max's row is how
    far its input at the flat position ``rival`` beats that at ``leader``. A system that the
    search has refolded has no origins.
    """

    rows: Rows
    switches: int
    origins: np.ndarray | None
    resolution: Resolution | None
    is_magnified: bool = False

    @property
    def outputs(self) -> int:
        return len(self.rows.first) - self.switches


@dataclass(frozen=True)
class _Form:
    """A tensor on the cell. ``head`` has a row for each coordinate, and one for the constant."""

    head: Tensor
    patches: Patches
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
    switches = Switches(as_tensor(corners, net.device), limits.budget)
    folder, inputs = _Folder(domain, switches, limits), as_tensor(domain.unit_forms(), net.device)
    none = Patches.none(Layout.dense(net.input_size), net.device)
    errors = CellErrors.of_input(net, domain, corners, is_local)
    try:
        end = forward(net, folder.rules(), _Form(net.shaped(inputs), none, errors))
    except _IncompleteError:
        return folder.system(None, None)
    figures = end.errors.tolerances, end.errors.sizes, *end.errors.values.aminmax(dim=0)
    own, terms, lower, upper = (figure.flatten().cpu().numpy() for figure in figures)
    resolution = Resolution(own, terms, lower, upper, folder.first_swamped)
    has_grown = folder.growth > _MAX_DEEP_GROWTH and switches.rows >= limits.min_rows
    if has_grown and resolution.is_blurred.any():  # Smaller cells may resolve the outputs.
        folder.is_magnified = True
        return folder.system(None, None)
    # Where the sampled ranges are too small to excuse a tolerance, the maps give the true ones.
    count = net.output_size if with_outputs or resolution.is_blurred.any() else 0
    outputs = Selection(flat(end.head), end.patches, torch.arange(count, device=net.device))
    block = switches.block(outputs, end.errors.tolerances[:count])
    return folder.system(block, resolution)


class _Folder:
    def __init__(self, domain: Domain, switches: Switches, limits: FoldLimits) -> None:
        self.switches, self.limits = switches, limits
        self.negligible, self.is_magnified = tolerances.negligible_error(domain), False
        self.first_swamped: int | None = None
        self.growth = 0.0

    @property
    def is_deep(self) -> bool:
        return len(self.switches.blocks) > _DEEP

    def system(self, outputs: Block | None, resolution: Resolution | None) -> System:
        rows, origins = self.switches.packed(outputs), self.switches.origins
        return System(rows, len(origins), origins, resolution, self.is_magnified)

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

    def _reserve(self, values: int) -> None:
        """Stop at the limits on memory, rows and time, before a step that stores so many values."""
        self.switches.check()
        rows, limits = self.switches.rows, self.limits
        is_large = values > limits.max_values or self.switches.coefficients > _MAX_COEFFICIENTS
        if (is_large and rows >= limits.min_rows) or rows > limits.max_rows:
            raise _IncompleteError

    def _linear(self, op: ops.Linear, node: Node, *inputs: _Form) -> _Form:
        sources = [x.head.shape[1:] for x in inputs]
        patches = pushed(op, [x.patches for x in inputs], sources, node.shape, self._reserve)
        head = op.linear(*(x.head for x in inputs))
        if op.bias is not None:
            head = torch.cat([head[:-1], head[-1:] + op.bias])
        return _Form(head, patches, tolerances.after_linear(op, node, [x.errors for x in inputs]))

    def _piecewise(self, op: ops.Piecewise, node: Node, form: _Form) -> _Form:
        """The lowest piece that a unit reaches, plus a ramp for each breakpoint above it."""
        head, patches, x = flat(form.head), form.patches, form.errors
        breaks, slopes, offsets = op.tables(node.shape)
        jumps = slopes.diff(dim=0)
        tolerance = x.tolerances + TOLERANCE * breaks.abs()
        lower, upper = self.switches.bounds(head, patches)
        if len(patches):
            crosses = (upper - breaks > tolerance) & (lower - breaks < -tolerance)
            (unit,) = crosses.any(0).nonzero().T
            self.switches.tighten(Selection(head, patches, unit), lower, upper)
        reaches, falls_short = upper - breaks > tolerance, lower - breaks < -tolerance
        is_past = reaches & ~falls_short
        piece = is_past.sum(0, keepdim=True)
        crosses = reaches & falls_short & (jumps != 0)
        which, unit = crosses.nonzero().T
        order = self._ordered(patches.layout, unit)
        which, unit = which[order], unit[order]

        at = breaks[which, unit]
        rows = Selection(head, patches, unit, levels=at)
        block = self.switches.block(rows, tolerance[which, unit])
        bounds = lower[unit] - at, upper[unit] - at
        new = self.switches.add(block, bounds, (node.index, unit, which, -1))

        self._reserve((len(patches) + len(new)) * patches.layout.channels)
        slope = slopes.gather(0, piece)[0]
        head, patches = head * slope, patches.extended(slope, new, unit, jumps[which, unit])
        head[-1] += offsets.gather(0, piece)[0]
        oversteps = torch.where(is_past, breaks - lower, upper - breaks)
        errors = tolerances.after_piecewise(op, node, x, piece, crosses, oversteps, self.is_deep)
        return _Form(head.reshape(-1, *node.shape), patches, errors)

    def _max(self, op: ops.Max, node: Node, form: _Form) -> _Form:
        """A leading candidate, plus the max of zero and how far its rivals exceed it."""
        head, candidates = flat(form.head), op.candidates
        lower, upper = self.switches.bounds(head, form.patches)
        if op.sign < 0:
            lower, upper = -upper, -lower
        own, size = form.errors.tolerances, head.shape[1]
        leader = candidates.gather(0, (lower + upper)[candidates].argmax(0, keepdim=True))[0]
        excess = (upper[candidates] - lower[leader]).masked_fill(candidates == leader, -torch.inf)
        contends = excess > torch.maximum(own[candidates], own[leader])
        which, unit = contends.nonzero().T
        pairs = (unit * size + candidates[which, unit]).unique()
        unit, rival = pairs // size, pairs % size
        tolerance = torch.maximum(own[rival], own[leader[unit]])

        def gaps(part: Tensor | slice) -> Selection:
            sides = rival[part], leader[unit[part]]
            return Selection(head, form.patches, *sides[:: op.sign])

        low, high = self.switches.bounds_near_zero(gaps(slice(None)), tolerance)
        (wins,) = (high > tolerance).nonzero().T
        windows, group = unit[wins].unique(return_inverse=True)
        order = self._ordered(form.patches.layout, candidates[0, windows])
        rank = torch.full_like(windows, len(windows))
        rank[order] = torch.arange(len(order), device=order.device)
        rank, by_rank = rank[group].sort(stable=True)
        wins, rank = wins[by_rank][rank < len(order)], rank[rank < len(order)]
        block = self.switches.block(gaps(wins), tolerance[wins])
        origins = node.index, unit[wins], rival[wins], leader[unit[wins]]
        new = self.switches.add(block, (low[wins], high[wins]), origins, group=rank)

        self._reserve(0)
        patches = picked(form.patches, leader.reshape(node.shape), self._reserve, op.index[0])
        self._reserve((len(patches) + len(new)) * patches.layout.channels)
        patches = patches.extended(None, new, windows[order], head.new_full((1,), op.sign))
        drifted = excess + form.errors.drift(candidates, leader)
        oversteps = drifted.masked_fill(contends, 0).amax(0)
        rivals = torch.minimum(high + form.errors.drift(rival, leader[unit]), tolerance)
        oversteps = oversteps.scatter_reduce(0, unit, rivals, "amax")
        errors = tolerances.after_max(node, form.errors, leader, windows, oversteps)
        return _Form(head[:, leader].reshape(-1, *node.shape), patches, errors)

    def _ordered(self, layout: Layout, units: Tensor) -> Tensor:
        """An order for switches at these units, cut short just past the limit on rows.

        They go site by site, so that each later row reads a short run of them. Within a site they
        are scrambled: neighbours often have nearly the same boundary, and would cut off slivers.
        """
        scrambled = (torch.arange(len(units), dtype=torch.float64) * _GOLDEN_STEP + 0.5).frac()
        allowed = self.limits.max_rows - self.switches.rows + 1
        order = scrambled.argsort()[:allowed].to(units.device)
        return order[layout.by_site(units[order])]
