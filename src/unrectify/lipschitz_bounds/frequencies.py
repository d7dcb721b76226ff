"""A convolution as one small matrix for each frequency of a torus."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.ops import Shape
from unrectify.numerics.rounding import gamma


def torus_for(conv: ops.Conv, image: Shape, output: Shape) -> Shape:
    """The least torus, in output positions, on which the zero-padded convolution does not wrap."""
    axes = zip(image[-conv.rank :], output[-conv.rank :], conv.strides, conv.before, conv.after)
    return tuple(max(m, -(-(n + max(a, b, 0)) // s)) for n, m, s, a, b in axes)


def frequencies(torus: Sequence[int]) -> Tensor:
    """The frequencies of a torus in turns, without most of those that mirror another."""
    axes = [torch.arange(length, dtype=torch.float64) / length for length in torus]
    axes[-1] = axes[-1][: torus[-1] // 2 + 1]
    return torch.cartesian_prod(*axes).reshape(-1, len(torus))


def symbols(conv: ops.Conv, turns: Tensor) -> Tensor:
    """The convolution at each frequency, as (frequencies, groups, outputs, inputs × phases).

    A stride splits the input into phases, which count as further channels.
    """
    places = torch.tensor(list(itertools.product(*map(range, conv.weight.shape[2:]))))
    offsets = places * torch.tensor(conv.dilations) - torch.tensor(conv.before)
    strides, phases = torch.tensor(conv.strides), math.prod(conv.strides)
    radix = torch.tensor([math.prod(conv.strides[axis + 1 :]) for axis in range(conv.rank)])
    phase = (offsets % strides * radix).sum(1)
    angles = math.tau * (turns @ (offsets // strides).double().T).frac()
    weight = conv.weight.flatten(2).flatten(0, 1).T
    result = torch.empty(len(turns), weight.shape[1], phases, 2, dtype=torch.float64)
    for number in range(phases):
        taps = phase == number
        result[:, :, number, 0] = angles[:, taps].cos() @ weight[taps]
        result[:, :, number, 1] = angles[:, taps].sin() @ weight[taps]
    shape = len(turns), conv.groups, len(conv.weight) // conv.groups, conv.weight.shape[1] * phases
    return torch.view_as_complex(result).reshape(shape)


def symbol_error(conv: ops.Conv) -> float:
    """Bounds the error of a symbol's entry, relative to the sum of its taps' magnitudes."""
    taps = conv.weight.shape[2:]
    reach = sum(k * d + abs(b) for k, d, b in zip(taps, conv.dilations, conv.before))
    # An angle sums up to `reach` turns, and one turn is 2π < 8 radians. The frequency is rounded,
    # and so is that sum. One turn more covers the sine and the cosine themselves.
    return gamma(math.prod(taps) + 2 * 8 * (reach + 1))
