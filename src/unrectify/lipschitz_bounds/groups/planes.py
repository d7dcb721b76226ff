"""The constant of an activation that switches each group of units at one plane.

MaxMin, a layer of a sorting network, a Householder activation and [relu(x), relu(-x)] are such. Up
to constants, each is y = L x + B relu(C x) with sparse matrices. If the switches of every group
share their plane, a group has only two Jacobians, and they are all blocks of two matrices.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.draft import Draft
from unrectify.graph.matrices import TooDenseError, form_after, rows_of
from unrectify.graph.network import Network, Node
from unrectify.lipschitz_bounds.groups.composites import GroupActivation
from unrectify.numerics.rounding import gamma

Matrix: TypeAlias = sparse.csr_array

_MOST_PRODUCTS = 1 << 24
# Products of two weights within this factor of 1 neither underflow nor overflow.
_WEIGHT_RANGE = 1e50
_LARGEST_EXACT = 2.0**20  # Sums of products of such whole numbers are not rounded.
_NEARLY_ORTHOGONAL = 1.01
_IN_PLACE = ops.Input | ops.Scale | ops.Join | ops.Piecewise


class _NoGroupsError(Exception):
    """The nodes are no such activation, or the bound here would be loose for them."""


class _Form(NamedTuple):
    """Rows of weights on the inputs and then the ReLUs, and the same from absolute weights."""

    weights: Matrix
    sizes: Matrix
    is_exact: bool

    def scaled(self, factors: np.ndarray, sizes: np.ndarray) -> "_Form":
        weights, sized = (sparse.diags_array(f, format="csr") for f in (factors, sizes))
        return _Form(weights @ self.weights, sized @ self.sizes, self.is_exact)

    def plus(self, other: "_Form") -> "_Form":
        is_exact = self.is_exact and other.is_exact
        return _Form(self.weights + other.weights, self.sizes + other.sizes, is_exact)

    def rows(self, positions: np.ndarray) -> "_Form":
        return _Form(self.weights[positions], self.sizes[positions], self.is_exact)


def group_activation(body: Network) -> GroupActivation | None:
    """The body as one operation, if its Jacobians have nearly orthogonal columns."""
    try:
        return _measured(body, *_forms(body))
    except (_NoGroupsError, TooDenseError):
        return None


def _forms(body: Network) -> tuple[_Form, _Form]:
    """The outputs, and what the ReLUs read. No ReLU reads another."""
    inputs = body.input_size
    width = inputs + sum(node.size for node in body.nodes if isinstance(node.op, ops.Switching))
    planes: list[_Form] = []

    def variables(start: int, count: int) -> _Form:
        matrix = rows_of(start + np.arange(count), np.ones(count), width)
        return _Form(matrix, matrix, True)

    def ramps(plane: _Form) -> _Form:
        if plane.sizes[:, inputs:].count_nonzero():
            raise _NoGroupsError
        start = inputs + sum(earlier.weights.shape[0] for earlier in planes)
        planes.append(plane)
        return variables(start, plane.weights.shape[0])

    def rule(node: Node, forms: list[_Form]) -> _Form:
        op, x = node.op, forms[0]
        factors = [c for name, c in op.constants().items() if name in ("weight", "slopes")]
        is_exact = _is_plain(op) and all(form.is_exact for form in forms)
        if not all(_is_in_range(values.abs().numpy()) for values in factors):
            raise _NoGroupsError
        if isinstance(op, ops.Max):  # The larger of a and b is a + relu(b - a).
            first, second = op.candidates.numpy()
            competes = (first != second).astype(float)
            signs = op.sign * competes
            a, b = x.rows(first), x.rows(second)
            lead = b.scaled(signs, competes).plus(a.scaled(-signs, competes))
            result = a.plus(ramps(lead).scaled(signs, competes))
        elif isinstance(op, ops.Piecewise):
            left, right = op.tables(node.shape)[1].numpy()
            ramp = ramps(x._replace(is_exact=is_exact))
            bend = ramp.scaled(right - left, np.abs(right) + np.abs(left))
            result = x.scaled(left, np.abs(left)).plus(bend)
        else:
            assert isinstance(op, ops.Linear)
            shapes = [body.nodes[source].shape for source in node.inputs]
            weights = form_after(node, op, shapes, [form.weights for form in forms])
            sizes = form_after(node, op.map_weights(torch.abs), shapes, [f.sizes for f in forms])
            result = _Form(weights, sizes, is_exact)
        if not _is_in_range(result.sizes.data):
            raise _NoGroupsError
        is_small = result.sizes.data.max(initial=0) <= _LARGEST_EXACT
        return result._replace(is_exact=is_exact and is_small)

    outputs = body.walk(variables(0, inputs), rule)
    weights, sizes = (sparse.vstack([p[side] for p in planes], "csr") for side in (0, 1))
    return outputs, _Form(weights[:, :inputs], sizes[:, :inputs], all(p.is_exact for p in planes))


def _is_in_range(sizes: np.ndarray) -> bool:
    return bool(((sizes == 0) | ((sizes > 1 / _WEIGHT_RANGE) & (sizes < _WEIGHT_RANGE))).all())


def _is_plain(op: ops.Operation) -> bool:
    """Whether it has only whole weights, and shifts nothing."""
    constants = {name: c for name, c in op.constants().items() if c.is_floating_point()}
    shifts = [constants.pop(name) for name in ("bias", "breaks", "offsets") if name in constants]
    return not any(c.any() for c in shifts) and not any(c.frac().any() for c in constants.values())


def _measured(body: Network, outputs: _Form, planes: _Form) -> GroupActivation:
    inputs = body.input_size
    straight, bends = outputs.weights[:, :inputs], outputs.weights[:, inputs:]
    bend_sizes = outputs.sizes[:, inputs:]
    if int(np.diff(planes.sizes.indptr)[bend_sizes.indices].sum()) > _MOST_PRODUCTS:
        raise _NoGroupsError
    sizes = outputs.sizes[:, :inputs] + bend_sizes @ planes.sizes
    if (np.diff(sizes.indptr).astype(float) ** 2).sum() > _MOST_PRODUCTS:
        raise _NoGroupsError
    leaders, sides = _shared_planes(outputs, planes)
    below, above = (
        straight + bends @ sparse.diags_array((sides == side) * 1.0) @ planes.weights
        for side in (-1, 1)
    )
    # An entry is a sum over paths, each of which meets few roundings at each node.
    terms = sum(node.op.terms + 4 for node in body.nodes) + np.diff(bend_sizes.indptr).max()
    error = gamma(int(terms))
    constant = max(_norm(jacobian, sizes, error) for jacobian in (below, above))
    slopes = tuple(abs(jacobian) + 2 * error * sizes for jacobian in (below, above))
    in_relus = body
    # On images, a spelling that moves no values is kept, since the ellipsoid by frequency takes it.
    is_in_place = (
        all(isinstance(n.op, _IN_PLACE) for n in body.nodes) and len(body.nodes[0].shape) > 2
    )
    if outputs.is_exact and planes.is_exact and not is_in_place:
        kept, numbers = np.unique(leaders[sides != 0], return_inverse=True)
        merging = rows_of(numbers, np.ones(len(numbers)), len(kept))
        in_relus = _in_relus(body, below, bends[:, sides != 0] @ merging, planes.weights[kept])
    return GroupActivation(body, constant, in_relus, slopes)


def _shared_planes(outputs: _Form, planes: _Form) -> tuple[np.ndarray, np.ndarray]:
    """For each ReLU the first of its group, and 1 or -1 if it reads the same or the opposite.

    One that reads nothing has 0. A group is all that outputs and ReLUs tie together.
    """
    count, inputs = planes.sizes.shape
    own = sparse.hstack([planes.sizes, sparse.eye_array(count)])
    ties = sparse.vstack([outputs.sizes, own], "csr")
    ties.eliminate_zeros()
    groups = connected_components(sparse.block_array([[None, ties.T], [ties, None]]))[1]
    live = np.flatnonzero(planes.sizes.sum(1))
    _, firsts, numbers = np.unique(groups[inputs + live], return_index=True, return_inverse=True)
    leaders, sides = np.arange(count), np.zeros(count)
    leaders[live], sides[live] = live[firsts][numbers], 1
    if len(firsts) < len(live):
        leading = planes.weights[leaders]
        sides = np.sign(planes.weights.multiply(leading).sum(1))
        differences = planes.weights - sparse.diags_array(sides) @ leading
        if not planes.is_exact or differences.count_nonzero() or not sides[live].all():
            raise _NoGroupsError
    output_groups = groups[inputs + count :][: outputs.sizes.shape[0]]
    if not (np.bincount(output_groups, minlength=len(groups))[groups[inputs + live]] > 1).any():
        raise _NoGroupsError  # A pointwise function, or a lone max, gains nothing here.
    return leaders, sides


def _largest_row_sum(matrix: Matrix) -> float:
    return float(matrix.sum(1).max()) * (1 + gamma(int(np.diff(matrix.indptr).max())))


def _norm(jacobian: Matrix, sizes: Matrix, error: float) -> float:
    """A bound on the ℓ2 norm of any matrix within ``error`` times ``sizes`` of the Jacobian.

    No eigenvalue of JᵀJ is above its largest absolute row sum, and one reaches its diagonal.
    """
    gram, transposed = (jacobian.T @ jacobian).tocsr(), sizes.T.tocsr()
    top = _largest_row_sum(abs(gram))
    if top > _NEARLY_ORTHOGONAL * gram.diagonal().max():
        raise _NoGroupsError
    reach = _largest_row_sum(sizes) * _largest_row_sum(transposed)  # At least ‖sizes‖².
    rounding = 2 * gamma(int(np.diff(transposed.indptr).max())) * reach
    return (math.sqrt(top + rounding) + error * math.sqrt(reach)) * (1 + gamma(4))


def _in_relus(body: Network, straight: Matrix, bends: Matrix, planes: Matrix) -> Network:
    draft = Draft(body.nodes[0].shape)
    x = draft.flatten(draft.input)
    ramps = draft.relu(draft.node(_resampling(planes), x))
    terms = draft.node(_resampling(straight), x), draft.node(_resampling(bends), ramps)
    total = draft.reshape(draft.node(ops.Add(), *terms), body.nodes[-1].shape)
    return draft.finish([total], body.input_ports)


def _resampling(matrix: Matrix) -> ops.Resample:
    """The matrix as an operation, whose shorter rows are filled up with zeros."""
    matrix.eliminate_zeros()
    counts = np.diff(matrix.indptr)
    is_tap = np.arange(max(1, counts.max())) < counts[:, None]
    weight, index = np.zeros(is_tap.shape), np.zeros(is_tap.shape, np.int64)
    weight[is_tap], index[is_tap] = matrix.data, matrix.indices
    return ops.Resample(as_tensor(weight), torch.from_numpy(index), -1)
