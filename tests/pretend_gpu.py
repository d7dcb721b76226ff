"""A stand-in for a GPU. It computes on the CPU, and refuses what CUDA would refuse."""

import threading
from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

GPU = torch.device("cuda", 0)
_PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "addmm", "baddbmm", "mv", "linear", "einsum"}
_PRODUCTS |= {f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)}
_FROM_HOST_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}


def _leaves(value):
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in _leaves(item)]
    return [value]


def _tensors(value):
    return [leaf for leaf in _leaves(value) if isinstance(leaf, Tensor)]


def is_remote(tensor):
    return getattr(tensor, "is_on_pretend_gpu", False)


def _destination(name, args, kwargs):
    """Whether a call names the GPU as the place of its result, or None if it names no place."""
    if name in ("cpu", "cuda"):
        return name == "cuda"
    places = [kwargs.get("device"), *(args[1:] if name in ("to", "type_as") else ())]
    for place in places:
        if isinstance(place, Tensor):
            return is_remote(place)
        if isinstance(place, str | torch.device):
            return str(place).startswith("cuda")
    return None


def _check_indexing(target, index, value=None):
    """Indices may stay on the CPU. Only a plain slice takes its values from the other side."""
    if not is_remote(target) and any(is_remote(t) and t.ndim for t in _tensors(index)):
        raise RuntimeError("The indices are on the GPU, and the indexed tensor is not.")
    is_advanced = any(np.ndim(leaf) for leaf in _leaves(index) if hasattr(leaf, "ndim"))
    is_foreign = isinstance(value, Tensor) and value.ndim and is_remote(value) != is_remote(target)
    if is_advanced and is_foreign:
        raise RuntimeError("An indexed assignment got tensors on two devices.")


def _check_operands(name, operands):
    """A call that has a tensor on the GPU may have only single numbers beside it."""
    if name in ("numpy", "__array__"):
        raise TypeError("A tensor on the GPU is no NumPy array.")
    for leaf in _leaves(operands):
        is_host_array = isinstance(leaf, np.ndarray) and name not in _FROM_HOST_DATA
        if (is_host_array or (isinstance(leaf, Tensor) and not is_remote(leaf))) and leaf.ndim:
            raise RuntimeError(f"{name} got operands on two devices.")
    first = _tensors(operands)[0]
    if name.endswith("_") and not name.endswith("__") and not is_remote(first):
        raise RuntimeError(f"{name} would write a result on the GPU into a tensor on the CPU.")
    if name in _PRODUCTS and not (first.is_floating_point() or first.is_complex()):
        raise RuntimeError(f"CUDA has no {name} of whole numbers.")


class _Rules(TorchFunctionMode):
    """Marks each tensor that would be on the GPU. ``products`` lists those that were made there."""

    def __init__(self, products):
        super().__init__()
        self.products = products

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        operands = [args, *kwargs.values()]
        remote = any(map(is_remote, given := _tensors(operands)))
        if remote and function in (Tensor.device.__get__, Tensor.is_cuda.__get__):
            return GPU if function == Tensor.device.__get__ else True
        if (destination := _destination(name, args, kwargs)) is not None:
            remote = destination
            function = Tensor.cpu if name == "cuda" else function
            args = ["cpu" if isinstance(a, str | torch.device) else a for a in args]
            kwargs |= {"device": "cpu"} if "device" in kwargs else {}
        elif name in ("__getitem__", "__setitem__", "copy_"):
            remote = is_remote(args[0])
            if name != "copy_":
                _check_indexing(*args)
        elif remote:
            _check_operands(name, operands)
        if remote and kwargs.get("generator") is not None:
            raise RuntimeError(f"{name} got a generator of the CPU.")
        if remote and name in _PRODUCTS:
            self.products.append(name)
        result = function(*args, **kwargs)
        if destination is not None and given and is_remote(given[0]) != remote:
            result = result.clone()  # A move shares no memory with its source.
        for tensor in _tensors(result) if remote else ():
            tensor.is_on_pretend_gpu = True
        return result


@contextmanager
def pretend_gpu():
    """Let "cuda" be the stand-in, also in new threads. Yields the products that are made there."""
    products, run = [], threading.Thread.run

    def run_by_the_rules(thread):
        with _Rules(products):
            run(thread)

    with (
        mock.patch("torch.cuda.device_count", lambda: 1),
        mock.patch("torch.cuda._lazy_init", lambda: None),
        mock.patch("threading.Thread.run", run_by_the_rules),
        _Rules(products),
    ):
        yield products
