"""The walkers, and that no analysis passes over an operation that it has no rule for."""

import dataclasses

import numpy as np
import pytest
import torch
from bound_cases import chain
from seeded import cube

import unrectify as ur
from unrectify.graph import ops
from unrectify.propagation.intervals import input_ranges, pieces_reached
from unrectify.propagation.patterns import push_forms
from unrectify.propagation.screening import screening_widths
from unrectify.propagation.walkers import MissingRuleError, Rules, forward, forward_in_parts
from unrectify.propagation.zeros import evaluate_with_errors
from unrectify.regions.fold.folding import FoldLimits, fold
from unrectify.regions.proofs.cover import cover
from unrectify.regions.proofs.rational import ExactNetwork
from unrectify.support.budget import UNLIMITED, Budget, BudgetSpentError

ROWS, LIMITS = torch.ones(1, 1).double(), FoldLimits(1, 99, 999, UNLIMITED)
ANALYSES = {
    "interval bounds": lambda net: input_ranges(net, cube(1)),
    "the pieces that units reach": lambda net: pieces_reached(net.nodes[2], (ROWS, ROWS)),
    "screening for zeros": screening_widths,
    "the rule for zeros": lambda net: evaluate_with_errors(net, ROWS),
    "affine forms": lambda net: push_forms(net, ROWS[None], {}),
    "the fold": lambda net: fold(net, cube(1), np.array([[-1.0], [1]]), True, LIMITS),
    "the cover": lambda net: list(cover(net, cube(1), False, UNLIMITED)),
    "exact arithmetic": lambda net: ExactNetwork(net, None, UNLIMITED).outputs_at(np.ones(1)),
}


class Cube(ops.Operation):
    kind = "cube"

    def __call__(self, x):
        return x**3


@pytest.mark.parametrize("analysis", ANALYSES)
def test_a_missing_rule_is_an_error(analysis):
    net = chain([[2.0]], [[3.0]])
    nodes = list(net.nodes)
    nodes[2] = dataclasses.replace(nodes[2], op=Cube(), name="cubed")
    with pytest.raises(MissingRuleError, match=rf"'cubed' \(cube\) in {analysis}\."):
        ANALYSES[analysis](dataclasses.replace(net, nodes=tuple(nodes)))


def test_an_operation_takes_the_rule_of_its_nearest_class():
    table = {ops.Operation: lambda op, node, x: x + "o", ops.Linear: lambda op, node, x: x + "l"}
    assert forward(chain([[2.0]], [[3.0]]), Rules("letters", table), "") == "lol"


def test_each_part_keeps_the_values_that_later_nodes_read():
    builder = ur.Builder(1)
    net = builder.build(builder.add(builder.relu(builder.relu(builder.input)), builder.input))
    table = {
        ops.Piecewise: lambda op, node, cell, x: [(cell + side, x + side) for side in "+-"],
        ops.Add: lambda op, node, cell, a, b: [(cell, (a, b))],
    }

    def walk(budget):
        rules = Rules("signs", table)
        return list(forward_in_parts(net, rules, ("", "x"), budget, lambda _, cell: f"x on {cell}"))

    cells = ["++", "+-", "-+", "--"]
    assert walk(UNLIMITED) == [(cell, (f"x{cell}", f"x on {cell}")) for cell in cells]
    with pytest.raises(BudgetSpentError):
        walk(Budget(steps=5))
