"""An estimate of the number of regions, from a random sample of the search's own tree.

The search is run breadth first, and wherever a level has too many cells, only some are kept, with
weights that make up for the rest. The total weight at the end has the true count as its mean, and
is that count if no cell had to go. Chances that follow the expected regions of each cell keep its
variance small.

A large network cannot be evaluated on every cell. It is then evaluated on a few larger ones, the
groups, with each unit held in the state that it has at the group's centre. Boundaries of later
nodes thus run straight through a group, and keep their density.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unrectify.domains.domain import Domain
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import flat
from unrectify.propagation.patterns import frozen_rules, switching_nodes
from unrectify.propagation.walkers import Rules, forward
from unrectify.propagation.zeros import TOLERANCE, summed_magnitudes
from unrectify.regions.enumeration.checking import unresolved
from unrectify.regions.estimation.chords import Crossings, regions_in_boxes
from unrectify.regions.estimation.kernels import Switches
from unrectify.regions.estimation.sample import Sample
from unrectify.regions.estimation.switches import crossing_switches
from unrectify.support.budget import Budget
from unrectify.support.sizes import STORED_VALUES, batch_length

_MOST_CELLS, _MOST_VERTICES = 4096, 1 << 15  # A cell has about 2^d vertices.
_ENOUGH_CELLS = 1024
_TENSOR_VALUES = STORED_VALUES // 8  # A node holds several tensors at once.
_WORK = 4e9  # The multiply-adds that evaluating the network on all groups may take.
# Groups are made smaller until so many boundaries cross each, and only this share of the units'.
_GROUP_CROSSINGS, _GROUP_SHARE = 1024, 1 / 32
_BLIND_SHARE = 0.2  # This share of the draws ignores the expected regions, which may be wrong.
_LEAST_CROWDING = 0.2  # No group is taken to have less than this share of the usual boundaries.


def probed_count(net: Network, domain: Domain, budget: Budget, seed: int = 0) -> float:
    """The estimate for a piecewise-linear network."""
    probe = _Probe(net, domain, budget, seed)
    terms = net.shaped(as_tensor(domain.unit_forms(), net.device))
    table: dict[Any, Any] = {ops.Linear: probe.linear, ops.Switching: probe.switching}
    forward(net, Rules("the estimate", table), _Forms(terms, terms.abs().sum(0, keepdim=True), 0))
    return float(probe.sample.weights.sum())


@dataclass(frozen=True)
class _Forms:
    """A tensor on the groups as they were after ``age`` switching nodes.

    ``terms`` has a row for each coefficient of each group. ``sizes`` is one row, with the summed
    magnitudes of the terms that were added up since the last switching node.
    """

    terms: Tensor
    sizes: Tensor
    age: int


class _Probe:
    """``groups`` is the last sample that was small enough to evaluate the network on.

    For each switching node so far, ``history`` has the earlier group that each one came from.
    """

    def __init__(self, net: Network, domain: Domain, budget: Budget, seed: int) -> None:
        self.crossings, self.budget = Crossings.of(net, domain, budget).counts, budget
        self.sample = self.groups = Sample.of_domain(domain.first_cell)
        self.history: list[np.ndarray] = []
        self.random = np.random.default_rng(seed)
        self.width = domain.dimension + 1
        self.most_cells = min(_MOST_CELLS, _MOST_VERTICES >> domain.dimension)
        by_memory = batch_length(self.width * max(node.size for node in net.nodes), _TENSOR_VALUES)
        by_time = batch_length(self.width * net.cost, int(_WORK))
        self.most_groups = min(self.most_cells, by_memory, by_time)
        if self.most_groups >= _ENOUGH_CELLS:  # Then no cell need share its forms.
            self.most_cells = self.most_groups
        units = sum(node.size for node in switching_nodes(net))
        self.group_crossings = min(_GROUP_CROSSINGS, _GROUP_SHARE * units)

    def linear(self, op: ops.Linear, node: Node, *inputs: _Forms) -> _Forms:
        terms = op.linear(*map(self._current, inputs))
        if op.bias is not None:
            terms = terms + self._constant(terms).reshape(-1, *[1] * len(node.shape)) * op.bias
        sizes = summed_magnitudes(op, given := [x.sizes for x in inputs])
        return _Forms(terms, op.linear(*given) if sizes is None else sizes, len(self.history))

    def switching(self, op: ops.Switching, node: Node, x: _Forms) -> _Forms:
        self.budget.check()
        forms, tolerances = self._by_group(self._current(x)), TOLERANCE * x.sizes.flatten()
        values = self._at(self.groups.centres, forms)
        swings = self._at(self.groups.reaches, forms[:, :-1].abs())
        if not (4 * (values.abs() + swings)).isfinite().all():  # Differences need some room too.
            raise unresolved(node.name, "Its values overflow")
        switches, owners = crossing_switches(node, forms, values, swings, tolerances)
        origins = self._divide(node, switches, owners, self._crowding(forms, values))
        self.history.append(origins)
        z = self._current(x)
        values = self._at(self.groups.centres, self._by_group(z)).reshape(-1, *z.shape[1:])
        states = {node.index: op.states(values, tolerances[None])}
        terms = Rules("the estimate", frozen_rules(states, self._constant(z)))(node, z)
        sizes = self._by_group(terms).abs().sum(1).amax(0).reshape(1, *node.shape)
        return _Forms(terms, sizes, len(self.history))

    def _crowding(self, forms: Tensor, values: Tensor) -> np.ndarray:
        """For each group, how dense later boundaries may be there, where 1 is usual.

        They are dense where a node's values change quickly for their size.
        """
        sums = forms[:, :-1].abs().sum((1, 2)), values.abs().sum(1)
        slopes, sizes = (x.cpu().numpy() for x in sums)
        lengths = np.sqrt(np.trace(self.groups.covariances, axis1=1, axis2=2))
        volumes = self.groups.weights * lengths ** (self.width - 1)
        with np.errstate(all="ignore"):  # The values may vanish or overflow.
            steepness = np.nan_to_num(slopes / (sizes + slopes * lengths), posinf=0)
            usual = steepness @ volumes / volumes.sum()
            relative = np.nan_to_num(steepness / usual, nan=1, posinf=1)
        return _LEAST_CROWDING + (1 - _LEAST_CROWDING) * relative

    def _divide(
        self, node: Node, switches: Switches, owners: np.ndarray, crowding: np.ndarray
    ) -> np.ndarray:
        """Go down until no switch crosses a cell. Returns the group that each new one came from."""
        origins, sample = np.arange(len(self.groups)), self.sample.facing(switches, owners)
        ahead = crowding * self.crossings[node.index + 1 :].sum()
        while sample.waiting.counts.any():
            self.budget.check()
            sample = sample.divided(switches)
            sample = self._thinned(sample, ahead[origins[sample.groups]])
            if len(sample) <= self.most_groups:
                origins = origins[sample.groups]
                sample = self.groups = replace(sample, groups=np.arange(len(sample)))
        self.sample = sample
        return origins

    def _thinned(self, sample: Sample, ahead: np.ndarray) -> Sample:
        """At most as many cells as can be afforded. ``ahead`` has the crossings of later nodes."""
        if len(sample) <= self.most_groups:
            return sample
        crossings = self._expected_crossings(sample, ahead)
        regions = sample.weights * regions_in_boxes(crossings)
        is_early = np.average(crossings.sum(1), weights=regions) > self.group_crossings
        count = self.most_groups if is_early else self.most_cells
        if len(sample) <= count:
            return sample
        blind = _BLIND_SHARE * sample.weights / sample.weights.sum()
        return sample.thinned(regions / regions.sum() + blind, count, self.random)

    def _expected_crossings(self, sample: Sample, ahead: np.ndarray) -> np.ndarray:
        """How many boundaries are yet to cross each cell, along each of its principal axes."""
        overall = self.crossings.sum(0) + 1
        squares = np.linalg.eigvalsh(sample.covariances * np.outer(overall, overall))
        lengths = np.sqrt(squares.clip(1e-100))
        shares = lengths / lengths.sum(1, keepdims=True)
        return lengths * ahead[:, None] / overall.sum() + shares * sample.waiting.counts[:, None]

    def _current(self, x: _Forms) -> Tensor:
        """The terms on the groups of now."""
        if x.age == len(self.history):
            return x.terms
        origins = self.history[-1]
        for earlier in reversed(self.history[x.age : -1]):
            origins = earlier[origins]
        chosen = torch.from_numpy(origins).to(x.terms.device)
        return x.terms.unflatten(0, (-1, self.width))[chosen].flatten(0, 1)

    def _by_group(self, terms: Tensor) -> Tensor:
        return flat(terms).unflatten(0, (-1, self.width))

    def _constant(self, terms: Tensor) -> Tensor:
        """For each group and row, 1 if that row is the constant term and 0 if it is a slope."""
        constant = terms.new_zeros(len(terms) // self.width, self.width)
        constant[:, -1] = 1
        return constant

    def _at(self, points: np.ndarray, forms: Tensor) -> Tensor:
        return (as_tensor(points, forms.device)[:, None] @ forms)[:, 0]
