"""Searching for steep points, by gradient ascent, bisection and random walks."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from unrectify.domains.domain import AxisDomain
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import flat
from unrectify.lipschitz_bounds.witnesses import LENGTHS, Witnesses
from unrectify.numerics.adam import adam_steps
from unrectify.propagation.walkers import Rules, forward
from unrectify.support.budget import Budget

_STEPS = 60
_MOMENTUM = 0.7
_HALVINGS = 14
_CLIFF_ROUNDS, _CROSSINGS, _CLIFF_GAIN = 15, 8, 1.002
_CROSSING = 0.15  # Half the length of a segment across a cliff, as a share of the step along it.
_ROUNDS_WITHOUT_GAIN = 10
_FAR_AHEAD, _RETRIAL = 1.5, 8  # A plan that is so far behind gets one in so many rounds.
_WALKED_DIMENSIONS = 32
_INSIDE = 1 - 1e-4

_EVALUATION: dict[type, Callable[..., Tensor]] = {
    ops.Operation: lambda op, _, *inputs: op(*inputs),
    # The first of tied candidates takes the whole gradient.
    ops.Max: lambda op, n, x: (op.sign * (op.sign * op.pick(x)).max(1)[0]).reshape(-1, *n.shape),
}
_TRUE_SLOPES = Rules("the witness search", _EVALUATION)


class _Candidates(NamedTuple):
    """Points, in unit coordinates if there is a domain, each with a combination of the outputs."""

    slopes: Tensor
    points: Tensor
    mixes: Tensor
    gradients: Tensor

    def each_best(self, others: "_Candidates") -> "_Candidates":
        """Equal slopes favour the newcomer, which lets a point wander within its region."""
        wins = others.slopes >= self.slopes
        return _Candidates(
            *(b.where(wins.view(-1, *[1] * (b.ndim - 1)), a) for a, b in zip(self, others))
        )

    def top(self, count: int, others: "_Candidates | None" = None) -> "_Candidates":
        both = self if others is None else _Candidates(*map(torch.cat, zip(self, others)))
        order = both.slopes.argsort(descending=True, stable=True)[:count]
        return _Candidates(*(part[order] for part in both))


class WitnessSearch:
    """Looks for steep points of ``net``, and offers them to the ``witnesses`` of its function."""

    def __init__(self, witnesses: Witnesses, net: Network) -> None:
        self.witnesses, self.net, self.metric = witnesses, net, witnesses.metric
        self.domain, self.size = witnesses.domain, witnesses.size
        self.population = witnesses.batch
        self.random = torch.Generator().manual_seed(0)
        self._rounds, self._reached = 0, [0.0, 0.0]  # The steepest slope that each plan has met.

    def run(self, budget: Budget, target: float = math.inf) -> None:
        """Search in rounds, each from fresh starts, while they find more."""
        plans: list[list[Any]] = [[self._climb, self._walk], [self._find_cliffs, self._walk]]
        if self.size > _WALKED_DIMENSIONS:  # Random steps find little there.
            plans = [[self._climb] * min(3, self.population)]
        idle = 0
        while idle < _ROUNDS_WITHOUT_GAIN and self.witnesses.best.gain < target:
            before, pool, number = self.witnesses.best.assured, None, self._next_plan(len(plans))
            for move in plans[number]:
                pool = move(pool, budget)
                self._reached[number] = max(self._reached[number], float(pool.slopes[0]))
                if pool.slopes[0] > self.witnesses.best.assured and pool.slopes[0] > 0:
                    place = self._coordinates(pool.points[0]).numpy()
                    lengths = LENGTHS if self.population > 1 else 3
                    self.witnesses.offer_slope(place, pool.gradients[:1].numpy(), lengths)
                if budget.is_spent:
                    return
            idle = 0 if self.witnesses.best.assured > before + 1e-4 * abs(before) else idle + 1
            self._rounds += 1

    def _next_plan(self, count: int) -> int:
        """Plans take turns, unless one has found far steeper slopes. It then gets most rounds."""
        turn, leader = self._rounds % count, self._reached.index(max(self._reached))
        is_behind = (
            self._rounds >= count and _FAR_AHEAD * self._reached[turn] < self._reached[leader]
        )
        return leader if is_behind and self._rounds % _RETRIAL >= count else turn

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.random, dtype=torch.float64)

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.random, dtype=torch.float64)

    def _random_starts(self, count: int) -> tuple[Tensor, Tensor]:
        """Points, and the scale of each."""
        if self.domain:
            return 2 * self._uniform(count, self.size) - 1, torch.ones(count, 1).double()
        scales = 10 ** (3 * self._uniform(count, 1) - 1.5) if count > 1 else as_tensor([[1]])
        return scales * self._normal(count, self.size), scales

    def _as_mixes(self, weights: Tensor) -> Tensor:
        if self.metric.norm == 2:
            return weights
        return torch.nn.functional.one_hot(weights.abs().argmax(1), weights.shape[1]).double()

    def _find_cliffs(self, _: _Candidates | None, budget: Budget) -> _Candidates:
        """Bisect random segments, and then short ones that cross the cliffs that those found.

        A cliff is steepest in a few scattered places, so each crossing is some way from the last.
        """
        starts, scales = self._random_starts(8 * self.population)
        ends, kept = starts + scales * self._normal(*starts.shape) / 2, max(1, self.population // 4)
        pool = self._bisect(starts, ends, budget).top(kept)
        for _round in range(_CLIFF_ROUNDS):
            picks, before = torch.arange(_CROSSINGS * kept) % kept, pool.slopes.mean()
            scales = self._step_sizes(pool.points[picks], 1)
            centres = pool.points[picks] + scales * self._normal(len(picks), self.size) / 2
            uphill = pool.gradients[picks] * (as_tensor(self.domain.half) if self.domain else 1)
            across = _CROSSING * scales * torch.nn.functional.normalize(uphill).nan_to_num(0, 0, 0)
            pool = self._bisect(centres - across, centres + across, budget).top(kept, pool)
            if budget.is_spent or not pool.slopes.mean() > _CLIFF_GAIN * before:
                break
        return pool

    def _bisect(self, a: Tensor, b: Tensor, budget: Budget) -> _Candidates:
        """Keep the half of each segment that rises more. That finds cliffs, however narrow."""

        def outputs(points: Tensor) -> Tensor:
            return self.net.forward(self._rows(self._coordinates(points)))

        a, b = (end.clamp(-1, 1) if self.domain else end for end in (a, b))
        at_a, at_b = outputs(a), outputs(b)
        for _halving in range(_HALVINGS):
            if not budget.step():
                break
            middle = (a + b) / 2
            at_middle = outputs(middle)
            first = (at_middle - at_a).norm(2, 1, True) > (at_b - at_middle).norm(2, 1, True)
            a, at_a = a.where(first, middle), at_a.where(first, at_middle)
            b, at_b = middle.where(first, b), at_middle.where(first, at_b)
        return self._measure(a, self._as_mixes(at_b - at_a))[0]

    def _climb(self, pool: _Candidates | None, budget: Budget) -> _Candidates:
        """Gradient ascent on the slope, from random points or from around the best so far."""
        count = self.population
        points, scales = self._random_starts(count)
        mixes = self._as_mixes(self._normal(count, self.net.output_size))
        if pool is not None:
            picks = torch.arange(count) % min(4, len(pool.slopes))
            scales = self._step_sizes(pool.points[picks], 1.5)
            points = pool.points[picks] + scales * self._normal(*points.shape) / 2
            mixes = pool.mixes[picks]
        descend, best = adam_steps(points, beta1=_MOMENTUM, beta2=0.95), None
        softness = 10 ** (-self._uniform(count, 1)) if count > 1 else 0.5
        widths: dict[int, Tensor] = {}
        for step in range(_STEPS):
            cooling = 0.5 * (1 + math.cos(math.pi * step / _STEPS))
            rules = self._softened(widths, softness * (0.1 + 0.9 * cooling))
            seen, uphill = self._measure(points, mixes, rules)
            best = seen if best is None else best.each_best(seen)
            if not budget.step():
                break
            warm_up = 1 - _MOMENTUM ** (step + 1)
            stride = descend(-uphill, warm_up * (0.01 + 0.25 * cooling))
            points, mixes = seen.points + scales * stride, seen.mixes
        assert best is not None
        return best.top(max(1, count // 4), pool)

    def _step_sizes(self, points: Tensor, decades: float) -> Tensor:
        sizes = 1 if self.domain else points.square().mean(1, True).sqrt()
        return sizes * 10 ** (-decades * self._uniform(len(points), 1))

    def _walk(self, pool: _Candidates | None, budget: Budget) -> _Candidates:
        """From each of the best points, step at random into nearby, steeper regions."""
        assert pool is not None
        count = len(pool.slopes)
        for _ in range(2 * _STEPS):
            if not budget.step():
                break
            points = pool.points.repeat(4, 1)
            # Steep regions are often thin. The way to another good point tends to stay in them.
            across = points[torch.randperm(len(points), generator=self.random)] - points
            moves = self._step_sizes(points, 3) * self._normal(*points.shape)
            moves[:count] = across[:count] * self._normal(count, 1)
            moves[:count] *= 10 ** (-2 * self._uniform(count, 1))
            seen, _ = self._measure(points + moves, pool.mixes.repeat(4, 1))
            for start in range(0, len(points), count):
                pool = pool.each_best(_Candidates(*(part[start : start + count] for part in seen)))
            # The worst few start again from the best.
            pool = pool.top(count - count // 24).top(count, pool.top(count // 24))
        return pool

    def _measure(
        self, points: Tensor, mixes: Tensor, softened: Rules[Tensor] | None = None
    ) -> tuple[_Candidates, Tensor]:
        """The slopes of some mixes of the outputs, and the way uphill if ``softened`` shows it."""
        points = points.clamp(-_INSIDE, _INSIDE) if self.domain else points
        points = points.detach().requires_grad_()
        mixes = torch.nn.functional.normalize(mixes).requires_grad_()
        with torch.enable_grad():
            places = self._coordinates(points)
            rows = self.net.shaped(self._rows(places))
            outputs = flat(forward(self.net, softened or _TRUE_SLOPES, rows))
            (gradients,) = torch.autograd.grad((outputs * mixes).sum(), places, create_graph=True)
            slopes = self._dual_norms(gradients).nan_to_num(0, 0)
            wanted = (mixes, points) if softened else (mixes,)
            better, *uphill = torch.autograd.grad(slopes.sum(), wanted, materialize_grads=True)
        slopes, size = slopes.detach(), better.abs().amax(1, keepdim=True)
        if self.metric.norm == 2:  # One step of power iteration.
            mixes = torch.where(size > 0, better / size, mixes)
        seen = _Candidates(slopes, points.detach(), mixes.detach(), gradients.detach())
        return seen, (uphill[0] / slopes[:, None]).nan_to_num(0, 0, 0) if uphill else slopes

    def _coordinates(self, points: Tensor) -> Tensor:
        if self.domain is None:
            return points
        return as_tensor(self.domain.middle) + points * as_tensor(self.domain.half)

    def _dual_norms(self, gradients: Tensor) -> Tensor:
        changes = self.metric.changes
        if changes is not None:
            gradients = gradients @ as_tensor(changes).T
        order = 2 if self.metric.norm == 2 else 1 if changes is None else math.inf
        return torch.linalg.vector_norm(gradients, order, dim=1)

    def _rows(self, places: Tensor) -> Tensor:
        if self.domain is None:
            return places
        origin = as_tensor(self.domain.origin)
        if isinstance(self.domain, AxisDomain):
            axes = torch.from_numpy(self.domain.axes)
            return origin.repeat(len(places), 1).index_copy(1, axes, places)
        return origin + places @ as_tensor(self.domain.directions)

    def _softened(self, widths: dict[int, Tensor], softness: Tensor | float) -> Rules[Tensor]:
        """Rules that give the true values and slopes, though to autograd slopes vary smoothly."""

        def piecewise(op: ops.Piecewise, node: Node, x: Tensor) -> Tensor:
            z, (breaks, slopes, _) = flat(x), op.tables(node.shape)
            if self.domain and len(z) > 3:
                width = widths.setdefault(node.index, z.detach().std(0))
            else:
                width = z.detach().abs().mean(1, keepdim=True)
            slope = slopes[0]
            for at, jump in zip(breaks, slopes.diff(dim=0)):
                soft = torch.sigmoid((z - at) / (softness * width + 1e-300))
                slope = slope + jump * ((z > at) + (soft - soft.detach()))
            return op(x.detach()) + ((z - z.detach()) * slope).reshape(-1, *node.shape)

        return Rules("the witness search", _EVALUATION | {ops.Piecewise: piecewise})
