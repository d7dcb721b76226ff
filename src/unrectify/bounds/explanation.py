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
from unrectify.graph.labels import top_class
from unrectify.graph.network import Network
from unrectify.graph.rounding import Tolerances
from unrectify.graph.structure import scores_of
from unrectify.regions.piece import Boundary, Piece, piece_at
from unrectify.support.deadline import Deadline
from unrectify.support.errors import NotPiecewiseLinearError
from unrectify.support.summary import Field, Presentable, Status, Summary, Table

_TRIALS = 7
_ALL_OUTPUTS = 16
_CONTRIBUTIONS_SHOWN = 8


def certified_radius(net: Network, x: Any, seconds: float = 10) -> float:
    """A proven ℓ2 radius around x within which the top class does not change.

    For a single output, the class is its sign, taken before any final sigmoid.
    """
    deadline, point = Deadline.after(seconds), as_point(x, net.input_shape)
    leads = _leads(scores_of(net.to("cpu")), point)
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
    too_far = 1 / np.linalg.norm(nearest) if nearest.any() else max(1.0, 16 * best)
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


def _leads(net: Network, point: np.ndarray) -> Network:
    """By how much the top class at a point leads each other class."""
    top = int(top_class(net(point[None]))[0])

    def outputs(draft: Draft, values: list[Value]) -> list[Value]:
        if net.output_size == 1:
            return [draft.scale(draft.flatten(values[-1]), 1.0 if top else -1.0)]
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
        summary.add("top_class", "Top class", self.top_class, Status.EXACT)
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
            *(Field(key, key.capitalize(), Status.EXACT) for key in ("value", "offset", "slope")),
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
    """
    point = as_point(x, net.input_shape)
    top = int(top_class(scores_of(net)(point[None]))[0])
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
