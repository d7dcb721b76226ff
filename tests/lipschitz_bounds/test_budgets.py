"""A short budget still gives a good bound, and the bracket says what more time would bring."""

import dataclasses
import itertools
import math

import numpy as np
import pytest
import torch
from seeded import chain, mlp

import unrectify as ur
from unrectify.lipschitz_bounds.ellipsoid import blocks, plans
from unrectify.lipschitz_bounds.ellipsoid.solver import Ellipsoid, Ends, Problem, Solution
from unrectify.lipschitz_bounds.task import Task
from unrectify.numerics.spectra import likely_top_eigenvalue
from unrectify.propagation.intervals import input_ranges
from unrectify.support import clock
from unrectify.support.budget import UNLIMITED, Budget


@pytest.fixture
def still_clock(monkeypatch):
    """Seconds then decide only what is planned, and steps end the work."""
    monkeypatch.setattr(clock, "now", lambda: 0.0)


def test_a_method_that_is_cut_short_is_named():
    found = ur.lipschitz(mlp("mlp-200-40x3-2"), seconds=Budget(steps=12))
    assert (found.may_improve, found.cut_short, found.seconds_needed) == (True, "ellipsoid", None)
    assert '"ellipsoid" ran out of time.' in found.summary().notes[-1]


def test_nothing_is_cut_short_once_the_ends_meet():
    found = ur.lipschitz(mlp("mlp-3-4x2-1"), seconds=Budget(steps=100_000))
    assert found.exact
    assert not found.may_improve


def test_a_gap_may_remain_that_no_method_can_lower():
    builder, random = ur.Builder(3), np.random.default_rng(0)
    hidden = builder.transform(builder.dense(builder.input, random.normal(size=(3, 3))), "softmax")
    found = ur.lipschitz(builder.build(hidden), seconds=Budget(steps=300))
    assert not found.exact
    assert not found.may_improve
    assert "would not lower" in found.summary().notes[-1]


def test_it_stops_at_the_gap_that_float32_leaves_in_orthogonal_layers():
    random, budget = np.random.default_rng(0), Budget(steps=100_000)
    weight = np.linalg.qr(random.normal(size=(70, 70)))[0] + 1e-6 * random.normal(size=(70, 70))
    builder = ur.Builder(70)
    sizes = builder.piecewise(builder.dense(builder.input, weight), [(0, 0)], -1, 1)
    found = ur.lipschitz(builder.build(builder.dense(sizes, weight)), seconds=budget)
    assert 1 + 1e-6 < found.upper / found.lower < 1 + 5e-5
    assert not found.may_improve
    assert budget.counter.steps < 2000


@pytest.mark.usefixtures("still_clock")
def test_short_blocks_remain_if_a_slow_proof_does_not_finish(monkeypatch):
    net, solve = mlp("mlp-10-20x6-2"), blocks._solve
    whole = plans.dense_plan(net, 0, len(net.nodes) - 1, input_ranges(net, None), True)
    monkeypatch.setattr(
        plans.Plan, "proof_seconds", property(lambda p: 50 * (p.work / whole.work) ** 3)
    )

    def failing(problem, *arguments):
        is_whole = problem.plan.work == whole.work
        return Solution(math.inf) if is_whole else solve(problem, *arguments)

    monkeypatch.setattr(blocks, "_solve", failing)
    found = ur.lipschitz(net, seconds=Budget(100, 200))
    assert found.upper < 0.5 * found.per_arc
    assert (found.cut_short, found.seconds_needed) == ("ellipsoid", 700)


@pytest.mark.usefixtures("still_clock")
def test_with_little_time_the_last_layers_are_tuned():
    random, widths = np.random.default_rng(0), [10, 60, 60, 20, 2]
    net = chain([(random.normal(size=(m, n)), np.zeros(m)) for n, m in itertools.pairwise(widths)])
    plan = plans.dense_plan(net, 0, len(net.nodes) - 1, input_ranges(net, None), True)
    slow = Problem(dataclasses.replace(plan, work=plan.work * 10 / plan.proof_seconds), Ends())
    untuned, last, whole = (
        Ellipsoid(slow, math.inf).solve(Budget(seconds, 30)).bound for seconds in (11, 20, 100)
    )
    assert whole < last < untuned < math.inf


def test_a_guess_at_an_eigenvalue_is_just_above_it():
    factor = torch.from_numpy(np.random.default_rng(0).normal(size=(200, 400)))
    top = float(torch.linalg.matrix_norm(factor, 2)) ** 2
    assert top < likely_top_eigenvalue(factor @ factor.T) < 1.03 * top


@pytest.mark.slow
def test_the_witness_search_follows_the_cliff_of_acas_xu(real):
    """Random segments alone stay under 2,000 in the same number of steps."""
    task = Task(ur.load(real / "acasxu_1_1.onnx"), None, 2, UNLIMITED)
    task.search.run(Budget(steps=1700))
    assert task.witnesses.best.gain > 2500
