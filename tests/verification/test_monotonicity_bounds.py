"""The bounds behind trends, against autograd, rational arithmetic and scipy's linear programs."""

from fractions import Fraction

import numpy as np
import pytest
import scipy
import torch

import unrectify as ur
from unrectify.graph import ops
from unrectify.graph.ops.smooth import CURVES
from unrectify.support.budget import UNLIMITED
from unrectify.verification.monotonicity.arithmetic import Matrix, Range, plus_up, times_up
from unrectify.verification.monotonicity.bounds import Bounds, Cell
from unrectify.verification.monotonicity.circuit import Circuit
from unrectify.verification.monotonicity.lowering import lowered
from unrectify.verification.monotonicity.planes import Planes
from unrectify.verification.monotonicity.witnesses import Line

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def square(b, x):
    return b.reshape(x, (3, 4))


def image(b, x):
    return b.conv(b.reshape(x, (1, 3, 4)), np.arange(8).reshape(2, 1, 2, 2) / 4 - 1, [1, 0], 1, 1)


def positive(b, x):
    return b.transform(x, "softplus")


WEIGHTS = torch.from_numpy(np.random.default_rng(0).normal(size=(4, 3, 3)))
SPREAD = ops.Conv(WEIGHTS, (2,), (1,), (1,), (0,), groups=2, transposed=True)
BLEND = ops.Resample(WEIGHTS[0, :2], torch.tensor([[0, 0, 1], [2, 1, 2]]), -2)
BLOCKS = {
    **{name: lambda b, x, n=name: b.transform(x, n) for name in CURVES.keys() - {"power", "log"}},
    **{f"power {p}": lambda b, x, p=p: b.node(ops.Pointwise("power", p), x) for p in (2.0, 3.0)},
    "root": lambda b, x: b.node(ops.Pointwise("power", 0.5), positive(b, x)),
    "log": lambda b, x: b.transform(positive(b, x), "log"),
    "zigzag": lambda b, x: b.piecewise(x, [(-1, 0.3), (0, -0.1), (0.2, 1), (1, 1)], 0.1, -2),
    "convolution": lambda b, x: b.relu(image(b, x)),
    "transposed convolution": lambda b, x: b.node(SPREAD, b.reshape(x, (4, 3))),
    "resampling": lambda b, x: b.node(BLEND, square(b, x)),
    "scale": lambda b, x: b.scale(x, torch.arange(12.0).double() / 3 - 1, 0.5),
    "max pooling": lambda b, x: b.max_pool(image(b, x), (3, 2), rectify=True),
    "min": lambda b, x: b.maximum(x, np.arange(12).reshape(3, 4), -1),
    "softmax": lambda b, x: b.node(ops.Softmax(-2), square(b, x)),
    "log softmax": lambda b, x: b.gather(
        b.node(ops.Softmax(-1, True), square(b, x)), np.array([7, 2])
    ),
    "layer norm": lambda b, x: b.node(ops.Normalize(1e-3), square(b, x)),
    "rms norm": lambda b, x: b.node(ops.Normalize(1e-3, False), square(b, x)),
    "product": lambda b, x: b.multiply(x, b.relu(b.gather(x, np.arange(12)[::-1].copy()))),
    "quotient": lambda b, x: b.node(ops.Divide(), x, positive(b, x)),
    "attention": lambda b, x: b.matmul(square(b, x), b.reshape(b.relu(x), (4, 3))),
}


@pytest.mark.parametrize("name", sorted(BLOCKS))
def test_the_range_of_a_slope_holds_autograds_and_closes_in_on_it(name):
    random, builder = np.random.default_rng(0), ur.Builder(3)
    x = builder.dense(builder.input, random.normal(size=(12, 3)), random.normal(size=12))
    x = builder.flatten(BLOCKS[name](builder, x))
    x = builder.transform(builder.dense(x, random.normal(size=(4, x.size)) / 4), "tanh")
    net = builder.build(builder.dense(x, random.normal(size=(1, 4))))
    box = ur.Box([-2, 0.4, -2], [2, 0.4, 2])
    circuit, line = Circuit(lowered(net, box, UNLIMITED), 1, -1), Line(net, box, 1, 1)
    centres, radii = random.uniform(-1, 1, (24, 2)), np.repeat([1, 0.1, 0.01, 1e-7], 6)
    cells = [Cell.of_box(circuit, x - radius, x + radius) for x, radius in zip(centres, radii)]
    lower, upper = (end[:, 0] for end in Bounds(circuit, cells, UNLIMITED).ranges[-1])
    points = centres + radii[:, None] * random.uniform(-2, 2, (40, 24, 2)).clip(-1, 1)
    slopes = line.wrong_slopes(points.reshape(-1, 2)).reshape(40, 24)
    assert ((lower <= slopes + 1e-14) & (slopes - 1e-14 <= upper)).all()
    assert (upper - lower)[-6:].max() < 1e-3 < np.abs(slopes).max()


def test_sums_and_products_round_outwards_and_keep_their_signs():
    values = np.array([0, 1, -1, 0.1, -0.3, 3, 1e-200, -1e-200, 1e150, -7e149, 5e-324])
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    for x, y, total, product in zip(
        map(Fraction, a), map(Fraction, b), plus_up(a, b), times_up(a, b)
    ):
        assert np.nextafter(total, -np.inf) < x + y <= total
        assert x * y <= product and (product > 0) == (x * y > 0)
    weights = np.stack([a, b], 1)
    for point in weights[::7]:
        lower, upper = Matrix(weights).range(Range(point[None], point[None]))
        for row, low, high in zip(weights, lower[0], upper[0]):
            assert low <= sum(Fraction(w) * Fraction(x) for w, x in zip(row, point)) <= high


@pytest.mark.parametrize("seed", range(30))
def test_planes_give_the_optimum_of_a_linear_program_or_show_that_it_has_none(seed):
    random = np.random.default_rng(seed)
    size, count = random.integers(1, 9), random.integers(1, 12)
    forms = random.integers(-2, 3, (count + 4, size + 2)) + seed % 2 * random.normal(size=size + 2)
    forms[:, -1] = 10 * size
    box = Range(-random.uniform(0.5, 2, (1, size)), random.uniform(0.5, 2, (1, size)))
    cuts, targets, planes = forms[:count], forms[count:], Planes(box, count, 1e-14)
    planes.add(np.zeros(count, int), cuts, np.zeros((count, 3), int))
    bounds = planes.maxima(np.zeros(4, int), targets)[0]
    for target, bound in zip(targets, bounds):
        best = scipy.optimize.linprog(
            -target[:-2], -cuts[:, :-2], cuts[:, -2], bounds=np.vstack(box).T
        )
        assert planes.deepest_points()[2] == (not best.success)
        if best.success:
            assert 0 <= bound - (target[-2] - best.fun) < 1e-9
