"""What a module loads to depends on the module alone, and is always compared with it."""

import contextlib
import dataclasses
import logging
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import unrectify as ur
from unrectify.formats import torch_modules
from unrectify.formats.quieting import quietly


class Then(nn.Module):
    def __init__(self, layer, tail):
        super().__init__()
        self.layer, self.tail = layer, tail

    def forward(self, x):
        return self.tail(self.layer(x).flatten(1))


def small_module():
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.ReLU6(), nn.Linear(4, 3))
    return Then(layers, lambda y: y * 0.1 + torch.arange(3))


def constants(net):
    return [c for node in net.nodes for c in node.op.constants().values()]


@pytest.fixture(scope="module")
def plain():
    return ur.load(small_module(), torch.zeros(1, 2))


def assert_same(net, plain):
    assert (net.precision, net.notes) == (plain.precision, plain.notes)
    for ours, theirs in zip(constants(net), constants(plain), strict=True):
        assert ours.device.type == "cpu" and not ours.is_inference() and ours.equal(theirs)


def test_the_callers_modes_change_nothing_and_stay(plain):
    with torch.inference_mode():
        module, example = small_module(), torch.zeros(1, 2)
        with torch.autocast("cpu"), torch.device("meta"):
            net = ur.load(module, example)
            assert torch.is_autocast_enabled("cpu") and torch.is_inference_mode_enabled()
            assert torch.ones(1).is_meta and not torch.is_grad_enabled()
    assert_same(net, plain)


def test_the_default_dtype_changes_nothing(plain):
    module = small_module()
    with contextlib.ExitStack() as stack, torch.no_grad():
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.bfloat16)
        net = ur.load(module, [[0.0, 0.0]])
    assert_same(net, plain)


def test_several_threads(plain):
    module, before = small_module(), (sys.stderr, list(warnings.filters))
    with ThreadPoolExecutor(2) as pool:
        for net in pool.map(lambda _: ur.load(module, torch.zeros(1, 2)), range(2)):
            assert_same(net, plain)
    assert (sys.stderr, warnings.filters) == before and not logging.root.manager.disable


def test_only_the_loading_thread_is_silenced(capsys, caplog, recwarn):
    def speak(word):
        print(word, file=sys.stderr)
        logging.getLogger("torch_like").warning(word)
        warnings.warn(word, stacklevel=1)

    with quietly():
        speak("loading")
        (other := threading.Thread(target=speak, args=["other"])).start()
        other.join()
    speak("after")
    heard = capsys.readouterr().err.split(), caplog.messages, [str(w.message) for w in recwarn]
    assert heard == (["other", "after"],) * 3


TAILS = {
    "label": lambda y: y.argmax(1),
    "saturated": lambda y: (y + 1000).sigmoid(),
    "huge beside it": lambda y: torch.cat([y, 1e9 + 0 * y], 1),
}


@pytest.mark.parametrize("tail", TAILS.values(), ids=TAILS)
def test_no_tail_hides_a_wrong_export(tail):
    with pytest.raises(ur.ModelError, match="another function"):
        ur.load(Then(nn.AvgPool2d(2, divisor_override=3), tail), torch.zeros(1, 1, 2, 4))


def test_a_right_export_passes_with_every_tail():
    module = Then(nn.AvgPool2d(2), lambda y: [tail(y) for tail in TAILS.values()])
    assert not any("compared" in note for note in ur.load(module, torch.zeros(1, 1, 2, 4)).notes)


def test_labels_are_compared(monkeypatch):
    lower = torch_modules.lower

    def misread(model):
        return dataclasses.replace(lower(model), decision=ur.Decision((0, 1), "largest"))

    monkeypatch.setattr(torch_modules, "lower", misread)
    with pytest.raises(ur.ModelError, match="another function"):
        ur.load(Then(nn.Identity(), lambda y: y.argmin(1)), torch.zeros(1, 2))


def test_an_output_that_cannot_be_compared_has_a_note():
    net = ur.load(Then(nn.Identity(), lambda y: (y - 100).log()), torch.zeros(1, 1))
    assert any("not compared" in note for note in net.notes)
    np.testing.assert_allclose(net([[101.0]]), 0)


def test_saturation_does_not_pass_for_a_batch_axis():
    module = Then(nn.Identity(), lambda y: (y + 10 * y.sum(0) + 100).tanh())
    assert ur.load(module, torch.zeros(3, 2)).input_shape == (3, 2)
