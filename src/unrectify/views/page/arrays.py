"""Arrays and images as text for a web page. ``templates/slice/arrays.js`` reads the arrays."""

import base64
import io
from typing import Any

import numpy as np
from matplotlib.image import imsave


def _packed(values: Any, dtype: str) -> str:
    return base64.b64encode(np.ascontiguousarray(values, dtype).tobytes()).decode()


def floats(values: np.ndarray) -> dict[str, Any]:
    """In float32 times a power of two, so that very large and very small values stay in range."""
    exponent = int(np.frexp(np.abs(values).max(initial=0, where=np.isfinite(values)))[1]) - 1
    return {"exponent": exponent, "values": _packed(np.ldexp(values, -exponent), "<f4")}


def integers(values: Any) -> str:
    return _packed(values, "<u4")


def runs(values: np.ndarray) -> dict[str, str]:
    """Whole numbers of which many in a row are equal: the value of each run, and where it ends."""
    flat = values.ravel()
    ends = np.append(np.flatnonzero(np.diff(flat)) + 1, len(flat))
    return {"values": integers(flat[ends - 1]), "ends": integers(ends)}


def image_address(pixels: np.ndarray) -> str:
    """An address that holds the image itself, from its RGB bytes."""
    buffer = io.BytesIO()
    imsave(buffer, pixels, format="png")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
