"""The linear model that a network's logit equals around each of some samples."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from unrectify.graph.arrays import Rows, as_tensor, finite_rows
from unrectify.graph.decisions.decision import Decision
from unrectify.graph.names import Names, distinct
from unrectify.graph.network import Network
from unrectify.graph.ops import flat
from unrectify.graph.scores import deciding_part, score_places, scores_of
from unrectify.graph.selection import Outputs, output_indices
from unrectify.graph.structure import is_piecewise_linear
from unrectify.propagation.patterns import EVALUATED, frozen_rules, states_at
from unrectify.propagation.walkers import Rules, forward
from unrectify.support.errors import LimitError, UnrectifyError
from unrectify.support.late import late
from unrectify.support.sizes import STORED_VALUES, batch_length
from unrectify.support.summary import Presentable

ALL_OUTPUTS = 16  # Of a network with more, only one is explained by default.
_MAX_WEIGHTS = 1 << 28  # Two gibibytes.


@dataclass(frozen=True, eq=False, repr=False)
class LocalModels(Presentable):
    """In the region of each row of ``x``, ``logit = weights @ input + intercept``.

    ``outputs`` numbers the logits, which are the values before any output activation, and
    ``output_names`` has a name for each number. Arrays have an axis for the samples, then one for
    the outputs if several were explained, and then one for the inputs. If smooth parts come before
    the logit, ``kind`` is "tangent" and the models hold only to first order.
    """

    x: np.ndarray
    outputs: np.ndarray
    logit: np.ndarray
    weights: np.ndarray
    kind: Literal["affine", "tangent"]
    top_class: np.ndarray | None
    decision: Decision | None
    input_names: Names
    output_names: Names
    notes: tuple[str, ...]

    to_frame = late("views.model_table:as_frame", "A row for each model, as a DataFrame.")

    def __len__(self) -> int:
        return len(self.x)

    def __repr__(self) -> str:
        return f"LocalModels({len(self):,} samples, {len(self.input_names):,} inputs)"

    @property
    def contributions(self) -> np.ndarray:
        """What each input adds to the logit. Their sum plus the intercept is the logit."""
        return self.weights * (self.x if self.weights.ndim == 2 else self.x[:, None])

    @property
    def intercept(self) -> np.ndarray:
        return self.logit - np.einsum("s...i,si->s...", self.weights, self.x)

    @property
    def class_name(self) -> np.ndarray | None:
        """Each sample's class, which is its number unless the classes have names."""
        if self.top_class is None or self.decision is None or self.decision.names is None:
            return self.top_class
        return np.array(self.decision.names, object)[self.top_class]

    summary = late("views.model_table:summary_of", "The models as tables.")


def local_models(
    net: Network, rows: Rows, outputs: Outputs, notes: tuple[str, ...] = ()
) -> LocalModels:
    scores = scores_of(net)
    asked = None if outputs is None else output_indices(net, outputs)
    if asked is None and net.decision is None and 1 < net.output_size <= ALL_OUTPUTS:
        asked = np.arange(net.output_size)
    count = 1 if asked is None else len(asked)
    if not count:
        raise UnrectifyError("No output was chosen.", remedy="Give at least one.")
    if len(rows) * count * net.input_size > _MAX_WEIGHTS:
        raise LimitError(
            f"{len(rows) * count:,} models of {net.input_size:,} weights are too many to hold.",
            remedy="Explain fewer samples or outputs at a time.",
        )
    x = finite_rows(np.array(rows[:]))
    values, top = scores(x), None
    if net.decision:
        part = scores if scores.decision else deciding_part(net)
        assert part.decision
        top = part.decision.classes_of(values if part is scores else part(x))
    if asked is None:
        chosen = _deciding_scores(net, scores, values, top)[:, None]
    else:
        chosen = np.tile(score_places(net)[asked].clip(0), (len(x), 1))
    logit, weights = np.take_along_axis(values, chosen, 1), _gradients(scores, x, chosen)
    if not (is_finite := np.isfinite(logit).all(1) & np.isfinite(weights).all((1, 2))).all():
        notes = (*notes, f"At sample {is_finite.argmin()}, the value or a slope is not finite.")
    if count == 1:
        chosen, logit, weights = chosen[:, 0], logit[:, 0], weights[:, 0]
    kind: Any = "affine" if is_piecewise_linear(scores) else "tangent"
    names = tuple(map(net.input_name, range(net.input_size)))
    notes = (*notes, *_notes(net, scores, kind))
    return LocalModels(
        x, chosen, logit, weights, kind, top, net.decision, names, _names(scores), notes
    )


def _deciding_scores(
    net: Network, scores: Network, values: np.ndarray, top: np.ndarray | None
) -> np.ndarray:
    """For each sample, the score of its class or, without classes, its largest."""
    if net.decision is None or top is None:
        return values.argmax(1)
    decision = scores.decision or net.decision
    own = np.array([decision.output_of(number) for number in range(decision.count)])[top]
    return own if scores.decision else score_places(net)[own].clip(0)


def _gradients(scores: Network, x: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Of each sample's ``chosen`` scores, with every unit held in its state at that sample."""
    result = np.empty((*chosen.shape, x.shape[1]))
    # A backward pass keeps a value and a gradient for each unit.
    step = batch_length(2 * sum(node.size for node in scores.nodes), STORED_VALUES // 8)
    for start in range(0, len(x), step):
        part = slice(start, start + step)
        rows = as_tensor(x[part], scores.device)
        frozen = frozen_rules(states_at(scores, rows), rows.new_ones(len(rows), 1))
        with torch.enable_grad():
            start_value = scores.shaped(rows.requires_grad_())
            values = flat(forward(scores, Rules("local models", EVALUATED | frozen), start_value))
            totals = values.gather(1, torch.as_tensor(chosen[part], device=rows.device)).sum(0)
            for place, total in enumerate(totals):
                (slopes,) = torch.autograd.grad(total, rows, retain_graph=True)
                result[part, place] = slopes.cpu().numpy()
    return result


def _names(scores: Network) -> Names:
    """A single score is named after the class that its growth favours."""
    names = scores.output_titles or [*map(scores.output_name, range(scores.output_size))]
    decision = scores.decision
    if scores.output_names or not (decision and decision.names) or decision.threshold is None:
        return tuple(names)
    favoured = f"score of {decision.name_of(int(decision.sign > 0))}"
    return distinct(favoured if at in decision.outputs else name for at, name in enumerate(names))


def _notes(net: Network, scores: Network, kind: str) -> list[str]:
    notes = []
    if scores is not net:
        notes.append("The linear model is that of the logit, before the output activation.")
    if kind == "tangent":
        notes.append("The network has smooth parts, so the model holds only to first order.")
    return [*notes, *(net.decision.notes if net.decision else ())]
