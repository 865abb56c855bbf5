"""Least squares with absorbed fixed effects."""

from collections.abc import Iterator
from dataclasses import replace
from math import nan

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.inference.covariance import CovarianceSpec
from leastwise.inference.estimate import Estimate, compute_wald_f_statistics
from leastwise.models.absorbed.regression import WithinRegression, uncentre_estimate
from leastwise.models.absorbed.result import AbsorbedEffects, WithinPart
from leastwise.models.absorbed.within import WithinColumns
from leastwise.models.core.fit import FittedModel, create_fit
from leastwise.models.core.fit_statistics import compute_fit_statistics, compute_normal_criteria
from leastwise.models.core.spec import ModelSpec
from leastwise.models.linear.row_weights import resolve_weight_type
from leastwise.notices import Notice


def fit_absorbed_least_squares(spec: ModelSpec, dataset: Dataset) -> FittedModel:
    dataset = resolve_weight_type(spec, dataset)
    within = WithinColumns.from_dataset(dataset)
    regression = WithinRegression.solve(within, dataset, dataset.recipe.design.names[1:])
    inference, count = regression.compute_estimate(spec.covariance), dataset.observation_count
    fit = create_within_fit(spec, dataset, regression, inference, regression.rss, regression.solution.tss)
    criteria = compute_normal_criteria(dataset, regression.rss, within.log_weight_sum, count - regression.df)
    return replace(fit, statistics={**fit.statistics, **criteria})


def create_within_fit(
    spec: ModelSpec,
    dataset: Dataset,
    regression: WithinRegression,
    inference: tuple[Estimate, CovarianceSpec, list[Notice]],
    rss: float,
    within_tss: float,
) -> FittedModel:
    """Return the fit of a regression whose columns correspond to the design's. `inference` is on the centred ones."""
    within, design, count = regression.within, dataset.recipe.design, dataset.observation_count
    centred, covariance_spec, covariance_notices = inference
    estimate, tss = uncentre_estimate(centred, within, within.means[-1]), within.squares[-1]
    statistics = compute_fit_statistics(
        dataset, rss, float(tss), within.weight_sum, count - regression.df, spec.weight_type
    )
    absorbed, slope_count = None, design.width - design.intercept
    if within.equations is not None:
        statistics["within_r2"] = 1 - rss / within_tss if within_tss > within.noise[-1] ** 2 else nan
        effects = within.compute_residual_effects(estimate.design_coef[1:])
        absorbed = build_absorbed_effects(regression, effects, rss / regression.df)
    fit_notices = [] if rss else [Notice("perfect_fit" if tss else "constant_response")]
    return create_fit(
        spec,
        dataset,
        estimate,
        [*regression.list_alias_notices(), *list_effect_notices(within), *covariance_notices, *fit_notices],
        column_means=np.append(np.ones(int(design.intercept)), within.sample_means[:slope_count]),
        statistics=statistics | compute_wald_f_statistics(estimate, design.intercept),
        covariance_spec=covariance_spec,
        part=WithinPart(absorbed),
        is_heteroscedastic=not covariance_spec.assumes_equal_variance or dataset.recipe.variance_design is not None,
    )


def build_absorbed_effects(
    regression: WithinRegression, effects: tuple[np.ndarray, ...], dispersion: float
) -> AbsorbedEffects:
    within, slope_count = regression.within, regression.within.recipe.design.width - 1
    assert within.equations is not None
    column_effects = tuple(values[:, :slope_count].copy() for values in within.effects)
    bread = regression.solution.bread
    return AbsorbedEffects(effects, column_effects, within.level_row_counts, within.equations, bread, dispersion)


def list_effect_notices(within: WithinColumns) -> Iterator[Notice]:
    if within.equations is None:
        return
    counts = within.level_row_counts
    is_frequency = within.recipe.weight_type == "frequency" and within.recipe.weights is not None
    if not is_frequency and (singleton_count := sum(int(np.count_nonzero(rows == 1)) for rows in counts)):
        yield Notice("singleton_levels", {"count": singleton_count})
    if redundant_count := sum(map(len, counts)) - (len(counts) - 1) - within.equations.rank:
        yield Notice("disconnected_effects", {"count": redundant_count})
