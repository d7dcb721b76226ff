"""Pooling and resizing. Each acts on one axis after another, so torch itself can be asked how."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.draft import Value
from unrectify.training.lowering.maxima import largest
from unrectify.training.lowering.site import Site, lowers
from unrectify.training.tape import tensors_in

_SMOOTH = ("linear1d", "bilinear2d", "bicubic2d", "trilinear3d")


def _matrices(site: Site, x: Value, settings: tuple[Any, ...]) -> Iterator[Tensor]:
    """For each axis of space, how much each output takes of each input.

    An image that is 1 on a single plane across the axis gives a column of that axis's matrix, times
    the row sums of the others. Those are read where they are largest, and divided out.
    """
    rank = next(int(letter) for letter in site.operation if letter.isdigit())
    space = x.shape[-rank:]

    def apply(images: Tensor) -> Tensor:
        return tensors_in(site.function(images[:, None], *settings))[0][:, 0]

    sums = apply(torch.ones(1, *space, dtype=torch.float64))[0]
    best = np.unravel_index(int(sums.argmax()), sums.shape)
    for axis, length in enumerate(space):
        planes = torch.eye(length, dtype=torch.float64).reshape(length, length, *[1] * (rank - 1))
        images = planes.movedim(1, axis + 1).expand(length, *space)
        along: Any = (slice(None), *best[:axis], slice(None), *best[axis + 1 :])
        yield apply(images)[along].T / (sums.max() if axis else 1)


def _taps(matrix: Tensor) -> Tensor:
    """For each row equally many columns, with those of its nonzero entries first."""
    return (matrix == 0).argsort(dim=1, stable=True)[:, : int((matrix != 0).sum(1).max())]


@lowers("avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
@lowers(*(f"upsample_{kind}" for kind in _SMOOTH))
def weighted_sums(site: Site, x: Value, *settings: Any) -> Value:
    matrices = list(_matrices(site, x, settings))
    for axis, matrix in enumerate(matrices, -len(matrices)):
        if not matrix.equal(torch.eye(matrix.shape[1], dtype=torch.float64)):
            taps = _taps(matrix).contiguous()
            x = site.node(ops.Resample(matrix.gather(1, taps), taps, axis), x)
    return x


@lowers("max_pool2d_with_indices", "max_pool3d_with_indices")
@lowers("adaptive_max_pool2d", "adaptive_max_pool3d")
def max_pool(site: Site, x: Value, *settings: Any) -> Value:
    matrices, windows = list(_matrices(site, x, settings)), x.positions()[None]
    for axis, matrix in enumerate(matrices, -len(matrices)):
        taps = _taps(matrix)
        taps = taps.where(matrix.gather(1, taps) != 0, taps[:, :1])  # A short window repeats one.
        windows = np.moveaxis(windows.take(taps.numpy(), axis), axis, 1)
        windows = windows.reshape(-1, *windows.shape[2:])
    return largest(site, x, windows)
