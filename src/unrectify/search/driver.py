"""Branch and bound: bound a cell, drop it if that settles the question, and otherwise split it."""

import contextlib
import heapq
import itertools
import math
from collections.abc import Sequence
from typing import Protocol, TypeVar

from unrectify.support.budget import Budget, BudgetSpentError

Cell = TypeVar("Cell")


class Question(Protocol[Cell]):
    """How large a quantity gets. Negate it to ask how small. The question keeps its witnesses."""

    def bound(self, cell: Cell) -> tuple[float, Cell]:
        """A proven upper bound on a cell, and the cell with anything that its parts can reuse."""

    def find_witnesses(self, cell: Cell) -> None:
        """Look for large values in a cell that is about to be split."""

    def is_settled(self, bound: float) -> bool:
        """Whether cells with this bound, or a lower one, need no more work."""

    def split(self, cell: Cell) -> Sequence[Cell] | None:
        """Parts that cover a cell: no parts if it is proven empty, and None if it is too small."""


def branch_and_bound(
    question: Question[Cell],
    root: Cell,
    budget: Budget,
    known: float = math.inf,
    max_cells: float = math.inf,
) -> float:
    """A proven upper bound on the ``root`` cell, however early the ``budget`` ends the search.

    ``known`` is the bound to start from. Each split is one step. The cell with the highest bound is
    split first, except that the search goes depth first while ``max_cells`` are waiting.
    """
    tickets = itertools.count(0, -1)  # Among equal bounds the newest cell comes first.
    heap = [(-known, next(tickets), root)]
    stack: list[tuple[float, int, Cell]] = []
    finished = -math.inf  # The highest bound of a cell that will not be split.

    def needs_work(bound: float) -> bool:
        return bound > finished and not question.is_settled(bound)

    # A cell keeps waiting until all its parts have bounds, so an interruption loses none.
    with contextlib.suppress(BudgetSpentError):
        while stack or heap:
            key, _, cell = stack[-1] if stack else heap[0]
            if needs_work(-key):
                budget.check()
                question.find_witnesses(cell)
            parts = question.split(cell) if needs_work(-key) else None
            bounded = [question.bound(part) for part in parts or ()]
            stack.pop() if stack else heapq.heappop(heap)
            if parts is None:
                finished = max(finished, -key)
            # The parent's bound holds on each part, and also stands in for a bound of NaN.
            entries = [(max(key, -bound), next(tickets), part) for bound, part in bounded]
            for entry in sorted(entries, reverse=True):
                if not needs_work(-entry[0]):
                    finished = max(finished, -entry[0])
                elif len(heap) < max_cells:
                    heapq.heappush(heap, entry)
                else:
                    stack.append(entry)
    return max([finished, *(-key for key, _, _ in heap[:1] + stack)])
