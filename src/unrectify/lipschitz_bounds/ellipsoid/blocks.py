"""The ellipsoid bound on a whole network, stretch by stretch where it is too wide for one."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
import torch

from unrectify.graph import ops
from unrectify.graph.network import Network
from unrectify.lipschitz_bounds.ellipsoid.plans import Plan, dense_plan, spectral_plan
from unrectify.lipschitz_bounds.ellipsoid.solver import (
    Ellipsoid,
    Ends,
    Problem,
    Solution,
    proof_seconds,
)
from unrectify.lipschitz_bounds.methods.arc_norms import ArcBounds, Ranges, times
from unrectify.numerics.rounding import gamma
from unrectify.support.budget import Budget

_REFINED_OUTPUTS = 32


@dataclass(frozen=True)
class Stretch:
    """The nodes after ``start`` up to ``end``. Every path passes both."""

    start: int
    end: int
    plan: Plan | None


def bottlenecks(arcs: ArcBounds) -> list[int]:
    """The ends of arcs that every path from input to output passes."""
    ends, found, reach = {0, *(measured.arc.target for measured in arcs.arcs)}, [], 0
    for node in arcs.net.nodes:
        if reach <= node.index and node.index in ends:
            found.append(node.index)
        reach = max([reach, *arcs.net.consumers[node.index]])
    return found


def plan_stretches(
    arcs: ArcBounds, ranges: Ranges, plain_start: bool, seconds: float
) -> list[Stretch]:
    """Join blocks into the longest stretches that one recursion can take in the time."""
    net = arcs.net

    def dense(start: int, end: int) -> Plan | None:
        plan = dense_plan(net, start, end, ranges, plain_start or start > 0)
        return plan if plan and proof_seconds(plan) < seconds else None

    def spectral(start: int, end: int) -> Plan | None:
        return spectral_plan(net, start, end, ranges) if plain_start or start > 0 else None

    cuts, stretches, first = bottlenecks(arcs), [], 0
    while first < len(cuts) - 1:
        last, plan = first + 1, None
        for planner in (dense, spectral):
            # Double the length while it works, then halve the step.
            reach, step, found = first, 1, None
            while step:
                trial = (
                    planner(cuts[first], cuts[reach + step]) if reach + step < len(cuts) else None
                )
                reach, step, found = (
                    (reach + step, 2 * step, trial) if trial else (reach, step // 2, found)
                )
            if found and (plan is None or reach > last):
                last, plan = reach, found
        stretches.append(Stretch(cuts[first], cuts[last], plan))
        first = last
    return stretches


def bound_by_stretches(
    arcs: ArcBounds, stretches: list[Stretch], ends: Ends, budget: Budget
) -> tuple[float, str, Solution | None]:
    """The product of each stretch's best bound, the methods used, and a lone stretch's solution.

    ``ends`` gives the norms at the network's two ends.
    """
    net, bounds, methods, solution = arcs.net, {0: 1.0}, {0: "norms along arcs"}, None
    for stretch in stretches:
        bounds[stretch.start] = arcs.along_arcs(stretch.start, stretch.end)[stretch.end]
        methods[stretch.start] = "norms along arcs"
    bounds[0] = times(bounds[0], _longest_change(net, ends))
    # A proof that is cut short is worth nothing, so one may run slightly over.
    last_moment = budget.shifted(0.1 + 0.05 * budget.seconds_left)
    useful = [s for s in stretches if s.plan and _can_gain(net, s, ends)]
    useful.sort(key=lambda stretch: stretch.plan.work)  # type: ignore[union-attr]
    for place, stretch in enumerate(useful):
        assert stretch.plan
        # Set aside the time of the proofs that will fit, and share out the rest for tuning.
        costs = np.array([proof_seconds(s.plan) for s in useful[place:] if s.plan]) + 1e-3
        costs = costs[costs.cumsum() < budget.seconds_left]
        if not len(costs):
            break
        spare = (budget.seconds_left - costs.sum()) * np.sqrt(costs[0]) / np.sqrt(costs).sum()
        share = 1.0 if len(costs) == 1 else (costs[0] + spare) / max(budget.seconds_left, 1e-9)
        is_first, is_last = stretch.start == 0, stretch.end == len(net.nodes) - 1
        is_dense = stretch.plan.method == "ellipsoid"
        own_ends = Ends(
            ends.input_norm if is_first else 2,
            ends.output_norm if is_last and is_dense else 2,
            ends.directions if is_first else None,
        )
        solution = _solve(
            Problem(stretch.plan, own_ends), net.output_size, budget.share(share), last_moment
        )
        if solution.bound < bounds[stretch.start]:
            bounds[stretch.start], methods[stretch.start] = solution.bound, stretch.plan.method
    total = 1.0
    for bound in bounds.values():
        total = times(total, bound)
    method = " + ".join(sorted(set(methods.values())))
    return total, method, solution if len(stretches) == 1 else None


def _can_gain(net: Network, stretch: Stretch, ends: Ends) -> bool:
    """A single arc's own norm is already the best that the recursion could find in ℓ2."""
    nodes = net.nodes[stretch.start + 1 : stretch.end + 1]
    is_one_arc = (
        all(isinstance(node.op, ops.Affine) for node in nodes[:-1]) and len(nodes[-1].inputs) == 1
    )
    is_alone = stretch.start == 0 and stretch.end == len(net.nodes) - 1
    return is_alone or not is_one_arc or (stretch.start == 0 and ends.input_norm != 2)


def _longest_change(net: Network, ends: Ends) -> float:
    """The largest ℓ2 length, at the first node, of a change of norm 1."""
    size = net.input_size if ends.directions is None else ends.directions.shape[1]
    length = 1.0 if ends.input_norm == 2 else math.sqrt(size) * (1 + gamma(1))
    if ends.directions is None:
        return length
    values = torch.linalg.svdvals(ends.directions)
    least = float(values[-1] - gamma(8 * size) * values[0])
    return length / least if least > 0 else math.inf


def _solve(problem: Problem, outputs: int, tuning: Budget, budget: Budget) -> Solution:
    """In the ℓ∞ norm, outputs share multipliers at first. Then the largest get their own."""
    solver = Ellipsoid(problem)
    if problem.ends.output_norm == 2 or outputs == 1:
        return solver.solve(tuning, budget)
    shared = solver.solve(tuning.share(0.4), budget)
    if shared.by_row is None:
        return shared
    by_row = shared.by_row
    refined: set[int] = set()
    while (row := int(by_row.argmax())) not in refined and len(refined) < _REFINED_OUTPUTS:
        if tuning.seconds_left < 3 * proof_seconds(problem.plan) + 0.02:
            break
        refined.add(row)
        share = tuning.share(1 / max(1, min(8, len(by_row) - len(refined) + 1)))
        own = Ellipsoid(dataclasses.replace(problem, rows=[row])).solve(
            share, budget, shared.parameters, 150
        )
        by_row = by_row if own.by_row is None else torch.minimum(by_row, own.by_row)
    return Solution(float(by_row.max()), by_row, shared.parameters)
