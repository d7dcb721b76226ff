"""The three ways to bound a block: the nodes between two through which every path passes."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.network import Node
from unrectify.graph.ops import Shape
from unrectify.graph.ops.affine import Weighted
from unrectify.training.bounding.norms import Norms
from unrectify.training.bounding.recursion import Ellipsoid, LinearMap, Slopes
from unrectify.training.bounding.spectra import normalised


class Reach(NamedTuple):
    """A change of norm 1 moves a block's end within exp(log) times the ellipsoid ``matrix``.

    Without a matrix, that is the unit ball.
    """

    log: Tensor
    matrix: Tensor | None = None


class AlongArcs:
    """Norms multiply along a chain, add at a sum, and add in squares at a concatenation."""

    count = 0

    def __init__(self, norms: Norms, start: int, end: int) -> None:
        self.norms, self.start, self.end = norms, start, end
        net, chains = norms.template, dict[int, list[int]]()
        for node in net.nodes[start + 1 : end + 1]:
            source = node.inputs[0]
            goes_on = source in chains and len(net.consumers[source]) == 1
            goes_on &= not any(isinstance(n.op, ops.Join) for n in (node, net.nodes[source]))
            chains[node.index] = [*(chains.pop(source) if goes_on else ()), node.index]
        self.chains = list(chains.values())

    def __call__(self, nodes: Sequence[Node], multipliers: Tensor) -> Reach:
        logs = {self.start: self.norms.like.new_zeros(())}
        for chain in self.chains:
            first = nodes[chain[0]]
            if isinstance(first.op, ops.Join):
                power = 2 if isinstance(first.op, ops.Concat) else 1
                entering = torch.stack([logs[source] for source in first.inputs])
                logs[first.index] = (power * entering).logsumexp(0) / power
            else:
                own = self.norms.log_bound([nodes[index] for index in chain])
                logs[chain[-1]] = logs[first.inputs[0]] + own
        return Reach(logs[self.end])


class ByUnit:
    """The ellipsoid recursion, with a multiplier for each unit.

    If only the dense layers ``entries`` read the start, it may be of any width. ``trained`` are the
    nodes whose constants change.
    """

    def __init__(
        self, norms: Norms, start: int, end: int, trained: set[int], entries: Sequence[int] = ()
    ) -> None:
        self.norms, self.start, self.entries = norms, start, entries
        self.names, self.steps = {start: start}, []
        for node in norms.template.nodes[start + 1 : end + 1]:
            is_alias = isinstance(node.op, ops.Reshape)
            self.names[node.index] = self.names[node.inputs[0]] if is_alias else node.index
            if not is_alias and node.index not in entries:
                self.steps.append(node)
        self.end = self.names[end]
        self.last_use = {self.names[s]: node.index for node in self.steps for s in node.inputs}
        self.fixed_slopes: dict[int, Slopes] = {}
        self.places, self.count = {}, 0
        for node in self.steps:
            if isinstance(node.op, ops.Linear):
                continue
            units = 0
            if isinstance(node.op, ops.Piecewise | ops.Pointwise):
                slopes = self._slopes(node)
                if node.index not in trained:
                    self.fixed_slopes[node.index] = slopes = _simplified(slopes, norms.like)
                units = self._rows(node) if slopes.units is None else len(slopes.units)
            self.places[node.index] = slice(self.count, self.count + 1 + units)
            self.count += 1 + units

    def _rows(self, node: Node) -> int:
        return node.size

    def _slope_ends(self, node: Node) -> tuple[Tensor, Tensor]:
        if isinstance(node.op, ops.Piecewise):
            ends = node.op.slopes.amin(0), node.op.slopes.amax(0)
        else:
            assert isinstance(node.op, ops.Pointwise)
            far = torch.full((1,), math.inf, dtype=torch.float64)
            ends = node.op.slope_range(-far, far)
        least, most = (end.expand(node.shape or (1,)).flatten() for end in ends)
        return least, most

    def _slopes(self, node: Node) -> Slopes:
        least, most = self._slope_ends(node)
        return Slopes(least, most - least)

    def _first(self, nodes: Sequence[Node]) -> Ellipsoid:
        if self.entries:
            return Ellipsoid.after({i: nodes[i].op.constants()["weight"] for i in self.entries})
        return self._unit_ball(self.norms.like.new_ones(1, nodes[self.start].size))

    def _unit_ball(self, ones: Tensor) -> Ellipsoid:
        sizes, logs = {self.start: ones.shape[1]}, {self.start: self.norms.like.new_zeros(())}
        return Ellipsoid(torch.diag_embed(ones), sizes, logs)

    def _linear(self, node: Node, op: ops.Linear) -> LinearMap:
        if isinstance(op, ops.Dense) and node.size == len(op.weight):
            return _product_with(op.weight[None])
        shapes = [self.norms.template.nodes[source].shape for source in node.inputs]

        def push(op: ops.Linear, blocks: Sequence[Tensor]) -> Tensor:
            rows = [block.reshape(-1, *shape) for block, shape in zip(blocks, shapes)]
            return op.linear(*rows).reshape(1, -1, node.size)

        def magnitudes(blocks: Sequence[Tensor]) -> Tensor:
            return push(op.map_weights(torch.abs), blocks)

        return LinearMap(functools.partial(push, op), magnitudes if op.terms else None)

    def __call__(self, nodes: Sequence[Node], multipliers: Tensor) -> Reach:
        ellipsoid = self._first(nodes)
        for node in (nodes[step.index] for step in self.steps):
            op, sources = node.op, [self.names[source] for source in node.inputs]
            keep = {t for t in ellipsoid.sizes if self.last_use.get(t, -1) > node.index}
            if isinstance(op, Weighted):
                unit, log_size = normalised(op)
                step = dataclasses.replace(self._linear(node, unit), log_size=log_size)
                ellipsoid.linear(step, sources, node.index, keep)
            elif isinstance(op, ops.Linear):
                ellipsoid.linear(self._linear(node, op), sources, node.index, keep)
            elif isinstance(op, ops.Piecewise | ops.Pointwise):
                slopes = self.fixed_slopes.get(node.index) or self._slopes(node)
                own = multipliers[self.places[node.index]]
                ellipsoid.slopes(slopes, own, sources[0], node.index, keep)
            else:
                log, own = math.log(self.norms.fixed(node)), multipliers[self.places[node.index]]
                ellipsoid.ball(log, node.size, own, sources[0], node.index, keep)
        return Reach(ellipsoid.logs[self.end], ellipsoid.among([self.end]))


class ByFrequency(ByUnit):
    """A multiplier for each channel, so that the recursion splits by frequency on a ``torus``.

    Outside the image an activation is given the slope 0, which makes the next zero padding.
    """

    def __init__(
        self, norms: Norms, start: int, end: int, trained: set[int], torus: Shape, phases: int
    ) -> None:
        self.torus, self.axis, self.phases = torus, -len(torus) - 1, phases
        super().__init__(norms, start, end, trained)

    def _rows(self, node: Node) -> int:
        return node.shape[self.axis]

    def _slope_ends(self, node: Node) -> tuple[Tensor, Tensor]:
        least, most = (end.reshape(self._rows(node), -1) for end in super()._slope_ends(node))
        return least.amin(1).clamp(max=0), most.amax(1).clamp(min=0)

    def _first(self, nodes: Sequence[Node]) -> Ellipsoid:
        count = math.prod(self.torus[:-1]) * (self.torus[-1] // 2 + 1)
        ones = self.norms.like.new_ones(count, self._rows(nodes[self.start]) * self.phases)
        return self._unit_ball(torch.complex(ones, 0 * ones))

    def _linear(self, node: Node, op: ops.Linear) -> LinearMap:
        if isinstance(op, ops.Conv):
            groups = self.norms.symbols(dataclasses.replace(node, op=op), self.torus)
            own = torch.eye(op.groups, device=groups.device)[:, None, :, None]
            matrix = (groups[:, :, :, None] * own).reshape(len(groups), len(op.weight), -1)
            return _product_with(matrix)
        if isinstance(op, ops.Scale):
            weight = op.weight.expand(node.shape).reshape(self._rows(node), -1)[:, 0]
            return LinearMap(lambda x: x[0] * weight)
        if isinstance(op, ops.Concat):
            return LinearMap(lambda x: torch.cat(list(x), -1))
        return LinearMap(lambda x: op.linear(*x), lambda x: op.linear(*x))


def _product_with(matrices: Tensor) -> LinearMap:
    adjoint = matrices.mH
    return LinearMap(lambda x: x[0].bmm(adjoint), lambda x: x[0].bmm(adjoint.abs()))


def _simplified(slopes: Slopes, like: Tensor) -> Slopes:
    """Slopes that never change need no multiplier where the function is linear."""
    assert slopes.least is not None and slopes.width is not None
    if not slopes.least.any() and (slopes.width == 1).all():
        return Slopes()
    units = slopes.width.nonzero()[:, 0]
    if not len(units):
        return Slopes(slopes.least.to(like), slopes.width.to(like))
    least, width = slopes.least.to(like), slopes.width[units].to(like)
    is_even = (-2 * slopes.least[units]).equal(slopes.width[units])
    return Slopes(least, width, None if slopes.width.all() else units.to(like.device), is_even)
