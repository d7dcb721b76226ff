"""The network: an immutable DAG from one flat input vector to one flat output vector."""

import dataclasses
import difflib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from unrectify.graph.arrays import as_rows, as_tensor
from unrectify.graph.decisions.choosing import DecisionSpec, chosen_decision
from unrectify.graph.decisions.decision import Decision, Name, required
from unrectify.graph.frames import in_input_order
from unrectify.graph.names import Names, checked_names, distinct
from unrectify.graph.node import Node as Node
from unrectify.graph.ops import Max, Operation, Resample, Shape, flat
from unrectify.support.errors import ModelError, UnrectifyError
from unrectify.support.sizes import BATCH_VALUES, batch_length
from unrectify.support.spelling import either
from unrectify.support.torch_modes import in_plain_torch

T = TypeVar("T")
_MAX_BATCH = 4096


@dataclass(frozen=True)
class Port:
    """A named input or output as a file has it, with any batch axis set to 1."""

    name: str
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_batched(self) -> bool:
        return len(self.shape) > 1 and self.shape[0] == 1


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Nodes in evaluation order. The first is the input, the last the output, and none is unused.

    Several inputs or outputs are laid end to end, and the ports say how. ``precision`` is the
    source's number type, ``tensors`` maps the source's tensor names to nodes, and ``notes`` tell
    the user what loading changed. ``source`` is the file, if the network is just what it holds.
    ``decision`` turns the outputs into a class. It is None where there are no classes, and
    ``decision_notes`` are those of the notes that say why. ``in_raw_units`` is set where a
    ``.nnet`` network was loaded to work in the units of its header. ``input_names`` and
    ``output_names`` have one name for each flat value, or are None.
    """

    nodes: tuple[Node, ...]
    input_ports: tuple[Port, ...]
    output_ports: tuple[Port, ...]
    precision: str = "float64"
    tensors: Mapping[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    source: Path | None = None
    decision: Decision | None = None
    decision_notes: tuple[str, ...] = ()
    in_raw_units: bool = False
    input_names: Names | None = None
    output_names: Names | None = None

    @property
    def input_size(self) -> int:
        return self.nodes[0].size

    @property
    def output_size(self) -> int:
        return self.nodes[-1].size

    @property
    def input_shape(self) -> Shape:
        """The shape of one sample."""
        if len(self.input_ports) > 1:
            return (self.input_size,)
        (port,) = self.input_ports
        return port.shape[1:] if port.is_batched else port.shape

    def input_name(self, index: int) -> str:
        """The name of the flat input ``index``, or else x0, x1 and so on."""
        return self.input_names[index] if self.input_names else f"x{index}"

    def output_name(self, index: int) -> str:
        """The name of the flat output ``index``, or else y0, y1 and so on."""
        return self.output_names[index] if self.output_names else f"y{index}"

    @property
    def output_titles(self) -> Names | None:
        """The outputs' names or else, where those are words, the names of their classes."""
        decision = self.decision
        if self.output_names or not (decision and decision.names) or decision.threshold is not None:
            return self.output_names
        words = dict(zip(decision.outputs, decision.names))
        if not all(isinstance(word, str) and word.strip() for word in words.values()):
            return None
        return distinct(str(words.get(index, f"y{index}")) for index in range(self.output_size))

    def __repr__(self) -> str:
        return f"Network({self.input_size} -> {self.output_size}, {len(self.nodes)} nodes)"

    @in_plain_torch
    def __call__(self, x: Any) -> np.ndarray:
        """Evaluate ``x`` in float64: one row for each sample, or a vector for one flat vector.

        Where the inputs have names, the columns of a DataFrame are matched to them.
        """
        x = in_input_order(x, self.input_names)
        rows = as_rows(x, self.input_shape, self.input_names)
        result = np.empty((len(rows), self.output_size))
        for start in range(0, len(rows), self.batch_size):
            part = slice(start, start + self.batch_size)
            result[part] = self.forward(as_tensor(rows[part], self.device)).cpu().numpy()
        is_one_vector = self.input_size > 1 and np.shape(x) == (self.input_size,)
        return result[0] if is_one_vector else result

    def forward(self, rows: Tensor) -> Tensor:
        """Evaluate a tensor of flat ``rows``, differentiably."""
        return flat(self.walk(self.shaped(rows), lambda node, inputs: node.op(*inputs)))

    def shaped(self, rows: Tensor) -> Tensor:
        """Flat ``rows`` in the shape of the input node."""
        return rows.reshape(len(rows), *self.nodes[0].shape)

    def walk(self, start: T, rule: Callable[[Node, list[T]], T]) -> T:
        """Apply ``rule`` to each node, from the input's value ``start``, and free spent values."""
        live = {0: start}
        del start
        for node in self.nodes[1:]:
            live[node.index] = rule(node, [live[source] for source in node.inputs])
            for source in set(node.inputs):
                if self.consumers[source][-1] == node.index:
                    del live[source]
        return live[len(self.nodes) - 1]

    @cached_property
    def consumers(self) -> tuple[tuple[int, ...], ...]:
        """For each node the nodes that read it, in order, once for each time that they do."""
        readers: list[list[int]] = [[] for _ in self.nodes]
        for node in self.nodes:
            for source in node.inputs:
                readers[source].append(node.index)
        return tuple(map(tuple, readers))

    @cached_property
    def batch_size(self) -> int:
        """How many samples to evaluate at once, so that temporaries stay small."""
        sizes = [node.size for node in self.nodes]
        sizes += [n.op.index.numel() for n in self.nodes if isinstance(n.op, Max)]
        sizes += [n.size * n.op.terms for n in self.nodes if isinstance(n.op, Resample)]
        # Half of the usual batch makes LeNet-5 a fifth faster.
        return max(2, min(_MAX_BATCH, batch_length(max(sizes), BATCH_VALUES // 2)))

    @cached_property
    def cost(self) -> int:
        """About how many multiply-adds one sample takes, counting 8 for writing a value."""
        return sum(node.size * (8 + node.op.terms) for node in self.nodes)

    @cached_property
    def device(self) -> torch.device:
        constants = (c for node in self.nodes for c in node.op.constants().values())
        return next((constant.device for constant in constants), torch.device("cpu"))

    def node(self, key: str | int) -> Node:
        """The node whose name, source tensor name or index is ``key``."""
        if not isinstance(key, str):
            if -len(self.nodes) <= key < len(self.nodes):
                return self.nodes[key]
            raise ModelError(f"There is no node {key}: the network has {len(self.nodes)} nodes.")
        names = {**self.tensors, **{node.name: node.index for node in self.nodes}}
        if key not in names:
            close = difflib.get_close_matches(key, list(names))
            lister = either("unrectify.inspect(net)", "`unrectify inspect`")
            hint = f"Did you mean {close[0]!r}?" if close else f"{lister} lists them."
            raise ModelError(f"There is no node named {key!r}. {hint}")
        return self.nodes[names[key]]

    def with_operations(self, changes: Mapping[int, Operation]) -> "Network":
        """The same graph. ``changes`` maps node indices to new operations of the same shapes."""
        nodes = (dataclasses.replace(n, op=changes.get(n.index, n.op)) for n in self.nodes)
        return dataclasses.replace(self, nodes=tuple(nodes), source=None)

    def in_type(self, kind: torch.dtype) -> "Network":
        """With its weights rounded to a number type, for ``forward`` on rows of that type."""
        return self.with_operations({node.index: node.op.in_type(kind) for node in self.nodes})

    def with_decision(
        self, decision: DecisionSpec | None = None, class_names: Sequence[Name] | None = None
    ) -> "Network":
        """The same function with another rule for its classes, or with names for them.

        ``decision`` is "largest", "smallest", "none", the threshold of a single output, or a
        ``Decision``. None leaves the rule as it is. ``class_names`` has a name for each class.
        """
        rule, notes = self.decision, self.notes
        if decision is not None:
            rule = chosen_decision(self.nodes, rule, decision)
            notes = tuple(note for note in notes if note not in self.decision_notes)
        if class_names is not None:
            rule = required(rule, "class names").replace(names=class_names)
        return dataclasses.replace(self, decision=rule, notes=notes)

    def with_names(
        self, inputs: Iterable[str] | None = None, outputs: Iterable[str] | None = None
    ) -> "Network":
        """The same function with a name for each of its flat ``inputs`` or ``outputs``.

        None leaves those names as they are, and an empty list removes them.
        """
        changes: dict[str, Any] = {}
        if inputs is not None:
            changes["input_names"] = checked_names(inputs, self.input_size, "input")
        if outputs is not None:
            changes["output_names"] = checked_names(outputs, self.output_size, "output")
        return dataclasses.replace(self, **changes) if changes else self

    @in_plain_torch
    def to(self, device: str | torch.device) -> "Network":
        """The network with its constants on ``device``: "cpu", "cuda" or "cuda:N"."""
        target = _usable_device(device)
        if target == self.device:
            return self
        moved = {n.index: n.op.converted(lambda c: c.to(target)) for n in self.nodes}
        return self.with_operations(moved)


def check_network(net: Any) -> None:
    if not isinstance(net, Network):
        raise ModelError(
            f"Expected a network, but got a {type(net).__name__}. Load it first, with "
            "unrectify.load(path) or unrectify.load(module, example_input)."
        )


def _usable_device(name: str | torch.device) -> torch.device:
    kind, _, number = str(name).partition(":")
    if kind not in ("cpu", "cuda") or not (number or "0").isdecimal():
        raise UnrectifyError(f"Unknown device {name!r}. Use 'cpu', 'cuda' or 'cuda:N'.")
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise UnrectifyError(
            f"The device {name!r} is not available: torch sees {torch.cuda.device_count()} CUDA "
            "GPUs. Use the device 'cpu', or install a CUDA build of torch on a machine with a GPU."
        )
    return torch.device(name)
