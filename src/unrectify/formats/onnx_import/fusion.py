"""Making one operation again of an activation or a norm that an exporter spelled out.

As a product it would have no global Lipschitz bound. Exporters spell activations in many ways,
so they are recognised by their values, not by their form.
"""

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.draft import Draft, Value, derive
from unrectify.graph.network import Network, Node

_ACTIVATIONS = ("silu", "gelu", "gelu_tanh", "hardswish", "mish")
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
    return is_uniform and isinstance(op, ops.Scale | ops.Pointwise | ops.Add | ops.Multiply)


def _as_activation(draft: Draft, end: Node, sources: list[Node]) -> Value | None:
    """Grow a subgraph backwards from ``end``, and test it whenever it has a single source."""
    body: list[Node] = []
    frontier = {source.index for source in sources}
    while _is_scalar_function(body[0] if body else end) and len(body) < _LONGEST_SPELLING:
        if len(frontier) == 1 and any(isinstance(n.op, ops.Multiply) for n in (*body, end)):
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
        return bool(((curve - expected).abs() <= _AGREEMENT * _PROBES.abs()).all())

    for name in _ACTIVATIONS:
        if matches(ops.Pointwise(name)(_PROBES)):
            return draft.node(ops.Pointwise(name), x)
    rate = float(curve[_PROBES == 1].logit())  # As in x * sigmoid(1.702 * x).
    if rate > 0 and matches(_PROBES * torch.sigmoid(rate * _PROBES)):
        return draft.scale(draft.node(ops.Pointwise("silu"), draft.scale(x, rate)), 1 / rate)
    return None


def _as_norm(draft: Draft, end: Node, sources: list[Node]) -> Value | None:
    """Recognise x / sqrt(mean(x²) + epsilon) over the last axis, the core of a layer norm."""
    if not isinstance(end.op, ops.Divide | ops.Multiply):
        return None
    for x, node in [sources] if isinstance(end.op, ops.Divide) else [sources, sources[::-1]]:
        steps: list[Node] = []  # From the divisor back to x.
        while node.index != x.index and len(node.inputs) == 1 and len(steps) < _LONGEST_SPELLING:
            steps.append(node)
            node = draft.nodes[node.inputs[0]]
        match [step.op for step in steps]:
            case [
                ops.Gather(index=spread, bias=None),
                *roots,
                ops.Scale(only_shifts=True, bias=Tensor() as epsilon),
                ops.Resample(axis=-1, index=taps, weight=weight),
                ops.Pointwise(name="power", parameter=2.0),
            ] if node.index == x.index and epsilon.numel() == 1 and epsilon > 0:
                length = x.shape[-1]
                exponent = -1.0 if isinstance(end.op, ops.Divide) else 1.0
                for root in roots:
                    is_power = isinstance(root, ops.Pointwise) and root.name == "power"
                    exponent *= root.parameter if is_power else 0  # type: ignore[attr-defined]
                if (
                    exponent == -0.5
                    and taps.tolist() == [list(range(length))]
                    and bool((weight == 1 / length).all())
                    and spread.flatten().equal(torch.arange(x.size) // length)
                ):
                    return draft.node(ops.Normalize(epsilon.item(), False), draft.value(x.index))
    return None
