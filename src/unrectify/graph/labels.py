"""Reading outputs as classes."""

import numpy as np

from unrectify.graph.network import Network
from unrectify.graph.ops import Pointwise
from unrectify.support.errors import DataError


def top_class(outputs: np.ndarray, level: float = 0.0) -> np.ndarray:
    """The largest output of each row; for a single output, whether it is above ``level``."""
    return outputs.argmax(1) if outputs.shape[1] > 1 else (outputs[:, 0] > level).astype(np.int64)


def decision_level(net: Network) -> float:
    """Where a single output changes class: at a half behind a sigmoid, and otherwise at zero."""
    curves = [n.op for n in net.nodes[-3:] if isinstance(n.op, Pointwise)]
    return 0.5 if curves and curves[-1].name == "sigmoid" else 0.0


def as_classes(labels: np.ndarray, outputs: int) -> tuple[np.ndarray, list[str]]:
    """Labels as output numbers. Others than 0, 1, 2… are matched in sorted order, with a note."""
    count = max(2, outputs)
    names, numbers = np.unique(
        labels if labels.dtype != object else labels.astype(str), return_inverse=True
    )
    if names.dtype.kind in "biuf" and np.isin(names, np.arange(count)).all():
        return labels.astype(np.int64), []
    if len(names) != count:
        raise DataError(
            f"The labels take {len(names):,} values, from {names[0].item()!r} to "
            f"{names[-1].item()!r}, but the network has {count} classes. Number them from 0 to "
            f"{count - 1}, or leave out labels that are not classes."
        )
    return numbers, [
        f"The labels were matched to the classes in sorted order, from {names[0].item()!r}."
    ]
