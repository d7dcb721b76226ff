"""Making one operation again of an activation or a norm that an exporter spelled out.

As a product it would have no global Lipschitz bound. A spelling is recognised by its structure:
no set of sampled values could show that nothing lies between them.
"""

import dataclasses

from unrectify.formats.onnx_import.probabilities import as_probabilities
from unrectify.formats.onnx_import.spelled_activations import as_activation
from unrectify.graph import ops
from unrectify.graph.draft import Draft, Value, derive
from unrectify.graph.network import Network, Node


def fuse(net: Network) -> Network:
    logs = (node for node in net.nodes[:-1] if isinstance(node.op, ops.Softmax) and node.op.log)
    if not any(logs) and not any(isinstance(node.op, ops.Product) for node in net.nodes):
        return net
    from unrectify.formats.onnx_import.spelled_norms import as_norm  # It imports scipy.sparse.

    draft = Draft(net.nodes[0].shape, net.nodes[0].name)

    def rewrite(node: Node, inputs: list[Value]) -> Value | None:
        sources = tuple(value.index for value in inputs)
        end = dataclasses.replace(node, index=len(draft.nodes), inputs=sources)
        return as_probabilities(draft, end) or as_activation(draft, end) or as_norm(draft, end)

    return derive(net, rewrite=rewrite, draft=draft)
