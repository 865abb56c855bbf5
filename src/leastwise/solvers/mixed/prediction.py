"""Prediction errors of a mixed model. A level code of −1 marks a level that is absent from the training data."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, product

import numpy as np
from scipy.linalg import lapack

from leastwise.data.threads import single_threaded_blas
from leastwise.solvers.arrays import compute_quadratic_forms
from leastwise.solvers.linear.cholesky import invert_upper
from leastwise.solvers.mixed.cholesky import BlockCholesky, EliminatedBlock
from leastwise.solvers.mixed.cross_products import Grouping, multiply_rows
from leastwise.solvers.mixed.inference import compute_factor_roots, get_finite_difference_step, predict_factor_effects
from leastwise.solvers.mixed.likelihood import MixedEvaluation

_MAX_INVERTED_SIZE = 200  # of the core; a product with the inverse is faster than a triangular solve
_CACHE_CELLS, _BATCH_CELLS = 1 << 16, 1 << 22


def predict_random_part(effects: Sequence[np.ndarray], groupings: Sequence[Grouping]) -> np.ndarray:
    """Return the random-effects part Zb of the prediction, shape (n,)."""
    parts = (
        np.einsum("ij,ij->i", grouping.columns, b.take(grouping.codes, axis=0)) * (grouping.codes >= 0)
        for b, grouping in zip(effects, groupings, strict=True)
    )
    return np.sum(list(parts), 0)


def compute_error_variance(
    point: MixedEvaluation, x: np.ndarray, groupings: Sequence[Grouping], *, with_fixed: bool = True
) -> np.ndarray:
    """Return Var(xᵀβ + zᵀb − its prediction)/σ² for each row, given Σ. β is known unless `with_fixed`.

    Unseen levels contribute nothing. For a training row, this is its leverage.
    """
    cholesky, layout, designs = point.cholesky, point.problem.layout, []
    for g, basis, root in zip(groupings, point.problem.factor_bases, cholesky.roots, strict=True):
        columns = multiply_rows((basis @ root).T, g.columns.T * (g.codes >= 0)).T
        designs.append(Grouping(np.maximum(g.codes, 0), columns, g.level_count))
    # The variance is ‖L⁻¹w‖² for each row w of [ZΛ X].
    variances, solved = _substitute_chain(cholesky, designs)
    crossed = [designs[f] for f in layout.crossed]
    with single_threaded_blas():  # SciPy starts its threads even for a tiny solve, which is slow under load
        return variances + _substitute_core(cholesky, x if with_fixed else x[:, :0], crossed, solved)


def compute_unseen_variance(point: MixedEvaluation, groupings: Sequence[Grouping]) -> np.ndarray:
    """Return zᵀΣz for each row, summed over the grouping factors whose level is unseen."""
    parts = zip(groupings, compute_factor_roots(point), strict=True)
    return np.sum([(g.codes < 0) * compute_quadratic_forms(g.columns, root @ root.T) for g, root in parts], 0)


def _substitute_chain(
    cholesky: BlockCholesky, designs: Sequence[Grouping]
) -> tuple[np.ndarray, list[tuple[EliminatedBlock, Grouping]]]:
    """Return the squared norm of each row's solution over the nested chain, and the parts of that solution.

    A row has one part for its own level of a factor, and one for the ancestor of its level of each earlier factor.
    These levels differ only for a combination that the training data lacks.
    """
    chain, norms, solved = cholesky.layout.chain, np.zeros(len(designs[0].codes)), []
    pending = [[designs[block.factor]] for block in chain]
    for i, block in enumerate(cholesky.eliminated):
        parts = [
            replace(part, columns=np.einsum("ijn,nj->ni", block.inverse.take(part.codes, axis=2), part.columns))
            for part in pending[i]
        ]
        for part, other in product(parts, repeat=2):
            norms += np.einsum("ij,ij->i", part.columns, other.columns) * (part.codes == other.codes)
        for part in parts:
            solved.append((block, part))
            codes, start = part.codes, 0
            for j, (child, parent) in enumerate(pairwise(chain[i:]), i + 1):
                assert child.parent is not None
                codes, (level_count, k) = child.parent[codes], cholesky.layout.shapes[parent.factor]
                update = block.combine_rows(part.codes, part.columns, slice(start, start := start + k))
                _add_part(pending[j], Grouping(codes, -update, level_count))
    return norms, solved


def _add_part(parts: list[Grouping], part: Grouping) -> None:
    for index, other in enumerate(parts):
        if np.array_equal(other.codes, part.codes):
            parts[index] = replace(part, columns=part.columns + other.columns)
            return
    parts.append(part)


def _substitute_core(
    cholesky: BlockCholesky, x: np.ndarray, crossed: Sequence[Grouping], solved: list[tuple[EliminatedBlock, Grouping]]
) -> np.ndarray:
    """Return the squared norm of each row's solution over the crossed effects and the columns of `x`."""
    layout, norms = cholesky.layout, np.zeros(len(x))
    q, size = layout.crossed_count, layout.crossed_count + x.shape[1]
    if not size:
        return norms
    lower, first = np.asfortranarray(cholesky.core[:size, :size]), 0 if layout.is_coupling_dense else q
    is_small = size <= _MAX_INVERTED_SIZE
    inverse, batch_size = (invert_upper(lower.T), _CACHE_CELLS // size) if is_small else (None, _BATCH_CELLS // size)
    for rows in (slice(start, start + batch_size) for start in range(0, len(x), batch_size)):
        core = np.hstack([*(design.select_rows(rows).build_design().toarray() for design in crossed), x[rows]])
        for block, part in solved:
            columns = slice(block.ancestor_width, block.ancestor_width + size - first)
            core[:, first:] -= block.combine_rows(part.codes[rows], part.columns[rows], columns)
            if block.coupling is not None:
                core[:, :q] -= (part.select_rows(rows).build_design() @ block.coupling).toarray()
        core = (
            lapack.dtrtrs(lower, core.T, lower=True, overwrite_b=True)[0].T
            if inverse is None
            else np.dot(core, inverse)
        )
        norms[rows] = np.einsum("ij,ij->i", core, core)
    return norms


def compute_prediction_se(
    point: MixedEvaluation,
    perturbed: Sequence[MixedEvaluation],
    x: np.ndarray,
    groupings: Sequence[Grouping],
    *,
    new_outcome: bool,
    corrected: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the standard error and degrees of freedom of each row's mean or, with `new_outcome`, of a new response.

    Estimating Σ adds error to a seen level's effect, and biases the plug-in variance by as much again (Prasad and Rao).
    `corrected` applies the same correction to the population mean.
    """

    def predict(trial: MixedEvaluation) -> tuple[np.ndarray, np.ndarray]:
        variance = compute_error_variance(trial, x, groupings)
        if new_outcome:
            variance += 1 + compute_unseen_variance(trial, groupings)
        mean = x @ trial.solution[0] + predict_random_part(predict_factor_effects(trial), groupings)
        return mean, trial.residual_variance * variance

    mean, variance = predict(point)
    scale = np.where(variance > 0, variance, point.residual_variance)  # zero only for a row of zeros, with no intercept
    mean_variance, relative_variance = np.zeros(len(x)), np.full(len(x), 2 / point.problem.df)
    for trial_point in perturbed:
        trial_mean, trial_variance = predict(trial_point)
        mean_variance += ((trial_mean - mean) / get_finite_difference_step(point)) ** 2
        relative_variance += ((trial_variance - variance) / scale / get_finite_difference_step(point)) ** 2
    correction, is_seen = 2 * mean_variance, np.any([g.codes >= 0 for g in groupings], 0)
    df = 2 * (1 + is_seen * correction / scale) ** 2 / relative_variance
    return np.sqrt(variance + (is_seen | corrected) * correction), np.maximum(df, 1)
