"""Poisson regression with absorbed fixed effects: each Newton step is an absorbed weighted least-squares fit."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Rows
from leastwise.design.transformed import TransformedDataset
from leastwise.design.variables import Factor
from leastwise.errors import LeastwiseError, format_list
from leastwise.families.family import Family
from leastwise.inference.estimate import Estimate
from leastwise.inference.scores import build_scores
from leastwise.models.absorbed.covariance import apply_within_sandwich
from leastwise.models.absorbed.least_squares import build_absorbed_effects, list_effect_notices
from leastwise.models.absorbed.regression import WithinRegression, uncentre_estimate
from leastwise.models.absorbed.result import MIN_EFFECT, WithinPart
from leastwise.models.absorbed.within import WithinColumns, get_level_codes, sort_factors, sum_effects
from leastwise.models.core.fit import FittedModel, create_fit
from leastwise.models.core.fit_statistics import compute_information_criteria
from leastwise.models.core.spec import ModelSpec
from leastwise.models.linear.row_weights import resolve_covariance, resolve_weight_type
from leastwise.notices import Notice
from leastwise.solvers.line_search import halve_step

_MAX_STEPS = 40
_TOLERANCE = 1e-7  # of the largest change of a row's linear predictor; the next change would be about its square


@dataclass(frozen=True, eq=False)
class _Point:
    """Values of the parameters. It holds no data, so reducers may refer to it."""

    factors: tuple[Factor, ...]
    coef: np.ndarray  # of the design columns
    effects: tuple[np.ndarray, ...]  # minus infinity for a level whose counts are all zero

    def compute_eta(self, rows: Rows) -> np.ndarray:
        effects = sum_effects(self.effects, get_level_codes(self.factors, rows.block))
        return np.where(np.isinf(effects), MIN_EFFECT, rows.add_offset(rows.x.dot(self.coef) + effects))

    def add_step(self, step: _Point, size: float) -> _Point:
        effects = tuple(old + size * change for old, change in zip(self.effects, step.effects, strict=True))
        return _Point(self.factors, self.coef + size * step.coef, effects)

    def build_working_rows(self, start_mean: float | None, rows: Rows) -> Rows:
        """Return the IRLS weights, and as response the step's target. The first step starts from the counts."""
        eta = self.compute_eta(rows)
        is_free = eta > MIN_EFFECT
        start = eta if start_mean is None else np.where(is_free, np.log((rows.y + start_mean) / 2), MIN_EFFECT)
        mean = np.exp(start.clip(MIN_EFFECT))
        target = np.where(is_free, start - eta + rows.y / mean - 1, 0)
        return replace(rows, y=target, weights=rows.apply_weights(mean), offset=None)


def fit_absorbed_poisson(spec: ModelSpec, dataset: Dataset) -> FittedModel:
    if not (spec.family.accepts_exposure and spec.family.is_canonical):
        raise LeastwiseError(
            f"Fixed effects cannot be absorbed in {spec.family.name} regression with the {spec.family.link.name} link: "
            "with few rows for each level, the effects' errors would bias the coefficients. Poisson regression with "
            "the log link has no such bias, and suits any non-negative response. Or use random effects: (1 | g)."
        )
    dataset = resolve_weight_type(spec, dataset)
    factors, design = sort_factors(dataset.recipe), dataset.recipe.design
    weight_sum, column_sums, level_sums = dataset.reduce(partial(_sum_counts, factors))
    if not (total := level_sums[0].sum()):
        raise LeastwiseError("The response is zero in every row, so a Poisson regression has no finite coefficients.")
    start = _Point(factors, np.zeros(design.width), tuple(np.where(sums > 0, 0, -np.inf) for sums in level_sums))
    point, regression = _maximise_likelihood(dataset, start, total / weight_sum)
    point, within, bread = _centre_effects(point, regression.within), regression.within, regression.solution.bread
    regression.require_residual_df()
    basis = regression.system.basis
    estimate = Estimate(basis, np.zeros(basis.rank), np.zeros(design.width), bread)
    covariance_spec, notices = resolve_covariance(spec, dataset.recipe), list[Notice]()
    if not covariance_spec.is_classical:
        scores = build_scores(spec.family, basis, estimate.coef)
        centred = TransformedDataset.from_dataset(dataset, True, design.names[1:], partial(_build_count_rows, within))
        estimate, covariance_spec, notices = apply_within_sandwich(
            estimate, centred, scores, bread, covariance_spec, within
        )
    estimate = uncentre_estimate(estimate, within, 0.0)
    to_design = estimate.basis.to_design_coef(np.eye(basis.rank))[basis.retained]
    estimate = replace(estimate, coef=np.linalg.solve(to_design, point.coef[basis.retained]), design_coef=point.coef)
    if zero_count := sum(int(np.isinf(effects).sum()) for effects in point.effects):
        notices.append(Notice("zero_count_levels", {"count": zero_count}))
    statistics = _compute_statistics(spec, dataset, point, regression, weight_sum)
    dispersion = 1.0 if covariance_spec.is_classical else max(statistics["dispersion"], 1.0)
    return create_fit(
        spec,
        dataset,
        estimate,
        [*regression.list_alias_notices(), *list_effect_notices(within), *notices],
        column_means=column_sums / weight_sum,
        statistics=statistics,
        covariance_spec=covariance_spec,
        part=WithinPart(build_absorbed_effects(regression, point.effects, dispersion)),
    )


def _build_count_rows(within: WithinColumns, rows: Rows) -> Rows:
    """Return the transformed columns with eta as the offset. A sandwich needs the row weights, not those of IRLS."""
    working = within.build_rows(None, rows)
    assert working.weights is not None
    mean = working.weights if rows.weights is None else working.weights / rows.weights
    return replace(working, y=mean * (1 + working.y).clip(0), weights=rows.weights, offset=np.log(mean))


def _sum_counts(factors: tuple[Factor, ...], rows: Rows) -> tuple[float, np.ndarray, tuple[np.ndarray, ...]]:
    weights, codes = rows.apply_weights(np.ones(len(rows))), get_level_codes(factors, rows.block)
    sums = (np.bincount(c, weights * rows.y, len(factor.levels)) for factor, c in zip(factors, codes, strict=True))
    return float(weights.sum()), rows.x.tdot(weights), tuple(sums)


def _maximise_likelihood(dataset: Dataset, point: _Point, start_mean: float) -> tuple[_Point, WithinRegression]:
    """Return the optimum, verified by a negligible Newton step, and the regression of that step."""
    names, loss, retained = dataset.recipe.design.names, np.inf, None
    for iteration in range(_MAX_STEPS):
        transform = partial(point.build_working_rows, None if iteration else start_mean)
        within = WithinColumns.from_dataset(dataset, transform)
        regression = WithinRegression.solve(within, dataset, names[1:])
        if retained is not None and not np.array_equal(retained, regression.system.basis.retained):
            break  # only rows whose means have vanished determine a coefficient
        retained, solution = regression.system.basis.retained, regression.solution
        solved = Estimate(regression.system.basis, solution.coef, solution.design_coef)
        coef = uncentre_estimate(solved, within, within.means[-1]).design_coef
        step = _Point(point.factors, coef, within.compute_residual_effects(coef[1:]))
        max_loss = loss + 1e-10 * (abs(loss) + within.weight_sum)
        evaluate = partial(_evaluate_step, dataset, point, step)
        if not (found := halve_step(evaluate, lambda _, trial: trial[1] <= max_loss)):  # noqa: B023
            break
        size, (point, loss, changes) = found
        if iteration and max(changes) < _TOLERANCE * size:
            return point, regression
    ranges = dataset.reduce(lambda rows: [np.ptp(rows.x.toarray()[:, 1:], axis=0)])
    sizes = np.abs(step.coef[1:]) * np.mean(ranges, axis=0)
    diverging = [name for name, size in zip(names[1:], sizes, strict=True) if size > 0.01]
    raise LeastwiseError(
        f"The likelihood has no maximum: {format_list(diverging or [factor.label for factor in point.factors])} "
        "can predict some zero counts perfectly, given the fixed effects (separation). Remove that term or those rows."
    )


def _evaluate_step(dataset: Dataset, point: _Point, step: _Point, size: float) -> tuple[_Point, float, list[float]]:
    """Return the point after the fraction `size` of `step`, its loss, and each block's largest change in eta."""
    candidate = point.add_step(step, size)

    def evaluate_block(rows: Rows) -> tuple[float, list[float]]:
        eta = candidate.compute_eta(rows)
        with np.errstate(over="ignore"):
            loss = float(rows.apply_weights(np.exp(eta) - rows.y * eta).sum())
        return loss, [float(np.abs(eta - point.compute_eta(rows)).max())]

    return candidate, *dataset.reduce(evaluate_block)


def _centre_effects(point: _Point, within: WithinColumns) -> _Point:
    """Move the mean of each factor's finite effects, over the rows, to the intercept."""
    coef, centred = point.coef.copy(), []
    for effects, counts in zip(point.effects, within.level_row_counts, strict=True):
        mean = np.average(effects[is_finite := np.isfinite(effects)], weights=counts[is_finite])
        coef[0] += mean
        centred.append(effects - mean)
    return _Point(point.factors, coef, tuple(centred))


def _compute_statistics(
    spec: ModelSpec, dataset: Dataset, point: _Point, regression: WithinRegression, weight_sum: float
) -> dict[str, float]:
    count, df = dataset.observation_count, regression.df
    scale = weight_sum / count if dataset.recipe.weight_type == "sampling" else 1.0  # their scale is arbitrary
    deviance, pearson, log_likelihood, fraction_count = dataset.reduce(partial(_sum_fit, spec.family, point)) / scale
    return {
        "n": count,
        "n_dropped": dataset.row_counts.dropped_count,
        "df_resid": df,
        "deviance": float(deviance),
        "dispersion": float(pearson / df),
        **compute_information_criteria(np.nan if fraction_count else float(log_likelihood), count - df, count),
    }


def _sum_fit(family: Family, point: _Point, rows: Rows) -> np.ndarray:
    y, mean = rows.y, np.exp(point.compute_eta(rows))
    terms = family.compute_deviance(y, mean), (y - mean) ** 2 / mean, family.compute_log_likelihood(y, mean), y % 1 > 0
    return rows.apply_weights(np.array(terms)).sum(axis=1)
