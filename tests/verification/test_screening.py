"""The bound on many boxes at once, against the outputs at their corners and inner points."""

import numpy as np
import pytest
from exact_oracle import build, nudged, random_dag
from seeded import mlp

import unrectify as ur
from unrectify.domains.properties import Case
from unrectify.support.budget import UNLIMITED, Budget
from unrectify.verification.clauses import ClauseSearch
from unrectify.verification.screening import screened


def curved():
    builder = ur.Builder(2)
    hidden = builder.transform(builder.dense(builder.input, [[2.0, 1], [-1, 3]]), "gelu")
    return builder.build(builder.transform(builder.multiply(hidden, builder.input), "softmax"))


@pytest.mark.parametrize("seed", [*range(8), None])
def test_the_bound_holds_and_is_tight_on_small_boxes(seed):
    net = curved() if seed is None else build(nudged(random_dag(seed, 2), seed, 0.3), 2)
    random, cases = np.random.default_rng(seed or 0), []
    for radius in np.geomspace(1e-9, 1, 40):
        centre, row = random.uniform(-1, 1, 2), random.normal(size=4)
        clause = ur.Clause(row[:2], inputs=row[2:])
        cases.append(Case(ur.Box(centre - radius, centre + radius), (clause,)))
    unit = np.vstack([random.uniform(-1, 1, (200, 2)), np.sign(random.normal(size=(30, 2)))])
    for case, bound in screened(net, cases, UNLIMITED):
        points, (clause,) = case.domain.inputs_at(unit), case.unsafe
        highest = (net(points) @ clause.matrix.T + points @ clause.inputs.T).max()
        assert highest <= bound
        if case.domain.half[0] < 1e-5:  # A curve is only enclosed by an interval.
            assert bound <= highest + (1e-3 if seed is None else 1e-9)


def test_only_the_boxes_that_it_leaves_open_are_searched(monkeypatch):
    net, searched, advance = mlp("mlp-1-32x2-1"), [], ClauseSearch.advance
    monkeypatch.setattr(ClauseSearch, "advance", lambda *a: searched.append(a) or advance(*a))
    starts = np.linspace(-1, 1, 300)[:, None]
    for last, holds in ((0.1, True), (-0.1, False)):
        tops = net(starts)[:, 0] + np.append(np.full(299, 0.1), last)
        cases = [Case(ur.Box(x, x + 1e-3), ur.Clause([1], -top)) for x, top in zip(starts, tops)]
        verdict = ur.verify(net, ur.Property.of_cases(cases), seconds=Budget(steps=10**4))
        assert (verdict.holds, len(searched)) == (holds, not holds)
