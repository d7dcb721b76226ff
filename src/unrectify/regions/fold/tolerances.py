"""The rule for zeros inside a fold, where one tolerance must serve a whole cell.

Errors pass through stable units with those units' own slopes. An unstable unit passes them on with
its steepest slope and a random sign. That overstates them a little in each layer, so a fold stops
once they have grown too far, and starts again on smaller cells, where fewer units are unstable.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from unrectify.domains.domain import Domain
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import flat
from unrectify.propagation.zeros import TOLERANCE, random_factors, summed_magnitudes

# A tolerance above this share of a value's range is no longer mere rounding.
VISIBLE = 1e-3
# Unless it is under this share of the inputs' magnitude, and of 1.
_NEGLIGIBLE = 1e-10
# A tolerance under this magnitude has lost digits to underflow.
_LEAST_ERROR = 1e-300
_DRIFTING = 1e-6  # Errors above this share of a value may carry it across a boundary.
_SAMPLES = 3  # A cell's first corner, its centre and its last corner.
_WIDE = 8  # The fewest units whose gains are averaged.
# Exact cells keep 30 more bits of a plane than float64 does, so tolerances shrink no further.
_SMALLEST_REACH = 2.0**-30


def negligible_error(domain: Domain) -> float:
    return _NEGLIGIBLE * min(1.0, float(domain.extent.max()))


@dataclass(frozen=True)
class CellErrors:
    """A tensor's values at a few points of the cell, and then its error in each trial.

    ``growth`` is how many times its own rounding the largest error is, where a node sums terms.
    ``terms`` is the summed magnitude of the terms of the last sum, if no switch has followed it.
    """

    rows: Tensor
    growth: float = 0.0
    terms: Tensor | None = None

    @classmethod
    def of_input(
        cls, net: Network, domain: Domain, corners: np.ndarray, is_local: bool
    ) -> "CellErrors":
        """With ``is_local``, rounding is that of the inputs in the cell, not in the domain."""
        samples = np.stack([corners[0], corners.mean(0), corners[-1]])
        reach = np.abs(corners).max(0) + _SMALLEST_REACH if is_local else np.ones(domain.dimension)
        rows = np.vstack([domain.inputs_at(samples), domain.magnitudes(reach)])
        values, sizes = net.shaped(as_tensor(rows, net.device)).split(_SAMPLES)
        return cls(torch.cat([values, TOLERANCE * sizes * random_factors(net.nodes[0], sizes)]))

    @property
    def values(self) -> Tensor:
        return self.rows[:_SAMPLES]

    @property
    def errors(self) -> Tensor:
        return self.rows[_SAMPLES:]

    @cached_property
    def magnitudes(self) -> Tensor:
        """Flat, as are the tolerances."""
        return self.values.abs().amax(0).flatten()

    @cached_property
    def tolerances(self) -> Tensor:
        return self.errors.abs().amax(0).flatten()

    @property
    def sizes(self) -> Tensor:
        """What each value's own last rounding is in proportion to, as a batch of one."""
        return self.values.abs().amax(0, keepdim=True) if self.terms is None else self.terms

    def drift(self, ours: Tensor | slice = slice(None), theirs: Tensor | None = None) -> Tensor:
        """How far errors may carry some values, or their leads over others, across a boundary.

        Errors at the level of rounding do not count. Most units touch a boundary somewhere, and
        errors that crossed there would grow in every layer, though in truth they stay level.
        """
        own = self.tolerances.where(self.tolerances > _DRIFTING * self.magnitudes, 0)
        return own[ours] if theirs is None else torch.maximum(own[ours], own[theirs])

    def is_swamped(self, negligible: float) -> bool:
        largest = float(self.errors.abs().max())
        return largest > negligible and largest > VISIBLE * float(self.values.abs().max())


def after_linear(op: ops.Linear, node: Node, inputs: list[CellErrors]) -> CellErrors:
    rows = op.linear(*(x.rows for x in inputs))
    magnitudes = [x.values.abs().amax(0, keepdim=True) for x in inputs]
    sizes = summed_magnitudes(op, magnitudes)
    if sizes is None:
        return CellErrors(rows, 0.0, op.linear(*(x.sizes for x in inputs)))
    own = TOLERANCE * float(sizes.max())
    if own < _LEAST_ERROR:
        reads = op.map_weights(lambda weight: weight.sign().abs())
        if reads.linear(*(size.sign() for size in magnitudes)).any():
            raise FloatingPointError("Its values underflow")
    values = rows[:_SAMPLES] if op.bias is None else rows[:_SAMPLES] + op.bias
    errors = torch.addcmul(rows[_SAMPLES:], random_factors(node, rows), sizes, value=TOLERANCE)
    growth = float(errors.abs().max()) / own if own else 0.0
    terms = sizes if op.terms > 1 else summed_magnitudes(op, [x.sizes for x in inputs])
    return CellErrors(torch.cat([values, errors]), growth, terms)


def after_piecewise(
    op: ops.Piecewise,
    node: Node,
    x: CellErrors,
    pieces: Tensor,
    crosses: Tensor,
    oversteps: Tensor,
    is_deep: bool,
) -> CellErrors:
    """Given each unit's lowest piece, and for each breakpoint whether the unit crosses it.

    Where it does not, ``oversteps`` says how far it passes it all the same, within its tolerance.
    Pieces that a unit never reaches add no error. Deep in a network, the unstable units of a wide
    layer take their mean gain, since they are never all on their steepest pieces at once.
    """
    breaks, slopes, offsets = op.tables(node.shape)
    moves = torch.where(crosses, TOLERANCE * breaks.abs(), (oversteps + x.drift()).clamp(min=0))
    added = (slopes.diff(dim=0).abs() * moves).sum(0)
    added += TOLERANCE * offsets.gather(0, pieces)[0].abs()
    is_averaged = is_deep and node.size >= _WIDE
    unstable = slopes.square().mean(0).sqrt() if is_averaged else slopes.abs().amax(0)
    signs = random_factors(node, x.rows).flatten(1).flip(0).sign()
    gains = torch.where(crosses.any(0), signs * unstable, slopes.gather(0, pieces))
    return _after_switch(node, x, flat(x.errors) * gains, added)


def after_max(
    node: Node, x: CellErrors, leaders: Tensor, contested: Tensor, oversteps: Tensor
) -> CellErrors:
    """``oversteps`` is how far a rival passes each leader, or its whole tolerance if it may win."""
    passed = flat(x.errors)[:, leaders]
    passed[:, contested] = 0
    return _after_switch(node, x, passed, oversteps.clamp(min=0))


def _after_switch(node: Node, x: CellErrors, passed: Tensor, added: Tensor) -> CellErrors:
    errors = torch.addcmul(passed, random_factors(node, passed).flatten(1), added)
    return CellErrors(torch.cat([node.op(x.values), errors.reshape(-1, *node.shape)]))
