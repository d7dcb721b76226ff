"""A system as flat arrays, for the kernels.

The rows are the domain's cuts, then each layer, then the outputs, each padded to whole blocks. The
variables are the padded inputs, followed by one for each row. A cut counts as a ReLU that is always
on, and nothing reads its variable.
"""

from collections.abc import Iterator

import numpy as np
import torch

from unrectify.graph import ops
from unrectify.graph.ops.product import magnitude
from unrectify.numerics.rounding import TINY, gamma
from unrectify.search.system import Rows, System
from unrectify.search.units.kernels.blocks import BLOCK, blocks_of
from unrectify.search.units.kernels.tuning import Matrices
from unrectify.support.sizes import batch_length


class Layout:
    """``starts`` has the first row of each layer, then that of the outputs, then the row count.

    ``slack`` bounds what a row's error and the rounding of a proof add for each unit of its
    multiplier, and ``underflow`` what underflows can add in all.
    """

    def __init__(self, system: System) -> None:
        parts = [_cut_rows(system), *(layer.rows for layer in system.layers), system.outputs]
        ends = np.cumsum([_padded(len(rows.bias)) for rows in parts])
        self.dimension, self.inputs = system.dimension, _padded(system.dimension)
        self.starts: list[int] = ends.tolist()
        self.outputs, self.rows = self.starts[-2:]
        places = [start + np.arange(len(rows.bias)) for start, rows in zip([0, *ends], parts)]
        self.bias, self.lower, self.upper, error = (np.zeros(self.rows) for _ in range(4))
        for at, rows in zip(places, parts):
            self.bias[at], error[at] = rows.bias.numpy(), rows.error.numpy()
            self.lower[at], self.upper[at] = rows.lower.numpy(), rows.upper.numpy()
        self.sources = np.full((self.rows, 3), -1)
        kinds: dict[tuple[str, float], int] = {}
        self.kinds = np.full(self.rows, -1)  # The place of a row's curve in ``curves``.
        reaches = [torch.ones(system.dimension, dtype=torch.float64)]
        for at, layer in zip(places[1:], system.layers):
            self.sources[at], pair = layer.sources.numpy(), (layer.rows.lower, layer.rows.upper)
            reaches.append(magnitude(layer.curve.value_range(*pair)) if layer.curve else pair[1])
            if layer.curve:
                key = layer.curve.name, layer.curve.parameter
                self.kinds[at] = kinds.setdefault(key, len(kinds))
        self.curves = [ops.Pointwise(*key) for key in kinds]
        self.curved = np.flatnonzero(self.kinds >= 0)
        variables = [np.arange(self.dimension), *(self.inputs + at for at in places[1:-1])]
        self._variables, reach = np.concatenate(variables), torch.cat(reaches)
        sizes = np.abs(self.bias) + np.maximum(-self.lower, self.upper) + error
        for at, rows in zip(places, parts):
            sizes[at] += (rows.weight.abs() @ reach[rows.first :][: rows.weight.shape[1]]).numpy()
        self.slack = error + gamma(2 * self.rows + self.inputs + 8) * sizes
        self.underflow = TINY * float(1 + reach.sum())
        patches = list(zip([0, *self.starts], parts))
        forward = blocks_of(self._patches(patches), self.rows)
        transposed = ((column, row, patch.T) for row, column, patch in self._patches(patches))
        self.backward = blocks_of(transposed, self.inputs + self.rows)
        curves = np.where(self.kinds >= 0, np.cumsum(self.kinds >= 0) - 1, -1)
        widths = np.where(self.lower < self.upper, self.upper - self.lower, np.inf)
        with np.errstate(over="ignore"):
            vectors = self.bias.astype(np.float32), (1 / widths).astype(np.float32)
        self.matrices = Matrices(forward.in_float32(), self.backward.in_float32(), *vectors, curves)

    def blocks_before(self, row: int) -> int:
        return int(self.matrices.forward.starts[row // BLOCK])

    def _patches(self, parts: list[tuple[int, Rows]]) -> Iterator[tuple[int, int, np.ndarray]]:
        for start, rows in parts:
            columns = self._variables[rows.first :][: rows.weight.shape[1]]
            if not len(columns):
                continue
            first, end = columns[0] - columns[0] % BLOCK, _padded(columns[-1] + 1)
            length = _padded(batch_length(end - first))
            for row in range(0, len(rows.bias), length):
                weight = rows.weight[row : row + length].numpy()
                patch = np.zeros((_padded(len(weight)), end - first))
                patch[: len(weight), columns - first] = weight
                yield start + row, first, patch


def _padded(count: int) -> int:
    return -(-count // BLOCK) * BLOCK


def _cut_rows(system: System) -> Rows:
    weight, bias = system.cuts[:, :-1], system.cuts[:, -1]
    upper = system.cuts.abs().sum(1) * (1 + gamma(system.dimension))
    return Rows(weight, 0, bias, torch.zeros_like(bias), torch.zeros_like(bias), upper)
