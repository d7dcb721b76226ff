"""A data set's labels, in the terms of one network's classes."""

from typing import Any

import numpy as np

from unrectify.graph.arrays import Rows
from unrectify.graph.data_sets import data_set
from unrectify.graph.decisions.decision import NO_CLASSES
from unrectify.graph.network import Network


def labelled_samples(net: Network, samples: Any, labels: Any) -> tuple[Rows, np.ndarray | None]:
    """The rows of a ``data_set``, and their labels if those are classes."""
    data = data_set(net, samples, labels)
    return data.rows, data.labels


def true_classes(net: Network, labels: np.ndarray | None) -> tuple[np.ndarray | None, list[str]]:
    """The class that each label stands for, and what an accuracy against them must say."""
    if labels is None:
        return None, []
    if net.decision is None and labels.dtype.kind in "iuf":
        return None, ["The labels were left out: they are no target for each output."]
    if net.decision is None:
        return None, [f"{NO_CLASSES}, so the labels were left out."]
    classes, notes = net.decision.match(labels)
    return classes, [*notes, *net.decision.notes]
