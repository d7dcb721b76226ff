"""Rescaling to meet the level conditions, with the decisions kept and with the biases left."""

import math

import numpy as np
import pytest
import torch
from bound_cases import LAYERS, PRODUCTS, gain, mixed_dag
from conv_dags import conv_dag
from label_tails import random_classifier
from live_modules import around, group_sort, max_min
from onnxruntime import InferenceSession

import unrectify as ur
from unrectify.graph import ops
from unrectify.graph.scores import scores_of
from unrectify.support.budget import Budget
from unrectify.training.tracing import trace

SWITCHING = ["relu", "piecewise", "max", "conv", "mean"]


def failing(net, norm="spectral"):
    """The levels that `stability` finds above 1. Its residual blocks get no effort."""
    levels = ur.stability(net, seconds=Budget(steps=1)).levels
    return tuple(n.level for n in levels if getattr(n, f"{norm}_sum") > 1 + 1e-9)


def points(net, count=300):
    return np.random.default_rng(0).normal(size=(count, net.input_size))


def classes(net, x):
    return net.decision.classes_of(net(x))


def check_proportional(net, result, tolerance=1e-11):
    old, new = (scores_of(each)(points(net)) for each in (net, result))
    assert np.abs(new / result.factor - old).max() <= tolerance * np.abs(old).max()


def deep(depth, size, tail=lambda b, z: z, outputs=3, precision="float64", **options):
    """Each layer has a spectral norm of ``size``, and biases that matter."""
    random, b = np.random.default_rng(0), ur.Builder(3)
    x = b.input
    for layer in range(1, depth + 1):
        weight = size * np.linalg.qr(random.normal(size=(3, 3)))[0]
        if layer == depth:
            z = b.dense(x, weight[:outputs], random.normal(size=outputs) / 4, name="z")
        else:
            x = b.piecewise(b.dense(x, weight, random.normal(size=3)), [(0, 0)], 0.5, 1)
    net = b.build(tail(b, z), **options)
    return ur.Network(
        net.nodes, net.input_ports, net.output_ports, precision, decision=net.decision
    )


def sigmoid(b, z):
    return b.transform(z, "sigmoid", name="gate")


def softmax(b, z):
    return b.node(ops.Softmax(-1), z)


@pytest.mark.parametrize("norm", ["spectral", "frobenius"])
@pytest.mark.parametrize("seed", range(10))
def test_any_piecewise_linear_dag_becomes_stable_and_shrinks_by_one_factor(seed, norm):
    net = mixed_dag(seed, SWITCHING, depth=4)
    result = ur.stabilize(net, norm=norm)
    assert failing(result, norm) == result.unfixable == ()
    assert result.obstacle is None and result.factor < 1
    check_proportional(net, result)


@pytest.mark.parametrize("seed", range(4))
def test_convolutional_dags(seed):
    net = conv_dag(seed)
    result = ur.stabilize(net)
    assert not result.unfixable
    check_proportional(net, result)


@pytest.mark.parametrize("seed", range(11))
def test_smooth_operations_and_products_keep_the_function_and_are_named(seed):
    net = mixed_dag(seed, LAYERS + PRODUCTS)
    result = ur.stabilize(net)
    check_proportional(net, result)
    assert failing(result) == result.unfixable
    if result.unfixable:
        assert isinstance(net.node(result.obstacle).op, ops.Smooth | ops.Product)
        assert repr(result.obstacle) in result.summary().notes[-1]


def test_the_levels_after_a_hidden_sigmoid_are_still_rescaled():
    net = deep(2, 3.0, lambda b, z: b.dense(sigmoid(b, z), 5 * np.eye(3), [1, 2, 3]))
    result = ur.stabilize(net)
    assert (result.obstacle, result.unfixable) == ("gate", (1, 2))
    assert result.factor == pytest.approx(1 / 5)
    assert "keep_decisions=False" in result.summary().notes[-1]


def test_a_skip_gets_a_factor_and_the_branches_stay_balanced():
    b = ur.Builder(2)
    branch = b.dense(b.relu(b.dense(b.input, 3 * np.eye(2), [1, -1])), np.eye(2), [2, 0])
    net = b.build(b.add(b.input, branch, name="sum"))
    result = ur.stabilize(net)
    # The branch arrives at a third of its size, and the level's sum is then 1 + 1/3.
    assert result.factor == pytest.approx(1 / 4)
    assert result.inserted == ("sum.factor",) and not result.unfixable
    check_proportional(net, result)


def test_a_value_that_enters_a_join_twice():
    b = ur.Builder(2)
    x = b.relu(b.dense(b.input, 2 * np.eye(2), [1, -1]))
    net = b.build(b.concat([b.add(x, x, b.input), x]))
    result = ur.stabilize(net)
    assert not failing(result)
    check_proportional(net, result)


@pytest.mark.parametrize("norm", ["spectral", "frobenius"])
@pytest.mark.parametrize(
    "middle",
    [
        max_min,
        group_sort(4),
        lambda m, x: max_min(m, x.relu()),
        lambda _, x: torch.cat([x.relu(), (-x).relu()], 1)[:, 4:12],
        lambda _, x: torch.cat([x[:, 5:], x[:, :5]], 1).relu(),
        lambda _, x: x.relu().view(-1, 4, 2).square().sum(2).sqrt().repeat(1, 2),
    ],
)
def test_group_activations_and_norms_stay_whole(middle, norm):
    torch.manual_seed(0)
    module = around(middle)[0].double()
    module[0].weight.data *= 9
    net = trace(module, torch.zeros(1, 5)).snapshot()
    result = ur.stabilize(net, norm=norm)
    assert failing(result, norm) == result.unfixable == ()
    assert len(result.changes) == len(ur.stability(net, seconds=Budget(steps=1)).levels)
    check_proportional(net, result)


def norm_with_a_floor(b, z):
    total = b.dense(b.node(ops.Pointwise("power", 2.0), z), [[1, 1, 0], [0, 0, 1]])
    return b.node(ops.Pointwise("power", 0.5), b.piecewise(total, [(4, 4)], 0, 1))


def norms_of_the_same_squares(b, z):
    squares = b.node(ops.Pointwise("power", 2.0), z)
    first, second = (
        b.node(ops.Pointwise("power", 0.5), b.dense(squares, [weights]))
        for weights in ([1, 1, 0], [0, 1, 1])
    )
    return b.concat([b.relu(b.dense(first, [[5]], [-1])), second])


@pytest.mark.parametrize("norms", [norm_with_a_floor, norms_of_the_same_squares])
def test_a_norm_whose_sum_cannot_shrink_is_left_as_it_is(norms):
    net = deep(2, 3.0, lambda b, z: b.dense(norms(b, z), [[3, -2], [1, 4]]))
    result = ur.stabilize(net)
    check_proportional(net, result)
    assert result.factor < 1 and "(norm) cannot pass a factor on" in result.remarks[-1]


def test_a_stable_network_is_left_as_it_is():
    net = deep(3, 0.9)
    result = ur.stabilize(net)
    assert result.factor == 1 and (result(points(net)) == net(points(net))).all()


@pytest.mark.parametrize(("tail", "threshold"), [(lambda b, z: z, 2.0), (sigmoid, 0.9)])
def test_a_threshold_moves_along_and_is_saved(tail, threshold, tmp_path):
    net = deep(3, 2.0, tail, outputs=1, decision=threshold)
    x = points(net)
    result = ur.stabilize(net, x)
    ur.save(result, tmp_path / "stable.onnx")
    assert 0.1 < classes(net, x).mean() < 0.9
    assert (classes(ur.load(tmp_path / "stable.onnx"), x) == classes(net, x)).all()
    assert result.effect.changed_classes == 0 and "threshold has moved" in str(result.remarks)


@pytest.mark.parametrize("seed", range(24))
def test_the_labels_of_any_tail_stay(seed):
    model, _ = random_classifier(seed)
    net = ur.load(model)
    x = points(net)
    assert (classes(ur.stabilize(net), x) == classes(net, x)).all()


def test_two_shares_of_a_sigmoid_stay_probabilities():
    def shares(b, z):
        p = sigmoid(b, z)
        return b.concat([b.scale(p, -1.0, 1.0), p])

    net = deep(2, 2.0, shares, outputs=1)
    result, x = ur.stabilize(net), points(net)
    p = 1 / (1 + np.exp(-result.factor * scores_of(net)(x)))
    np.testing.assert_allclose(result(x), np.hstack([1 - p, p]), rtol=1e-12)
    assert not failing(result)


def test_a_threshold_on_one_share_of_a_softmax_prevents_it():
    net = deep(2, 3.0, softmax, decision=ur.Decision([0], threshold=0.6))
    result = ur.stabilize(net)
    assert (result.factor, result.obstacle) == (1, "softmax")


@pytest.mark.parametrize(
    ("precision", "depth", "is_kept"),
    [("float32", 3, True), ("float32", 8, False), ("float64", 8, True), ("float64", 20, False)],
)
def test_a_softmax_that_would_round_the_classes_together_is_left_off(precision, depth, is_kept):
    net = deep(depth, 10.0, softmax, precision=precision)
    result, x = ur.stabilize(net), points(net)
    assert isinstance(result.nodes[-1].op, ops.Softmax) == is_kept
    assert ("left off" in str(result.remarks)) != is_kept
    assert (result(x).astype(precision).argmax(1) == scores_of(net)(x).argmax(1)).all()


def test_heads_with_an_activation_each_shrink_alike():
    def heads(b, z):
        return b.concat([sigmoid(b, b.dense(z, [[size, 1, 0]], [0.3])) for size in (2, 30)])

    net = deep(2, 2.0, heads)
    result, x = ur.stabilize(net), points(net)
    assert (classes(result, x) == scores_of(net)(x).argmax(1)).all() and not failing(result)


@pytest.mark.parametrize(
    ("precision", "depth", "widened"), [("float16", 9, "float32"), ("float32", 45, "float64")]
)
def test_the_precision_widens_before_values_underflow(precision, depth, widened, tmp_path):
    net = deep(depth, 10.0, precision=precision)
    result, x = ur.stabilize(net), points(net)
    assert result.precision == widened
    ur.save(result, tmp_path / "stable.onnx")
    (run,) = InferenceSession(tmp_path / "stable.onnx").run(None, {"input": x.astype(widened)})
    assert (run.argmax(1) == net(x).argmax(1)).all()


def test_a_factor_beyond_float64_is_refused():
    with pytest.raises(ur.PrecisionError, match="float64 would lose"):
        ur.stabilize(deep(4, 1e80))


@pytest.mark.parametrize(
    "name", ["acasxu_1_1", "mnist_fc_256x2", "mnist_logsoftmax", "skl2onnx_mlp_classifier"]
)
def test_real_classifiers_hold_after_rounding_to_single_precision(real, name):
    net = ur.load(real / f"{name}.onnx")
    result, x = ur.stabilize(net), points(net)
    assert result.precision == "float32"
    assert ur.stability(result).stable_from == 1
    assert (result(x).argmax(1) == net(x).argmax(1)).all()


@pytest.mark.parametrize("norm", ["spectral", "frobenius"])
@pytest.mark.parametrize("seed", range(8))
def test_leaving_the_biases_meets_the_condition_wherever_it_says_so(seed, norm):
    result = ur.stabilize(mixed_dag(seed, LAYERS), norm=norm, keep_decisions=False)
    assert failing(result, norm) == result.unfixable
    assert all(change.after > 0.999 for change in result.changes if change.factor < 1)


def test_leaving_the_biases_gives_a_skip_the_whole_budget():
    net = ur.zoo.resnet_block(3 * np.eye(2), np.eye(2), rectify=False)
    result = ur.stabilize(net, keep_decisions=False)
    assert result.unfixable == (2,) and result.factor is None
    assert "skips" in str(result.summary())


def test_the_effect_has_the_change_and_the_accuracy(tmp_path):
    builder = ur.Builder(1)
    net = builder.build(builder.dense(builder.input, [[0], [4]], [0, -2]))
    data = np.array([[0.0], [1.0], [3.0], [4.0]]), [0, 1, 1, 1]
    kept = ur.stabilize(net, *data).effect
    assert (kept.accuracy_after, kept.changed_classes) == (1, 0)
    result = ur.stabilize(net, *data, keep_decisions=False)
    effect = result.effect
    assert (effect.accuracy_before, effect.accuracy_after, effect.changed_classes) == (1, 0.75, 1)
    assert effect.largest_change == pytest.approx(12)
    assert effect.relative_change == pytest.approx(math.sqrt(234 / 304))
    ur.save(result, tmp_path / "stable.onnx")
    assert gain(ur.load(tmp_path / "stable.onnx"), np.zeros((1, 1)), np.ones((1, 1))) <= 1 + 1e-9


def test_a_regressor_gets_its_error():
    builder, x = ur.Builder(1), np.array([[0.5], [-0.5]])
    result = ur.stabilize(builder.build(builder.dense(builder.input, [[3]])), x, 3 * x)
    assert (result.effect.rmse_before, result.effect.rmse_after) == pytest.approx((0, 1))


def test_an_unknown_norm_is_refused():
    with pytest.raises(ur.UnrectifyError, match="frobenius"):
        ur.stabilize(ur.zoo.example1(), norm="nuclear")
