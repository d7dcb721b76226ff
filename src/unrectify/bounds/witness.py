"""The lower end: searching for two inputs with a large gain."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unrectify.bounds.metric import Metric
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.domains import Box
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import flat
from unrectify.graph.rounding import TOLERANCE, UNIT_ROUNDOFF, Tolerances
from unrectify.support.deadline import Deadline

_STEPS = 60
_ROUNDS_WITHOUT_GAIN = 4
_INSIDE = 1 - 1e-4
_POPULATION_WORK = 2e7


@dataclass(frozen=True, eq=False)
class Witness:
    """Two inputs and their gain. ``assured`` is that gain less what rounding may have added."""

    inputs: np.ndarray
    gain: float
    assured: float


class WitnessSearch:
    """Keeps the best pair so far. Points are in the domain's coordinates, if there is a domain."""

    def __init__(self, net: Network, metric: Metric) -> None:
        self.net, self.metric, self.domain = net, metric, metric.domain
        self.size = self.domain.dimension if self.domain else net.input_size
        self.random = torch.Generator().manual_seed(0)
        self.population = int(np.clip(_POPULATION_WORK / net.cost, 1, 192))
        self.noise = Tolerances(net).output.numpy() * (UNIT_ROUNDOFF / TOLERANCE)
        self.rounds = 0
        self._leader: tuple[float, Tensor, Tensor] | None = None
        start = self.domain.middle if self.domain else np.zeros(self.size)
        self.best = Witness(self._inputs(np.stack([start, start])), 0.0, -math.inf)
        self.offer(start, np.ones(self.size), 1)

    def _inputs(self, points: np.ndarray) -> np.ndarray:
        return self.domain.points(points) if self.domain else points

    def offer(self, point: np.ndarray, change: np.ndarray, lengths: int = 48) -> None:
        """Try pairs near a point along a change of the coordinates, at halving distances."""
        reach = max(1.0, np.abs(point).max()) * 16
        if self.domain:
            reach = np.min(self.domain.half[change != 0] / np.abs(change[change != 0]))
        steps = reach * np.geomspace(1, 2.0**-47, lengths)[:, None] * change
        ends = np.vstack([point[None], point + steps, point - steps])
        ends = self._inputs(ends.clip(self.domain.low, self.domain.high) if self.domain else ends)
        values, ahead, behind = self.net(ends), np.arange(lengths) + 1, np.arange(lengths) + 1 + lengths
        first, second = np.concatenate([0 * ahead, behind, behind]), np.concatenate([ahead, 0 * ahead, ahead])
        noise = np.abs(ends).max(1)[:, None] * self.noise[0] + self.noise[1] + UNIT_ROUNDOFF * np.abs(values)
        with np.errstate(all="ignore"):
            distances = self.metric.length(ends[first] - ends[second])
            gains = self.metric.length(values[first] - values[second]) / distances
            assured = gains - 2 * self.metric.length(noise[first] + noise[second]) / distances
        assured[~np.isfinite(assured)] = -math.inf
        if assured[best := assured.argmax()] > self.best.assured:
            self.best = Witness(ends[[first[best], second[best]]], float(gains[best]), float(assured[best]))

    def search(self, deadline: Deadline, target: float = math.inf) -> None:
        """Climb from fresh starts, and from around the leader, while that finds more."""
        idle = 0
        while idle < _ROUNDS_WITHOUT_GAIN and self.best.gain < target:
            before = self.best.assured
            slope, point, gradient = self._climb(deadline.share(0.7))
            if slope > 0 and math.isfinite(slope):
                self.offer(point, self.metric.steepest(gradient[None]), 48 if self.population > 1 else 3)
            idle = 0 if self.best.assured > before + 1e-4 * abs(before) else idle + 1
            self.rounds += 1
            if deadline.passed or (self.population == 1 and self.rounds):
                return

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.random, dtype=torch.float64)

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.random, dtype=torch.float64)

    def _starts(self) -> tuple[Tensor, Tensor, Tensor]:
        """Unit coordinates or inputs, each one's step size, and a combination of outputs for each."""
        count, outputs = self.population, self.net.output_size
        mixes = self._normal(count, outputs)
        if self.metric.norm != 2:
            mixes = torch.nn.functional.one_hot(mixes.argmax(1), outputs).double()
        if self.domain:
            points, scales = 2 * self._uniform(count, self.size) - 1, torch.ones(count, 1).double()
        else:
            scales = 10 ** (4 * self._uniform(count, 1) - 2.5) if count > 1 else torch.ones(1, 1).double()
            points = scales * self._normal(count, self.size)
        if self._leader and self.rounds % 2:  # Walk into the regions around the leader.
            _, point, mix = self._leader
            scales = 10 ** (-2.5 * self._uniform(count, 1)) * (1 if self.domain else point.square().mean().sqrt())
            points, mixes = point + scales * self._normal(count, self.size), mix.repeat(count, 1)
        return points, scales, mixes

    def _climb(self, deadline: Deadline) -> tuple[float, np.ndarray, np.ndarray]:
        """Gradient ascent on the slope. Returns the best slope, its point and its gradient."""
        points, scales, mixes = self._starts()
        best: tuple[float, Tensor, Tensor] = (0.0, points[0], points[0])
        momentum, spread = torch.zeros_like(points), torch.zeros_like(points)
        widths: dict[int, Tensor] = {}
        for step in range(_STEPS):
            cooling = 0.5 * (1 + math.cos(math.pi * step / _STEPS))
            points = points.clamp(-_INSIDE, _INSIDE) if self.domain else points
            mixes = torch.nn.functional.normalize(mixes)
            with torch.enable_grad():
                places, mixes = self._coordinates(points.requires_grad_()), mixes.requires_grad_()
                outputs = self._softened(places, widths, 0.05 + 0.5 * cooling)
                (gradients,) = torch.autograd.grad((outputs * mixes).sum(), places, create_graph=True)
                slopes = self._dual_norms(gradients).nan_to_num(0, 0)
                uphill, better = torch.autograd.grad(slopes.sum(), (points, mixes), materialize_grads=True)
            points, mixes, top = points.detach(), mixes.detach(), int(slopes.argmax())
            if (slope := float(slopes.detach()[top])) > best[0]:
                best = slope, places.detach()[top], gradients.detach()[top]
                if self._leader is None or slope > self._leader[0]:
                    self._leader = slope, points[top], mixes[top]
            if deadline.passed:
                break
            uphill = uphill.nan_to_num(0, 0, 0) / slopes.detach()[:, None].clamp(min=1e-300)
            momentum, spread = momentum.lerp(uphill, 0.3), spread.lerp(uphill.square(), max(0.05, 1 / (step + 1)))
            points = points + scales * (0.01 + 0.25 * cooling) * momentum / (spread.sqrt() + 1e-300)
            if self.metric.norm == 2:  # One step of power iteration.
                mixes = torch.where(better.abs().amax(1, keepdim=True) > 0, better / better.abs().amax(1, keepdim=True), mixes)
        return best[0], best[1].numpy(), best[2].numpy()

    def _coordinates(self, points: Tensor) -> Tensor:
        return as_tensor(self.domain.middle) + points * as_tensor(self.domain.half) if self.domain else points

    def _dual_norms(self, gradients: Tensor) -> Tensor:
        changes = self.metric.changes
        if changes is not None:
            gradients = gradients @ as_tensor(changes).T
        order = 2 if self.metric.norm == 2 else 1 if changes is None else math.inf
        return torch.linalg.vector_norm(gradients, order, dim=1)

    def _softened(self, places: Tensor, widths: dict[int, Tensor], softness: float) -> Tensor:
        """The true values and slopes, but with slopes that seem to vary smoothly to autograd."""
        rows = places
        if isinstance(self.domain, Box):
            rows = as_tensor(self.domain.origin).repeat(len(places), 1)
            rows = rows.index_copy(1, torch.from_numpy(self.domain.axes), places)
        elif self.domain:
            rows = as_tensor(self.domain.origin) + places @ as_tensor(self.domain.directions)

        def rule(node: Node, inputs: list[Tensor]) -> Tensor:
            op = node.op
            if isinstance(op, ops.Max):  # The first of tied candidates takes the whole gradient.
                return (op.sign * (op.sign * op.pick(inputs[0])).max(1).values).reshape(-1, *node.shape)
            if not isinstance(op, ops.Piecewise):
                return op(*inputs)
            z = flat(inputs[0])
            breaks, slopes, _ = op.tables(node.shape)
            if self.domain and len(z) > 3:
                width = widths.setdefault(node.index, z.detach().std(0))
            else:
                width = z.detach().abs().mean(1, keepdim=True)
            slope = slopes[0]
            for at, jump in zip(breaks, slopes.diff(dim=0)):
                soft = torch.sigmoid((z - at) / (softness * width + 1e-300))
                slope = slope + jump * ((z > at) + (soft - soft.detach()))
            return op(inputs[0].detach()) + ((z - z.detach()) * slope).reshape(-1, *node.shape)

        return flat(self.net.walk(self.net.shaped(rows), rule))
