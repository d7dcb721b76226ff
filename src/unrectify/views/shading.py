"""Finding the nearest triangle at each pixel. Sorting whole triangles fails on long thin ones."""

import math

import numpy as np

from unrectify.numerics.compiling import kernel


def nearest_triangles(corners: np.ndarray, height: int, width: int) -> np.ndarray:
    """The triangle that each pixel's centre sees, or -1. A corner is (column, row, nearness)."""
    seen, nearness = np.full((height, width), -1), np.full((height, width), -np.inf)
    _paint(np.ascontiguousarray(corners), nearness, seen)
    return seen


@kernel
def _paint(corners: np.ndarray, nearness: np.ndarray, seen: np.ndarray) -> None:
    height, width = seen.shape
    for face in range(len(corners)):
        ax, ay, az = corners[face, 0, 0], corners[face, 0, 1], corners[face, 0, 2]
        bx, by, bz = corners[face, 1, 0], corners[face, 1, 1], corners[face, 1, 2]
        cx, cy, cz = corners[face, 2, 0], corners[face, 2, 1], corners[face, 2, 2]
        left, right = math.ceil(min(ax, bx, cx)), math.floor(max(ax, bx, cx))
        for y in range(max(0, math.ceil(min(ay, by, cy))), height):
            if y > max(ay, by, cy):
                break
            for x in range(max(0, left), min(width, right + 1)):
                # Both triangles on an edge get the same number for it, so no pixel falls between.
                a = (bx - x) * (cy - y) - (by - y) * (cx - x)
                b = (cx - x) * (ay - y) - (cy - y) * (ax - x)
                c = (ax - x) * (by - y) - (ay - y) * (bx - x)
                if min(a, b, c) >= 0 or max(a, b, c) <= 0:
                    near = (a * az + b * bz + c * cz) / (a + b + c)
                    if near > nearness[y, x]:
                        nearness[y, x], seen[y, x] = near, face
