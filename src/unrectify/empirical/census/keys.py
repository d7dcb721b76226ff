"""Keys: 128-bit hashes of the states of a node's units, by which samples are grouped."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unrectify.empirical.census.kernels import hash_rows, max_states, piece_states
from unrectify.graph import ops
from unrectify.graph.arrays import Rows, finite_rows
from unrectify.graph.network import Network, Node
from unrectify.graph.node import ancestors
from unrectify.graph.ops import flat
from unrectify.graph.scores import deciding_nodes
from unrectify.propagation.patterns import EVALUATED, states_at, switching_nodes
from unrectify.propagation.screening import screening_widths
from unrectify.propagation.walkers import Rules, forward

Keys = dict[int, np.ndarray]  # By node, as (samples, channels, 2).
Job = tuple[int, np.ndarray]  # The number of a sample, and the rows from there on.
Tables = tuple[np.ndarray, np.ndarray]  # A node's breakpoints or candidates, and screening widths.


@dataclass(frozen=True, eq=False)
class Tally:
    """By node, the keys of some samples, and each unit's least and largest state on them.

    ``classes`` has each sample's class, or -1 if the network has none.
    """

    keys: Keys
    extremes: dict[int, np.ndarray]
    classes: np.ndarray


def _piece_tables(op: ops.Piecewise, node: Node, widths: Tensor) -> Tables:
    breaks, slopes, _ = op.tables(node.shape)
    bends = breaks.where(slopes.diff(dim=0) != 0, torch.inf)
    return bends.contiguous().cpu().numpy(), widths.contiguous().cpu().numpy()


def _max_tables(op: ops.Max, node: Node, widths: Tensor) -> Tables:
    return op.candidates.cpu().numpy().astype(np.uint32), op.pick(widths).amax(1).cpu().numpy()


_TABLES: Rules[Tables] = Rules("the census", {ops.Piecewise: _piece_tables, ops.Max: _max_tables})


def tables_of(net: Network) -> dict[int, Tables]:
    widths = screening_widths(net)
    return {node.index: _TABLES(node, widths[node.index]) for node in switching_nodes(net)}


class Batch:
    """Evaluates some samples, and keeps the ``states`` of every switching node on the way.

    ``magnitudes`` has each sample's largest. A sample ``is_near`` if rounding may have decided one
    of its states.
    """

    def __init__(self, tables: dict[int, Tables], magnitudes: np.ndarray) -> None:
        self.tables, self.magnitudes = tables, magnitudes
        self.is_near = np.zeros(len(magnitudes), bool)
        self.states: dict[int, np.ndarray] = {}

    def rules(self) -> Rules[Tensor]:
        switches: dict = {ops.Piecewise: self._piecewise, ops.Max: self._max}
        return Rules("the census", EVALUATED | switches)

    def _new_states(self, node: Node, count: int) -> np.ndarray:
        states = np.empty((len(self.is_near), node.size), np.min_scalar_type(count))
        return self.states.setdefault(node.index, states)

    def _piecewise(self, op: ops.Piecewise, node: Node, value: Tensor) -> Tensor:
        breaks, widths = self.tables[node.index]
        z, states = flat(value).contiguous().cpu().numpy(), self._new_states(node, len(breaks))
        piece_states(z, breaks, states, (widths, self.magnitudes, self.is_near))
        return op(value)

    def _max(self, op: ops.Max, node: Node, value: Tensor) -> Tensor:
        places, widths = self.tables[node.index]
        z, states = flat(value).contiguous().cpu().numpy(), self._new_states(node, len(places))
        best = np.empty(states.shape)
        max_states(z, places, float(op.sign), states, best, (widths, self.magnitudes, self.is_near))
        return torch.from_numpy(best).to(value.device).reshape(len(z), *node.shape)


def settled_states(
    net: Network,
    tables: dict[int, Tables],
    inputs: Tensor,
    visit: Callable[[Node, list[Tensor], Tensor], None] | None = None,
) -> dict[int, np.ndarray]:
    """The states of every switching node. ``visit`` sees each node with its inputs and result."""
    batch = Batch(tables, inputs.abs().amax(1).cpu().numpy())
    forward(net, batch.rules(), net.shaped(inputs), visit)
    if len(near := np.flatnonzero(batch.is_near)):  # The rule for zeros settles these.
        for index, states in states_at(net, inputs[near]).items():
            batch.states[index][near] = states.cpu().numpy()
    return batch.states


class Keyer:
    """A key is a sum over a node's units, so the key of a set of nodes is the sum of theirs."""

    def __init__(self, net: Network, channels: dict[int, int], batch_size: int) -> None:
        self.net, self.channels, self.batch_size = net, channels, batch_size
        self.deciding, self.decision = deciding_nodes(net)
        self.tables = tables_of(net)

    def tally(self, job: Job) -> Tally:
        first, rows = job
        parts = batches(rows, self.batch_size)
        done = ((part, self._batch(finite_rows(part[1], first + part[0]))) for part in parts)
        return self.gather(done, len(rows), None)

    def gather(
        self, parts: Iterable[tuple[Job, Tally]], count: int, progress: Callable[[int], None] | None
    ) -> Tally:
        """One tally of so many samples, from the tallies of their parts in any order."""
        keys = {i: np.empty((count, self.channels.get(i, 1), 2), np.uint64) for i in self.tables}
        total, done = Tally(keys, {}, np.empty(count, np.int32)), 0
        for (start, rows), part in parts:
            total.classes[start : start + len(rows)] = part.classes
            for index, seen in part.extremes.items():
                keys[index][start : start + len(rows)] = part.keys[index]
                total.extremes[index] = ends(np.vstack([seen, total.extremes.get(index, seen)]))
            done += len(rows)
            if progress:
                progress(done)
        return total

    def _batch(self, rows: np.ndarray) -> Tally:
        inputs = torch.from_numpy(rows).to(self.net.device)
        scores = {0: self.net.shaped(inputs)}

        def keep_scores(node: Node, _: list[Tensor], result: Tensor) -> None:
            if node.index in self.deciding:
                scores[node.index] = result

        found = settled_states(self.net, self.tables, inputs, keep_scores)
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


def batches(rows: Rows, length: int) -> Iterator[Job]:
    return ((start, rows[start : start + length]) for start in range(0, len(rows), length))


def cumulative_keys(net: Network, keys: Keys, index: int, samples: int) -> np.ndarray:
    """Each sample's key for a node together with all the nodes that it depends on."""
    total = np.zeros((samples, 2), np.uint64)
    for ancestor in keys.keys() & ancestors(net.nodes, [index]):
        total += keys[ancestor].sum(1)
    return total


def grouped(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's region, numbered in order of first appearance, and the regions' sizes."""
    order = np.argsort(keys[:, 0])
    changes = np.diff(keys[order], axis=0) != 0
    if (changes[:, 1] & ~changes[:, 0]).any():  # Two patterns share the first half of their keys.
        order = np.lexsort(keys.T)
        changes = np.diff(keys[order], axis=0) != 0
    starts = np.concatenate([[0], np.flatnonzero(changes[:, 0] | changes[:, 1]) + 1])
    firsts = np.minimum.reduceat(order, starts)
    is_first = np.zeros(len(keys), dtype=bool)
    is_first[firsts] = True
    regions = np.empty(len(keys), np.int64)
    regions[order] = (is_first.cumsum() - 1)[firsts].repeat(np.diff(starts, append=len(keys)))
    return regions, np.bincount(regions)


def ends(states: np.ndarray) -> np.ndarray:
    return np.stack([states.min(0), states.max(0)])
