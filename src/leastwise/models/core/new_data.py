"""The application of a fitted recipe to new rows, with one result for each row given."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from leastwise.data.adaptation import add_calendar_columns, match_labels
from leastwise.data.block import Block
from leastwise.data.columns import ColumnKind
from leastwise.data.conversion import get_library_name
from leastwise.data.formats import NO_FORMAT, require_same_unit
from leastwise.data.source import MemorySource, Source
from leastwise.design.preparation import open_features
from leastwise.design.recipe import Recipe, Rows
from leastwise.design.resolution import require_numeric_column
from leastwise.errors import LeastwiseError, format_list
from leastwise.io.sources import apply_training_types, get_series_name, is_table, open_matrix


def open_new_source(new: Any, recipe: Recipe, by_position: bool) -> Source:
    """Return `new` with the training types and labels. A table is matched by name, an array only `by_position`."""
    source = _open_by_name_or_position(new, recipe, by_position)
    if is_table(new) or get_series_name(new):  # an array has no names or formats, and may be very wide
        source = apply_training_types(source, recipe.input_kinds, recipe.formats)
        source = add_calendar_columns(source, recipe.predictor_columns)
    return match_labels(source, recipe.levels_by_column, recipe.kinds)


def _open_by_name_or_position(new: Any, recipe: Recipe, by_position: bool) -> Source:
    features = recipe.design.columns
    is_series = get_library_name(new) == "pandas" and new.ndim == 1
    if is_series and new.name not in features and new.index.isin(features).any():
        new = [new.to_dict()]  # one row of a frame
    if is_table(new) or get_series_name(new):
        source = open_features(new)
        has_no_names = by_position and features == tuple(f"x{k + 1}" for k in range(len(features)))
        if not has_no_names or not hasattr(new, "to_numpy") or any(name in source.names for name in features):
            return source
        new = new.to_numpy()
    elif not by_position and len(features) > 1:
        raise LeastwiseError(
            f"This fit finds its columns by name. Give a table or a dict with {format_list(features)}."
        )
    return open_matrix(new, features)


def map_rows(recipe: Recipe, source: Source, function: Callable[[Rows], np.ndarray], width: int) -> np.ndarray:
    """Return `function` of the rows in source order, shape (n, width); NaN where a required value is missing."""
    for name in recipe.columns:
        source.require_column(name)
    map_block = partial(_map_block, recipe, function, width, bool(_find_mismatched_columns(recipe, source)))
    if not isinstance(source, MemorySource):
        return np.concatenate(source.reduce(lambda block: [map_block(block)], recipe.columns, recipe.block_rows))
    results = np.empty((len(source), width), order="F")  # whose columns a table takes without a copy

    def write_block(block: Block) -> None:
        start = block.offset - source.first_row
        results[start : start + len(block)] = map_block(block)

    source.reduce(write_block, recipe.columns, recipe.block_rows)
    return results


def _map_block(
    recipe: Recipe, function: Callable[[Rows], np.ndarray], width: int, has_mismatch: bool, raw_block: Block
) -> np.ndarray:
    if has_mismatch:
        require_training_kinds(recipe, raw_block)
    block, _ = recipe.row_filter.apply(raw_block)
    if len(block) == len(raw_block) > 0:
        return function(recipe.build_rows(block)).reshape(len(block), width)
    results = np.full((len(raw_block), width), np.nan)
    if len(block):
        is_complete = np.isin(raw_block.row_numbers, block.row_numbers)
        results[is_complete] = function(recipe.build_rows(block)).reshape(len(block), width)
    return results


def require_training_kinds(recipe: Recipe, block: Block) -> None:
    """Raise if a numeric column of `block` has another kind or unit than in training."""
    for name in _find_mismatched_columns(recipe, MemorySource(block.store)):
        _require_all_missing(name, block, recipe.kinds.get(name, ColumnKind.NUMBER))


def _find_mismatched_columns(recipe: Recipe, source: Source) -> list[str]:
    """Return the numeric columns that now have another kind, which is valid only if they are empty. Check units."""
    mismatched = []
    for name in recipe.numeric_columns:
        kind, was_date = source.get_kind(name), recipe.kinds.get(name) is ColumnKind.DATE
        if not kind.is_numeric or was_date != (kind is ColumnKind.DATE):
            mismatched.append(name)
        elif recipe.formats is not None and (unit := source.get_format(name).unit):
            require_same_unit(name, unit, recipe.formats.get(name, NO_FORMAT).unit)
    return mismatched


def _require_all_missing(name: str, block: Block, training_kind: ColumnKind) -> None:
    if (block.get_labels(name).codes < 0).all():
        return
    expected, actual = ("dates", "numbers") if training_kind is ColumnKind.DATE else ("numbers", "dates")
    require_numeric_column(name, MemorySource(block.store), f"The fit used {expected}")
    raise LeastwiseError(f"Column {name!r} holds {actual}, but the fit used {expected}. Convert it.")
