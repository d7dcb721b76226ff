"""torch modules, by way of ONNX, so that there is one importer."""

import copy
import dataclasses
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from unrectify.formats import module_check
from unrectify.formats.module_check import Arguments, Run, is_mask, jittered, mapped
from unrectify.formats.onnx_import.lowering import lower
from unrectify.formats.quieting import quietly
from unrectify.graph.network import Network
from unrectify.support.errors import ModelError, first_line

# While torch traces a module, it patches every module's class and sets flags for all threads.
_exporting = threading.RLock()


def lower_module(module: torch.nn.Module, example_input: Any) -> Network:
    if example_input is None:
        raise ModelError("A module needs an example input: unrectify.load(module, example_input).")
    # The exporter reports on matters of its own, such as torchvision being absent.
    with _exporting, _without_autocast(), quietly():
        try:
            twin = _copy_of(module).cpu().eval()
            examples, notes = _one_sample(twin, _as_arguments(twin, example_input))
            runs = [Run(twin, jittered(examples))]
            with suppress(Exception):  # The module may well reject inputs of either sign.
                runs.append(Run(twin, jittered(examples, torch.randn)))
            model = _exported(twin, examples)
        except Exception as error:  # The module's own code runs here, and may raise anything.
            raise ModelError(
                f"The module cannot be exported: {first_line(error.__cause__ or error)}. Check the "
                "example input's shape, and that the control flow does not depend on its values."
            ) from error
        notes += _hold_masks(model, examples)
        net = lower(model)
        notes += module_check.check_agreement(net, model, twin, runs)
    return dataclasses.replace(net, notes=(*net.notes, *notes))


@contextmanager
def _without_autocast() -> Iterator[None]:
    """Leave the caller's autocast on every device, and its no_grad, for this thread only."""
    with torch.enable_grad(), ExitStack() as stack:
        for kind in filter(torch.is_autocast_enabled, torch._C._autocast_supported_devices()):
            torch.set_autocast_enabled(kind, False)
            stack.callback(torch.set_autocast_enabled, kind, True)
        yield


def _copy_of(module: torch.nn.Module) -> torch.nn.Module:
    """A deep copy. Computed weights, as weight norm leaves them, only copy once detached."""
    held = (value for part in module.modules() for value in vars(part).values())
    computed = {id(t): t.detach() for t in held if isinstance(t, Tensor) and not t.is_leaf}
    twin = copy.deepcopy(module, computed)
    for part in twin.modules():
        if isinstance(part, torch.nn.TransformerEncoder):
            # This shortcut zeroes the padded tokens, which neither training nor the export does.
            part.use_nested_tensor = False
    return twin


def _as_arguments(module: torch.nn.Module, example: Any) -> Arguments:
    is_several = isinstance(example, tuple | list) and any(hasattr(x, "shape") for x in example)
    weights = (*module.parameters(), *module.buffers())
    dtype = next((w.dtype for w in weights if w.is_floating_point()), None)

    def converted(value: Any) -> Tensor:
        if not hasattr(value, "shape"):  # torch would give a list the default dtype.
            value = np.asarray(value)
            value = value.astype(np.float32) if value.dtype.kind == "f" else value
        x = torch.as_tensor(value).detach().cpu()
        return x.to(dtype if x.is_floating_point() else None, copy=True).contiguous()

    if not is_several:
        return (converted(example),)
    return tuple(converted(x) if hasattr(x, "shape") else x for x in example)


def _given(arguments: Arguments) -> list[Tensor]:
    return [x for x in arguments if isinstance(x, Tensor)]


def _one_sample(module: torch.nn.Module, examples: Arguments) -> tuple[Arguments, list[str]]:
    """Cut an example batch down to one sample, if the first axis really is a batch."""
    first = _given(examples)[0]
    if first.ndim < 2 or len(first) == 1:
        return examples, []

    def cut(arguments: Arguments) -> Arguments:
        return mapped(lambda x: x[:1] if x.shape[:1] == first.shape[:1] else x, arguments)

    probes = jittered(examples)
    with suppress(RuntimeError, ValueError, AssertionError, IndexError):
        if module_check.is_first_of(Run(module, cut(probes)), Run(module, probes), len(first)):
            return cut(examples), []
    note = "The example's first axis is no batch axis, so the whole example is one input."
    return examples, [note]


def _exported(module: torch.nn.Module, examples: Arguments) -> onnx.ModelProto:
    aten = torch.ops.aten
    translations: dict[Any, Any] = {
        aten.adaptive_max_pool2d.default: _adaptive_max_pool,
        aten.adaptive_max_pool3d.default: _adaptive_max_pool,
        aten.scalar_tensor.default: _scalar,
    }
    options: dict[str, Any] = {"dynamo": True, "optimize": False, "verbose": False}
    program = torch.onnx.export(module, examples, custom_translation_table=translations, **options)
    assert program is not None
    return program.model_proto


def _adaptive_max_pool(x: Any, output_size: Sequence[int]) -> tuple[Any, Any]:
    """torch exports only windows that tile evenly. Shorter windows here repeat their last tap."""
    from onnxscript import opset18 as op  # It is slow to import, and files do not need it.

    def integers(values: Any) -> Any:
        return op.Constant(value=onnx.numpy_helper.from_array(np.array(values, np.int64)))

    shape = list(x.shape)
    first = len(shape) - len(output_size)
    for axis, count in reversed(list(enumerate(output_size, first))):
        edges = np.arange(count + 1)[:, None] * shape[axis]
        starts, ends = edges[:-1] // count, -(-edges[1:] // count)
        taps = np.minimum(starts + np.arange((ends - starts).max()), ends - 1)
        x = op.Gather(x, integers(taps), axis=axis)
    windows = integers(first + 1 + 2 * np.arange(len(output_size)))
    values = op.ReduceMax(x, windows, keepdims=0)
    # The cast stands in for the indices, and is refused if anything reads them.
    return values, op.Cast(values, to=onnx.TensorProto.INT64)


def _scalar(s: Any, dtype: Any = onnx.TensorProto.FLOAT, **placement: Any) -> Any:
    """torch would pass the numbers in a float64 module's code through float32."""
    from onnxscript import opset18 as op

    if isinstance(s, int | float):
        s = op.Constant(value=onnx.numpy_helper.from_array(np.array(s)))
    return op.Cast(s, to=onnx.TensorProto.FLOAT if dtype in (None, -1) else dtype)


def _hold_masks(model: onnx.ModelProto, examples: Arguments) -> list[str]:
    """Turn the masks among the model's inputs into constants, with a note for each."""
    notes = []
    for value, x in zip(model.graph.input, _given(examples)):
        if is_mask(x):
            array = (x.float() if x.dtype == torch.bfloat16 else x).numpy()
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
            notes.append(f"The mask {value.name!r} is held at the example's values.")
    return notes
