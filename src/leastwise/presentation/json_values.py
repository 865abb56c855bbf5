"""Results as the values that JSON can hold."""

import math
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

import numpy as np


def to_json_records(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [dict(zip(columns, map(to_json_value, row), strict=True)) for row in zip(*columns.values(), strict=True)]


def to_json_value(value: Any) -> Any:
    """Convert records, mappings, tuples and NumPy scalars to JSON's types. A non-finite number becomes None."""
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, Mapping):
        return {key: to_json_value(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [to_json_value(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
