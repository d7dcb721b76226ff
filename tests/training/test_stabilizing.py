"""Rescaling a torch module in place."""

import copy

import pytest
import torch
from live_modules import BOUNDED, UNBOUNDED, Apply, made, used
from torch import nn

import unrectify as ur
from unrectify.training.tracing import trace


def enlarged(module, factor=4.0):
    with torch.no_grad():
        for parameter in module.parameters():
            parameter *= factor
    return module


def is_same(module, other):
    return all(map(torch.equal, module.state_dict().values(), other.state_dict().values()))


def convolutional(*ending):
    torch.manual_seed(0)
    normalising = Apply(lambda _, x: (x - 0.13) / 0.3)
    first = normalising, nn.Conv2d(1, 3, 3), used(nn.BatchNorm2d(3)), nn.ReLU(), nn.MaxPool2d(2)
    second = nn.Flatten(), nn.Linear(27, 8), used(nn.BatchNorm1d(8)), nn.LeakyReLU()
    return nn.Sequential(*first, *second, nn.Linear(8, 4), *ending), torch.rand(64, 1, 8, 8)


def test_a_module_becomes_stable_in_place_and_shrinks_by_one_factor():
    module, x = convolutional()
    original = copy.deepcopy(enlarged(module, 2))
    result = ur.training.stabilize(module, x, x)
    assert module.training and result.effect.changed_classes == 0
    assert ur.stability(trace(module, x).snapshot()).stable_from == 1
    torch.testing.assert_close(
        module.eval()(x) / result.factor, original.eval()(x), atol=1e-4, rtol=0
    )


def test_batch_norm_still_agrees_between_the_modes():
    module, x = convolutional()
    for _ in range(150):
        enlarged(module, 1.005)(x)
    for layer in module:
        layer.momentum = 1.0
    module(x)
    ur.training.stabilize(module, x)
    evaluated = module.eval()(x)
    assert (module.train()(x) - evaluated).abs().max() < 0.03 * evaluated.abs().max()


@pytest.mark.parametrize("name", [*BOUNDED, *UNBOUNDED])
def test_any_module_keeps_its_function_or_names_what_is_in_the_way(name):
    module, x = made(name)
    original = copy.deepcopy(trace(enlarged(module, 2), x).snapshot())
    result = ur.training.stabilize(module, x)
    assert (result.obstacle is None) == (not result.unfixable)
    now, before = module.eval()(x).detach(), torch.from_numpy(original(x.flatten(1)))
    if name == "log softmax":
        now, before = now.diff(), before.diff()
    torch.testing.assert_close(now.flatten(1) / result.factor, before)


@pytest.mark.parametrize("name", ["residual", "clamps"])
def test_a_skip_is_named_since_the_code_cannot_take_a_factor(name):
    module, x = made(name)
    result = ur.training.stabilize(enlarged(module), x)
    assert result.node(result.obstacle).op.label == "add" and result.changes[-1].is_met


@pytest.mark.parametrize("name", ["max min", "max min by filling", "sort in fours"])
def test_a_group_activation_is_no_obstacle(name):
    module, x = made(name)
    result = ur.training.stabilize(enlarged(module), x)
    assert ur.stability(result).stable_from == 1


def test_a_threshold_moves_along():
    module = enlarged(nn.Sequential(nn.Linear(2, 9), nn.ReLU(), nn.Linear(9, 1)))
    result = ur.training.stabilize(module, torch.rand(1, 2), decision=3.0)
    assert result.decision.threshold == pytest.approx(3 * result.factor) and result.factor < 1


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (lambda m: enlarged(m.append(nn.Softmax(1)), 30), "output activation"),
        (lambda m: enlarged(m, 3e6), r"module.double\(\)"),
        (lambda m: m.bfloat16(), r"module.float\(\)"),
    ],
)
def test_what_the_precision_cannot_hold_is_refused(prepare, message):
    module, x = convolutional()
    original = copy.deepcopy(prepare(module))
    with pytest.raises(ur.ModelError, match=message):
        ur.training.stabilize(module, x)
    assert is_same(module, original)


def test_a_weight_that_another_is_computed_from_is_put_back():
    def function(m, x):
        return m.last(m.first(x).relu() @ m.first.weight.square())

    module = enlarged(Apply(function, first=nn.Linear(3, 3), last=nn.Linear(3, 2)))
    original = copy.deepcopy(module)
    with pytest.raises(ur.ModelError, match="Nothing was changed"):
        ur.training.stabilize(module, torch.rand(1, 3))
    assert is_same(module, original)
