"""What a network is made of, and whether it was read correctly."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

from unrectify.formats.runtime_check import RuntimeCheck, check_against_runtime
from unrectify.graph import ops
from unrectify.graph.network import Network, Node, check_network
from unrectify.graph.refinement import refinement_graph
from unrectify.graph.scores import scores_of
from unrectify.graph.structure import is_piecewise_linear, levels
from unrectify.lipschitz_bounds.node_constants import constant_of
from unrectify.propagation.intervals import input_ranges
from unrectify.propagation.walkers import Rules
from unrectify.support.errors import ModelError
from unrectify.support.summary import Field, Presentable, Summary, Table
from unrectify.support.torch_modes import in_plain_torch


@dataclass(frozen=True, eq=False)
class Inspection(Presentable):
    """``violations`` says which nodes have no global Lipschitz bound."""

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
        ops.Input | ops.Linear | ops.Switching: lambda *_: True,
        ops.Smooth: lambda op, *arguments: constant_of(*arguments) < math.inf,
        ops.Product: lambda *_: False,
    },
)


def violations_of(net: Network) -> tuple[str, ...]:
    ranges = input_ranges(net, None)
    found = [f"{n.name!r} ({n.op.label})" for n in net.nodes if not _IS_LIPSCHITZ(n, ranges)]
    listed = ", ".join(found[:5]) + (f" and {len(found) - 5} more" if found[5:] else "")
    return (f"There is no global Lipschitz bound for {listed}.",) if found else ()


@in_plain_torch
def inspect(net: Network, seed: int = 0, *, samples: Any = None) -> Inspection:
    """The layer table of ``net`` and, for an ONNX file, its largest difference from onnxruntime.

    The two are compared on some of ``samples`` or, without any, on random inputs from ``seed``.
    """
    check_network(net)
    try:
        check = check_against_runtime(net, seed=seed, samples=samples)
    except ModelError as error:
        return Inspection(net, violations_of(net), None, (str(error),))
    return Inspection(net, violations_of(net), check, ())
