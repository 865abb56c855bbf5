"""Cheap iterates for a large problem: the fit to a sample, and Newton steps whose Hessian costs no matrix product.

They only choose where the exact iteration starts, or are subject to its own tests of descent.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from math import log

import numpy as np

from leastwise.data.source import MemorySource
from leastwise.design.dataset import Dataset
from leastwise.design.loaded import load_rows
from leastwise.design.transformed import TransformedDataset
from leastwise.errors import LeastwiseError
from leastwise.solvers.glm.likelihood import Likelihood
from leastwise.solvers.glm.newton import LossEvaluation, Objective, iterate_newton

_SAMPLING_INTERVAL = 24  # rows for each one sampled
_MIN_SAMPLING_INTERVAL = 8
_MIN_SAMPLE_ROWS_PER_COEFFICIENT = 200
_SAMPLE_RUN_LENGTH = 16  # consecutive rows are faster to gather
_SAMPLE_TOLERANCE = 0.03  # about the sampling error, and the last step leaves much less
_MAX_SAMPLE_ITERATIONS = 10
_MAX_APPROXIMATE_ITERATIONS = 20
_MAX_LINEAR_STEP = 0.05  # larger steps shrink slowly even with the exact Hessian


def is_approximation_slow(sizes: Sequence[float], tolerance: float, coefficient_count: int) -> bool:
    """Return whether exact Hessians would reach `tolerance` sooner, given the `sizes` of the steps so far."""
    if len(sizes) < 2 or sizes[-2] > _MAX_LINEAR_STEP:
        return len(sizes) >= _MAX_APPROXIMATE_ITERATIONS / 2
    affordable_pass_count = 3 + coefficient_count / 20  # about the cost of those Hessians
    predicted_decrease = affordable_pass_count * log(max(sizes[-1], 1e-300) / max(sizes[-2], 1e-300))
    return len(sizes) >= _MAX_APPROXIMATE_ITERATIONS or predicted_decrease > log(tolerance / max(sizes[-1], tolerance))


def approach_optimum(
    objective: Objective[LossEvaluation],
    point: LossEvaluation,
    damping_matrix: np.ndarray,
    scales: np.ndarray,
    tolerance: float,
    row_count: int,
) -> np.ndarray:
    """Return coefficients that are probably within `tolerance` of the optimum, or else the best that are cheap."""
    coef, sizes = point.coef, list[float]()
    # Stopping too early costs a Hessian, which is little for a narrow design and many passes for a wide one.
    target = tolerance * float(np.clip(22 / len(coef), 0.2, 4))
    min_rate = (len(coef) / row_count) ** 0.5 / 2  # of convergence: the sampling error of the approximate Hessian
    for iterate in iterate_newton(objective, point, damping_matrix, scales, min(target, tolerance)):
        sizes.append(iterate.size)
        coef = iterate.point.coef + iterate.step * (iterate.size <= _MAX_LINEAR_STEP)
        is_last = len(sizes) > 1 and sizes[-1] * max(sizes[-1] / sizes[-2], min_rate) < target and not iterate.is_damped
        if is_last or is_approximation_slow(sizes, target, len(coef)):
            break
    return coef


def fit_sample(
    likelihood: Likelihood,
    start: np.ndarray,
    control: LossEvaluation | None,
    damping_matrix: np.ndarray,
    scales: np.ndarray,
) -> np.ndarray | None:
    """Return the optimum for a sample of the rows, or None if it is not found.

    `control` is the evaluation of all rows at `start`, if that is known without a pass. It replaces the sample's
    quadratic approximation there (a control variate), so that only the higher-order terms have sampling error.
    """
    dataset = likelihood.dataset
    row_count = dataset.row_counts.used_count
    sample_size = max(row_count // _SAMPLING_INTERVAL, _MIN_SAMPLE_ROWS_PER_COEFFICIENT * len(start))
    if sample_size * _MIN_SAMPLING_INTERVAL > row_count or isinstance(dataset, TransformedDataset):
        return None
    if isinstance(source := dataset.source, MemorySource):
        source = source.take(_choose_sample_rows(len(source), row_count // sample_size))
    else:
        source = source.preview_rows(sample_size, dataset.recipe.columns)
    sample = replace(likelihood, dataset=load_rows(Dataset(source, dataset.recipe)))
    try:
        first = sample(start, True)
    except LeastwiseError:  # the first rows of a stream may all be incomplete
        return None
    share = sample.dataset.row_counts.used_count / row_count
    matrix, slope = np.zeros_like(damping_matrix), np.zeros(len(start))
    if control is not None and control.hessian is not None and first.hessian is not None:
        matrix = control.hessian * share - first.hessian * (control.hessian[0, 0] * share / first.hessian[0, 0])
        slope = control.gradient * share - first.gradient - np.dot(matrix, start)

    def evaluate_sample(coef: np.ndarray, with_hessian: bool) -> LossEvaluation:
        return sample(coef, with_hessian).add_quadratic(matrix, slope)

    iterates = iterate_newton(evaluate_sample, first.add_quadratic(matrix, slope), damping_matrix * share, scales)
    for iterate in islice(iterates, _MAX_SAMPLE_ITERATIONS):
        if iterate.size < _SAMPLE_TOLERANCE and not iterate.is_damped:
            return iterate.point.coef + iterate.step
    return None


def _choose_sample_rows(row_count: int, interval: int) -> np.ndarray:
    """Return one run of rows in every `interval` runs, at a random position since the data may be periodic."""
    count = row_count // (interval * _SAMPLE_RUN_LENGTH)
    runs = np.arange(count) * interval + np.random.default_rng(0).integers(0, interval, count)
    return (runs[:, None] * _SAMPLE_RUN_LENGTH + np.arange(_SAMPLE_RUN_LENGTH)).ravel()
