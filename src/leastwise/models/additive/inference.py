"""The covariance of an additive model, and the test of each smooth term."""

from dataclasses import dataclass, replace

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.families.family import Family
from leastwise.inference.covariance import CovarianceSpec, apply_sandwich, restrict_notices
from leastwise.inference.degrees_of_freedom import JointTest
from leastwise.inference.estimate import Estimate
from leastwise.inference.scores import Scores
from leastwise.notices import Notice
from leastwise.solvers.additive.coordinates import Coordinates
from leastwise.solvers.additive.reml import PenalisedFit, PenalisedSystem, compute_smoothing_units, invert_penalised
from leastwise.solvers.glm.newton import invert_hessian
from leastwise.solvers.linear.cholesky import factor_independent_columns, solve_transposed

_MAX_RELATIVE_PRECISION = 1e3  # in the sandwich's bread; under a larger penalty, rounding would lose the meat
_ADDED_VARIANCE = 2.0  # in units of the sampling variance of a curve's smoothest penalised coordinate
_MIN_INFORMATION = 1e-5  # the fraction of a coordinate's information that other terms must leave for it to be tested
_MAX_COMBINED_P_VALUE = 0.99  # so that one p-value near 1 cannot cancel a small one


@dataclass(frozen=True, eq=False)
class Posterior:
    """The penalised fit in its coordinates."""

    family: Family  # with any estimate of theta
    coordinates: Coordinates
    system: PenalisedSystem
    optimum: PenalisedFit
    dispersion: float
    df: float  # of the dispersion; infinite if it is known
    meat: np.ndarray | None = None  # the covariance of the score; None for dispersion times the Gram matrix

    def compute_covariance(self) -> np.ndarray:
        """Return the covariance on the basis: sampling variance, squared smoothing bias and the uncertainty of λ."""
        precisions, inverse = self.optimum.precisions, self.optimum.inverse
        if (added := self._compute_added_variances()).any():
            precisions = 1 / (1 / self.optimum.smoothing + added) @ self.system.penalties
            inverse = (invert_penalised(self.system, precisions) or (inverse,))[0]
        if self.meat is None:
            covariance = self.dispersion * inverse
        else:
            covariance = inverse @ (self.meat + np.diag(self.dispersion * precisions)) @ inverse
        return self.coordinates.expand_covariance(covariance + self.optimum.compute_smoothing_covariance())

    def _compute_added_variances(self) -> np.ndarray:
        """Return a prior variance to add to each penalty of a curve that has an unpenalised line, shape (m,).

        REML often reduces a weak curve to that line, whose band would then allow for no curvature at all.
        """
        masks = (self.system.penalties[:, indices] > 0 for indices in self.coordinates.indices[1:])
        has_line = sum(mask.any(axis=1) for mask in masks if not mask.any(axis=0).all())
        return has_line * _ADDED_VARIANCE / compute_smoothing_units(self.system, self.coordinates.predictor_count)


def apply_penalised_sandwich(
    posterior: Posterior, estimate: Estimate, dataset: Dataset, scores: Scores, spec: CovarianceSpec
) -> tuple[Posterior, Estimate, CovarianceSpec, list[Notice]]:
    """Return the posterior with a robust meat, and the estimate with the covariance and df that follow from it."""
    coordinates, system, design = posterior.coordinates, posterior.system, dataset.recipe.design
    precisions = posterior.optimum.precisions.copy()
    for indices in coordinates.indices:
        limit = _MAX_RELATIVE_PRECISION * system.gram.diagonal()[indices].max(initial=0)
        precisions[indices] = np.minimum(precisions[indices], limit or np.inf)
    inversion = invert_penalised(system, precisions)
    assert inversion is not None
    bread = coordinates.expand_covariance(inversion[0])
    bread += np.diag(1e-11 * bread.diagonal() + 1e-300)  # the constraints make it singular
    robust, spec, notices = apply_sandwich(
        replace(estimate, covariance=posterior.dispersion * bread), dataset, scores, bread, spec
    )
    assert robust.covariance is not None
    hessian = system.gram + np.diag(precisions)
    meat = hessian @ coordinates.recover(coordinates.recover(robust.covariance).T) @ hessian
    posterior = replace(posterior, meat=(meat + meat.T) / 2)
    # The prior gives every coefficient of a smooth a variance, even if no row informs it.
    undefined = tuple(k for k in robust.undefined_columns if not design.is_smooth_column[k % design.width])
    notices = restrict_notices(notices, {name for k, name in enumerate(design.names) if not design.is_smooth_column[k]})
    robust = replace(robust, covariance=posterior.compute_covariance(), undefined_columns=undefined)
    return posterior, robust, spec, notices


def compute_smooth_test(posterior: Posterior, estimate: Estimate, block_index: int, row_count: int) -> JointTest:
    """Test that a smooth term is zero, given the other terms with their penalties.

    The term's score does not depend on its own smoothing parameter, so choosing that from the data does not inflate the
    size. Its smoothest 1, 2, 4, ... components are each tested, and the Cauchy combination (Liu and Xie 2020) gives
    one p-value.
    """
    coordinates = posterior.coordinates
    roughness = coordinates.blocks[block_index].roughness.repeat(coordinates.predictor_count)
    order = np.argsort(roughness, kind="stable")
    indices, roughness = coordinates.indices[block_index][order], roughness[order]
    informative, scores = _compute_whitened_scores(posterior, indices)
    if not (len(scores) and posterior.dispersion > 0):
        return JointTest.from_chi_squared(np.nan, len(scores), estimate.df)
    roughness, chi_squared = roughness[informative], np.cumsum(scores**2) / posterior.dispersion
    limits = np.maximum(2 ** np.arange(int(roughness[-1]).bit_length() + 1), roughness[0])
    counts = np.unique(np.searchsorted(roughness, limits, side="right")).tolist()
    if estimate.df_approximation is None:
        # A robust variance of k components rests on about n / k rows each.
        dfs = [estimate.df if posterior.meat is None else min(estimate.df, row_count / count) for count in counts]
        tests = [
            JointTest.from_chi_squared(float(chi_squared[k - 1]), k, df) for k, df in zip(counts, dfs, strict=True)
        ]
    else:
        contrasts = coordinates.build_contrasts(indices[informative])
        tests = [estimate.df_approximation.compute_joint_test(contrasts[:k], float(chi_squared[k - 1])) for k in counts]
    # With few clusters, a test of many components has no power, and would only dilute the others.
    tests = [tests[0], *(test for test in tests[1:] if test.df_resid >= test.df)]
    if np.isnan(tests[0].p_value):
        return tests[0]
    best = min(tests, key=lambda test: (test.p_value, -test.statistic))
    return best._replace(p_value=combine_p_values([test.p_value for test in tests]))


def _compute_whitened_scores(posterior: Posterior, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions in `indices` that other terms leave information on, and their scores, whitened in order."""
    optimum, gram = posterior.optimum, posterior.system.gram
    inverse, precisions = optimum.inverse, optimum.precisions
    if not len(indices) or (inversion := invert_hessian(inverse[np.ix_(indices, indices)])) is None:
        return indices[:0], np.empty(0)
    # The score is adjustment @ X'y, where the adjustment is the identity on the term's own coordinates.
    others = np.setdiff1d(np.arange(len(gram)), indices)
    loadings = inversion[0] @ inverse[np.ix_(indices, others)]
    scores = posterior.system.xty[indices] + loadings @ posterior.system.xty[others]
    own = np.ix_(indices, indices)
    information = gram[own] + loadings @ gram[np.ix_(others, indices)]
    norms = np.sqrt(np.maximum(gram.diagonal()[indices], _MIN_INFORMATION * gram.diagonal()[indices].max() + 1e-300))
    informative, factor = factor_independent_columns(information / np.outer(norms, norms), _MIN_INFORMATION)
    if (meat := posterior.meat) is not None:
        cross = loadings @ meat[np.ix_(others, indices)]
        other_variance = meat[np.ix_(others, others)] + np.diag(posterior.dispersion * precisions[others])
        variance = (meat[own] + cross + cross.T + loadings @ other_variance @ loadings.T) / posterior.dispersion
        scaled = (variance / np.outer(norms, norms))[np.ix_(informative, informative)]
        defined, factor = factor_independent_columns(scaled, _MIN_INFORMATION / 10)
        informative = informative[defined]
    return informative, solve_transposed(factor, (scores / norms)[informative])


def combine_p_values(p_values: list[float]) -> float:
    """Return the Cauchy combination, whose size holds under any dependence between the tests."""
    if len(p_values) == 1:
        return p_values[0]
    statistic = np.mean(1 / np.tan(np.pi * np.clip(p_values, 1e-300, _MAX_COMBINED_P_VALUE)))
    return float(np.arctan2(1, statistic) / np.pi)
