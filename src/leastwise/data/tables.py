"""Result tables, in the user's own data frame library."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

lazy import pandas as pd
lazy import polars as pl

Table = Any  # a pandas or polars DataFrame; naming either type would import it


def make_table(columns: Mapping[str, Any], frame_library: str) -> Table:
    """Build a DataFrame of the library named "pandas" or "polars"."""
    if frame_library == "pandas" and find_spec("pandas"):  # a saved model may be loaded where pandas is not installed
        return pd.DataFrame(dict(columns))
    return pl.DataFrame(dict(columns))
