"""Checking an imported network against onnxruntime.

A saturated activation hides what comes before it, so the input of each activation is compared
as well as the outputs.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx.helper import tensor_dtype_to_np_dtype as as_dtype
from torch import Tensor

from unrectify.formats.agreement import compare, final_scores, gaps, precision_of
from unrectify.formats.compressed import format_suffix
from unrectify.formats.onnx_import.arithmetic import MASKED
from unrectify.formats.onnx_import.reading import read_model
from unrectify.formats.refusals import refusing
from unrectify.graph import ops
from unrectify.graph.arrays import as_samples, as_tensor, finite_rows
from unrectify.graph.network import Network
from unrectify.support.errors import ModelError, UnrectifyError
from unrectify.support.sizes import BATCH_VALUES, batch_length
from unrectify.support.summary import Presentable, Status, Summary

_RANDOM_INPUTS = 8
_MOST_SAMPLES = 256
_MULTIPLY_ADDS = 1 << 31
# onnxruntime's errors have no common base.
_as_refusal = partial(refusing, Exception, ModelError, "onnxruntime cannot run this file", "")


@dataclass(frozen=True)
class RuntimeCheck(Presentable):
    """``difference`` and ``magnitude`` cover the outputs and the scores before a final activation.

    ``mismatch`` names the first node that differs by more than rounding in ``precision``.
    """

    inputs: int
    difference: float
    magnitude: float
    precision: str
    mismatch: str | None
    on_samples: bool

    @property
    def agrees(self) -> bool:
        return self.mismatch is None

    def summary(self) -> Summary:
        summary = Summary("Check against onnxruntime")
        if self.on_samples:
            summary.add("checked_samples", "Samples given to onnxruntime", self.inputs)
        else:
            summary.add("random_inputs", "Random inputs given to onnxruntime", self.inputs)
        summary.add("difference", "Largest difference from it", self.difference, Status.SAMPLED)
        summary.add("magnitude", "Largest output or score", self.magnitude, Status.SAMPLED)
        summary.add("agrees", f"Within {self.precision} rounding", self.agrees, Status.SAMPLED)
        if self.mismatch is not None:
            summary.add("mismatch", "First node that differs", self.mismatch, Status.SAMPLED)
        return summary


def has_onnx_file(net: Network) -> bool:
    return net.source is not None and format_suffix(net.source) != ".nnet"


def check_against_runtime(
    net: Network,
    tensors: list[str] | None = None,
    inputs: int | None = None,
    seed: int = 0,
    samples: Any = None,
) -> RuntimeCheck:
    """Compare the outputs, or these tensors, on samples or on random inputs between 0 and 1.

    ``inputs`` limits their number. By default there are 8 random inputs, or from 8 to 256 of the
    samples, as the network's size allows.
    """
    rows = _chosen_rows(net, samples, inputs, seed)
    if not (net.source and has_onnx_file(net)):
        remedy = "Save one with unrectify.save."
        raise ModelError("There is no ONNX file for onnxruntime to run.", remedy=remedy)
    if tensors:
        names = {net.node(name).index: [name] for name in tensors}
    else:
        scores = _nearest_named(net, final_scores(net))
        names = scores | {len(net.nodes) - 1: [port.name for port in net.output_ports]}
    reported = [index for index in names if net.nodes[index].size]
    activations = (node for node in net.nodes if isinstance(node.op, ops.Smooth | ops.Piecewise))
    names = _nearest_named(net, (node.inputs[0] for node in activations)) | names

    model = read_model(net.source)
    precision = precision_of(model, net)
    run = runner(model, net, names)
    largest = torch.finfo(getattr(torch, precision)).max
    difference, magnitude, differing = 0.0, 0.0, []
    step = batch_length(sum(node.size for node in net.nodes), BATCH_VALUES // 2)  # Both sides.
    for start in range(0, len(rows), step):
        fed, theirs = run(rows[start : start + step])
        ours, wrong = compare(net.to("cpu"), fed, theirs, precision)
        differing += wrong
        for index in reported:
            values = ours[index].masked_fill(ours[index] <= MASKED / 2, 0).nan_to_num(0, 0, 0)
            difference = max(difference, float(gaps(ours[index], theirs[index], largest).max()))
            magnitude = max(magnitude, float(values.abs().max()))
    mismatch = net.nodes[min(differing)].name if differing else None
    return RuntimeCheck(len(rows), difference, magnitude, precision, mismatch, samples is not None)


def _chosen_rows(net: Network, samples: Any, count: int | None, seed: int) -> np.ndarray:
    if count is not None and count < 1:
        raise UnrectifyError(f"inputs is {count}. Give 1 or more.")
    random = np.random.default_rng(seed)
    if samples is None:
        return random.random((count or _RANDOM_INPUTS, net.input_size))
    rows, _ = as_samples(samples, None, net.input_shape, net.input_names)
    count = count or min(max(_MULTIPLY_ADDS // net.cost, _RANDOM_INPUTS), _MOST_SAMPLES)
    chosen = np.sort(random.choice(len(rows), min(count, len(rows)), replace=False))
    return np.concatenate([finite_rows(rows[i : i + 1], i) for i in chosen])


def _nearest_named(net: Network, nodes: Iterable[int]) -> dict[int, list[str]]:
    """The file's names for these nodes. One that it does not name gives way to its inputs."""
    names = {index: name for name, index in reversed(list(net.tensors.items()))}
    wanted = set(nodes)
    for node in reversed(net.nodes):
        if node.index in wanted and node.index not in names:
            wanted.update(node.inputs)
    return {index: [names[index]] for index in sorted(wanted - {0}) if index in names}


def runner(
    model: onnx.ModelProto, net: Network, names: dict[int, list[str]]
) -> Callable[[np.ndarray], tuple[Tensor, dict[int, Tensor]]]:
    """A function from rows to the rows as the file's types hold them, and the nodes' values."""
    asked = list(dict.fromkeys(name for parts in names.values() for name in parts))
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in asked)
    _drop_zip_maps(model)
    _declare_shapes(model, net)
    kinds = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
    ends = np.cumsum([port.size for port in net.input_ports])[:-1]
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    with _as_refusal():
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def feed_of(row: np.ndarray) -> dict[str, np.ndarray]:
        parts = zip(net.input_ports, np.split(row, ends))
        return {p.name: x.reshape(p.shape).astype(as_dtype(kinds[p.name])) for p, x in parts}

    def run(rows: np.ndarray) -> tuple[Tensor, dict[int, Tensor]]:
        feeds = [*map(feed_of, rows)]
        with _as_refusal():
            results = [dict(zip(asked, session.run(asked, feed))) for feed in feeds]
        theirs = {index: _joined(results, parts) for index, parts in names.items()}
        return _joined(feeds, list(feeds[0])), theirs

    return run


def _joined(samples: list[dict[str, np.ndarray]], names: list[str]) -> Tensor:
    """One row for each sample, with these of its tensors end to end."""
    return as_tensor([np.concatenate([np.ravel(s[name]) for name in names]) for s in samples])


def _drop_zip_maps(model: onnx.ModelProto) -> None:
    """skl2onnx gives a float64 classifier a ZipMap that onnxruntime refuses. None is compared."""
    for place in reversed(range(len(model.graph.node))):
        if model.graph.node[place].op_type == "ZipMap":
            del model.graph.node[place]


def _declare_shapes(model: onnx.ModelProto, net: Network) -> None:
    """``input_shape`` may have replaced a fixed batch axis, which onnxruntime would insist on."""
    shapes = {port.name: port.shape for port in net.input_ports}
    del model.graph.value_info[:]
    weights = {weight.name for weight in model.graph.initializer}
    for value in list(model.graph.input):
        if value.name not in shapes.keys() | weights:  # Text that nothing reads.
            model.graph.input.remove(value)
        elif value.name in shapes:
            kind = value.type.tensor_type.elem_type
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(kind, shapes[value.name]))
