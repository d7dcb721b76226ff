"""Halving the domain under interval bounds. It is slow, but needs no fold and so has no limits."""

import math
from collections.abc import Sequence

import numpy as np

from unrectify.domains.domain import AxisDomain, Box, Domain, Point
from unrectify.numerics.rounding import TINY, gamma
from unrectify.propagation.intervals import domain_bounds
from unrectify.search.driver import Bounded, Expansion
from unrectify.search.problem import Part, Problem
from unrectify.support.budget import Budget

_NARROWEST = 2.0**-40  # In unit coordinates. Below it, the rounding of the inputs takes over.


def box_around(domain: Domain, low: np.ndarray, high: np.ndarray) -> Domain:
    """A domain that is proven to hold the inputs between these unit coordinates."""
    if (low == -1).all() and (high == 1).all():
        return domain
    if isinstance(domain, AxisDomain):  # Its directions would be a large identity matrix.
        lower, upper = domain.inputs_at(low), domain.inputs_at(high)
        sizes = domain.extent
    else:
        moves = np.stack([domain.from_unit(low), domain.from_unit(high)])[..., None]
        terms = moves * domain.directions
        lower, upper = (domain.origin + end.sum(0) for end in (terms.min(0), terms.max(0)))
        ends = np.maximum(-domain.low, domain.high)
        sizes = np.abs(domain.origin) + ends @ np.abs(domain.directions)
    margin, (least, most) = gamma(domain.dimension + 4) * sizes + TINY, domain.bounds()
    return Box(np.maximum(least, lower - margin), np.minimum(most, upper + margin))


class HalvingBrancher:
    batch_size = 1

    def __init__(self, problem: Problem) -> None:
        self.problem, self.cell_bytes = problem, 600 + 16 * problem.domain.dimension

    def roots(self, groups: Sequence[int]) -> list[Bounded[Part]]:
        ones = np.ones(self.problem.domain.dimension)
        return [(math.inf, Part(group, -ones, ones)) for group in groups]

    def locate(self, cell: Part) -> Part:
        return cell

    def expand(
        self, cells: Sequence[Bounded[Part]], floor: float, budget: Budget
    ) -> Expansion[Part]:
        ((_, part),) = cells
        net, domain, rows = self.problem.net, self.problem.domain, self.problem.groups[part.group]
        lower, upper = domain_bounds(net, box_around(domain, part.low, part.high))
        row = min(rows, key=upper.__getitem__)
        if (bound := float(upper[row])) <= floor:
            return Expansion(settled=bound)
        middle, widths = (part.low + part.high) / 2, part.high - part.low
        least, most = domain_bounds(net, Point(domain.inputs_at(middle)))
        # Halving cannot narrow the bounds below those of a single input.
        is_blurred = not 4 * (most[row] - least[row]) < upper[row] - lower[row]
        if is_blurred or widths.max(initial=0) <= _NARROWEST:
            return Expansion(stuck=[(bound, part)], witnesses=[middle])
        is_cut = np.arange(len(widths)) == widths.argmax()
        below = Part(part.group, part.low, np.where(is_cut, middle, part.high))
        above = Part(part.group, np.where(is_cut, middle, part.low), part.high)
        return Expansion([(bound, below), (bound, above)], witnesses=[middle])
