"""The rule for zeros inside a fold, where one tolerance must serve a whole cell.

Errors pass through stable units with those units' own slopes. An unstable unit passes them on with
its steepest slope and a random sign. That overstates them a little in each layer, so a fold stops
once they have grown too far, and starts again on smaller cells, where fewer units are unstable.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.domains import Domain
from unrectify.graph.network import Network, Node
from unrectify.graph.zeros import TOLERANCE, random_factors, summed_magnitudes

# A tolerance above this share of a value's magnitude is no longer mere rounding.
VISIBLE = 1e-3
# A value that all but cancels has no magnitude of its own. Its tolerance counts as rounding while
# it is under this share of the inputs' magnitude.
_NEGLIGIBLE = 1e-8
_SAMPLES = 3
# Exact cells keep 30 more bits of a plane than float64 does, so tolerances shrink no further.
_SMALLEST_REACH = 2.0**-30


def negligible_error(domain: Domain) -> float:
    return _NEGLIGIBLE * float(domain.extent.max())


@dataclass(frozen=True)
class CellErrors:
    """A tensor's values at a few points of the cell, and then its error in each trial.

    ``growth`` is how many times its own rounding the largest error is, where a node sums terms.
    """

    rows: Tensor
    growth: float = 0.0

    @classmethod
    def of_input(
        cls, net: Network, domain: Domain, corners: np.ndarray, is_local: bool
    ) -> "CellErrors":
        """With ``is_local``, rounding is that of the inputs in the cell, not in the whole domain."""
        samples = np.stack([corners[0], corners.mean(0), corners[-1]])
        reach = np.abs(corners).max(0) + _SMALLEST_REACH if is_local else np.ones(domain.dimension)
        rows = np.vstack([domain.points(domain.from_unit(samples)), domain.magnitudes(reach)])
        values, sizes = net.shaped(as_tensor(rows, net.device)).split(_SAMPLES)
        return cls(torch.cat([values, TOLERANCE * sizes * random_factors(net.nodes[0], sizes)]))

    @property
    def values(self) -> Tensor:
        return self.rows[:_SAMPLES]

    @property
    def errors(self) -> Tensor:
        return self.rows[_SAMPLES:]

    @property
    def magnitudes(self) -> Tensor:
        """Flat, as are the tolerances."""
        return self.values.abs().amax(0).flatten()

    @property
    def tolerances(self) -> Tensor:
        return self.errors.abs().amax(0).flatten()

    def is_swamped(self, negligible: float) -> bool:
        largest = float(self.errors.abs().max())
        return largest > negligible and largest > VISIBLE * float(self.values.abs().max())


def after_linear(node: Node, op: ops.Linear, inputs: list[CellErrors]) -> CellErrors:
    rows = op.linear(*(x.rows for x in inputs))
    sizes = summed_magnitudes(op, [x.values.abs().amax(0, keepdim=True) for x in inputs])
    if sizes is None:
        return CellErrors(rows)
    values = rows[:_SAMPLES] if op.bias is None else rows[:_SAMPLES] + op.bias
    errors = torch.addcmul(rows[_SAMPLES:], random_factors(node, rows), sizes, value=TOLERANCE)
    own = TOLERANCE * float(sizes.max())
    return CellErrors(torch.cat([values, errors]), float(errors.abs().max()) / own if own else 0.0)


def after_switch(node: Node, x: CellErrors, passed: Tensor, added: Tensor) -> CellErrors:
    """``passed`` is the errors of stable units, and ``added`` the size of all others, both flat."""
    errors = torch.addcmul(passed, random_factors(node, passed).flatten(1), added)
    return CellErrors(torch.cat([node.op(x.values), errors.reshape(-1, *node.shape)]))
