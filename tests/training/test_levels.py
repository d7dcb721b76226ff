"""Level sums on live weights are those of ``stability``, and a projection brings them to 1."""

import pytest
import torch
from live_modules import made
from torch import nn

import unrectify as ur
from unrectify.support.budget import Budget

NAMES = ["batch norm", "two branches", "shared weights", "residual", "conv 1-D", "average pools"]
NAMES += ["max min", "sort in fours", "length"]


def proven_sums(bound, norm):
    levels = ur.stability(bound.trace.snapshot(), seconds=Budget(steps=30)).levels
    return [getattr(level, f"{norm}_sum") for level in levels]


def wide():
    """Too wide for its convolutions to be measured as matrices."""
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 3, 3, 2), nn.BatchNorm2d(3), nn.GELU(), nn.ConvTranspose2d(3, 2, 2, 2)
    return nn.Sequential(*layers, nn.AvgPool2d(3)).double(), torch.zeros(1, 2, 46, 46)


@pytest.mark.parametrize("name", [*NAMES, "wide"])
def test_the_sums_are_those_of_stability(name):
    module, x = wide() if name == "wide" else made(name)
    bound = ur.training.Bound(module.eval(), x)
    for norm in ("spectral", "frobenius"):
        assert bound.level_sums(norm).tolist() == pytest.approx(proven_sums(bound, norm), rel=1e-8)
        if parameters := tuple(module.parameters()):
            nn.init.uniform_(parameters[0])
            assert torch.autograd.gradcheck(
                lambda *_, norm=norm: bound.level_sums(norm), parameters, fast_mode=True
            )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("norm", ["spectral", "frobenius"])
@pytest.mark.parametrize("name", ["batch norm", "shared weights", "transposed"])
def test_a_projection_meets_the_condition_and_then_changes_nothing(name, norm, dtype):
    module, x = made(name, dtype)
    for parameter in module.parameters():
        parameter.data *= 5
    bound = ur.training.Bound(module, x)
    unmet = bound.project(norm)
    sums = proven_sums(bound, norm)
    assert unmet == tuple(level for level, total in enumerate(sums, 1) if total > 1 + 1e-9)
    assert 0.999 < sums[0] <= 1
    before = [parameter.clone() for parameter in module.parameters()]
    bound.project(norm)
    assert all(map(torch.equal, before, module.parameters()))


def test_a_dense_layer_keeps_its_small_singular_values():
    layer = nn.Linear(3, 3)
    layer.weight.data = torch.tensor([4, 2, 0.5]).diag()
    assert ur.training.Bound(layer, torch.zeros(1, 3)).project() == ()
    torch.testing.assert_close(layer.weight, torch.tensor([1, 1, 0.5]).diag(), rtol=1e-4, atol=1e-6)


def test_levels_that_cannot_be_met_are_named_and_left_alone():
    module, x = made("residual")
    module.head.weight.requires_grad_(False).mul_(100)
    before = module.second.weight.clone(), module.head.weight.clone()
    bound = ur.training.Bound(module, x)
    assert bound.project() == (2, 4)
    assert module.second.weight.equal(before[0]) and module.head.weight.equal(before[1])
    with pytest.raises(ur.UnrectifyError, match="Use 'spectral' or 'frobenius'"):
        bound.project("nuclear")


def test_zero_weights_have_a_finite_gradient():
    module, x = made("residual")
    for parameter in module.parameters():
        nn.init.zeros_(parameter)
    bound = ur.training.Bound(module.eval(), x)
    (bound.level_sums() + bound.level_sums("frobenius")).sum().backward()
    assert all(p.grad.isfinite().all() for p in module.parameters() if p.ndim > 1)
