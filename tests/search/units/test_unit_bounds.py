"""The proof and the tightening, apart from the search that uses them."""

from fractions import Fraction

import numpy as np
import pytest
from bound_cases import LAYERS, PRODUCTS, mixed_dag
from search_cases import highest_by_milp
from seeded import chain, cube, mlp_layers

from unrectify.search.folding.fold import fold_system
from unrectify.search.units.kernels.lanes import LANES
from unrectify.search.units.layout import Layout
from unrectify.search.units.proof import proven_bounds
from unrectify.search.units.ranges import Ranges
from unrectify.search.units.tightening import End, tighten
from unrectify.support.budget import UNLIMITED


def bounds_from(layout, multipliers):
    ranges = Ranges(*(np.repeat(part[..., None], LANES, -1) for part in Ranges.of(layout)))
    return proven_bounds(layout, ranges, multipliers, layout.outputs)


@pytest.mark.parametrize("seed", range(11))
def test_any_multipliers_give_a_bound_that_holds(seed):
    net, random = mixed_dag(seed, LAYERS + PRODUCTS, 2), np.random.default_rng(seed)
    layout = Layout(fold_system(net, cube(3, 0.3)))
    multipliers = random.normal(size=(layout.rows, LANES)) * np.geomspace(1e-4, 3, LANES)
    multipliers[layout.outputs :] = random.normal(size=(4, LANES))
    outputs = net(random.uniform(-0.4, 0.4, (2000, 3)).clip(-0.3, 0.3))
    sampled = (outputs @ multipliers[layout.outputs :][:3]).max(0)
    assert (sampled <= bounds_from(layout, multipliers)).all()


def test_the_proof_covers_its_own_rounding():
    random = np.random.default_rng(0)
    weight, bias = random.normal(size=(4, 50)), 1e6 * random.normal(size=4)
    layout = Layout(fold_system(chain([(weight, bias)]), cube(50)))
    multipliers = random.normal(size=(4, LANES))
    exact = np.vectorize(Fraction, [object])
    highest = abs(exact(multipliers.T) @ exact(weight)).sum(1) + exact(bias) @ exact(multipliers)
    excess = exact(bounds_from(layout, multipliers)) - highest
    assert 0 <= excess.min() <= excess.max() < 1e-6


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e308])
def test_multipliers_that_overflow_prove_nothing(value):
    layout = Layout(fold_system(chain(mlp_layers("mlp-5-8x2-1")), cube(5)))
    assert (bounds_from(layout, np.full((layout.rows, LANES), value)) == np.inf).all()


@pytest.mark.slow
@pytest.mark.parametrize(("sign", "threads"), [(1, 1), (-1, 2)])
def test_tightening_reaches_the_true_ranges(sign, threads):
    layers = [(w.astype(float), b.astype(float)) for w, b in mlp_layers("mlp-10-6x3-1")]
    system = fold_system(chain(layers), cube(10))
    layout = Layout(system)
    rows = layout.starts[2] + np.arange(len(system.layers[2].sources))
    ends = [End(2, sign, row, 200) for row in rows]
    ranges = Ranges.of(layout)
    while ends:
        ranges, ends, _, _ = tighten(layout, ranges, ends, UNLIMITED, threads)
    found = ranges.upper[rows] if sign > 0 else -ranges.lower[rows]
    upto = [*layers[:2], (sign * layers[2][0], sign * layers[2][1])]
    truths = [highest_by_milp(upto, 1, [unit]) for unit in layout.sources[rows, 1]]
    assert (found >= np.array(truths) - 1e-6).all()
    assert (found <= np.maximum(truths, 0) + 0.02 * (layout.upper - layout.lower)[rows]).all()
    assert (found < np.where(sign > 0, layout.upper, -layout.lower)[rows] - 0.1).any()
