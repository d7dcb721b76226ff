"""Proven bounds on every tensor over a domain, rounding included.

Each tensor is enclosed twice, by intervals and by a zonotope, and the tighter bound wins.
``gamma(n)`` covers n roundings, which are those of the formula that it stands beside.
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
from unrectify.numerics.adam import adam_steps
from unrectify.numerics.rounding import TINY_PRODUCT, gamma, lifted, lifted_weights
from unrectify.propagation.relaxation import relu_zonotope
from unrectify.propagation.walkers import Rules, forward, rule_for
from unrectify.support.sizes import STORED_VALUES

_MAX_VALUES = STORED_VALUES // 4  # In one tensor's generators, of which a few are live at once.
_MAX_WORK = 1e10  # Multiply-adds for all generators, and again for tightening.
# These tune the descent that tightens bounds. A bound is proven wherever the descent goes.
_STEPS, _FIRST_RATE, _RATE_DECAY, _ADAM_BETAS = 25, 0.5, 0.9, (0.6, 0.999)


@dataclass(frozen=True)
class _Enclosure:
    """The tensor lies in ``centre + Σ e_i generators[i] ± radius`` with e_i in [-1, 1].

    All tensors share the noise symbols e_i, and one with fewer generators has zeros for the rest.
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
        ends = _widened(lower.fmax(centre - reach), upper.fmin(centre + reach))
        return cls(centre, generators, radius, *ends)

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
    walk = _Walk(net, tightening_work=_MAX_WORK)
    walk.run(walk.start(domain))
    return walk.ranges


def domain_bounds(net: Network, domain: Domain) -> tuple[np.ndarray, np.ndarray]:
    """Proven bounds on the outputs over a domain, which are infinite unless all have values."""
    walk = _Walk(net, tightening_work=0)
    end = walk.run(walk.start(domain))
    if may_be_undefined(net, walk.ranges):
        return np.full(net.output_size, -math.inf), np.full(net.output_size, math.inf)
    return end.lower.flatten().numpy(), end.upper.flatten().numpy()


def may_be_undefined(net: Network, ranges: dict[int, Range]) -> bool:
    """Whether a logarithm, a root or a quotient may give NaN, which no later node would bound."""
    for node in net.nodes:
        inputs = [ranges[source] for source in node.inputs if node.op.is_partial]
        if inputs and isinstance(op := node.op, ops.Pointwise | ops.Product):
            is_curve = isinstance(op, ops.Pointwise)
            lower, upper = op.value_range(*(inputs[0] if is_curve else inputs))
            if (lower.isinf() & upper.isinf()).any():
                return True
    return False


def output_bounds(net: Network, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Proven bounds on the outputs at one input."""
    x = net.shaped(as_tensor(point[None]))
    end = _Walk(net, tightening_work=0).run(_Enclosure(x, x[:0], torch.zeros_like(x), x, x))
    return end.lower.flatten().numpy(), end.upper.flatten().numpy()


@rule_for(ops.Piecewise, "the pieces that units reach")
def pieces_reached(op: ops.Piecewise, node: Node, bounds: Range) -> Tensor:
    """For each piece and unit of a piecewise node, whether the unit may be inside that piece."""
    breaks = op.tables(node.shape)[0]
    first = (bounds[0].flatten() >= breaks).sum(0)
    last = torch.maximum(first, (bounds[1].flatten() > breaks).sum(0))
    pieces = torch.arange(len(breaks) + 1)[:, None]
    return (first <= pieces) & (pieces <= last)


def _piece_slopes(op: ops.Piecewise, node: Node, bounds: Range) -> Range:
    reached, slopes = pieces_reached(node, bounds), op.tables(node.shape)[1]
    return slopes.where(reached, math.inf).amin(0), slopes.where(reached, -math.inf).amax(0)


def _curve_slopes(op: ops.Pointwise, _: Node, bounds: Range) -> Range:
    least, most = op.slope_range(*bounds)
    return least.flatten(), most.flatten()


# Given a pointwise node and bounds on its input: the least and largest slope of each unit, flat.
slope_range = Rules[Range]("slopes", {ops.Piecewise: _piece_slopes, ops.Pointwise: _curve_slopes})


class _Walk:
    """One pass through a network, which gives out noise symbols while its capacity lasts."""

    def __init__(self, net: Network, tightening_work: float) -> None:
        widest = max(node.size for node in net.nodes)
        self.capacity = int(min(_MAX_VALUES / widest, _MAX_WORK / net.cost))
        self.net, self.work, self.count = net, tightening_work, 0
        self.ranges: dict[int, Range] = {}
        # Forms of the e_i that are never negative, as columns: the constant, then the generators.
        self.constraints: list[Tensor] = []

    def start(self, domain: Domain) -> _Enclosure:
        vectors = domain.centre, domain.reach, domain.origin, *domain.bounds()
        centre, reach, origin, lower, upper = (self.net.shaped(as_tensor(x[None])) for x in vectors)
        if domain.dimension > self.capacity:
            return _Enclosure.of_interval(lower, upper)
        self.count = domain.dimension
        generators = self.net.shaped(as_tensor(domain.half[:, None] * domain.directions))
        slack = gamma(4) * (centre.abs() + reach + origin.abs())
        return _Enclosure(centre, generators, slack, lower, upper)

    def run(self, start: _Enclosure) -> _Enclosure:
        interval, read = _Enclosure.of_interval, self._recorded
        table: dict = {
            ops.Linear: _linear,
            ops.Piecewise: self._piecewise,
            ops.Pointwise: self._smooth,
            ops.Max: lambda op, node, x: interval(*map(op, *read(node, x))),
            ops.Smooth: lambda op, node, x: interval(*op.value_range(*read(node, x)[0])),
            ops.Product: lambda op, node, *xs: interval(*op.value_range(*read(node, *xs))),
        }
        return forward(self.net, Rules("interval bounds", table), start)

    def _recorded(self, node: Node, *inputs: _Enclosure) -> list[Range]:
        ranges = [(x.lower, x.upper) for x in inputs]
        self.ranges.update(zip(node.inputs, ranges))
        return ranges

    def _piecewise(self, op: ops.Piecewise, node: Node, x: _Enclosure) -> _Enclosure:
        """The function is a line plus ReLUs. It strays farthest at an end or at a breakpoint."""
        x = self._tightened(node, x) if self.constraints else x
        least, most = (s.reshape(node.shape) for s in slope_range(node, *self._recorded(node, x)))
        breaks, slopes, _ = (table.reshape(-1, *node.shape) for table in op.tables(node.shape))
        ramps = relu_zonotope(x.lower - breaks, x.upper - breaks)[0].clamp(0, 1)
        chord = slopes[0] + (slopes.diff(dim=0) * ramps).sum(0)
        slope = chord.nan_to_num(0, 0, 0).clamp(least, most)
        points = torch.cat([x.lower, x.upper, breaks.clamp(x.lower, x.upper)])
        values = op(points)
        gaps = (values - slope * points).aminmax(dim=0, keepdim=True)
        sizes = lifted_weights(magnitude((least, most))) * lifted(points) + values.abs()
        error = gamma(4) * sizes.amax(0, keepdim=True)
        lower, upper = values.aminmax(dim=0, keepdim=True)
        ends = (lower, upper) if op.is_relu else (lower - error, upper + error)
        result = self._near_line(x, slope, gaps, error, ends, least != most)
        if op.is_relu and len(result.generators) > len(x.generators):
            units = _positions(least != most)
            above_zero = _upper_forms(result, units, self.count)
            above_z = above_zero - _upper_forms(x, units, self.count)
            above_z[0] += (2 * x.radius + gamma(4) * (x.size + result.size)).flatten()[units]
            self.constraints += [above_zero, above_z]
        return result

    def _smooth(self, op: ops.Pointwise, node: Node, x: _Enclosure) -> _Enclosure:
        """From the lower end on, the function strays no faster than its slope differs."""
        least, most = (s.reshape(node.shape) for s in slope_range(node, *self._recorded(node, x)))
        slope = (least + most) / 2
        spread = (most - least) / 2 * (x.upper - x.lower)
        start = op.value_range(x.lower, x.lower)
        below, above = start[0] - slope * x.lower - spread, start[1] - slope * x.lower + spread
        error = gamma(8) * (below.abs() + above.abs() + magnitude(start))
        ends = op.value_range(x.lower, x.upper)
        return self._near_line(x, slope, (below, above), error, ends, least != most)

    def _near_line(
        self, x: _Enclosure, slope: Tensor, gaps: Range, error: Tensor, ends: Range, bends: Tensor
    ) -> _Enclosure:
        """Encloses ``slope * x + gap ± error``. The gap of a unit that ``bends`` gets a symbol."""
        stray, units = (gaps[1] - gaps[0]) / 2, _positions(bends)
        radius = slope.abs() * (x.radius + gamma(4) * x.size) + error
        generators = x.generators * slope
        if len(units) and self.count + len(units) <= self.capacity:
            generators = _padded(generators, self.count + len(units))
            flat(generators)[self.count + torch.arange(len(units)), units] = stray.flatten()[units]
            stray = stray * ~bends
            self.count += len(units)
        centre = slope * x.centre + (gaps[1] + gaps[0]) / 2
        return _Enclosure.meet(centre, generators, radius + stray, *ends)

    def _tightened(self, node: Node, x: _Enclosure) -> _Enclosure:
        """Tighten the unstable units by the constraints relu(z) >= 0 and relu(z) >= z."""
        units = _positions(torch.ne(*slope_range(node, (x.lower, x.upper))))
        # Each step takes two matrix products, for each of the two ends of each unit.
        work = (
            4 * _STEPS * len(units) * (self.count + 1) * sum(c.shape[1] for c in self.constraints)
        )
        if not 0 < work < self.work:
            return x
        self.work -= work
        constraints = torch.cat([_padded(forms, self.count + 1) for forms in self.constraints], 1)
        mirrored = dataclasses.replace(x, centre=-x.centre, generators=-x.generators)
        targets = torch.cat([_upper_forms(side, units, self.count) for side in (mirrored, x)], 1)
        best = _constrained_maxima(targets, constraints)
        lower, upper = x.lower.flatten().clone(), x.upper.flatten().clone()
        lower[units] = torch.maximum(lower[units], -best[: len(units)])
        upper[units] = torch.minimum(upper[units], best[len(units) :])
        return dataclasses.replace(x, lower=lower.view_as(x.lower), upper=upper.view_as(x.upper))


def _constrained_maxima(targets: Tensor, constraints: Tensor) -> Tensor:
    """Upper bounds on some forms of the noise symbols, wherever no constraint is negative.

    Adding non-negative multiples of the constraints to a form can only raise it, so a bound on the
    sum is a bound on the form. The multiples are tuned by projected gradient descent.
    """
    lengths = constraints[1:].norm(dim=0)[:, None] + TINY_PRODUCT
    stride = targets[1:].norm(dim=0) / lengths / math.sqrt(len(lengths))
    multiples, descend = 0 * stride, adam_steps(stride, *_ADAM_BETAS)
    best, rounding = torch.full_like(targets[0], math.inf), gamma(sum(constraints.shape))
    for step in range(1, _STEPS + 1):
        sums = torch.addmm(targets, constraints, multiples)
        size = targets.abs().sum(0) + constraints.abs().sum(0) @ multiples
        best = best.fmin(sums[0] + sums[1:].abs().sum(0) + rounding * size)
        gradient = (constraints[0][:, None] + constraints[1:].T @ sums[1:].sign()) / lengths
        move = descend(gradient, _FIRST_RATE * _RATE_DECAY**step)
        multiples = (multiples + stride * move).clamp(min=0)
    return best


def _positions(mask: Tensor) -> Tensor:
    return mask.flatten().nonzero()[:, 0]


def _upper_forms(x: _Enclosure, units: Tensor, count: int) -> Tensor:
    """Affine upper bounds on these units in ``count`` noise symbols."""
    return _padded(torch.cat([flat(x.centre + x.radius), flat(x.generators)])[:, units], count + 1)


def _padded(rows: Tensor, count: int) -> Tensor:
    return torch.cat([rows, rows.new_zeros(count - len(rows), *rows.shape[1:])])


def _linear(op: ops.Linear, _: Node, *inputs: _Enclosure) -> _Enclosure:
    count = max(len(x.generators) for x in inputs)
    generators = op.linear(*(_padded(x.generators, count) for x in inputs))
    bias = generators.new_zeros(()) if op.bias is None else op.bias
    error = gamma(op.terms) if op.terms or op.bias is not None else 0.0
    spreads = (x.radius + error * lifted(x.size) for x in inputs)
    radius = (op.map_weights(lifted_weights).linear(*spreads) + error * abs(bias)) * (1 + error)
    # With positive and negative weights apart, a sum of non-negative terms keeps its bound of 0.
    # The rows are both ends, their magnitudes, and ones where they are not zero. No weight makes
    # the ones underflow, so they show which sums have a product that may have underflowed.
    ends = (torch.stack([x.lower, x.upper]) for x in inputs)
    rows = [torch.cat([end, lifted(end), end.sign().abs()], 1).flatten(0, 1) for end in ends]
    sums = op.map_weights(torch.relu).linear(*rows).unflatten(0, (2, 3))
    values, sizes, products = sums.unbind(1)
    if (negative := op.map_weights(lambda weight: torch.relu(-weight))) is not op:
        falling = negative.linear(*rows).unflatten(0, (2, 3)).flip(0).unbind(1)
        values, sizes, products = values - falling[0], sizes + falling[1], products + falling[2]
    slack = error * (sizes + abs(bias) + TINY_PRODUCT * products.sign())
    lower, upper = values[:1] + bias - slack[:1], values[1:] + bias + slack[1:]
    return _Enclosure.meet(op(*(x.centre for x in inputs)), generators, radius, lower, upper)
