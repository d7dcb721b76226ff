"""The audit's measuring instrument: a quick forward pass, and the least change that it counts."""

import numpy as np
import torch

from unrectify.empirical.audit.neighbours import Neighbourhoods
from unrectify.graph.arrays import as_tensor
from unrectify.graph.network import Network
from unrectify.propagation.zeros import evaluate_with_errors
from unrectify.support.errors import DataError
from unrectify.support.sizes import CACHE_VALUES, batch_length

_STEP_WORK, _STEP_INPUTS = 4e8, 1 << 14  # The most multiply-adds and inputs in a budget's step.
_COSTLY = 100_000  # Multiply-adds. On smaller networks float32 saves little.
_AGREEMENT = 1e-4  # Of an output's range: how closely float32 must follow float64 to be used.
_NEGLIGIBLE = 2e-3  # Of an output's spread about its linear trend.
_NOISE_SAMPLES, _TREND_SAMPLES = 16, 1000


class Gauge:
    """Evaluates a network, in float32 if it is costly, was stored so, and rounds little there.

    For each output, a change under ``noise`` may be rounding, and one under ``floor`` is too small
    to matter.
    """

    def __init__(self, net: Network, places: Neighbourhoods) -> None:
        self.net, self._quick, self._type = net, net, torch.float64
        widest = max(node.size for node in net.nodes)
        self._batch = max(2, min(net.batch_size, batch_length(widest, 2 * CACHE_VALUES)))
        count = int(np.clip(_STEP_WORK / net.cost, 2, _TREND_SAMPLES))
        points = places.points(places.order[:count])
        few = points[: min(_NOISE_SAMPLES, net.batch_size)]
        outputs = checked(self(few))
        rounding = self._switch_to_float32(few, outputs)
        if rounding is None:
            found = evaluate_with_errors(net, as_tensor(few, net.device))
            rounding = found.tolerances.amax(0).cpu().numpy()
        spread = np.zeros(net.output_size)
        if len(points) > 2 * net.input_size:
            outputs = checked(self(points))
            spread = _spread_about_trend(points, outputs)
        self.noise = rounding + self.resolution(outputs)
        self.floor = _NEGLIGIBLE * spread + self.noise

    def _switch_to_float32(self, points: np.ndarray, outputs: np.ndarray) -> np.ndarray | None:
        """Switch if that is worth it and safe, and return a generous figure for its rounding."""
        if self.net.precision == "float64" or self.net.cost < _COSTLY:
            return None
        self._quick, self._type = self.net.in_type(torch.float32), torch.float32
        errors = np.abs(self(points) - outputs).max(0)
        agrees = errors <= _AGREEMENT * np.ptp(outputs, axis=0)
        if np.isfinite(errors).all() and agrees.mean() >= 0.9:
            return 16 * (errors + np.finfo(np.float32).eps * np.abs(outputs).max(0))
        self._quick, self._type = self.net, torch.float64
        return None

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """The outputs, along the last axis as the inputs are."""
        rows = torch.from_numpy(points.reshape(-1, points.shape[-1])).split(self._batch)
        parts = [self._quick.forward(part.to(self.net.device, self._type)) for part in rows]
        return torch.cat(parts).double().cpu().numpy().reshape(*points.shape[:-1], -1)

    def resolution(self, outputs: np.ndarray) -> np.ndarray:
        """The least difference that counts among rows of outputs of this size. It is never 0."""
        share = 1e-12 if self._type == torch.float64 else 1e-5
        return share * np.abs(outputs).max(-2) + 1e-9 * np.ptp(outputs, axis=-2) + 1e-250

    def items_a_step(self, inputs_each: int) -> int:
        """How many items to take in one step of a budget, if each evaluates so many inputs."""
        inputs = min(_STEP_INPUTS, _STEP_WORK / (self.net.cost + 100 * self.net.input_size))
        return batch_length(inputs_each, int(inputs))


def checked(outputs: np.ndarray) -> np.ndarray:
    if not np.isfinite(outputs).all():
        raise DataError(
            "The outputs are not finite at or between some samples. Check the preprocessing."
        )
    return outputs


def _spread_about_trend(points: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    inputs = (points - points.mean(0)) / (points.std(0) + 1e-300)
    inputs = np.column_stack([inputs, np.ones(len(points))])
    return (outputs - inputs @ np.linalg.lstsq(inputs, outputs, rcond=1e-9)[0]).std(0)
