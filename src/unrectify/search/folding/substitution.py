"""Proven bounds on rows, by backward substitution through the layers before them (CROWN)."""

from typing import NamedTuple

import torch
from torch import Tensor

from unrectify.graph.ops.product import Range, magnitude
from unrectify.numerics.rounding import TINY, gamma
from unrectify.search.folding.outlines import outlines
from unrectify.search.system import Layer, Rows

# From so many weights on, it pays to leave out the units that no row reads.
_WORTH_THINNING = 1 << 16


class _Relaxed(NamedTuple):
    """A layer whose outputs are the variables from ``start`` on.

    Each lies below ``slopes[0] * z + offsets[0, :, 0]`` and above the same with index 1. The last
    column of ``offsets`` and of ``errors`` has the magnitudes whose rounding is yet to be counted.
    """

    start: int
    rows: Rows
    slopes: Tensor
    offsets: Tensor
    errors: Tensor


class Substitution:
    """The layers of a system so far. ``magnitudes`` bounds each variable."""

    def __init__(self, dimension: int) -> None:
        self.dimension = dimension
        self.magnitudes = torch.ones(dimension, dtype=torch.float64)
        self._layers: list[_Relaxed] = []

    def add(self, layer: Layer) -> None:
        rows, (lower, upper) = layer.rows, (layer.rows.lower, layer.rows.upper)
        if layer.curve is None:
            chord, reach = upper / (upper - lower), upper
            height = torch.maximum(-chord * lower, upper - chord * upper) + gamma(2) * upper
            slopes = torch.stack([chord, (upper > -lower).double()])
            offsets = torch.stack([height, torch.zeros_like(height)])
        else:
            above, below = outlines(layer.curve, lower, upper)
            slopes = torch.stack([above.slope(), -below.slope()])
            offsets = torch.stack([above.support(1, slopes[0]), -below.support(1, -slopes[1])])
            reach = magnitude(layer.curve.value_range(lower, upper))
        sizes = self._sizes(rows.weight, rows.first, rows.bias) + magnitude((lower, upper))
        offsets = torch.stack([offsets, torch.stack([offsets[0].abs(), -offsets[1].abs()])], 2)
        errors = torch.stack([rows.error, sizes + rows.error], 1)
        self._layers.append(_Relaxed(len(self.magnitudes), rows, slopes, offsets, errors))
        self.magnitudes = torch.cat([self.magnitudes, reach])

    def bounds(self, weight: Tensor, bias: Tensor, error: Tensor) -> Range:
        """Bounds on values within ``error`` of ``weight @ variables + bias``."""
        forms = torch.cat([weight, -weight])
        # The first column is the constant of each form. The second sums the sizes of all terms.
        sums = torch.stack([error, self._sizes(weight, 0, bias) + error], 1).repeat(2, 1)
        sums[:, 0] += torch.cat([bias, -bias])
        for layer in reversed(self._layers):
            _substitute(layer, forms, sums)
        highest = sums[:, 0] + forms[:, : self.dimension].abs().sum(1)
        highest += gamma(len(self.magnitudes) + 6 * len(self._layers) + 4) * sums[:, 1]
        highest += TINY * (1 + self.magnitudes.sum())
        return -highest[len(bias) :], highest[: len(bias)]

    def _sizes(self, weight: Tensor, first: int, bias: Tensor) -> Tensor:
        return bias.abs().addmv(weight.abs(), self.magnitudes[first : first + weight.shape[1]])


def _substitute(layer: _Relaxed, forms: Tensor, sums: Tensor) -> None:
    """Replace the layer's outputs in the forms by bounds in the variables before it."""
    rows, (_, _, slopes, offsets, errors) = layer.rows, layer
    weight, bias, gains = rows.weight, rows.bias, forms[:, layer.start :][:, : len(rows.bias)]
    targets = forms[:, rows.first :][:, : weight.shape[1]]
    is_thinned = False
    if weight.numel() > _WORTH_THINNING:
        read = gains.abs().sum(0).nonzero()[:, 0]
        if is_thinned := len(read) < len(bias) * 0.75:
            gains, slopes, offsets = gains[:, read], slopes[:, read], offsets[:, read]
            weight, bias, errors = weight[read], bias[read], errors[read]
    rising, falling = gains.clamp(min=0), gains.clamp(max=0)
    multipliers = (rising * slopes[0]).addcmul_(falling, slopes[1])
    sums.addmm_(rising, offsets[0]).addmm_(falling, offsets[1])
    sums.addmm_(multipliers.abs(), errors)[:, 0].addmv_(multipliers, bias)
    if is_thinned and len(columns := weight.abs().sum(0).nonzero()[:, 0]) < weight.shape[1] / 2:
        targets.scatter_add_(1, columns.expand(len(forms), -1), multipliers @ weight[:, columns])
    else:
        targets.addmm_(multipliers, weight)
