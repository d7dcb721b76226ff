"""Checking an imported network against onnxruntime."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime

from unrectify.formats.onnx_import.reading import read_model
from unrectify.graph.network import Network
from unrectify.graph.structure import subgraph
from unrectify.support.errors import ModelError, first_line
from unrectify.support.summary import Presentable, Status, Summary

# How far, relative to the largest value, rounding in the file's precision may move an output.
_ROUNDING = {"float16": 5e-2, "float32": 1e-3, "float64": 1e-9}


@dataclass(frozen=True)
class RuntimeCheck(Presentable):
    inputs: int
    difference: float
    magnitude: float
    precision: str

    @property
    def agrees(self) -> bool:
        return self.difference <= _ROUNDING[self.precision] * self.magnitude

    def summary(self) -> Summary:
        summary = Summary("Check against onnxruntime")
        summary.add("random_inputs", "Random inputs given to onnxruntime", self.inputs)
        summary.add("difference", "Largest difference from it", self.difference, Status.SAMPLED)
        summary.add("magnitude", "Largest output", self.magnitude, Status.SAMPLED)
        summary.add("agrees", f"Within {self.precision} rounding", self.agrees, Status.SAMPLED)
        return summary


def check_against_runtime(
    net: Network, tensors: list[str] | None = None, inputs: int = 8, seed: int = 0
) -> RuntimeCheck:
    """Compare the outputs, or these tensors, on random inputs between 0 and 1."""
    names = tensors or [port.name for port in net.output_ports]
    if net.source is None or net.source.suffix.lower() == ".nnet":
        raise ModelError(
            "There is no ONNX file for onnxruntime to run. Save one with unrectify.save."
        )
    model = read_model(net.source)
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names))
    _declare_shapes(model, net)
    kinds = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    random, fed, theirs = np.random.default_rng(seed), [], []
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        for _ in range(inputs):
            feed = {
                port.name: random.random(port.shape).astype(
                    onnx.helper.tensor_dtype_to_np_dtype(kinds[port.name])
                )
                for port in net.input_ports
            }
            fed.append(np.concatenate([np.ravel(x) for x in feed.values()]))
            theirs.append(np.concatenate([np.ravel(y) for y in session.run(names, feed)]))
    except Exception as error:  # onnxruntime's errors have no common base.
        raise ModelError(f"onnxruntime cannot run this file: {first_line(error)}.") from error
    ours = (subgraph(net, [net.tensors[name] for name in tensors]) if tensors else net)(
        np.stack(fed)
    )
    reference = np.stack(theirs)
    differs = ~np.isclose(ours, reference, 0, 0, equal_nan=True)
    gaps = np.abs(ours[differs] - reference[differs])
    magnitude = float(np.abs(ours[np.isfinite(ours)]).max(initial=0))
    return RuntimeCheck(inputs, float(gaps.max(initial=0)), magnitude, net.precision)


def _declare_shapes(model: onnx.ModelProto, net: Network) -> None:
    """``input_shape`` may have replaced a fixed batch axis, which onnxruntime would insist on."""
    shapes = {port.name: port.shape for port in net.input_ports}
    del model.graph.value_info[:]
    for value in model.graph.input:
        if value.name in shapes:
            kind = value.type.tensor_type.elem_type
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(kind, shapes[value.name]))
