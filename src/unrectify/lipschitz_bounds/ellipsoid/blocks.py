"""The ellipsoid bound on a whole network, block by block where it is too wide for one recursion."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unrectify.domains.domain import Domain
from unrectify.graph import ops
from unrectify.graph.network import Network
from unrectify.lipschitz_bounds.arcs import times
from unrectify.lipschitz_bounds.ellipsoid.coordinates import longest_first_change, on_coordinates
from unrectify.lipschitz_bounds.ellipsoid.plans import Plan, dense_plan, spectral_plan
from unrectify.lipschitz_bounds.ellipsoid.solver import Ellipsoid, Ends, Problem, Solution
from unrectify.lipschitz_bounds.node_constants import Ranges
from unrectify.lipschitz_bounds.restating import Restated, restated
from unrectify.support.budget import Budget

# Shares of the budget.
_COMMON_SHARE = 0.4  # In ℓ∞, for the multipliers that all outputs have in common.
_MOST_COMMON_SHARE = 0.9
_OUTPUT_SHARE = 1 / 8  # The least for an output that then gets its own.
_OVERRUN_SHARE, _OVERRUN_SECONDS = 0.05, 0.1  # For a proof, which is worthless if cut short.
_QUICK_SHARE, _QUICK_PROOF_SHARE = 0.2, 1 / 16  # For short blocks, and for the proof of each.

_REFINED_OUTPUTS, _REFINING_EVALUATIONS = 32, 150
_LEAST_PROOF_SECONDS, _STARTING_SECONDS = 1e-3, 0.02  # What even the smallest problem takes.
_SLOW_PROOF_SECONDS = 0.5
_EVEN_SHARE = 0.1  # Of the outputs' mean importance, what is added to each.
# Tuning and proving gain most of what they can in the time of so many proofs.
_DENSE_PROOFS, _OTHER_PROOFS = 10, 2


class Block(NamedTuple):
    """The nodes after ``start`` up to ``end`` of the grouped network. Every path passes both."""

    start: int
    end: int
    plan: Plan | None


class Tuned(NamedTuple):
    """One dense recursion that takes the whole network, with its solution."""

    net: Network
    ranges: Ranges
    problem: Problem
    bound: float
    parameters: Tensor


class EllipsoidBound(NamedTuple):
    """Unless it ``is_finished``, the budget cut tuning short or ruled out a longer block."""

    value: float
    method: str
    tuned: Tuned | None
    by_output: Tensor | None  # In the ℓ∞ norm, a bound for each output where one is known.
    is_finished: bool
    seconds_needed: float | None = None  # A rough figure, where the budget was well below it.


def ellipsoid_bound(
    net: Network, domain: Domain | None, ends: Ends, budget: Budget
) -> EllipsoidBound:
    """Bound the tensors, measure the arcs, choose blocks, and multiply each block's best bound."""
    return bound_on_restated(restated(net, domain, budget), domain, ends, budget)


def bound_on_restated(
    forms: Restated, domain: Domain | None, ends: Ends, budget: Budget
) -> EllipsoidBound:
    """Long blocks are tighter, but a slow proof may not finish. So short blocks then go first."""
    forms, ends = on_coordinates(forms, domain, ends, budget)
    choose = functools.partial(_choose_blocks, forms, forms.arcs.bottlenecks(), ends.is_plain)
    seconds, longest, found = budget.seconds_left, choose(math.inf), []
    quick_proof = max(_SLOW_PROOF_SECONDS, _QUICK_PROOF_SHARE * seconds)
    blocks = longest if _slowest_dense_proof(longest) < seconds else choose(seconds)
    if _slowest_dense_proof(blocks) > quick_proof:
        later = choose((1 - _QUICK_SHARE) * seconds)
        blocks = choose(quick_proof)
        if _work(later) != _work(blocks):
            found.append(_multiplied(forms, blocks, ends, budget.share(_QUICK_SHARE)))
            blocks = later
    found.append(_multiplied(forms, blocks, ends, budget))
    rows = [result.by_output for result in found if result.by_output is not None]
    plans = [block.plan for block in longest if block.plan]
    needed = sum(p.proof_seconds * (_DENSE_PROOFS if p.is_dense else _OTHER_PROOFS) for p in plans)
    return min(reversed(found), key=lambda result: result.value)._replace(
        tuned=found[-1].tuned,
        by_output=functools.reduce(torch.minimum, rows) if rows else None,
        is_finished=found[-1].is_finished and _work(blocks) == _work(longest),
        seconds_needed=needed if needed > seconds else None,
    )


def _slowest_dense_proof(blocks: list[Block]) -> float:
    return max((b.plan.proof_seconds for b in blocks if b.plan and b.plan.is_dense), default=0)


def _work(blocks: list[Block]) -> list[float]:
    return [block.plan.work for block in blocks if block.plan]


def _multiplied(forms: Restated, blocks: list[Block], ends: Ends, budget: Budget) -> EllipsoidBound:
    arcs, net = forms.arcs, forms.grouped
    bounds = {0: 1.0} | {b.start: arcs.along_arcs(b.start, b.end)[b.end] for b in blocks}
    length = longest_first_change(net, ends)
    bounds[0] = times(bounds[0], length)
    methods, tuned, is_finished = dict.fromkeys(bounds, "norms along arcs"), None, True
    by_output = None  # They are the last block's.
    if blocks and ends.output_norm != 2:
        last = blocks[-1].start
        if (by_output := arcs.by_output(last, 1.0 if last else length)) is not None:
            bounds[last] = min(bounds[last], float(by_output.max()))
    deadline = budget.moment + _OVERRUN_SECONDS + _OVERRUN_SHARE * budget.seconds_left
    useful = [(b.plan, b) for b in blocks if b.plan and _can_gain(net, b, ends)]
    useful.sort(key=lambda pair: pair[0].work)
    for place, (plan, block) in enumerate(useful):
        if not (share := _share_of_first([later for later, _ in useful[place:]], budget)):
            is_finished = False
            break
        own_ends = ends if block.start == 0 else Ends(2, ends.output_norm, None, ends.importance)
        if block.end < len(net.nodes) - 1 or not plan.is_dense:
            own_ends = dataclasses.replace(own_ends, output_norm=2)
        problem = Problem(plan, own_ends)
        solution = _solve(problem, net.output_size, budget.share(share), deadline)
        is_finished &= solution.is_finished
        if solution.bound < bounds[block.start]:
            bounds[block.start], methods[block.start] = solution.bound, plan.method
        if (by_row := solution.by_row) is not None:
            by_output = by_row if by_output is None else torch.minimum(by_output, by_row)
        if len(blocks) == 1 and plan.is_dense and solution.parameters is not None:
            tuned = Tuned(forms.net, forms.ranges, problem, solution.bound, solution.parameters)
    total = functools.reduce(times, bounds.values())
    if by_output is not None:
        earlier = functools.reduce(times, (bounds[b.start] for b in blocks[:-1]), 1.0)
        by_output = by_output.new_tensor([times(earlier, own) for own in by_output.tolist()])
    method = " + ".join(sorted(set(methods.values())))
    return EllipsoidBound(total, method, tuned, by_output, is_finished)


def _choose_blocks(
    forms: Restated, cuts: list[int], plain_start: bool, seconds: float
) -> list[Block]:
    """The longest blocks that one recursion can take, with dense proofs of less than so long."""
    net, ranges, places = forms.net, forms.ranges, forms.places

    def dense(start: int, end: int) -> Plan | None:
        plan = dense_plan(net, places[start], places[end], ranges, plain_start or start > 0)
        return plan if plan and plan.proof_seconds < seconds else None

    def spectral(start: int, end: int) -> Plan | None:
        is_plain = plain_start or start > 0
        return spectral_plan(net, places[start], places[end], ranges) if is_plain else None

    blocks = []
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


def _next_turn(by_row: Tensor, refined: set[int], ends: Ends) -> tuple[int, float] | None:
    """The output that gains most from multipliers of its own, and its share of the budget."""
    if ends.importance is None:
        row, share = int(by_row.argmax()), max(_OUTPUT_SHARE, 1 / (len(by_row) - len(refined) or 1))
        return None if row in refined else (row, share)
    needs = ends.importance(by_row).index_fill(0, torch.tensor([*refined], dtype=torch.int64), 0)
    return (int(needs.argmax()), float(needs.max() / needs.sum())) if needs.any() else None


def _solve(problem: Problem, outputs: int, budget: Budget, deadline: float) -> Solution:
    """In the ℓ∞ norm, outputs share multipliers at first. Then the first in need get their own."""
    if problem.ends.output_norm == 2 or outputs == 1:
        return Ellipsoid(problem, deadline).solve(budget)
    shares, common_share = None, _COMMON_SHARE
    if problem.ends.importance:
        # Each output keeps a little, since it would come to matter if its bound grew.
        needs = problem.ends.importance(torch.ones(outputs, dtype=torch.float64))
        shares = torch.nn.functional.normalize(needs + _EVEN_SHARE * needs.mean(), 1, 0)
        # The more outputs matter, the fewer can get multipliers of their own.
        common_share = max(common_share, _MOST_COMMON_SHARE - float(shares.max()))
    together = Ellipsoid(dataclasses.replace(problem, shares=shares), deadline)
    common = together.solve(budget.share(common_share))
    if (by_row := common.by_row) is None:
        return common
    refined: set[int] = set()
    is_finished = common.is_finished
    # Another output needs the time of a proof, and of an evaluation with its gradient.
    starting = budget.shifted(-3 * problem.plan.proof_seconds - _STARTING_SECONDS)
    while len(refined) < _REFINED_OUTPUTS and (turn := _next_turn(by_row, refined, problem.ends)):
        if starting.is_spent:
            is_finished = False
            break
        row, share = turn[0], budget.share(turn[1])
        refined.add(row)
        solver = Ellipsoid(dataclasses.replace(problem, rows=[row]), deadline)
        own = solver.solve(share, common.parameters, _REFINING_EVALUATIONS)
        by_row = by_row if own.by_row is None else torch.minimum(by_row, own.by_row)
    return Solution(float(by_row.max()), by_row, common.parameters, is_finished)
