"""All that can be said at one input: its piece, its logit's linear model, and a radius."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from unrectify.graph.data_sets import data_set
from unrectify.graph.decisions.decision import Decision, Name
from unrectify.graph.network import Network
from unrectify.graph.scores import tail_of
from unrectify.graph.selection import Outputs
from unrectify.regions.piece import Boundary, Piece, piece_at
from unrectify.robustness.local_models import ALL_OUTPUTS, LocalModels, local_models
from unrectify.robustness.nearest import certified_radius
from unrectify.support.budget import Budget
from unrectify.support.errors import NotPiecewiseLinearError
from unrectify.support.summary import Field, Presentable, Status, Summary, Table
from unrectify.support.torch_modes import in_plain_torch

_CONTRIBUTIONS_SHOWN = 8


@dataclass(frozen=True, eq=False)
class Explanation(Presentable):
    """``piece`` maps the input to the outputs, and ``model`` to the logit, as a batch of one.

    ``boundary`` is None where smooth operations make the region curved.
    ``top_class`` is the number of the class that the ``decision`` chooses. Both of them and
    ``certified_radius`` are None for a network without classes.
    """

    piece: Piece
    top_class: int | None
    boundary: Boundary | None
    certified_radius: float | None
    notes: tuple[str, ...]
    decision: Decision | None
    model: LocalModels

    # So that code for batches also works on a batch of one.
    weights = property(attrgetter("model.weights"))
    contributions = property(attrgetter("model.contributions"))
    logit = property(attrgetter("model.logit"))
    intercept = property(attrgetter("model.intercept"))

    @property
    def class_name(self) -> Name | None:
        """The label of the chosen class, which is its number unless the classes have names."""
        if self.top_class is None or self.decision is None or self.decision.names is None:
            return self.top_class
        return self.decision.names[self.top_class]

    def to_frame(self, library: str = "pandas", *, values: str = "weights") -> Any:
        """The ``model`` as a DataFrame."""
        return self.model.to_frame(library, values=values)

    def summary(self) -> Summary:
        piece, net = self.piece, self.piece.network
        summary = Summary(f"The {self.model.kind} map at one input", notes=list(self.notes))
        summary.details = {"kind": piece.kind, "matrix": piece.matrix, "offset": piece.offset}
        summary.name(net.input_names, net.output_titles)
        if self.decision and self.top_class is not None:
            self._add_class(summary, self.decision)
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
        table = Table("outputs", columns, outputs)
        summary.tables.append(table.with_names("output", net.output_titles))
        self._add_model(summary)
        return summary

    def _add_model(self, summary: Summary) -> None:
        """Of several models, the one of the class is shown, or else the one of largest value."""
        model, size = self.model, len(self.piece.x)
        logits, row = model.logit.ravel(), int(model.logit.argmax())
        if self.decision and self.top_class is not None and len(logits) > 1:
            (own,) = np.nonzero(self.piece.outputs == self.decision.output_of(self.top_class))
            row = int(own[0]) if len(own) else row
        name, weights = model.output_names[model.outputs.flat[row]], model.weights.reshape(-1, size)
        parts = model.contributions.reshape(-1, size)[row]
        what = "logit" if tail_of(self.piece.network) else "output"
        summary.add("explained", f"Linear model of the {what}", name)
        summary.add("logit", "Its value", logits[row], Status.EXACT)
        summary.add("intercept", "Its intercept", model.intercept.flat[row], Status.EXACT)
        summary.details["weights"] = weights[row]
        columns = [
            Field("input", "Input"),
            Field("value", "Value"),
            Field("slope", "Slope", Status.EXACT),
            Field("contribution", f"Adds to {name}", Status.EXACT),
        ]
        largest = np.argsort(-np.abs(parts), kind="stable")[:_CONTRIBUTIONS_SHOWN]
        rows = [(i, self.piece.x[i], weights[row, i], parts[i]) for i in largest]
        table = Table("largest_contributions", columns, rows)
        summary.tables.append(table.with_names("input", self.piece.network.input_names))

    def _add_class(self, summary: Summary, decision: Decision) -> None:
        summary.add("decision", "Decision", decision.rule_with(self.piece.network.output_names))
        if decision.names is not None:
            summary.add("class_name", "Class", self.class_name, Status.EXACT)
        label = "Class" if decision.names is None else "Its number"
        summary.add("top_class", label, self.top_class, Status.EXACT)
        label = "ℓ2 radius that keeps the class"
        summary.add("certified_radius", label, self.certified_radius, Status.PROVEN, -1)


@in_plain_torch
def explain(net: Network, x: Any, outputs: Outputs = None, seconds: float | Budget = 10) -> Any:
    """The exact linear model of the logit of ``net`` around ``x``, one input or a batch.

    A batch gives ``LocalModels``. One input gives an ``Explanation``, which also has its piece,
    its distance to the next region, and a certified radius. ``seconds`` limits only the radius.

    The logit is that of each sample's class, unless ``outputs`` lists numbers or names.
    """
    data = data_set(net, x)
    net, model = data.network, local_models(data.network, data.rows, outputs, data.notes)
    if len(model) > 1:
        return model
    point, decision = model.x[0], net.decision
    top = None if model.top_class is None else int(model.top_class[0])
    if outputs is None and net.output_size > ALL_OUTPUTS:
        outputs = decision.output_of(top or 0) if decision else int(net(model.x).argmax())
    piece, assumed = piece_at(net, point, outputs), decision.notes if decision else ()
    notes = [note for note in model.notes if note not in assumed]
    if piece.kind != model.kind:
        notes.append("The offsets and gradients of the outputs hold only to first order.")
    try:
        boundary = piece.boundary
    except NotPiecewiseLinearError as error:
        boundary = None
        notes.append(str(error))
    radius = certified_radius(net, point, seconds) if decision else None
    return Explanation(piece, top, boundary, radius, (*notes, *assumed), decision, model)
