"""Random networks and domains, and gains measured without the code under test."""

import contextlib
import math

import numpy as np
import torch

import unrectify as ur
from unrectify.graph import ops
from unrectify.graph.structure import is_piecewise_linear
from unrectify.lipschitz_bounds.methods.absolute_weights import absolute_weights
from unrectify.lipschitz_bounds.methods.arc_norms import arc_norms
from unrectify.lipschitz_bounds.methods.branching import branching
from unrectify.lipschitz_bounds.methods.ellipsoid import ellipsoid
from unrectify.lipschitz_bounds.methods.ellipsoid_branching import ellipsoid_branching
from unrectify.lipschitz_bounds.methods.jacobian import has_jacobian, jacobian
from unrectify.lipschitz_bounds.task import Task
from unrectify.support.budget import UNLIMITED, Budget
from unrectify.support.errors import LimitError

NORMS = [2, math.inf]
DOMAINS = ["global", "box", "fixed axes", "segment", "slice"]
CURVES = ["sigmoid", "tanh", "gelu", "silu", "softplus", "sin", "elu", "mish", "hardswish"]
CURVES += ["erf", "atan", "cos", "softsign", "gelu_tanh"]
LAYERS = ["relu", "piecewise", "max", "curve", "softmax", "norm", "conv", "mean"]
PRODUCTS = ["multiply", "divide", "matmul"]


def chain(*weights, activation="relu"):
    """Dense layers without biases, with an activation between each two."""
    builder = ur.Builder(np.shape(weights[0])[1])
    x = builder.dense(builder.input, weights[0])
    for weight in weights[1:]:
        if activation:
            x = builder.relu(x) if activation == "relu" else builder.transform(x, activation)
        x = builder.dense(x, weight)
    return builder.build(x)


def _dense(builder, random, x, size=4):
    return builder.dense(x, random.normal(0, 0.7, (size, x.size)), random.normal(0, 0.5, size))


def _layer(builder, random, kind, x, other):
    """Four values to four."""
    match kind:
        case "relu":
            return builder.relu(x)
        case "piecewise":
            points = np.column_stack([[-0.7, 0.1, 0.9], random.normal(size=3)])
            return builder.piecewise(x, points, *random.normal(size=2))
        case "max":
            return builder.maximum(x, random.integers(4, size=(2, 4)), int(random.choice([1, -1])))
        case "curve":
            return builder.transform(x, str(random.choice(CURVES)))
        case "softmax":
            return builder.node(ops.Softmax(-1, bool(random.integers(2))), x)
        case "norm":
            return builder.node(ops.Normalize(0.1, bool(random.integers(2))), x)
        case "conv":
            y = builder.conv(builder.reshape(x, (1, 4)), random.normal(size=(2, 1, 3)), None, 2, 1)
            return builder.relu(builder.flatten(builder.scale(y, random.normal(size=(2, 1)), 0.2)))
        case "mean":
            taps = torch.from_numpy(random.integers(4, size=(4, 2)))
            return builder.node(ops.Resample(torch.full((4, 2), 0.5).double(), taps, -1), x)
        case "multiply":
            return builder.multiply(x, other)
        case "divide":
            positive = builder.scale(builder.transform(other, "sigmoid"), 1.0, 0.5)
            return builder.elementwise(ops.Divide(), x, positive)
    return builder.flatten(builder.matmul(*(builder.reshape(v, (2, 2)) for v in (x, other))))


def mixed_dag(seed, kinds, depth=3):
    """From three inputs to three outputs. The first layer's kind cycles with the seed."""
    random, builder = np.random.default_rng(seed), ur.Builder(3)
    values = [_dense(builder, random, builder.input)]
    for kind in [kinds[seed % len(kinds)], *random.choice(kinds, depth - 1)]:
        other, join = values[random.integers(len(values))], random.integers(4)
        x = _layer(builder, random, kind, _dense(builder, random, values[-1]), other)
        if join == 1:
            x = builder.add(x, other)
        elif join == 2:
            x = _dense(builder, random, builder.concat([x, other, builder.input]))
        values.append(x)
    return builder.build(_dense(builder, random, values[-1], 3))


def random_domain(kind, seed, size=3):
    random = np.random.default_rng(seed)
    centre, u, v = random.normal(size=(3, size)) * [[1], [0.5], [0.2]]
    if kind in ("box", "fixed axes"):
        reach = np.abs(u) * (np.arange(size) != 1 if kind == "fixed axes" else 1)
        return ur.Box(centre - reach, centre + reach)
    return {"segment": ur.Segment(centre, centre + u), "slice": ur.Slice(centre, u, v)}.get(kind)


def gain(net, a, b, norm=2):
    return np.linalg.norm(net(a) - net(b), norm, axis=-1) / np.linalg.norm(a - b, norm, axis=-1)


def sampled_gain(net, domain, norm, count=3000):
    """The largest gain of random pairs, near and far."""
    random = np.random.default_rng(0)
    steps = 10 ** random.uniform(-4, 0, (count, 1))
    if domain is None:
        a = random.normal(size=(count, net.input_size)) * 10 ** random.uniform(-1, 1, (count, 1))
        moves = random.normal(size=a.shape)
        b = a + steps * np.where(np.arange(count)[:, None] % 2, moves, np.sign(moves))
    else:
        first, second = random.uniform(domain.low, domain.high, (2, count, domain.dimension))
        a, b = domain.points(first), domain.points(first + steps * (second - first))
    apart = np.abs(a - b).max(1) > 1e-5  # Rounding swamps the gain of closer pairs.
    return gain(net, a[apart], b[apart], norm).max()


def check_witness(net, domain, bracket):
    """The lower end is the gain of two inputs of the domain, and was not cut off by the upper."""
    pair = bracket.witness
    measured = gain(net, pair[:1], pair[1:], bracket.norm)[0]
    assert abs(measured - bracket.lower) <= 1e-7 * measured + 1e-12
    if domain is not None:
        places = domain.coordinates(pair)
        np.testing.assert_allclose(domain.points(places), pair, atol=1e-12)
        assert (np.abs(domain.to_unit(places)) <= 1 + 1e-9).all()


def brief():
    """For calls of which only soundness is asked."""
    return Budget(steps=60)


def ample():
    """For calls that end by themselves."""
    return Budget(steps=100_000)


def each_bound(net, domain, norm):
    """Every method's own upper bound, since their minimum would hide all but one."""
    task = Task(net, domain, norm, UNLIMITED)
    steps = {arc_norms: 0, ellipsoid: 8}
    if norm != 2:
        steps[absolute_weights] = 0
    if has_jacobian(task):
        steps[jacobian] = 1000
    if is_piecewise_linear(net):
        steps[branching] = 30
    if task.units.unstable_count:
        steps[ellipsoid_branching] = 20
    bounds = {}
    for method, count in steps.items():
        with contextlib.suppress(LimitError):
            bounds[method.__name__] = method(task, Budget(steps=count)).value
    return bounds | {"paper": task.length * task.arcs.by_the_paper()[-1]}


def jacobian_norms(net, points):
    """The ℓ2 norm of the dense Jacobian at each point."""
    jacobian = torch.func.jacrev(lambda x: net.forward(x[None])[0])
    return [float(torch.linalg.matrix_norm(jacobian(x), 2)) for x in torch.from_numpy(points)]
