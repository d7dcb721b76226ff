"""A data set's labels, in the terms of one network's classes."""

import numpy as np

from unrectify.graph.decisions.decision import NO_CLASSES
from unrectify.graph.network import Network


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
