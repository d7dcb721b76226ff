"""Checking a network against the torch module that it was exported from.

The exporter drops some arguments without a word, such as a pool's divisor_override. A label or a
saturated probability would hide that, so the scores behind them are compared too.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import onnx
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from unrectify.formats.agreement import coarsest, compare, node_values, precision_of
from unrectify.formats.module_arguments import Arguments, is_mask, mapped, tensors_in
from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.support.errors import ModelError

_SATURATING = ("softmax", "sigmoid", "tanh")  # As torch names its functions.
# How far, relative to a tensor's largest value, the size of the batch may move it.
_ROUNDING = {torch.float16: 5e-2, torch.bfloat16: 2e-1}
_FLOAT_ROUNDING = 1e-3


def jittered(examples: Arguments, draw: Callable[..., Tensor] = torch.rand) -> Arguments:
    """An example of zeros would hide most of what a module does."""
    random = torch.Generator().manual_seed(0)

    def moved(x: Tensor) -> Tensor:
        if not x.is_floating_point() or is_mask(x):
            return x
        return x + draw(x.shape, generator=random, dtype=torch.float32).to(x.dtype)

    return mapped(moved, examples)


class Run(TorchFunctionMode):
    """One call of a module, with its ``outputs``.

    ``scores`` are what it turned into integers or truth values. ``activations`` has the name, the
    input and the result of each softmax, sigmoid and tanh.
    """

    def __init__(self, module: torch.nn.Module, arguments: Arguments) -> None:
        super().__init__()
        self.arguments = arguments
        self.scores: list[Tensor] = []
        self.activations: list[tuple[str, Tensor, Tensor]] = []
        copies = mapped(torch.clone, arguments)
        with torch.no_grad(), self:
            self.outputs = tensors_in(module(*copies.positional, **copies.keywords))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        given = [x for x in tensors_in((args, kwargs)) if x.is_floating_point()]
        if given and getattr(func, "__name__", "") in _SATURATING:
            self.activations.append((func.__name__, given[0].clone(), result))
        elif not all(y.is_floating_point() for y in tensors_in(result)):
            self.scores += [x.clone() for x in given]
        return result

    @property
    def seen(self) -> list[Tensor]:
        return [*self.scores, *(x for _, x, _ in self.activations)]


def is_first_of(one: Run, batch: Run, size: int) -> bool:
    """Whether a call on one sample gave what the call on a batch gave for its first sample."""
    outputs = [
        (y, many)
        for y, many in zip(one.outputs, batch.outputs, strict=True)
        if not (y.is_floating_point() and y.equal(many))  # A constant has no batch axis.
    ]
    are_batches = (many.shape[:1] == (size,) and y.shape == many[:1].shape for y, many in outputs)
    if not (outputs and all(are_batches)):
        return False
    inner = zip(one.seen, batch.seen) if len(one.seen) == len(batch.seen) else ()
    pairs = [*outputs, *((y, many) for y, many in inner if many.shape == (size, *y.shape[1:]))]
    return all(_is_close(y, many[:1]) for y, many in pairs if y.shape[:1] == (1,))


def _is_close(ours: Tensor, theirs: Tensor) -> bool:
    defined = theirs.isfinite()
    if not defined.any():
        return True
    allowed = _ROUNDING.get(theirs.dtype, _FLOAT_ROUNDING) * theirs[defined].double().abs().max()
    return bool((ours.double() - theirs.double())[defined].abs().max() <= allowed + 1e-12)


def check_agreement(
    net: Network, model: onnx.ModelProto, names: list[str], module: torch.nn.Module, runs: list[Run]
) -> list[str]:
    """Refuse a network that is not the module's. The notes say what could not be compared.

    ``names`` has the exporter's name for each of the module's outputs.
    """
    # ONNX stores attributes in float32, whatever the module's type.
    precision = coarsest(["float32", precision_of(model, net)])
    label_names = {value.name for value in model.graph.output} - net.tensors.keys()
    compared = set[int]()

    def agrees(run: Run) -> bool:
        row = torch.cat([x.double().flatten() for x in _inputs(run)])[None]
        if row.numel() != net.input_size or len(names) != len(run.outputs):
            return False
        theirs = dict(_counterparts(net, row, dict(zip(names, run.outputs)), run))
        if any(y.numel() != net.nodes[index].size for index, y in theirs.items()):
            return False
        theirs = {index: y.double().reshape(1, -1) for index, y in theirs.items()}
        compared.update(index for index, y in theirs.items() if y.isfinite().any())
        if compare(net, row, theirs, precision, only_finite=True)[1]:
            return False
        labels = [y for name, y in zip(names, run.outputs) if name in label_names]
        if theirs.keys() >= set(_ports(net)):  # The module's own scores break ties as it did.
            return _has_label(net, torch.cat([theirs[index] for index in _ports(net)], 1), labels)
        return _has_label(net, net.forward(row), labels)

    def agrees_in_float64(run: Run) -> bool:
        """The module's own rounding may be what differs."""
        with suppress(RuntimeError, TypeError):
            wide = mapped(lambda x: x.double() if x.is_floating_point() else x, run.arguments)
            return agrees(Run(module.double(), wide))
        return False

    if not all(agrees(run) or agrees_in_float64(run) for run in runs):
        raise ModelError(
            "torch's ONNX export of the module computes another function than the module does. It "
            "ignores some arguments, such as divisor_override. Load the module's parts one by one "
            "to find the layer, and write that in another way."
        )
    return [
        f"The output {port.name!r} was not compared with the module, which showed no finite "
        "value of it near the example. Return it from the module, and give a typical example."
        for port in net.output_ports
        if net.tensors[port.name] not in compared
    ]


def _inputs(run: Run) -> list[Tensor]:
    return [x for x in tensors_in(run.arguments) if not is_mask(x)]


def _counterparts(
    net: Network, row: Tensor, outputs: dict[str, Tensor], run: Run
) -> Iterator[tuple[int, Tensor]]:
    """The module's values of the network's outputs, and of what enters their last activation."""
    returned = {net.tensors[name]: y for name, y in outputs.items() if name in net.tensors}
    ends = {index: _before_reshapes(net, index) for index in _ports(net)}
    ours = node_values(net, row, {*ends, *(i for end in ends.values() for i in end.inputs)})

    def nearest(index: int, candidates: list[Tensor]) -> Tensor:
        """The run does not say which of the tensors that it has seen belongs to which node."""
        distances = [(x.flatten() - ours[index]).abs().nan_to_num().sum() for x in candidates]
        return candidates[int(torch.stack(distances).argmin())]

    for index, end in ends.items():
        scores = [x for x in run.scores if x.numel() == end.size]
        if index not in returned and not scores:
            continue
        y = returned[index] if index in returned else nearest(index, scores)
        yield index, y
        entering = [
            x
            for name, x, result in run.activations
            if _is_call_of(name, end.op) and x.numel() == end.size
            if result.flatten().equal(y.flatten())
        ]
        if isinstance(end.op, ops.Softmax):
            entering = [_shifted_to(ours[end.inputs[0]], x, end, end.op.axis) for x in entering]
        if entering:
            yield end.inputs[0], nearest(end.inputs[0], entering)


def _shifted_to(ours: Tensor, theirs: Tensor, node: Node, axis: int) -> Tensor:
    """A softmax ignores a shift of its logits, so loading may have left one out."""
    ours, theirs = ours.reshape(node.shape), theirs.double().reshape(node.shape)
    return theirs + (ours.amax(axis, keepdim=True) - theirs.amax(axis, keepdim=True))


def _is_call_of(function: str, op: ops.Operation) -> bool:
    if isinstance(op, ops.Softmax):
        return function == "softmax" and not op.log
    return isinstance(op, ops.Pointwise) and op.name == function


def _ports(net: Network) -> list[int]:
    return [net.tensors[port.name] for port in net.output_ports]


def _before_reshapes(net: Network, index: int) -> Node:
    node = net.nodes[index]
    return _before_reshapes(net, node.inputs[0]) if isinstance(node.op, ops.Reshape) else node


def _has_label(net: Network, scores: Tensor, labels: list[Tensor]) -> bool:
    """Whether the class that the network's decision gives these scores is among the labels."""
    decision = net.decision
    if not labels or decision is None or decision.assumed or not scores.isfinite().all():
        return True
    (number,) = decision.classes_of(scores.numpy())
    name = float(decision.names[number] if decision.names else number)
    one_hot = [float(other == number) for other in range(decision.count)]
    return any(
        math.isclose(y.item(), name, rel_tol=1e-6)
        if y.numel() == 1
        else y.flatten().tolist() == one_hot
        for y in labels
    )
