"""The compiled curves against torch, and the simplex method against scipy."""

import numpy as np
import pytest
import torch
from scipy import optimize

from unrectify.graph import ops
from unrectify.graph.ops.smooth import CURVES
from unrectify.numerics.compiling import kernel
from unrectify.search.inputs.curves import describe, enclose
from unrectify.search.inputs.simplex import maximise, new_tableau

PARAMETERS = {"elu": (1.0, 1.67, -0.5), "power": (2.0, 3.0, -1.0, 0.5, -0.5, -2.0)}
EVERY_CURVE = [ops.Pointwise(name, p) for name in CURVES for p in PARAMETERS.get(name, (0.0,))]


@kernel
def lines_around(curve, low, high):
    return enclose(curve, low, high)[:]


@kernel
def bound_on(tableau, objective, low, high, constraints):
    return maximise(tableau, objective, low, high, constraints, len(constraints))[0]


@pytest.mark.parametrize("curve", EVERY_CURVE, ids=lambda c: f"{c.name}{c.parameter}")
def test_lines_enclose_every_curve(curve):
    random, finite = np.random.default_rng(0), 0
    for _ in range(150):
        middle, radius = random.normal() * 10 ** random.uniform(-1, 2), 10 ** random.uniform(-9, 2)
        low, high = middle - radius, middle + radius
        slope, below, above, slack, least, most = lines_around(describe(curve), low, high)
        x = np.linspace(low, high, 101)
        y = curve(torch.from_numpy(x)).numpy()
        if np.isinf(above):
            assert curve.value_range(*torch.tensor([low, high], dtype=torch.float64))[1].isinf()
            continue
        finite += 1
        assert least <= y.min() and y.max() <= most
        rest = y - slope * x
        assert below - slack <= rest.min() and rest.max() <= above + slack
        if radius < 1e-2 < abs(middle) / 10:  # Narrow ranges get nearly the closest lines.
            assert above - below <= 3 * np.ptp(rest) + slack
    assert finite > 40


@pytest.mark.parametrize("seed", range(60))
def test_bounds_equal_the_optimum_of_degenerate_programs(seed):
    random = np.random.default_rng(seed)
    axes, count = random.integers(1, 7), random.integers(1, 12)
    forms = random.integers(-2, 3, (count + 1, axes + 2)).astype(float)
    forms[:, -1], forms[:, -2] = 0, forms[:, -2] + 1
    low, high = -random.integers(0, 3, axes).astype(float), np.ones(axes)
    answer = optimize.linprog(
        -forms[0, :-2], -forms[1:, :-2], forms[1:, -2], bounds=np.c_[low, high]
    )

    # Weights of about 1e-14 in the place of zeros hardly change the optimum, and are no pivots.
    forms[1:, :-2] += 1e-14 * random.normal(size=(count, axes)) * (seed % 2)
    forms[1:, -2] += 1e-12 * (seed % 2)
    # Powers of two scale the axes and the constraints without changing the program.
    lengths, heights = 2.0 ** random.integers(-40, 40, axes), 2.0 ** random.integers(-40, 40, count)
    forms[1:, -1] = 1e-14
    forms[:, :-2] /= lengths
    constraints, tableau = forms[1:] * heights[:, None], new_tableau(axes, count, np.zeros(1))
    bound = bound_on(tableau, forms[0], low * lengths, high * lengths, constraints)
    if answer.status == 2:
        assert bound == -np.inf
    else:
        assert 0 <= bound - (forms[0, -2] - answer.fun) < 1e-9


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("place", range(6))
def test_what_is_not_finite_proves_nothing(bad, place):
    forms = np.array([[1.0, 1, 0, 0], [-1, -1, 0.5, 0]])
    forms[divmod(place, 3)] = bad
    tableau = new_tableau(2, 1, np.zeros(1))
    assert bound_on(tableau, forms[0], -np.ones(2), np.ones(2), forms[1:]) >= 2
