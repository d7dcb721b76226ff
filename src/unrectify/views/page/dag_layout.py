"""The graph laid out by levels: one box for each arc and each join."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass

from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.graph.structure import arcs, levels

_WIDTH, _HEIGHT = 200, 36
_COLUMN, _ROW, _MARGIN, _GUTTER = 216, 50, 64, 44
_TOP = 7  # From the top of a row to its boxes.
_LETTERS = 30
_OPERATION_LETTERS = 24  # The rest of that line is for the measure's value.


def _only_moves(op: ops.Operation) -> bool:
    return op.only_shifts if isinstance(op, ops.Scale) else isinstance(op, ops.Reshape | ops.Gather)


@dataclass(frozen=True)
class Box:
    nodes: tuple[Node, ...]
    level: int
    x: float
    y: float
    width = _WIDTH
    height = _HEIGHT

    @property
    def name(self) -> str:
        name = self.nodes[-1].name
        return name if len(name) <= _LETTERS else f"…{name[1 - _LETTERS :]}"

    @property
    def operations(self) -> str:
        shown = [node for node in self.nodes if not _only_moves(node.op)] or self.nodes[-1:]
        text = " → ".join(node.op.label for node in shown)
        return text if len(text) <= _OPERATION_LETTERS else f"{text[: _OPERATION_LETTERS - 1]}…"


@dataclass(frozen=True)
class Strip:
    """One row of boxes, with the SVG paths of the ``edges`` that touch it.

    Each is a drawing of its own, so that a printed page can end between any two. ``level`` is set
    on the first strip of a level.
    """

    top: float
    level: int | None
    boxes: list[Box]
    edges: list[str]
    height = _ROW


@dataclass(frozen=True)
class Layout:
    strips: list[Strip]
    width: float

    @property
    def boxes(self) -> list[Box]:
        return [box for strip in self.strips for box in strip.boxes]


def lay_out(net: Network) -> Layout:
    level, all_arcs = levels(net), arcs(net)
    groups: dict[int, tuple[Node, ...]] = {0: net.nodes[:1]}
    groups |= {arc.target: (net.nodes[arc.target],) for arc in all_arcs}
    groups |= {arc.nodes[-1].index: arc.nodes for arc in all_arcs if arc.nodes}
    sources = defaultdict(list)
    for arc in all_arcs:
        stops = dict.fromkeys([arc.source, *(n.index for n in arc.nodes[-1:]), arc.target])
        for start, end in itertools.pairwise(stops):
            sources[end].append(start)
    _merge_moves(groups, sources)
    rows = defaultdict(list)
    for index in sorted(groups):  # A join gets a row of its own, below the arcs of its level.
        rows[level[index], len(net.nodes[index].inputs) > 1].append(index)
    columns = max(map(len, rows.values()))
    boxes: dict[int, Box] = {}
    strips: list[Strip] = []
    for number, key in enumerate(sorted(rows)):
        members = sorted(
            rows[key], key=lambda i: sum(boxes[s].x for s in sources[i]) / max(1, len(sources[i]))
        )
        for place, index in enumerate(members):
            x = _MARGIN + (place + (columns - len(members)) / 2) * _COLUMN
            boxes[index] = Box(groups[index], key[0], x, number * _ROW + _TOP)
        is_first = not strips or strips[-1].boxes[0].level != key[0]
        own = [boxes[index] for index in members]
        strips.append(Strip(number * _ROW, key[0] if is_first else None, own, []))
    for end, starts in sources.items():
        for a, b in ((boxes[start], boxes[end]) for start in starts):
            for strip in strips[int(a.y // _ROW) : int(b.y // _ROW) + 1]:
                strip.edges.append(_path(a, b))
    return Layout(strips, _MARGIN + columns * _COLUMN + _GUTTER)


def _merge_moves(groups: dict[int, tuple[Node, ...]], sources: dict[int, list[int]]) -> None:
    """Boxes that only move values between the same boxes become one, as for a table's columns."""
    readers, alike = defaultdict(set), defaultdict(list)
    for end, starts in sources.items():
        for start in starts:
            readers[start].add(end)
    for index, nodes in sorted(groups.items()):
        if all(_only_moves(node.op) for node in nodes):
            alike[tuple(sources[index]), frozenset(readers[index])].append(index)
    for (_, ends), (*others, last) in alike.items():
        groups[last] = tuple(node for index in (*others, last) for node in groups.pop(index))
        for index in others:
            del sources[index]
        for end in ends:
            sources[end] = [start for start in sources[end] if start not in others]


def _path(a: Box, b: Box) -> str:
    """Straight down to the next row, and otherwise in a bow past the rows between."""
    if b.y - a.y <= _ROW:
        return f"M{a.x + _WIDTH / 2},{a.y + _HEIGHT} L{b.x + _WIDTH / 2},{b.y}"
    bow = max(a.x, b.x) + _WIDTH + min(_GUTTER, 22 * math.sqrt((b.y - a.y) / _ROW)) * 1.2
    start, end = a.y + _HEIGHT / 2, b.y + _HEIGHT / 2
    return f"M{a.x + _WIDTH},{start} C{bow:.0f},{start} {bow:.0f},{end} {b.x + _WIDTH},{end}"
