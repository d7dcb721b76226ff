"""All that can be said at one input: its piece, and a certified radius."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from unrectify.bounds.arc_bounds import ArcBounds
from unrectify.bounds.ellipsoid import Ends
from unrectify.bounds.stretches import bound_by_stretches, plan_stretches
from unrectify.graph import ops
from unrectify.graph.arrays import as_point, as_tensor
from unrectify.graph.domains import Box
from unrectify.graph.draft import Draft, Value, derive
from unrectify.graph.intervals import input_ranges
from unrectify.graph.labels import decision_level, top_class
from unrectify.graph.network import Network, check_network
from unrectify.graph.ops.smooth import CURVES
from unrectify.graph.rounding import Tolerances
from unrectify.graph.structure import subgraph
from unrectify.regions.piece import Boundary, Piece, piece_at
from unrectify.support.deadline import Deadline
from unrectify.support.errors import NotPiecewiseLinearError
from unrectify.support.summary import Field, Presentable, Status, Summary, Table

_TRIALS = 7
_ALL_OUTPUTS = 16
_CONTRIBUTIONS_SHOWN = 8
_CENTRED_CURVES = ("sigmoid", "tanh", "erf", "atan", "softsign")  # Their class changes at zero.


def certified_radius(net: Network, x: Any, seconds: float = 10) -> float:
    """A proven ℓ2 radius around x within which the top class does not change.

    For a single output, the class is its sign, taken before any final sigmoid.
    """
    check_network(net)
    deadline, point = Deadline.after(seconds), as_point(x, net.input_shape)
    leads = _leads(_scores(net.to("cpu")), point)
    noise = Tolerances(leads).output.numpy()
    lead = leads(point[None])[0] - noise[0] * np.abs(point).max() - noise[1]
    if not (lead > 0).all():
        return 0.0
    # Dividing each lead by its value makes the radius the reciprocal of one Lipschitz constant.
    shares = derive(leads, lambda draft, values: [draft.scale(values[-1], 1 / lead)])

    def radius_within(box: Box | None, aim: Deadline) -> float:
        ranges = input_ranges(shares, box)
        arcs = ArcBounds(shares, ranges, aim.share(0.7))
        stretches = plan_stretches(arcs, ranges, True, aim.left)
        bound = bound_by_stretches(arcs, stretches, Ends(2, math.inf), aim)[0]
        return (1 - 1e-12) / bound if bound else math.inf

    best = radius_within(None, deadline.share(0.4))
    nearest = piece_at(shares, point, int(lead.argmin())).matrix
    slope = float(np.hypot.reduce(np.abs(nearest), axis=None))
    too_far = 1 / slope if 1e-150 < slope < 1e150 else min(max(1.0, 16 * best), 1e150)
    for trial in range(_TRIALS):
        if deadline.left < 0.05 * seconds or best >= 0.97 * too_far:
            break
        # The ball lies inside the box, where fewer units can flip than anywhere.
        radius = math.sqrt(best * too_far) if best else too_far / 100
        reach = radius + 1e-15 * np.abs(point)
        proven = radius_within(
            Box(point - reach, point + reach), deadline.share(1 / (_TRIALS - trial))
        )
        best, too_far = max(best, min(radius, proven)), radius if proven < radius else too_far
    return float(best)


def _scores(net: Network) -> Network:
    """The network without its last operation, if that leaves every input's class as it is."""
    last = net.nodes[-1]
    while isinstance(last.op, ops.Reshape):
        last = net.nodes[last.inputs[0]]
    if isinstance(last.op, ops.Pointwise):
        name = last.op.name
        keeps_class = CURVES[name].increasing if last.size > 1 else name in _CENTRED_CURVES
    else:
        keeps_class = isinstance(last.op, ops.Softmax) and 1 < last.shape[last.op.axis] == last.size
    return subgraph(net, last.inputs[0]) if keeps_class else net


def _class_at(net: Network, point: np.ndarray) -> int:
    return int(top_class(net(point[None]), decision_level(net))[0])


def _leads(net: Network, point: np.ndarray) -> Network:
    """By how much the top class at a point leads each other class."""
    top = _class_at(net, point)

    def outputs(draft: Draft, values: list[Value]) -> list[Value]:
        if net.output_size == 1:
            sign = 1.0 if top else -1.0
            return [draft.scale(draft.flatten(values[-1]), sign, -sign * decision_level(net))]
        scores, others = values[-1], np.delete(np.arange(net.output_size), top)
        last = draft.nodes[scores.index]
        if isinstance(last.op, ops.Dense) and last.size == len(last.op.weight):
            bias = (
                torch.zeros(last.size).double()
                if last.op.bias is None
                else last.op.bias.expand(last.shape).flatten()
            )
            gaps = ops.Dense(
                last.op.weight[top] - last.op.weight[others], bias=bias[top] - bias[others]
            )
            return [draft.flatten(draft.node(gaps, draft.value(last.inputs[0])))]
        pairs = torch.from_numpy(np.column_stack([np.full_like(others, top), others]))
        return [
            draft.node(
                ops.Resample(as_tensor([[1, -1]] * len(others)), pairs, -1), draft.flatten(scores)
            )
        ]

    return derive(net, outputs)


@dataclass(frozen=True, eq=False)
class Explanation(Presentable):
    """``boundary`` is None where smooth operations make the region curved."""

    piece: Piece
    top_class: int
    boundary: Boundary | None
    certified_radius: float
    notes: tuple[str, ...]

    def summary(self) -> Summary:
        piece = self.piece
        summary = Summary(f"The {piece.kind} map at one input", notes=list(self.notes))
        summary.add("top_class", "Top class (the largest output)", self.top_class, Status.EXACT)
        summary.add(
            "certified_radius",
            "ℓ2 radius that keeps the class",
            self.certified_radius,
            Status.PROVEN,
            -1,
        )
        if boundary := self.boundary:
            summary.add(
                "radius", "ℓ2 distance to the region's edge", boundary.distance, boundary.status
            )
            summary.add("boundary_node", "Set by the node", boundary.node)
            summary.add("boundary_unit", "and its unit", boundary.unit)
        slopes = np.linalg.norm(piece.matrix, axis=1)
        columns = [
            Field("output", "Output"),
            Field("value", "Value", Status.EXACT),
            Field("offset", "Offset", Status.EXACT),
            Field("slope", "Length of the gradient", Status.EXACT),
        ]
        summary.tables.append(
            Table("outputs", columns, list(zip(piece.outputs, piece.value, piece.offset, slopes)))
        )
        row = int(piece.value.argmax())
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


def explain(
    net: Network, x: Any, outputs: Sequence[int] | int | None = None, seconds: float = 10
) -> Explanation:
    """The piece at an input, its distance to the next region, and a certified radius.

    Of a network with many outputs, the top one is explained unless ``outputs`` says otherwise.
    ``seconds`` is the time for the radius. The piece and its edge take what they need.
    """
    check_network(net)
    point = as_point(x, net.input_shape)
    top = _class_at(_scores(net), point)
    if outputs is None and net.output_size > _ALL_OUTPUTS:
        outputs = int(net(point[None]).argmax())
    piece, notes = piece_at(net, point, outputs), []
    if piece.kind == "tangent":
        notes.append("The network has smooth parts, so this map holds only to first order.")
    try:
        boundary = piece.boundary
    except NotPiecewiseLinearError as error:
        boundary = None
        notes.append(str(error))
    return Explanation(piece, top, boundary, certified_radius(net, point, seconds), tuple(notes))
