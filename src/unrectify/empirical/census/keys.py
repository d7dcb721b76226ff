"""One batch of a census: each sample's key at every switching node."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unrectify.empirical.census.kernels import hash_rows, max_states, piece_states
from unrectify.graph import ops
from unrectify.graph.arrays import finite_rows
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import flat
from unrectify.graph.scores import deciding_nodes
from unrectify.propagation.patterns import states_at, switching_nodes
from unrectify.propagation.screening import screening_widths


@dataclass(frozen=True, eq=False)
class Tally:
    """By node: keys as (samples, channels, 2), and each unit's least and largest state.

    ``classes`` has each sample's class, or -1 if the network has none.
    """

    keys: dict[int, np.ndarray]
    extremes: dict[int, np.ndarray]
    classes: np.ndarray


class Keyer:
    """A key is a sum over a node's units, so the key of a set of nodes is the sum of theirs."""

    def __init__(self, net: Network, channels: dict[int, int], batch_size: int) -> None:
        self.net, self.channels, self.batch_size = net, channels, batch_size
        self.deciding, self.decision = deciding_nodes(net)
        widths = screening_widths(net)
        self.tables = {n.index: self._tables(n, widths[n.index]) for n in switching_nodes(net)}

    def _tables(self, node: Node, widths: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The node's breakpoints or candidates, and its screening widths."""
        if isinstance(node.op, ops.Max):
            candidates = node.op.candidates.cpu().numpy().astype(np.uint32)
            return candidates, node.op.pick(widths).amax(1).cpu().numpy()
        assert isinstance(node.op, ops.Piecewise)
        breaks, slopes, _ = node.op.tables(node.shape)
        bends = breaks.where(slopes.diff(dim=0) != 0, torch.inf)
        return bends.contiguous().cpu().numpy(), widths.contiguous().cpu().numpy()

    def tally(self, job: tuple[int, np.ndarray]) -> Tally:
        first, rows = job
        starts = range(0, len(rows), self.batch_size)
        parts = [self._batch(finite_rows(rows[s : s + self.batch_size], first + s)) for s in starts]
        keys = {i: np.concatenate([part.keys[i] for part in parts]) for i in self.tables}
        extremes = {i: ends(np.vstack([part.extremes[i] for part in parts])) for i in self.tables}
        return Tally(keys, extremes, np.concatenate([part.classes for part in parts]))

    def _batch(self, rows: np.ndarray) -> Tally:
        inputs, found = torch.from_numpy(rows), {}
        magnitudes, in_doubt = inputs.abs().amax(1).numpy(), np.zeros(len(rows), bool)
        inputs = inputs.to(self.net.device)

        def evaluate(node: Node, inputs: list[Tensor]) -> Tensor:
            if node.index not in self.tables:
                return node.op(*inputs)
            table, widths = self.tables[node.index]
            z = flat(inputs[0]).contiguous().cpu().numpy()
            states = found[node.index] = np.empty(
                (len(z), node.size), np.min_scalar_type(len(table))
            )
            if isinstance(node.op, ops.Max):
                outputs = torch.empty(len(z), node.size, dtype=torch.float64)
                sign = float(node.op.sign)
                max_states(z, table, sign, widths, magnitudes, states, outputs.numpy(), in_doubt)
                return outputs.to(self.net.device).reshape(len(z), *node.shape)
            piece_states(z, table, widths, magnitudes, states, in_doubt)
            return node.op(*inputs)

        def rule(node: Node, inputs: list[Tensor]) -> Tensor:
            result = evaluate(node, inputs)
            if node.index in self.deciding:
                scores[node.index] = result
            return result

        scores = {0: self.net.shaped(inputs)}
        self.net.walk(scores[0], rule)
        if len(doubtful := np.flatnonzero(in_doubt)):
            for index, states in states_at(self.net, inputs[doubtful]).items():
                found[index][doubtful] = states.cpu().numpy()
        keys = {i: self._keys(self.net.nodes[i], states) for i, states in found.items()}
        extremes = {i: ends(states) for i, states in found.items()}
        if self.decision is None:
            return Tally(keys, extremes, np.full(len(rows), -1))
        values = torch.cat([flat(scores[index]) for index in self.deciding], 1)
        return Tally(keys, extremes, self.decision.classes_of(values.cpu().numpy()))

    def _keys(self, node: Node, states: np.ndarray) -> np.ndarray:
        channels = self.channels.get(node.index, 1)
        content = states.reshape(len(states) * channels, -1).view(np.uint8)
        if spare := -content.shape[1] % 8:
            content = np.pad(content, ((0, 0), (0, spare)))
        words, keys = content.view(np.uint64), np.empty((len(content), 2), np.uint64)
        hash_rows(words, np.random.PCG64(node.index).random_raw((channels, words.shape[1])), keys)
        return keys.reshape(len(states), channels, 2)


def ends(states: np.ndarray) -> np.ndarray:
    return np.stack([states.min(0), states.max(0)])
