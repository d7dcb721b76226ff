"""Proving on which side of a boundary a cell lies, when the boundary is known only so well."""

import numpy as np

from unrectify.numerics.compiling import kernel
from unrectify.regions.kernels.buffers import StoppedError
from unrectify.regions.kernels.exact import LEAST_VALUE, VERTEX_ROUNDING
from unrectify.regions.kernels.polytope import Vertices, evaluate, norm_of

# A boundary is worth a cut if vertices lie this many times its uncertainty to both sides of it.
_CLEAR = 4.0


@kernel
def find_signs(
    cells: Vertices,
    starts: np.ndarray,
    vertex_errors: np.ndarray,
    forms: np.ndarray,
    errors: np.ndarray,
    owners: np.ndarray,
    signs: np.ndarray,
    oversteps: np.ndarray,
    cuts: np.ndarray,
) -> None:
    """Settle the tests of each cell whose sign is still 0, or else pick one to cut along.

    Test t of cell i is within ``errors[owners[i], t]`` of ``forms[owners[i], t]``, which is padded
    as a vertex is. Its sign becomes 1 or -1 where that is proven. If ``cuts[i]`` is -1, no test
    cuts clearly, and each unproven one has its likelier sign and a positive ``overstep``: the most
    that its true value may reach on the other side.
    """
    stride, tests = cells.stride, signs.shape[1]
    for i in range(len(owners)):
        if cells.stop[0]:
            raise StoppedError
        start, size = starts[i], starts[i + 1] - starts[i]
        vertex_error = deepest = 0.0
        for vertex in range(start, start + size):
            vertex_error = max(vertex_error, vertex_errors[vertex])
        cuts[i] = -1
        for test in range(tests):
            if signs[i, test] and oversteps[i, test] == 0:
                continue
            at = (owners[i] * tests + test) * stride
            least, most = evaluate(cells, start, size, forms, at)
            norm = norm_of(cells, forms, at)
            # One VERTEX_ROUNDING covers the evaluation, and the others the rounding of this sum.
            margin = errors[owners[i], test] * (1 + VERTEX_ROUNDING)
            margin += norm * (vertex_error + 2 * VERTEX_ROUNDING) + (LEAST_VALUE if norm else 0.0)
            oversteps[i, test] = 0.0
            if not margin < np.inf:
                signs[i, test], oversteps[i, test] = 1, np.inf
            elif most <= -margin:
                signs[i, test] = -1
            elif least >= margin:
                signs[i, test] = 1
            else:
                signs[i, test] = 1 if least + most > 0 else -1
                depth = min(most, -least)
                oversteps[i, test] = max(depth, 0.0) + margin
                if depth > _CLEAR * margin and depth > deepest * norm:
                    cuts[i], deepest = test, depth / norm
