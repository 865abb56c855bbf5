"""Generalised estimating equations: population-averaged coefficients, with cluster-robust standard errors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.data.placeholders import get_display_name
from leastwise.design.dataset import Dataset
from leastwise.design.learning import learn_recipe
from leastwise.design.resolution import resolve_group
from leastwise.errors import LeastwiseError, ModelFunction, Option
from leastwise.families.family import Family
from leastwise.formatting import format_count
from leastwise.inference.covariance import CovarianceSpec
from leastwise.inference.effective_groups import GroupShares
from leastwise.inference.estimate import Estimate
from leastwise.models.core.estimators import Gee
from leastwise.models.core.fit import FittedModel, ModelPart, create_fit
from leastwise.models.core.fit_statistics import compute_fit_statistics
from leastwise.models.core.rank import build_full_rank_system, list_alias_notices
from leastwise.models.core.residual_variance import ResidualVarianceModel
from leastwise.models.core.spec import ModelSpec
from leastwise.models.mixed.independent_rows import fit_independent_rows
from leastwise.notices import Notice
from leastwise.solvers.gee.equations import GeeSolution, solve_gee
from leastwise.solvers.linear.conditioning import NormalEquations
from leastwise.solvers.linear.least_squares import solve_least_squares

MAX_GEE_COLUMNS = 500
_FEW_GROUPS = 40


@dataclass(frozen=True, eq=False)
class GeePart(ModelPart):
    def estimate_error_variance(self, fit: FittedModel) -> ResidualVarianceModel:
        """At worst a group's rows carry no more information on the variance than one row would."""
        return ResidualVarianceModel(fit.statistics["sigma"] ** 2, fit.estimate.df)


def fit_gee(spec: ModelSpec, options: Gee, dataset: Dataset) -> FittedModel:
    dataset = _combine_groups(spec, dataset)
    if dataset.recipe.design.width > MAX_GEE_COLUMNS:
        raise LeastwiseError(
            t"The design has {dataset.recipe.design.width:,} columns, and gee takes at most {MAX_GEE_COLUMNS}. "
            t"Use fewer terms, or ols or logistic with {Option('cluster')}."
        )
    system, (group,) = build_full_rank_system(dataset), dataset.recipe.groups
    basis, group_count, is_corrected = system.basis, len(group.levels), options.correction is not None
    if group_count <= basis.rank:
        raise LeastwiseError(
            t"The errors of {format_count(basis.rank, 'coefficient')} need more groups than that, but "
            t"{get_display_name(group.label)} "
            t"has {group_count}. Use fewer terms, or {ModelFunction('mixed')}."
        )
    family, start, tss = _fit_start(spec, dataset, system)
    sum_shares = partial(GroupShares.from_information, basis)
    solution = solve_gee(dataset, system, family, options.corr, start, sum_shares, corrected=is_corrected)
    coef, df = solution.coef, group_count - basis.rank
    estimate = Estimate(basis, coef, basis.to_design_coef(coef), solution.covariance, df, solution.undefined_columns)
    if is_corrected:
        estimate = replace(estimate, df_approximation=solution.group_summary.compute_df(basis, df))
    statistics = compute_fit_statistics(
        dataset, solution.root.pearson_chi_squared, tss, dataset.row_counts.used_count, basis.rank
    )
    if not spec.family.has_additive_errors:
        statistics = {name: statistics[name] for name in ("n", "n_dropped", "df_resid")}
        if not family.is_categorical:
            statistics["dispersion"] = solution.root.pearson_chi_squared / statistics["df_resid"]
    statistics |= family.get_estimates()
    notices = [*list_alias_notices(dataset, system), *_list_correlation_notices(dataset, options.corr, solution)]
    if estimate.undefined_columns:
        names = tuple(dataset.recipe.design.names[k] for k in estimate.undefined_columns)
        notices.append(Notice("undefined_gee_errors", {"columns": names}))
    if not is_corrected and group_count < _FEW_GROUPS:
        notices.append(Notice("uncorrected_gee_sandwich", {"groups": group_count}))
    return create_fit(
        spec,
        dataset,
        estimate,
        notices,
        column_means=system.means,
        statistics={**statistics, "n_groups": group_count, "working_correlation": solution.root.rho},
        covariance_spec=CovarianceSpec("gee"),
        part=GeePart(),
        bread=np.linalg.inv(solution.moments.gram[:-1, :-1]),
    )


def _combine_groups(spec: ModelSpec, dataset: Dataset) -> Dataset:
    """Return the dataset with one grouping: the combinations of the spec's columns."""
    if not spec.groups:
        raise LeastwiseError(t"{Option('groups')} must name the column that says which rows belong together.")
    if len(spec.groups) == 1:
        return dataset
    combined = replace(dataset.recipe, groups=(resolve_group(spec.groups, dataset.source),))
    return replace(dataset, recipe=learn_recipe(combined, dataset.source))


def _fit_start(spec: ModelSpec, dataset: Dataset, system: NormalEquations) -> tuple[Family, np.ndarray, float]:
    """Return the family with any theta, the coefficients and any total sum of squares, for independent rows."""
    if spec.family.has_additive_errors:
        solution = solve_least_squares(dataset, system)
        if not solution.rss:
            raise LeastwiseError(
                t"The terms fit the response exactly, so there is no correlation to estimate. "
                t"Use {ModelFunction('ols')}."
            )
        return spec.family, solution.coef, solution.tss
    family, optimum = fit_independent_rows(dataset, system, spec.family)
    return family, optimum.coef, np.nan


def _list_correlation_notices(dataset: Dataset, corr: str, solution: GeeSolution) -> Iterator[Notice]:
    order, root, lag_sums = dataset.recipe.order, solution.root, solution.moments.autocorrelation
    if solution.moments.group_sizes.max() == 1:
        yield Notice("singleton_groups")
        return
    if abs(root.estimated_rho - root.rho) > 1e-9:
        yield Notice("correlation_clipped", {"estimated": root.estimated_rho, "used": root.rho})
    if lag_sums and order is None:
        yield Notice("ar1_row_order")
    elif lag_sums and lag_sums.time_step_ranges[1].max() > 1.25 * lag_sums.time_step_ranges[0].min():
        yield Notice("uneven_time_steps", {"order": order})
    if order is not None and corr != "ar1":
        yield Notice("order_unused", {"corr": corr})
