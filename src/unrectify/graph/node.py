"""One node of the DAG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from unrectify.graph.ops import Operation, Shape


@dataclass(frozen=True, eq=False)
class Node:
    """One operation. ``inputs`` are the indices of earlier nodes."""

    index: int
    name: str
    op: Operation
    inputs: tuple[int, ...]
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Unit(NamedTuple):
    """A flat position of the node with this index."""

    node: int
    position: int


def ancestors(nodes: Sequence[Node], ends: Sequence[int]) -> list[int]:
    """The input, the given nodes and all that they depend on, in order."""
    needed = {0, *ends}
    for node in reversed(nodes[: max(ends) + 1]):
        if node.index in needed:
            needed.update(node.inputs)
    return sorted(needed)
