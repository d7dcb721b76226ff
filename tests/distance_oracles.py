"""Two independent ways to the nearest change of class, which the tests and the benchmark share."""

import itertools
import math

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp


def by_mixed_integers(layers, x, radius, seconds=math.inf):
    """The ℓ∞ distance to a tie in a chain of ReLU layers, as (at least, at most).

    Only inputs within ``radius`` are searched, and the units' ranges come from intervals there.
    """
    size, ranges = len(x), []
    low, high, value = x - radius, x + radius, x
    for weight, bias in layers[:-1]:
        centre, reach = weight @ (low + high) / 2 + bias, np.abs(weight) @ (high - low) / 2
        ranges.append((centre - reach, centre + reach))
        low, high = (end.clip(min=0) for end in ranges[-1])
        value = (weight @ value + bias).clip(min=0)
    lower, upper = (np.concatenate(ends) for ends in zip(*ranges))
    # The variables are the inputs, the units' outputs, the units' states and the distance.
    x_, h, on, t = np.split(np.eye(size + 2 * len(lower) + 1), np.cumsum([size, *[len(lower)] * 2]))
    outputs = np.split(h, np.cumsum([len(bias) for _, bias in layers[:-2]]))
    z = np.vstack([weight @ read for (weight, _), read in zip(layers[:-1], [x_, *outputs])])
    biases, (weight, bias) = np.concatenate([bias for _, bias in layers[:-1]]), layers[-1]
    constraints = [
        LinearConstraint(x_ - t, ub=x),
        LinearConstraint(x_ + t, lb=x),
        LinearConstraint(h - z, lb=biases),
        LinearConstraint(h - z - lower[:, None] * on, ub=biases - lower),
        LinearConstraint(h - upper[:, None] * on, ub=0),
    ]
    bounds = Bounds(
        [*(x - radius), *0 * lower, *(lower >= 0), 0],
        [*(x + radius), *upper.clip(min=0), *((upper > 0) | (lower >= 0)), radius],
    )
    top, ends = (weight @ value + bias).argmax(), []
    for rival in np.delete(range(len(bias)), top):
        lead = (weight[top] - weight[rival]) @ outputs[-1]
        tie = LinearConstraint(lead, ub=bias[rival] - bias[top])
        options = {"time_limit": seconds, "mip_rel_gap": 1e-6}
        result = milp(
            t[0],
            constraints=[*constraints, tie],
            integrality=on.sum(0),
            bounds=bounds,
            options=options,
        )
        is_empty = result.status == 2
        least = radius if is_empty else result.mip_dual_bound or 0.0
        ends.append((least, math.inf if result.fun is None else result.fun))
    return tuple(np.min(ends, 0))


def by_exact_regions(regions, x, sign, norm, scale):
    """In one or two dimensions: the distances to where ``sign * (y0 - y1)`` is <= 0, and < 0.

    ``regions`` are those of ``exact_oracle``. Which parts are empty is decided in fractions.
    """
    ties = crossings = math.inf
    for vertices, (first, second) in regions:
        leads = [sign * ((first - second) @ [*vertex, 1]) for vertex in vertices]
        if min(leads) > 0:
            continue
        pairs = list(zip(vertices, leads))
        corners = [vertex for vertex, lead in pairs if lead <= 0]
        corners += [
            (a * lead_b - b * lead_a) / (lead_b - lead_a)
            for (a, lead_a), (b, lead_b) in itertools.combinations(pairs, 2)
            if lead_a * lead_b < 0
        ]
        distance = _distance_to_hull((np.array(corners, float) - x) / scale, norm)
        ties = min(ties, distance)
        crossings = min(crossings, distance) if min(leads) < 0 else crossings
    return ties, crossings


def _distance_to_hull(corners, norm):
    """From the origin, which is not inside. So the nearest point is between two corners."""
    lengths = []
    for a, b in itertools.combinations_with_replacement(corners, 2):
        way = b - a
        with np.errstate(all="ignore"):
            shares = [-(a @ way) / (way @ way), *(-a / way)]
            shares += [-(a[0] + side * a[-1]) / (way[0] + side * way[-1]) for side in (1, -1)]
        shares = np.nan_to_num([0, 1, *shares]).clip(0, 1)
        lengths.append(np.linalg.norm(a + shares[:, None] * way, norm, axis=1).min())
    return min(lengths)
