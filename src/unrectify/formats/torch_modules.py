"""torch modules, by way of ONNX, so that there is one importer."""

import copy
import dataclasses
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

import torch
from torch import Tensor

from unrectify.formats.onnx_import.lowering import lower
from unrectify.graph.network import Network
from unrectify.support.errors import ModelError, first_line


def lower_module(module: torch.nn.Module, example_input: Any) -> Network:
    if example_input is None:
        raise ModelError("A module needs an example input: unrectify.load(module, example_input).")
    twin = _copy_of(module).cpu().eval()
    examples = _as_arguments(twin, example_input)
    with _quietly():
        try:
            examples, notes = _one_sample(twin, examples)
            program = torch.onnx.export(twin, examples, dynamo=True, optimize=False, verbose=False)
        except Exception as error:  # The module's own code runs here, and may raise anything.
            raise ModelError(
                f"The module cannot be exported: {first_line(error.__cause__ or error)}. Check the "
                "example input's shape, and that the control flow does not depend on its values."
            ) from error
    assert program is not None
    net = lower(program.model_proto)
    return dataclasses.replace(net, notes=(*net.notes, *notes))


def _copy_of(module: torch.nn.Module) -> torch.nn.Module:
    """A deep copy. Computed weights, as weight norm leaves them, only copy once detached."""
    held = (value for part in module.modules() for value in vars(part).values())
    computed = {id(t): t.detach() for t in held if isinstance(t, Tensor) and not t.is_leaf}
    return copy.deepcopy(module, computed)


def _as_arguments(module: torch.nn.Module, example: Any) -> tuple[Tensor, ...]:
    is_several = isinstance(example, tuple | list) and all(hasattr(x, "shape") for x in example)
    weights = (*module.parameters(), *module.buffers())
    dtype = next((w.dtype for w in weights if w.is_floating_point()), None)
    tensors = [torch.as_tensor(x).detach().cpu() for x in (example if is_several else [example])]
    return tuple(x.to(dtype if x.is_floating_point() else None, copy=True) for x in tensors)


def _outputs(module: torch.nn.Module, arguments: tuple[Tensor, ...]) -> list[Any]:
    with torch.no_grad():
        return torch.utils._pytree.tree_leaves(module(*(x.clone() for x in arguments)))


def _one_sample(
    module: torch.nn.Module, examples: tuple[Tensor, ...]
) -> tuple[tuple[Tensor, ...], list[str]]:
    """Cut an example batch down to one sample, if the first axis really is a batch."""
    if any(x.ndim < 2 or len(x) != len(examples[0]) for x in examples) or len(examples[0]) == 1:
        return examples, []
    kept = "The example's first axis is no batch axis, so the whole example is one input."
    # An example of zeros would hide any mixing along the axis.
    noise = torch.Generator().manual_seed(0)
    probes = tuple(x + torch.rand(x.shape, generator=noise).to(x.dtype) for x in examples)
    try:
        alone = _outputs(module, tuple(x[:1] for x in probes))
    except (RuntimeError, ValueError, AssertionError, IndexError):
        return examples, [kept]
    for one, many in zip(alone, _outputs(module, probes)):
        if one is not None and not (
            one.ndim
            and one.shape == many[:1].shape
            and torch.allclose(one, many[:1], rtol=0, atol=1e-4 * float(many.abs().max()))
        ):
            return examples, [kept]
    return tuple(x[:1] for x in examples), []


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
