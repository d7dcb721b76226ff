"""The graph laid out by levels: one box for each arc and each join."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass

from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.graph.structure import arcs, levels

WIDTH, HEIGHT = 176, 34
_COLUMN, _ROW, _MARGIN, _GUTTER = 192, 48, 64, 44
_LETTERS = 26


def _only_moves(op: ops.Operation) -> bool:
    return op.only_shifts if isinstance(op, ops.Scale) else isinstance(op, ops.Reshape | ops.Gather)


@dataclass(frozen=True)
class Box:
    nodes: tuple[Node, ...]
    level: int
    x: float
    y: float

    @property
    def name(self) -> str:
        name = self.nodes[-1].name
        return name if len(name) <= _LETTERS else f"…{name[1 - _LETTERS :]}"

    @property
    def operations(self) -> str:
        shown = [node for node in self.nodes if not _only_moves(node.op)] or self.nodes[-1:]
        text = " → ".join(node.op.label for node in shown)
        return text if len(text) <= _LETTERS + 4 else f"{text[: _LETTERS + 3]}…"


@dataclass(frozen=True)
class Layout:
    """``edges`` are SVG paths, and ``levels`` gives each level's height on the page."""

    boxes: list[Box]
    edges: list[str]
    levels: dict[int, float]
    width: float
    height: float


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
    rows = defaultdict(list)
    for index in sorted(groups):  # A join gets a row of its own, below the arcs of its level.
        rows[level[index], len(net.nodes[index].inputs) > 1].append(index)
    columns = max(map(len, rows.values()))
    boxes: dict[int, Box] = {}
    heights: dict[int, float] = {}
    for number, key in enumerate(sorted(rows)):
        members = sorted(
            rows[key], key=lambda i: sum(boxes[s].x for s in sources[i]) / max(1, len(sources[i]))
        )
        heights.setdefault(key[0], number * _ROW + 4)
        for place, index in enumerate(members):
            x = _MARGIN + (place + (columns - len(members)) / 2) * _COLUMN
            boxes[index] = Box(groups[index], key[0], x, number * _ROW + 4)
    edges = [_path(boxes[start], boxes[end]) for end in sources for start in sources[end]]
    width = _MARGIN + columns * _COLUMN + _GUTTER
    return Layout(list(boxes.values()), edges, heights, width, len(rows) * _ROW)


def _path(a: Box, b: Box) -> str:
    """Straight down to the next row, and otherwise in a bow past the rows between."""
    if b.y - a.y <= _ROW:
        return f"M{a.x + WIDTH / 2},{a.y + HEIGHT} L{b.x + WIDTH / 2},{b.y}"
    bow = max(a.x, b.x) + WIDTH + min(_GUTTER, 22 * math.sqrt((b.y - a.y) / _ROW)) * 1.2
    start, end = a.y + HEIGHT / 2, b.y + HEIGHT / 2
    return f"M{a.x + WIDTH},{start} C{bow:.0f},{start} {bow:.0f},{end} {b.x + WIDTH},{end}"
