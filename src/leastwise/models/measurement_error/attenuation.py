"""Regression corrected for attenuation by measurement errors of known variance."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import nan

import numpy as np

from leastwise.data.columns import ColumnKind
from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Recipe
from leastwise.design.variables import NumericVariable
from leastwise.errors import LeastwiseError, Option, format_list, suggest_name
from leastwise.formatting import format_short
from leastwise.inference.covariance import CovarianceSpec, apply_sandwich
from leastwise.inference.estimate import Estimate
from leastwise.inference.scores import build_scores
from leastwise.models.core.estimators import ErrorsInVariables
from leastwise.models.core.fit import FittedModel, ModelPart, create_fit
from leastwise.models.core.fit_statistics import compute_fit_statistics
from leastwise.models.core.rank import build_full_rank_system, list_alias_notices
from leastwise.models.core.spec import ModelSpec
from leastwise.notices import Notice
from leastwise.solvers.linear.conditioning import NormalEquations
from leastwise.solvers.linear.least_squares import LeastSquaresSolution, solve_least_squares
from leastwise.solvers.measurement_error.attenuation import (
    MismeasuredColumns,
    compute_corrected_meat,
    compute_reliability_matrix,
    correct_attenuation,
)

_MIN_RELIABILITY = 1e-9


@dataclass(frozen=True)
class MismeasuredFeature:
    term: str
    error_sd: float
    reliability: float
    uncorrected: float  # its least-squares coefficient


@dataclass(frozen=True, eq=False)
class AttenuationPart(ModelPart):
    features: tuple[MismeasuredFeature, ...]


def fit_errors_in_variables(spec: ModelSpec, options: ErrorsInVariables, dataset: Dataset) -> FittedModel:
    reliabilities, error_sds = options.reliability or {}, options.error_sd or {}
    if not reliabilities and not error_sds:
        raise LeastwiseError(
            t"Say which features have errors, with {Option('reliability', {'x': 0.8})} "
            t"or {Option('error_sd', {'x': 0.5})}."
        )
    if duplicates := reliabilities.keys() & error_sds.keys():
        raise LeastwiseError(
            f"{format_list(sorted(duplicates))} has both a reliability and an error_sd. Give one of them."
        )
    names = [*reliabilities, *error_sds]
    columns = np.array([_find_mismeasured_column(name, dataset.recipe) for name in names])
    system = build_full_rank_system(dataset)
    ols, basis, row_count = solve_least_squares(dataset, system), system.basis, system.cross_products.row_count
    variances = _compute_column_variances(system, columns, names)
    error_fractions = np.array([1 - reliabilities.get(name, 1) for name in names])
    error_variances = error_fractions * variances + np.array([error_sds.get(name, 0) for name in names]) ** 2
    mismeasured = MismeasuredColumns(columns, system.means[columns], error_variances * (row_count - 1), error_fractions)
    reliability_matrix = compute_reliability_matrix(mismeasured, basis, ols.bread)
    min_reliability = _require_positive_reliability(reliability_matrix, names, error_variances, variances)

    coef, bread = correct_attenuation(mismeasured, basis, ols.bread, ols.coef)
    meat, rss = compute_corrected_meat(dataset, mismeasured, basis, coef)
    df = row_count - basis.rank
    design_coef = ols.design_coef + basis.to_design_coef(coef - ols.coef)
    covariance = bread @ meat @ bread * (row_count / df)
    equation_rss = rss - float(mismeasured.error_squares @ design_coef[columns] ** 2)  # net of measurement error
    statistics = compute_fit_statistics(dataset, rss, ols.tss, row_count, basis.rank)
    statistics["corrected_r2"] = 1 - equation_rss / ols.tss if ols.tss and equation_rss >= 0 else nan
    features = zip(
        names, np.sqrt(error_variances), 1 - error_variances / variances, ols.design_coef[columns], strict=True
    )
    estimate, undefined_notices = _mark_unit_leverage(
        Estimate(basis, coef, design_coef, (covariance + covariance.T) / 2, df), spec, dataset, ols
    )
    return create_fit(
        spec,
        dataset,
        estimate,
        [*_list_notices(dataset, system, min_reliability, equation_rss), *undefined_notices],
        column_means=system.means,
        statistics=statistics,
        covariance_spec=CovarianceSpec("attenuation"),
        part=AttenuationPart(tuple(MismeasuredFeature(name, *map(float, rest)) for name, *rest in features)),
        bread=ols.bread,
    )


def _mark_unit_leverage(
    estimate: Estimate, spec: ModelSpec, dataset: Dataset, ols: LeastSquaresSolution
) -> tuple[Estimate, list[Notice]]:
    """Remove the standard errors that depend on a row of leverage 1, whose residual says nothing of its variance."""
    dispersion, scores = ols.rss / estimate.df, build_scores(spec.family, estimate.basis, ols.coef)
    classical = replace(estimate, covariance=dispersion * ols.bread)
    robust, _, notices = apply_sandwich(classical, dataset, scores, ols.bread, CovarianceSpec("HC2"))
    if (undefined := robust.undefined_directions) is None:
        return estimate, []
    covariance = estimate.covariance + dispersion * undefined.directions.T @ undefined.directions
    return replace(robust, covariance=covariance), [
        Notice(notice.code, {**notice.parameters, "kind": "sandwich"}) for notice in notices
    ]


def _find_mismeasured_column(name: str, recipe: Recipe) -> int:
    """Return the design column of the term `name`, which must be the only column that its error affects."""
    design = recipe.design
    term_index = next((index for index, term in enumerate(design.terms) if term.label == name), None)
    if term_index is None and name not in design.columns:
        hint = suggest_name(name, [term.label for term in design.terms])
        raise LeastwiseError(f"The model has no term {name!r} to be measured with error. {hint}")
    sources = {name} if term_index is None else set(design.terms[term_index].columns)
    dependent_terms = [term for term in design.terms if sources & set(term.columns)]
    first, *others = dependent_terms
    if others or first.width > 1 or not all(isinstance(v, NumericVariable) for v in first.variables):
        raise LeastwiseError(
            f"The correction needs {name!r} to be one numeric term by itself, but it enters through "
            f"{format_list(term.label for term in dependent_terms)}. "
            "Measurement error in a curve, factor or interaction is not additive."
        )
    if term_index is None:
        label = first.label
        raise LeastwiseError(f"{name!r} enters as {label}. State the error of that term, under the name {label!r}.")
    if any(recipe.kinds[source] is ColumnKind.BOOLEAN for source in sources):
        raise LeastwiseError(f"{name!r} is boolean, and misclassification is not additive error. Leave it out.")
    return design.spans[term_index][0]


def _compute_column_variances(system: NormalEquations, columns: np.ndarray, names: list[str]) -> np.ndarray:
    basis, row_count = system.basis, system.cross_products.row_count
    variances = (system.norms**2 - row_count * (system.means - basis.shift) ** 2)[columns] / (row_count - 1)
    loadings = np.abs(basis.null_space) * system.norms[:, None]
    is_aliased = (loadings[columns] > 1e-6 * loadings.max(axis=0)).any(axis=1) | np.isin(columns, basis.aliased)
    if (is_aliased := is_aliased | (variances <= 0)).any():
        raise LeastwiseError(
            f"{names[np.argmax(is_aliased)]!r} is constant or an exact combination of other columns, "
            "so it cannot have an independent error. Remove it or the columns that it is aliased with."
        )
    return variances


def _require_positive_reliability(
    reliability_matrix: np.ndarray, names: list[str], error_variances: np.ndarray, variances: np.ndarray
) -> float:
    """Return the minimum reliability of any combination of the mismeasured columns, given the others."""
    for name, reliability, error_variance, variance in zip(
        names, reliability_matrix.diagonal(), error_variances, variances, strict=True
    ):
        if reliability > _MIN_RELIABILITY:
            continue
        partial_variance = error_variance / (1 - reliability)  # given the other features
        limit = f"its own variation (SD {format_short(variance**0.5)})"
        if error_variance < variance:
            limit = f"the variation that it has beyond the other features (SD {format_short(partial_variance**0.5)})"
        raise LeastwiseError(
            f"The error stated for {name!r} (SD {format_short(error_variance**0.5)}) is not less than {limit}, so its "
            f"true variance would not be positive. Its error_sd must be below {format_short(partial_variance**0.5)}, "
            f"or its reliability above {format_short(max(1 - partial_variance / variance, 0))}."
        )
    if (min_reliability := float(np.linalg.eigvalsh(reliability_matrix)[0])) <= _MIN_RELIABILITY:
        raise LeastwiseError(
            f"The error stated for {format_list(names)} together exceeds the variation that sets them apart from each "
            "other. State smaller errors, or keep only one of them."
        )
    return min_reliability


def _list_notices(
    dataset: Dataset, system: NormalEquations, min_reliability: float, equation_rss: float
) -> Iterator[Notice]:
    yield from list_alias_notices(dataset, system)
    yield Notice("coefficients_of_true_values")
    standard_error = (1 - min_reliability) * (2 / system.cross_products.row_count) ** 0.5  # of the error variance
    if min_reliability < 4 * standard_error:
        yield Notice("weak_signal", {"share": min_reliability})
    if equation_rss < 0:
        yield Notice("overstated_measurement_error")
