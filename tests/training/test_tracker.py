"""Records on live weights: what they hold, and what they leave alone."""

import contextlib
import copy
import json
import math
import pickle
import random
import re

import numpy as np
import pytest
import torch
from live_modules import Apply, made, used
from torch import nn

import unrectify as ur
from unrectify.training import Tracker
from unrectify.training.tracing import trace


def small(*middle):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = nn.Linear(3, 6), *(middle or [nn.ReLU()]), nn.Linear(6, 5), nn.ReLU()
        return nn.Sequential(*layers, nn.Linear(5, 2)), torch.randn(40, 3)


def known():
    """Units that switch at x = 0 and x = 1, and one that is dead. Slopes are 0, 2 and 5."""
    module = nn.Sequential(nn.Linear(1, 3), nn.ReLU(), nn.Linear(3, 1))
    values = [[1.0], [1], [0]], [0.0, -1, -1], [[2.0, 3, 0]], [0.0]
    module.load_state_dict(dict(zip(module.state_dict(), map(torch.tensor, values))))
    return module, torch.tensor([[-0.05], [0.5], [0.6], [0.95]])


def test_a_record_of_a_known_network():
    tracker = Tracker(*known(), radius=0.1, domain=ur.Box([-1], [2]))
    record = tracker.record(7, loss=torch.tensor(0.25, requires_grad=True))
    assert 5 <= record.pop("lipschitz_bound") < 5.1
    totals = {"local_complexity": 0.5, "occupied_regions": 2, "dead_units": 2}
    layers = {f"{key}/1": value for key, value in totals.items()}
    assert record == {"step": 7, **totals, **layers, "regions": 3, "loss": 0.25}
    assert tracker.status.keys() == tracker.history[0].keys() - {"step", "loss"}
    assert re.search(r"near a sample +0.5 +sampled", str(tracker))
    assert re.search(r"at most +5\S* +proven bound", str(tracker))


def test_records_follow_the_weights_and_repeat_exactly():
    module, x = small()
    tracker = Tracker(module, x, 0.3)
    first = tracker.record()
    x += 1  # The tracker has its own copy.
    assert tracker.record() == first | {"step": 1}
    with torch.no_grad():
        module[0].weight *= 4
    later = tracker.record()
    assert later["lipschitz_bound"] == pytest.approx(4 * first["lipschitz_bound"], rel=1e-3)
    assert later["local_complexity/1"] > first["local_complexity/1"]
    assert len(tracker.history) == 3 and pickle.loads(pickle.dumps(tracker)).record(2) == later


@pytest.mark.parametrize("name", ["residual", "max min", "shared weights", "parametrizations"])
def test_any_logger_takes_the_record_and_it_agrees_with_the_analyses(name):
    module, x = made(name)
    record = Tracker(module, {"train": x, "held out!": 2 * x}, 0.2, seed=3).record(0)
    assert all(type(value) is float for value in record.values())
    assert all(re.fullmatch(r"[\w.\- /]+", key) for key in record)
    json.dumps(record, allow_nan=False)
    net = trace(module, x).snapshot()
    near = ur.local_complexity(net, 2 * x, 0.2, False, bound=False, probes=32, seed=3)
    assert record["local_complexity/held out_"] == near.switches_seen.mean()
    slopes = torch.autograd.functional.jacobian(module.eval(), x[:1]).reshape(net.output_size, -1)
    assert record["lipschitz_bound"] >= torch.linalg.matrix_norm(slopes, 2)


def test_a_module_of_two_arguments():
    class Two(nn.Module):
        def forward(self, a, b):
            return (a - b[:, :1]).relu()

    batches = torch.tensor([[0.0], [5], [-5]]), torch.zeros(3, 2)
    assert Tracker(Two(), batches).record()["local_complexity"] == pytest.approx(1 / 3)


def states():
    numpy_state = np.random.get_state()
    return (
        torch.get_rng_state().tolist(),
        numpy_state[1].tolist(),
        numpy_state[2],
        random.getstate(),
    )


@pytest.mark.parametrize(
    "mode",
    [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu"), contextlib.nullcontext],
)
def test_training_is_left_as_it_was(mode):
    spectral = nn.utils.parametrizations.spectral_norm(nn.Linear(6, 6))
    module, x = small(used(nn.BatchNorm1d(6)), nn.ReLU(), nn.Dropout(), spectral)
    module[3].eval()
    module(x).sum().backward()
    pending = module(x).sum()
    expected = Tracker(module, x).record(0)
    gradients = [p.grad.clone() for p in module.parameters()]
    tensors, before = copy.deepcopy(module.state_dict()), states()
    with mode():
        assert Tracker(module, x).record(0) == expected
    assert states() == before
    assert [layer.training for layer in module][1:4] == [True, True, False]
    assert all(map(torch.equal, module.state_dict().values(), tensors.values()))
    assert all(torch.equal(p.grad, old) for p, old in zip(module.parameters(), gradients))
    pending.backward()  # It raises if a tensor that it needs was written to.


def test_diverged_weights_give_nan_and_one_warning():
    module, x = small()
    tracker, healthy = Tracker(module, x), copy.deepcopy(module.state_dict())
    first = tracker.record()
    module[2].weight.data[0, 0] = math.nan
    with pytest.warns(RuntimeWarning, match="'2' has NaN") as caught:
        records = tracker.record(), tracker.record()
    assert [warning.filename for warning in caught] == [__file__]
    assert records[1].keys() == first.keys()
    assert [key for key, value in records[1].items() if not math.isnan(value)] == ["step"]
    module.load_state_dict(healthy)
    assert tracker.record(0) == first and "NaN" in tracker.summary().notes[0]


def test_values_that_overflow_are_not_counted():
    module, x = small()
    tracker = Tracker(module.double(), x)
    for parameter in module.parameters():
        parameter.data *= 1e200
    with pytest.warns(RuntimeWarning, match="NaN or infinite"):
        record = tracker.record()
    assert math.isnan(record["local_complexity"]) and record["lipschitz_bound"] == math.inf


def test_an_unbounded_module_keeps_its_other_figures():
    module, x = small(Apply(lambda _, z: z * z.flip(1)))
    with pytest.warns(RuntimeWarning, match="no global Lipschitz bound"):
        record = Tracker(module, x).record()
    assert record["lipschitz_bound"] == math.inf and record["occupied_regions"] > 1
    assert "lipschitz_bound" not in Tracker(module, x, bound=False).record()


def test_a_smooth_module_has_a_bound_and_no_regions():
    module = nn.Sequential(nn.Linear(3, 4), nn.Tanh())
    with pytest.warns(RuntimeWarning, match="no unit that switches"):
        record = Tracker(module, torch.zeros(2, 3)).record()
    assert math.isnan(record["local_complexity"]) and record["lipschitz_bound"] < math.inf


def test_too_many_regions_cost_only_that_figure():
    tracker = Tracker(*known(), domain=ur.Box([-1], [2]), max_regions=2)
    with pytest.warns(RuntimeWarning, match="max_regions"):
        record = tracker.record()
    assert [key for key, value in record.items() if math.isnan(value)] == ["regions"]


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        (torch.zeros(2, 3), {"radius": 0}, "radius"),
        (torch.zeros(2, 3), {"probes": 1}, "probes"),
        (torch.zeros(2, 3), {"domain": ur.Box([0], [1])}, "3"),
        (torch.zeros(0, 3), {}, "at least one sample"),
        (torch.full((2, 3), math.nan), {}, "not finite"),
        ({}, {}, "no groups"),
        ({"a": torch.zeros(2, 3), "b": torch.zeros(2, 4)}, {}, "takes 3 values"),
        (torch.utils.data.DataLoader(torch.zeros(2, 3)), {}, "one batch"),
    ],
)
def test_mistakes_are_refused_before_training_starts(samples, options, message):
    with pytest.raises(ur.UnrectifyError, match=message):
        Tracker(small()[0], samples, **options)


def test_the_plot_has_each_measure_with_its_status():
    module, x = small()
    tracker = Tracker(module, {"train": x, "_$test": -x})
    with pytest.raises(ur.DataError, match="record"):
        tracker.plot()
    tracker.record(0)
    tracker.record(10, loss=0.5)
    panels = tracker.plot(log_steps=True).axes
    statuses = ["sampled", "sampled", "exact", "exact", "proven bound", ""]
    assert [axes.get_ylabel() for axes in panels] == statuses
    assert [text.get_text() for text in panels[0].get_legend().texts] == ["train", r"_\$test"]
    curve = [[record["step"], record["local_complexity/train"]] for record in tracker.history]
    assert panels[0].lines[0].get_xydata().tolist() == curve
