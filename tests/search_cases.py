"""A goal, a domain with cuts and an independent oracle, for the tests of the searches."""

import itertools
import math

import numpy as np
import torch
from scipy import optimize

import unrectify as ur
from unrectify.domains.first_cell import FirstCell


class Highest:
    """The floor follows the best margin found, unless it is given."""

    def __init__(self, problem, floor=None, tolerance=1e-9):
        self.problem, self.fixed, self.tolerance = problem, floor, tolerance
        self.best, self.stuck = -math.inf, []

    @property
    def floor(self):
        return self.best + self.tolerance if self.fixed is None else self.fixed

    def consider(self, witnesses):
        if len(witnesses):
            self.best = max(self.best, margins_at(self.problem, np.array(witnesses)).max())

    def resolve(self, bound, cell):
        self.stuck.append(cell)
        return bound


def margins_at(problem, unit):
    """It also checks that the points are in the domain."""
    cuts = problem.domain.first_cell.cuts
    assert (np.abs(unit) <= 1).all()
    assert (unit @ cuts[:, :-1].T + cuts[:, -1] >= 0).all()
    outputs = problem.net(problem.domain.inputs_at(unit))
    return problem.margins(torch.from_numpy(outputs)).numpy().max(1)


class CutCube(ur.Box):
    """The cube where ``cuts @ (x, 1) >= 0``, which the origin must meet with room."""

    def __init__(self, cuts):
        self.cuts = np.array(cuts, dtype=float)
        super().__init__(*np.outer([-1, 1], np.ones(self.cuts.shape[1] - 1)))

    @property
    def first_cell(self):
        return FirstCell(self.cuts, math.nan, np.zeros(self.dimension))


def highest_by_milp(layers, radius, group):
    """The most that the least of some outputs of a ReLU chain reaches on a cube."""
    sizes = [layers[0][0].shape[1], *(len(bias) for _, bias in layers[:-1])]
    starts = np.cumsum([0, *sizes, *sizes[1:]])
    eye, hidden = np.eye(starts[-1] + 1), len(sizes) - 1
    blocks = [eye[a:b] for a, b in itertools.pairwise(starts)]
    lower, upper = np.full(sizes[0], -radius), np.full(sizes[0], radius)
    rules = [(blocks[0], lower, upper)]
    for k, (weight, bias) in enumerate(layers[:-1]):
        middle, reach = weight @ (lower + upper) / 2 + bias, np.abs(weight) @ (upper - lower) / 2
        low, high = np.minimum(middle - reach, 0), np.maximum(middle + reach, 0)
        z, h, on = weight @ blocks[k], blocks[k + 1], blocks[k + 1 + hidden]
        rules += [(h, 0, np.inf), (h - z, bias, np.inf), (h - high[:, None] * on, -np.inf, 0)]
        rules += [(h - z - low[:, None] * on, -np.inf, bias - low), (on, 0, 1)]
        lower, upper = np.zeros_like(high), high
    weight, bias = (part[list(group)] for part in layers[-1])
    rules.append((eye[-1] - weight @ blocks[hidden], -np.inf, bias))
    is_binary = np.arange(len(eye)) >= starts[hidden + 1]
    is_binary[-1] = False
    answer = optimize.milp(
        -eye[-1],
        integrality=is_binary,
        bounds=optimize.Bounds(-np.inf, np.inf),
        constraints=rules,
        options={"mip_rel_gap": 1e-9},
    )
    return -answer.fun
