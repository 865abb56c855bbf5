"""The merge of the results of two adjacent blocks."""

from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

import numpy as np

_ADDITIVE_TYPES: Any = (np.ndarray, float, int)


@cache
def _get_field_names(record_type: Any) -> tuple[str, ...] | None:
    return tuple(field.name for field in fields(record_type)) if is_dataclass(record_type) else None


def merge_results[T](earlier: T, later: T) -> T:
    """Combine two block results, in row order.

    A value with a `merge` method uses it. Tuples, dicts and dataclasses merge element-wise, and None is the
    identity. Everything else is added, so numbers and arrays are summed and lists concatenated.
    """
    first: Any = earlier
    second: Any = later
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, _ADDITIVE_TYPES):  # the most frequent case, so it is tested first
        return first + second
    if hasattr(first, "merge"):
        return first.merge(second)
    merged: Any
    if isinstance(first, tuple):
        merged = tuple(merge_results(a, b) for a, b in zip(first, second, strict=True))
    elif isinstance(first, dict):
        merged = first | {key: merge_results(first.get(key), value) for key, value in second.items()}
    elif (names := _get_field_names(first.__class__)) is not None:
        merged = type(first)(**{name: merge_results(getattr(first, name), getattr(second, name)) for name in names})
    else:
        merged = first + second
    return merged
