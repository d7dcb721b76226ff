"""Trends, against the rational oracle, closed forms and networks that are monotone by design."""

from fractions import Fraction

import exact_oracle
import numpy as np
import pytest
from seeded import cube

from unrectify.domains.properties import Trend
from unrectify.search.driver import ONE_THREAD
from unrectify.support.budget import Budget
from unrectify.verification.monotonicity import search, search_trend


def decide(net, box, axis=0, sign=1, output=0, steps=300, resources=ONE_THREAD):
    """The result, after a check that any pair has the promised form."""
    found = search_trend(net, box, Trend(output, axis, sign), Budget(steps=steps), resources)
    assert (found.pair is not None) == (found.holds is False)
    assert (found.bound <= 0) == (found.holds is True)
    if found.pair is not None:
        first, second = found.pair
        assert np.flatnonzero(first != second).tolist() == [axis] and first[axis] < second[axis]
        assert (box.lower <= found.pair).all() and (found.pair <= box.upper).all()
        if not found.notes:
            assert sign * np.diff(net(found.pair)[:, output]) < 0
    return found


@pytest.fixture
def no_sampling(monkeypatch):
    """Leaves violations to the branch and bound, which must then not drop their cells."""
    monkeypatch.setattr(search, "suspects", lambda line, budget: [])


def with_skip(steps, dimension, axis, slope):
    """The steps, with ``slope`` times one input added to both outputs."""
    weight = np.zeros((2, dimension))
    weight[:, axis] = slope
    last = len(steps)
    return [*steps, ("dense", [0], (weight, np.zeros(2))), ("add", [last, last + 1], None)]


@pytest.mark.parametrize("seed", range(40))
def test_a_degenerate_dag_keeps_its_trend_up_to_exactly_its_least_slope(seed, no_sampling):
    dimension = 1 + seed % 3
    steps, axis, sign = exact_oracle.random_dag(seed, dimension), seed % dimension, (-1) ** seed
    least = min(sign * forms[0, axis] for _, forms in exact_oracle.exact_regions(steps, dimension))
    assert Fraction(float(least)) == least
    for shortfall in (0, 2**-10):
        tilted = with_skip(steps, dimension, axis, -sign * (float(least) + shortfall))
        found = decide(exact_oracle.build(tilted, dimension), cube(dimension), axis, sign)
        assert found.holds is (shortfall == 0)
        assert found.bound >= shortfall
