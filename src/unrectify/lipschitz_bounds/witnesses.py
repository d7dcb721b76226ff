"""The lower end: the pair of inputs with the largest gain so far."""

import math
from dataclasses import dataclass

import numpy as np

from unrectify.graph.arrays import as_tensor
from unrectify.graph.network import Network
from unrectify.lipschitz_bounds.metric import Metric
from unrectify.propagation.zeros import evaluate_with_errors

LENGTHS = 48  # Pairs are tried at so many distances, each half the last.
_BATCH_WORK = 2e7  # Multiply-adds in one batch of inputs.
# The share of an output's tolerance that is allowed for its rounding. It is still many times the
# typical error, because the search would pick the luckiest pair.
_ROUNDING_SHARE = 1 / 16

Slope = tuple[np.ndarray, np.ndarray]  # A point, and the Jacobian there.


@dataclass(frozen=True, eq=False)
class Witness:
    """Two inputs and their gain. ``assured`` is that gain less what rounding may have added."""

    inputs: np.ndarray
    gain: float
    assured: float


class Witnesses:
    """Keeps the best pair on offer. Points are in the domain's coordinates, if there is one."""

    def __init__(self, net: Network, metric: Metric) -> None:
        self.net, self.metric, self.domain = net, metric, metric.domain
        self.size = self.domain.dimension if self.domain else net.input_size
        self.batch = int(np.clip(_BATCH_WORK / net.cost, 1, 512))
        start = self.domain.middle if self.domain else np.zeros(self.size)
        self.best = Witness(self._inputs(np.stack([start, start])), 0.0, -math.inf)
        self.offer(start, np.ones(self.size), 1)

    def _inputs(self, points: np.ndarray) -> np.ndarray:
        return self.domain.moved_inside(self.domain.points(points)) if self.domain else points

    def offer(self, point: np.ndarray, change: np.ndarray, lengths: int) -> None:
        """Try pairs near a point along a change of the coordinates, at halving distances."""
        reach = max(1.0, np.abs(point).max()) * 16
        if self.domain:
            reach = np.min(self.domain.half[change != 0] / np.abs(change[change != 0]))
        steps = reach * np.geomspace(1, 2.0 ** (1 - LENGTHS), lengths)[:, None] * change
        ends = np.vstack([point[None], point + steps, point - steps])
        ends = self._inputs(ends.clip(self.domain.low, self.domain.high) if self.domain else ends)
        values, ahead = self.net(ends), np.arange(lengths) + 1
        first = np.concatenate([0 * ahead, ahead + lengths, ahead + lengths])
        second = np.concatenate([ahead, 0 * ahead, ahead])
        noise = self._rounding(ends)
        with np.errstate(all="ignore"):
            distances = self.metric.length(ends[first] - ends[second])
            gains = self.metric.length(values[first] - values[second]) / distances
            assured = gains - self.metric.length(noise[first] + noise[second]) / distances
        assured[~np.isfinite(assured)] = -math.inf
        if assured[best := assured.argmax()] > self.best.assured:
            pair = ends[[first[best], second[best]]]
            self.best = Witness(pair, float(gains[best]), float(assured[best]))

    def offer_slope(self, point: np.ndarray, matrix: np.ndarray, lengths: int = LENGTHS) -> None:
        """Try pairs near a point, along the change that its Jacobian ``matrix`` magnifies most."""
        self.offer(point, self.metric.steepest(matrix), lengths)

    def _rounding(self, inputs: np.ndarray) -> np.ndarray:
        """An estimate of how far rounding has moved each output at the inputs of an ``offer``."""

        def tolerances(rows: np.ndarray) -> np.ndarray:
            found = evaluate_with_errors(self.net, as_tensor(rows)).tolerances
            return _ROUNDING_SHARE * found.nan_to_num(math.inf, math.inf).numpy()

        if self.batch >= len(inputs):  # One input's trials may all be small by chance.
            own = tolerances(inputs)
            return np.maximum(own, np.median(own, axis=0))
        # A larger network is tried at the point and at the farthest input, and interpolated.
        distances = np.abs(inputs - inputs[0]).max(1, keepdims=True)
        near, far = tolerances(inputs[[0, int(distances.argmax())]])
        with np.errstate(invalid="ignore"):
            return near + far * distances / (distances.max() or 1)
