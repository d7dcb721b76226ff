"""How a sampled view spends its budget."""

import itertools
import time

import numpy as np
from seeded import mlp

import unrectify as ur
from unrectify.regions.sampling import sample_view
from unrectify.support.budget import Budget

NET, BOX = mlp("mlp-2-8x2-3"), ur.Box([-1, -1], [1, 1])


def test_more_steps_give_a_finer_grid_and_an_inset():
    views = [sample_view(NET, BOX, Budget(steps=steps), 20) for steps in (1, 500, 2000)]
    coarse, middling, fine = (len(view.values) for view in views)
    assert coarse < middling < fine == 257
    assert views[0].inset is None and 1 < len(views[2].inset) <= 20
    for view in views:
        corners = view.values[[0, -1], [-1, 0]]
        np.testing.assert_allclose(corners, NET([[-1, 1], [1, -1]]))


def test_with_steps_the_clock_does_not_matter(monkeypatch):
    first = sample_view(NET, BOX, Budget(steps=500), 20)
    monkeypatch.setattr(time, "time", itertools.count(2e9, 1e4).__next__)
    again = sample_view(NET, BOX, Budget(steps=500), 20)
    assert first.inset and again.summary().to_json() == first.summary().to_json()
