"""The first look at every sample, which takes three forward passes."""

import itertools
from collections.abc import Iterator

import numpy as np

from unrectify.empirical.audit.batches import batches
from unrectify.empirical.audit.gauge import Gauge
from unrectify.empirical.audit.neighbours import Neighbourhoods
from unrectify.support.budget import Budget
from unrectify.support.sizes import batch_length

_STEP = 0.15  # Of the usual distance to a neighbour.
_SPACING_SAMPLES, _USUAL_SAMPLES = 32, 1000
_SIDES = np.array([-1.0, 0.0, 1.0])


def screen(gauge: Gauge, places: Neighbourhoods, budget: Budget) -> np.ndarray:
    """A suspicion for each of as many samples as time allows, in their shuffled order.

    It is the second difference over a short step each way, against the usual one. A spike that is
    narrower than the step shows at its full height, and an ordinary bend hardly at all. The step
    aims at another random sample, so that it needs no search for neighbours.
    """
    size = gauge.items_a_step(len(_SIDES))
    bends = _bends(gauge, places, size, budget)
    count = min(_USUAL_SAMPLES, batch_length(gauge.net.output_size))
    first = list(itertools.islice(bends, -(-count // size)))
    usual = np.quantile(np.vstack(first), 0.9, axis=0) + gauge.floor
    return np.concatenate([(part / usual).max(1) for part in itertools.chain(first, bends)])


def _bends(gauge: Gauge, places: Neighbourhoods, size: int, budget: Budget) -> Iterator[np.ndarray]:
    first = places.order[:_SPACING_SAMPLES]
    step = _STEP * np.median(places.distances(first, places.longest(first, 1)[:, 0]))
    for pairs in batches(np.column_stack([places.order, np.roll(places.order, -1)]), size, budget):
        starts, ends = places.points(pairs.T)
        moves = (ends - starts) * (step / places.distances(*pairs.T))[:, None]
        values = gauge(starts + _SIDES[:, None, None] * moves)
        # A step may leave the inputs on which the network is defined.
        values = np.where(np.isfinite(values).all(0), values, 0)
        yield np.abs(np.diff(values, 2, axis=0)[0])
