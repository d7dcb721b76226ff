"""The paper's modules and examples, made with the builder."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unrectify.graph.builder import Builder
from unrectify.graph.draft import Value
from unrectify.graph.network import Network
from unrectify.support.errors import ModelError

Layer = tuple[Any, Any]  # A weight and a bias.
_LENET_SHAPES = ((6, 1, 5, 5), (16, 6, 5, 5), (120, 400), (84, 120), (10, 84))


def dense_layers(builder: Builder, x: Value, layers: Sequence[Layer]) -> Value:
    """Dense layers with ReLUs between them."""
    for number, (weight, bias) in enumerate(layers, 1):
        x = builder.dense(x, weight, bias, f"dense{number}")
        x = builder.relu(x, f"relu{number}") if number < len(layers) else x
    return x


def maxlu(inputs: int = 2) -> Network:
    """The max of zero and so many ``inputs``, as one operation."""
    builder = Builder(inputs)
    return builder.build(builder.max_pool(builder.input, inputs, rectify=True, name="maxlu"))


def _builder_for(nets: Sequence[Network]) -> Builder:
    if not nets:
        raise ModelError("A module needs at least one network.")
    return Builder(nets[0].input_shape)


def series(*nets: Network) -> Network:
    """Each of ``nets`` reads the output of the one before."""
    builder = _builder_for(nets)
    x = builder.input
    for number, net in enumerate(nets, 1):
        x = builder.series(x, net, f"stage{number}")
    return builder.build(x)


def _channels(builder: Builder, nets: Sequence[Network]) -> list[Value]:
    return [builder.series(builder.input, net, f"channel{i}") for i, net in enumerate(nets, 1)]


def parallel(*nets: Network) -> Network:
    """All ``nets`` read the same input, and their outputs are laid end to end."""
    builder = _builder_for(nets)
    return builder.build(*_channels(builder, nets))


def fusion(*nets: Network, weight: Any = None) -> Network:
    """The matrix ``weight`` times the outputs of the parallel ``nets``, or else their sum."""
    builder = _builder_for(nets)
    outputs = [builder.flatten(y) for y in _channels(builder, nets)]
    if weight is None:
        return builder.build(builder.add(*outputs))
    return builder.build(builder.dense(builder.concat(outputs), weight, name="fusion"))


def fusion_stack(layers: Sequence[tuple[Layer, Layer]]) -> Network:
    """Fusion modules in series. ``layers`` has the (weight, bias) of each one's two branches."""
    builder = Builder(np.shape(layers[0][0][0])[1])
    x = builder.input
    for number, pair in enumerate(layers, 1):
        sides = [
            builder.relu(builder.dense(x, *layer, name=f"{side}{number}.dense"), f"{side}{number}")
            for side, layer in zip(("top", "bottom"), pair)
        ]
        x = builder.add(*sides, name=f"fusion{number}")
    return builder.build(x)


def _branch(w1: Any, w2: Any, b1: Any, b2: Any) -> tuple[Builder, Value]:
    builder = Builder(np.shape(w1)[-1])
    hidden = builder.relu(builder.dense(builder.input, w1, b1, "inner"), "inner.relu")
    return builder, builder.dense(hidden, w2, b2, "outer")


def resnet_block(w1: Any, w2: Any, b1: Any = None, b2: Any = None, rectify: bool = True) -> Network:
    """``relu(x - (w2 relu(w1 x + b1) + b2))``. Without ``rectify`` there is no outer ReLU."""
    builder, branch = _branch(w1, w2, b1, b2)
    total = builder.add(builder.input, builder.scale(branch, -1.0))
    return builder.build(builder.relu(total) if rectify else total)


def densenet_block(w1: Any, w2: Any, b1: Any = None, b2: Any = None) -> Network:
    """The ReLU of x and ``w2 relu(w1 x + b1) + b2``, concatenated."""
    builder, branch = _branch(w1, w2, b1, b2)
    return builder.build(builder.relu(builder.concat([builder.input, branch])))


def self_attention(query: Any, key: Any, value: Any, tokens: int, scale: float = 1.0) -> Network:
    """Attention over ``tokens`` rows. ``query``, ``key`` and ``value`` are the weight matrices.

    The scores are ``scale * q·k``.
    """
    builder = Builder((tokens, np.shape(query)[-1]))
    weights = {"query": query, "key": key, "value": value}
    q, k, v = (builder.dense(builder.input, w, name=name) for name, w in weights.items())
    scores = builder.scale(builder.matmul(q, builder.transpose(k, (1, 0))), scale)
    return builder.build(builder.matmul(builder.transform(scores, "softmax"), v))


def lenet5(layers: Sequence[Layer] | None = None, seed: int = 0) -> Network:
    """LeNet-5 with MaxLU, for 28 × 28 images. Without five ``layers``, ``seed`` draws them."""
    if layers is None:
        random = np.random.default_rng(seed)
        weights = (random.normal(0, np.prod(s[1:]) ** -0.5, s) for s in _LENET_SHAPES)
        layers = [(weight, random.normal(0, 0.1, len(weight))) for weight in weights]
    builder = Builder((1, 28, 28))
    x = builder.input
    for number, padding in ((1, 2), (2, 0)):
        weight, bias = layers[number - 1]
        x = builder.conv(x, weight, bias, padding=padding, name=f"conv{number}")
        x = builder.max_pool(x, (2, 2), rectify=True, name=f"maxlu{number}")
    return builder.build(dense_layers(builder, builder.flatten(x), layers[2:]))


def _relu_layers(*layers: Layer) -> Network:
    builder = Builder(2)
    x = dense_layers(builder, builder.input, layers)
    return builder.build(builder.relu(x, f"relu{len(layers)}"))


def example1() -> Network:
    """Two ReLU layers with 10 regions and 7 affine maps."""
    return _relu_layers(([[1, 1], [-1, 1]], None), ([[1, 0.3], [-0.3, 1]], [-4, -3]))


def example2(bias: Sequence[float] = (0, 0)) -> Network:
    """The fusion of relu(x, y) and relu((x + y, y - x) + ``bias``)."""
    return fusion(_relu_layers((np.eye(2), None)), _relu_layers(([[1, 1], [-1, 1]], bias)))
