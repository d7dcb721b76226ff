"""What a network is made of, and whether it was read correctly."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

from unrectify.formats.runtime_check import RuntimeCheck, check_against_runtime
from unrectify.graph import ops
from unrectify.graph.data_sets import data_set
from unrectify.graph.network import Network, Node, check_network
from unrectify.graph.prediction_errors import PredictionErrors, errors_on
from unrectify.graph.refinement import refinement_graph
from unrectify.graph.scores import scores_of
from unrectify.graph.structure import is_piecewise_linear, levels
from unrectify.lipschitz_bounds.groups.composites import Composite
from unrectify.lipschitz_bounds.groups.grouping import grouped
from unrectify.lipschitz_bounds.node_constants import constant_of
from unrectify.propagation.intervals import input_ranges
from unrectify.propagation.walkers import Rules
from unrectify.support.errors import ModelError
from unrectify.support.summary import Field, Presentable, Summary, Table
from unrectify.support.torch_modes import in_plain_torch


@dataclass(frozen=True, eq=False)
class Inspection(Presentable):
    """``violations`` names the nodes with no global Lipschitz bound. A regressor has ``errors``."""

    network: Network
    violations: tuple[str, ...]
    check: RuntimeCheck | None
    notes: tuple[str, ...]
    errors: PredictionErrors | None = None

    def summary(self) -> Summary:
        net, level = self.network, levels(self.network)
        summary = Summary("Network", notes=[*net.notes, *self.violations, *self.notes])
        summary.add("inputs", "Inputs", net.input_size)
        if net.input_names:
            summary.add("input_names", "Their names", net.input_names)
        summary.add("outputs", "Outputs", net.output_size)
        if net.output_names:
            summary.add("output_names", "Their names", net.output_names)
        summary.details |= {"input_names": net.input_names, "output_names": net.output_names}
        if net.decision is None:
            summary.details["decision"] = None
        else:
            summary.add("decision", "Decision", net.decision.rule_with(net.output_names))
            summary.notes += net.decision.notes
            summary.add("classes", "Classes", net.decision.count)
            if net.decision.names:
                summary.add("class_names", "Their names", net.decision.names)
            summary.details["class_names"] = net.decision.names
        summary.add("parameters", "Parameters", sum(map(_PARAMETERS, net.nodes)))
        summary.add("precision", "Precision", net.precision)
        summary.add("levels", "Levels", level[-1])
        summary.add("piecewise_linear", "Piecewise linear", is_piecewise_linear(net))
        summary.add("exact_regions", "Has exact regions", is_piecewise_linear(scores_of(net)))
        summary.add("general_dnn", "Every node has a Lipschitz bound", not self.violations)
        is_tree = refinement_graph(net).is_tree
        summary.add("refinement_is_tree", "Partitions refine as a tree", is_tree)
        if self.check:
            summary.facts += self.check.summary().facts
        keys = "name", "operation", "kind", "shape", "level", "parameters", "reads"
        rows = []
        for node in net.nodes:
            shape, reads = "×".join(map(str, node.shape)), [net.nodes[i].name for i in node.inputs]
            figures = level[node.index], _PARAMETERS(node)
            rows.append((node.name, node.op.label, node.op.kind, shape, *figures, reads))
        summary.tables.append(Table("layers", [Field(key, key.capitalize()) for key in keys], rows))
        if self.errors:
            self.errors.add_to(summary)
        return summary


def _constants(op: ops.Operation, node: Node, least: int = 1) -> int:
    sizes = {name: constant.numel() for name, constant in op.constants().items()}
    return sum(size for name, size in sizes.items() if name == "bias" or size >= least)


_PARAMETERS: Rules[int] = Rules(
    "the count of parameters",
    {
        ops.Dense: _constants,
        ops.Conv | ops.Scale: partial(_constants, least=2),  # One number is a fixed factor.
        ops.Input | ops.Linear | ops.Switching | ops.Smooth | ops.Product: lambda *_: 0,
    },
)
_IS_LIPSCHITZ: Rules[bool] = Rules(
    "the inspection",
    {
        ops.Input | ops.Linear | ops.Switching | Composite: lambda *_: True,
        ops.Smooth: lambda op, *arguments: constant_of(*arguments) < math.inf,
        ops.Product: lambda *_: False,
    },
)


def violations_of(net: Network) -> tuple[str, ...]:
    net = grouped(net)
    ranges = input_ranges(net, None)
    found = [f"{n.name!r} ({n.op.label})" for n in net.nodes if not _IS_LIPSCHITZ(n, ranges)]
    listed = ", ".join(found[:5]) + (f" and {len(found) - 5} more" if found[5:] else "")
    return (f"There is no global Lipschitz bound for {listed}.",) if found else ()


@in_plain_torch
def inspect(net: Network, seed: int = 0, *, samples: Any = None, labels: Any = None) -> Inspection:
    """The layer table of ``net`` and, for an ONNX file, its largest difference from onnxruntime.

    The two are compared on some of ``samples`` or, without any, on random inputs from ``seed``.
    ``labels`` that are a regressor's targets give its errors on all the samples.
    """
    check_network(net)
    notes, errors, check = list[str](), None, None
    if samples is not None:
        data = data_set(net, samples, labels)
        net, samples, notes, errors = data.network, data.rows, [*data.notes], errors_on(data)
    try:
        check = check_against_runtime(net, seed=seed, samples=samples)
    except ModelError as error:
        notes.append(str(error))
    return Inspection(net, violations_of(net), check, tuple(notes), errors)
