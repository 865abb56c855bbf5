"""Heteroscedasticity-consistent meats for independent rows: HC0 to HC3."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.design.loaded import load_rows
from leastwise.design.matrix import Gram, get_ones
from leastwise.design.recipe import Rows
from leastwise.inference.bell_mccaffrey import compute_bell_mccaffrey_df
from leastwise.inference.cluster_batches import ClusterBatch, ClusteredRows, slice_batches
from leastwise.inference.cluster_sums import ScoreSums
from leastwise.inference.degrees_of_freedom import DegreesOfFreedom
from leastwise.inference.leverage_sums import InfluenceModel, LeverageModel, LeverageSums, factor_single_precision_bread
from leastwise.inference.meat import Meat
from leastwise.inference.scores import SandwichProblem, compute_row_scores
from leastwise.inference.undefined_directions import UndefinedDirections
from leastwise.inference.working_model import (
    MIN_RESIDUAL_VARIANCE,
    AdjustedBatch,
    WorkingModel,
    compute_inverse_sds,
    diagonalise_batch,
)

UNIT_LEVERAGE_THRESHOLD = 1 - 1e-9  # for code that computes 1 - leverage by subtraction
_MAX_ROWS_FOR_EXACT_DF = 5000
_MIN_LEVERAGE_COMPLEMENT = 1e-20  # the square of the rounding error in an entry of the hat matrix


def compute_hc0_meat(problem: SandwichProblem) -> np.ndarray:
    """Return the sum of the outer products of the scores, shape (p, p)."""
    scores, is_frequency = problem.scores, problem.has_frequency_weights

    def sum_squares(rows: Rows) -> Gram:
        return compute_row_scores(scores, rows, is_frequency).compute_gram(rows.weights if is_frequency else None)

    return problem.data.reduce(sum_squares).toarray()


def compute_leverage_meat(
    problem: SandwichProblem, power: int, adjust_df: bool = False, max_exact_df_rows: int = _MAX_ROWS_FOR_EXACT_DF
) -> tuple[SandwichProblem, Meat]:
    """Return the meat with each squared score divided by (1 - leverage) ** power: 1 for HC2, and 2 for HC3.

    With `adjust_df` it has the Bell-McCaffrey degrees of freedom of HC2, which are approximate for one linear predictor
    and over `max_exact_df_rows` rows. The returned problem has the bread that was used.
    """
    if adjust_df and problem.data.row_counts.used_count <= max_exact_df_rows:  # up to five passes over few rows
        problem = replace(problem, data=load_rows(problem.data))
    if (root := factor_single_precision_bread(problem)) is None:
        problem = problem.with_exact_bread()
    df = DegreesOfFreedom.from_constant(problem.basis, problem.model_df)
    if problem.predictor_count > 1:
        matrix, undefined = _sum_multinomial_squares(problem, power)
    else:
        is_df_approximate = adjust_df and problem.data.observation_count > max_exact_df_rows
        influence_model = InfluenceModel.from_problem(problem) if is_df_approximate else None
        model = LeverageModel(problem.scores, problem.bread, problem.has_frequency_weights, root, influence_model)
        sums = problem.data.reduce(partial(model.sum_squares, power))
        if sums.large_count and not problem.is_bread_exact:
            return compute_leverage_meat(problem.with_exact_bread(), power, adjust_df, max_exact_df_rows)
        matrix, undefined = _add_high_rows(problem, model, sums, power)
        if influence_model and sums.influence_sums:
            df, adjust_df = influence_model.compute_df(problem, sums.influence_sums, undefined), False
    return problem, Meat(matrix, _compute_exact_df(problem, undefined) if adjust_df else df, undefined)


def _sum_multinomial_squares(problem: SandwichProblem, power: int) -> tuple[np.ndarray, UndefinedDirections]:
    bread, is_frequency = problem.bread, problem.has_frequency_weights
    model = WorkingModel(problem.scores, bread, bread, bread)
    sums = problem.data.reduce(
        lambda rows: ScoreSums.from_batches(model, _generate_row_batches(model, is_frequency, rows), power)
    )
    return sums.meat, UndefinedDirections(np.vstack(sums.directions), bread)


def _add_high_rows(
    problem: SandwichProblem, model: LeverageModel, sums: LeverageSums, power: int
) -> tuple[np.ndarray, UndefinedDirections]:
    """Return the meat with the rows of leverage near 1, and the directions of those where it is exactly 1.

    The hat matrix is idempotent and annihilates the residuals, so its off-diagonal entries give 1 - leverage and the
    residual of those rows without cancellation.
    """
    bread = problem.bread
    if not sums.high_rows:
        return sums.meat.toarray(), UndefinedDirections(np.empty((0, problem.rank)), bread)
    high_rows = np.vstack(sums.high_rows)
    squares, products = problem.data.reduce(partial(model.sum_hat_entries, loadings := bread @ high_rows.T))
    hat = high_rows @ loadings
    leverages = hat.diagonal().copy()
    np.fill_diagonal(hat, 0)
    residuals = -(products + hat @ np.concatenate(sums.high_residuals)) / leverages
    complements = (squares + np.sum(hat**2, axis=1)) / leverages
    is_exact = complements < _MIN_LEVERAGE_COMPLEMENT
    adjusted = high_rows * (residuals / np.where(is_exact, np.inf, complements) ** (power / 2))[:, None]
    return sums.meat.toarray() + adjusted.T @ adjusted, UndefinedDirections(high_rows[is_exact] @ bread, bread)


def _generate_row_batches(model: WorkingModel, is_frequency: bool, rows: Rows) -> Iterator[AdjustedBatch]:
    """Yield each observation as a cluster of its own, with the adjustments of HC2."""
    values = model.build_rows(rows)
    frequencies = rows.weights if is_frequency and rows.weights is not None else get_ones(len(rows))
    batches: Iterable[tuple[Any, ClusterBatch]]
    if isinstance(values, np.ndarray):
        whole = ClusterBatch.from_augmented(values.reshape(len(rows), -1, model.width + 1))
        batches = ((part, whole.select(part)) for part in slice_batches(len(rows), whole.values[0].size))
    else:
        batches = ClusteredRows(np.arange(len(rows)), values).generate_batches()
    for indices, batch in batches:
        roots = np.sqrt(frequencies[indices])[:, None]
        observations = ClusterBatch(batch.values / roots[..., None], batch.residuals / roots, batch.columns)
        adjusted = diagonalise_batch(observations, observations.transform(model.hat_form) @ observations.values.mT)
        if model.has_sampling_weights:  # HC2 uses the weighted leverage even where the working model differs
            adjusted = replace(
                adjusted, adjustments=compute_inverse_sds(1 - model.compute_weighted_leverages(adjusted.rows))
            )
        yield replace(adjusted, frequencies=frequencies[indices])


def _limit_leverage(batch: AdjustedBatch) -> AdjustedBatch:
    """Restore rows whose leverage rounds to 1, as HC2 does. One of exactly 1 has no influence on a defined contrast."""
    is_unit = batch.adjustments == 0
    return replace(
        batch,
        variances=np.where(is_unit, MIN_RESIDUAL_VARIANCE, batch.variances),
        adjustments=np.where(is_unit, MIN_RESIDUAL_VARIANCE**-0.5, batch.adjustments),
    )


def _compute_exact_df(problem: SandwichProblem, undefined: UndefinedDirections) -> DegreesOfFreedom:
    """Return the Bell-McCaffrey degrees of freedom of HC2."""
    model, is_frequency = WorkingModel.from_problem(problem), problem.has_frequency_weights

    def reduce_batches(reducer: Callable[[Iterable[AdjustedBatch]], Any]) -> Any:
        return problem.data.reduce(
            lambda rows: reducer(map(_limit_leverage, _generate_row_batches(model, is_frequency, rows)))
        )

    return compute_bell_mccaffrey_df(problem, model, reduce_batches, problem.data.observation_count, undefined)
