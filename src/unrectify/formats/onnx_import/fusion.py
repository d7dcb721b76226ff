"""Making one operation again of an activation or a norm that an exporter spelled out.

As a product it would have no global Lipschitz bound. Exporters spell activations in many ways,
so they are recognised by their values, not by their form.
"""

import math

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.draft import Draft, Value, derive
from unrectify.graph.network import Network, Node

_ACTIVATIONS = ("silu", "gelu", "gelu_tanh", "hardswish", "mish", "softsign")
_GATES = ops.Multiply | ops.Divide
_LONGEST_SPELLING = 12
# Constants such as 1/√2 are stored in float32, so the match is no closer than this.
_AGREEMENT = 3e-7
_MAGNITUDES = torch.cat([torch.arange(1, 257) / 32, torch.logspace(1, 30, 59)]).double()
_PROBES = torch.cat([-_MAGNITUDES, _MAGNITUDES])


def fuse(net: Network) -> Network:
    if not any(isinstance(node.op, ops.Product) for node in net.nodes):
        return net
    draft = Draft(net.nodes[0].shape, net.nodes[0].name)

    def rewrite(node: Node, inputs: list[Value]) -> Value | None:
        if not isinstance(node.op, ops.Product | ops.Scale):
            return None
        sources = [draft.nodes[value.index] for value in inputs]
        return _as_activation(draft, node, sources) or _as_norm(draft, node, sources)

    return derive(net, rewrite=rewrite, draft=draft)


def _is_scalar_function(node: Node) -> bool:
    op = node.op
    if isinstance(op, ops.Piecewise):
        return all(table[0].numel() == 1 for table in op.constants().values())
    is_uniform = all(constant.numel() == 1 for constant in op.constants().values())
    return is_uniform and isinstance(op, ops.Scale | ops.Pointwise | ops.Add | _GATES)


def _as_activation(draft: Draft, end: Node, sources: list[Node]) -> Value | None:
    """Grow a subgraph backwards from ``end``, and test it whenever it has a single source."""
    body: list[Node] = []
    frontier = {source.index for source in sources}
    while _is_scalar_function(body[0] if body else end) and len(body) < _LONGEST_SPELLING:
        if len(frontier) == 1 and any(isinstance(n.op, _GATES) for n in (*body, end)):
            (root,) = frontier
            values = {root: _PROBES}
            for node in body:
                values[node.index] = node.op(*(values[i] for i in node.inputs)).flatten()
            curve = end.op(*(values[source.index] for source in sources)).flatten()
            if fused := _matching_curve(draft, draft.value(root), curve):
                return fused
        body.insert(0, draft.nodes[max(frontier)])
        frontier = (frontier - {body[0].index}) | set(body[0].inputs)
    return None


def _matching_curve(draft: Draft, x: Value, curve: Tensor) -> Value | None:
    def matches(expected: Tensor) -> bool:
        scale = torch.maximum(expected.abs(), _PROBES.abs().clamp(max=8))
        return bool(((curve - expected).abs() <= _AGREEMENT * scale).all())

    for name in _ACTIVATIONS:
        if matches(ops.Pointwise(name)(_PROBES)):
            return draft.node(ops.Pointwise(name), x)
    rate = float(curve[_PROBES == 1].logit())  # As in x * sigmoid(1.702 * x).
    if 0 < rate < math.inf and matches(_PROBES * torch.sigmoid(rate * _PROBES)):
        return draft.scale(draft.node(ops.Pointwise("silu"), draft.scale(x, rate)), 1 / rate)
    return None


def _as_norm(draft: Draft, end: Node, sources: list[Node]) -> Value | None:
    """Recognise x / sqrt(mean(x²) + epsilon) over trailing axes, the core of a layer norm."""
    if not isinstance(end.op, _GATES):
        return None
    for x, node in [sources] if isinstance(end.op, ops.Divide) else [sources, sources[::-1]]:
        steps = _steps_from_square(draft, node)
        shifts = [step for step in steps if getattr(step.op, "bias", None) is not None]
        if len(shifts) != 1 or not _are_equal(draft, x, draft.nodes[steps[0].inputs[0]]):
            continue
        epsilon, length = shifts[0].op.constants()["bias"], x.size // shifts[0].size
        if epsilon.numel() != 1 or epsilon <= 0 or length * shifts[0].size != x.size:
            continue
        norm = ops.Normalize(epsilon.item(), False)
        probes = divisors = _noise(x) * epsilon.item() ** 0.5
        for step in steps:
            divisors = step.op(divisors)
        expected = norm(probes.reshape(-1, length)).reshape(probes.shape)
        if torch.allclose(end.op(probes, divisors), expected, _AGREEMENT, 0):
            runs = x.shape if x.shape[-1:] == (length,) else (x.size // length, length)
            rows = draft.reshape(draft.value(x.index), runs)
            return draft.reshape(draft.node(norm, rows), x.shape)
    return None


def _steps_from_square(draft: Draft, node: Node) -> list[Node]:
    """The chain of affine steps and powers that leads from a square to the node, if any does."""
    steps: list[Node] = []
    while len(steps) < _LONGEST_SPELLING:
        is_power = isinstance(node.op, ops.Pointwise) and node.op.name == "power"
        if not (is_power or isinstance(node.op, ops.Affine)):
            break
        steps.insert(0, node)
        if is_power and getattr(node.op, "parameter", None) == 2:
            return steps
        node = draft.nodes[node.inputs[0]]
    return []


def _are_equal(draft: Draft, a: Node, b: Node) -> bool:
    """Whether two nodes are one affine function: a variance centres its input a second time."""
    body: list[Node] = []
    frontier = {a.index, b.index}
    while len(frontier) > 1:
        body.insert(0, draft.nodes[max(frontier)])
        if not isinstance(body[0].op, ops.Linear) or len(body) > 2 * _LONGEST_SPELLING:
            return False
        frontier = (frontier - {body[0].index}) | set(body[0].inputs)
    values = {root: _noise(draft.nodes[root]) for root in frontier}
    for node in body:
        values[node.index] = node.op(*(values[i] for i in node.inputs))
    gap = 1e-12 * float(values[a.index].abs().max())
    return a.shape == b.shape and torch.allclose(values[a.index], values[b.index], 0, gap)


def _noise(node: Node) -> Tensor:
    """A small and a large random input, in the node's shape."""
    random = torch.Generator().manual_seed(0)
    noise = torch.randn(node.shape, generator=random, dtype=torch.float64)
    return torch.stack([noise, 100 * noise])
