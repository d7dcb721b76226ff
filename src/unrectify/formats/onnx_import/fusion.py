"""Making one operation again of an activation or a norm that an exporter spelled out.

As a product it would have no global Lipschitz bound. A spelling is recognised by its structure:
no set of sampled values could show that nothing lies between them.
"""

import dataclasses
import math
from collections.abc import Sequence

from unrectify.formats.onnx_import.polylines import sum_of_choices
from unrectify.formats.onnx_import.probabilities import as_probabilities
from unrectify.formats.onnx_import.spelled_activations import as_activation
from unrectify.graph import ops
from unrectify.graph.draft import Draft, Value, derive
from unrectify.graph.network import Network, Node
from unrectify.graph.vector_norms import exponent_of, sum_under

_ONE_ROUNDING = 2.0**-23  # To float32, of the exponent and of the order.


def fuse(net: Network) -> Network:
    logs = (node for node in net.nodes[:-1] if isinstance(node.op, ops.Softmax) and node.op.log)
    simple = (_simple_fusion(net.nodes, node) for node in net.nodes)
    if not (any(logs) or any(isinstance(n.op, ops.Product) for n in net.nodes) or any(simple)):
        return net
    from unrectify.formats.onnx_import.spelled_norms import as_norm  # It imports scipy.sparse.

    draft = Draft(net.nodes[0].shape, net.nodes[0].name)

    def rewrite(node: Node, inputs: list[Value]) -> Value | None:
        sources = tuple(value.index for value in inputs)
        end = dataclasses.replace(node, index=len(draft.nodes), inputs=sources)
        if fused := _simple_fusion(draft.nodes, end):
            return draft.node(fused[0], draft.value(fused[1]))
        return as_probabilities(draft, end) or as_activation(draft, end) or as_norm(draft, end)

    return derive(net, rewrite=rewrite, draft=draft)


def _simple_fusion(nodes: Sequence[Node], end: Node) -> tuple[ops.Operation, int] | None:
    """An operation to take the place of ``end``, and the index of its input."""
    if found := sum_under(nodes, end):
        # With float32's 1/3, the root would not undo the cubes, and the slope would be unbounded.
        exponent, ideal = exponent_of(end) or 0, 1 / found.order
        if exponent != ideal and math.isclose(exponent, ideal, rel_tol=_ONE_ROUNDING):
            return ops.Pointwise("power", ideal), end.inputs[0]
    return sum_of_choices(nodes, end)
