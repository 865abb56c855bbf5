"""Regressors that select their penalty by cross-validation, with scikit-learn's folds and selection rules."""

from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn import get_config, linear_model
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, check_cv
from sklearn.utils.metadata_routing import process_routing

from leastwise.api.fits import PenalisedFit
from leastwise.api.penalised import elastic_net, lasso, ridge
from leastwise.errors import LeastwiseError, Option, format_list
from leastwise.models.core.penalty import parse_alphas
from leastwise.models.penalised.fit import PenaltyPart
from leastwise.resampling.folds import to_row_mask
from leastwise.sklearn.base import RegressorAdapter, open_features
from leastwise.sklearn.regressors import FixedPenaltyAdapter, Ridge
from leastwise.solvers.linear.cholesky import limit_blas_threads
from leastwise.solvers.penalised.problems import CentredProblem, centre_problem, centre_problems
from leastwise.solvers.penalised.ridge import reduce_loo_residuals


class RidgeCV(FixedPenaltyAdapter, linear_model.RidgeCV):
    """Ridge at the best of `alphas`: by exact leave-one-out error or, given `cv`, by mean R² over its folds."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit, and set `alpha_`, `best_score_`, `coef_`, `intercept_` and `result_`.

        `params` is metadata for the splitter and the scorer. Without metadata routing, only `groups` is accepted.
        """
        X, y, weights = self._validate_inputs(
            X, y, sample_weight, multi_output=True, y_numeric=True, ensure_min_samples=2
        )
        alphas, metadata = parse_alphas("alphas", self.alphas), _collect_metadata(weights, params)
        problems = self._centre_targets(X, y, weights)
        if self.cv is None:
            scores = self._score_leave_one_out(X, y, alphas, metadata, problems)
        else:
            scores = self._score_folds(X, y, alphas, metadata)
        if np.isnan(scores).all(axis=0).any():
            raise LeastwiseError(
                t"The score of every alpha is NaN. With one row in each fold, use "
                t"{Option('scoring', 'neg_mean_squared_error')}."
            )
        self.alpha_, self.best_score_ = alphas[np.nanargmax(scores, axis=0)], np.fmax.reduce(scores)
        return self._fit_targets(ridge, (X, y, weights), self.alpha_, problems=problems)

    def _score_folds(self, X: Any, y: np.ndarray, alphas: np.ndarray, metadata: dict[str, Any]) -> np.ndarray:
        """Return each alpha's mean score over the folds of `cv`."""
        for name in ("store_cv_results", "alpha_per_target"):
            if getattr(self, name):
                raise LeastwiseError(t"{Option(name, True)} requires leave-one-out, which is {Option('cv', None)}.")
        estimator = Ridge(fit_intercept=self.fit_intercept)
        if _is_routing_enabled():
            estimator.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        search = GridSearchCV(
            estimator, {"alpha": alphas}, cv=self.cv, scoring=self.scoring, refit=False, error_score="raise"
        )
        return search.fit(X, y, **metadata).cv_results_["mean_test_score"]

    def _score_leave_one_out(
        self, X: Any, y: np.ndarray, alphas: np.ndarray, metadata: dict[str, Any], problems: list[CentredProblem]
    ) -> np.ndarray:
        """Return the leave-one-out scores, shape (alphas,), or (alphas, targets) if each target gets its own alpha."""
        if _is_routing_enabled():
            score_params = process_routing(self, "fit", **metadata).scorer.score
        else:
            score_params = {name: value for name, value in metadata.items() if name == "sample_weight"}
        weights, targets = metadata.get("sample_weight", np.ones(len(y))), y.reshape(len(y), -1)
        if not alphas.all():
            raise LeastwiseError(t"Leave-one-out requires every value of {Option('alphas')} to be above 0.")
        is_used, keeps_rows = weights > 0, self.scoring is not None or self.store_cv_results
        used: Any = slice(None) if is_used.all() else is_used
        used_weights = weights[used]

        def reduce_residuals(rows: slice, residuals: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
            return np.dot(residuals**2, used_weights[rows]), [residuals] * keeps_rows

        with limit_blas_threads(min(X.shape)):
            problems = problems or centre_problems(X[used], targets[used].T, used_weights, self.fit_intercept)
            results = [reduce_loo_residuals(problem, alphas / weights.sum(), reduce_residuals) for problem in problems]
        is_per_target = self.alpha_per_target and targets.shape[1] > 1
        scores = -np.column_stack([squares for squares, _ in results]) / len(y)
        scores = scores if is_per_target else scores.mean(axis=1)
        if not keeps_rows:
            return scores
        residuals = np.zeros((len(alphas), *targets.shape))  # they stay zero where the weight is zero
        residuals[:, used] = np.dstack([np.hstack(blocks) for _, blocks in results])
        row_results = weights[:, None] * residuals**2 if self.scoring is None else targets - residuals
        if self.scoring is not None:
            if is_per_target:
                pairs = zip(np.moveaxis(row_results, -1, 0), targets.T, strict=True)
                scores = np.column_stack([self._apply_scorer(*pair, is_used, score_params) for pair in pairs])
            else:
                scores = self._apply_scorer(row_results.reshape(-1, *y.shape), y, is_used, score_params)
            row_results[:, ~is_used] = np.nan
        if self.store_cv_results:
            self.cv_results_ = np.moveaxis(row_results, 0, -1).reshape(*y.shape, len(alphas))
        return scores

    def _apply_scorer(self, predictions: np.ndarray, y: np.ndarray, mask: np.ndarray, params: Any) -> np.ndarray:
        """Score each alpha's `predictions`, shape (alphas, *y.shape), on the rows in `mask`."""
        scorer = get_scorer(self.scoring)
        if not mask.all():
            params = {
                name: np.asarray(value)[mask] if np.shape(value)[:1] == mask.shape else value
                for name, value in params.items()
            }
        return np.array([scorer(_IdentityRegressor(), values[mask], y[mask], **params) for values in predictions])


class _PathSearchAdapter(RegressorAdapter):
    """Selects alpha along an elastic net path."""

    def _search_paths(self, X: Any, y: Any, sample_weight: Any, params: dict[str, Any], l1_ratios: list[Any]) -> Self:
        X, y, weights = self._validate_inputs(X, y, sample_weight, y_numeric=True)
        metadata = _collect_metadata(weights, params)
        split_params = process_routing(self, "fit", **metadata).splitter.split if _is_routing_enabled() else params
        grids = [self._build_alpha_grid(X, y, weights, ratio) for ratio in l1_ratios]
        features, splits = open_features(X, self._get_feature_names()), check_cv(self.cv).split(X, y, **split_params)
        splits = [[to_row_mask(rows, len(y), index) for rows in split] for index, split in enumerate(splits)]
        options = {"cv": splits, "standardize": False, "weights": weights, "intercept": self.fit_intercept}

        def fit_penalty(alpha: Any, l1_ratio: float) -> PenalisedFit:
            function = lasso if isinstance(self, LassoCV) else partial(elastic_net, l1_ratio=l1_ratio)
            return function(features, y, alpha=alpha, **options)

        fits = [fit_penalty(grid, ratio) for grid, ratio in zip(grids, l1_ratios, strict=True)]
        curves = [curve for fit in fits if (curve := fit.require_part(PenaltyPart).get_validation_curve(fit))]
        errors = np.array([curve.fold_errors.T for curve in curves])
        # scikit-learn weights folds equally and leastwise weights rows equally, so the best alpha may differ.
        ratio_index, alpha_index = np.unravel_index(np.argmin(errors.mean(axis=2)), errors.shape[:2])
        self.alpha_ = float(curves[ratio_index].alphas[alpha_index])
        self.mse_path_ = errors[0] if len(curves) == 1 else errors
        has_one_grid = len(curves) == 1 or not isinstance(self.alphas, Integral)
        self.alphas_ = curves[0].alphas if has_one_grid else np.array([curve.alphas for curve in curves])
        best_fit = fits[ratio_index]
        if best_fit.alpha != self.alpha_:
            best_fit = fit_penalty(self.alpha_, l1_ratios[ratio_index])
        return self._store_result(best_fit, y)

    def _build_alpha_grid(self, X: Any, y: np.ndarray, weights: Any, l1_ratio: float) -> np.ndarray:
        """Return `alphas` if it is a list, or that many values from the smallest alpha that zeroes every slope."""
        if not isinstance(self.alphas, Integral):
            return parse_alphas("alphas", self.alphas)
        if l1_ratio == 0:
            raise LeastwiseError(t"{Option('l1_ratio', 0)} has no automatic grid. Give {Option('alphas')} as a list.")
        max_gradient = np.abs(centre_problem(X, y, weights, self.fit_intercept).xty).max()
        return (max_gradient / l1_ratio or 1.0) * np.geomspace(1, self.eps, int(self.alphas))


class LassoCV(_PathSearchAdapter, linear_model.LassoCV):
    """The lasso at the alpha of least mean squared error over the folds. `alphas` is a list, or how many to try."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit, and set `alpha_`, `alphas_`, `mse_path_`, `coef_`, `intercept_` and `result_`.

        `params` is metadata for the splitter. Without metadata routing, only `groups` is accepted.
        """
        return self._search_paths(X, y, sample_weight, params, [1.0])


class ElasticNetCV(_PathSearchAdapter, linear_model.ElasticNetCV):
    """The elastic net at the best alpha and, if `l1_ratio` is a list, the best of those."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit as `LassoCV` does, and also set `l1_ratio_`."""
        self._search_paths(X, y, sample_weight, params, np.atleast_1d(self.l1_ratio).tolist())
        self.l1_ratio_ = self.result_.stats["l1_ratio"]
        return self


class _IdentityRegressor(RegressorMixin, BaseEstimator):
    """Passes precomputed predictions to a scorer."""

    def predict(self, predictions: np.ndarray) -> np.ndarray:
        return predictions


def _is_routing_enabled() -> bool:
    return get_config()["enable_metadata_routing"]


def _collect_metadata(weights: np.ndarray | None, params: dict[str, Any]) -> dict[str, Any]:
    """Return the metadata of a call to `fit`, including `sample_weight` if it was given."""
    if not _is_routing_enabled() and (unroutable := sorted(params.keys() - {"groups"})):
        raise LeastwiseError(
            f"Passing {format_list(unroutable)} to fit requires sklearn.set_config(enable_metadata_routing=True)."
        )
    return params if weights is None else params | {"sample_weight": weights}
