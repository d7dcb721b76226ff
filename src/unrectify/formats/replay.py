"""Running single inputs through a network's own file, in onnxruntime."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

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
            (outputs,) = self._run(point[None])[1].values()
        except ModelError as error:
            self.refusal = str(error)
            return None
        return outputs[0].numpy()

    @cached_property
    def _run(self) -> Callable:
        assert self.net.source
        names = {len(self.net.nodes) - 1: [port.name for port in self.net.output_ports]}
        return runner(read_model(self.net.source), self.net, names)
