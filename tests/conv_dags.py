"""Seeded random DAGs of convolutions, with every operation that patches must pass."""

import numpy as np
import torch

from unrectify.graph import ops
from unrectify.graph.builder import Builder
from unrectify.graph.draft import derive


def tensor(values):
    return torch.tensor(np.asarray(values), dtype=torch.float64)


def convolve(builder, x, random, outputs=4, groups=1, side=None, **options):
    """``options`` are the fields of the operation. Each is one number for all axes, or a tuple."""
    rank, channels = x.ndim - 1, x.shape[0]
    sides = random.integers(1, 4, rank) if side is None else [side] * rank
    fields = {"strides": 1, "dilations": 1, "before": 1, "after": 1} | options
    transposed = fields.pop("transposed", False)
    fields = {key: tuple(np.broadcast_to(value, rank).tolist()) for key, value in fields.items()}
    shape = (channels, outputs // groups) if transposed else (outputs, channels // groups)
    weight = random.normal(size=(*shape, *sides)) / np.sqrt(channels // groups * np.prod(sides))
    bias = tensor(random.normal(0, 0.3, (outputs, *[1] * rank)))
    conv = ops.Conv(tensor(weight), **fields, groups=groups, transposed=transposed, bias=bias)
    return builder.node(conv, x)


def windows(x, side, stride):
    """The positions of each window of an image, with the taps first."""
    axes = tuple(range(1, x.ndim))
    padded = np.pad(x.positions(), [(0, 0)] + [(1, side - 1)] * len(axes), "edge")
    views = np.lib.stride_tricks.sliding_window_view(padded, (side,) * len(axes), axes)
    views = views[:, *[slice(None, None, stride)] * len(axes)]
    return np.moveaxis(views.reshape(*views.shape[: x.ndim], -1), -1, 0)


def strided(builder, x, random):
    strides, after = random.integers(1, 4, x.ndim - 1), random.integers(1, 3, x.ndim - 1)
    return convolve(builder, x, random, strides=strides, after=after)


def dilated(builder, x, random):
    return convolve(
        builder, x, random, dilations=2, before=2, after=2, strides=random.integers(1, 3)
    )


def grouped(builder, x, random):
    return convolve(builder, x, random, groups=random.choice([2, 4]))


def transposed(builder, x, random):
    options = {"strides": 2 if x.size < 200 else 1, "dilations": random.integers(1, 3), "after": 0}
    return convolve(builder, x, random, 4, random.choice([1, 2]), 2, transposed=True, **options)


def max_pooled(builder, x, random):
    return builder.maximum(x, windows(x, random.integers(2, 4), 2), int(random.choice([1, -1])))


def average_pooled(builder, x, random):
    for axis in range(1 - x.ndim, 0):
        index = (np.arange(0, x.shape[axis], 2)[:, None] + [-1, 0, 1]).clip(0, x.shape[axis] - 1)
        weight = tensor(random.uniform(0.1, 0.6, index.shape))
        x = builder.node(ops.Resample(weight, torch.tensor(index), axis), x)
    return x


def skipped(builder, x, random):
    inner = builder.relu(convolve(builder, x, random, side=3))
    return builder.add(x, convolve(builder, inner, random, side=3))


def concatenated(builder, x, random):
    branch = builder.relu(convolve(builder, x, random, outputs=random.integers(1, 4), side=3))
    return convolve(builder, builder.concat([branch, x], 0), random)


def laid_side_by_side(builder, x, random):
    return builder.concat([x, builder.relu(builder.scale(x, -1.0, 0.1))], -1)


def channels_last(builder, x, random):
    x = builder.transpose(x, [*range(1, x.ndim), 0])
    x = builder.relu(builder.scale(x, random.normal(size=4), random.normal(0, 0.3, 4)))
    x = builder.dense(x, random.normal(0, 0.5, (4, 4)))
    return builder.transpose(x, [x.ndim - 1, *range(x.ndim - 1)])


def shuffled_and_padded(builder, x, random):
    halves = builder.transpose(builder.reshape(x, (2, 2, x.size // 4)), (1, 0, 2))
    x, sides = builder.reshape(halves, x.shape), [(0, 0)] + [(1, 0)] * (x.ndim - 1)
    return builder.gather(x, np.pad(x.positions(), sides, constant_values=-1), fill=0.2)


def scrambled(builder, x, random):
    return builder.gather(x, random.permutation(x.size).reshape(x.shape))


def mixed_along_a_row(builder, x, random):
    return builder.dense(x, random.normal(0, x.shape[-1] ** -0.5, (x.shape[-1], x.shape[-1])))


def maxout(builder, x, random):
    wide = convolve(builder, x, random, outputs=8)
    return builder.maximum(wide, wide.positions().reshape(2, 4, *wide.shape[1:]))


# Each step maps an image of four channels to another.
LOCAL = [strided, dilated, grouped, transposed, max_pooled, average_pooled, skipped, concatenated]
LOCAL += [laid_side_by_side, channels_last, shuffled_and_padded, maxout]
STEPS = [*LOCAL, scrambled, mixed_along_a_row]


def activated(builder, x, random):
    if random.random() < 0.6:
        return builder.relu(x)
    return builder.piecewise(x, [(-0.2, -0.2), (0.4, 0.4)], left=0.1, right=0.0)


def conv_dag(seed, steps=None, space=None):
    """A network of two inputs. Without ``steps``, each of ``STEPS`` comes first for some seed."""
    random, builder = np.random.default_rng(seed), Builder(2)
    space = space or [(9,), (5, 4), (4, 5), (3, 2, 3), (6, 3)][seed % 5]
    size = 2 * int(np.prod(space))
    image = builder.dense(
        builder.input, random.normal(0, 0.15, (size, 2)), random.normal(size=size)
    )
    x = builder.relu(convolve(builder, builder.reshape(image, (2, *space)), random, side=3))
    for step in steps or [STEPS[seed % len(STEPS)], *random.choice(STEPS, 2)]:
        x = activated(builder, step(builder, x, random), random)
    return builder.build(builder.dense(builder.flatten(x), random.normal(size=(3, x.size))))


def densified(net):
    """The same network with a matrix for each convolution, so that no patch ever forms."""
    builder = Builder(net.nodes[0].shape)

    def rewrite(node, inputs):
        if not isinstance(node.op, ops.Conv):
            return None
        (x,) = inputs
        basis = torch.eye(x.size, dtype=torch.float64).reshape(-1, *x.shape)
        matrix, bias = node.op.linear(basis).flatten(1).T, node.op.bias.expand(node.shape).flatten()
        return builder.reshape(builder.dense(builder.flatten(x), matrix, bias), node.shape)

    return derive(net, rewrite=rewrite, draft=builder)
