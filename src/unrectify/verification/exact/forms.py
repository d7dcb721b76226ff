"""Any value of a network as an exact affine form, found by walking backwards from it.

The variables are the domain's coordinates and the units that are not known to be linear on a part.
So a form costs nothing for the units that it does not depend on. As a variable, a unit of the input
node stands for the coordinate with that number.
"""

from collections.abc import Hashable, Iterator, Mapping
from fractions import Fraction

import numpy as np
import torch

from unrectify.domains.domain import AxisDomain, Domain
from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.graph.node import Unit
from unrectify.graph.ops import flat
from unrectify.graph.ops.product import Range
from unrectify.numerics.dyadic import Exact, as_exact, exact_dot, exact_sum
from unrectify.propagation.walkers import Rules
from unrectify.support.budget import Budget
from unrectify.support.sizes import batch_length
from unrectify.verification.exact.simplex import Form


class Weights:
    """The rows of a network's linear nodes in integers, each made when it is first needed."""

    def __init__(self, net: Network) -> None:
        self.net = net
        # For each input of the unit's node: the positions that it reads, and their weights.
        self.rows: dict[Unit, list[tuple[np.ndarray, Exact]]] = {}

    def adjoint(self, op: ops.Linear, node: Node, factors: Exact, budget: Budget) -> list[Exact]:
        used = np.flatnonzero(factors[0]).tolist()
        self._make(op, node, [p for p in used if Unit(node.index, p) not in self.rows], budget)
        results = []
        for place, source in enumerate(node.inputs):
            rows = [self.rows[Unit(node.index, position)][place] for position in used]
            common = max(below for _, (_, below) in rows)
            sums = np.zeros(self.net.nodes[source].size, dtype=object)
            for position, (columns, (numbers, below)) in zip(used, rows):
                sums[columns] += factors[0][position] * (common // below) * numbers
            results.append((sums, common * factors[1]))
        return results

    def _make(self, op: ops.Linear, node: Node, positions: list[int], budget: Budget) -> None:
        sources = [self.net.nodes[index] for index in node.inputs]
        step = batch_length(max(own.size for own in (node, *sources)))
        for start in range(0, len(positions), step):
            budget.check()
            chosen = positions[start : start + step]
            picks = torch.zeros(len(chosen), *node.shape, dtype=torch.float64)
            flat(picks)[range(len(chosen)), chosen] = 1
            matrices = [flat(m).numpy() for m in op.adjoint(picks, *(s.shape for s in sources))]
            for position, *rows in zip(chosen, *matrices):
                sparse = [(np.flatnonzero(row), as_exact(row[row != 0])) for row in rows]
                self.rows[Unit(node.index, position)] = sparse


class Forms:
    """``ranges`` hold on the part, and so do the ``sides`` of its units."""

    def __init__(
        self,
        weights: Weights,
        domain: Domain,
        ranges: Mapping[int, Range],
        sides: Mapping[tuple[int, int, int], int],
        budget: Budget,
    ) -> None:
        self.weights, self.domain, self.budget = weights, domain, budget
        self.net, self.ranges, self.sides = weights.net, ranges, sides
        self.known: dict[Unit, Form] = {}
        # A rule takes the factors of a node's units. It gives what they add to the form, and the
        # factors of the node's inputs.
        table: dict = {
            ops.Input: self._input,
            ops.Linear: self._linear,
            ops.Piecewise: self._piecewise,
            ops.Max: self._max,
            ops.Smooth | ops.Product: lambda _, node, factors: (_variables(node, factors), []),
        }
        self.rules: Rules[tuple[Form, list[Exact]]] = Rules("exact forms", table)

    def of(self, unit: Unit) -> Form:
        if unit not in self.known:
            parts = list(self._parts(unit))
            terms = {name: factor for part in parts for name, factor in part.terms.items()}
            self.known[unit] = Form(terms, sum((part.constant for part in parts), Fraction(0)))
        return self.known[unit]

    def bounds(self, node: Node) -> tuple[np.ndarray, np.ndarray]:
        """Flat bounds on what a nonlinear node reads."""
        lower, upper = self.ranges[node.inputs[0]]
        return lower.flatten().numpy(), upper.flatten().numpy()

    def pieces(self, op: ops.Piecewise, node: Node) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last piece that each unit may be on."""
        (lower, upper), breaks = self.bounds(node), op.tables(node.shape)[0].numpy()
        first, last = (lower > breaks).sum(0), (upper > breaks).sum(0)
        if op.is_relu:  # Its pieces agree at the breakpoint. Rounded tables may leave a step there.
            first = np.where(lower == 0, last, first)
            for (index, position, _), side in self.sides.items():
                if index == node.index:
                    first[position] = last[position] = side > 0
        return first, last

    def _parts(self, unit: Unit) -> Iterator[Form]:
        start = np.zeros(self.net.nodes[unit.node].size, dtype=object)
        start[unit.position] = 1
        pending: dict[int, list[Exact]] = {unit.node: [(start, 1)]}
        while pending:
            self.budget.check()
            node = self.net.nodes[max(pending)]
            if (factors := exact_sum(pending.pop(node.index)))[0].any():
                part, earlier = self.rules(node, factors)
                yield part
                for source, own in zip(node.inputs, earlier):
                    pending.setdefault(source, []).append(own)

    def _input(self, _: ops.Input, node: Node, factors: Exact) -> tuple[Form, list[Exact]]:
        if isinstance(self.domain, AxisDomain):  # Its directions would be a large identity matrix.
            along = factors[0][self.domain.axes], factors[1]
        else:
            directions, below = self.domain.exact_directions()
            along = directions @ factors[0], below * factors[1]
        return Form(_variables(node, along).terms, exact_dot(factors, self.domain.origin)), []

    def _linear(self, op: ops.Linear, node: Node, factors: Exact) -> tuple[Form, list[Exact]]:
        bias = torch.zeros(()) if op.bias is None else op.bias
        constant = exact_dot(factors, bias.expand(node.shape).flatten().numpy())
        return Form({}, constant), self.weights.adjoint(op, node, factors, self.budget)

    def _piecewise(self, op: ops.Piecewise, node: Node, factors: Exact) -> tuple[Form, list[Exact]]:
        first, last = self.pieces(op, node)
        stable, unstable = _split(factors, first == last)
        _, slopes, offsets = (table.numpy() for table in op.tables(node.shape))
        chosen = first, np.arange(node.size)
        numbers, below = as_exact(slopes[chosen])
        part = Form(_variables(node, unstable).terms, exact_dot(stable, offsets[chosen]))
        return part, [(stable[0] * numbers, stable[1] * below)]

    def _max(self, op: ops.Max, node: Node, factors: Exact) -> tuple[Form, list[Exact]]:
        candidates = op.candidates.numpy()
        worst, best = (op.sign * end[candidates] for end in self.bounds(node)[:: op.sign])
        leaders = candidates[worst.argmax(0), np.arange(node.size)]
        stable, unstable = _split(
            factors, ((best <= worst.max(0)) | (candidates == leaders)).all(0)
        )
        sums = np.zeros(self.net.nodes[node.inputs[0]].size, dtype=object)
        np.add.at(sums, leaders, stable[0])
        return _variables(node, unstable), [(sums, stable[1])]


def _split(factors: Exact, chosen: np.ndarray) -> tuple[Exact, Exact]:
    numbers, below = factors
    return (np.where(chosen, numbers, 0), below), (np.where(chosen, 0, numbers), below)


def _variables(node: Node, factors: Exact) -> Form:
    numbers, below = factors
    terms: dict[Hashable, Fraction] = {
        Unit(node.index, position): Fraction(numbers[position], below)
        for position in np.flatnonzero(numbers).tolist()
    }
    return Form(terms)
