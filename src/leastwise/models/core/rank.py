"""The rank of a design: the check for enough rows, and notices of aliased columns."""

import numpy as np

from leastwise.data.source import MemorySource
from leastwise.design.dataset import Dataset
from leastwise.design.terms import INTERCEPT
from leastwise.errors import LeastwiseError, ModelFunction
from leastwise.formatting import format_count
from leastwise.notices import Notice
from leastwise.solvers.linear.conditioning import NormalEquations, build_normal_equations
from leastwise.solvers.linear.cross_products import CrossProducts, require_max_width

_MAX_ALIAS_NOTICES = 5


def build_full_rank_system(dataset: Dataset, sums: CrossProducts | None = None) -> NormalEquations:
    """Return the result of `build_normal_equations`, for a design that must have more rows than its rank."""
    require_max_width(dataset)
    width = dataset.recipe.design.width
    is_wide = width > 500 and isinstance(dataset.source, MemorySource) and len(dataset.source) < 10 * width
    if is_wide and dataset.row_counts.used_count <= width:  # counting rows is cheaper than factorising
        raise _build_row_count_error(dataset, width)
    system = build_normal_equations(dataset, sums=sums)
    if system.cross_products.row_count <= system.basis.rank:
        raise _build_row_count_error(dataset, width)
    return system


def _build_row_count_error(dataset: Dataset, width: int) -> LeastwiseError:
    counts = dataset.row_counts
    dropped = f" ({counts.dropped_count:,} more had missing values or no weight)" if counts.dropped_count else ""
    return LeastwiseError(
        t"Too few rows: {format_count(width, 'coefficient')} need at least {width + 1:,}, but the data has "
        t"{counts.used_count:,}{dropped}. Add rows, remove terms, "
        t"or use {ModelFunction('ridge')} or {ModelFunction('lasso')}."
    )


def list_alias_notices(dataset: Dataset, system: NormalEquations) -> list[Notice]:
    basis, names = system.basis, dataset.recipe.design.names
    notices = []
    for column, relation in zip(basis.aliased[:_MAX_ALIAS_NOTICES], basis.null_space.T, strict=False):
        loadings = np.abs(relation) * system.norms
        involved = np.flatnonzero(loadings > 1e-6 * loadings.max())
        if partners := tuple(names[k] for k in involved if k != column and names[k] != INTERCEPT):
            notices.append(Notice("aliased_column", {"column": names[column], "partners": partners}))
        else:
            notices.append(Notice("constant_column", {"column": names[column]}))
    if len(remaining := basis.aliased[_MAX_ALIAS_NOTICES:]):
        notices.append(Notice("more_aliased_columns", {"columns": tuple(names[k] for k in remaining)}))
    return notices
