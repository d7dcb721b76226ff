"""Projected gradient ascent on the margin, from many starts at once."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from unrectify.domains.domain import AxisDomain, Domain
from unrectify.graph.arrays import as_tensor
from unrectify.graph.network import Network
from unrectify.search.problem import Problem
from unrectify.support.budget import Budget
from unrectify.support.torch_modes import in_plain_torch

_STEPS, _FIRST_STRIDE, _LAST_STRIDE, _MOMENTUM = 48, 0.6, 0.01, 0.6
# After these steps, the worse half of the climbers gives up.
_CULLS = (12, 24)
# The climb goes on for so many steps above the floor, so that the witness survives float32.
_STEPS_FOR_ROOM = 6
_LEAST_CLIMBERS, _MOST_CLIMBERS, _MULTIPLY_ADDS = 4, 128, 1 << 26
# Points keep this share of the way from a cut to the centre, so that rounding leaves them inside.
_INSET = 1e-12


@in_plain_torch
def ascend(
    problem: Problem, floor: float, budget: Budget, seed: int = 0, hint: np.ndarray | None = None
) -> np.ndarray:
    """The best point found for each of the most promising groups, best first, in unit coordinates.

    Each gradient takes a step of the budget. The climb ends early once a margin passes ``floor``.
    Half of the climbers start from the ``hint``, if there is one, and the others at random.
    """
    domain = problem.domain
    if not domain.dimension or not problem.groups:
        return domain.first_cell.centre[None]
    rows = _padded(problem.groups)
    outputs_at = _outputs(problem.net, domain)
    points, groups = _starts(problem, rows, outputs_at, seed)
    if hint is not None:
        points[: len(points) // 2] = inside(domain, as_tensor(hint)[None])
    best, heights = points.clone(), points.new_full((len(points),), -math.inf)
    heading, steps_above = torch.zeros_like(points), 0
    for step, stride in enumerate(np.geomspace(_FIRST_STRIDE, _LAST_STRIDE, _STEPS).tolist()):
        if not budget.step():
            break
        with torch.enable_grad():
            margins = outputs_at(points.requires_grad_()).gather(1, rows[groups]).amin(1)
            (gradient,) = torch.autograd.grad(margins.sum(), points)
        points, is_better = points.detach(), margins.detach() > heights
        best, heights = points.where(is_better[:, None], best), heights.fmax(margins.detach())
        steps_above += bool(heights.max() > floor)
        if steps_above > _STEPS_FOR_ROOM:
            break
        direction = (gradient / gradient.abs().sum(1, keepdim=True)).nan_to_num(0, 0, 0)
        heading = direction.lerp(heading, _MOMENTUM)
        points = inside(domain, points + stride * heading.sign())
        if step in _CULLS:
            kept = _survivors(heights, groups)
            points, groups, best, heights, heading = (
                values[kept] for values in (points, groups, best, heights, heading)
            )
    order = heights.argsort(descending=True)
    return best[order[_firsts(groups[order])]].numpy()


def inside(domain: Domain, points: Tensor) -> Tensor:
    """Points of the domain near these, all in unit coordinates."""
    points, cell = points.clamp(-1, 1), domain.first_cell
    if not len(cell.cuts):
        return points
    cuts, centre = as_tensor(cell.cuts), as_tensor(cell.centre)
    normals, offsets = cuts[:, :-1], cuts[:, -1]
    lengths = normals.norm(dim=1).clamp(min=torch.finfo(cuts.dtype).tiny)
    for _ in range(min(len(cuts), 3)):
        depth, worst = ((points @ normals.T + offsets) / lengths).min(1)
        points = (points - (depth.clamp(max=0) / lengths[worst])[:, None] * normals[worst]).clamp(
            -1, 1
        )
    shares = ((centre - points) @ normals.T / (normals @ centre + offsets)).amax(1, keepdim=True)
    return centre + (points - centre) / (shares * (1 + _INSET)).clamp(min=1)


def _padded(groups: tuple[tuple[int, ...], ...]) -> Tensor:
    """A row of outputs for each group. A short one repeats its first."""
    longest = max(map(len, groups))
    return torch.tensor([[*group, *[group[0]] * (longest - len(group))] for group in groups])


def _outputs(net: Network, domain: Domain) -> Callable[[Tensor], Tensor]:
    """The network on unit coordinates. One that came in float32 runs faster in that."""
    kind = torch.float64 if net.precision == "float64" else torch.float32

    def convert(constant: Tensor) -> Tensor:
        return constant.to("cpu", kind if constant.is_floating_point() else constant.dtype)

    net = net.with_operations({node.index: node.op.converted(convert) for node in net.nodes})
    centre, half = as_tensor(domain.centre), as_tensor(domain.half)
    span = torch.from_numpy(domain.axes if isinstance(domain, AxisDomain) else domain.directions)

    def outputs_at(unit: Tensor) -> Tensor:
        start, moves = centre.expand(len(unit), -1), unit * half
        x = (
            start.index_add(1, span, moves)
            if isinstance(domain, AxisDomain)
            else start + moves @ span
        )
        return net.forward(x.to(kind)).double()

    return outputs_at


def _starts(
    problem: Problem, rows: Tensor, outputs_at: Callable[[Tensor], Tensor], seed: int
) -> tuple[Tensor, Tensor]:
    """Points with their groups. Those with the highest margins at the centre come first."""
    cell = problem.domain.first_cell
    count = min(_MOST_CLIMBERS, max(_LEAST_CLIMBERS, _MULTIPLY_ADDS // max(1, problem.net.cost)))
    centre = as_tensor(cell.centre)
    ranked = (
        outputs_at(centre[None])[0][rows].amin(1).nan_to_num(-math.inf).argsort(descending=True)
    )
    # Where groups outnumber climbers, the next seed goes on with the next groups.
    groups = ranked[(torch.arange(count) + seed * count) % len(ranked)]
    points = as_tensor(cell.sample(count, seed))
    points[1::2] = inside(problem.domain, points[1::2].sign())
    if not seed:
        points[: min(len(ranked), count // 2)] = centre
    return points, groups


def _firsts(groups: Tensor) -> Tensor:
    """Which entries are the first of their group."""
    return ~(groups[:, None] == groups).tril(-1).any(1)


def _survivors(heights: Tensor, groups: Tensor) -> Tensor:
    """The better half of the climbers, and the best of each group."""
    order = heights.argsort(descending=True)
    return order[_firsts(groups[order]) | (torch.arange(len(order)) < len(order) / 2)]
