"""Whether any input of an unbounded domain meets an unsafe clause.

Three searches take ever longer turns. One looks for counterexamples in growing boxes. One covers
the faces of a box around the cone of the domain, for a network of few inputs that can be made
homogeneous without rounding. One splits units in exact arithmetic, which needs no bounds at all.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np
import scipy

from unrectify.domains.domain import Box, Polytope
from unrectify.domains.properties import Case, Clause
from unrectify.graph import ops
from unrectify.graph.draft import Draft
from unrectify.graph.homogeneous import homogenised, homogenises_exactly
from unrectify.graph.network import Network, Port
from unrectify.graph.structure import is_piecewise_linear
from unrectify.graph.subgraphs import subgraph
from unrectify.regions.unbounded.chart import boundary_distances, power_of_two
from unrectify.search.problem import Part
from unrectify.support.budget import Budget, BudgetSpentError
from unrectify.support.errors import DomainError
from unrectify.verification.clauses import ClauseSearch, Finding
from unrectify.verification.searching import in_turns

_FIRST_STEPS, _GROWTH, _TURN_SHARE = 400, 4, 0.5
_RADII = (1.0, 2.0**4, 2.0**10, 2.0**20)
_FEW_INPUTS = 12  # Each has two faces to search.
_NO_PROOF = (
    "No counterexample was found, but a smooth function or a product stands in the way of a proof "
    "on an unbounded domain. Choose a bounded one."
)


class UnboundedSearch(ClauseSearch):
    """Each of its ways works within a budget, and returns whether more time would be of no use."""

    domain: Polytope

    def advance(self, budget: Budget) -> bool:
        self.budget = budget
        while self._ways and self.finding.holds is None and not budget.is_spent:
            for way in list(self._ways):
                turn = budget.share(_TURN_SHARE).limited(_FIRST_STEPS * _GROWTH**self.turns)
                with suppress(BudgetSpentError):
                    is_alone = len(self._ways) == 1 or turn.is_spent
                    if self.finding.holds is None and way(budget if is_alone else turn):
                        self._ways.remove(way)
            self.turns += 1
        if self.finding.holds is False and self.finding.notes:
            self._improve(budget.share(_TURN_SHARE).limited(_FIRST_STEPS))
        if self.finding.holds is None and not self._ways:
            self.finding = Finding(notes=(_NO_PROOF,))
        return not self.finding.timed_out

    @cached_property
    def _ways(self) -> list[Callable[[Budget], bool]]:
        if not self.groups:
            return [self._exactly]
        has_faces = self._core.input_size <= _FEW_INPUTS and homogenises_exactly(self._core)
        return [self._in_boxes, self._exactly, *[self._on_faces] * has_faces]

    def _exactly(self, budget: Budget) -> bool:
        none = np.empty(0)
        bounds = [self.settle(math.inf, Part(group, none, none), budget) for group in self.groups]
        if self.finding.holds is None and math.inf not in bounds:
            self.finding = Finding(True, bound=0.0)
        return True

    def _in_boxes(self, budget: Budget) -> bool:
        for search in in_turns(list(self._boxes), len(self._boxes), budget):
            if search.finding.holds is False:
                self.finding = search.finding
                break
        self._boxes[:] = [search for search in self._boxes if search.finding.timed_out]
        return not self._boxes

    @cached_property
    def _boxes(self) -> list[ClauseSearch]:
        centre = self.domain.inner_point
        size = max(_length_scale(self.conditions.net, self.domain), np.abs(centre).max())
        return [own for radius in _RADII for own in self._around(centre, radius * size)]

    def _around(self, point: np.ndarray, radius: float) -> Iterator[ClauseSearch]:
        """A search of the domain near a point, unless float64 cannot resolve that part."""
        with suppress(DomainError):
            case = dataclasses.replace(self.judge.case, domain=self.domain.near(point, radius))
            yield ClauseSearch(self.judge.net, case, self.resources, self.judge.runtime)

    def _improve(self, budget: Budget) -> None:
        """Near a counterexample that rounding loses, there is often one that it does not."""
        point = self.finding.counterexample
        assert point is not None
        for search in self._around(point, max(1.0, np.abs(point).max())):
            search.advance(budget)
            if search.finding.holds is False and not search.finding.notes:
                self.finding = search.finding

    def _on_faces(self, budget: Budget) -> bool:
        waiting = [search for search in self._faces if search.finding.timed_out]
        for search in in_turns(waiting, len(waiting), budget):
            if (point := search.finding.counterexample) is not None:
                with np.errstate(all="ignore"):
                    found = self._lifted(point[:-1] / point[-1])
                if np.isfinite(found).all():
                    self._accept(self.domain.moved_inside(found[None])[0], 0.0)
                return True
        if all(search.finding.holds for search in self._faces):
            self.finding = Finding(True, bound=0.0)
        return not any(search.finding.timed_out for search in self._faces)

    @cached_property
    def _faces(self) -> list[ClauseSearch]:
        """An input x stands for the points t·(x, 1) with t > 0, one of which is on a face."""
        size, domain, rows = self._core.input_size, self.domain, self.conditions.rows
        if size < domain.dimension:
            domain = Polytope(np.empty((0, size)), [])
        sides = np.vstack([np.eye(size + 1)[-1], np.column_stack([-domain.A, domain.b])])
        clauses = tuple(
            Clause(
                np.pad(np.eye(len(rows))[list(group)], ((0, len(sides)), (0, 0))),
                strict=[*(rows[n].strict for n in group), True, *[False] * len(domain.b)],
                inputs=np.pad(sides, ((len(group), 0), (0, 0))),
            )
            for group in self.conditions.groups
        )
        reach = np.full(size, _length_scale(self._core, domain))
        box = np.stack([np.append(-reach, 0), np.append(reach, 1)])
        net, searches = homogenised(self._core), []
        for axis, side in [(size, 1), *itertools.product(range(size), (0, 1))]:
            face = Box(*np.where(np.arange(size + 1) == axis, box[side], box))
            searches.append(ClauseSearch(net, Case(face, clauses), self.resources, lambda _: None))
        return searches

    @cached_property
    def _waist(self) -> int:
        """The smallest node that is affine in the input, and that all paths pass through.

        What holds for all of its values holds for all inputs. Rows of the domain read the input.
        """
        net, best, farthest = self.conditions.net, 0, 0
        for node in net.nodes[1:-1] if not len(self.domain.b) else ():
            if not isinstance(node.op, ops.Linear):
                break
            farthest = max(farthest, *net.consumers[node.index - 1])
            if farthest == node.index and node.size < net.nodes[best].size:
                best = node.index
        return best

    @cached_property
    def _core(self) -> Network:
        """The rows' sums as a function of the waist."""
        waist, *later = self.conditions.net.nodes[self._waist :]
        draft = Draft(waist.shape)
        for node in later:
            draft.node(node.op, *(draft.value(source - waist.index) for source in node.inputs))
        return draft.finish([draft.value(len(later))], [Port("input", (1, waist.size))])

    def _lifted(self, values: np.ndarray) -> np.ndarray:
        """An input at which the waist has about these values."""
        if not self._waist or not np.isfinite(values).all():
            return values
        head, size = subgraph(self.conditions.net, self._waist), self.domain.dimension
        images = head(np.eye(size + 1, size))
        return scipy.linalg.lstsq((images[:-1] - images[-1]).T, values - images[-1])[0]


def _length_scale(net: Network, domain: Polytope) -> float:
    """About how far from 0 the boundaries lie. It guides the search, and no proof rests on it."""
    if not is_piecewise_linear(net):
        return 1.0
    with np.errstate(all="ignore"):
        scale = power_of_two(4 * boundary_distances(net, domain, np.ones(net.input_size))[0])
    return scale if 0 < scale < math.inf else 1.0
