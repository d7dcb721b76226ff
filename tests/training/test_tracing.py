"""A trace is the module in evaluation mode, on its live weights."""

import copy
import pickle

import numpy as np
import pytest
import torch
from live_modules import BOUNDED, UNBOUNDED, Apply, around, made, weight
from torch import nn
from torch.nn import functional as F

import unrectify as ur
from unrectify.graph.validation import fault_of
from unrectify.training.tracing import trace


def assert_agrees(traced, x):
    expected = traced.module.eval()(x.clone()).flatten(1)
    torch.testing.assert_close(traced.network().forward(x.flatten(1)), expected)


@pytest.mark.parametrize("name", BOUNDED | UNBOUNDED)
def test_values_and_gradients_follow_the_weights(name):
    module, x = made(name)
    module(x.clone())
    traced, parameters = trace(module, x), list(module.parameters())
    recording = traced.replayed()[0]
    with torch.no_grad():
        for parameter in parameters:
            parameter.mul_(1.1).add_(0.01)
    ours, theirs = traced.network().forward(x.flatten(1)), module.eval()(x.clone()).flatten(1)
    torch.testing.assert_close(ours, theirs)
    if parameters:
        gradients = [torch.autograd.grad(y.square().sum(), parameters) for y in (ours, theirs)]
        torch.testing.assert_close(*gradients)
    net = traced.snapshot()
    assert traced.replayed()[0] is recording
    np.testing.assert_allclose(net(x), theirs.detach(), atol=1e-12)
    for node in net.nodes[1:]:
        assert not fault_of(node.op, [net.nodes[i].shape for i in node.inputs], node.shape)


@pytest.mark.parametrize("name", ["batch norm", "parametrizations", "dense"])
def test_tracing_disturbs_nothing(name):
    module, x = made(name)
    module[0].eval()
    modes = [layer.training for layer in module.modules()]
    state, random, given = copy.deepcopy(module.state_dict()), torch.get_rng_state(), x.clone()
    traced = trace(module, x)
    traced.network(), traced.snapshot()
    assert modes == [layer.training for layer in module.modules()]
    assert all(value.equal(state[key]) for key, value in module.state_dict().items())
    assert random.equal(torch.get_rng_state()) and x.equal(given)
    assert not any(layer._forward_hooks for layer in module.modules())


def test_nodes_are_named_after_layers():
    module, x = made("residual")
    traced = trace(nn.Sequential(module), x)
    net = traced.snapshot()
    assert {"0.first", "0.relu", "0.second", "0.norm", "0.head"} <= {n.name for n in net.nodes}
    assert traced.parameter_of(net.node("0.head")) is module.head.weight
    assert net.decision.count == 3 and net.input_shape == (2, 5, 4)


def test_a_snapshot_is_a_copy():
    module, x = made("dense")
    net = trace(module, x).snapshot()
    before = net(x)
    nn.init.zeros_(module[0].weight)
    assert (net(x) == before).all()


def test_it_follows_other_changes_of_the_module():
    module, x = made("concatenation", torch.float32)
    traced = trace(module, x)
    module.double()
    assert_agrees(traced, x.double())
    module.load_state_dict(module.state_dict() | {"1.order": torch.tensor([1, 2, 5])})
    assert_agrees(traced, x.double())
    module[1] = nn.Sequential(nn.LeakyReLU(0.1), nn.Linear(8, 13).double())
    assert_agrees(traced, x.double())
    module[1][0].negative_slope = 3.0
    assert_agrees(traced, x.double())
    nn.utils.parametrizations.orthogonal(module[0])
    assert_agrees(traced, x.double())


def test_it_follows_a_layers_function_and_tuples():
    module = nn.Sequential(nn.Conv1d(1, 1, 3, padding=1), Apply(lambda m, x: m.curve(x)))
    module[1].curve = torch.sigmoid
    traced = trace(module, x := torch.randn(2, 1, 6))
    module[1].curve = torch.tanh
    assert_agrees(traced, x)
    module[0].dilation = module[0].padding = (2,)
    assert_agrees(traced, x)


def test_circular_padding_does_not_read_unfilled_memory():
    module, x = nn.Conv2d(1, 1, 3, padding=1, padding_mode="circular"), torch.randn(2, 1, 4, 4)
    torch.set_deterministic_debug_mode("warn")  # It fills empty tensors with NaN.
    try:
        assert_agrees(trace(module, x), x)
    finally:
        torch.set_deterministic_debug_mode("default")


@pytest.mark.parametrize("number", [torch.Tensor.item, lambda t: t.tolist(), lambda t: t.data])
def test_a_weight_that_left_autograd_is_not_frozen(number):
    module, _ = around(lambda m, x: x * number(m.gain), gain=weight())
    traced = trace(module, x := torch.randn(3, 5))
    nn.init.constant_(module[1].gain, 7)
    assert_agrees(traced, x)


def test_a_weight_of_one_keeps_its_gradient():
    module = nn.Sequential(Apply(lambda m, x: x * m.gain, gain=weight(2)), nn.PReLU(init=0))
    nn.init.ones_(module[0].gain)
    x = torch.tensor([[2.0, -3]])
    trace(module, x).network().forward(x).sum().backward()
    assert [p.grad.tolist() for p in module.parameters()] == [[2, 0], [-3]]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_a_copy_follows_its_own_module(duplicate):
    module, x = made("batch norm")
    twin = duplicate(trace(module, x))
    nn.init.zeros_(twin.module[0].weight)
    assert module[0].weight.any()
    assert_agrees(twin, x)


def test_several_inputs_and_outputs():
    class Both(nn.Linear):
        def forward(self, a, b):
            y = super().forward(a) + b
            return {"scores": y, "label": y.argmax(1), "hidden": a.relu()}

    module, a, b = Both(3, 2), torch.randn(4, 3), torch.randn(4, 2)
    net, y = trace(module, (a, b)).network(), module(a, b)
    expected = torch.cat([y["scores"], y["hidden"]], 1)
    torch.testing.assert_close(net.forward(torch.cat([a, b], 1)), expected)


@pytest.mark.parametrize("surroundings", [torch.no_grad, torch.inference_mode, torch.autocast])
def test_the_callers_settings_do_not_matter(surroundings):
    module, x = made("conv 1-D", torch.float32)
    with surroundings(*["cpu"] * (surroundings is torch.autocast)):
        traced = trace(module, x.numpy())
    assert_agrees(traced, x)


REFUSALS = {
    r"no rule for floor in '1' \(Apply\); cumsum in": lambda _, x: x.floor().cumsum(1),
    "no rule for gt in": lambda _, x: torch.where(x > 0, x, 1),
    "second result of sort": lambda _, x: x.gather(1, x.sort(1)[1]),
    "no rule for sign in '1'": lambda _, x: x.sign() * x.relu(),
    "threshold with a jump": lambda _, x: F.threshold(x, 1, 0),
    "Python number": lambda _, x: x if x.sum() > 0 else -x,
    "Python number.*numpy": lambda _, x: torch.from_numpy(x.detach().numpy()),
    "random numbers": lambda _, x: F.dropout(x),
    "changes 1.mean in": lambda m, x: x + m.mean.add_(1),
    "changes 1.mean in eval": lambda m, x: F.batch_norm(
        x.expand(2, 8), m.mean, m.mean, training=True
    ),
    "assigns to a tensor's data": lambda m, x: setattr(m.mean, "data", 2 * m.mean) or x,
    "rest of the batch": lambda _, x: x + x.mean(0),
    "fails on one sample": lambda _, x: x.view(2, 8),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    module, _ = around(REFUSALS[message], mean=torch.ones(8))
    x, random = torch.ones(2, 5), torch.get_rng_state()
    with pytest.raises(ur.ModelError, match=message):
        trace(module, x)
    assert module.training and (module[1].mean == 1).all() and random.equal(torch.get_rng_state())


def test_a_module_with_hidden_state_is_refused():
    calls = iter(range(1, 99))
    with pytest.raises(ur.ModelError, match="another function"):
        trace(around(lambda _, x: x * next(calls))[0], torch.ones(1, 5))


def test_what_the_output_does_not_need_may_be_anything():
    def logging(m, x):
        m.last = x.floor()
        return x

    module, _ = around(logging)
    traced = trace(module, x := torch.ones(1, 5))
    assert not hasattr(module[1], "last")
    assert_agrees(traced, x)
