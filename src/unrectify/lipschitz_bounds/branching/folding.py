"""Folding a network of ReLUs into a triangular system, with a worst-case error on each weight.

The search of outputs needs only the errors of values. Slopes need those of single weights, and so
does a search without a domain, where no value is bounded.
"""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unrectify.domains.domain import Domain, Polytope
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import flat
from unrectify.lipschitz_bounds.branching.relu_form import relu_form, with_conditions
from unrectify.lipschitz_bounds.branching.units import EUCLIDEAN, LARGEST, SUM, Units
from unrectify.lipschitz_bounds.metric import Metric
from unrectify.lipschitz_bounds.node_constants import Ranges
from unrectify.numerics.rounding import gamma, lifted, lifted_weights
from unrectify.propagation.intervals import input_ranges
from unrectify.propagation.walkers import Rules, forward
from unrectify.support.budget import Budget
from unrectify.support.errors import LimitError
from unrectify.support.sizes import BATCH_VALUES

_MAX_UNITS = 2048
_OPERATIONS = 16  # For each multiply-add of a row, with its size and the handling of both.
ALWAYS_OFF, ALWAYS_ON = -2, -1
# The product of two sizes neither underflows nor overflows.
_LEAST_SIZE, _LARGEST_SIZE = 1e-140, 1e140
_LARGEST_SLOPE = 1e100

Places = dict[int, np.ndarray]  # For each unit of each ReLU node, its number, or else its state.


class Folded(NamedTuple):
    """A network of ReLUs, the numbers of its units, and the system of those that have one."""

    net: Network
    places: Places
    system: Units
    conditions: int  # So many of the first units are on throughout the domain, and describe it.


class _Forms(NamedTuple):
    """A tensor, with a row for each coordinate, one for the constant, and then one for each unit.

    No entry went through more than so many ``roundings``.
    """

    weights: Tensor
    sizes: Tensor
    roundings: int


def fold(net: Network, ranges: Ranges, metric: Metric, budget: Budget) -> Folded:
    """Fold a piecewise-linear network with these ``ranges``, or raise ``LimitError``."""
    _check_size(net, metric.domain, 0, budget)
    relus = relu_form(net)
    if isinstance(metric.domain, Polytope):
        relus = with_conditions(relus, metric.domain)
    if relus is not net:
        ranges = input_ranges(relus, metric.domain)
    places = _number_units(relus, ranges)
    conditions = int((places[min(places)] >= 0).sum()) if isinstance(metric.domain, Polytope) else 0
    return Folded(relus, places, _system(relus, ranges, places, metric, budget), conditions)


def implications(folded: Folded) -> np.ndarray:
    """For each two units, whether the second is on wherever the first is, as ramps of one value.

    No certificate in floating point shows that, since their planes are parallel.
    """
    net, places, system, _ = folded
    result = np.zeros((len(system.lower),) * 2, bool)
    for index, own in places.items():
        shift = net.nodes[net.nodes[index].inputs[0]]
        if not (isinstance(shift.op, ops.Scale) and shift.op.only_shifts):
            continue
        copies, bias = net.nodes[shift.inputs[0]].op, shift.op.bias
        if isinstance(copies, ops.Gather) and copies.bias is None and bias is not None:
            sources, amounts = (
                x.expand(shift.shape).flatten().numpy()[own >= 0] for x in (copies.index, bias)
            )
            follows = (sources[:, None] == sources) & (amounts[:, None] <= amounts)
            result[np.ix_(own[own >= 0], own[own >= 0])] = follows
    return result


def _check_size(net: Network, domain: Domain | None, units: int, budget: Budget) -> None:
    height = (domain.dimension if domain else net.input_size) + 1 + units
    width = max(units + net.output_size, *(node.size for node in net.nodes))
    fits = height * width <= 4 * BATCH_VALUES and units + net.output_size <= _MAX_UNITS
    if not fits or _OPERATIONS * height * net.cost > budget.operations_left:
        raise LimitError("The network is too large to branch on its units.")


def _number_units(net: Network, ranges: Ranges) -> Places:
    """Number the unstable units.

    Units that are always on are numbered too where they are few. Folding them away would make
    every later unit read the layer before them.
    """
    places, count = {}, 0
    for node in net.nodes:
        if isinstance(node.op, ops.Piecewise):
            lower, upper = (end.flatten().numpy() for end in ranges[node.inputs[0]])
            is_on = (lower >= 0) & (upper > 0)
            is_kept = (lower < 0) & (upper > 0)
            is_kept |= is_on & (is_on.sum() < is_kept.sum())
            states = np.where(is_on, ALWAYS_ON, ALWAYS_OFF)
            places[node.index] = np.where(is_kept, count + is_kept.cumsum() - 1, states)
            count += int(is_kept.sum())
    return places


def _system(net: Network, ranges: Ranges, places: Places, metric: Metric, budget: Budget) -> Units:
    domain, counts = metric.domain, [int((own >= 0).sum()) for own in places.values()]
    dimension, count = domain.dimension if domain else net.input_size, sum(counts)
    _check_size(net, domain, count, budget)
    height = dimension + 1 + count
    readers = _readers(net, _input_forms(net, domain), places, budget)

    def joined(parts: Iterable[Tensor]) -> np.ndarray:
        return torch.cat([_padded(rows, height) for rows in parts], 1).roll(count, 0).numpy()

    weights, sizes = joined(x.weights for x in readers), joined(x.sizes for x in readers)
    first, directions, norm = count, dimension, EUCLIDEAN if metric.norm == 2 else SUM
    if (changes := metric.changes) is not None:
        weights = np.vstack([weights, changes @ weights[count:-1]])
        sizes = np.vstack([sizes, lifted_weights(as_tensor(changes)).numpy() @ sizes[count:-1]])
        first, directions, norm = height, len(changes), EUCLIDEAN if norm == EUCLIDEAN else LARGEST
    # A kernel sums over the variables or the readers, and rounds a few more times around that.
    rounding = gamma(max(forms.roundings for forms in readers) + sum(weights.shape) + 8)
    sizes = np.where(sizes == 0, 0, np.maximum(sizes * (1 + rounding), _LEAST_SIZE))
    layers = np.unique(np.cumsum([0, *counts]))
    _check_scale(sizes, layers, slice(first, first + directions))
    lower, upper = (
        np.concatenate([[], *(_kept(ranges, net.nodes[i], end, own) for i, own in places.items())])
        for end in range(2)
    )
    return Units(
        np.ascontiguousarray(weights),
        np.ascontiguousarray(sizes),
        rounding,
        _spans(sizes > 0, count),
        layers,
        dimension,
        first,
        directions,
        norm,
        net.output_size if metric.norm == 2 else 1,
        domain is None,
        lower,
        upper,
        rounding * _magnitudes(sizes, lower, upper, domain),
    )


def _check_scale(sizes: np.ndarray, layers: np.ndarray, directions: slice) -> None:
    """Slopes near the ends of the float range would drown in their margins, and drop no cell."""
    with np.errstate(all="ignore"):
        slopes = sizes[directions].sum(0)
        for start, stop in itertools.pairwise(layers):
            slopes += slopes[start:stop] @ sizes[start:stop]
    is_usual = (slopes == 0) | ((slopes > 1 / _LARGEST_SLOPE) & (slopes < _LARGEST_SLOPE))
    if not (is_usual.all() and (sizes < _LARGEST_SIZE).all()):
        raise LimitError("The weights are too large or too small to branch on the units.")


def _kept(ranges: Ranges, node: Node, end: int, places: np.ndarray) -> np.ndarray:
    return ranges[node.inputs[0]][end].flatten().numpy()[places >= 0]


def _input_forms(net: Network, domain: Domain | None) -> _Forms:
    rows = np.eye(net.input_size + 1, net.input_size)
    if domain is not None:
        rows = np.vstack([domain.directions, domain.origin])
    return _Forms(as_tensor(rows), as_tensor(np.abs(rows)), 0)


def _padded(rows: Tensor, height: int) -> Tensor:
    return torch.nn.functional.pad(rows, (0, 0, 0, height - len(rows)))


def _readers(net: Network, start: _Forms, places: Places, budget: Budget) -> list[_Forms]:
    """The inputs of each node's numbered units, the outputs, and the constant 1."""
    readers, one = [], len(start.weights) - 1

    def linear(op: ops.Linear, node: Node, *inputs: _Forms) -> _Forms:
        Budget(budget.moment).check()
        height = max(len(x.weights) for x in inputs)

        def applied(op: ops.Linear, tensors: list[Tensor]) -> Tensor:
            shapes = (net.nodes[source].shape for source in node.inputs)
            rows = (_padded(x, height).reshape(-1, *own) for x, own in zip(tensors, shapes))
            return flat(op.linear(*rows))

        weights = applied(op, [x.weights for x in inputs])
        sizes = applied(op.map_weights(lifted_weights), [lifted(x.sizes) for x in inputs])
        if op.bias is not None:
            bias = op.bias.expand(node.shape).flatten()
            weights[one] += bias
            sizes[one] += bias.abs()
        return _Forms(weights, sizes, max(x.roundings for x in inputs) + op.terms + 1)

    def relu(_: ops.Piecewise, node: Node, x: _Forms) -> _Forms:
        own = torch.from_numpy(places[node.index])
        (kept,) = torch.nonzero(own >= 0, as_tuple=True)
        readers.append(_Forms(x.weights[:, kept], x.sizes[:, kept], x.roundings))
        height = max(len(x.weights), one + 2 + int(own.max()))
        weights, sizes = (_padded(rows.where(own == ALWAYS_ON, 0), height) for rows in x[:2])
        weights[one + 1 + own[kept], kept] = sizes[one + 1 + own[kept], kept] = 1
        return _Forms(weights, sizes, x.roundings if (own == ALWAYS_ON).any() else 0)

    outputs = forward(net, Rules("the fold", {ops.Linear: linear, ops.Piecewise: relu}), start)
    constant = (torch.arange(one + 1) == one).double()[:, None]
    return [*readers, outputs, _Forms(constant, constant, 0)]


def _spans(is_read: np.ndarray, count: int) -> np.ndarray:
    after = np.where(is_read, np.arange(is_read.shape[1]) + 1, 0)
    ends = after[:, :count].max(1, initial=0)
    starts = np.where(is_read[:, :count], np.arange(count), ends[:, None]).min(1, initial=count)
    return np.column_stack([starts, ends, after.max(1)])


def _magnitudes(
    sizes: np.ndarray, lower: np.ndarray, upper: np.ndarray, domain: Domain | None
) -> np.ndarray:
    """For each unit, twice the summed magnitudes of its input and of that input's terms."""
    if domain is None:
        return np.full(len(lower), math.inf)
    own = np.maximum(-lower, upper)
    values = np.concatenate([upper, np.maximum(-domain.low, domain.high), [1]])
    if not max(values.max(), own.max(initial=0)) < _LARGEST_SIZE:
        raise LimitError("The values are too large to branch on the units.")
    return 2 * (values @ sizes[: len(values), : len(own)] + own) + _LEAST_SIZE
