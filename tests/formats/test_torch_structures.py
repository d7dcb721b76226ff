"""Modules whose arguments, results or weights are more than plain tensors."""

import copy
import dataclasses
import threading
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from torch import distributions, nn
from torch.nn.utils import parametrizations, prune

import unrectify as ur
from unrectify.formats.module_arguments import as_arguments, input_keys
from unrectify.formats.module_distributions import exportable_distributions
from unrectify.graph.scores import linear_part

Pair = namedtuple("Pair", "left right")
X = torch.tensor([[0.3, -1.2]])


@dataclasses.dataclass
class Result:
    action: torch.Tensor
    more: dict
    steps: int = 3


class Policy(nn.Module):
    def __init__(self, call, *layers):
        super().__init__()
        torch.manual_seed(0)
        self.call, self.layers = call, nn.ModuleList(layers)
        self.body, self.spread = nn.Linear(2, 3), nn.Parameter(torch.ones(3))

    def forward(self, x):
        return self.call(self, x)


class Steered(Policy):
    def forward(self, state, *, goal, gain=1.0):
        action = self.body(state["position"] * gain + 3 * state["arm"].left - goal)
        return Result(action, {"spread": self.spread, "value": action.sum(1), "loss": None})


def flat(*tensors):
    return torch.cat([y.detach().flatten() for y in tensors]).numpy()


def test_keys_name_nested_arguments_and_results():
    module, batch = Steered(None), torch.zeros(4, 2)
    state = {"position": batch, "arm": Pair(np.zeros((4, 1)), "unused")}
    net = ur.load(module, (state, {"gain": 2.0, "goal": batch}))
    assert net.input_names == ("position[0]", "position[1]", "arm.left", "goal[0]", "goal[1]")
    assert net.output_names == ("action[0]", "action[1]", "action[2]", "more.value")
    assert net.notes == ("The output 'more.spread' is constant, and was left out.",)
    x = torch.randn(1, 5)
    result = module({"position": x[:, :2], "arm": Pair(x[:, 2:3], 0)}, goal=x[:, 3:], gain=2.0)
    np.testing.assert_allclose(net(x)[0], flat(result.action, result.more["value"]), 1e-5, 1e-5)
    np.testing.assert_allclose(ur.subgraph(net, "more.value")(x), net(x)[:, 3:])


@pytest.mark.parametrize(
    ("forward", "example", "counts", "keys"),
    [
        (lambda x: 0, {"a": X, "b": [X]}, (1, 0), ["a", "b.0"]),
        (lambda x: 0, {"x": X}, (0, 1), [""]),
        (lambda a, b: 0, {"b": X, "a": X}, (0, 2), ["b", "a"]),
        (lambda x: 0, (X, X), (1, 0), ["", ""]),
        (lambda a, b: 0, [X, X], (2, 0), ["", ""]),
        (lambda x, y=None: 0, Pair(X, X), (1, 0), ["left", "right"]),
        (lambda x, goal: 0, (X, {"far": X}), (2, 0), ["x", "far"]),
        (lambda x, mask=None: 0, (X, {"mask": X > 0}), (1, 1), [""]),
    ],
)
def test_the_signature_says_how_an_example_is_passed(forward, example, counts, keys):
    module = nn.Module()
    module.forward = forward
    arguments = as_arguments(module, example)
    assert (tuple(map(len, arguments)), input_keys(module, arguments)) == (counts, keys)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_parametrizations_from_a_dict_leave_the_module_as_it_was():
    layers = [
        parametrizations.orthogonal(nn.Linear(2, 3), orthogonal_map=kind)
        for kind in ("matrix_exp", "cayley", "householder")
    ]
    hooks = nn.utils.spectral_norm, lambda layer: prune.l1_unstructured(layer, "weight", 0.5)
    layers += [hook(nn.Linear(2, 3)) for hook in hooks]
    module = Policy(lambda self, x: [layer(x["speed"]) for layer in self.layers], *layers)
    state = copy.deepcopy(module.state_dict())
    net = ur.load(module, {"speed": X})
    assert all(value.equal(state[name]) for name, value in module.state_dict().items())
    assert [node.name for node in net.nodes[1:6]] == [f"layers.{i}" for i in range(5)]
    np.testing.assert_allclose(net(X)[0], flat(*module.eval()({"speed": X})), 1e-5, 1e-6)


def test_distributions_have_exact_regions():
    def heads(self, x):
        y = self.body(x)
        return (
            distributions.Categorical(logits=y, validate_args=True),
            distributions.Categorical(logits=y).logits,
            distributions.Categorical(y.softmax(-1)).probs,
            distributions.Independent(distributions.Normal(y, self.spread), 1),
            distributions.MultivariateNormal(y, self.spread.diag()).mode,
        )

    before = dict(vars(distributions.Distribution)), dict(vars(distributions.Bernoulli))
    net = ur.load(module := Policy(heads), X)
    assert (vars(distributions.Distribution), vars(distributions.Bernoulli)) == before
    y = module.body(X)
    expected = flat(y.softmax(1), y.log_softmax(1), y.softmax(1), y, y)
    np.testing.assert_allclose(net(X)[0], expected, 1e-5)
    assert sum(note.startswith("The module returns a") for note in net.notes) == 2
    assert linear_part(net)[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "count"), [(distributions.Bernoulli, 1), (distributions.OneHotCategorical, 3)]
)
def test_a_mode_is_a_decision_and_a_data_frame_gives_names(kind, count):
    module = Policy(lambda self, x: kind(logits=self.body(x)[:, :count]).mode)
    net, x = ur.load(module, pd.DataFrame({"a": [1.0, 2], "b": [3, 4]})), 3 * torch.randn(20, 2)
    assert net.input_names == ("a", "b")
    modes = module(x)
    expected = modes.argmax(1) if count > 1 else modes[:, 0]
    assert net.decision.classes_of(net(x)).tolist() == expected.tolist()


def test_other_threads_keep_their_validation():
    tie = torch.tensor(0.5)
    with exportable_distributions(), ThreadPoolExecutor(1) as pool:
        distributions.Normal(0.0, -1.0)
        assert isinstance(pool.submit(distributions.Normal, 0.0, -1.0).exception(), ValueError)
        assert not pool.submit(distributions.Normal, 0.0, -1.0, False).exception()
        assert pool.submit(lambda: distributions.Bernoulli(tie).mode).result().isnan()


def squashed(self, x):
    normal = distributions.Normal(x, 1.0)
    return distributions.TransformedDistribution(normal, distributions.TanhTransform())


@pytest.mark.parametrize(
    ("module", "example", "message"),
    [
        (Policy(lambda self, x: x["speed"]), {"pace": X}, "raises KeyError.*'speed'"),
        (Policy(lambda self, x: x), {"speed": "high"}, "does not hold arrays"),
        (Policy(lambda self, x: "done"), X, "holds no tensor"),
        (Policy(squashed), X, "whose mean torch does not know"),
        (Policy(threading.Lock()), X, "cannot be copied"),
        pytest.param(
            Policy(lambda self, x: (x.T @ x).matrix_exp()), X, "matrix_exp", marks=pytest.mark.slow
        ),
    ],
)
def test_a_refusal_names_its_own_cause(module, example, message):
    with pytest.raises(ur.ModelError, match=message) as refusal:
        ur.load(module, example)
    assert "shape" not in str(refusal.value) and "control flow" not in str(refusal.value)
