"""Running a user's module without leaving a mark on it, and comparing it with its trace."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from unrectify.graph.network import Network
from unrectify.support.errors import ModelError
from unrectify.training.tape import own_tensors, tensors_in


def fingerprint(module: nn.Module) -> list[Any]:
    """All that a recording takes for granted."""
    marks: list[Any] = []
    for layer in module.modules():
        marks += layer, type(layer), *layer._forward_hooks, *layer._forward_pre_hooks
        marks += [(name, t.dtype, t.device, t.shape) for name, t in own_tensors(layer)]
        settings = (item for item in vars(layer).items() if _is_setting(item[1]))
        marks += [item for item in settings if item[0] != "training"]
    return marks


def _is_setting(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_setting, value))
    return isinstance(value, Real | str | None) or inspect.isroutine(value)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Afterwards each layer has its mode again, and any attribute that a call has replaced."""
    tables = [vars(layer) for layer in module.modules()]
    tables += [
        t[key] for t in tables for key in ("_parameters", "_buffers") if type(t.get(key)) is dict
    ]
    earlier = [dict(table) for table in tables]
    modes = [(layer, layer.training) for layer in module.modules()]
    try:
        for layer, _ in modes:
            layer.training = False
        yield
    finally:
        for table, entries in zip(tables, earlier):
            table.clear()
            table.update(entries)
        for layer, mode in modes:  # A scripted layer keeps it elsewhere.
            layer.training = mode


def outputs_of(module: nn.Module, inputs: list[Tensor]) -> list[Tensor]:
    """Any labels among them are left out."""
    return [y for y in tensors_in(module(*inputs)) if y.is_floating_point()]


def _agree(ours: Tensor, theirs: Tensor) -> bool:
    """The tolerance is wide, since a GPU may multiply in fewer bits and outputs may cancel."""
    limits, is_finite = torch.finfo(ours.dtype), ours.isfinite() & theirs.isfinite()
    ours, theirs = ours.where(is_finite, 0), theirs.where(is_finite, 0)
    allowed = limits.eps ** (1 / 3) * float(theirs.abs().max()) + limits.tiny
    return float((ours - theirs).abs().max()) <= allowed


def check_agreement(module: nn.Module, examples: list[Tensor], net: Network | None) -> None:
    """Compare at two other inputs, alone and, if the module takes that, as one batch.

    There is no ``net`` if the module's weights have already left what its trace has pinned.
    """
    random = torch.Generator().manual_seed(0)
    probes = [
        [x + noise(x.shape, generator=random).to(x) for x in examples]
        for noise in (torch.rand, torch.randn)
    ]

    def rows(inputs: list[Tensor], count: int) -> Tensor:
        with evaluating(module):
            outputs = outputs_of(module, [x.clone() for x in inputs])
        return torch.cat([y.reshape(count, -1) for y in outputs], 1)

    alone = torch.cat([rows(probe, 1) for probe in probes])
    flat = torch.stack([torch.cat([x.flatten() for x in probe]) for probe in probes])
    if net is None or not _agree(net.forward(flat), alone):
        raise ModelError(
            "The module computes another function than its trace does.",
            remedy="Check that it keeps no state between calls, and computes only with torch.",
        )
    together = alone
    if all(port.is_batched for port in (*net.input_ports, *net.output_ports)):
        with suppress(Exception):  # It may be written for one sample only.
            together = rows([torch.cat(parts) for parts in zip(*probes)], len(probes))
    if together.shape == alone.shape and not _agree(together, alone):
        raise ModelError(
            "In evaluation mode, one sample's output depends on the rest of the batch.",
            remedy="Give each batch norm running statistics, and take no mean over the batch.",
        )
