"""Looking for inputs where an output moves the wrong way. Nothing here is a proof."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unrectify.domains.domain import Box
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import flat
from unrectify.numerics.adam import adam_steps
from unrectify.propagation.patterns import EVALUATED
from unrectify.propagation.walkers import Rules, forward
from unrectify.support.budget import Budget
from unrectify.support.sizes import batch_length

_SAMPLES, _CLIMBERS, _SUSPECTS = 2048, 64, 3
_WORK = 5e8  # Multiply-adds for one pass over the samples. Large networks get fewer of them.
_STEPS, _FIRST_RATE, _LAST_RATE, _ADAM_BETAS = 60, 0.2, 0.01, (0.8, 0.99)
_FIRST_BLUR, _LAST_BLUR = 0.5, 0.02  # As a share of how much a unit varies over the box.


@dataclass(frozen=True, eq=False)
class Line:
    """A network of one output, which times ``sign`` must not fall along one ``axis`` of a box."""

    net: Network
    box: Box
    axis: int
    sign: int

    @torch.enable_grad()
    def wrong_slopes(self, points: np.ndarray) -> np.ndarray:
        """The slope in the wrong direction at points in the box's coordinates, or else -inf."""
        parts = []
        for rows in as_tensor(self.box.points(points)).split(self.net.batch_size):
            total = self.net.forward(rows.requires_grad_()).sum() + 0 * rows.sum()
            parts.append(torch.autograd.grad(total, rows)[0][:, self.box.axes[self.axis]])
        return (-self.sign * torch.cat(parts)).nan_to_num(-math.inf).numpy()


def _samples(line: Line) -> np.ndarray:
    """In unit coordinates. Half are on the box's faces, where a network has seen the least data."""
    random = np.random.default_rng(0)
    count = min(_SAMPLES, 1 + batch_length(line.net.cost, int(_WORK)))
    unit = random.uniform(-1, 1, (count, line.box.dimension)) * random.choice([1, 3], (count, 1))
    unit[:, line.axis] = random.uniform(-1, 1, count)
    return unit.clip(-1, 1)


def lacks_values(line: Line) -> bool:
    """Whether the output is NaN at some sampled input."""
    return bool(np.isnan(line.net(line.box.inputs_at(_samples(line)))).any())


def suspects(line: Line, budget: Budget) -> Iterator[np.ndarray]:
    """Batches of points where the slope is wrong, worst first: sampled ones, then climbed ones."""
    box, unit = line.box, _samples(line)
    slopes = line.wrong_slopes(box.from_unit(unit))
    yield worst(box.from_unit(unit), slopes)
    climbers = max(2, len(unit) * _CLIMBERS // _SAMPLES)
    starts = np.concatenate([unit[np.argsort(-slopes)[: climbers // 2]], unit[: climbers // 2]])
    yield worst(*_climbed(line, starts, budget))


def worst(points: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """A few of the points where the slope is wrong, worst first."""
    order = np.argsort(-slopes)[:_SUSPECTS]
    return points[order[slopes[order] > 0]]


@torch.enable_grad()
def _climbed(line: Line, starts: np.ndarray, budget: Budget) -> tuple[np.ndarray, np.ndarray]:
    """The worst point and slope on each path of gradient ascent on the blurred network's slope."""
    box, unit = line.box, as_tensor(starts).clone()
    centre, half, axes = as_tensor(box.centre), as_tensor(box.half), torch.from_numpy(box.axes)
    blurred, ascend = _Blurred(line.net), adam_steps(unit, *_ADAM_BETAS)
    points, slopes = box.from_unit(starts), np.full(len(starts), -math.inf)
    rates = np.geomspace(_FIRST_RATE, _LAST_RATE, _STEPS)
    for rate, blur in zip(rates, np.geomspace(_FIRST_BLUR, _LAST_BLUR, _STEPS)):
        if not budget.step():
            break
        inputs = centre.repeat(len(unit), 1).index_add(1, axes, unit.requires_grad_() * half)
        total = blurred(inputs, blur).sum() + 0 * unit.square().sum()
        (gradient,) = torch.autograd.grad(total, unit, create_graph=True)
        (bend,) = torch.autograd.grad(line.sign * gradient[:, line.axis].sum(), unit)
        unit = (unit.detach() + ascend(bend.nan_to_num(0, 0, 0), rate)).nan_to_num().clamp(-1, 1)
        reached = box.from_unit(unit.numpy())
        is_worse = (own := line.wrong_slopes(reached)) > slopes
        points[is_worse], slopes[is_worse] = reached[is_worse], own[is_worse]
    return points, slopes


class _Blurred:
    """A network with its true values, but with slopes that change gradually near each kink."""

    def __init__(self, net: Network) -> None:
        self.net = net
        self.spreads: dict[int, Tensor] = {}

    def __call__(self, inputs: Tensor, blur: float) -> Tensor:
        def width(node: Node, z: Tensor) -> Tensor:
            if node.index not in self.spreads:
                spread = z.detach().std(0)
                self.spreads[node.index] = spread + 1e-9 * spread.max() + 1e-100
            return blur * self.spreads[node.index]

        def exactly(values: Tensor, smooth: Tensor) -> Tensor:
            return values.detach() + (smooth - smooth.detach()).reshape(values.shape)

        def piecewise(op: ops.Piecewise, node: Node, z: Tensor) -> Tensor:
            (breaks, slopes, _), scale = op.tables(node.shape), width(node, flat(z))
            ramps = torch.nn.functional.softplus((flat(z)[:, None] - breaks) / scale) * scale
            return exactly(op(z), slopes[0] * flat(z) + (slopes.diff(dim=0) * ramps).sum(1))

        def maximum(op: ops.Max, node: Node, z: Tensor) -> Tensor:
            candidates = op.pick(z)
            scale = op.sign * width(node, candidates).mean(0)
            return exactly(op(z), (candidates / scale).logsumexp(1) * scale)

        rules = Rules[Tensor]("trends", {**EVALUATED, ops.Piecewise: piecewise, ops.Max: maximum})
        return forward(self.net, rules, self.net.shaped(inputs))
