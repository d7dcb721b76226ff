"""The paper's level-by-level analysis, its counterexamples, and Figure 17."""

import math

import numpy as np
import pytest
from bound_cases import LAYERS, ample, brief, chain, mixed_dag, sampled_gain
from scipy.spatial.distance import pdist

import unrectify as ur
from unrectify.level_stability import gains

FIGURE_17 = {
    None: [9.50183, 39.8755, 185.266, 938.831, 3791.67],
    "spectral": [0.543212, 0.13329, 0.0396215, 0.011628, 0.00278083],
    "frobenius": [0.222198, 0.021435, 0.00287589, 3.55754e-4, 4.22155e-5],
}


def sums(report, norm="spectral"):
    return [getattr(level, f"{norm}_sum") for level in report.levels]


@pytest.mark.parametrize("norm", FIGURE_17)
def test_figure_17(norm):
    random = np.random.default_rng(0)
    samples = random.standard_normal((2000, 20))

    def layer():
        return random.standard_normal((20, 20)), random.standard_normal(20)

    net = ur.zoo.fusion_stack([(layer(), layer()) for _ in range(5)])
    net = ur.stabilize(net, norm=norm, keep_decisions=False) if norm else net
    assert ur.level_gains(net, samples) == pytest.approx([1, *FIGURE_17[norm]], rel=1e-5)
    report = ur.stability(net, seconds=brief())
    assert [len(level.arcs) for level in report.levels] == [2] * 5
    assert report.stable_from == (1 if norm else None)


@pytest.mark.parametrize("seed", range(16))
def test_no_level_gains_more_than_its_bounds(seed):
    net, samples = mixed_dag(seed, LAYERS), np.random.default_rng(seed).normal(size=(200, 3))
    report = ur.stability(net, samples, seconds=brief())
    for level in report.levels:
        measured = (pdist(ur.level_function(net, level.level)(samples)) / pdist(samples)).max()
        assert level.gain == pytest.approx(measured)
        assert measured <= min(level.per_arc, level.paper)
    assert str(report)


def test_gains_do_not_depend_on_blocks_or_on_distance_from_the_origin(monkeypatch):
    net, samples = ur.zoo.example1(), np.random.default_rng(0).normal(size=(50, 2)) * 5
    samples = np.vstack([samples, samples[:3], [[1e6, 1e7], [1e6 + 0.01, 1e7]]])
    whole = ur.level_gains(net, samples)
    monkeypatch.setattr(gains, "_BLOCK_SAMPLES", 7)
    assert ur.level_gains(net, samples) == pytest.approx(whole)
    assert whole == pytest.approx([1, math.sqrt(2), math.sqrt(2.18)], rel=1e-6)


def test_a_gain_needs_two_different_samples():
    with pytest.raises(ur.DataError, match="two different"):
        ur.level_gains(ur.zoo.example1(), np.ones((3, 2)))


def test_the_activation_bound_is_at_least_one():
    """With d = 1/4, five linear arcs of weight 4 after a sigmoid would pass with a gain of 256."""
    builder = ur.Builder(1)
    x = builder.transform(builder.input, "sigmoid")
    for _ in range(5):
        x = builder.piecewise(builder.dense(x, [[4]]), [(0, 0)], 1, 1)
    report = ur.stability(builder.build(x))
    assert (report.uniform, report.stable_from) == (1, None)
    assert report.levels[-1].per_arc == pytest.approx(256)
    assert ur.stability(chain([[4]], [[4]], activation="sigmoid")).uniform == 1


def test_the_levels_bounds_may_rise_under_the_condition():
    builder = ur.Builder(1)
    a = builder.relu(builder.dense(builder.input, [[0.1]]))
    net = builder.build(builder.dense(a, [[0.1]]), builder.dense(builder.input, [[0.9]]))
    report = ur.stability(net)
    assert report.stable_from == 1
    assert [level.paper for level in report.levels] == pytest.approx([0.1, 0.91])


def test_the_first_stable_level_and_the_arcs_that_break_the_condition():
    builder = ur.Builder(2)
    x = builder.relu(builder.dense(builder.input, 3 * np.eye(2), name="heavy"))
    x = builder.relu(builder.dense(x, [[0.6, 0.8], [-0.8, 0.6]]))
    report = ur.stability(builder.build(builder.dense(x, 0.5 * np.eye(2))))
    assert (report.stable_from, report.frobenius_stable_from) == (2, 3)
    assert [level.breaking for level in report.levels] == [("heavy",), (), ()]


def test_the_frobenius_condition_makes_weights_compressible_but_not_sparse():
    report = ur.stability(chain(np.full((100, 100), 0.01)))
    assert report.frobenius_stable_from == 1
    assert report.weights[0].large == 0
    assert report.weights[0].share_for_energy == pytest.approx(0.99, abs=1e-3)


def test_attention_is_named_as_unbounded():
    net = ur.zoo.self_attention([[1]], [[1]], [[1]], tokens=3)
    report = ur.stability(net)
    assert (report.stable_from, report.levels[-1].paper) == (None, math.inf)
    assert "matmul" in report.notes[0]
    assert ur.stabilize(net).unfixable


def test_a_residual_block_is_not_judged_by_its_linear_part():
    net = ur.zoo.resnet_block([[1], [-1]], [[3, 2]])
    (block,) = ur.stability(net, seconds=brief()).blocks
    assert 3 <= block.bound < 0.99 * block.per_arc


def test_a_symmetric_residual_block_is_stable():
    """With W₂ = W₁ᵀS, the paper's test does hold."""
    w1 = np.random.default_rng(0).normal(size=(3, 3))
    w2 = w1.T / np.linalg.norm(w1, 2) ** 2
    net = ur.zoo.resnet_block(w1, w2, b1=[-1, -1, -1], rectify=False)
    bracket = ur.lipschitz(net, seconds=ample())
    assert (bracket.lower, bracket.upper) == pytest.approx((1, 1), rel=1e-5)
    assert 1 <= ur.stability(net, seconds=ample()).blocks[0].bound <= 1.001


@pytest.mark.parametrize("seed", range(2))
def test_each_residual_block_has_a_true_bound(seed):
    random = np.random.default_rng(seed)
    blocks = [ur.zoo.resnet_block(*random.normal(size=(2, 3, 3)), rectify=False) for _ in range(3)]
    rows = ur.stability(ur.zoo.series(*blocks), seconds=brief()).blocks
    for block, row in zip(blocks, rows, strict=True):
        assert sampled_gain(block, None, 2) <= row.bound * (1 + 1e-8)
        assert row.bound < row.per_arc
