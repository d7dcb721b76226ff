"""Inputs that a runtime with fewer digits can hold."""

import numpy as np


def representable(values: np.ndarray, low: np.ndarray, high: np.ndarray, kind: type) -> np.ndarray:
    """The nearest values of a number type between the ends, wherever the type has one there."""
    with np.errstate(over="ignore"):
        near: np.ndarray = values.astype(kind)
    near = np.where(near < low, np.nextafter(near, kind(np.inf)), near)
    near = np.where(near > high, np.nextafter(near, kind(-np.inf)), near)
    return np.where((low <= near) & (near <= high), near, values)
