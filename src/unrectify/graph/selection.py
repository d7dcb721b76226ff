"""Choosing some of a network's outputs."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from unrectify.graph.columns import index_of
from unrectify.graph.network import Network
from unrectify.graph.pruning import pruned
from unrectify.support.errors import UnrectifyError
from unrectify.support.spelling import either

Outputs = Sequence[int | str] | np.ndarray | int | str | None


def output_indices(net: Network, outputs: Outputs) -> np.ndarray:
    """The flat outputs with these numbers or names."""
    if outputs is None:
        return np.arange(net.output_size)
    if np.ravel(outputs).dtype.kind == "U":
        keys = np.ravel(np.array(outputs, object)).tolist()
        outputs = [index_of(key, net.output_titles, "output") for key in keys]
    indices, size = np.ravel(outputs), net.output_size
    if indices.dtype.kind not in "iu" or not ((indices >= -size) & (indices < size)).all():
        name = either("outputs", "--outputs")
        raise UnrectifyError(f"{name} is {outputs!r}. Give whole numbers from 0 to {size - 1}.")
    return indices.astype(np.int64) % size


def with_outputs(net: Network, outputs: Outputs) -> Network:
    """The network of these flat ``outputs``, in order, without what they do not depend on.

    It keeps the decision if they include every output that competes.
    """
    if outputs is None:
        return net
    indices = output_indices(net, outputs)
    if not len(indices):
        raise UnrectifyError(f"{either('outputs', '--outputs')} is empty. Give at least one.")
    part, places = pruned(net, indices), {old: new for new, old in enumerate(indices.tolist())}
    if net.decision is None or not places.keys() >= set(net.decision.outputs):
        return part
    competing = [places[output] for output in net.decision.outputs]
    return dataclasses.replace(part, decision=net.decision.replace(outputs=competing))
