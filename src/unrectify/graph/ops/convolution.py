"""Convolution, plain and transposed, in one to three dimensions."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from unrectify.graph.ops.affine import Weighted
from unrectify.graph.ops.base import Shape
from unrectify.support.sizes import BATCH_VALUES, batch_length


@dataclass(frozen=True, eq=False)
class Conv(Weighted):
    """Acts on the trailing (channels, *space) axes, with weights laid out as in ONNX and torch.

    ``before`` and ``after`` pad the input with zeros or, if ``transposed``, crop the output.
    """

    strides: Shape
    dilations: Shape
    before: Shape
    after: Shape
    groups: int = 1
    transposed: bool = False

    @property
    def rank(self) -> int:
        return self.weight.ndim - 2

    @property
    def label(self) -> str:
        return "transposed conv" if self.transposed else "conv"

    @property
    def terms(self) -> int:
        channels = len(self.weight) // self.groups if self.transposed else self.weight.shape[1]
        return channels * math.prod(self.weight.shape[2:])

    def linear(self, *inputs: Tensor) -> Tensor:
        leading, image = inputs[0].shape[: -self.rank - 1], inputs[0].shape[-self.rank - 1 :]
        images = inputs[0].reshape(math.prod(leading), *image)
        unfolded = math.prod(image) * math.prod(self.weight.shape[2:]) // math.prod(self.strides)
        # torch unfolds a whole float64 batch at once. Halving it makes LeNet-5 a fifth faster.
        step = max(torch.get_num_threads(), batch_length(unfolded, BATCH_VALUES // 2))
        first = self._convolve(images[:step])
        if len(images) <= step:
            result = first
        elif images.requires_grad:
            result = torch.cat([first, *map(self._convolve, images[step:].split(step))])
        else:
            result = first.new_empty(len(images), *first.shape[1:])
            result[:step] = first
            for start in range(step, len(images), step):
                result[start : start + step] = self._convolve(images[start : start + step])
        return result.reshape(*leading, *result.shape[1:])

    def _convolve(self, images: Tensor) -> Tensor:
        sides = [side for pair in zip(self.before[::-1], self.after[::-1]) for side in pair]
        options = {"stride": self.strides, "dilation": self.dilations, "groups": self.groups}
        if self.transposed:
            spread = getattr(functional, f"conv_transpose{self.rank}d")
            return functional.pad(spread(images, self.weight, **options), [-side for side in sides])
        convolve = getattr(functional, f"conv{self.rank}d")
        if self.before == self.after:
            return convolve(images, self.weight, padding=self.before, **options)
        return convolve(functional.pad(images, sides), self.weight, **options)
