"""Evaluating a network on a domain in float32, for as long as float64 confirms it."""

import numpy as np
import torch

from unrectify.domains.domain import Domain
from unrectify.graph.arrays import as_tensor
from unrectify.graph.network import Network
from unrectify.propagation.zeros import TOLERANCE, evaluate_with_errors
from unrectify.support.sizes import CACHE_VALUES, batch_length

_CHEAP_NETWORK = 1e5  # Up to so many multiply-adds for a sample, float32 saves no time that counts.
_PROBED_WORK, _PROBED_POINTS = 1e8, (1, 64)  # Multiply-adds, and the fewest and the most points.
_ROUNDOFF = 2.0**-53


class Evaluator:
    """``precision`` is the number type in use, and ``checked`` counts the points tried in both.

    ``lapse`` is the error for which float32 was given up, if it was.
    """

    def __init__(self, net: Network, domain: Domain) -> None:
        self.net, self.domain = net, domain
        self.precision = "float32" if net.cost > _CHEAP_NETWORK else "float64"
        self.checked, self.lapse = 0, 0.0
        self._rounded = net.in_type(getattr(torch, self.precision))
        in_cache = batch_length(max(node.size for node in net.nodes), 2 * CACHE_VALUES)
        self.batch_size = min(net.batch_size, in_cache)

    def __call__(self, unit: np.ndarray) -> np.ndarray:
        """The outputs at rows of unit coordinates, with NaN for what is not finite."""
        return self._outputs(self._rounded, self.precision, unit)

    def _outputs(self, net: Network, precision: str, unit: np.ndarray) -> np.ndarray:
        values = np.empty((len(unit), net.output_size))
        for start in range(0, len(unit), self.batch_size):
            part = slice(start, start + self.batch_size)
            rows = torch.from_numpy(self.domain.inputs_at(unit[part]))
            outputs = net.forward(rows.to(getattr(torch, precision)).to(net.device))
            values[part] = outputs.cpu().numpy()
        values[np.isinf(values)] = np.nan
        return values

    def confirms(self, unit: np.ndarray, values: np.ndarray, visible: np.ndarray) -> bool:
        """Whether float64 gives these ``values`` too, to within what is ``visible`` in each output.

        If not, float64 is used from now on.
        """
        true = self._outputs(self.net, "float64", unit)
        errors = np.nan_to_num(np.abs(values - true), nan=np.inf)
        errors[np.isnan(values) & np.isnan(true)] = 0
        self.checked += len(unit)
        if (errors > visible).any():
            self.precision, self._rounded = "float64", self.net
            self.lapse = float(errors[errors > visible].max())
        return not self.lapse

    def float64_errors(self) -> np.ndarray:
        """About how large each output's rounding error gets in float64, at some random points."""
        count = int(np.clip(_PROBED_WORK / self.net.cost, *_PROBED_POINTS))
        rows = as_tensor(self.domain.inputs_at(self.domain.first_cell.sample(count, seed=0)))
        tolerances = evaluate_with_errors(self.net.to("cpu"), rows).tolerances.numpy()
        return np.nan_to_num(tolerances, posinf=0).max(0) * _ROUNDOFF / TOLERANCE
