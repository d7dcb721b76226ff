"""torch modules, by way of ONNX, so that there is one importer."""

import copy
import dataclasses
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from unrectify.formats.onnx_import.lowering import lower
from unrectify.graph.network import Network
from unrectify.support.errors import ModelError, first_line

# Tensors, and settings such as None or a number, which stay as they are.
Arguments = tuple[Any, ...]
# How far, relative to an output's largest value, the module's own rounding may move it.
_ROUNDING = {torch.float16: 5e-2, torch.bfloat16: 2e-1}
_FLOAT_ROUNDING = 1e-3


def lower_module(module: torch.nn.Module, example_input: Any) -> Network:
    if example_input is None:
        raise ModelError("A module needs an example input: unrectify.load(module, example_input).")
    with _quietly():
        try:
            twin = _copy_of(module).cpu().eval()
            examples, notes = _one_sample(twin, _as_arguments(twin, example_input))
            probes = _jittered(examples)
            expected = _outputs(twin, probes)
            model = _exported(twin, examples)
        except Exception as error:  # The module's own code runs here, and may raise anything.
            raise ModelError(
                f"The module cannot be exported: {first_line(error.__cause__ or error)}. Check the "
                "example input's shape, and that the control flow does not depend on its values."
            ) from error
    notes += _hold_masks(model, examples)
    net = lower(model)
    _check_agreement(net, twin, probes, expected)
    return dataclasses.replace(net, notes=(*net.notes, *notes))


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
        x = torch.as_tensor(value).detach().cpu()
        return x.to(dtype if x.is_floating_point() else None, copy=True).contiguous()

    if not is_several:
        return (converted(example),)
    return tuple(converted(x) if hasattr(x, "shape") else x for x in example)


def _is_mask(x: Tensor) -> bool:
    """Such an argument cannot vary continuously, so it is no input of the network."""
    return x.dtype == torch.bool or bool(x.isinf().any())


def _given(arguments: Arguments) -> list[Tensor]:
    return [x for x in arguments if isinstance(x, Tensor)]


def _mapped(function: Callable[[Tensor], Tensor], arguments: Arguments) -> Arguments:
    return tuple(function(x) if isinstance(x, Tensor) else x for x in arguments)


def _jittered(examples: Arguments) -> Arguments:
    """An example of zeros would hide most of what a module does."""
    noise = torch.Generator().manual_seed(0)

    def moved(x: Tensor) -> Tensor:
        varies = x.is_floating_point() and not _is_mask(x)
        return x + torch.rand(x.shape, generator=noise).to(x.dtype) if varies else x

    return _mapped(moved, examples)


def _outputs(module: torch.nn.Module, arguments: Arguments) -> list[Tensor]:
    with torch.no_grad():
        result = module(*_mapped(torch.clone, arguments))
    return [y for y in torch.utils._pytree.tree_leaves(result) if isinstance(y, Tensor)]


def _is_close(ours: Tensor, theirs: Tensor) -> bool:
    defined = theirs.isfinite()
    if ours.shape != theirs.shape or not defined.any():
        return ours.shape == theirs.shape
    allowed = _ROUNDING.get(theirs.dtype, _FLOAT_ROUNDING) * theirs[defined].double().abs().max()
    return bool((ours.double() - theirs.double())[defined].abs().max() <= allowed + 1e-12)


def _one_sample(module: torch.nn.Module, examples: Arguments) -> tuple[Arguments, list[str]]:
    """Cut an example batch down to one sample, if the first axis really is a batch."""
    first = _given(examples)[0]
    if first.ndim < 2 or len(first) == 1:
        return examples, []

    def cut(arguments: Arguments) -> Arguments:
        return _mapped(lambda x: x[:1] if x.shape[:1] == first.shape[:1] else x, arguments)

    probes = _jittered(examples)
    with suppress(RuntimeError, ValueError, AssertionError, IndexError):
        pairs = zip(_outputs(module, cut(probes)), _outputs(module, probes), strict=True)
        if all(many.shape[:1] == first.shape[:1] and _is_close(y, many[:1]) for y, many in pairs):
            return cut(examples), []
    return examples, [
        "The example's first axis is no batch axis, so the whole example is one input."
    ]


def _exported(module: torch.nn.Module, examples: Arguments) -> onnx.ModelProto:
    aten = torch.ops.aten
    translations: dict[Any, Any] = {
        aten.adaptive_max_pool2d.default: _adaptive_max_pool,
        aten.adaptive_max_pool3d.default: _adaptive_max_pool,
        aten.scalar_tensor.default: _scalar,
    }
    program = torch.onnx.export(
        module,
        examples,
        dynamo=True,
        optimize=False,
        verbose=False,
        custom_translation_table=translations,
    )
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
        if _is_mask(x):
            array = (x.float() if x.dtype == torch.bfloat16 else x).numpy()
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
            notes.append(f"The mask {value.name!r} is held at the example's values.")
    return notes


def _check_agreement(
    net: Network, module: torch.nn.Module, probes: Arguments, expected: list[Tensor]
) -> None:
    """The exporter drops some arguments without a word, such as a pool's divisor_override."""
    if net.notes:  # A label tail was cut off, so the module's outputs are not the network's.
        return
    row = torch.cat([x.double().flatten() for x in _given(probes) if not _is_mask(x)])

    def agrees(outputs: list[Tensor]) -> bool:
        sizes = [y.numel() for y in outputs]
        if (len(row), sum(sizes)) != (net.input_size, net.output_size):
            return False
        ours = net.forward(row[None])[0].split(sizes)
        return all(_is_close(mine, y.flatten()) for mine, y in zip(ours, outputs))

    if agrees(expected):
        return
    with suppress(RuntimeError, TypeError):  # The module's own rounding may be what differs.
        wide = _mapped(lambda x: x.double() if x.is_floating_point() else x, probes)
        if agrees(_outputs(module.double(), wide)):
            return
    raise ModelError(
        "torch's ONNX export of the module computes another function than the module does. It "
        "ignores some arguments, such as divisor_override. Load the module's parts one by one to "
        "find the layer, and write that in another way."
    )


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter reports on matters of its own, such as torchvision being absent."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
