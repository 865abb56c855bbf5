"""The options that name a column or give an array: weights, groups, order and trials."""

from numbers import Real
from typing import Any

import numpy as np

from leastwise.data.adaptation import match_column_names
from leastwise.data.columns import ColumnKind
from leastwise.data.conversion import get_library_name
from leastwise.data.source import MemorySource, Source
from leastwise.design.resolution import require_numeric_column, resolve_group
from leastwise.errors import LeastwiseError, Option
from leastwise.io.sources import is_table


def attach_roles(
    source: Source, *, weights: Any = None, groups: Any = None, order: Any = None, trials: Any = None
) -> tuple[Source, dict[str, Any]]:
    """Resolve options that take a column name or an array. Arrays are attached to the source as columns."""

    def resolve_column(role: str, value: Any) -> str:
        nonlocal source
        if isinstance(value, str):
            source = match_column_names(source, [value])
            source.require_column(value)
            return value
        name = source.make_unique_name(f"({role})")
        source = source.with_column(name, value)
        return name

    if isinstance(trials, Real) and isinstance(source, MemorySource):
        trials = np.full(len(source), trials)
    roles: dict[str, Any] = {}
    for role, value in (("weights", weights), ("order", order), ("trials", trials)):
        roles[role] = None if value is None else resolve_column(role, value)
    if roles["trials"] is not None:
        require_numeric_column(roles["trials"], source, t"{Option('trials')} needs numbers")
    if roles["weights"] is not None:
        require_numeric_column(roles["weights"], source, t"{Option('weights')} needs numbers")
        if source.get_kind(roles["weights"]) is ColumnKind.DATE:
            raise LeastwiseError(t"{Option('weights')} needs numbers, but column {roles['weights']!r} holds dates.")
    if roles["order"] is not None and not source.head(1).store.get_column(roles["order"]).is_ordered:
        require_numeric_column(roles["order"], source, t"{Option('order')} needs numbers, dates or ordered categories")
    names = [resolve_column("groups", grouping) for grouping in _split_groupings(groups, source)]
    roles["groups"] = tuple(resolve_group([name], source) for name in dict.fromkeys(names))
    return source, roles


def _split_groupings(groups: Any, source: Source) -> list[Any]:
    """Split `groups` into groupings: a 2-D table or a list of names or arrays is several, and labels are one."""
    if groups is None:
        return []
    if getattr(groups, "ndim", 1) == 2 or hasattr(type(groups), "columns"):
        if not is_table(groups):
            return list(groups.T)
        return groups.columns if get_library_name(groups) == "pyarrow" else [groups[name] for name in groups.columns]
    if isinstance(groups, list | tuple) and all(hasattr(item, "__len__") for item in groups):
        are_names = all(isinstance(item, str) and item in source.names for item in groups)
        if are_names or len(source.head(len(groups) + 1)) != len(groups):
            return list(groups)
    return [groups]
