"""The ellipsoid bound on a whole network, block by block where it is too wide for one recursion."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unrectify.domains.domain import AxisDomain, Domain
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.draft import Draft
from unrectify.graph.network import Network, Port
from unrectify.lipschitz_bounds.arcs import ArcBounds, times
from unrectify.lipschitz_bounds.ellipsoid.plans import Plan, dense_plan, spectral_plan
from unrectify.lipschitz_bounds.ellipsoid.solver import Ellipsoid, Ends, Problem, Solution
from unrectify.lipschitz_bounds.metric import DECOMPOSITION_ROUNDINGS, longest_change
from unrectify.lipschitz_bounds.node_constants import Ranges
from unrectify.numerics.rounding import gamma
from unrectify.propagation.intervals import input_ranges
from unrectify.support.budget import Budget

# Shares of the budget.
_COMMON_SHARE = 0.4  # In ℓ∞, for the multipliers that all outputs have in common.
_OUTPUT_SHARE = 1 / 8  # The least for an output that then gets its own.
_OVERRUN_SHARE, _OVERRUN_SECONDS = 0.05, 0.1  # For a proof, which is worthless if cut short.

_REFINED_OUTPUTS, _REFINING_EVALUATIONS = 32, 150
_LEAST_PROOF_SECONDS, _STARTING_SECONDS = 1e-3, 0.02  # What even the smallest problem takes.


class Block(NamedTuple):
    """The nodes after ``start`` up to ``end``. Every path passes both."""

    start: int
    end: int
    plan: Plan | None


class Tuned(NamedTuple):
    """One dense recursion that takes the whole network of ``arcs``, with its solution."""

    arcs: ArcBounds
    problem: Problem
    bound: float
    parameters: Tensor


class EllipsoidBound(NamedTuple):
    value: float
    method: str
    tuned: Tuned | None
    by_output: Tensor | None = None  # In the ℓ∞ norm, a bound for each output where one is known.


def ellipsoid_bound(
    net: Network, domain: Domain | None, ends: Ends, budget: Budget, arcs: ArcBounds | None = None
) -> EllipsoidBound:
    """Bound the tensors, measure the arcs, choose blocks, and multiply each block's best bound.

    ``arcs`` are those of the network on the domain, if they have been measured already.
    """
    ranges = arcs.ranges if arcs else input_ranges(net, domain)
    net, ranges, ends = _on_coordinates(net, domain, ranges, ends)
    if arcs is None or arcs.net is not net:
        arcs = ArcBounds(net, ranges, budget)
    blocks = _choose_blocks(arcs, ends.is_plain, budget)
    bounds = {0: 1.0} | {b.start: arcs.along_arcs(b.start, b.end)[b.end] for b in blocks}
    bounds[0] = times(bounds[0], _longest_change(net, ends))
    methods, tuned = dict.fromkeys(bounds, "norms along arcs"), None
    by_output = None
    deadline = budget.moment + _OVERRUN_SECONDS + _OVERRUN_SHARE * budget.seconds_left
    useful = [(b.plan, b) for b in blocks if b.plan and _can_gain(net, b, ends)]
    useful.sort(key=lambda pair: pair[0].work)
    for place, (plan, block) in enumerate(useful):
        if not (share := _share_of_first([later for later, _ in useful[place:]], budget)):
            break
        own_ends = ends if block.start == 0 else Ends(2, ends.output_norm)
        if block.end < len(net.nodes) - 1 or not plan.is_dense:
            own_ends = dataclasses.replace(own_ends, output_norm=2)
        problem = Problem(plan, own_ends)
        solution = _solve(problem, net.output_size, budget.share(share), deadline)
        if solution.bound < bounds[block.start]:
            bounds[block.start], methods[block.start] = solution.bound, plan.method
        by_output = by_output if solution.by_row is None else solution.by_row
        if len(blocks) == 1 and plan.is_dense and solution.parameters is not None:
            tuned = Tuned(arcs, problem, solution.bound, solution.parameters)
    total = functools.reduce(times, bounds.values())
    if by_output is not None:  # They are the last block's.
        earlier = functools.reduce(times, (bounds[b.start] for b in blocks[:-1]), 1.0)
        by_output = by_output.new_tensor([times(earlier, own) for own in by_output.tolist()])
    return EllipsoidBound(total, " + ".join(sorted(set(methods.values()))), tuned, by_output)


def _on_coordinates(
    net: Network, domain: Domain | None, ranges: Ranges, ends: Ends
) -> tuple[Network, Ranges, Ends]:
    """The network as a function of the domain's coordinates, so that no other change counts."""
    if domain is None or (isinstance(domain, AxisDomain) and domain.dimension == net.input_size):
        return net, ranges, ends
    draft = Draft((domain.dimension,), "coordinates")
    if isinstance(domain, AxisDomain):
        positions = np.full(net.input_size, -1)
        positions[domain.axes] = np.arange(domain.dimension)
        inputs = draft.gather(draft.input, positions, domain.origin)
    else:
        ends = dataclasses.replace(ends, directions=torch.from_numpy(domain.directions))
        placing = ops.Dense(as_tensor(domain.directions.T), bias=as_tensor(domain.origin))
        inputs = draft.node(placing, draft.input)
    values = draft.insert(net, inputs)
    result = draft.finish(values[-1:], [Port("coordinates", (1, domain.dimension))])
    return result, {values[index].index: bounds for index, bounds in ranges.items()}, ends


def _choose_blocks(arcs: ArcBounds, plain_start: bool, budget: Budget) -> list[Block]:
    """The longest blocks that one recursion can take in the time."""

    def dense(start: int, end: int) -> Plan | None:
        plan = dense_plan(arcs.net, start, end, arcs.ranges, plain_start or start > 0)
        return plan if plan and plan.proof_seconds < budget.seconds_left else None

    def spectral(start: int, end: int) -> Plan | None:
        return spectral_plan(arcs.net, start, end, arcs.ranges) if plain_start or start else None

    cuts, blocks = arcs.bottlenecks(), []
    while len(cuts) > 1:
        found = [_longest_block(cuts, planner) for planner in (dense, spectral)]
        blocks.append(max(found, key=lambda block: (block.end, block.plan is not None)))
        cuts = cuts[cuts.index(blocks[-1].end) :]
    return blocks


def _longest_block(cuts: list[int], planner: Callable[[int, int], Plan | None]) -> Block:
    """From the first cut, double the stride while there is a plan, and halve it otherwise."""
    block, reach, stride = Block(cuts[0], cuts[1], None), 0, 1
    while stride:
        if reach + stride < len(cuts) and (plan := planner(cuts[0], cuts[reach + stride])):
            reach += stride
            block, stride = Block(cuts[0], cuts[reach], plan), 2 * stride
        else:
            stride //= 2
    return block


def _share_of_first(plans: list[Plan], budget: Budget) -> float:
    """Set aside the time of the proofs that will fit, and share out the rest for tuning."""
    left = budget.seconds_left
    costs = np.array([plan.proof_seconds for plan in plans]) + _LEAST_PROOF_SECONDS
    costs = costs[costs.cumsum() < left]
    if budget.is_spent or not len(costs):
        return 0.0
    return costs[0] / left + (1 - costs.sum() / left) * np.sqrt(costs[0]) / np.sqrt(costs).sum()


def _can_gain(net: Network, block: Block, ends: Ends) -> bool:
    """A single arc's own norm is already the best that the recursion could find in ℓ2."""
    *chain, last = net.nodes[block.start + 1 : block.end + 1]
    is_one_arc = len(last.inputs) == 1 and all(isinstance(node.op, ops.Affine) for node in chain)
    return not is_one_arc or (block.start == 0 and (last is net.nodes[-1] or ends.input_norm != 2))


def _longest_change(net: Network, ends: Ends) -> float:
    """The largest ℓ2 length, at the first node, of a change of norm 1."""
    if ends.directions is None:
        return longest_change(net.input_size, ends.input_norm)
    size, values = ends.directions.shape[1], torch.linalg.svdvals(ends.directions)
    least = float(values[-1] - gamma(DECOMPOSITION_ROUNDINGS * size) * values[0])
    return longest_change(size, ends.input_norm) / least if least > 0 else math.inf


def _solve(problem: Problem, outputs: int, budget: Budget, deadline: float) -> Solution:
    """In the ℓ∞ norm, outputs share multipliers at first. Then the largest get their own."""
    if problem.ends.output_norm == 2 or outputs == 1:
        return Ellipsoid(problem, deadline).solve(budget)
    common = Ellipsoid(problem, deadline).solve(budget.share(_COMMON_SHARE))
    if (by_row := common.by_row) is None:
        return common
    refined: set[int] = set()
    # Another output needs the time of a proof, and of an evaluation with its gradient.
    starting = budget.shifted(-3 * problem.plan.proof_seconds - _STARTING_SECONDS)
    while (row := int(by_row.argmax())) not in refined and len(refined) < _REFINED_OUTPUTS:
        if starting.is_spent:
            break
        share = budget.share(max(_OUTPUT_SHARE, 1 / (outputs - len(refined))))
        refined.add(row)
        solver = Ellipsoid(dataclasses.replace(problem, rows=[row]), deadline)
        own = solver.solve(share, common.parameters, _REFINING_EVALUATIONS)
        by_row = by_row if own.by_row is None else torch.minimum(by_row, own.by_row)
    return Solution(float(by_row.max()), by_row, common.parameters)
