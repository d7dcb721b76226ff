"""A cell in exact arithmetic, for where rounding hides whether it has an interior.

Slopes count only where a pattern holds on an open set. Nearly every input lies on no plane of any
pattern, and there each unit's input is either not 0, or 0 all around. In the second case its state
changes nothing, and it counts as off. So a cell may be dropped unless some point meets strictly all
its conditions that are not 0 everywhere.
"""

from fractions import Fraction

import numpy as np

from unrectify.domains.domain import Domain
from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.lipschitz_bounds.branching.folding import ALWAYS_ON, Places
from unrectify.numerics.dyadic import Exact, as_exact
from unrectify.propagation.walkers import Rules, forward
from unrectify.regions.proofs import rational
from unrectify.support.budget import Budget
from unrectify.verification.exact.simplex import Form, Inequality, Simplex

_MAX_WORK = 5e6  # Multiply-adds of long integers, for the forms of one cell.
_FARTHEST = Fraction(1e300)


def is_affordable(net: Network, dimension: int) -> bool:
    return rational.can_take(net) and (dimension + 1) * net.cost <= _MAX_WORK


class ExactCells:
    """The cells of a network of ReLUs, whose units are numbered by ``places``."""

    def __init__(self, net: Network, places: Places, domain: Domain | None) -> None:
        self.net, self.places, self.domain = net, places, domain
        self._linear: dict[int, rational.ExactLinear] = {}

    def forms(self, states: np.ndarray, budget: Budget) -> tuple[np.ndarray, np.ndarray]:
        """A positive multiple of each unit's input, and the rounded Jacobian of the outputs.

        They hold for what reads no undecided unit.
        """
        inputs = []

        def linear(op: ops.Linear, node: Node, *sources: Exact) -> Exact:
            budget.check()
            if node.index not in self._linear:
                self._linear[node.index] = rational.ExactLinear(op, node, self.net, budget)
            return self._linear[node.index](*sources)

        def relu(_: ops.Piecewise, node: Node, z: Exact) -> Exact:
            places = self.places[node.index]
            is_on, is_kept = places == ALWAYS_ON, places >= 0
            is_on[is_kept] = states[places[is_kept]] > 0
            inputs.append(z[0][is_kept])
            return np.where(is_on[:, None], z[0], 0), z[1]

        size, domain = self.net.input_size, self.domain
        parts = [as_exact(np.eye(size + 1, size))]
        if domain:
            parts = [domain.exact_directions(), as_exact(domain.origin[None])]
        common = max(below for _, below in parts)
        start = np.vstack([numbers * (common // below) for numbers, below in parts])
        rules = Rules[Exact]("exact cells", {ops.Linear: linear, ops.Piecewise: relu})
        outputs, below = forward(self.net, rules, (start.T, common))
        return np.vstack([outputs[:0], *inputs]), rational.rounded(outputs[:, :-1], below)


def inner_point(
    forms: np.ndarray, signs: np.ndarray, box: np.ndarray | None, budget: Budget
) -> np.ndarray | None:
    """A rounded point where the forms have these signs, or None if no open set has them."""
    is_zero = ~(forms != 0).any(1)
    if (signs[is_zero] > 0).any():
        return None
    simplex, axes = Simplex(budget), range(forms.shape[1] - 1)
    for axis in axes:
        low, high = (None, None) if box is None else map(Fraction, box[:, axis])
        simplex.declare(axis, low, high)
    conditions = [_positive(int(s) * form) for s, form in zip(signs[~is_zero], forms[~is_zero])]
    if (point := simplex.solve(conditions)) is None:
        return None
    return np.array([float(min(max(point[axis], -_FARTHEST), _FARTHEST)) for axis in axes])


def _positive(form: np.ndarray) -> Inequality:
    scale = np.abs(form).max()
    terms: dict = {axis: Fraction(own, scale) for axis, own in enumerate(form[:-1]) if own}
    return Inequality(Form(terms, Fraction(form[-1], scale)), strict=True)
