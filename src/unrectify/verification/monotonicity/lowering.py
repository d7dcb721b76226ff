"""Spelling a network on a box as steps. No weight is recomputed, so nothing is rounded."""

from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor

from unrectify.domains.domain import Box
from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.propagation.walkers import Rules, forward
from unrectify.support.budget import Budget
from unrectify.support.errors import LimitError
from unrectify.support.sizes import STORED_VALUES
from unrectify.verification.monotonicity.activations import Curve, Piecewise
from unrectify.verification.monotonicity.arithmetic import Matrix
from unrectify.verification.monotonicity.steps import Choice, Linear, Product, Step

_MAX_WEIGHTS = STORED_VALUES // 8  # A matrix keeps about eight numbers for each.


class TooLargeError(LimitError):
    """The network has too many weights to be written out."""


def lowered(net: Network, box: Box, budget: Budget) -> list[Step]:
    """The first step is the box's coordinates, and the last is the network's output."""
    _check_size(sum(node.size * node.op.terms for node in net.nodes))
    lowering = _Lowering(net, box, budget)
    table: dict = {
        ops.Linear: lowering.linear,
        ops.Resample: lowering.resample,
        ops.Piecewise: lowering.piecewise,
        ops.Pointwise: lambda op, _, x: lowering.curve(x, op.name, op.parameter),
        ops.Max: lowering.maximum,
        ops.Softmax: lowering.softmax,
        ops.Normalize: lowering.normalize,
        ops.Multiply: lambda op, _, a, b: lowering.product(a, b),
        ops.Divide: lambda op, _, a, b: lowering.product(a, lowering.curve(b, "power", -1.0)),
        ops.MatMul: lowering.matmul,
    }
    return lowering.steps[: forward(net, Rules("trends", table), lowering.input) + 1]


def _check_size(weights: int) -> None:
    if weights > _MAX_WEIGHTS:
        raise TooLargeError(
            f"A trend can be proven for up to {_MAX_WEIGHTS:,} connections between units, and this "
            f"network has at least {weights:,}. Study a subgraph."
        )


def _picks(positions: np.ndarray, size: int, weights: Any = 1.0) -> Any:
    """The matrix that takes these positions of a vector. Position -1 gives zero."""
    columns = np.ravel(positions).astype(np.int64)
    entries = weights * (columns >= 0), columns.clip(min=0), np.arange(len(columns) + 1)
    return scipy.sparse.csr_array(entries, (len(columns), size))


def _sums(count: int, terms: int, weights: Any = 1.0) -> Any:
    """The matrix of so many sums, each of so many neighbours."""
    return _picks(np.arange(count * terms) // terms, count, weights).T


def _positions(node: Node) -> np.ndarray:
    return np.arange(node.size).reshape(node.shape)


def _bias(op: ops.Linear, node: Node) -> np.ndarray:
    return np.zeros(node.size) if op.bias is None else op.bias.expand(node.shape).flatten().numpy()


def _taps(op: ops.Conv) -> Tensor:
    """A number below ``op.terms`` for each weight. Those of one output are all different."""
    taps = torch.arange(op.terms).reshape(-1, *op.weight.shape[2:])
    return torch.cat([taps] * op.groups)[:, None] if op.transposed else taps


class _Lowering:
    """Each method adds steps, and returns the number of the one with its result."""

    def __init__(self, net: Network, box: Box, budget: Budget) -> None:
        self.net, self.budget, self.steps = net, budget, [Step(box.dimension, ())]
        self.input = 0
        if box.dimension < net.input_size:
            self.input = self.mapped(0, _picks(box.axes, net.input_size).T, box.origin)

    def add(self, step: Step) -> int:
        self.budget.check()
        self.steps.append(step)
        return len(self.steps) - 1

    def mapped(self, x: int, weights: Any, bias: Any = 0.0) -> int:
        size = weights.shape[0]
        return self.add(Linear(size, (x,), (Matrix(weights),), np.zeros(size) + bias))

    def picked(self, x: int, positions: np.ndarray) -> int:
        return self.mapped(x, _picks(positions, self.steps[x].size))

    def curve(self, x: int, name: str, parameter: float = 0.0) -> int:
        return self.add(Curve(self.steps[x].size, (x,), ops.Pointwise(name, parameter)))

    def product(self, a: int, b: int) -> int:
        if a == b:
            return self.curve(a, "power", 2.0)
        return self.add(Product(self.steps[a].size, (a, b)))

    def linear(self, op: ops.Linear, node: Node, *sources: int) -> int:
        if isinstance(op, ops.Reshape) and op.bias is None:
            return sources[0]
        matrices = tuple(Matrix(self._weights(op, node, place)) for place in range(len(sources)))
        return self.add(Linear(node.size, sources, matrices, _bias(op, node)))

    def _weights(self, op: ops.Linear, node: Node, place: int) -> Any:
        """The matrix for one input of a node."""
        inputs = [self.net.nodes[index] for index in node.inputs]
        numbers = torch.arange(1, inputs[place].size + 1).double()

        def applied(op: ops.Linear, values: Tensor) -> np.ndarray:
            batch = [values.new_zeros(1, *own.shape) for own in inputs]
            batch[place] = values.reshape(batch[place].shape)
            return op.linear(*batch).flatten().numpy()

        def single(op: ops.Linear) -> Any:
            """The matrix of an operation whose outputs each read at most one position."""
            self.budget.check()
            positions = applied(op.map_weights(lambda weight: weight.sign().abs()), numbers) - 1
            return _picks(positions, len(numbers), applied(op, torch.ones_like(numbers))).tocoo()

        if isinstance(op, ops.Dense):
            copies = scipy.sparse.eye_array(node.size // node.shape[-1])
            return scipy.sparse.kron(copies, op.weight.numpy(), "csr")
        if not isinstance(op, ops.Conv):
            return single(op)
        taps = _taps(op)
        parts = [single(op.map_weights((taps == tap).mul)) for tap in range(op.terms)]
        values, rows, columns = map(np.concatenate, zip(*((p.data, *p.coords) for p in parts)))
        return scipy.sparse.coo_array((values, (rows, columns)), parts[0].shape)

    def resample(self, op: ops.Resample, node: Node, x: int) -> int:
        """Its taps become units, since adding the weights of repeated ones would round."""
        positions = _positions(self.net.nodes[node.inputs[0]])
        taps = np.moveaxis(positions.take(op.index.numpy(), op.axis), op.axis, -1)
        weights = op.weight.numpy().reshape(len(op.index), *[1] * (-op.axis - 1), op.terms)
        sums = _sums(node.size, op.terms, np.broadcast_to(weights, taps.shape).ravel())
        return self.mapped(self.picked(x, taps), sums, _bias(op, node))

    def piecewise(self, op: ops.Piecewise, node: Node, x: int) -> int:
        return self.add(Piecewise(node.size, (x,), *(t.numpy() for t in op.tables(node.shape))))

    def maximum(self, op: ops.Max, _: Node, x: int) -> int:
        """A tournament. In an odd field, the candidate in the middle meets itself."""
        field = op.candidates.numpy()
        if len(field) == 1:
            return self.picked(x, field)
        while len(field) > 1:
            half = (len(field) + 1) // 2
            pairs = np.stack([field[:half].ravel(), field[-half:].ravel()])
            size = pairs.shape[1]
            first, second = (_picks(positions, self.steps[x].size) for positions in pairs)
            test = self.mapped(x, op.sign * (second - first))
            tables = (table.numpy() for table in ops.Piecewise.relu().tables((size,)))
            lead = self.add(Piecewise(size, (test,), *tables))
            matrices = Matrix(first), Matrix(op.sign * scipy.sparse.eye_array(size))
            x = self.add(Choice(size, (x, lead), matrices, np.zeros(size), test, pairs))
            field = np.arange(size).reshape(half, -1)
        return x

    def softmax(self, op: ops.Softmax, node: Node, x: int) -> int:
        """Output k is 1 / Σ exp(z_i - z_k). Only the outputs that are read are computed."""
        readers = [self.net.nodes[index].op for index in self.net.consumers[node.index]]
        gathers = [own.index.numpy().ravel() for own in readers if isinstance(own, ops.Gather)]
        read = np.arange(node.size)
        if gathers and len(gathers) == len(readers):
            read = np.unique(np.concatenate(gathers).clip(min=0))
        count = node.shape[op.axis]
        _check_size(4 * len(read) * count)
        groups = np.moveaxis(_positions(node), op.axis, -1).reshape(-1, count)
        rivals = groups[groups.argsort(None)[read] // count]
        gaps = self.mapped(x, _picks(rivals, node.size) - _picks(read.repeat(count), node.size))
        totals = self.mapped(self.curve(gaps, "exp"), _sums(len(read), count))
        if op.log:
            return self.mapped(self.curve(totals, "log"), -_picks(read, node.size).T)
        return self.mapped(self.curve(totals, "power", -1.0), _picks(read, node.size).T)

    def normalize(self, op: ops.Normalize, node: Node, x: int) -> int:
        count = node.shape[-1]
        rows, owners = node.size // count, np.arange(node.size) // count
        share = self.curve(
            self.mapped(x, _picks(np.full(rows, -1), node.size), count), "power", -1.0
        )

        def means(values: int) -> int:
            return self.product(share, self.mapped(values, _sums(rows, count)))

        if op.centred:
            matrices = Matrix(scipy.sparse.eye_array(node.size)), Matrix(-_picks(owners, rows))
            x = self.add(Linear(node.size, (x, means(x)), matrices, np.zeros(node.size)))
        squares = self.mapped(means(self.product(x, x)), scipy.sparse.eye_array(rows), op.epsilon)
        return self.product(x, self.picked(self.curve(squares, "power", -0.5), owners))

    def matmul(self, _: ops.MatMul, node: Node, a: int, b: int) -> int:
        left, right = (_positions(self.net.nodes[index]) for index in node.inputs)
        _check_size(4 * node.size * left.shape[-1])
        left, right = np.broadcast_arrays(left[..., None, :], right.mT[..., None, :, :])
        terms = self.product(self.picked(a, left), self.picked(b, right))
        return self.mapped(terms, _sums(node.size, left.shape[-1]))
