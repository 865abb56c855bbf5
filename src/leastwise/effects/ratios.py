"""Exponentiated coefficients, such as odds ratios."""

from collections.abc import Mapping
from typing import Any

import numpy as np

_COLUMNS = ("estimate", "conf_low", "conf_high")


def exponentiate_terms(columns: Mapping[str, Any]) -> tuple[dict[str, Any], np.ndarray]:
    """Return a term table on the ratio scale, and the mask of terms whose ratio or limit overflows or underflows."""
    logs = np.array([columns[name] for name in _COLUMNS])
    with np.errstate(over="ignore", invalid="ignore"):
        ratios = np.exp(logs)
        errors = columns["std_error"] * ratios[0]  # the delta method
    is_out_of_range = (np.isfinite(logs) & ((ratios == 0) | np.isinf(ratios))).any(axis=0)
    return {**columns, **dict(zip(_COLUMNS, ratios, strict=True)), "std_error": errors}, is_out_of_range
