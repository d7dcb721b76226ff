"""All that can be said at one input: its piece, and a certified radius."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from unrectify.domains.domain import Box
from unrectify.graph import ops
from unrectify.graph.arrays import as_point, as_tensor
from unrectify.graph.decisions.decision import NO_CLASSES, Decision, Name, required
from unrectify.graph.decisions.tails import mixes_nothing, trails
from unrectify.graph.draft import Draft, Value, derive
from unrectify.graph.network import Network, Node, check_network
from unrectify.graph.scores import deciding_part, threshold_error
from unrectify.lipschitz_bounds.ellipsoid.blocks import ellipsoid_bound
from unrectify.lipschitz_bounds.ellipsoid.solver import Ends
from unrectify.numerics.rounding import TINY, gamma
from unrectify.propagation.intervals import output_bounds
from unrectify.regions.piece import Boundary, Piece, piece_at
from unrectify.regions.proofs import rational
from unrectify.support.budget import Budget, BudgetSpentError
from unrectify.support.errors import NotPiecewiseLinearError
from unrectify.support.summary import Field, Presentable, Status, Summary, Table
from unrectify.support.torch_modes import in_plain_torch

# Shares of the budget: for the leads, for the global bound, and within which a box is started.
_LEADS_SHARE, _GLOBAL_SHARE, _LATEST_TRIAL = 0.3, 0.4, 0.95
_TRIALS = 7
_NEAR_ENOUGH = 0.97  # The share of the least radius that has failed at which trials stop.
_ROUNDED_DOWN = 1 - 1e-12  # Far more than the few roundings of a lead and of two reciprocals.
_FARTHEST = 1e150  # The product of two radii stays finite.
_LEAD_ERROR = 1e-4  # The share of a lead that may be lost to its rounding.
_ALL_OUTPUTS = 16
_CONTRIBUTIONS_SHOWN = 8


@in_plain_torch
def certified_radius(net: Network, x: Any, seconds: float | Budget = 10) -> float:
    """A proven ℓ2 radius around the input ``x`` within which ``net`` keeps its class.

    More ``seconds`` may prove a larger one.
    """
    check_network(net)
    required(net.decision, "certified radius")
    budget, point = Budget.of(seconds), as_point(x, net.input_shape)
    trials = budget.share(_LATEST_TRIAL)
    leads = _leads(deciding_part(net.to("cpu")), point)
    lead = _least_outputs(leads, point, budget.share(_LEADS_SHARE)) - threshold_error(net)
    if not (lead > TINY).all():
        return 0.0
    # Dividing each lead by its value makes the radius the reciprocal of one Lipschitz constant.
    shares = derive(leads, lambda draft, values: [draft.scale(values[-1], 1 / lead)])

    def radius_within(box: Box | None, share: float) -> float:
        bound = ellipsoid_bound(shares, box, Ends(2, math.inf), budget.share(share)).value
        return _ROUNDED_DOWN / bound if bound else math.inf

    best = radius_within(None, _GLOBAL_SHARE)
    nearest = piece_at(shares, point, int(lead.argmin())).matrix
    slope = float(np.hypot.reduce(np.abs(nearest), axis=None))
    has_slope = 1 / _FARTHEST < slope < _FARTHEST
    too_far = 1 / slope if has_slope else min(max(1.0, 16 * best), _FARTHEST)
    for trial in range(_TRIALS):
        if trials.is_spent or best >= _NEAR_ENOUGH * too_far:
            break
        # The ball lies inside the box, where fewer units are unstable than globally.
        radius = math.sqrt(best * too_far) if best else too_far / 100
        reach = radius + gamma(2) * (radius + np.abs(point))  # This and the corners are rounded.
        proven = radius_within(Box(point - reach, point + reach), 1 / (_TRIALS - trial))
        best = max(best, min(radius, proven))
        too_far = radius if proven < radius else too_far
    return float(best)


def _least_outputs(net: Network, point: np.ndarray, budget: Budget) -> np.ndarray:
    """Proven lower bounds at one input. Intervals widen with depth, unlike exact arithmetic."""
    lower, upper = output_bounds(net, point)
    if not np.allclose(lower, upper, _LEAD_ERROR, 0) and rational.can_take(net):
        with contextlib.suppress(BudgetSpentError):
            return np.nextafter(rational.ExactNetwork(net, None, budget).outputs_at(point), -np.inf)
    return lower


def _class_at(net: Network, point: np.ndarray) -> int:
    return int(required(net.decision, "class").classes_of(net(point[None]))[0])


def _only_moves(node: Node) -> bool:
    op = node.op
    return mixes_nothing(op) and not isinstance(op, ops.Scale) and "bias" not in op.constants()


def _leads(net: Network, point: np.ndarray) -> Network:
    """By how much the class at a point leads each other class."""
    decision, top = required(net.decision, "lead"), _class_at(net, point)
    # Reading the scores where they are made leaves out other heads, and their bounds with them.
    trail, *apart = trails(net.nodes, decision.outputs, _only_moves)
    source, places = trail.source, trail.positions
    if apart or source is None:
        source, places = len(net.nodes) - 1, np.array(decision.outputs)

    def outputs(draft: Draft, values: list[Value]) -> list[Value]:
        scores, sign = values[source], decision.sign
        if decision.threshold is not None:
            side = sign if top else -sign
            return [draft.scale(draft.gather(scores, places), side, -side * decision.threshold)]
        winner, others = int(places[top]), np.delete(places, top)
        last = draft.nodes[scores.index]
        if isinstance(last.op, ops.Dense) and last.size == len(last.op.weight):
            weight, shift = last.op.weight, last.op.bias
            bias = weight.new_zeros(last.size) if shift is None else shift.expand(last.shape)
            rows = sign * torch.column_stack([weight, bias.flatten()])
            gaps = rows[winner] - rows[others]
            # One layer has a tighter bound than two, but it must be the same function.
            is_exact = (gaps + rows[others] == rows[winner]) & (rows[winner] - gaps == rows[others])
            if is_exact.all():
                dense = ops.Dense(gaps[:, :-1].contiguous(), bias=gaps[:, -1].contiguous())
                return [draft.flatten(draft.node(dense, draft.value(last.inputs[0])))]
        pairs = torch.from_numpy(np.column_stack([np.full_like(others, winner), others]))
        differences = ops.Resample(as_tensor([[sign, -sign]] * len(others)), pairs, -1)
        return [draft.node(differences, draft.flatten(scores))]

    return derive(net, outputs)


@dataclass(frozen=True, eq=False)
class Explanation(Presentable):
    """``boundary`` is None where smooth operations make the region curved.

    ``top_class`` is the number of the class that the ``decision`` chooses. Both of them and
    ``certified_radius`` are None for a network without classes.
    """

    piece: Piece
    top_class: int | None
    boundary: Boundary | None
    certified_radius: float | None
    notes: tuple[str, ...]
    decision: Decision | None

    @property
    def class_name(self) -> Name | None:
        """The label of the chosen class, which is its number unless the classes have names."""
        if self.top_class is None or self.decision is None or self.decision.names is None:
            return self.top_class
        return self.decision.names[self.top_class]

    def summary(self) -> Summary:
        piece = self.piece
        summary = Summary(f"The {piece.kind} map at one input", notes=list(self.notes))
        row = int(piece.value.argmax())
        if self.decision and self.top_class is not None:
            self._add_class(summary, self.decision)
            (own,) = np.nonzero(np.equal(piece.outputs, self.decision.output_of(self.top_class)))
            row = int(own[0]) if len(own) else row
        if boundary := self.boundary:
            label = "ℓ2 distance to the region's edge"
            summary.add("radius", label, boundary.distance, boundary.status)
            summary.add("boundary_node", "Set by the node", boundary.node)
            summary.add("boundary_unit", "and its unit", boundary.unit)
        slopes = np.linalg.norm(piece.matrix, axis=1)
        columns = [
            Field("output", "Output"),
            Field("value", "Value", Status.EXACT),
            Field("offset", "Offset", Status.EXACT),
            Field("slope", "Length of the gradient", Status.EXACT),
        ]
        outputs = list(zip(piece.outputs, piece.value, piece.offset, slopes))
        summary.tables.append(Table("outputs", columns, outputs))
        parts = piece.contributions[row]
        columns = [
            Field("input", "Input"),
            Field("value", "Value"),
            Field("slope", "Slope", Status.EXACT),
            Field("contribution", f"Adds to output {piece.outputs[row]}", Status.EXACT),
        ]
        largest = np.argsort(-np.abs(parts), kind="stable")[:_CONTRIBUTIONS_SHOWN]
        rows = [(i, piece.x[i], piece.matrix[row, i], parts[i]) for i in largest]
        summary.tables.append(Table("largest_contributions", columns, rows))
        summary.details = {"kind": piece.kind, "matrix": piece.matrix, "offset": piece.offset}
        return summary

    def _add_class(self, summary: Summary, decision: Decision) -> None:
        summary.add("decision", "Decision", decision.rule)
        if decision.names is not None:
            summary.add("class_name", "Class", self.class_name, Status.EXACT)
        label = "Class" if decision.names is None else "Its number"
        summary.add("top_class", label, self.top_class, Status.EXACT)
        label = "ℓ2 radius that keeps the class"
        summary.add("certified_radius", label, self.certified_radius, Status.PROVEN, -1)


@in_plain_torch
def explain(
    net: Network, x: Any, outputs: Sequence[int] | int | None = None, seconds: float | Budget = 10
) -> Explanation:
    """The piece of ``net`` at the input ``x``, its distance to the next region, and a radius.

    Of a network with many outputs, the deciding one is explained unless ``outputs`` says
    otherwise. ``seconds`` limits only the work on the certified radius.
    """
    check_network(net)
    point = as_point(x, net.input_shape)
    decision = net.decision
    top = _class_at(deciding_part(net), point) if decision else None
    if outputs is None and net.output_size > _ALL_OUTPUTS:
        if decision and top is not None:
            outputs = decision.output_of(top)
        else:
            outputs = int(net(point[None]).argmax())
    piece, notes = piece_at(net, point, outputs), []
    if piece.kind == "tangent":
        notes.append("The network has smooth parts, so this map holds only to first order.")
    try:
        boundary = piece.boundary
    except NotPiecewiseLinearError as error:
        boundary = None
        notes.append(str(error))
    notes += decision.notes if decision else [f"{NO_CLASSES}, so there is no radius."]
    radius = certified_radius(net, point, seconds) if decision else None
    return Explanation(piece, top, boundary, radius, tuple(notes), decision)
