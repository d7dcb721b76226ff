"""Bracketing a Lipschitz constant by the best methods that fit the time."""

import contextlib
import math
from collections.abc import Sequence

import numpy as np
import torch

from unrectify.domains.domain import MAX_DIMENSION, Box, Domain, check_domain
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.draft import Draft
from unrectify.graph.network import Network, Port, check_network
from unrectify.graph.selection import with_outputs
from unrectify.graph.structure import is_piecewise_linear
from unrectify.lipschitz_bounds.bracket import EXACT_GAP, Bracket
from unrectify.lipschitz_bounds.ellipsoid.blocks import bound_by_stretches, plan_stretches
from unrectify.lipschitz_bounds.ellipsoid.solver import Ends, Problem
from unrectify.lipschitz_bounds.methods.arc_norms import ArcBounds, Ranges, absolute_bound, times
from unrectify.lipschitz_bounds.methods.branching import Brancher
from unrectify.lipschitz_bounds.metric import Metric, checked_norm
from unrectify.lipschitz_bounds.witnesses import WitnessSearch
from unrectify.numerics.rounding import gamma
from unrectify.propagation.intervals import input_ranges
from unrectify.support.budget import Budget
from unrectify.support.errors import InconsistencyError, LimitError
from unrectify.support.torch_modes import in_plain_torch

_ENUMERABLE = 64  # Open units on a domain, where linear programs prune the patterns,
_ENUMERABLE_GLOBALLY = 12  # and without one.
_NARROW = 50_000  # Multiply-adds for one sample.
_SEARCHED_DIMENSIONS = 3


@in_plain_torch
def lipschitz(
    net: Network,
    domain: Domain | None = None,
    norm: float = 2,
    outputs: Sequence[int] | int | None = None,
    seconds: float = 10,
) -> Bracket:
    """Bracket the Lipschitz constant, everywhere or between inputs in a domain.

    ``norm``, 2 or ``math.inf``, measures both inputs and outputs. ``outputs`` picks flat output
    indices. The time of compiling kernels on the very first run is not counted in ``seconds``.
    """
    check_network(net)
    checked_norm(norm)
    Budget.of(seconds)
    if domain is not None:
        check_domain(net, domain)
    net = with_outputs(net.to("cpu"), outputs)
    dimension = domain.dimension if domain else net.input_size
    has_regions = is_piecewise_linear(net) and dimension <= (
        MAX_DIMENSION if domain else _SEARCHED_DIMENSIONS
    )
    if has_regions:  # Only this method needs numba, which is slow to import.
        from unrectify.lipschitz_bounds.methods.regions import bound_by_regions, prepare_kernels

        prepare_kernels(domain)
    budget = Budget.of(0.9 * seconds)
    work = _Bracketing(net, domain, norm, budget)
    if has_regions and not work.is_settled:
        bound = bound_by_regions(net, work.search, budget.share(0.7 if domain else 0.1))
        work.offer(bound, "exact partition")
    if not work.is_settled:
        # The upper end of a wide network needs nearly all the time.
        share = 0.8 if work.upper == math.inf else 0.3 if net.cost < _NARROW else 0.1
        work.search.search(budget.share(share), work.target)
    if not work.is_settled and work.upper < math.inf:
        work.tighten(budget)
    if not work.is_settled and budget.seconds_left > 0.1 * seconds:
        work.search.search(budget.share(0.8), work.target)
    return work.bracket()


class _Bracketing:
    def __init__(self, net: Network, domain: Domain | None, norm: float, budget: Budget) -> None:
        self.net, self.domain, self.norm = net, domain, norm
        self.ranges = input_ranges(net, domain)
        self.arcs = ArcBounds(net, self.ranges, budget.share(0.7))
        self.search = WitnessSearch(net, Metric(domain, norm))
        self.brancher = Brancher(net, self.ranges, self.search)
        self.upper, self.method = math.inf, "none"

        free = as_tensor(domain.reach > 0 if domain else np.ones(net.input_size))
        length = 1.0 if norm == 2 else math.sqrt(float(free.sum())) * (1 + gamma(1))
        self.paper = times(length, self.arcs.by_the_paper()[-1])
        self.per_arc = times(length, self.arcs.along_arcs()[len(net.nodes) - 1])
        self.offer(self.per_arc, "norms along arcs")
        if norm != 2:
            self.offer(absolute_bound(net, self.ranges, free), "absolute weights")
        if self.brancher.has_jacobian:
            with contextlib.suppress(LimitError):
                bound = self.brancher.jacobian_bound({}, budget.share(0.5))[0]
                self.offer(bound, "interval Jacobian")

    def offer(self, bound: float, method: str) -> None:
        if bound < self.upper:
            self.upper, self.method = bound, method

    @property
    def target(self) -> float:
        return self.upper / (1 + EXACT_GAP / 10)

    @property
    def is_settled(self) -> bool:
        return self.search.best.gain >= self.target

    def tighten(self, budget: Budget) -> None:
        brancher = self.brancher
        limit = _ENUMERABLE if self.domain else _ENUMERABLE_GLOBALLY
        can_enumerate = brancher.has_jacobian and brancher.open_count <= limit
        net, ranges, ends = restricted(
            self.net, self.domain, self.ranges, Ends(self.norm, self.norm)
        )
        arcs = self.arcs if net is self.net else ArcBounds(net, ranges, budget.share(0.3))
        stretches = plan_stretches(arcs, ranges, ends.is_plain, budget.seconds_left)
        bound, method, solution = bound_by_stretches(
            arcs, stretches, ends, budget.share(0.3 if can_enumerate else 1)
        )
        self.offer(bound, method)
        if self.is_settled:
            return
        if can_enumerate:
            self.offer(brancher.enumerate(self.upper, budget), "branching on switches")
        elif self.domain and solution and solution.parameters is not None and brancher.open_count:
            plan = stretches[0].plan
            if plan and plan.method == "ellipsoid":
                brancher = Brancher(net, ranges, self.search)
                bound = brancher.refine(Problem(plan, ends), solution, budget.share(0.95))
                self.offer(bound, "ellipsoid with branching")

    def bracket(self) -> Bracket:
        witness, notes, obstacle = self.search.best, [], None
        if self.upper == math.inf and (obstacle := self.arcs.obstacle):
            remedy = "A smaller domain may have one." if self.domain else "A box may have one."
            notes.append(
                f"{obstacle.name!r} ({obstacle.op.label}) has no finite bound here. {remedy}"
            )
        if witness.assured > self.upper:
            raise InconsistencyError(
                f"Two inputs have the gain {witness.gain!r}, which is above the bound "
                f"{self.upper!r} that {self.method} gave"
            )
        return Bracket(
            # A gain can pass a tight bound by its own rounding, which is then taken off.
            witness.gain if witness.gain <= self.upper else max(witness.assured, 0.0),
            self.upper,
            witness.inputs,
            self.method,
            self.paper,
            self.per_arc,
            self.norm,
            self.domain is None,
            obstacle.name if obstacle else None,
            tuple(notes),
        )


def restricted(
    net: Network, domain: Domain | None, ranges: Ranges, ends: Ends
) -> tuple[Network, Ranges, Ends]:
    """The network as a function of the domain's coordinates, so that no other change counts."""
    if domain is None or (isinstance(domain, Box) and domain.dimension == net.input_size):
        return net, ranges, ends
    draft = Draft((domain.dimension,), "coordinates")
    if isinstance(domain, Box):
        positions = np.full(net.input_size, -1)
        positions[domain.axes] = np.arange(domain.dimension)
        inputs = draft.gather(draft.input, positions, domain.origin)
    else:
        ends = Ends(ends.input_norm, ends.output_norm, torch.from_numpy(domain.directions))
        inputs = draft.node(
            ops.Dense(as_tensor(domain.directions.T), bias=as_tensor(domain.origin)), draft.input
        )
    values = draft.insert(net, inputs)
    result = draft.finish(values[-1:], [Port("coordinates", (1, domain.dimension))])
    return result, {values[index].index: bounds for index, bounds in ranges.items()}, ends
