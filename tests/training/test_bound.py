"""The trained bound is an upper bound, with the right gradient, whatever the weights."""

import copy
import io
import itertools
import math

import numpy as np
import pytest
import torch
from live_modules import (
    BOUNDED,
    UNBOUNDED,
    Apply,
    group_sort,
    made,
    max_min,
    max_min_by_filling,
    max_min_in_relus,
    used,
)
from pretend_gpu import is_remote, pretend_gpu
from torch import nn
from torch.nn import functional as F

import unrectify as ur
from unrectify.lipschitz_bounds.ellipsoid.blocks import ellipsoid_bound
from unrectify.lipschitz_bounds.ellipsoid.solver import Ends
from unrectify.support.budget import Budget
from unrectify.training.bounding.blocks import AlongArcs, ByFrequency, ByUnit

# The first is the product of norms, and the second leaves only channels to the ellipsoid.
WIDTHS = (0, 4, 512)


def jacobians(module, x):
    """At 60 random inputs, as (inputs, outputs, input values)."""
    random = torch.Generator().manual_seed(1)
    points = torch.randn(60, *x.shape[1:], generator=random, dtype=x.dtype).requires_grad_()
    y = module.eval()(points.clone()).flatten(1)
    rows = [torch.autograd.grad(one.sum(), points, retain_graph=True)[0] for one in y.T]
    return torch.stack(rows, 1).flatten(2)


def tuned(bound, steps=25):
    optimizer = torch.optim.Adam(bound.parameters(), 0.2)
    for _ in range(steps if len(bound.multipliers) else 0):
        (bound.multipliers.grad,) = torch.autograd.grad(bound().log(), bound.multipliers)
        optimizer.step()
    return bound


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


# The default run gives each module one of the widths.
CASES = [
    (name, width) if width == WIDTHS[number % 3] else slow(name, width)
    for number, name in enumerate(BOUNDED, 2)
    for width in WIDTHS
]


@pytest.mark.parametrize(("name", "width"), CASES)
def test_it_is_above_every_slope_and_has_the_right_gradient(name, width):
    module, x = made(name)
    slopes = jacobians(module, x)
    gaps = (slopes[:, :, None] - slopes[:, None]).norm(dim=-1).amax(0)
    bound = tuned(ur.training.Bound(module, x, max_width=width), 3)
    assert bound() >= torch.linalg.matrix_norm(slopes, 2).max()
    assert (bound.margins() >= gaps).all() and not bound.margins().diagonal().any()
    tensors = (*module.parameters(), bound.multipliers)
    assert torch.autograd.gradcheck(
        lambda *_: bound() + bound.margins().mean(), tensors, fast_mode=True
    )


def random_dag(seed):
    """Layers of width 4 that read, add and concatenate any earlier values."""
    random = np.random.default_rng(seed)
    bends = [torch.relu, torch.tanh, torch.abs, F.gelu, F.leaky_relu, lambda x: max_min(None, x)]
    steps = [(*random.integers(n + 1, size=2), *random.integers([3, len(bends)])) for n in range(6)]

    def function(m, x):
        values = [x]
        for layer, (a, b, join, bend) in zip(m.layers, steps):
            y = bends[bend](layer(torch.cat([values[a], values[-1]], 1)))
            values.append([y, y + values[b], torch.maximum(y, -values[b])][join])
        return values[-1]

    torch.manual_seed(seed)
    layers = nn.ModuleList(nn.Linear(8, 4) for _ in steps)
    for layer in layers:
        nn.init.normal_(layer.weight, std=10 ** random.uniform(-1, 0.5))
    return Apply(function, layers=layers), torch.zeros(1, 4)


@pytest.mark.parametrize("seed", [1, *map(slow, range(2, 12))])
def test_it_is_never_below_a_gain_that_lipschitz_finds(seed):
    module, x = random_dag(seed)
    bound = tuned(ur.training.Bound(module, x))
    bracket = ur.lipschitz(bound.trace.snapshot(), seconds=Budget(steps=40))
    assert bracket.lower <= bound() < ur.training.Bound(module, x, max_width=0)()


def chain(activation, *widths):
    torch.manual_seed(0)
    layers = [nn.Linear(*pair) for pair in itertools.pairwise(widths)]
    return nn.Sequential(*[part for layer in layers for part in (layer, activation())][:-1])


def test_tuning_reaches_the_proven_ellipsoid_bound():
    module = chain(nn.ReLU, 6, 12, 12, 3)
    bound = tuned(ur.training.Bound(module, torch.zeros(1, 6)), 100)
    proven = ellipsoid_bound(bound.trace.snapshot(), None, Ends(), Budget(steps=100)).value
    assert bound().item() == pytest.approx(proven, rel=0.02)


def test_without_width_it_is_the_product_of_spectral_norms():
    module = chain(nn.ReLU, 6, 12, 12, 3)
    bound, last = ur.training.Bound(module, torch.zeros(1, 6), max_width=0), module[4].weight
    first, second, third = (torch.linalg.matrix_norm(layer.weight, 2) for layer in module[::2])
    torch.testing.assert_close(bound(), first * second * third, rtol=1e-3, atol=0)
    expected = first * second * (last[:, None] - last).norm(dim=2)
    torch.testing.assert_close(bound.margins(), expected, rtol=1e-3, atol=0)


@pytest.mark.parametrize("width", [0, 512])
@pytest.mark.parametrize("function", [max_min, max_min_by_filling, group_sort(4), group_sort(3)])
def test_sorting_between_orthogonal_layers_costs_nothing(function, width):
    module = chain(lambda: Apply(function), *[12] * 4)
    for layer in module[::2]:
        nn.init.orthogonal_(layer.weight)
    bound = ur.training.Bound(module, torch.zeros(1, 12), max_width=width)
    assert 1 <= bound() <= 1.05


def test_a_group_activation_is_one_node_only_where_it_has_no_live_weights():
    assert ur.training.Bound(Apply(max_min_in_relus), torch.zeros(1, 8), max_width=0)() <= 1.001
    module = made("gain inside a max min")[0][1]
    bound = ur.training.Bound(module, torch.zeros(1, 8), max_width=0)
    nn.init.constant_(module.gain, 5)
    assert bound() >= 9  # That is the slope of a - b, where a is the larger.


def test_a_residual_block_of_convolutions_can_be_non_expansive():
    """x - Wᵀ relu(W x) has the constant 1 if ‖W‖² is at most 2, and norms along arcs say 3."""

    def block(m, x):
        turned = m.w.transpose(0, 1).flip(2, 3)
        return x - F.conv2d(F.conv2d(x, m.w, padding=1).relu(), turned, padding=1)

    w = torch.randn(3, 3, 3, 3, generator=torch.Generator().manual_seed(0))
    w *= 1.4 / torch.linalg.matrix_norm(torch.fft.fft2(w, (17, 17)).permute(2, 3, 0, 1), 2).max()
    module, x = Apply(block, w=nn.Parameter(w)), torch.zeros(1, 3, 16, 16)
    assert 1 <= tuned(ur.training.Bound(module, x))() <= 1.15
    assert ur.training.Bound(module, x, max_width=0)().item() == pytest.approx(2.96, rel=0.01)


@pytest.mark.slow
def test_by_frequency_it_agrees_with_the_proof():
    def function(m, x):
        y = m.first(x).relu()
        return m.last(torch.cat([F.leaky_relu(m.norm(m.grouped(y)) + y), y], 1))

    torch.manual_seed(0)
    grouped, norm = nn.Conv1d(4, 4, 3, padding=2, dilation=2, groups=2), used(nn.BatchNorm1d(4))
    layers = {"first": nn.Conv1d(2, 4, 3, 2), "last": nn.Conv1d(8, 2, 2)}
    module = Apply(function, grouped=grouped, norm=norm, **layers).eval()
    bound = tuned(ur.training.Bound(module, torch.zeros(1, 2, 2100)), 40)
    proven = ellipsoid_bound(bound.trace.snapshot(), None, Ends(), Budget(steps=60))
    assert proven.method == "ellipsoid by frequency"
    assert bound().item() == pytest.approx(proven.value, rel=0.03)


def test_each_width_gets_its_own_methods():
    module, x = made("residual")
    plans = [ur.training.Bound(module, x, max_width=width)._plan for width in WIDTHS]
    kinds = [[type(block) for block in plan.blocks] for plan in plans]
    assert kinds == [[AlongArcs, ByUnit], [ByFrequency, AlongArcs, ByUnit], [ByUnit]]


@pytest.mark.parametrize("name", ["batch norm", slow("residual"), slow("max min")])
def test_degenerate_weights_give_no_nan(name):
    module, x = made(name, torch.float32)
    module.eval()
    state, weights = (
        copy.deepcopy(module.state_dict()),
        [p for p in module.parameters() if p.ndim > 1],
    )
    bounds = [ur.training.Bound(module, x, max_width=width) for width in WIDTHS]
    changes = [torch.zeros_like, torch.ones_like, lambda w: 1e-30 * w, nn.init.orthogonal_]
    for change, changed, multiplier in itertools.product(changes, (weights, weights[:1]), (0, -99)):
        module.load_state_dict(state)
        for weight in changed:
            weight.data = change(weight.data)
        for bound in bounds:
            nn.init.constant_(bound.multipliers[::2], multiplier)
            value = bound().log() + bound.margins().sum()
            tensors = [*weights, bound.multipliers]
            assert all(t.isfinite().all() for t in (value, *torch.autograd.grad(value, tensors)))


@pytest.mark.parametrize("width", [0, 512])
def test_scales_that_cancel_change_nothing(width):
    module = chain(nn.ReLU, 6, 12, 12, 12, 3)
    bound = ur.training.Bound(module, torch.zeros(1, 6), max_width=width)
    before = bound.margins()
    for layer, factor in zip(module[::2], (1e30, 1e30, 1e-30, 1e-30)):
        layer.weight.data *= factor
    torch.testing.assert_close(bound.margins(), before, rtol=1e-3, atol=0)
    bound().backward()
    assert all(layer.weight.grad.isfinite().all() for layer in module[::2])


def test_rounding_does_not_take_it_below_the_truth():
    """Here the second layer reads only the direction that the first has nearly removed."""
    module = chain(nn.Identity, 2, 2, 1)
    turn = torch.tensor([[0.6, -0.8], [0.8, 0.6]])
    for small in (1e-3, 1e-4, 1e-5):
        module[0].weight.data, module[2].weight.data = turn * torch.tensor([1, small]), turn.T[1:]
        truth = (module[2].weight.double() @ module[0].weight.double()).norm()
        assert ur.training.Bound(module, torch.zeros(1, 2))() >= truth


def test_weights_that_are_not_finite_bound_nothing():
    module, x = made("residual")
    bounds = [ur.training.Bound(module, x, max_width=width) for width in WIDTHS]
    module.first.weight.data[0, 0, 0, 0] = math.nan
    assert not any(bound().isfinite() or bound.level_sums().isfinite().all() for bound in bounds)


def test_it_is_a_module_of_its_multipliers_alone():
    module, x = made("batch norm", torch.float32)
    bound = tuned(ur.training.Bound(module, x), 3).eval()
    assert list(bound.state_dict()) == ["multipliers"] and module.training
    fresh, file = ur.training.Bound(module, x), io.BytesIO()
    fresh.load_state_dict(bound.state_dict())
    torch.save(bound, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    twin_module, twin = copy.deepcopy((module, bound))
    assert (value := bound()) == fresh() == twin() == loaded()
    twin_module[0].weight.data *= 2
    assert twin().item() == pytest.approx(2 * value.item(), rel=1e-5) and bound() == value
    with torch.autocast("cpu"):
        assert bound() == value
    with torch.inference_mode():
        assert bound() == value and not bound().requires_grad
    for dtype, result in [(torch.float64, torch.float64), (torch.bfloat16, torch.float32)]:
        module.to(dtype)
        assert bound().dtype == result and bound().item() == pytest.approx(value.item(), rel=0.02)


@pytest.mark.parametrize("name", ["residual", "sort in fours", "average pools", "piecewise"])
def test_it_stays_on_the_device(name):
    module, x = made(name, torch.float32)
    expected = [ur.training.Bound(module, x, max_width=width).margins() for width in WIDTHS]
    with pretend_gpu():
        for tensor in (x, *module.parameters(), *module.buffers()):
            tensor.is_on_pretend_gpu = True
        for width, margins in zip(WIDTHS, expected):
            bound = ur.training.Bound(module, x, max_width=width)
            assert all(map(is_remote, (bound(), bound.margins(), bound.level_sums("frobenius"))))
            torch.testing.assert_close(bound.margins().cpu(), margins)


@pytest.mark.parametrize("name", UNBOUNDED)
def test_a_node_without_a_constant_is_named(name):
    with pytest.raises(ur.ModelError, match=r"'\d.*' \(\w+\) has no global Lipschitz constant"):
        ur.training.Bound(*made(name))


def test_a_gradient_through_batch_statistics_is_warned_of(recwarn):
    module, x = made("batch norm")
    bound = ur.training.Bound(module, x)
    with pytest.warns(UserWarning, match="'1.0' normalises by each batch"):
        bound().backward()
    tuned(bound, 1)
    module[1][0].eval()
    bound().backward()
    assert not recwarn


def test_other_refusals():
    module, x = made("dense")
    with pytest.raises(ur.UnrectifyError, match="max_width is -1"):
        ur.training.Bound(module, x, max_width=-1)
    bound = ur.training.Bound(module, x)
    with pytest.raises(ur.ModelError, match="Expected a torch module, but got a Network"):
        ur.training.Bound(bound.trace.snapshot(), x)
    module.append(nn.ReLU())
    with pytest.raises(ur.ModelError, match="Make a new Bound"):
        bound()
