"""The schemas of absorbed effects and of the Anderson-Rubin test."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse

from leastwise.inference.anderson_rubin import AndersonRubinTest
from leastwise.models.absorbed.result import AbsorbedEffects, WithinPart
from leastwise.models.absorbed.within import sort_factors
from leastwise.models.core.fit import FittedModel
from leastwise.serialization.codec import define_schema
from leastwise.serialization.schema.parts.registry import define_part
from leastwise.serialization.schema.predicates import has_shape, is_finite, is_in_range
from leastwise.solvers.absorbed.equations import EffectEquations


def _extract_tables(equations: EffectEquations) -> dict[str, Any]:
    """Store the values, row indices and column indices of each table."""
    return {"tables": tuple((table.data, *table.coords) for table in map(scipy.sparse.coo_array, equations.tables))}


def _build_equations(totals: tuple[np.ndarray, ...], tables: tuple[tuple[np.ndarray, ...], ...]) -> EffectEquations:
    pairs = zip(tables, combinations(map(len, totals), 2), strict=True)
    matrices = (
        scipy.sparse.csr_array((values * 1.0, (rows, columns)), shape) for (values, rows, columns), shape in pairs
    )
    return EffectEquations(totals, tuple(matrices))


@define_schema(
    "effect_equations",
    EffectEquations,
    "totals tables",
    types={"tables": tuple[tuple[np.ndarray, ...], ...]},
    extract=_extract_tables,
    build=_build_equations,
)
def _validate_effect_equations(equations: EffectEquations) -> Iterable[bool]:
    for values in (*equations.totals, *(scipy.sparse.coo_array(table).data for table in equations.tables)):
        yield is_finite(values, len(values)) and bool((values > 0).all())


define_schema("absorbed_effects", AbsorbedEffects, "effects column_effects level_row_counts equations bread dispersion")


@define_schema(
    "anderson_rubin", AndersonRubinTest, "estimate scale coefficients covariances f_ratio df_resid std_error t_df"
)
def _validate_anderson_rubin(test: AndersonRubinTest) -> Iterable[bool]:
    count = test.coefficients.shape[1]
    yield is_finite(test.coefficients, 2, count) and is_finite(test.covariances, 3, count, count)
    yield count > 0 and test.scale > 0


@define_part("within", WithinPart, "absorbed weak_columns anderson_rubin allows_wald")
def _validate_within_part(fit: FittedModel, part: WithinPart) -> Iterable[bool]:
    width, absorbed = fit.recipe.design.width, part.absorbed
    yield (absorbed is not None) == bool(fit.recipe.absorbed) and fit.estimate.covariance is not None
    yield all(0 <= column < width for column in part.weak_columns) and "df_resid" in fit.statistics
    if absorbed is not None:
        yield fit.recipe.design.intercept and is_finite(absorbed.bread, fit.basis.rank, fit.basis.rank)
        arrays = absorbed.effects, absorbed.column_effects, absorbed.level_row_counts, absorbed.equations.totals
        for factor, effects, column_effects, counts, totals in zip(sort_factors(fit.recipe), *arrays, strict=True):
            yield all(has_shape(values, len(factor.levels)) for values in (effects, totals))
            yield is_in_range(counts, np.inf, len(factor.levels))
            yield is_finite(column_effects, len(factor.levels), width - 1) and bool(np.isfinite(effects).any())
