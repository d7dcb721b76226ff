"""torch modules, by way of ONNX, so that there is one importer."""

import dataclasses
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import onnx
import torch

from unrectify.formats import module_check
from unrectify.formats.module_arguments import (
    Arguments,
    as_arguments,
    input_keys,
    is_mask,
    key_of,
    mapped,
    tensors_in,
    value_names,
)
from unrectify.formats.module_check import Run, jittered
from unrectify.formats.module_copies import exportable_copy
from unrectify.formats.module_distributions import exportable_distributions
from unrectify.formats.onnx_import import survey
from unrectify.formats.onnx_import.lowering import lower
from unrectify.formats.quieting import quietly
from unrectify.graph.names import distinct
from unrectify.graph.network import Network
from unrectify.support.errors import ModelError, UnrectifyError, first_line

# While torch traces a module, it patches every module's class and sets flags for all threads.
_exporting = threading.RLock()


def lower_module(module: torch.nn.Module, example_input: Any) -> Network:
    if example_input is None:
        raise ModelError("A module needs an example input: unrectify.load(module, example_input).")
    # The exporter reports on matters of its own, such as torchvision being absent.
    with _exporting, _without_autocast(), quietly(), exportable_distributions():
        twin, outputs = exportable_copy(module)
        examples = as_arguments(twin, example_input)
        _try_example(twin, examples)
        examples, notes = _one_sample(twin, examples)
        runs = _runs_near(twin, examples)
        paths, model = outputs.paths, _exported(twin, examples)
        names = [value.name for value in model.graph.output]
        keys = dict(zip(names, map(key_of, paths)))
        notes += outputs.notes + _hold_masks(model, examples) + _drop_constants(model, keys)
        net = lower(model)
        notes += module_check.check_agreement(net, model, names, twin, runs)
    net = _named(net, input_keys(twin, examples), keys)
    columns = [name for name in getattr(example_input, "columns", ()) if isinstance(name, str)]
    if len(columns) == net.input_size:
        net = net.with_names(distinct(columns))
    return dataclasses.replace(net, notes=(*net.notes, *notes))


def _named(net: Network, inputs: list[str], keys: dict[str, str]) -> Network:
    """With the names that keys give. ``keys`` has those of the outputs, by the exporter's names."""
    by_node = {net.tensors[name]: key for name, key in keys.items() if name in net.tensors}
    ends = [net.tensors[port.name] for port in net.output_ports]
    aliases = {key: index for index, key in by_node.items() if key}
    return dataclasses.replace(net, tensors={**net.tensors, **aliases}).with_names(
        value_names(inputs, net.input_ports),
        value_names([by_node.get(index, "") for index in ends], net.output_ports),
    )


@contextmanager
def _without_autocast() -> Iterator[None]:
    """Leave the caller's autocast on every device, and its no_grad, for this thread only."""
    with torch.enable_grad(), ExitStack() as stack:
        for kind in filter(torch.is_autocast_enabled, torch._C._autocast_supported_devices()):
            torch.set_autocast_enabled(kind, False)
            stack.callback(torch.set_autocast_enabled, kind, True)
        yield


def _try_example(module: torch.nn.Module, examples: Arguments) -> None:
    try:
        Run(module, examples)
    except UnrectifyError:
        raise
    except Exception as error:  # The module's own code runs here, and may raise anything.
        raise ModelError(
            f"The module raises {type(error).__name__} on the example input: {first_line(error)}.",
            remedy="Give an example that it runs on, in evaluation mode and on the CPU.",
        ) from error


def _runs_near(module: torch.nn.Module, examples: Arguments) -> list[Run]:
    runs = []
    for draw in (torch.rand, torch.randn):
        with suppress(Exception):  # The module may well reject inputs that are out of its range.
            runs.append(Run(module, jittered(examples, draw)))
    return runs or [Run(module, examples)]


def _one_sample(module: torch.nn.Module, examples: Arguments) -> tuple[Arguments, list[str]]:
    """Cut an example batch down to one sample, if the first axis really is a batch."""
    first = tensors_in(examples)[0]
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
    options |= {"custom_translation_table": translations, "kwargs": examples.keywords}
    # Given no keyword arguments, the exporter takes a final dict for them.
    arguments = examples.positional if examples.keywords else (*examples.positional, {})
    try:
        program = torch.onnx.export(module, arguments, **options)
    except Exception as error:
        try:  # The obstacle may reach no output, as a MultivariateNormal's Cholesky factor.
            traced = torch.export.export(module, *examples)
            traced.graph.eliminate_dead_code()
            program = torch.onnx.export(traced, arguments, **options)
        except Exception:
            raise _export_failure(error) from error
    assert program is not None
    return program.model_proto


def _export_failure(error: BaseException) -> ModelError:
    """The exporter wraps the reason in errors of its own."""
    while error.__cause__ and isinstance(error, torch.onnx.OnnxExporterError):
        error = error.__cause__
    if type(error).__name__ == "GuardOnDataDependentSymNode":
        return ModelError(
            "The module cannot be exported, because its control flow or a shape in it depends on "
            "a tensor's values, as with if, assert, .item() or a mask as an index.",
            remedy="Write that step with tensor operations, such as torch.where or clamp.",
        )
    return ModelError(
        f"The module runs, but torch cannot export it to ONNX: {first_line(error)}.",
        remedy="Write that step in another way, or load the layers before it.",
    )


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
    for value, x in zip(model.graph.input, tensors_in(examples)):
        if is_mask(x):
            array = (x.float() if x.dtype == torch.bfloat16 else x).numpy()
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
            notes.append(f"The mask {value.name!r} is held at the example's values.")
    return notes


def _drop_constants(model: onnx.ModelProto, keys: dict[str, str]) -> list[str]:
    """Leave out the outputs that no input reaches, such as a policy's learned spread."""
    graph = model.graph
    inputs = {value.name for value in graph.input} - {weight.name for weight in graph.initializer}
    varying = survey.variables(graph.node, inputs)
    constant = [place for place, value in enumerate(graph.output) if value.name not in varying]
    if len(constant) == len(graph.output):
        remedy = "Compute them from the input with torch's operations, and not with NumPy's."
        raise ModelError("None of the module's outputs depends on its input.", remedy=remedy)
    notes = [
        f"The output {keys.get(graph.output[place].name) or place!r} is constant, and was left out."
        for place in constant
    ]
    for place in reversed(constant):
        del graph.output[place]
    return notes
