"""The ``.nnet`` text format: a dense ReLU network with a header of input ranges."""

import dataclasses
import re
from itertools import pairwise
from pathlib import Path

import numpy as np

from unrectify.formats.compressed import read_text
from unrectify.formats.refusals import refusing
from unrectify.graph.builder import Builder
from unrectify.graph.network import Network
from unrectify.graph.ops import Piecewise
from unrectify.support.errors import ModelError
from unrectify.support.spelling import either, option

_HEADER_LINES = 7


def read_nnet(path: Path, normalize: bool) -> Network:
    failures = ValueError, OverflowError
    remedy = "Download or export it again, as UTF-8 text."
    with refusing(failures, ModelError, f"{path} is not a readable .nnet file", remedy):
        lines = re.split("[\r\n]", read_text(path, ModelError))
        rows = [line.partition("//")[0].replace(",", " ").split() for line in lines]
        numbers = [np.array(row, dtype=np.float64) for row in rows if row]
        if len(numbers) <= _HEADER_LINES:
            raise ValueError("it ends before its weights")
        sizes = [int(size) for size in numbers[1][: int(numbers[0][0]) + 1]]
        lowest, highest, means, ranges = numbers[3:_HEADER_LINES]
        values = np.concatenate(numbers[_HEADER_LINES:])
    expected = sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))
    if len(values) != expected or min(sizes, default=0) < 1:
        raise ModelError(
            f"{path} holds {len(values):,} weights, but its layer sizes call for {expected:,}. "
            "Download or export it again."
        )
    if not np.isfinite(values).all():
        raise ModelError(f"{path} has weights that are not finite. Export a network without them.")
    has_units = len(means) == len(ranges) == sizes[0] + 1 and ranges.all()
    if normalize and not (has_units and len(lowest) == len(highest) == sizes[0]):
        remedy = f"Load it without {option('normalize')}."
        raise ModelError(f"The header of {path} has no usable ranges.", remedy=remedy)

    builder = Builder(sizes[0])
    x = builder.input
    if normalize:
        ends = np.stack([lowest, highest])
        x = builder.node(Piecewise.through(ends, ends, name="clip"), x)
        x = builder.scale(x, 1 / ranges[:-1], -means[:-1] / ranges[:-1])
    for layer, (inputs, outputs) in enumerate(pairwise(sizes), 1):
        weight, bias, values = np.split(values, [inputs * outputs, (inputs + 1) * outputs])
        x = builder.dense(x, weight.reshape(outputs, inputs), bias, name=f"dense{layer}")
        if layer < len(sizes) - 1:
            x = builder.relu(x, name=f"relu{layer}")
    net = builder.build(builder.scale(x, ranges[-1], means[-1]) if normalize else x)
    if normalize:
        note = "Inputs and outputs are in the raw units of the file's header."
        return dataclasses.replace(net, notes=(note,), in_raw_units=True)
    if not has_units or not (means.any() or (ranges != 1).any()):
        return net
    note = (
        "Inputs and outputs are in the normalised units that .vnnlib files use. For the header's "
        f"raw units, load with {either('normalize=True', '--normalize')}."
    )
    return dataclasses.replace(net, notes=(note,))
