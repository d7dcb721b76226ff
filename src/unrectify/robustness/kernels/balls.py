"""Linear functions of the move, on the part of a cell's box that lies in a ball."""

import math

import numpy as np

from unrectify.numerics.compiling import inlined, outlined
from unrectify.robustness.kernels.layout import CAP, HIGH, LOW, Packed

_ROOT_STEPS, _ON_SPHERE = 6, 1e-5
_CAP_STEPS, _HALVINGS = 4, 30


@outlined
def least_on_ball(
    system: Packed, slopes: np.ndarray, inputs: np.ndarray, radius: float, move: np.ndarray
) -> float:
    """A proven lower bound on ``slopes @ move``. ``move`` is set to about where it is reached."""
    if system.is_euclidean:
        return _least_in_sphere(slopes, inputs, radius, system.rounding, move)
    least = size = 0.0
    for j in range(inputs.shape[1]):
        low, high = max(inputs[LOW, j], -radius), min(inputs[HIGH, j], radius)
        if low > high:
            return math.inf
        move[j] = low if slopes[j] > 0 else high
        least += slopes[j] * move[j]
        size += abs(slopes[j] * move[j])
    return least - system.rounding * size


@inlined
def _least_in_sphere(
    slopes: np.ndarray, inputs: np.ndarray, radius: float, rounding: float, move: np.ndarray
) -> float:
    """Adding (|move|² - radius²) / (2 stride) gives a bound for every stride, on the box alone."""
    count, squares = inputs.shape[1], 1e-290
    for j in range(count):
        squares += slopes[j] * slopes[j]
    stride, area, least = radius / math.sqrt(squares), radius * radius, -math.inf
    for _ in range(_ROOT_STEPS):
        value = size = length = free = 0.0
        for j in range(count):
            wanted = -stride * slopes[j]
            move[j] = step = min(max(wanted, inputs[LOW, j]), inputs[HIGH, j])
            value += slopes[j] * step
            size += abs(slopes[j] * step)
            length += step * step
            free += step * step if step == wanted else 0.0
        value += (length - area - rounding * (length + area)) / (2 * stride) - rounding * size
        if value > least:
            least = value
        if abs(length - area) <= _ON_SPHERE * area:
            break
        room = area - (length - free)
        stride *= math.sqrt(room / free) if room > 0 and free > 0 else 0.1 if room <= 0 else 100.0
    return least


@outlined
def least_on_cap(
    system: Packed,
    slopes: np.ndarray,
    inputs: np.ndarray,
    offset: float,
    radius: float,
    scratch: np.ndarray,
) -> float:
    """Like ``least_on_ball``, but only where the cap, with this ``offset``, is at most 0.

    Adding any positive multiple of the cap gives a bound. That bound is concave in the multiple,
    so the next one is tried where the tangents from either side meet.
    """
    mixed, move = scratch[0], scratch[1]
    least = least_on_ball(system, slopes, inputs, radius, move)
    left, left_value, left_rise = 0.0, least, _cap_at(inputs, offset, move)
    if not left_rise > 0:
        return least
    right = right_value = right_rise = 0.0
    multiple = _first_multiple(system, slopes, inputs, offset, radius)
    for _ in range(_CAP_STEPS):
        size = abs(multiple * offset)
        for j in range(inputs.shape[1]):
            mixed[j] = slopes[j] + multiple * inputs[CAP, j]
            size += abs(multiple * inputs[CAP, j]) + abs(slopes[j])
        value = least_on_ball(system, mixed, inputs, radius, move) + multiple * offset
        value, rise = value - system.rounding * size, _cap_at(inputs, offset, move)
        if value > least:
            least = value
        if not abs(rise) * multiple > 1e-3 * abs(least):
            break
        if rise > 0:
            left, left_value, left_rise = multiple, value, rise
        else:
            right, right_value, right_rise = multiple, value, rise
        multiple = 3 * left
        if right > 0:
            gap = right_value - left_value + left_rise * left - right_rise * right
            multiple = gap / (left_rise - right_rise)
        if not multiple > 0:
            break
    return least


@inlined
def _cap_at(inputs: np.ndarray, offset: float, move: np.ndarray) -> float:
    for j in range(inputs.shape[1]):
        offset += inputs[CAP, j] * move[j]
    return offset


@inlined
def _first_multiple(
    system: Packed, slopes: np.ndarray, inputs: np.ndarray, offset: float, radius: float
) -> float:
    """The best multiple for an ℓ2 ball without a box, and a fair guess otherwise."""
    own = shared = caps = total = 0.0
    for j in range(inputs.shape[1]):
        own += slopes[j] * slopes[j]
        shared += slopes[j] * inputs[CAP, j]
        caps += inputs[CAP, j] * inputs[CAP, j]
        total += abs(inputs[CAP, j])
    cosine = min(offset / (radius * (math.sqrt(caps) if system.is_euclidean else total)), 1 - 1e-12)
    across = math.sqrt(max(own - shared * shared / caps, 0.0) / caps)
    multiple = across * cosine / math.sqrt(1 - cosine * cosine) - shared / caps
    fallback = 0.1 * math.sqrt(own / caps)
    return multiple if multiple > fallback else fallback


@outlined
def distance_to_cap(
    system: Packed, inputs: np.ndarray, offset: float, radius: float, move: np.ndarray
) -> float:
    """A radius, up to the given one, within which the cap is proven positive on the box."""
    near, far, middle = 0.0, radius, radius
    for _ in range(_HALVINGS):
        if least_on_ball(system, inputs[CAP], inputs, middle, move) > -offset:
            near = middle
        else:
            far = middle
        if near == far:
            break
        middle = (near + far) / 2
    return near


@outlined
def shrink_box(system: Packed, inputs: np.ndarray, offset: float, radius: float) -> None:
    """Cut off the ends of the box where the cap is positive, whatever the other inputs do."""
    least, size = offset, abs(offset)
    for j in range(inputs.shape[1]):
        inputs[LOW, j], inputs[HIGH, j] = max(inputs[LOW, j], -radius), min(inputs[HIGH, j], radius)
        least += min(inputs[CAP, j] * inputs[LOW, j], inputs[CAP, j] * inputs[HIGH, j])
        size += abs(inputs[CAP, j])
    room = max(system.rounding * size + system.underflow - least, 0.0)
    for j in range(inputs.shape[1]):
        reach = room / abs(inputs[CAP, j]) + system.rounding
        if inputs[CAP, j] > 0 and inputs[LOW, j] + reach < inputs[HIGH, j]:
            inputs[HIGH, j] = inputs[LOW, j] + reach
        elif inputs[CAP, j] < 0 and inputs[HIGH, j] - reach > inputs[LOW, j]:
            inputs[LOW, j] = inputs[HIGH, j] - reach
