"""Deciding a property. Regions suggest a counterexample and give the share, but prove nothing."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from unrectify.domains.domain import Domain
from unrectify.domains.properties import RAW_UNITS, Clause, Property
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.network import Network
from unrectify.graph.scores import linear_part
from unrectify.propagation.intervals import output_bounds
from unrectify.propagation.proven_forms import ProvenForms, through_linear
from unrectify.regions.geometry.cells import Cells
from unrectify.regions.geometry.classes import outputs_near_conditions, parts_meeting
from unrectify.regions.partition import Partition
from unrectify.regions.partitioning import compile_kernels, partition
from unrectify.regions.proofs import rational
from unrectify.regions.proofs.cover import compile_cover, cover, enclosing_parts
from unrectify.support.budget import UNLIMITED, Budget, BudgetSpentError
from unrectify.support.errors import DomainError, NotPiecewiseLinearError, PrecisionError
from unrectify.support.summary import Presentable, Status, Summary
from unrectify.support.torch_modes import in_plain_torch

_BETWEEN_FLOATS = (
    "The property fails in exact arithmetic, at an input that float64 cannot hold. The "
    "counterexample is that input rounded, and misses the unsafe outputs by rounding."
)
_TOO_WIDE = (
    "The outputs come within rounding of the unsafe set, and the network is too wide to settle "
    "that in exact arithmetic. Move the condition by a small margin."
)


@dataclass(frozen=True, eq=False)
class Verdict(Presentable):
    """``holds`` is proven either way, or is None if the property is undecided.

    ``share`` is the part of the domain that violates the property. It is 0 where the outputs only
    touch the unsafe set, which is a violation too, and None where float64 cannot resolve regions.
    """

    holds: bool | None
    share: float | None
    counterexample: np.ndarray | None
    outputs: np.ndarray | None
    scope: str
    notes: tuple[str, ...] = ()

    def summary(self) -> Summary:
        summary = Summary("Property", notes=list(self.notes), details={"scope": self.scope})
        if self.holds is None:
            summary.add("holds", f"Holds on {self.scope}", "undecided")
            summary.details["holds"] = None
            return summary
        summary.add("holds", f"Holds on {self.scope}", self.holds, Status.EXACT)
        summary.add("violating_share", "Share that violates it", self.share, Status.EXACT)
        if self.holds is False:
            for key, label, values in (
                ("counterexample", "Counterexample", self.counterexample),
                ("counterexample_outputs", "Its outputs", self.outputs),
            ):
                summary.add(key, label, values, Status.EXACT, every_digit=True)
        return summary


def verify(
    net: Network, prop: Property, *, seconds: float | Budget = math.inf, **options: Any
) -> Verdict:
    """Decide a property on its whole box. The options are those of ``partition``.

    If the regions are found in ``seconds`` but the proof is not, the verdict is undecided.
    """
    check_decidable(net, prop)
    if Budget.of(seconds).seconds_left < math.inf:
        compile_kernels()
        compile_cover()
    budget = Budget.of(seconds)
    try:
        regions = partition(net, prop.box, seconds=budget, **options)
    except PrecisionError:  # The proof needs no regions. Only the share stays unknown.
        return _decide(net, prop.box, prop, None, budget)
    return decide(regions, prop, budget)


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


def decide(regions: Partition, prop: Property, budget: Budget = UNLIMITED) -> Verdict:
    """The verdict on the domain of some regions, which may be a part of the property's box."""
    return _decide(regions.network, regions.domain, prop, regions, budget)


@in_plain_torch
def _decide(
    net: Network, domain: Domain, prop: Property, regions: Partition | None, budget: Budget
) -> Verdict:
    scope = prop.scope if domain is prop.box else "the zoomed box only"
    exact = rational.ExactNetwork(net, domain, budget) if rational.can_take(net) else None

    def violated(point: np.ndarray, *notes: str) -> Verdict:
        return Verdict(False, share, point, net(point[None])[0], scope, notes)

    try:
        share, point = _violating_part(regions, prop, budget) if regions else (None, None)
        if point is not None and is_counterexample(net, prop, point, exact):
            return violated(point)
        between_floats = None
        for planes in _suspect_cells(net, domain, prop, budget):
            if exact is None:
                return Verdict(None, None, None, None, scope, (_TOO_WIDE,))
            for point in exact.inputs_meeting(prop.unsafe, planes):
                if is_counterexample(net, prop, point, exact):
                    return violated(point)
                between_floats = point
            if between_floats is not None:
                return violated(between_floats, _BETWEEN_FLOATS)
    except BudgetSpentError:
        note = "The time ran out before the property was decided. Allow more seconds."
        return Verdict(None, None, None, None, scope, (note,))
    return Verdict(True, 0.0, None, None, scope)


def _violating_part(
    regions: Partition, prop: Property, budget: Budget
) -> tuple[float, np.ndarray | None]:
    """Its share of the domain, and the input at the centre of its largest piece."""

    def violations(batch: slice, cells: Cells) -> tuple[float, float, np.ndarray] | None:
        matter = functools.partial(outputs_near_conditions, clauses=prop.unsafe)
        tolerances = regions.tolerances_on(batch, cells, matter)
        parts = parts_meeting(cells, regions.tree.maps[batch], prop.unsafe, tolerances)
        if not parts:
            return None
        volumes = np.concatenate([part.volumes for part in parts])
        centres = np.concatenate([part.centres for part in parts])
        return volumes.sum(), volumes.max(), centres[volumes.argmax()]

    found, domain = list(filter(None, regions.map_batches(violations, budget))), regions.domain
    if not found:
        return 0.0, None
    share = math.fsum(volume for volume, _, _ in found) / 2**domain.dimension
    return share, domain.points(domain.from_unit(max(found, key=lambda part: part[1])[2]))


def is_counterexample(
    net: Network, prop: Property, point: np.ndarray, exact: rational.ExactNetwork | None = None
) -> bool:
    """Whether an input is proven to give unsafe outputs: by bounds or else by ``exact``."""
    lower, upper = output_bounds(net, point)
    if np.isfinite([lower, upper]).all() and any(
        rational.meets_throughout(clause, lower, upper) for clause in prop.unsafe
    ):
        return True
    return exact is not None and exact.meets_at(prop.unsafe, point)


def _suspect_cells(
    net: Network, domain: Domain, prop: Property, budget: Budget
) -> Iterator[np.ndarray]:
    """The planes of some cells. Outside these, the outputs are proven to be safe."""
    for cells, outputs in cover(net, domain, False, budget):
        suspects = [_may_meet(cells, outputs, clause) for clause in prop.unsafe]
        yield from map(cells.planes_of, np.unique(np.concatenate(suspects)))


def _may_meet(cells: Cells, outputs: ProvenForms, clause: Clause) -> np.ndarray:
    """The numbers of the cells that are not proven to miss a clause."""
    owners = np.arange(len(cells))
    if not len(clause.offset):
        return owners
    rows = ops.Dense(as_tensor(clause.matrix), bias=as_tensor(clause.offset))
    conditions = through_linear(rows, [outputs], [clause.matrix.shape[1:]], clause.offset.shape)
    forms, errors = conditions.forms.mT.numpy(), conditions.errors[:, -1].numpy()
    for row, is_strict in enumerate(clause.strict):
        is_zero = ~forms[owners, row].any(1) & (errors[owners, row] == 0)
        (chosen,) = np.nonzero((cells.sizes > 0) & ~(is_zero & is_strict))
        owners = owners[chosen]
        cells = enclosing_parts(cells, forms[owners, row], errors[owners, row], chosen)
    return owners[cells.sizes > 0]
