"""Sorting, pooling by norms, and choices whose branches meet. Real jumps are refused."""

import itertools

import numpy as np
import pytest
import torch
from one_lipschitz import ACTIVATIONS, WIDTH, halves, model_with, reflection
from onnx_models import run, single
from traced_onnx import traced

import unrectify as ur
from unrectify.graph.structure import is_piecewise_linear

ROWS = np.float32(np.random.default_rng(0).standard_normal((12, WIDTH)))
ROWS[:4] = ROWS[:4].round()  # With ties and zeros.
ROWS[4] = 0


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_it_agrees_with_onnxruntime_and_survives_saving(name, tmp_path):
    model = model_with(ACTIVATIONS[name])
    expected = np.concatenate([run(model, {"x": row[None]})[0] for row in ROWS])
    net = ur.load(model)
    np.testing.assert_allclose(net(ROWS), expected, 1e-5, 1e-6)
    ur.save(net, tmp_path / "saved.onnx")
    np.testing.assert_allclose(ur.load(tmp_path / "saved.onnx")(ROWS), expected, 1e-5, 1e-6)


@pytest.mark.parametrize("length", range(1, 12))
def test_every_row_of_zeros_and_ones_is_sorted(length):
    """A network of comparisons that sorts those sorts everything."""
    rows = np.array(list(itertools.product([0.0, 1.0], repeat=length)))
    for count in {length, 1 + length // 3}:
        net = ur.load(traced(lambda x, count=count: x.sorted(count), shape=(1, length)))
        assert (net(rows) == np.sort(rows)[:, :count]).all()


def test_a_sort_has_one_region_for_each_order():
    net = ur.load(traced(lambda x: x.sorted(4), shape=(1, 4)))
    assert len(ur.partition(net, ur.Box([-1] * 4, [1] * 4), workers=1)) == 24


def test_the_indices_of_a_sort_are_refused():
    model = single("TopK", [1, 4], 18, np.array([2]), outputs=("y", "indices"))
    with pytest.raises(ur.ModelError, match="further outputs of TopK"):
        ur.load(model)


def swapped_by_another_test(x):
    a, b = halves(x)
    return a.Greater(2 * b).Where(a, b)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.Sign(),
        lambda x: x.Sign() * (x.Abs() + 1e-9),
        lambda x: x.Sign() + x,
        lambda x: x.Abs().Greater(0.3).Where(x, 0),
        lambda x: x.Abs().Greater(0.3).Where(x - 0.3, 0),
        # Its value at 0 alone is wrong.
        lambda x: (x + 1) * x.Greater(0).Cast(to=1) + (x + 1) * x.Less(0).Cast(to=1),
        lambda x: x.Greater(np.float32([1e-9] + [0] * 7)).Where(x, 0),
        lambda x: x.Greater(0).Where(x, -np.inf),
        lambda x: reflection(x, error=1e-4),
        swapped_by_another_test,
    ],
)
def test_a_jump_is_refused(function):
    with pytest.raises(ur.ModelError, match="continuous activation"):
        ur.load(model_with(function))


@pytest.mark.slow
def test_torch_modules_load():
    class All(torch.nn.Module):
        def forward(self, x):
            pools = torch.nn.functional.lp_pool2d(x, 2, 2), torch.nn.LPPool1d(4, 3)(x.flatten(2))
            norms = x.norm(dim=1), torch.linalg.vector_norm(x, 3, dim=(2, 3))
            sorts = x.sort(1, descending=True)[0], x.topk(2)[0]
            parts = *pools, *norms, *sorts, torch.nn.functional.softshrink(x)
            return torch.cat([part.flatten(1) for part in parts], 1)

    x = torch.randn(5, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    net = ur.load(All(), x[:1])
    np.testing.assert_allclose(net(x), All()(x), 1e-5, 1e-6)
    assert not is_piecewise_linear(net)
    assert not ur.inspect(net).violations
