"""What a network is made of, and whether it was read correctly."""

import math
from dataclasses import dataclass
from typing import Any

from unrectify.formats.runtime_check import RuntimeCheck, check_against_runtime
from unrectify.graph import ops
from unrectify.graph.network import Network, Node, check_network
from unrectify.graph.refinement import refinement_graph
from unrectify.graph.scores import scores_of
from unrectify.graph.structure import is_piecewise_linear, levels
from unrectify.lipschitz_bounds.node_constants import constant_of
from unrectify.propagation.intervals import input_ranges
from unrectify.support.errors import ModelError
from unrectify.support.summary import Field, Presentable, Summary, Table
from unrectify.support.torch_modes import in_plain_torch


@dataclass(frozen=True, eq=False)
class Inspection(Presentable):
    """``violations`` says which nodes keep the network from being a "general DNN", and why."""

    network: Network
    violations: tuple[str, ...]
    check: RuntimeCheck | None
    notes: tuple[str, ...]

    def summary(self) -> Summary:
        net, level = self.network, levels(self.network)
        summary = Summary("Network", notes=[*net.notes, *self.violations, *self.notes])
        summary.add("inputs", "Inputs", net.input_size)
        summary.add("outputs", "Outputs", net.output_size)
        summary.add("decision", "Decision", net.decision.rule if net.decision else None)
        if net.decision:
            summary.notes += net.decision.notes
            summary.add("classes", "Classes", net.decision.count)
            summary.details["class_names"] = net.decision.names
        summary.add("parameters", "Parameters", sum(map(parameter_count, net.nodes)))
        summary.add("precision", "Precision", net.precision)
        summary.add("levels", "Levels", level[-1])
        summary.add("piecewise_linear", "Piecewise linear", is_piecewise_linear(net))
        summary.add("exact_regions", "Has exact regions", is_piecewise_linear(scores_of(net)))
        summary.add("general_dnn", "General DNN (every node is Lipschitz)", not self.violations)
        summary.add(
            "refinement_is_tree", "Partitions refine as a tree", refinement_graph(net).is_tree
        )
        if self.check:
            summary.facts += self.check.summary().facts
        keys = "name", "operation", "kind", "shape", "level", "parameters", "reads"
        rows = [
            (
                n.name,
                n.op.label,
                n.op.kind,
                "×".join(map(str, n.shape)),
                level[n.index],
                parameter_count(n),
                [net.nodes[i].name for i in n.inputs],
            )
            for n in net.nodes
        ]
        summary.tables.append(Table("layers", [Field(key, key.capitalize()) for key in keys], rows))
        return summary


def parameter_count(node: Node) -> int:
    is_learned = isinstance(node.op, ops.Dense | ops.Conv | ops.Scale)
    constants = node.op.constants() if is_learned else {}
    return sum(
        c.numel()
        for name, c in constants.items()
        if name == "bias" or c.numel() > 1 or node.op.label == "dense"
    )


def violations_of(net: Network) -> tuple[str, ...]:
    """Piecewise-linear activations always meet (A1) and (A2), so only (A3) can fail."""
    ranges, found = input_ranges(net, None), []
    for node in net.nodes:
        if isinstance(node.op, ops.Product) or (
            isinstance(node.op, ops.Smooth) and constant_of(node, ranges) == math.inf
        ):
            found.append(f"{node.name!r} ({node.op.label})")
    listed = ", ".join(found[:5]) + (f" and {len(found) - 5} more" if found[5:] else "")
    return (f"Assumption (A3), a global Lipschitz bound, fails at {listed}.",) if found else ()


@in_plain_torch
def inspect(net: Network, seed: int = 0, *, samples: Any = None) -> Inspection:
    """The layer table and, for an ONNX file, its largest difference from onnxruntime.

    The two are compared on some of ``samples`` or, without any, on random inputs.
    """
    check_network(net)
    try:
        check = check_against_runtime(net, seed=seed, samples=samples)
    except ModelError as error:
        return Inspection(net, violations_of(net), None, (str(error),))
    return Inspection(net, violations_of(net), check, ())
