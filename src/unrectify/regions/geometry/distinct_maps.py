"""Counting affine maps that differ by more than rounding."""

import numpy as np

_PROJECTIONS = 3


def count_distinct(maps: np.ndarray, tolerances: np.ndarray) -> int:
    """Group the maps along a few random projections, splitting wherever there is a clear gap.

    Rounding to a grid would part equal maps that straddle a grid line.
    """
    scaled = np.divide(1, tolerances, out=np.zeros_like(tolerances), where=tolerances > 0)
    directions = np.random.default_rng(0).standard_normal((_PROJECTIONS, *maps.shape[1:]))
    directions *= scaled[:, None] / np.sqrt(maps[0].size)
    groups = np.zeros(len(maps), np.int64)
    for direction in directions:
        values = maps.reshape(len(maps), -1) @ direction.ravel()
        order = np.lexsort((values, groups))
        is_new = (np.diff(values[order]) > 1) | (np.diff(groups[order]) != 0)
        groups[order] = np.concatenate([[0], is_new.cumsum()])
        if is_new.all():
            break
    return int(groups.max()) + 1
