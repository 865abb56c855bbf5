"""The conditions on arrays that validation rules share."""

from collections.abc import Collection

import numpy as np


def has_shape(array: np.ndarray | None, *shape: int) -> bool:
    """Return whether `array` is None, or a float array of this shape."""
    return array is None or (array.shape == shape and array.dtype.kind == "f")


def is_finite(array: np.ndarray | None, *shape: int) -> bool:
    """Return whether `array` is None, or a finite float array of this shape."""
    return array is None or (has_shape(array, *shape) and bool(np.isfinite(array).all()))


def is_in_range(array: np.ndarray, limit: float, length: int | None = None) -> bool:
    """Return whether `array` is a vector of integers in [0, limit), with `length` items if that is given."""
    is_vector = array.ndim == 1 and array.dtype.kind == "i" and length in (None, len(array))
    return is_vector and bool(((array >= 0) & (array < limit)).all())


def is_unique(items: Collection[object]) -> bool:
    return len(set(items)) == len(items)
