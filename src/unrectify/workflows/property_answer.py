"""Answering for a property beside other work, where "undecided" is better than a refusal."""

from contextlib import suppress
from typing import Any

import numpy as np

from unrectify.domains.domain import Box, Domain, check_domain
from unrectify.domains.properties import Property
from unrectify.graph.network import Network
from unrectify.regions.partition import Partition
from unrectify.support.errors import DomainError, NotPiecewiseLinearError, UnrectifyError
from unrectify.support.sizes import batch_length
from unrectify.support.spelling import either
from unrectify.support.summary import Status, Summary
from unrectify.verification import verdicts
from unrectify.verification.verdicts import ZOOMED, Verdict, decide, verify

_MOST_POINTS = 4096
_MULTIPLY_ADDS = 1 << 30  # For all the random points together.


def check_fits(net: Network, prop: Property) -> None:
    """Refuse a property that is not about this network. One that is hard to decide passes."""
    if not isinstance(prop, Property):
        raise DomainError(f"A {type(prop).__name__} is no property. Read one with load_property.")
    check_domain(net, prop.box)
    with suppress(NotPiecewiseLinearError):
        verdicts.check_decidable(net, prop)


def answer(
    net: Network,
    prop: Property,
    within: Domain | None = None,
    regions: Partition | None = None,
    seed: int = 0,
    **options: Any,
) -> tuple[bool | None, Summary]:
    """Decide what lies ``within`` a zoomed box, and try random points if that settles nothing.

    Returns whether the property holds on its whole box, or None if undecided, and a summary.
    ``regions`` are those of ``within``, if they are at hand. The options are those of ``verify``.
    """
    part = _restricted(prop, within)
    try:
        is_at_hand = regions is not None and regions.domain is part.box
        verdict = decide(regions, part) if regions and is_at_hand else verify(net, part, **options)
        holds, summary = verdict.holds, verdict.summary()
    except UnrectifyError as error:
        holds, summary = None, _without_verdict(part, str(error))
    if holds is False or (holds is True and part is prop):
        return holds, summary
    if (point := _random_counterexample(net, prop, seed)) is not None:
        return False, _violation_at(net, prop, point)
    if holds:
        remedy = either("Use the whole box.", "Decide it without --zoom and --fit.")
        summary = _without_verdict(prop, f"The zoom leaves out a part of its box. {remedy}")
        summary.add("holds_on_zoomed_box", f"Holds on {ZOOMED}", True, Status.EXACT)
        summary.details["scope"] = ZOOMED
    return None, summary


def _restricted(prop: Property, domain: Domain | None) -> Property:
    """The property on what its box shares with another. A point outside is no counterexample."""
    if not isinstance(domain, Box):
        return prop
    lower = np.maximum(domain.lower, prop.box.lower)
    upper = np.minimum(domain.upper, prop.box.upper)
    if np.array_equal([lower, upper], prop.box.definition()):
        return prop
    is_inside = np.array_equal([lower, upper], domain.definition())
    return Property(domain if is_inside else Box(lower, upper), prop.unsafe, ZOOMED)


def _without_verdict(prop: Property, reason: str) -> Summary:
    note = f"The property was not decided. {reason}"
    return Verdict(None, None, None, None, prop.scope, (note,)).summary()


def _violation_at(net: Network, prop: Property, point: np.ndarray) -> Summary:
    note = "It was found among random points, so the violating share is unknown."
    summary = Verdict(False, None, point, net(point[None])[0], prop.scope, (note,)).summary()
    summary.facts = [(field, value) for field, value in summary.facts if value is not None]
    return summary


def _random_counterexample(net: Network, prop: Property, seed: int) -> np.ndarray | None:
    """Try the centre, corners and inner points. Only a violation beyond rounding counts."""
    count = min(_MOST_POINTS, batch_length(net.input_size), _MULTIPLY_ADDS // net.cost)
    unit = np.random.default_rng(seed).uniform(-1, 1, (max(4, count), prop.box.dimension))
    unit[0], unit[1::2] = 0, np.sign(unit[1::2])
    points = prop.box.inputs_at(unit)
    outputs = net(points)
    best, found = -np.inf, None
    for clause in prop.unsafe:
        with np.errstate(all="ignore"):
            depths = (outputs @ clause.matrix.T + clause.offset).min(1, initial=np.inf)
        row = int(np.nan_to_num(depths, nan=-np.inf).argmax())
        if depths[row] > max(best, 0):
            best, found = depths[row], points[row]
    is_sure = found is not None and verdicts.is_counterexample(net, prop, found)
    return found if is_sure else None
