"""Running single inputs through a network's own file, in onnxruntime."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import onnx
from onnx.helper import tensor_dtype_to_np_dtype as as_dtype

from unrectify.formats.onnx_import.ports import integer_inputs
from unrectify.formats.onnx_import.reading import read_model
from unrectify.formats.runtime_check import has_onnx_file, runner
from unrectify.graph.network import Network
from unrectify.support.errors import ModelError


class Replay:
    """The file is opened when the first input comes. ``refusal`` says why it could not be run."""

    def __init__(self, net: Network) -> None:
        self.net, self.refusal = net, ""

    def __call__(self, point: np.ndarray) -> np.ndarray | None:
        if self.refusal or not has_onnx_file(self.net):
            return None
        try:
            self._check_integers(point)
            (outputs,) = self._run(point[None])[1].values()
        except ModelError as error:
            self.refusal = str(error)
            return None
        return outputs[0].numpy()

    def _check_integers(self, point: np.ndarray) -> None:
        """Cut to an integer, it would be another input, and may be outside the domain."""
        ports, integers = self.net.input_ports, integer_inputs(self._model)
        for port, values in zip(ports, np.split(point, np.cumsum([p.size for p in ports]))):
            kind = as_dtype(integers.get(port.name, onnx.TensorProto.DOUBLE))
            if (values.astype(kind) != values).any():
                raise ModelError(f"The file takes only integers for {port.name!r}, of type {kind}.")

    @cached_property
    def _model(self) -> onnx.ModelProto:
        assert self.net.source
        return read_model(self.net.source)

    @cached_property
    def _run(self) -> Callable:
        names = {len(self.net.nodes) - 1: [port.name for port in self.net.output_ports]}
        return runner(self._model, self.net, names)
