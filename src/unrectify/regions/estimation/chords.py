"""A rough count of the regions, from how often units change state along chords of the domain."""

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from unrectify.domains.domain import Domain
from unrectify.graph.arrays import as_tensor
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import Switching, flat
from unrectify.propagation.zeros import TOLERANCE
from unrectify.support.budget import Budget

_WORK = 2e7  # Multiply-adds in all, unless two points for each axis take more.
_MOST_STOPS = 12


@dataclass(frozen=True, eq=False)
class Crossings:
    """For each node and axis, how many of the node's boundaries cross a chord, on average."""

    counts: np.ndarray

    @classmethod
    def of(cls, net: Network, domain: Domain, budget: Budget) -> "Crossings":
        dimension, counts = domain.dimension, np.zeros((len(net.nodes), domain.dimension))
        stops = int(np.clip(math.sqrt(_WORK / dimension / net.cost), 2, _MOST_STOPS))
        chords = stops - 1
        unit = np.random.default_rng(0).uniform(-0.9, 0.9, (dimension, chords, 1, dimension))
        unit = unit.repeat(stops, 2)
        for axis in range(dimension):
            unit[axis, ..., axis] = np.linspace(-1, 1, stops)

        def rule(node: Node, inputs: list[Tensor]) -> Tensor:
            if isinstance(node.op, Switching):  # A rough count can do with a crude tolerance.
                budget.check()
                tolerance = TOLERANCE * flat(inputs[0]).abs().amax(1, keepdim=True)
                states = node.op.states(inputs[0], tolerance).unflatten(0, unit.shape[:3])
                counts[node.index] = states.diff(dim=2).count_nonzero((1, 2, 3)).cpu().numpy()
            return node.op(*inputs)

        rows = as_tensor(domain.inputs_at(unit.reshape(-1, dimension)), net.device)
        net.walk(net.shaped(rows), rule)
        return cls(counts / chords)

    def rough_count(self, domain: Domain) -> float:
        """It may be ten times too low on a deep network, or far too high on a degenerate one."""
        # The chords cross the whole cube. Shorten them to a cube of the domain's volume.
        shortened = self.counts.sum(0) * domain.first_cell.share_of_cube ** (1 / domain.dimension)
        return float(regions_in_boxes(shortened[None])[0])


def regions_in_boxes(crossings: np.ndarray) -> np.ndarray:
    """The mean number of regions that random hyperplanes make of each box.

    If ``crossings[b, i]`` of them cross the box b along its axis i, that is the sum, over all sets
    S of axes, of (volume of the unit |S|-ball) × (product of crossings[b, i] / 2 over S).
    """
    boxes, dimension = crossings.shape
    sums = np.zeros((dimension + 1, boxes))
    sums[0] = 1
    for along in crossings.T:
        sums[1:] += sums[:-1] * along / 2
    return [math.pi ** (k / 2) / math.gamma(k / 2 + 1) for k in range(dimension + 1)] @ sums
