"""A slow partitioner in rational arithmetic, and random DAGs to try it on.

It shares nothing with the product. A DAG is a list of steps, and a cell is a list of half-spaces
whose vertices are found by solving every choice of d of them.
"""

import functools
import itertools
from fractions import Fraction

import numpy as np

import unrectify as ur

# Breakpoints (x, y), and the slopes to their left and right.
ACTIVATIONS = [
    ([(0, 0)], 0, 1),
    ([(0, 0)], 0, 1),
    ([(0, 0)], -1, 1),
    ([(0, 0)], 0.5, 1),
    ([(-1, -1), (1, 1)], 0, 0),
    ([(0, 0), (2, 2)], 0, 0),
]


def random_dag(seed, dimension, activations=3, width=3):
    """Steps (kind, sources, settings), with small integer weights. Tensor 0 is the input."""
    random = np.random.default_rng(seed)
    steps, sizes = [], [dimension]

    def add(kind, sources, settings, size):
        steps.append((kind, sources, settings))
        sizes.append(size)
        return len(sizes) - 1

    def dense(source, size):
        weight = random.integers(-2, 3, (size, sizes[source]))
        return add("dense", [source], (weight, random.integers(-1, 2, size)), size)

    last = 0
    for _ in range(activations):
        other, join = int(random.integers(len(sizes))), random.integers(3)
        if join == 1:
            last = add("concat", [last, other], None, sizes[last] + sizes[other])
        elif join == 2:
            last = add("add", [last, dense(other, sizes[last])], None, sizes[last])
        size = int(random.integers(2, width + 1))
        if random.random() < 0.3:
            source = last if sizes[last] > 2 and random.random() < 0.5 else dense(last, size + 1)
            windows = random.integers(sizes[source], size=(random.integers(2, 5), 2))
            last = add("max", [source], (windows, random.choice([1, -1])), 2)
        else:
            shape = ACTIVATIONS[random.integers(len(ACTIVATIONS))]
            last = add("piecewise", [dense(last, size)], shape, size)
    dense(last, 2)
    return steps


def nudged(steps, seed, gap):
    """The steps with every weight and bias moved by about ``gap``, which breaks all their ties."""
    random = np.random.default_rng(seed)
    return [
        (kind, sources, tuple(x + gap * random.normal(size=x.shape) for x in own))
        if kind == "dense"
        else (kind, sources, own)
        for kind, sources, own in steps
    ]


def build(steps, dimension):
    builder = ur.Builder(dimension)
    values = [builder.input]
    for kind, sources, settings in steps:
        inputs = [values[source] for source in sources]
        if kind == "concat":
            values.append(builder.concat(inputs))
        elif kind == "add":
            values.append(builder.add(*inputs))
        else:
            method = builder.maximum if kind == "max" else getattr(builder, kind)
            values.append(method(inputs[0], *settings))
    return builder.build(values[-1])


@functools.cache
def meet(planes):
    """The one point on all these planes, or None."""
    rows = [list(plane) for plane in planes]
    for k in range(len(rows)):
        pivot = next((r for r in range(k, len(rows)) if rows[r][k]), None)
        if pivot is None:
            return None
        rows[k], rows[pivot] = rows[pivot], rows[k]
        rows[k] = [value / rows[k][k] for value in rows[k]]
        for r in range(len(rows)):
            if r != k and rows[r][k]:
                rows[r] = [a - rows[r][k] * b for a, b in zip(rows[r], rows[k])]
    return tuple(-row[-1] for row in rows)


def _value(form, point):
    return sum(a * x for a, x in zip(form, point)) + form[-1]


def _restrict(cell, form):
    """The part of a cell where a form is not negative, or None if that has no volume."""
    planes, vertices = cell
    values = [_value(form, vertex) for vertex in vertices]
    if min(values) >= 0:
        return cell
    if max(values) <= 0:
        return None
    kept = {vertex for vertex, value in zip(vertices, values) if value >= 0}
    for others in itertools.combinations(planes, len(form) - 2):
        point = meet((*others, tuple(form)))
        if point is not None and all(_value(plane, point) >= 0 for plane in planes):
            kept.add(point)
    touching = [p for p in planes if sum(_value(p, v) == 0 for v in kept) >= len(form) - 1]
    return [*touching, tuple(form)], sorted(kept)


def _constant(value, like):
    return np.array([Fraction(0)] * (len(like) - 1) + [Fraction(value)])


def _pieces(cell, z, points, left, right):
    """For one unit: each part of the cell, with the unit's form there."""
    slopes = [
        left,
        *(Fraction(d - b, c - a) for (a, b), (c, d) in itertools.pairwise(points)),
        right,
    ]
    for j, slope in enumerate(slopes):
        part = cell
        if j:
            above = z - _constant(points[j - 1][0], z)
            part = _restrict(part, above) if above.any() else None
        if part and j < len(points):
            part = _restrict(part, _constant(points[j][0], z) - z)
        if part:
            x, y = points[max(j - 1, 0)]
            yield part, Fraction(slope) * (z - _constant(x, z)) + _constant(y, z)


def _winners(cell, candidates, sign):
    for i, own in enumerate(candidates):
        part = None if any((own == earlier).all() for earlier in candidates[:i]) else cell
        for other in candidates:
            part = part and _restrict(part, int(sign) * (own - other))
        if part:
            yield part, own


def exact_regions(steps, dimension, cuts=()):
    """Each region of [-1, 1]^d where no cut is negative, as its vertices and its outputs' forms."""
    identity = np.array(
        [[Fraction(int(x)) for x in row] for row in np.eye(dimension, dimension + 1)]
    )
    sides = [tuple(sign * row + _constant(1, row)) for row in identity for sign in (1, -1)]
    corners = list(itertools.product((Fraction(-1), Fraction(1)), repeat=dimension))
    cuts = [[*map(Fraction, cut)] for cut in cuts]
    states = [(functools.reduce(_restrict, cuts, (sides, corners)), [identity])]
    for kind, sources, settings in steps:
        following = []
        for cell, tensors in states:
            x = tensors[sources[0]]
            if kind == "dense":
                bias = np.array([_constant(b, x[0]) for b in settings[1].tolist()])
                weight = np.array([[*map(Fraction, row)] for row in settings[0].tolist()])
                parts = [(cell, weight @ x + bias)]
            elif kind in ("add", "concat"):
                y = tensors[sources[1]]
                parts = [(cell, x + y if kind == "add" else np.vstack([x, y]))]
            else:
                parts = [(cell, [])]
                for unit in settings[0].T if kind == "max" else x:
                    parts = [
                        (smaller, [*forms, form])
                        for part, forms in parts
                        for smaller, form in (
                            _winners(part, x[unit], settings[1])
                            if kind == "max"
                            else _pieces(part, unit, *settings)
                        )
                    ]
            following += [(part, [*tensors, np.array(forms)]) for part, forms in parts]
        states = following
    return [(np.array(cell[1]), tensors[-1]) for cell, tensors in states]


FAR = 1 << 20  # Small integer weights put no vertex as far out as this.


def regions_within(steps, dimension, rows=(), limits=()):
    """Each region where ``rows @ x <= limits``, inside the cube of half-width ``FAR``."""
    widening = "dense", [0], (FAR * np.eye(dimension, dtype=int), np.zeros(dimension, int))
    later = [(kind, [source + 1 for source in sources], own) for kind, sources, own in steps]
    cuts = [[*(-FAR * row).tolist(), int(limit)] for row, limit in zip(rows, limits)]
    per_input = np.array([Fraction(1, FAR)] * dimension + [1])
    found = exact_regions([widening, *later], dimension, cuts)
    return [(FAR * vertices, forms * per_input) for vertices, forms in found]


def random_rows(seed, dimension):
    """A polytope about an integer point. It is bounded for odd seeds, and often for no other."""
    random = np.random.default_rng(seed)
    rows = random.integers(-2, 3, (dimension + seed % 2, dimension))
    if seed % 2:
        rows = np.vstack([rows, -np.eye(dimension, dtype=int), np.ones(dimension, int)])
    return rows, rows @ random.integers(-1, 2, dimension) + random.integers(1, 4, len(rows))
