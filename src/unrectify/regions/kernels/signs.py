"""Proving on which side of a boundary a cell lies, when the boundary is known only so well."""

import numpy as np

from unrectify.regions.kernels.buffers import StoppedError
from unrectify.regions.kernels.compiling import kernel
from unrectify.regions.kernels.exact import VERTEX_ROUNDING
from unrectify.regions.kernels.polytope import Vertices, evaluate, norm_of

# A boundary is worth a cut if vertices lie this many times its uncertainty to both sides of it.
_CLEAR = 4.0
_UNDERFLOW = 1e-300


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
        start, size, blur, deepest = starts[i], starts[i + 1] - starts[i], 0.0, 0.0
        for vertex in range(start, start + size):
            blur = max(blur, vertex_errors[vertex])
        cuts[i] = -1
        for test in range(tests):
            if signs[i, test] and oversteps[i, test] == 0:
                continue
            at = (owners[i] * tests + test) * stride
            least, most = evaluate(cells, start, size, forms, at)
            norm = norm_of(cells, forms, at)
            doubt = errors[owners[i], test] * (1 + VERTEX_ROUNDING)
            doubt += norm * (blur + 2 * VERTEX_ROUNDING) + (_UNDERFLOW if norm else 0.0)
            oversteps[i, test] = 0.0
            if not doubt < np.inf:
                signs[i, test], oversteps[i, test] = 1, np.inf
            elif most <= -doubt:
                signs[i, test] = -1
            elif least >= doubt:
                signs[i, test] = 1
            else:
                signs[i, test] = 1 if least + most > 0 else -1
                depth = min(most, -least)
                oversteps[i, test] = max(depth, 0.0) + doubt
                if depth > _CLEAR * doubt and depth > deepest * norm:
                    cuts[i], deepest = test, depth / norm
