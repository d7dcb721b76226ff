"""Reading a model's decision from its label tail, or from what else the file says."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from unrectify.formats.onnx_import.class_lists import Table, UnreadableError, as_labels, relabelled
from unrectify.formats.onnx_import.classical import CLASSIFIERS
from unrectify.formats.onnx_import.constants import evaluate, is_foldable
from unrectify.formats.onnx_import.label_tails import COMPARISONS, LabelTail, classifier_scores
from unrectify.formats.onnx_import.registry import attributes_of, full_name
from unrectify.formats.onnx_import.survey import needed
from unrectify.formats.onnx_metadata import recorded_decision, records_decision
from unrectify.graph.decisions import choosing
from unrectify.graph.decisions.decision import Decision
from unrectify.graph.draft import Value
from unrectify.graph.network import Network
from unrectify.support.errors import ModelError, first_line

_ZIP_MAP = "ai.onnx.ml.ZipMap"
_REGRESSORS = ("ai.onnx.ml.LinearRegressor", "ai.onnx.ml.SVMRegressor")
_MAX_FOLDED_VALUES = 1 << 24


@dataclass(frozen=True)
class Lowered:
    """A model after lowering. ``starts`` has each output's first place among the flat outputs."""

    model: onnx.ModelProto
    nodes: Sequence[onnx.NodeProto]
    opset: int
    varying: set[str]
    tensors: Mapping[str, Any]
    starts: Mapping[Value, int]


def with_file_decision(net: Network, file: Lowered, tail: LabelTail) -> Network:
    """The network with the file's decision, or with none and a note that says why."""
    notes: tuple[str, ...] = ()
    try:
        if tail.labels:
            decision: Decision | None = _TailReader(net, file, tail).decision()
        elif records_decision(file.model):
            decision = recorded_decision(file.model, net)
        elif _is_regressor(net, file):
            decision, notes = None, ("The file shows that the network is a regressor.",)
        else:
            decision, notes = choosing.assumed_decision(net.nodes)
    except UnreadableError as reason:
        decision, notes = None, (choosing.no_classes(str(reason)),)
    except MemoryError:
        raise
    except Exception as error:  # A malformed node can fail in any way inside a library.
        what = "label tail" if tail.labels else "recorded decision"
        cause = (
            error.cause.removesuffix(".") if isinstance(error, ModelError) else first_line(error)
        )
        decision, notes = None, (choosing.no_classes(f"its {what} cannot be read ({cause})"),)
    return replace(net, decision=decision, notes=net.notes + notes, decision_notes=notes)


def _is_regressor(net: Network, file: Lowered) -> bool:
    """skl2onnx gives every classifier a label tail or, failing that, probabilities."""
    nodes = needed(file.nodes, [value.name for value in file.model.graph.output])
    has_regressor = any(full_name(node) in _REGRESSORS for node in nodes)
    is_classical = has_regressor or file.model.producer_name == "skl2onnx"
    return is_classical and not choosing.ends_in_probabilities(net.nodes)


class _TailReader:
    def __init__(self, net: Network, file: Lowered, tail: LabelTail) -> None:
        self.net, self.file, self.tail = net, file, tail
        self.known = dict(file.tensors)
        self.folded = 0

    def decision(self) -> Decision:
        maps = [head for head in self.tail.heads if full_name(head) == _ZIP_MAP]
        heads = [head for head in self.tail.heads if full_name(head) != _ZIP_MAP]
        rules = {*map(self._rule, heads)} or {*map(self._listing, maps)}
        if len(rules) > 1:
            raise UnreadableError(f"its tail makes {len(rules)} separate decisions")
        (rule,) = rules
        if not heads:
            return rule
        rule = _named(rule, self._labels(heads, rule.count))
        for listing in map(self._listing, maps):
            is_text = any(isinstance(name, str) for name in listing.names or ())
            if rule.names is None and listing.outputs == rule.outputs and is_text:
                rule = rule.replace(names=listing.names)
        return rule

    def _outputs(self, name: str) -> range:
        value = self.file.tensors[name]
        if value.size > choosing.MAX_CLASSES:
            raise UnreadableError(f"its tail reads {value.size:,} scores")
        return range(self.file.starts[value], self.file.starts[value] + value.size)

    def _listing(self, node: onnx.NodeProto) -> Decision:
        """A ZipMap names its scores, but does not choose among them."""
        attributes, outputs = attributes_of(node), self._outputs(node.input[0])
        names = as_labels(attributes.get("classlabels_strings") or attributes["classlabels_int64s"])
        if not 1 < len(outputs) == len(names):
            raise UnreadableError("its ZipMap does not name one score for each of several classes")
        return Decision(tuple(outputs), names=tuple(names), assumed=True)

    def _rule(self, node: onnx.NodeProto) -> Decision:
        if full_name(node) in COMPARISONS:
            return self._comparison(node)
        if full_name(node) in CLASSIFIERS:
            return self._classifier(node)
        attributes, shape = attributes_of(node), self.file.tensors[node.input[0]].shape
        outputs, operation = self._outputs(node.input[0]), full_name(node)
        unknown = set(attributes) - {"axis", "keepdims", "select_last_index"}
        if operation not in ("ArgMax", "ArgMin") or unknown:
            raise UnreadableError(f"its {operation} is not the one that ONNX defines")
        length = shape[attributes.get("axis", 0)]
        if length == 1:
            raise UnreadableError(f"its {operation} runs along an axis of length 1")
        if length < len(outputs):
            count = len(outputs) // length
            raise UnreadableError(f"its {operation} gives {count:,} labels for each input")
        return Decision(
            tuple(outputs),
            "largest" if operation == "ArgMax" else "smallest",
            ties="last" if attributes.get("select_last_index") else "first",
        )

    def _classifier(self, node: onnx.NodeProto) -> Decision:
        name = classifier_scores(node, needed(self.file.nodes, self.tail.outputs))
        outputs = tuple(self._outputs(name))
        if len(outputs) != len(_class_list(node)):
            raise UnreadableError(f"its {node.op_type} gives several labels for each input")
        if node.op_type == "SVMClassifier":
            return Decision(outputs, "smallest", ties="last")
        return Decision(outputs)

    def _comparison(self, node: onnx.NodeProto) -> Decision:
        """Class 1 is where the comparison holds."""
        attributes = attributes_of(node)
        scores = [self._outputs(name) for name in node.input if name in self.file.varying]
        levels = [self.constant(name) for name in node.input if name not in self.file.varying]
        if node.op_type == "Binarizer":
            levels = [np.array(attributes.get("threshold", 0.0))]
        if len(scores) + len(levels) != 2:
            raise UnreadableError(f"its {node.op_type} does not compare two values")
        if (count := max(*map(len, scores), *(level.size for level in levels))) > 1:
            raise UnreadableError(f"its {node.op_type} gives {count:,} labels for each input")
        is_above = node.op_type.startswith("Less") != (node.input[0] in self.file.varying)
        return Decision(
            tuple(outputs[0] for outputs in reversed(scores)),
            "largest" if is_above else "smallest",
            float(levels[0].item()) if levels else None,
            ties="last" if node.op_type.endswith("OrEqual") else "first",
        )

    def _labels(self, heads: Sequence[onnx.NodeProto], count: int) -> Table:
        """What the file outputs for each class.

        An output that cannot be followed, such as the chosen class's probability, does no harm if
        another is the label.
        """
        tables = {head.output[0]: np.arange(count) for head in heads}
        tables |= {h.output[0]: _class_list(h) for h in heads if full_name(h) in CLASSIFIERS}
        reasons: list[Exception] = []
        shapes: set[str] = set()
        for node in needed(self.file.nodes, self.tail.labels):
            # torch indexes with a label by broadcasting it to its own shape, which changes nothing.
            if node.op_type == "Shape" and node.input[0] in tables:
                shapes.add(node.output[0])
            elif node.op_type == "Expand" and node.input[0] in tables and node.input[1] in shapes:
                tables[node.output[0]] = tables[node.input[0]]
            elif any(name in tables for name in node.input):
                try:
                    table = relabelled(node, [tables.get(n) for n in node.input], self.constant)
                    if len(set(table.tolist())) < count:
                        raise UnreadableError("its tail gives several classes the same label")
                except (UnreadableError, LookupError, ValueError, TypeError, ModelError) as error:
                    reasons.append(error)
                    continue
                tables[node.output[0]] = table
        found = [tables[name] for name in self.tail.labels if name in tables]
        if not found:
            raise reasons[0] if reasons else UnreadableError("no output of its tail is a label")
        return max(found, key=lambda table: table.tolist() != [*range(count)])

    def constant(self, name: str) -> np.ndarray:
        """A constant of the tail, which lowering had no need for."""
        if name in self.file.varying:
            raise UnreadableError("its tail mixes labels with other values")
        for node in [] if name in self.known else needed(self.file.nodes, [name]):
            if node.output[0] not in self.known and node.output[0] not in self.file.varying:
                self.known.update(zip(node.output, self._fold(node)))
        return np.asarray(self.known[name])

    def _fold(self, node: onnx.NodeProto) -> list[Any]:
        if node.op_type == "CastLike" and isinstance(self.known.get(node.input[1]), Value):
            return [self.known[node.input[0]].astype(self.net.precision)]
        inputs = {name: self.known.get(name) for name in node.input if name}
        if not is_foldable(node) or not all(isinstance(x, np.ndarray) for x in inputs.values()):
            raise UnreadableError(f"its tail reads {node.op_type}, which cannot be followed")
        results = evaluate(node, self.file.opset, inputs)
        self.folded += sum(np.size(result) for result in results)
        if self.folded > _MAX_FOLDED_VALUES:
            raise UnreadableError("its tail computes too many constants")
        return results


def _class_list(classifier: onnx.NodeProto) -> Table:
    attributes = attributes_of(classifier)
    return as_labels(attributes.get("classlabels_strings") or attributes["classlabels_ints"])


def _named(rule: Decision, table: Table) -> Decision:
    labels = table.tolist()
    if rule.threshold is not None and labels == [1, 0]:  # A comparison that is negated.
        rule = rule.replace(
            direction="smallest" if rule.direction == "largest" else "largest",
            ties="last" if rule.ties == "first" else "first",
        )
        labels.reverse()
    is_numbering = labels == [*range(rule.count)]
    return rule if is_numbering else rule.replace(names=tuple(labels))
