"""What a number of steps achieves. No clock has a say in it."""

import itertools
import math
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from seeded import cube, mlp

import unrectify as ur
from unrectify.lipschitz_bounds.methods.branching import branching
from unrectify.lipschitz_bounds.methods.ellipsoid import ellipsoid
from unrectify.lipschitz_bounds.methods.ellipsoid_branching import ellipsoid_branching
from unrectify.lipschitz_bounds.methods.jacobian import jacobian
from unrectify.lipschitz_bounds.task import Task
from unrectify.support.budget import UNLIMITED, Budget


def box_around_a_point(size, radius):
    centre = np.random.RandomState(1).uniform(-1, 1, size)
    return ur.Box(centre - radius, centre + radius)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "optimum"),
    [("mlp-10-20x2-1", 3.5248), ("mlp-4-40x5-1", 50.181), ("mlp-784-100x3-10", 8.4479)],
)
def test_the_ellipsoid_reaches_the_semidefinite_bound(name, optimum):
    """The optima are those of LipSDP-Neuron, solved by SCS to about four digits."""
    task = Task(mlp(name), None, 2, UNLIMITED)
    none, few, many = (ellipsoid(task, Budget(steps=steps)) for steps in (0, 3, 200))
    assert none.value > few.value > 1.01 * optimum
    assert 0.9995 * optimum <= many.value <= 1.002 * optimum
    assert (none.method, many.method) == ("norms along arcs", "ellipsoid")


@pytest.mark.slow
def test_the_schedule_gives_both_ends_their_steps():
    """The semidefinite bound is 3.5248. Little memory keeps the batches small, and so quick."""
    bracket = ur.lipschitz(mlp("mlp-10-20x2-1"), seconds=Budget(steps=2000), max_memory=4e6)
    assert 2.56 < bracket.lower <= bracket.upper < 3.4
    assert bracket.method == "branching on switches"


def test_branching_on_patterns_ends_at_the_true_constant():
    """The truth is that of LipBaB."""
    net, box = mlp("mlp-10-20x2-1"), box_around_a_point(10, 0.01)
    task = Task(net, box, math.inf, UNLIMITED)
    bounds = [branching(task, Budget(steps=steps)).value for steps in (2, 10_000)]
    assert jacobian(task, UNLIMITED).value > bounds[0] > bounds[1]
    assert bounds[1] == pytest.approx(task.witnesses.best.gain, rel=1e-6)
    bracket = ur.lipschitz(net, box, math.inf, seconds=Budget(steps=600))
    assert (bracket.method, bracket.exact) == ("branching on switches", True)
    assert bracket.upper == pytest.approx(3.929, abs=1e-3)


@pytest.mark.slow
def test_branching_improves_the_tuned_ellipsoid():
    net, box = mlp("mlp-10-36x2-1"), cube(10)
    task = Task(net, box, 2, UNLIMITED)
    tuned = ellipsoid(task, UNLIMITED).value
    bounds = [ellipsoid_branching(task, Budget(steps=steps)).value for steps in (0, 100)]
    assert bounds[0] == tuned
    assert bounds[1] < 0.99 * tuned
    bracket = ur.lipschitz(net, box, seconds=Budget(steps=400))
    assert bracket.lower < bracket.upper < 0.99 * tuned


def test_steps_widen_a_certified_radius():
    net, x = mlp("mlp-10-20x2-3"), np.zeros(10)
    none, many = (ur.certified_radius(net, x, Budget(steps=steps)) for steps in (0, 400))
    assert many > 2 * none > 0


def convolutional():
    random, builder = np.random.default_rng(0), ur.Builder((1, 50, 50))
    x = builder.relu(builder.conv(builder.input, random.normal(size=(2, 1, 3, 3)), None, 1, 1))
    return builder.build(builder.conv(x, random.normal(size=(1, 2, 3, 3)), None, 1, 1))


def residual():
    return ur.zoo.resnet_block(*np.random.default_rng(0).normal(size=(2, 4, 4)), rectify=False)


CALLS = {
    "global": lambda steps: ur.lipschitz(mlp("mlp-4-8x3-2"), norm=math.inf, seconds=steps),
    "regions": lambda steps: ur.lipschitz(mlp("mlp-2-8x3-1"), cube(2), seconds=steps),
    "patterns": lambda steps: ur.lipschitz(mlp("mlp-10-8x2-1"), cube(10), seconds=steps),
    "branching": lambda steps: ur.lipschitz(mlp("mlp-10-36x2-1"), cube(10), seconds=steps),
    "frequencies": lambda steps: ur.lipschitz(convolutional(), seconds=steps),
    "explain": lambda steps: ur.explain(mlp("mlp-4-8x3-3"), np.ones(4), seconds=steps),
    "stability": lambda steps: ur.stability(residual(), seconds=steps),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_clock_that_jumps_changes_nothing(name, monkeypatch):
    def result(steps):
        return CALLS[name](Budget(steps=steps)).summary().to_json()

    expected = result(80)
    assert result(0) != expected
    moments = itertools.cycle([0.0, 1e12, -1e9, 5.0, 4e9])
    monkeypatch.setattr(time, "time", lambda: next(moments))
    assert result(80) == expected


def test_slow_imports_wait_for_a_method_that_needs_them():
    script = """
import sys, unrectify as ur
from unrectify.support.budget import Budget
from seeded import mlp
ur.lipschitz(mlp("mlp-200-40x2-1"), ur.Box([0] * 200, [1] * 200), seconds=Budget(steps=30))
print({"numba", "scipy.optimize", "torch._dynamo"} & set(sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[1])
    assert printed.strip() == b"set()"
