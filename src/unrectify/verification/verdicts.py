"""Deciding a property. Regions suggest a counterexample and give the share, but prove nothing."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from unrectify.domains.domain import Domain
from unrectify.domains.properties import Clause, Property
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.network import Network
from unrectify.graph.scores import linear_part
from unrectify.propagation.intervals import output_bounds
from unrectify.propagation.proven_forms import ProvenForms, through_linear
from unrectify.regions.comparisons import tolerances_on
from unrectify.regions.geometry.cells import Cells
from unrectify.regions.geometry.conditions import outputs_near_conditions, parts_meeting
from unrectify.regions.partition import Partition
from unrectify.regions.partitioning import partition
from unrectify.regions.proofs import rational
from unrectify.regions.proofs.cover import cover, enclosing_parts
from unrectify.support.budget import UNLIMITED, Budget, BudgetSpentError
from unrectify.support.errors import DomainError, NotPiecewiseLinearError, PrecisionError
from unrectify.support.spelling import either
from unrectify.support.summary import Presentable, Status, Summary
from unrectify.support.torch_modes import in_plain_torch

ZOOMED = "the zoomed box only"
_BETWEEN_FLOATS = (
    "The property fails in exact arithmetic, at an input that float64 cannot hold. The "
    "counterexample is that input rounded, and misses the unsafe outputs by rounding."
)
_OUT_OF_TIME = "The time ran out before the property was decided. Allow more seconds."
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
            exactly = functools.partial(summary.add, status=Status.EXACT, every_digit=True)
            exactly("counterexample", "Counterexample", self.counterexample)
            exactly("counterexample_outputs", "Its outputs", self.outputs)
        return summary


def verify(
    net: Network, prop: Property, *, seconds: float | Budget = math.inf, **options: Any
) -> Verdict:
    """Decide whether ``net`` meets ``prop`` on its whole box. ``options`` go to ``partition``.

    If the regions are found in ``seconds`` but the proof is not, the verdict is undecided.
    """
    check_decidable(net, prop)
    budget = Budget.of(seconds)
    try:
        regions = partition(net, prop.box, seconds=budget, **options)
    except PrecisionError:  # The proof needs no regions. Only the share stays unknown.
        return _decide(net, prop.box, prop, None, budget)
    return decide(regions, prop, budget)


def check_decidable(net: Network, prop: Property) -> None:
    if net.in_raw_units:
        scaling = either("normalize=True", "--normalize")
        raise DomainError(f"A .vnnlib file is in normalised units. Load without {scaling}.")
    if not prop.unsafe:
        raise DomainError("The property has no condition on the outputs. Add one, or use its box.")
    if (count := prop.unsafe[0].matrix.shape[1]) != net.output_size:
        raise DomainError(
            f"The property declares {count} outputs, but the network has {net.output_size}. "
            "Check that the two files belong together."
        )
    if linear_part(net)[1]:
        how = either("cut the network there with subgraph", "name that node with --node")
        raise NotPiecewiseLinearError(
            "The property concerns outputs behind a smooth function, where it cannot be decided "
            f"exactly. State it for that function's input, and {how}."
        )


def decide(regions: Partition, prop: Property, budget: Budget = UNLIMITED) -> Verdict:
    """The verdict on the domain of some regions, which may be a part of the property's box."""
    return _decide(regions.network, regions.domain, prop, regions, budget)


@in_plain_torch
def _decide(
    net: Network, domain: Domain, prop: Property, regions: Partition | None, budget: Budget
) -> Verdict:
    scope = prop.scope if domain is prop.box else ZOOMED
    try:
        share, guess = _violating_part(regions, prop, budget) if regions else (None, None)
        point, notes = _counterexample(net, domain, prop, guess, budget)
    except BudgetSpentError:
        point, notes = None, (_OUT_OF_TIME,)
    if point is not None:
        return Verdict(False, share, point, net(point[None])[0], scope, notes)
    if notes:
        return Verdict(None, None, None, None, scope, notes)
    return Verdict(True, 0.0, None, None, scope)


def _counterexample(
    net: Network, domain: Domain, prop: Property, guess: np.ndarray | None, budget: Budget
) -> tuple[np.ndarray | None, tuple[str, ...]]:
    """A violating input, and any reservations. With neither, the property is proven to hold."""
    exact = rational.ExactNetwork(net, domain, budget) if rational.can_take(net) else None
    if guess is not None and is_counterexample(net, prop, guess, exact):
        return guess, ()
    for planes in _suspect_cells(net, domain, prop, budget):
        if exact is None:
            return None, (_TOO_WIDE,)
        rounded = None
        for rounded in exact.inputs_meeting(prop.unsafe, planes):
            if is_counterexample(net, prop, rounded, exact):
                return rounded, ()
        if rounded is not None:
            return rounded, (_BETWEEN_FLOATS,)
    return None, ()


def _violating_part(
    regions: Partition, prop: Property, budget: Budget
) -> tuple[float, np.ndarray | None]:
    """The share of the domain that violates, and the input at the centre of its largest piece."""

    def violations(batch: slice, cells: Cells) -> tuple[float, float, np.ndarray] | None:
        contested = functools.partial(outputs_near_conditions, clauses=prop.unsafe)
        tolerances = tolerances_on(regions, batch, cells, contested)
        parts = parts_meeting(cells, regions.tree.maps[batch], prop.unsafe, tolerances)
        if not parts:
            return None
        volumes = np.concatenate([part.volumes for part in parts])
        centres = np.concatenate([part.centres for part in parts])
        return volumes.sum(), volumes.max(), centres[volumes.argmax()]

    found = [part for part in regions.map_batches(violations, budget) if part]
    if not found:
        return 0.0, None
    totals, largest, centres = zip(*found)
    share = math.fsum(totals) / regions.domain.first_cell.volume
    return share, regions.domain.inputs_at(centres[np.argmax(largest)])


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
