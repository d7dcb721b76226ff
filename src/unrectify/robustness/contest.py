"""A network's decision as a contest of scores. A class's *lead* is its score less a rival's."""

import contextlib
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from unrectify.domains.properties import Clause
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.decisions.decision import Decision, how_to_decide
from unrectify.graph.decisions.tails import mixes_nothing, trails
from unrectify.graph.draft import Draft, Value, derive
from unrectify.graph.network import Network, Node
from unrectify.graph.scores import deciding_part, threshold_error
from unrectify.numerics.rounding import TINY, gamma
from unrectify.propagation.point_bounds import bounds_at
from unrectify.regions.proofs import rational
from unrectify.support.budget import Budget, BudgetSpentError
from unrectify.support.errors import ModelError
from unrectify.support.spelling import either

STRONGEST = -1  # As a rival: whichever other class has the largest score.
_LEAD_ERROR = 1e-4  # The share of a lead that may be lost to its rounding.


@dataclass(frozen=True, eq=False)
class Contest:
    """``scores`` has an output for each class, and the largest wins. It reads ``net``.

    ``net`` ends before the output activation if it can, and ``is_squashed`` says that there was
    one. A threshold that was moved past it is known only within ``error``.
    """

    net: Network
    decision: Decision
    scores: Network
    error: float
    is_squashed: bool

    @classmethod
    def of(cls, net: Network) -> "Contest":
        if net.decision is None:
            bounds = either("lipschitz or output_range", "`unrectify lipschitz` or `range`")
            raise ModelError(
                "The network makes no decision that a change of its input could overturn.",
                remedy=f"For a regressor, {bounds} bounds how far the outputs move. "
                f"{how_to_decide()}",
            )
        whole = net.to("cpu")
        part = deciding_part(whole)
        decision = part.decision
        assert decision is not None

        def outputs(draft: Draft, values: list[Value]) -> list[Value]:
            source, places = _source(part, decision)
            places = places if decision.threshold is None else np.array([-1, *places])
            scores = draft.gather(values[source], places, decision.threshold or 0.0)
            return [scores if decision.sign > 0 else draft.scale(scores, -1.0)]

        return cls(part, decision, derive(part, outputs), threshold_error(whole), part is not whole)

    @property
    def count(self) -> int:
        return self.decision.count

    @cached_property
    def in_float32(self) -> Network:
        return self.scores.in_type(torch.float32)

    def winners(self, scores: np.ndarray) -> np.ndarray:
        order = self.decision.precedence
        return order[scores[:, order].argmax(1)]

    def least_leads(self, scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """For each row of scores, the lead of its class over the strongest rival."""
        return scores[np.arange(len(scores)), classes] - self._others(scores, classes).max(1)

    def _others(self, scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return np.where(np.arange(self.count) == classes[:, None], -math.inf, scores)

    def slopes(
        self, points: np.ndarray, classes: np.ndarray, rivals: np.ndarray | int = STRONGEST
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The scores at each point, and the lead of its class over its rival with the gradient."""
        inputs, rows = torch.from_numpy(points).requires_grad_(), np.arange(len(points))
        with torch.enable_grad():
            scores = self.scores.forward(inputs)
            values = scores.detach().numpy()
            strongest = self._others(values, classes).argmax(1)
            rivals = np.where(rivals == STRONGEST, strongest, rivals)
            leads = scores[rows, classes] - scores[rows, rivals]
            (gradients,) = torch.autograd.grad(leads.sum(), inputs)
        return values, leads.detach().numpy(), gradients.nan_to_num(0, 0, 0).numpy()

    def proven_leads(self, points: np.ndarray, classes: np.ndarray, budget: Budget) -> np.ndarray:
        """At each point, lower bounds on the lead of its class over each other, or else 0."""
        leads, is_vague = self.interval_leads(points, classes)
        with contextlib.suppress(BudgetSpentError):
            for row, exact in self._in_exact_arithmetic(is_vague, budget):
                scores = exact.outputs_at(points[row])[None]
                if (np.abs(scores) < math.inf).all():
                    error = gamma(1) * np.abs(scores) + 2 * TINY
                    leads[row] = self._proven(_gaps(scores - error, scores + error, classes[[row]]))
        return leads

    def interval_leads(
        self, points: np.ndarray, classes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same by intervals alone, and the rows where exact arithmetic would prove more."""
        lower, upper = bounds_at(self.scores, points)
        least, most = _gaps(lower, upper, classes), _gaps(upper, lower, classes)
        return self._proven(least), ~np.isclose(least, most, _LEAD_ERROR, 0).all(1)

    def _proven(self, gaps: np.ndarray) -> np.ndarray:
        least = np.nextafter(gaps - self.error, -math.inf)
        return np.where(least > 0, least, 0.0)

    def proven_changes(self, points: np.ndarray, classes: np.ndarray, budget: Budget) -> np.ndarray:
        """Whether each point has another class: 1 if that is proven, -1 if in doubt, 0 if untried.

        A point is untried where intervals are too wide and exact arithmetic is out of reach.
        """
        lower, upper = bounds_at(self.scores, points)
        own = upper[np.arange(len(points)), classes][:, None]
        own = np.nextafter(own + self.error, math.inf) if self.error else own
        ranks = np.argsort(self.decision.precedence)
        takes_ties = ranks < ranks[classes][:, None]
        answers = ((lower > own) | ((lower == own) & takes_ties)).any(1).astype(int)
        with contextlib.suppress(BudgetSpentError):
            for row, exact in self._in_exact_arithmetic(answers == 0, budget):
                rival = self.winners(self.scores(points[[row]]))
                gap = np.equal(range(self.count), rival) - 1.0 * (ranks == ranks[classes[row]])
                wins = Clause(gap[None], np.array([-self.error]), ~takes_ties[row, rival])
                answers[row] = 1 if exact.meets_at([wins], points[row]) else -1
        return answers

    def _in_exact_arithmetic(
        self, is_wanted: np.ndarray, budget: Budget
    ) -> list[tuple[int, rational.ExactNetwork]]:
        """The wanted rows, each with the scores' network. Intervals widen with depth, unlike it."""
        if not rational.can_take(self.scores):
            return []
        exact = rational.ExactNetwork(self.scores, None, Budget(budget.moment))
        return [(row, exact) for row in np.flatnonzero(is_wanted).tolist()]

    def leads(self, classes: np.ndarray, rivals: np.ndarray) -> Network:
        """A network with an output for each pair: the lead of the class over its rival."""
        decision = self.decision
        source, places = _source(self.net, decision)

        def outputs(draft: Draft, values: list[Value]) -> list[Value]:
            scores, sign = values[source], decision.sign
            if decision.threshold is not None:
                sides = np.where(classes == 1, sign, -sign)
                score = draft.gather(scores, places.repeat(len(classes)))
                return [draft.scale(score, sides, -sides * decision.threshold)]
            own, others = places[classes], places[rivals]
            last = draft.nodes[scores.index]
            if isinstance(last.op, ops.Dense) and last.size == len(last.op.weight):
                weight, shift = last.op.weight, last.op.bias
                bias = weight.new_zeros(last.size) if shift is None else shift.expand(last.shape)
                rows = sign * torch.column_stack([weight, bias.flatten()])
                gaps = rows[own] - rows[others]
                # One layer has a tighter bound than two, but it must be the same function.
                if ((gaps + rows[others] == rows[own]) & (rows[own] - gaps == rows[others])).all():
                    dense = ops.Dense(gaps[:, :-1].contiguous(), bias=gaps[:, -1].contiguous())
                    return [draft.flatten(draft.node(dense, draft.value(last.inputs[0])))]
            pairs = torch.from_numpy(np.column_stack([own, others]))
            differences = ops.Resample(as_tensor([[sign, -sign]] * len(others)), pairs, -1)
            return [draft.node(differences, draft.flatten(scores))]

        return derive(self.net, outputs)


def _gaps(own: np.ndarray, others: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """In each row, the score of its class in ``own`` less each of the ``others``, rounded down."""
    rows = np.arange(len(own))
    gaps = np.nextafter(own[rows, classes][:, None] - others, -math.inf)
    gaps[rows, classes] = math.inf
    return gaps


def _only_moves(node: Node) -> bool:
    op = node.op
    return mixes_nothing(op) and not isinstance(op, ops.Scale) and "bias" not in op.constants()


def _source(net: Network, decision: Decision) -> tuple[int, np.ndarray]:
    """The node where the competing outputs are made, and their places in it.

    Reading them there leaves out other heads, and their bounds with them.
    """
    trail, *apart = trails(net.nodes, decision.outputs, _only_moves)
    if apart or trail.source is None:
        return len(net.nodes) - 1, np.array(decision.outputs)
    return trail.source, trail.positions
