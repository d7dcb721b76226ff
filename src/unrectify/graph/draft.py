"""A graph under construction. A node can only read earlier ones, so it stays acyclic."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.network import Network, Port
from unrectify.graph.node import Node, ancestors
from unrectify.graph.ops import Operation, Shape
from unrectify.support.errors import LimitError, ModelError, first_line
from unrectify.support.torch_modes import in_plain_torch

MAX_TENSOR_VALUES = 1 << 27


def check_size(shape: Sequence[int], what: str = "A tensor") -> None:
    if math.prod(map(int, shape)) > MAX_TENSOR_VALUES:
        raise LimitError(
            f"{what} has the shape {tuple(map(int, shape))}, more than the limit of "
            f"{MAX_TENSOR_VALUES:,} values.",
            remedy="Use a smaller input size or a smaller network.",
        )


@dataclass(frozen=True)
class Value:
    """The output of a node, as a handle to connect further nodes to."""

    index: int
    shape: Shape
    owner: object = field(repr=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def positions(self) -> np.ndarray:
        """Each element's flat position, in the value's shape."""
        return np.arange(self.size).reshape(self.shape)


Operand = Value | np.ndarray
Rewrite = Callable[[Node, list[Value]], Value | None]


class Draft:
    """Adds nodes one by one. Nodes without a name of their own are named after ``scope``."""

    def __init__(self, shape: Shape, name: str = "input") -> None:
        check_size(shape, "The input")
        self.nodes = [Node(0, name, ops.Input(), (), tuple(shape))]
        self.scope = ""
        self._uses = {name: 1}
        self.input = self.value(0)

    @contextmanager
    def named(self, name: str | None) -> Iterator[None]:
        """Nodes that are added during this block are called ``name``."""
        outer, self.scope = self.scope, name or self.scope
        try:
            yield
        finally:
            self.scope = outer

    def value(self, index: int) -> Value:
        """The value of the node with this ``index``."""
        return Value(index, self.nodes[index].shape, self)

    @in_plain_torch
    def node(self, op: Operation, *inputs: Value, name: str | None = None) -> Value:
        """Connect the operation ``op`` to the earlier values ``inputs``, as the node ``name``."""
        name = name or self.scope or op.label
        if any(not isinstance(value, Value) or value.owner is not self for value in inputs):
            raise ModelError(f"{name!r} reads a value that this builder did not make.")
        if any(c.is_inference() for c in op.constants().values()):  # Autograd would refuse them.
            op = op.converted(torch.clone)
        if not all(np.isfinite(c.cpu().numpy()).all() for c in op.constants().values()):
            remedy = "Check whether training diverged."
            raise ModelError(f"{name!r} has NaN or infinite weights.", remedy=remedy)
        try:
            device = next((c.device for c in op.constants().values()), torch.device("cpu"))
            empty = [torch.empty(0, *x.shape, dtype=torch.float64, device=device) for x in inputs]
            shape = tuple(op(*empty).shape[1:])
        except (RuntimeError, IndexError) as error:
            shapes = " and ".join(str(value.shape) for value in inputs)
            raise ModelError(
                f"{name!r} ({op.label}) does not fit an input of shape {shapes}: "
                f"{first_line(error)}.",
                remedy="Check the layer sizes.",
            ) from error
        check_size(shape, f"The output of {name!r}")
        sources = tuple(value.index for value in inputs)
        self.nodes.append(Node(len(self.nodes), self._unique(name), op, sources, shape))
        return self.value(len(self.nodes) - 1)

    def _unique(self, name: str) -> str:
        result = name
        while result in self._uses:
            self._uses[name] += 1
            result = f"{name}#{self._uses[name]}"
        self._uses[result] = 1
        return result

    def relu(self, x: Value, name: str | None = None) -> Value:
        """The ReLU of ``x``, as the node ``name``."""
        return self.node(ops.Piecewise.relu(), x, name=name)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """``x`` in another ``shape``."""
        return x if tuple(shape) == x.shape else self.node(ops.Reshape(tuple(map(int, shape))), x)

    def flatten(self, x: Value) -> Value:
        """``x`` as one axis."""
        return self.reshape(x, (x.size,))

    def gather(self, x: Value, positions: np.ndarray, fill: Any = 0.0) -> Value:
        """Pick flat ``positions`` of ``x``. Where a position is -1, the result is ``fill``."""
        if positions.size == x.size and (positions.ravel() == np.arange(x.size)).all():
            return self.reshape(x, positions.shape)
        bias = as_tensor(np.where(positions < 0, fill, 0.0)) if np.any(fill) else None
        index = torch.from_numpy(np.array(positions, np.int64, order="C"))
        return self.node(ops.Gather(index, bias=bias), x)

    def broadcast(self, x: Value, shape: Sequence[int]) -> Value:
        """``x`` repeated to fill ``shape``."""
        check_size(shape)
        if tuple(shape) == x.shape:
            return x
        return self.gather(x, np.broadcast_to(x.positions(), shape))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        """``x`` with its axes in this ``order``."""
        return self.gather(x, x.positions().transpose(order))

    def scale(self, x: Value, factor: Any = 1.0, shift: Any = None) -> Value:
        """``factor * x + shift``, with NumPy's broadcasting."""
        x = self.broadcast(x, np.broadcast_shapes(x.shape, np.shape(factor), np.shape(shift)))
        bias = None if shift is None else as_tensor(shift)
        return self.node(ops.Scale(as_tensor(factor), bias=bias), x)

    def elementwise(self, op: Operation, a: Value, b: Value) -> Value:
        """The operation ``op`` on ``a`` and ``b``, which are broadcast to one shape."""
        shape = np.broadcast_shapes(a.shape, b.shape)
        return self.node(op, self.broadcast(a, shape), self.broadcast(b, shape))

    def concat(self, parts: Sequence[Operand], axis: int = -1) -> Value:
        """Concatenate ``parts``, among which there may be constants, along ``axis``."""
        parts = [part for part in parts if part.size]
        values = [part for part in parts if isinstance(part, Value)]
        axis = axis % values[0].ndim - values[0].ndim
        joined = values[0] if len(values) == 1 else self.node(ops.Concat(axis), *values)
        if len(values) == len(parts):
            return joined
        ends = np.cumsum([value.shape[axis] for value in values])
        blocks = iter(np.split(joined.positions(), ends[:-1], axis))
        positions = [next(blocks) if isinstance(p, Value) else np.full(p.shape, -1) for p in parts]
        fills = [np.zeros(p.shape) if isinstance(p, Value) else p for p in parts]
        return self.gather(joined, np.concatenate(positions, axis), np.concatenate(fills, axis))

    def maximum(self, x: Value, candidates: np.ndarray, sign: int = 1) -> Value:
        """The max of ``x`` over the first axis of the flat ``candidates``. ``sign`` -1 is min."""
        return self.node(ops.Max(torch.from_numpy(np.array(candidates, order="C")), sign), x)

    def insert(self, net: Network, x: Value, rewrite: Rewrite | None = None) -> list[Value]:
        """Connect the network ``net`` to ``x``, and return the value of each of its nodes.

        ``rewrite`` may build a node in its own way, or return None to have it copied.
        """
        if x.size != net.input_size:
            raise ModelError(f"A network of {net.input_size} inputs cannot read {x.size} values.")
        values = [self.reshape(x, net.nodes[0].shape)]
        for node in net.nodes[1:]:
            inputs = [values[source] for source in node.inputs]
            with self.named(f"{self.scope}.{node.name}" if self.scope else node.name):
                values.append((rewrite and rewrite(node, inputs)) or self.node(node.op, *inputs))
        return values

    def finish(
        self,
        outputs: Sequence[Value],
        input_ports: Sequence[Port],
        output_ports: Sequence[Port] | None = None,
        tensors: Mapping[str, int] | None = None,
        **metadata: Any,
    ) -> Network:
        """The network that computes ``outputs``, without the nodes that they do not need.

        ``input_ports``, ``output_ports``, ``tensors`` and ``metadata`` become its fields.
        """
        with self.named("output"):
            end = outputs[0] if len(outputs) == 1 else self.concat([*map(self.flatten, outputs)])
        new = {old: index for index, old in enumerate(ancestors(self.nodes, [end.index]))}
        nodes = tuple(
            Node(new[n.index], n.name, n.op, tuple(new[i] for i in n.inputs), n.shape)
            for n in self.nodes
            if n.index in new
        )
        if output_ports is None:
            batched = len(end.shape) > 1 and end.shape[0] == 1
            output_ports = [Port("output", end.shape if batched else (1, *end.shape))]
        kept = {name: new[old] for name, old in (tensors or {}).items() if old in new}
        return Network(nodes, tuple(input_ports), tuple(output_ports), tensors=kept, **metadata)


def derive(
    net: Network,
    outputs: Callable[[Draft, list[Value]], Sequence[Value]] | None = None,
    rewrite: Rewrite | None = None,
    draft: Draft | None = None,
) -> Network:
    """A network on the same input, with nodes rewritten or with other outputs.

    ``rewrite`` adds its nodes to ``draft``, so the two are given together. Other outputs have no
    decision and no names.
    """
    draft = draft or Draft(net.nodes[0].shape, net.nodes[0].name)
    values = draft.insert(net, draft.input, rewrite)
    return draft.finish(
        outputs(draft, values) if outputs else values[-1:],
        net.input_ports,
        None if outputs else net.output_ports,
        {name: values[index].index for name, index in net.tensors.items()},
        precision=net.precision,
        notes=net.notes,
        decision=None if outputs else net.decision,
        decision_notes=net.decision_notes,
        in_raw_units=net.in_raw_units,
        input_names=net.input_names,
        output_names=None if outputs else net.output_names,
    )
