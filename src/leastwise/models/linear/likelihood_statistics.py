"""The deviance, dispersion and information criteria of a maximum likelihood fit, by R's conventions."""

from dataclasses import replace
from functools import partial
from math import nan

import numpy as np

from leastwise.design.recipe import Rows
from leastwise.families.family import Family
from leastwise.models.core.dispersion import sum_pearson_squares
from leastwise.models.core.fit_statistics import compute_information_criteria, compute_normal_log_likelihood
from leastwise.models.core.spec import ModelSpec
from leastwise.solvers.glm.maximum_likelihood import LikelihoodOptimum, LikelihoodProblem
from leastwise.solvers.glm.null_model import sum_over_responses
from leastwise.solvers.linear.basis import Basis

_PERFECT_FIT_TOLERANCE = 1e-13  # of the residuals, relative to the means


def get_weight_scale(spec: ModelSpec, problem: LikelihoodProblem) -> float:
    """Return the divisor of the likelihood: the mean of sampling weights, whose scale is arbitrary, and otherwise 1."""
    dataset = problem.dataset
    if (spec.weight_type if spec.family.has_dispersion else dataset.recipe.weight_type) != "sampling":
        return 1.0
    if spec.trials is None:
        return problem.system.cross_products.gram.total_weight / dataset.observation_count
    name = spec.weights
    assert name is not None
    return dataset.reduce(lambda rows: float(rows.block.get_numbers(name).sum())) / dataset.observation_count


def compute_likelihood_statistics(
    spec: ModelSpec,
    problem: LikelihoodProblem,
    optimum: LikelihoodOptimum,
    rank: float | None = None,
    null_loss: float | None = None,
) -> dict[str, float]:
    """A penalised fit gives its effective `rank` and the `null_loss`, which otherwise follow from the arguments."""
    family, dataset, scale = problem.family, problem.dataset, get_weight_scale(spec, problem)
    count, rank = dataset.observation_count, len(optimum.coef) if rank is None else rank
    null_loss = problem.null_model.loss if null_loss is None else null_loss
    df = count * family.predictor_count - rank
    statistics = {
        "n": count,
        "n_dropped": dataset.row_counts.dropped_count,
        "df_resid": df,
        "deviance": max(2 * optimum.loss / scale, 0.0),
        "null_deviance": 2 * null_loss / scale,
        "pseudo_r2": 1 - optimum.loss / null_loss if null_loss > 0 else nan,
    }
    if family.is_categorical:
        log_likelihood = -optimum.loss
        statistics["log_loss"] = optimum.loss / float(problem.class_totals.sum())
    else:
        log_likelihood, pearson_statistic = _compute_likelihood_and_pearson(problem, optimum)
        if family.has_dispersion and not pearson_statistic:
            statistics["deviance"], log_likelihood = 0.0, nan
        statistics["dispersion"] = pearson_statistic / scale / df if df > 0 else nan
    statistics |= family.get_estimates()
    parameter_count = rank + family.has_dispersion + len(family.get_estimates())
    if family.is_normal and dataset.recipe.weight_type != "frequency":  # as for least squares
        log_weight_sum = problem.system.cross_products.log_weight_sum
        log_likelihood = scale * compute_normal_log_likelihood(max(2 * optimum.loss, 0.0), count, log_weight_sum)
    statistics |= compute_information_criteria(log_likelihood / scale, parameter_count, count)
    return statistics | ({"penalised_log_likelihood": -optimum.objective} if problem.firth else {})


def _compute_likelihood_and_pearson(problem: LikelihoodProblem, optimum: LikelihoodOptimum) -> tuple[float, float]:
    """Return the log-likelihood, at the mean deviance as any dispersion, and the Pearson statistic."""
    family, recipe, dispersion = problem.family, problem.dataset.recipe, 1.0
    if family.has_dispersion:
        dispersion = 2 * optimum.loss / problem.system.cross_products.gram.total_weight if optimum.loss > 0 else nan
    trials = None
    if family.accepts_trials:
        trials = recipe.trials or (recipe.weights if recipe.weight_type == "precision" else None)
    saturated, pearson_statistic, pearson_scale = problem.dataset.reduce(
        partial(_sum_block, family, problem.system.basis, optimum.coef, dispersion, trials)
    )
    is_perfect = family.has_dispersion and pearson_statistic <= _PERFECT_FIT_TOLERANCE**2 * pearson_scale
    return saturated - optimum.loss / dispersion, 0.0 if is_perfect else pearson_statistic


def _sum_block(
    family: Family, basis: Basis, coef: np.ndarray, dispersion: float, trials: str | None, rows: Rows
) -> tuple[float, float, float]:
    if trials is None:
        saturated = sum_over_responses(partial(family.compute_saturated_log_likelihood, dispersion=dispersion), rows)
    else:
        row_dispersion = 1 / np.maximum(rows.block.get_numbers(trials), 1e-300)
        saturated = rows.apply_weights(family.compute_saturated_log_likelihood(rows.y, row_dispersion)).sum()
    eta = rows.add_offset(basis.transform_rows(rows.x).dot(coef))
    # The Pearson statistic of responses of 0 is the scale of its rounding error.
    scale = sum_pearson_squares(family, eta, replace(rows, y=np.zeros(len(rows)))) if family.has_dispersion else 0.0
    return float(saturated), sum_pearson_squares(family, eta, rows), scale
