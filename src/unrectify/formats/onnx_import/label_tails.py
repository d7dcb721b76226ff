"""Finding the tail that turns scores into labels, and cutting it off."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx

from unrectify.formats.onnx_import.class_lists import is_relabeller
from unrectify.formats.onnx_import.classical import CLASSIFIERS
from unrectify.formats.onnx_import.registry import full_name
from unrectify.formats.onnx_import.survey import LABELLERS, needed, values_read

COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "ai.onnx.ml.Binarizer")


@dataclass(frozen=True)
class LabelTail:
    """``heads`` are the nodes that read scores, and ``labels`` the file's outputs that follow them.

    ``outputs`` are what the network gives instead: each label is replaced by its scores.
    """

    heads: tuple[onnx.NodeProto, ...]
    labels: tuple[str, ...]
    outputs: tuple[str, ...]

    @property
    def notes(self) -> tuple[str, ...]:
        if not self.labels:
            return ()
        kinds = " and ".join(sorted({head.op_type for head in self.heads}))
        cut, kept = (", ".join(map(repr, names)) for names in (self.labels, self.outputs))
        return (
            f"The tail that turns scores into labels ({kinds}, giving {cut}) was cut off. "
            f"The output is {kept}.",
        )


def find_label_tail(
    nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], varying: set[str]
) -> LabelTail:
    nodes, heads = needed(nodes, outputs), []
    final = _only_relabelled(nodes, varying)
    read = {*outputs, *(name for node in nodes for name in node.input)}
    scores: dict[str, list[str]] = {}
    for node in nodes:
        behind = [score for name in node.input for score in scores.get(name, ())]
        is_test = full_name(node) in COMPARISONS and node.output[0] in final
        if not behind and full_name(node) in CLASSIFIERS and len(node.output) == 2:
            scores[node.output[0]] = [classifier_scores(node, nodes)]
            heads += [node] * (node.output[0] in read)
            continue
        if not behind and (is_test or node.op_type in LABELLERS):
            behind = [name for name in node.input[: 2 if is_test else 1] if name in varying]
            heads += [node] * bool(behind)
        if behind:
            scores |= {name: list(dict.fromkeys(behind)) for name in node.output}
    # A constant beside a label is the list of classes, which skl2onnx gives on request.
    varied = (name for name in outputs if name in varying)
    kept = dict.fromkeys(score for name in varied for score in scores.get(name, [name]))
    labels = tuple(name for name in outputs if name in scores)
    return LabelTail(tuple(heads), labels, tuple(kept if labels else outputs))


def classifier_scores(classifier: onnx.NodeProto, nodes: Sequence[onnx.NodeProto]) -> str:
    """The tensor that a classifier's label goes by. Dividing by a norm keeps the scores' order."""
    scores = classifier.output[1]
    norms = (n for n in nodes if full_name(n) == "ai.onnx.ml.Normalizer" and scores in n.input)
    return next((norm.output[0] for norm in norms), scores)


def _only_relabelled(nodes: Sequence[onnx.NodeProto], varying: set[str]) -> set[str]:
    """The tensors that are only renamed on their way out.

    A comparison elsewhere is part of the function, as in ``where(x > 0, x, x / 10)``.
    """
    used: set[str] = set()
    for node in reversed(nodes):
        is_renaming = is_relabeller(node) and len(varying.intersection(values_read(node))) <= 1
        if not is_renaming or not used.isdisjoint(node.output):
            used.update(node.input)
    return varying - used
