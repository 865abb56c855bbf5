"""Regressors with a fixed penalty, or none."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import linear_model

from leastwise.api.penalised import elastic_net, lasso, ridge
from leastwise.api.regression import ols
from leastwise.data.source import MemorySource
from leastwise.data.threads import single_threaded_blas
from leastwise.errors import LeastwiseError
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.penalty import parse_alphas
from leastwise.sklearn.base import RegressorAdapter, open_features, split_targets
from leastwise.solvers.penalised.dispatch import solve_well_conditioned
from leastwise.solvers.penalised.problems import CentredProblem

_MAX_SPARSE_COLUMNS = 2000  # for standard errors, which need a matrix of shape (p, p)

type ModelFunction = Callable[..., FittedModel]


class FixedPenaltyAdapter(RegressorAdapter):
    """For sparse or small X it computes only the coefficients, and defers `result_` until that is read."""

    def _fit_targets(
        self,
        function: ModelFunction,
        data: tuple[Any, np.ndarray, Any],
        alpha: Any,
        l1_ratio: float | None = None,
        problems: list[CentredProblem] | None = None,
    ) -> Self:
        """Fit each target of the validated (X, y, weights), with one `alpha` for all targets or one for each.

        `l1_ratio` is None for a penalty on the scale of `ridge`. `problems` is any result of `_centre_targets`.
        """
        (X, y, weights), alphas = data, parse_alphas("alpha", alpha).tolist()
        if len(alphas) not in (1, target_count := y.size // len(y)):
            raise LeastwiseError(
                f"alpha has {len(alphas)} values. Give 1, or {target_count}: one for each column of y."
            )
        alphas *= target_count // len(alphas)
        fit_all = partial(_fit_each_target, function, alphas, self._get_feature_names(), self.fit_intercept)
        slopes, intercepts = [], []
        with single_threaded_blas():
            for problem, target_alpha in zip(problems or self._centre_targets(*data), alphas, strict=False):
                l1, l2 = (0.0, 1 / problem.total_weight) if l1_ratio is None else (l1_ratio, 1 - l1_ratio)
                if (coef := solve_well_conditioned(problem, target_alpha * l1, target_alpha * l2)) is not None:
                    slopes.append(coef)
                    intercepts.append(problem.compute_intercepts(coef))
        if len(slopes) < target_count:
            return self._store_result(fit_all(X, y, weights), y)
        self._defer_result(fit_all, X, y, weights)
        return self._store_coefficients(np.array(slopes), np.array(intercepts), y)


def _fit_each_target(
    function: ModelFunction, alphas: list[float], names: Any, intercept: bool, X: Any, y: np.ndarray, weights: Any
) -> FittedModel | list[FittedModel]:
    features, options = open_features(X, names), {"standardize": False, "weights": weights, "intercept": intercept}
    fits = [
        function(features, target, alpha=alpha, **options)
        for target, alpha in zip(split_targets(y), alphas, strict=True)
    ]
    return fits[0] if y.ndim == 1 else fits


def _fit_minimum_norm(
    allows_ols: bool, features: MemorySource, y: np.ndarray, alpha: float, standardize: bool, **options: Any
) -> FittedModel:
    if allows_ols:
        with suppress(LeastwiseError):  # too few rows; ridge raises any other error again
            if not len((fit := ols(features, y, se="classical", **options)).estimate.basis.aliased):
                return fit
    return ridge(features, y, alpha=alpha, standardize=standardize, **options)


class LinearRegression(FixedPenaltyAdapter, linear_model.LinearRegression):
    """Least squares. If X is rank deficient, as when columns outnumber rows, the coefficients of minimum norm."""

    _squeezes_coef = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit, and set `coef_`, `intercept_` and `result_`."""
        data = X, _, _ = self._validate_inputs(X, y, sample_weight, multi_output=True, y_numeric=True)
        allows_ols = isinstance(X, np.ndarray) or X.shape[1] <= _MAX_SPARSE_COLUMNS
        return self._fit_targets(partial(_fit_minimum_norm, allows_ols), data, 0)


class Ridge(FixedPenaltyAdapter, linear_model.Ridge):
    """Minimises RSS + alpha Σb²."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit, and set `coef_`, `intercept_` and `result_`."""
        data = self._validate_inputs(X, y, sample_weight, multi_output=True, y_numeric=True)
        return self._fit_targets(ridge, data, self.alpha)


class Lasso(FixedPenaltyAdapter, linear_model.Lasso):
    """Minimises RSS/2n + alpha Σ|b|."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit, and set `coef_`, `intercept_` and `result_`. The input is always validated."""
        data = self._validate_inputs(X, y, sample_weight, multi_output=True, y_numeric=True)
        return self._fit_targets(lasso, data, self.alpha, 1.0)


class ElasticNet(FixedPenaltyAdapter, linear_model.ElasticNet):
    """Minimises RSS/2n + alpha (l1_ratio Σ|b| + (1 - l1_ratio) Σb²/2)."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit, and set `coef_`, `intercept_` and `result_`. The input is always validated."""
        data = self._validate_inputs(X, y, sample_weight, multi_output=True, y_numeric=True)
        return self._fit_targets(partial(elastic_net, l1_ratio=self.l1_ratio), data, self.alpha, self.l1_ratio)
