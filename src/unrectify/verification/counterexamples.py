"""Proving that an input violates a property, and seeing whether it still does in float32."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch

from unrectify.domains.domain import Box, Polytope
from unrectify.domains.properties import Case, Clause
from unrectify.graph.network import Network
from unrectify.numerics.number_types import representable
from unrectify.propagation.intervals import output_bounds
from unrectify.regions.proofs import rational
from unrectify.support.budget import Budget
from unrectify.verification.conditions import Conditions

# The outputs that the network's file gives for one input, or None if it cannot be run.
Runtime = Callable[[np.ndarray], np.ndarray | None]


def are_unsafe(clauses: Sequence[Clause], points: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """For each point, whether it meets some clause when the rows are summed in float64."""
    found = np.zeros(len(points), bool)
    for clause in clauses:
        with np.errstate(all="ignore"):
            # An output that the clause ignores may be infinite.
            sums = np.where(clause.matrix.any(0), outputs, 0) @ clause.matrix.T + clause.offset
            sums += 0 if clause.inputs is None else points @ clause.inputs.T
        found |= np.where(clause.strict, sums > 0, sums >= 0).all(1)
    return found


class Judge:
    def __init__(self, net: Network, case: Case, conditions: Conditions, runtime: Runtime) -> None:
        self.net, self.case, self.conditions, self.runtime = net, case, conditions, runtime
        self.kind = np.float16 if net.precision == "float16" else np.float32

    def proves(self, point: np.ndarray, budget: Budget) -> bool:
        """Whether the input violates the property: by bounds, or else in exact arithmetic."""
        net, clauses = self.conditions.net, self.conditions.sufficient
        lower, upper = output_bounds(net, point)
        if any(_lies_in(clause, lower) for clause in clauses):
            return True
        if not any(_lies_in(clause, upper) for clause in clauses) or not rational.can_take(net):
            return False
        return rational.ExactNetwork(net, None, budget).meets_at(clauses, point)

    def rounded(self, point: np.ndarray) -> np.ndarray:
        """A near input of the domain that float32 holds, on every axis where there is one."""
        if isinstance(box := self.case.domain, Polytope):
            return box.moved_inside(point[None], self.kind)[0]
        if not isinstance(box, Box):
            return point
        return representable(point, box.lower, box.upper, self.kind)

    def survives_float32(self, point: np.ndarray) -> bool:
        outputs = self._in_float32.forward(torch.from_numpy(point[None]).float())
        return self._is_unsafe(point, outputs.double().numpy()[0])

    def replays(self, point: np.ndarray) -> bool | None:
        outputs = self.runtime(point)
        return None if outputs is None else self._is_unsafe(point, outputs)

    def _is_unsafe(self, point: np.ndarray, outputs: np.ndarray) -> bool:
        return bool(are_unsafe(self.case.unsafe, point[None], outputs[None])[0])

    @cached_property
    def _in_float32(self) -> Network:
        return self.net.in_type(torch.float32)


def _lies_in(clause: Clause, sums: np.ndarray) -> bool:
    """Each row of a sufficient clause compares one sum with a number, which needs no rounding."""
    values, levels = sums[clause.matrix.argmax(1)], -clause.offset
    return bool(np.where(clause.strict, values > levels, values >= levels).all())
