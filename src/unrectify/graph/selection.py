"""Choosing some of a network's outputs."""

from collections.abc import Sequence

import numpy as np

from unrectify.graph.draft import derive
from unrectify.graph.network import Network
from unrectify.support.errors import UnrectifyError
from unrectify.support.spelling import either


def output_indices(net: Network, outputs: Sequence[int] | int | None) -> np.ndarray:
    if outputs is None:
        return np.arange(net.output_size)
    indices, size = np.ravel(outputs), net.output_size
    if indices.dtype.kind not in "iu" or not ((indices >= -size) & (indices < size)).all():
        name = either("outputs", "--outputs")
        raise UnrectifyError(f"{name} is {outputs!r}. Give whole numbers from 0 to {size - 1}.")
    return indices.astype(np.int64) % size


def with_outputs(net: Network, outputs: Sequence[int] | int | None) -> Network:
    if outputs is None:
        return net
    indices = output_indices(net, outputs)
    return derive(net, lambda draft, values: [draft.gather(values[-1], indices)])
