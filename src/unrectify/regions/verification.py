"""Deciding a property on the exact regions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from unrectify.graph.conditions import RAW_UNITS, Clause, Property
from unrectify.graph.network import Network
from unrectify.graph.structure import linear_part
from unrectify.regions.cells import Cells
from unrectify.regions.classes import clause_forms, parts_meeting
from unrectify.regions.partition import Partition
from unrectify.regions.solving import partition
from unrectify.support.errors import DomainError, NotPiecewiseLinearError
from unrectify.support.summary import Presentable, Status, Summary


@dataclass(frozen=True, eq=False)
class Verdict(Presentable):
    """``share`` is the part of the domain that violates the property.

    It is 0 where the outputs only touch the unsafe set, which is a violation too.
    """

    holds: bool
    share: float
    counterexample: np.ndarray | None
    outputs: np.ndarray | None
    scope: str

    def summary(self) -> Summary:
        summary = Summary("Property", details={"scope": self.scope})
        summary.add("holds", f"Holds on {self.scope}", self.holds, Status.EXACT)
        summary.add("violating_share", "Share that violates it", self.share, Status.EXACT)
        if not self.holds:
            summary.add("counterexample", "Counterexample", self.counterexample, Status.EXACT)
            summary.add("counterexample_outputs", "Its outputs", self.outputs, Status.EXACT)
        return summary


def verify(net: Network, prop: Property, **options: Any) -> Verdict:
    """Decide a property on its whole box. The options are those of ``partition``."""
    check_decidable(net, prop)
    return decide(partition(net, prop.box, **options), prop)


def check_decidable(net: Network, prop: Property) -> None:
    if RAW_UNITS in net.notes:
        raise DomainError("A .vnnlib file is in normalised units. Load without normalize=True.")
    if not prop.unsafe:
        raise DomainError("The property has no condition on the outputs. Add one, or use its box.")
    if (count := prop.unsafe[0].matrix.shape[1]) != net.output_size:
        raise DomainError(
            f"The property declares {count} outputs, but the network has {net.output_size}. "
            "Check that the two files belong together."
        )
    if linear_part(net)[1]:
        raise NotPiecewiseLinearError(
            "The property concerns outputs behind a smooth function, where it cannot be decided "
            "exactly. State it for that function's input, and name that node with --node."
        )


def decide(regions: Partition, prop: Property) -> Verdict:
    tolerance = float(regions.tolerances.max())
    scope = prop.scope if regions.domain is prop.box else "the zoomed box only"

    def violations(batch: slice, cells: Cells) -> tuple[float, float, np.ndarray | None]:
        """Their volume, and the size and centre of the largest."""
        maps = regions.tree.maps[batch]
        if parts := parts_meeting(cells, maps, prop.unsafe, tolerance):
            volumes = np.concatenate([part.volumes for part in parts])
            centres = np.concatenate([part.centres for part in parts])
            return volumes.sum(), volumes.max(), centres[volumes.argmax()]
        touches = (_touching_point(cells, maps, clause, tolerance) for clause in prop.unsafe)
        return 0.0, 0.0, next((point for point in touches if point is not None), None)

    found = [result for result in regions.map_batches(violations) if result[2] is not None]
    if not found:
        return Verdict(True, 0.0, None, None, scope)
    domain = regions.domain
    share = float(sum(result[0] for result in found)) / 2**domain.dimension
    point = domain.points(domain.from_unit(max(found, key=lambda result: result[1])[2]))  # type: ignore[arg-type]
    return Verdict(False, min(1.0, share), point, regions.network(point[None])[0], scope)


def _touching_point(
    cells: Cells, maps: np.ndarray, clause: Clause, tolerance: float
) -> np.ndarray | None:
    """A point that meets a clause to within rounding, though no volume does."""
    forms, slack = clause_forms(clause, maps), tolerance * np.abs(clause.matrix).sum(1)
    forms[..., -1] += np.where(clause.strict, -slack, slack)
    (owners,) = np.nonzero((cells.extremes(forms)[1] >= 0).all(1))
    cells = cells.picked(owners)
    for row in range(forms.shape[1]):
        cells = cells.clipped(forms[owners, row], np.zeros(1), np.arange(len(cells)))
    (found,) = np.nonzero(cells.sizes)
    return cells.picked(found[:1]).centres[0] if len(found) else None
