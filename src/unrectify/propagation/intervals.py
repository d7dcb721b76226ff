"""Proven bounds on every tensor over a domain, rounding included.

Each tensor is enclosed twice, by intervals and by a zonotope, and the tighter bound wins.
"""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unrectify.domains.domain import Domain
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import flat
from unrectify.graph.ops.product import Range, magnitude
from unrectify.numerics.rounding import gamma
from unrectify.numerics.spectra import lifted, lifted_weights

_MAX_VALUES = 1 << 24  # In one tensor's generators.
_MAX_WORK = 1e10  # Multiply-adds for all generators, and again for tightening.
_TIGHTENING_STEPS = 25


@dataclass(frozen=True)
class _Enclosure:
    """The tensor lies in ``centre + Σ e_i generators[i] ± radius`` with e_i in [-1, 1].

    All tensors share the e_i, and one with fewer generators has zeros for the rest.
    """

    centre: Tensor
    generators: Tensor
    radius: Tensor
    lower: Tensor
    upper: Tensor

    @classmethod
    def of_interval(cls, lower: Tensor, upper: Tensor) -> "_Enclosure":
        lower, upper = _widened(lower, upper)
        radius = (upper - lower) / 2 + gamma(2) * magnitude((lower, upper))
        return cls((lower + upper) / 2, lower[:0], radius, lower, upper)

    @classmethod
    def meet(
        cls, centre: Tensor, generators: Tensor, radius: Tensor, lower: Tensor, upper: Tensor
    ) -> "_Enclosure":
        reach = radius + generators.abs().sum(0, keepdim=True)
        reach += gamma(len(generators)) * (reach + centre.abs())
        lower, upper = _widened(
            torch.fmax(lower, centre - reach), torch.fmin(upper, centre + reach)
        )
        return cls(centre, generators, radius, lower, upper)

    @property
    def size(self) -> Tensor:
        return self.centre.abs() + self.radius + self.generators.abs().sum(0, keepdim=True)


def _widened(lower: Tensor, upper: Tensor) -> Range:
    """NaN, as from infinity less infinity, means that nothing is known."""
    return lower.nan_to_num(-math.inf, None, -math.inf), upper.nan_to_num(math.inf, math.inf)


def input_ranges(net: Network, domain: Domain | None) -> dict[int, Range]:
    """Bounds on each tensor that a nonlinear node reads, by node index, as batches of one."""
    if domain is None:
        read = {i for node in net.nodes if not isinstance(node.op, ops.Linear) for i in node.inputs}
        ends, shapes = as_tensor([-math.inf, math.inf]), {i: (1, *net.nodes[i].shape) for i in read}
        return {i: (ends[0].expand(shape), ends[1].expand(shape)) for i, shape in shapes.items()}
    walker = _Walker(net)
    ranges = {}

    def rule(node: Node, inputs: list[_Enclosure]) -> _Enclosure:
        if isinstance(node.op, ops.Piecewise) and walker.constraints:
            inputs = [walker.tightened(node, inputs[0])]
        if not isinstance(node.op, ops.Linear):
            ranges.update({i: (x.lower, x.upper) for i, x in zip(node.inputs, inputs)})
        return walker.step(node, inputs)

    net.walk(walker.start(net, domain), rule)
    return ranges


def output_bounds(net: Network, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Proven bounds on the outputs at one input."""
    x = net.shaped(as_tensor(point[None]))
    end = net.walk(_Enclosure(x, x[:0], torch.zeros_like(x), x, x), _Walker(net).step)
    return end.lower.flatten().numpy(), end.upper.flatten().numpy()


def slope_range(node: Node, bounds: Range) -> Range:
    """The least and largest slope of each unit of a pointwise node, flat."""
    if isinstance(node.op, ops.Pointwise):
        least, most = node.op.slope_range(*bounds)
        return least.flatten(), most.flatten()
    reached = pieces_reached(node, bounds)
    slopes = node.op.tables(node.shape)[1]  # type: ignore[attr-defined]
    return slopes.where(reached, math.inf).amin(0), slopes.where(reached, -math.inf).amax(0)


def pieces_reached(node: Node, bounds: Range) -> Tensor:
    """For each piece and unit of a piecewise node, whether the unit may be inside that piece."""
    assert isinstance(node.op, ops.Piecewise)
    breaks = node.op.tables(node.shape)[0]
    first = (bounds[0].flatten() >= breaks).sum(0)
    last = torch.maximum(first, (bounds[1].flatten() > breaks).sum(0))
    pieces = torch.arange(len(breaks) + 1)[:, None]
    return (first <= pieces) & (pieces <= last)


class _Walker:
    def __init__(self, net: Network) -> None:
        widest = max(node.size for node in net.nodes)
        self.room = int(min(_MAX_VALUES / widest, _MAX_WORK / net.cost))
        self.count = 0
        self.work = _MAX_WORK
        # Forms of the e_i that are never negative, as columns: the constant, then the generators.
        self.constraints: list[Tensor] = []

    def start(self, net: Network, domain: Domain) -> _Enclosure:
        centre, reach = (net.shaped(as_tensor(x[None])) for x in (domain.centre, domain.reach))
        slack = gamma(4) * (centre.abs() + reach + net.shaped(as_tensor(abs(domain.origin)[None])))
        lower, upper = (net.shaped(as_tensor(x[None])) for x in domain.bounds())
        if domain.dimension > self.room:
            return _Enclosure.of_interval(lower, upper)
        self.count = domain.dimension
        generators = net.shaped(as_tensor(domain.half[:, None] * domain.directions))
        return _Enclosure(centre, generators, slack, lower, upper)

    def step(self, node: Node, inputs: list[_Enclosure]) -> _Enclosure:
        op, ranges = node.op, [(x.lower, x.upper) for x in inputs]
        if isinstance(op, ops.Linear):
            return _linear(op, inputs)
        if isinstance(op, ops.Piecewise | ops.Pointwise):
            return self._pointwise(node, inputs[0])
        if isinstance(op, ops.Max):
            return _Enclosure.of_interval(*map(op, ranges[0]))
        if isinstance(op, ops.Product):
            return _Enclosure.of_interval(*op.value_range(*ranges))
        assert isinstance(op, ops.Smooth)
        return _Enclosure.of_interval(*op.value_range(*ranges[0]))

    def _pointwise(self, node: Node, x: _Enclosure) -> _Enclosure:
        """A line, plus an unknown for how far the function strays from it."""
        op, (least, most) = node.op, slope_range(node, (x.lower, x.upper))
        if isinstance(op, ops.Piecewise):
            breaks = op.tables(node.shape)[0].reshape(-1, *node.shape)
            points = torch.cat([x.lower, x.upper, breaks.clamp(x.lower, x.upper)])
            values = op(points)
            chord = (values[1] - values[0]) / (points[1] - points[0])
            slope = torch.where(least == most, least, chord.flatten()).nan_to_num(0, 0, 0)
            slope = slope.reshape(node.shape)
            below, above = (values - slope * points).aminmax(dim=0, keepdim=True)
            steepest = torch.maximum(least.abs(), most.abs()).reshape(node.shape)
            error = gamma(4) * (steepest * points.abs() + values.abs()).amax(0, keepdim=True)
            lower, upper = values.aminmax(dim=0, keepdim=True)
            if not op.is_relu:
                lower, upper = lower - error, upper + error
        else:
            assert isinstance(op, ops.Pointwise)
            lower, upper = op.value_range(x.lower, x.upper)
            slope = ((least + most) / 2).reshape(node.shape)
            spread = ((most - least) / 2).reshape(node.shape) * (x.upper - x.lower)
            start_low, start_high = op.value_range(x.lower, x.lower)
            below, above = (
                start_low - slope * x.lower - spread,
                start_high - slope * x.lower + spread,
            )
            error = gamma(8) * (below.abs() + above.abs() + magnitude((start_low, start_high)))
        stray = (above - below) / 2
        radius = slope.abs() * (x.radius + gamma(4) * x.size) + error
        generators = x.generators * slope
        (units,) = (least != most).nonzero().T
        if len(units) and self.count + len(units) <= self.room:
            generators = _padded(generators, self.count + len(units))
            flat(generators)[self.count + torch.arange(len(units)), units] = stray.flatten()[units]
            stray = stray * (least == most).reshape(node.shape)
            self.count += len(units)
        centre = slope * x.centre + (above + below) / 2
        result = _Enclosure.meet(centre, generators, radius + stray, lower, upper)
        if isinstance(op, ops.Piecewise) and op.is_relu and len(generators) > len(x.generators):
            above_zero, z = _forms(result, units, self.count), _forms(x, units, self.count)
            above_z = above_zero - z
            above_z[0] += (2 * x.radius + gamma(4) * (x.size + result.size)).flatten()[units]
            self.constraints += [above_zero, above_z]
        return result

    def tightened(self, node: Node, x: _Enclosure) -> _Enclosure:
        """Tighten the units of unknown state by the constraints relu(z) >= 0 and relu(z) >= z.

        Adding any non-negative multiples of them to a form can only raise it, so a bound on the
        sum is a bound on the form. The multiples are tuned by gradient descent.
        """
        least, most = slope_range(node, (x.lower, x.upper))
        (units,) = (least != most).nonzero().T
        constraints = torch.cat([_padded(forms, self.count + 1) for forms in self.constraints], 1)
        work = 4.0 * _TIGHTENING_STEPS * len(units) * constraints.numel()
        if not 0 < work < self.work:
            return x
        self.work -= work
        mirrored = dataclasses.replace(x, centre=-x.centre, generators=-x.generators)
        targets = torch.cat([_forms(side, units, self.count) for side in (mirrored, x)], 1)
        lengths = constraints[1:].norm(dim=0)[:, None] + 1e-300
        stride = targets[1:].norm(dim=0) / lengths / math.sqrt(len(lengths))
        multiples, best = 0 * stride, torch.full_like(targets[0], math.inf)
        momentum, spread = 0 * stride, 0 * stride
        for step in range(1, _TIGHTENING_STEPS + 1):
            sums = torch.addmm(targets, constraints, multiples)
            size = targets.abs().sum(0) + constraints.abs().sum(0) @ multiples
            best = torch.fmin(
                best, sums[0] + sums[1:].abs().sum(0) + gamma(sum(constraints.shape)) * size
            )
            slope = (constraints[0][:, None] + constraints[1:].T @ sums[1:].sign()) / lengths
            momentum, spread = momentum.lerp(slope, 0.4), spread.lerp(slope.square(), 1 / step)
            multiples = (
                multiples - 0.5 * 0.9**step * stride * momentum / (spread.sqrt() + 1e-30)
            ).clamp(min=0)
        lower, upper = x.lower.flatten().clone(), x.upper.flatten().clone()
        lower[units] = torch.maximum(lower[units], -best[: len(units)])
        upper[units] = torch.minimum(upper[units], best[len(units) :])
        return dataclasses.replace(x, lower=lower.view_as(x.lower), upper=upper.view_as(x.upper))


def _forms(x: _Enclosure, units: Tensor, count: int) -> Tensor:
    """Forms of ``count`` unknowns that are at least these units."""
    return _padded(torch.cat([flat(x.centre + x.radius), flat(x.generators)])[:, units], count + 1)


def _padded(generators: Tensor, count: int) -> Tensor:
    return torch.cat(
        [generators, generators.new_zeros(count - len(generators), *generators.shape[1:])]
    )


def _linear(op: ops.Linear, inputs: list[_Enclosure]) -> _Enclosure:
    count = max(len(x.generators) for x in inputs)
    generators = op.linear(*(_padded(x.generators, count) for x in inputs))
    bias = generators.new_zeros(()) if op.bias is None else op.bias
    error = gamma(op.terms) if op.terms else 0.0
    spread = op.map_weights(lifted_weights).linear(
        *(x.radius + error * lifted(x.size) for x in inputs)
    )
    radius = (spread + error * abs(bias)) * (1 + error)
    # With positive and negative weights apart, a sum of non-negative terms keeps its bound of 0.
    ends = [torch.cat([x.lower, x.upper, lifted(x.lower), lifted(x.upper)]) for x in inputs]
    rising = op.map_weights(torch.relu).linear(*ends)
    if isinstance(op, ops.affine.Weighted):
        falling = op.map_weights(lambda weight: torch.relu(-weight)).linear(*ends)
    else:
        falling = torch.zeros_like(rising)
    lower = rising[:1] - falling[1:2] + bias - error * (rising[2:3] + falling[3:] + abs(bias))
    upper = rising[1:2] - falling[:1] + bias + error * (rising[3:] + falling[2:3] + abs(bias))
    return _Enclosure.meet(op(*(x.centre for x in inputs)), generators, radius, lower, upper)
