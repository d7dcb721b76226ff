"""Counting the units whose state changes among the same few moves of each sample."""

import numpy as np
import torch
from torch import Tensor

from unrectify.empirical.census.keys import Batch, settled_states, tables_of
from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.support.sizes import CACHE_VALUES, batch_length

# The screening for zeros allows for float64's rounding of values of some magnitude. A move that
# counts this many times its size makes it allow for float32's rounding of that move's effects.
_SINGLE_PRECISION = 2.0**15
_LEAST, _MOST = 1e-15, 1e15  # No product of two such numbers leaves the range of float32.


def unstable_units_seen(
    net: Network, points: np.ndarray, moves: np.ndarray
) -> dict[str, np.ndarray]:
    """By switching node, how many of its units change state among each point plus the ``moves``."""
    prober = _Prober(net, moves)
    counts = {index: np.zeros(len(points), np.int64) for index in prober.tables}
    widest = max((net.nodes[net.nodes[index].inputs[0]].size for index in counts), default=1)
    step = batch_length(widest * len(moves), CACHE_VALUES)
    for start in range(0, len(points) if counts else 0, step):
        part = slice(start, start + step)
        for index, states in prober.states(points[part]).items():
            around = states.reshape(-1, len(moves), states.shape[1])
            counts[index][part] = (around.min(1) != around.max(1)).sum(1)
    return {net.nodes[index].name: values for index, values in counts.items()}


class _Prober:
    """Evaluates a network at each of some points plus each move, with two shortcuts.

    ``shifts`` has what the moves add to each node that is affine in the input, so those nodes see
    only the points. Later convolutions take the differences among a point's probes in float32,
    which is several times faster. A probe at which that may decide a state is evaluated again.
    """

    def __init__(self, net: Network, moves: np.ndarray) -> None:
        self.net, self.moves, self.tables = net, moves, tables_of(net)
        self.shifts = {0: net.shaped(torch.from_numpy(moves))}
        self.singles: dict[int, ops.Conv] = {}
        for node in net.nodes[1:]:
            op = node.op
            if isinstance(op, ops.Linear) and all(source in self.shifts for source in node.inputs):
                self.shifts[node.index] = op.linear(*(self.shifts[s] for s in node.inputs))
            elif isinstance(op, ops.Conv) and _is_moderate(op.weight):
                self.singles[node.index] = op.in_type(torch.float32)
        self.reach = np.abs(moves).max() * (_SINGLE_PRECISION if self.singles else 1)

    def states(self, points: np.ndarray) -> dict[int, np.ndarray]:
        """By switching node, the states at each point's probes in turn."""
        count = len(self.moves)
        batch = Batch(self.tables, (np.abs(points).max(1) + self.reach).repeat(count))
        rules = batch.rules()

        def step(node: Node, inputs: list[Tensor]) -> Tensor:
            if node.index in self.shifts:
                return node.op(*inputs)
            if node.index in self.singles:
                return self._convolved(node, inputs[0].unflatten(0, (-1, count)))
            return rules(node, *map(self._at_probes, node.inputs, inputs))

        self.net.walk(self.net.shaped(torch.from_numpy(points)), step)
        if len(near := np.flatnonzero(batch.is_near)):
            probes = torch.from_numpy(points[near // count] + self.moves[near % count])
            for index, states in settled_states(self.net, self.tables, probes).items():
                batch.states[index][near] = states
        return batch.states

    def _at_probes(self, index: int, values: Tensor) -> Tensor:
        if index not in self.shifts:
            return values
        return (values[:, None] + self.shifts[index]).flatten(0, 1)

    def _convolved(self, node: Node, around: Tensor) -> Tensor:
        """``around`` is shaped (points, probes, ...)."""
        differences = (around - around[:, :1]).float()
        if not _is_moderate(differences):
            return node.op(around.flatten(0, 1))
        changes = self.singles[node.index].linear(differences).double()
        return changes.add_(node.op(around[:, :1])).flatten(0, 1)


def _is_moderate(values: Tensor) -> bool:
    least, most = values.aminmax()
    return bool(_LEAST < torch.maximum(-least, most) < _MOST)
