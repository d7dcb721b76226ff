"""Activations that are 1-Lipschitz in ℓ2, in their usual spellings, for inputs of shape (1, 8)."""

import numpy as np
from traced_onnx import traced

WIDTH = 8
FIRST, SECOND = [0, 1, 2, 3], [4, 5, 6, 7]
ANGLES = np.float32([[1e-4, np.pi / 2, 3.1415, -2.0]])


def halves(x):
    return x.Gather(FIRST, axis=1), x.Gather(SECOND, axis=1)


def joined(*parts):
    return parts[0].Concat(*parts[1:], axis=1)


def max_min(x):
    a, b = halves(x)
    return joined(a.Max(b), a.Min(b))


def interleaved(x):
    a, b = x.Slice([0], [8], [1], [2]), x.Slice([1], [8], [1], [2])
    return a.Min(b).Unsqueeze([2]).Concat(b.Max(a).Unsqueeze([2]), axis=2).Reshape([1, 8])


def reduced(x):
    pairs = x.Reshape([1, 4, 2])
    return joined(pairs.ReduceMax([2], keepdims=0), x.Reshape([1, 4, 2]).ReduceMin([2], keepdims=0))


def stacked(x):
    pairs = joined(*(half.Unsqueeze([1]) for half in halves(x)))
    return joined(pairs.ReduceMax([1]), pairs.ReduceMin([1])).Reshape([1, 8])


def negated(x):
    a, b = halves(x)
    return joined(a.Max(b), -(-a).Max(-b))


def by_where(x):
    a, b = halves(x)
    return joined(a.Greater(b).Where(a, b), b.Less(a).Where(b, a))


def by_abs(x):
    a, b = halves(x)
    middle, reach = (a + b) / 2, (a - b).Abs() / 2
    return joined(middle + reach, middle - reach)


def by_scatter(x):
    a, b = halves(x)
    places = [x.record("Reshape", side, [1, 4]) for side in (FIRST, SECOND)]
    larger = x.ScatterElements(places[0], a.Max(b), axis=1)
    return larger.ScatterElements(places[1], a.Min(b), axis=1)


def reflection(x, error=0.0):
    """A Householder activation as it is published, with masks. An ``error`` makes it jump."""
    a, b = halves(x)
    selector = a * np.sin(ANGLES / 2) - b * np.cos(ANGLES / 2)
    turned = ANGLES + np.float32(error)
    mirrored = a * np.cos(turned) + b * np.sin(turned), a * np.sin(turned) - b * np.cos(turned)
    masks = [test(0).Cast(to=1) for test in (selector.LessOrEqual, selector.Greater)]
    return joined(*(kept * masks[0] + other * masks[1] for kept, other in zip((a, b), mirrored)))


def reflection_by_where(x):
    a, b = halves(x)
    s = 0.6 * a - 0.8 * b
    return joined(s.LessOrEqual(0).Where(a, a - 1.2 * s), s.LessOrEqual(0).Where(b, b + 1.6 * s))


def torch_pool(x, order):
    """As torch spells ``lp_pool1d``."""
    mean = x.Reshape([1, 2, 4]).Pow(order).AveragePool(kernel_shape=[2], strides=[2])
    return (mean.Sign() * mean.Abs().Relu() * 2).Pow(1 / order).Reshape([1, 4])


def modulus(x):
    a, b = halves(x)
    return (a * a + b * b + 1e-6).Sqrt()


# These only permute, so they are 1-Lipschitz in ℓ∞ too.
SORTS = {
    "chunk and cat": max_min,
    "interleaved": interleaved,
    "reduced": reduced,
    "stacked": stacked,
    "negated": negated,
    "where": by_where,
    "abs": by_abs,
    "scatter": by_scatter,
    "pairs": lambda x: x.Reshape([1, 4, 2]).sorted(2).Reshape([1, 8]),
    "fours": lambda x: x.Reshape([1, 4, 2]).sorted(4, axis=1, largest=1).Reshape([1, 8]),
    "all": lambda x: x.sorted(8),
    "top three": lambda x: x.sorted(3, largest=1),
}
OTHERS = {
    "Householder": reflection,
    "Householder by where": reflection_by_where,
    "both signs": lambda x: joined(x.Relu(), (-x).Relu()),
    "softshrink": lambda x: x.Abs().Greater(0.3).Where(x - x.Sign() * 0.3, x * 0),
    "older softshrink": lambda x: x.Greater(0.3).Where(x - 0.3, 0) + x.Less(-0.3).Where(x + 0.3, 0),
    "shrink by sign": lambda x: x.Sign() * (x.Abs() - 0.3).Relu(),
    "ReduceL2": lambda x: x.Relu().ReduceL2([1]),
    "floored norm": lambda x: x.ReduceSumSquare([1]).Clip(1e-12).Sqrt(),
    "modulus": modulus,
    "modulus of a sort": lambda x: modulus(SORTS["fours"](x)),
    "torch pool": lambda x: torch_pool(x, 2),
    "cubic pool": lambda x: torch_pool(x.Relu(), 3),
    "LpPool": lambda x: x.Reshape([1, 2, 2, 2]).LpPool(kernel_shape=[2, 1], p=3).Reshape([1, 4]),
    "GlobalLpPool": lambda x: x.Reshape([1, 2, 4]).GlobalLpPool().Reshape([1, 2]),
}
ACTIVATIONS = SORTS | OTHERS


def model_with(activation):
    return traced(activation, shape=(1, WIDTH))
