"""The first look at every sample, which takes three forward passes."""

import numpy as np

from unrectify.empirical.audit.batches import batches
from unrectify.empirical.audit.gauge import Gauge
from unrectify.empirical.audit.neighbours import Neighbourhoods
from unrectify.support.budget import Budget
from unrectify.support.sizes import STORED_VALUES, batch_length

_STEP = 0.15  # Of the usual distance to a neighbour.
_SPACING_SAMPLES = 32
_SIDES = np.array([-1.0, 0.0, 1.0])


def screen(gauge: Gauge, places: Neighbourhoods, budget: Budget) -> np.ndarray:
    """A suspicion for each of as many samples as time allows, in their shuffled order.

    It is the second difference over a short step each way, against the usual one. A spike that is
    narrower than the step shows at its full height, and an ordinary bend hardly at all. The step
    aims at another random sample, so that it needs no search for neighbours.
    """
    first = places.order[:_SPACING_SAMPLES]
    step = _STEP * np.median(places.distances(first, places.longest(first, 1)[:, 0]))
    pairs = np.column_stack([places.order, np.roll(places.order, -1)])
    most, found = batch_length(gauge.net.output_size, STORED_VALUES // 4), []
    for batch in batches(pairs[:most], gauge.items_a_step(len(_SIDES)), budget):
        starts, ends = places.points(batch[:, 0]), places.points(batch[:, 1])
        moves = (ends - starts) * (step / places.distances(*batch.T))[:, None]
        values = gauge(starts + _SIDES[:, None, None] * moves)
        # A step may leave the inputs on which the network is defined.
        values = np.where(np.isfinite(values).all(0), values, 0)
        found.append(np.abs(np.diff(values, 2, axis=0)[0]))
    bends = np.vstack(found)
    return (bends / (np.quantile(bends, 0.9, axis=0) + gauge.floor)).max(1)
