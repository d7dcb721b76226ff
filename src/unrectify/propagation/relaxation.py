"""The zonotope of a ReLU, in plain arithmetic that serves tensors and compiled kernels alike."""

from typing import Any


def relu_zonotope(lower: Any, upper: Any) -> tuple[Any, Any]:
    """For lower <= 0 <= upper, relu(z) is within ``radius`` of ``slope * z + radius``."""
    slope = upper / (upper - lower)
    radius = -slope * lower / 2
    return slope, radius
