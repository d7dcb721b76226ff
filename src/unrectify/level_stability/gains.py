"""The largest gain over all pairs of samples, level by level. It is a lower bound."""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unrectify.graph.arrays import as_samples, finite_rows
from unrectify.graph.network import Network, Node, check_network
from unrectify.graph.ops import flat
from unrectify.graph.structure import level_nodes
from unrectify.support.errors import DataError
from unrectify.support.sizes import STORED_VALUES, batch_length
from unrectify.support.torch_modes import in_plain_torch

_BLOCK_SAMPLES = 1024
# Below this share of the points' squared lengths, a distance from inner products is inexact.
_CANCELLATION = 1e-7


@in_plain_torch
def level_gains(net: Network, samples: Any) -> np.ndarray:
    """For each level's function f in ``net``, the largest ‖f(x) - f(y)‖ / ‖x - y‖ in ``samples``.

    Pairs are taken block by block, so memory does not grow with the number of samples.
    """
    check_network(net)
    rows, _ = as_samples(samples, None, net.input_shape, net.input_names)
    members = level_nodes(net)
    wanted = {index for level in members for index in level}
    width = sum(net.nodes[index].size for index in wanted)
    # Four blocks fit in the cache of blocks, however wide the network is.
    step = max(2, min(_BLOCK_SAMPLES, batch_length(4 * width, STORED_VALUES)))

    @functools.lru_cache(max(2, STORED_VALUES // (step * width)))
    def block(start: int) -> list[Tensor]:
        inputs = finite_rows(rows[start : start + step], start)
        values = {0: torch.from_numpy(inputs).to(net.device)}

        def rule(node: Node, inputs: list[Tensor]) -> Tensor:
            result = node.op(*inputs)
            if node.index in wanted:
                values[node.index] = flat(result)
            return result

        net.walk(net.shaped(values[0]), rule)
        return [torch.cat([values[index] for index in level], 1) for level in members]

    gains = np.zeros(len(members))
    for first in range(0, len(rows), step):
        ours = block(first)
        for second in range(first, len(rows), step):
            gains = np.maximum(gains, _block_gains(ours, block(second)))
    if not gains[0]:
        raise DataError("A gain needs two different samples. Give at least two.")
    return gains


def _squared_distances(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """By inner products, and the size of the terms that cancel in them."""
    a, b = a - a[0], b - a[0]
    sizes = a.square().sum(1)[:, None] + b.square().sum(1)
    return torch.addmm(sizes, a, b.T, alpha=-2), sizes


def _block_gains(ours: list[Tensor], theirs: list[Tensor]) -> list[float]:
    apart, sizes = _squared_distances(ours[0], theirs[0])
    is_close = apart <= _CANCELLATION * sizes
    close = is_close.flatten().nonzero()[:, 0]
    gains = []
    for a, b in zip(ours, theirs):
        ratios = (_squared_distances(a, b)[0] / apart).masked_fill(is_close, -math.inf)
        best = 0.0
        # The winner, and every close pair, is measured again by plain subtraction.
        for pairs in torch.cat([ratios.argmax()[None], close]).split(len(a)):
            i, j = pairs // len(b), pairs % len(b)
            run = (ours[0][i] - theirs[0][j]).norm(dim=1)
            best = max(best, float(((a[i] - b[j]).norm(dim=1) / run).where(run > 0, 0).max()))
        gains.append(best)
    return gains
