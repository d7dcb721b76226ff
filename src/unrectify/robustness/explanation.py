"""All that can be said at one input: its piece, and a certified radius."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unrectify.graph.arrays import as_point
from unrectify.graph.decisions.decision import NO_CLASSES, Decision, Name, required
from unrectify.graph.network import Network, check_network
from unrectify.graph.scores import deciding_part
from unrectify.regions.piece import Boundary, Piece, piece_at
from unrectify.robustness.nearest import certified_radius
from unrectify.support.budget import Budget
from unrectify.support.errors import NotPiecewiseLinearError
from unrectify.support.summary import Field, Presentable, Status, Summary, Table
from unrectify.support.torch_modes import in_plain_torch

_ALL_OUTPUTS = 16
_CONTRIBUTIONS_SHOWN = 8


def _class_at(net: Network, point: np.ndarray) -> int:
    return int(required(net.decision, "class").classes_of(net(point[None]))[0])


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
