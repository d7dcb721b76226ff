"""``--sampled --device cuda`` on a stand-in for a GPU, whose tensors mix with no others."""

import json

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import unrectify as ur
from unrectify.cli.app import run

GPU = torch.device("cuda", 0)


def tensors_in(value):
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def is_remote(tensor):
    return getattr(tensor, "is_remote", False)


class PretendGpu(TorchFunctionMode):
    """Computes on the CPU, and marks each tensor that would be on the GPU."""

    products = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name, given = function.__name__, tensors_in([args, *kwargs.values()])
        remote = any(map(is_remote, given))
        if function == torch.Tensor.device.__get__ and remote:
            return GPU
        if name in ("numpy", "__array__") and remote:
            raise TypeError("A tensor on the GPU is no NumPy array.")
        places = [a for a in args[1:] if name == "to" and isinstance(a, str | torch.device)]
        if name == "cpu" or places:
            remote, result = "cuda" in str(places), args[0].clone()
        else:
            checked = given[:1] if name in ("__getitem__", "__setitem__") else given
            if remote and name != "to" and any(t.ndim and not is_remote(t) for t in checked):
                raise RuntimeError(f"{name} got tensors on two devices.")
            if kwargs.get("device") is not None:
                remote, kwargs["device"] = "cuda" in str(kwargs["device"]), "cpu"
            self.products += remote and name in ("matmul", "linear")
            result = function(*args, **kwargs)
        for tensor in tensors_in(result) if remote else ():
            tensor.is_remote = True
        return result


@pytest.mark.parametrize(
    ("outputs", "activations"),
    [(3, []), (3, ["softmax"]), (1, ["sigmoid"]), (3, ["tanh", "softmax"])],
)
def test_a_sampled_picture_is_that_of_the_cpu(outputs, activations, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr("unrectify.cli.regions._SAMPLED_SECONDS", 600)
    builder, random = ur.Builder(1), np.random.default_rng(0)
    hidden = builder.relu(builder.dense(builder.input, random.normal(size=(5, 1)), np.ones(5)))
    value = builder.dense(hidden, random.normal(size=(outputs, 5)))
    for activation in activations:
        value = builder.transform(value, activation)
    ur.save(builder.build(value), "net.onnx")
    line = ["regions", "net.onnx", "--sampled", "--json", "-o", "view.svg"]
    assert run(line) == 0
    expected = json.loads(capsys.readouterr().out)
    with PretendGpu() as gpu:
        assert run([*line, "--device", "cuda"]) == 0, capsys.readouterr().err
    assert gpu.products and json.loads(capsys.readouterr().out) == expected
