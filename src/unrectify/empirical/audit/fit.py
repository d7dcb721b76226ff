"""How well a flagged network fits the labels, which a warning says first."""

import numpy as np

from unrectify.empirical.audit.batches import batches
from unrectify.graph.arrays import Rows
from unrectify.graph.data_sets import DataSet
from unrectify.graph.decisions.decision import Decision
from unrectify.graph.network import Network
from unrectify.support.budget import Budget
from unrectify.support.errors import DataError
from unrectify.support.sizes import batch_length

_EXACT, _CLOSE = 1e-3, 0.25  # The largest error, as a share of the targets' range.
_MOSTLY = 0.9
_BATCH_WORK = 50_000_000  # Multiply-adds.


def fit_of(data: DataSet, scores: Network, decision: Decision | None, budget: Budget) -> str | None:
    """A clause such as "fits all 100 samples", if the labels of all the rows bear it out.

    ``decision`` is stated on the ``scores``. Without one, numeric labels count as targets.
    """
    if data.targets is not None:
        return _fit_of_targets(data.network, data.rows, data.targets, budget)
    if data.labels is None:
        return None
    if decision:
        return _fit_of_classes(scores, decision, data.rows, data.labels, budget)
    if data.labels.dtype.kind in "iuf" and data.network.output_size == 1:
        return _fit_of_targets(data.network, data.rows, data.labels[:, None] + 0.0, budget)
    return None


def _fit_of_targets(net: Network, rows: Rows, targets: np.ndarray, budget: Budget) -> str | None:
    if (outputs := _outputs(net, rows, budget)) is None:
        return None
    errors, span = np.abs(outputs - targets), np.ptp(targets, axis=0)
    span = np.where(span > 0, span, np.abs(targets[0]))
    if (errors <= _EXACT * span).all():
        return f"fits all {len(rows):,} samples"
    if not (errors <= _CLOSE * span).all():
        return None
    unit = 10 ** (np.floor(np.log10(errors.max())) - 1)
    return f"fits all {len(rows):,} samples to within {np.ceil(errors.max() / unit) * unit:,.12g}"


def _fit_of_classes(
    scores: Network, decision: Decision, rows: Rows, labels: np.ndarray, budget: Budget
) -> str | None:
    try:
        wanted, _ = decision.match(labels)
    except DataError:  # Such labels still say which samples belong together.
        return None
    if (outputs := _outputs(scores, rows, budget)) is None:
        return None
    right = int((decision.classes_of(outputs) == wanted).sum())
    if right == len(rows):
        return f"fits all {len(rows):,} samples"
    return f"fits {right:,} of {len(rows):,} samples" if right >= _MOSTLY * len(rows) else None


def _outputs(net: Network, rows: Rows, budget: Budget) -> np.ndarray | None:
    """The outputs for all rows, if there is time."""
    parts = batches(np.arange(len(rows)), batch_length(net.cost, _BATCH_WORK), budget)
    found = [net(rows[part]) for part in parts]
    return np.vstack(found) if sum(map(len, found)) == len(rows) else None
