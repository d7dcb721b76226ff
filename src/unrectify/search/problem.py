"""What the searches of a network's outputs maximise, and the parts that they cannot settle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from unrectify.domains.domain import Domain
from unrectify.graph.network import Network
from unrectify.search.driver import Bounded, Brancher, Cell


@dataclass(frozen=True, eq=False)
class Problem:
    """How large the *margin* gets on a domain: the least output in a group, for the best group.

    A property has a group for each clause and an output for each row, and is violated where the
    margin reaches 0. The upper end of a range has one group of one output. No group is empty.
    """

    net: Network
    domain: Domain
    groups: tuple[tuple[int, ...], ...]

    def margins(self, outputs: Tensor) -> Tensor:
        """For each row of outputs, the margin of each group."""
        return torch.stack([outputs[:, list(group)].amin(1) for group in self.groups], 1)


@dataclass(frozen=True, eq=False)
class Part:
    """A cell of one group's search, in terms of the network itself.

    It is the box from ``low`` to ``high`` in unit coordinates. ``sides`` maps a piecewise node's
    index, a unit and the number of a breakpoint to 1 or -1: the unit is at or above it, or at or
    below it.
    """

    group: int
    low: np.ndarray
    high: np.ndarray
    sides: Mapping[tuple[int, int, int], int] = field(default_factory=dict)


class MarginBrancher(Brancher[Cell], Protocol[Cell]):
    """A brancher on a ``Problem``. Its witnesses are points in unit coordinates."""

    def roots(self, groups: Sequence[int]) -> list[Bounded[Cell]]:
        """Cells that cover the search of these groups."""

    def locate(self, cell: Cell) -> Part:
        """A part that holds a stuck cell."""
