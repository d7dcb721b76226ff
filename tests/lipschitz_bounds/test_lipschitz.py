"""Known constants, extreme weights, and the counterexamples to the paper."""

import math

import numpy as np
import pytest
from bound_cases import (
    DOMAINS,
    NORMS,
    ample,
    brief,
    chain,
    check_witness,
    each_bound,
    gain,
    random_domain,
    sampled_gain,
)

import unrectify as ur
from unrectify.graph import ops
from unrectify.lipschitz_bounds.methods.branching import branching
from unrectify.lipschitz_bounds.methods.regions import regions
from unrectify.lipschitz_bounds.task import Task
from unrectify.support.budget import UNLIMITED, Budget


def check_exact(net, truth, domain=None, norm=2):
    bracket = ur.lipschitz(net, domain, norm, seconds=ample())
    assert bracket.upper >= truth * (1 - 1e-15)
    assert (bracket.lower, bracket.upper) == pytest.approx((truth, truth), rel=2e-6, abs=0)
    assert bracket.exact
    return bracket


def check_complete_methods(net, domain, truth):
    for method in (regions, branching):
        bound = method(Task(net, domain, 2, UNLIMITED), ample()).value
        assert truth * (1 - 1e-14) <= bound <= truth * (1 + 1e-6), method


def single(make, shape=1):
    builder = ur.Builder(shape)
    return builder.build(make(builder, builder.input))


def upper(net, domain=None, norm=2):
    """The least of the methods' own bounds."""
    return min(each_bound(net, domain, norm).values())


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("kind", DOMAINS)
def test_the_identity_and_zero(kind, norm):
    domain = random_domain(kind, 0)
    check_exact(single(lambda _, x: x, 3), 1, domain, norm)
    check_exact(chain(np.zeros((2, 3))), 0, domain, norm)
    check_exact(chain(np.ones((2, 3)), np.zeros((2, 2)), np.ones((1, 2))), 0, domain, norm)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_a_single_layer(scale, norm):
    weight = scale * np.random.default_rng(0).normal(size=(4, 5))
    check_exact(chain(weight), np.linalg.norm(weight, norm), norm=norm)
    row = ur.lipschitz(chain(weight), norm=norm, outputs=-1, seconds=ample())
    assert row.upper == pytest.approx(np.linalg.norm(weight[-1:], norm), rel=1e-9, abs=0)


@pytest.mark.slow
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("kind", ["global", "box"])
@pytest.mark.parametrize("depth", [2, 20])
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_scaled_weights_scale_the_constant(scale, depth, kind, norm):
    weight = np.array([[0.75, 0.25], [0.25, 0.75]])
    domain = ur.Box([-1, -1], [1, 1]) if kind == "box" else None
    net, truth = chain(*[scale * weight] * depth), scale**depth
    check_exact(net, truth, domain, norm)
    for method, bound in each_bound(net, domain, norm).items():
        assert bound >= truth * (1 - 1e-14), method


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["relu", None])
@pytest.mark.parametrize("scales", [(1e-40, 1e40), (1e40, 1e-40)])
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("kind", ["global", "box"])
def test_underflow_and_overflow_on_the_way_falsify_nothing(kind, scales, activation, norm):
    net = chain(*(np.eye(2) * scale for scale in np.repeat(scales, 9)), activation=activation)
    domain = ur.Box([-1, -1], [1, 1]) if kind == "box" else None
    bracket = ur.lipschitz(net, domain, norm, seconds=brief())
    assert bracket.lower <= 1 + 1e-6
    for method, bound in (each_bound(net, domain, norm) | {"best": bracket.upper}).items():
        assert bound >= 1 - 1e-12, method


def test_the_lower_end_is_not_rounding_noise():
    """The two sigmoids differ in their last few bits, and the looser upper end would not tell."""
    net = chain([[1e-12], [0.5e-12]], [[1e12, -1e12]], activation="sigmoid")
    assert ur.lipschitz(net, ur.Box([-1], [1]), seconds=brief()).lower <= 0.125 * 1.01


@pytest.mark.parametrize(
    ("curve", "slope"), [("gelu", 1.1289041), ("silu", 1.0998393), ("sigmoid", 0.25), ("tanh", 1)]
)
def test_smooth_activations_have_their_true_slopes(curve, slope):
    check = ur.lipschitz(single(lambda b, x: b.transform(x, curve)), seconds=brief())
    assert check.upper == pytest.approx(slope, rel=1e-6)
    assert check.lower <= check.upper


def test_softmax_has_half_its_temperature():
    net = single(lambda b, x: b.transform(b.scale(x, 3.0), "softmax"), 2)
    assert 1.49 < sampled_gain(net, None, 2) <= upper(net) == pytest.approx(1.5)


def test_an_activation_has_its_largest_absolute_slope():
    check_exact(single(lambda b, x: b.piecewise(x, [(0, 0), (6, 6)])), 1)
    check_exact(single(lambda b, x: b.piecewise(x, [(0, 0)], -3, 1)), 3)


def test_overlapping_windows_raise_the_constant_of_a_max():
    net = single(lambda b, x: b.maximum(x, np.array([[0, 1], [1, 2]])), 3)
    check_exact(net, math.sqrt(2))
    check_exact(net, 1, norm=math.inf)


def test_stacking_adds_in_squares():
    bracket = check_exact(ur.zoo.parallel(chain([[3.0]]), chain([[4.0]])), 5)
    assert (bracket.per_arc, bracket.paper) == pytest.approx((5, 7))


@pytest.mark.parametrize("domain", [None, ur.Box([-10, -10], [10, 10])])
def test_example_1(domain):
    check_exact(ur.zoo.example1(), math.sqrt(2.18), domain)


def test_each_region_has_its_own_constant_at_each_level():
    parts = ur.partition(ur.zoo.example1(), ur.Box([-10, -10], [10, 10]))
    own = [np.linalg.norm(region.matrix, 2) for region in parts]
    np.testing.assert_allclose(ur.region_constants(parts), own)
    np.testing.assert_allclose(ur.region_constants(parts, 2), own)
    np.testing.assert_allclose(ur.region_constants(parts, 0), 1)
    assert sorted(ur.region_constants(parts, 1)) == pytest.approx([0] + [math.sqrt(2)] * 9)


@pytest.mark.parametrize("b", [0.5, 1 - 1e-12])
@pytest.mark.parametrize("domain", [ur.Box([0], [1]), ur.Segment([0], [1])])
def test_a_spike_narrower_than_the_tolerance_counts(b, domain):
    net, truth = ur.zoo.spiky([0.0, 1.0, -2.0, 0.5, 0.0], b), 2 * 4 / (1 - b)
    bracket = ur.lipschitz(net, domain, seconds=ample())
    assert truth * (1 - 1e-14) <= bracket.upper <= truth * (1 + 1e-6)
    check_complete_methods(net, domain, truth)
    check_witness(net, domain, bracket)


@pytest.mark.slow
def test_a_spike_of_a_few_floats_counts():
    b = 1 - 1e-15
    bracket = ur.lipschitz(ur.zoo.spiky([0.0, 1.0, 0.0], b), ur.Box([0], [1]), seconds=ample())
    assert bracket.lower <= 2 / (1 - b) * (1 + 1e-9)
    assert 2 / (1 - b) * (1 - 1e-14) <= bracket.upper <= 2 / (1 - b) * (1 + 1e-6)
    check_complete_methods(ur.zoo.spiky([0.0, 1.0, 0.0], b), ur.Box([0], [1]), 2 / (1 - b))


def test_a_constant_of_zero_by_cancellation_is_exact():
    check_exact(chain([[1, 2], [1, 2]], [[1, -1]]), 0, ur.Box([-1, -1], [1, 1]))


def test_a_sliver_at_the_edge_of_the_domain_counts():
    """The two steep units cancel, which only a search of the regions sees."""
    builder = ur.Builder(2)
    ramps = builder.relu(
        builder.dense(builder.input, [[1, 1], [1, 0], [1, 0]], [-2 + 1e-15, -0.5, -0.5])
    )
    net = builder.build(builder.dense(ramps, [[1, 9, -9]]))
    bracket = ur.lipschitz(net, ur.Box([0, 0], [1, 1]), seconds=Budget(steps=300))
    assert math.sqrt(2) <= bracket.upper <= math.sqrt(2) * (1 + 1e-6)
    check_complete_methods(net, ur.Box([0, 0], [1, 1]), math.sqrt(2))


def halves(builder, x):
    return (builder.gather(x, np.array([i])) for i in range(2))


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(
    "net",
    [
        ur.zoo.self_attention([[1]], [[1]], [[1]], tokens=2),
        single(lambda b, x: b.multiply(*halves(b, x)), 2),
        single(lambda b, x: b.elementwise(ops.Divide(), *halves(b, x)), 2),
    ],
    ids=["attention", "product", "quotient"],
)
def test_products_are_bounded_only_on_a_box(net, norm):
    everywhere = ur.lipschitz(net, norm=norm, seconds=brief())
    assert everywhere.upper == math.inf
    assert isinstance(net.node(everywhere.obstacle).op, ops.Product)
    assert everywhere.obstacle in everywhere.notes[0]
    box = ur.Box([1, 1], [2, 3])
    local = ur.lipschitz(net, box, norm, seconds=brief())
    assert sampled_gain(net, box, norm) <= local.upper < math.inf
    assert local.obstacle is None


def test_a_pole_inside_the_box_is_named():
    net = single(lambda b, x: b.elementwise(ops.Divide(), *halves(b, x)), 2)
    bracket = ur.lipschitz(net, ur.Box([1, -1], [2, 1]), seconds=brief())
    assert (bracket.upper, bracket.obstacle) == (math.inf, "divide")


def test_attention_grows_with_its_input():
    net, s = ur.zoo.self_attention([[1]], [[1]], [[1]], tokens=3), 5.0
    x, step = np.array([[0, s, -s]]), np.array([[1e-6, 0, 0]])
    slope = gain(net, x - step, x + step)[0]
    assert slope == pytest.approx((2 * s**2 + 1) / 3, rel=1e-4)
    assert slope <= upper(net, ur.Box(x - 0.01, x + 0.01)) < math.inf


def test_a_broadcast_operand_of_a_matrix_product_counts_each_time():
    builder = ur.Builder((1, 1, 1))
    many = builder.scale(builder.input, np.zeros((9, 1, 1)), 1.0)
    assert upper(builder.build(builder.matmul(builder.input, many)), ur.Box([0], [1])) >= 3


def test_a_small_norm_of_the_linear_part_does_not_make_a_block_stable():
    """Figure 16's test gives 0 here."""
    check_exact(ur.zoo.resnet_block([[1], [-1]], [[3, 2]], rectify=False), 3)


def test_a_box_of_a_large_image_needs_no_square_matrix():
    builder = ur.Builder(400_000)
    net = builder.build(builder.relu(builder.dense(builder.input, np.ones((1, 400_000)))))
    box = ur.Box(-np.ones(400_000), np.ones(400_000))
    bounds = each_bound(net, box, 2)
    assert bounds["jacobian"] == pytest.approx(400_000**0.5)


@pytest.mark.parametrize(
    "options",
    [
        *({"norm": 1}, {"seconds": 0}, {"outputs": 2}, {"workers": 0}, {"max_memory": 0}),
        *({"domain": ur.Box([0], [1])}, {"domain": (0, 1)}),
    ],
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(ur.UnrectifyError):
        ur.lipschitz(ur.zoo.example1(), **options)
