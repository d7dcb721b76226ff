"""A data set's labels, in the terms of one network's classes."""

from typing import Any

import numpy as np

from unrectify.graph.arrays import Rows, as_samples
from unrectify.graph.decisions.decision import NO_CLASSES
from unrectify.graph.network import Network


def labelled_samples(net: Network, samples: Any, labels: Any) -> tuple[Rows, np.ndarray | None]:
    """The samples and one label for each.

    A one-hot row gives its class's name. Its number could be taken for the name of another class.
    """
    rows, tags = as_samples(samples, labels, net.input_shape)
    names = net.decision.names if net.decision else None
    if tags is not None and names and tuple(np.shape(labels)) == (len(rows), len(names)):
        tags = np.array(names)[tags]
    return rows, tags


def true_classes(net: Network, labels: np.ndarray | None) -> tuple[np.ndarray | None, list[str]]:
    """The class that each label stands for, and what an accuracy against them must say."""
    if labels is None:
        return None, []
    if net.decision is None:
        return None, [f"{NO_CLASSES}, so the labels were left out."]
    classes, notes = net.decision.match(labels)
    return classes, [*notes, *net.decision.notes]
