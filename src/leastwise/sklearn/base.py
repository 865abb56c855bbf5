"""Input validation and fitted attributes that the adapters share."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import cache, cached_property, partial
from inspect import signature
from typing import Any, ClassVar, Self, cast

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import validate_parameter_constraints
from sklearn.utils.validation import assert_all_finite, check_array, validate_data

from leastwise.data.source import MemorySource
from leastwise.data.threads import map_reduce, single_threaded_blas, split_tasks
from leastwise.errors import LeastwiseError, Option
from leastwise.io.sources import open_matrix
from leastwise.models.core.fit import FittedModel
from leastwise.solvers.penalised.problems import CentredProblem, centre_problems

_RESULT_ATTRIBUTES = ("result_", "_compute_result")
_MAX_COPIED_CELLS = 1_000_000  # of a dense X for which `result_` is deferred


class Adapter(BaseEstimator):
    """A mixin that precedes a scikit-learn estimator among the base classes."""

    fit_intercept: bool
    coef_: np.ndarray
    intercept_: Any

    @cached_property
    def result_(self) -> Any:
        """The leastwise fit; a list of fits for 2-D y."""
        if "_compute_result" not in vars(self):
            raise AttributeError(f"This {type(self).__name__} has no result_. Call fit first.")
        return self._compute_result()

    def _defer_result(self, fit_model: Callable[..., Any], *arrays: Any) -> None:
        """Make `result_` call `fit_model` on copies of `arrays` when it is first read."""
        self._compute_result = partial(fit_model, *deepcopy(arrays))

    def _centre_targets(self, X: Any, y: np.ndarray, weights: Any, max_cells: int = 0) -> list[CentredProblem]:
        """Return each target's problem on X, or none if X is large and dense or the input needs the full checks."""
        is_large = isinstance(X, np.ndarray) and X.size > max(max_cells, _MAX_COPIED_CELLS)
        if is_large or len(y) < 2 or not _is_numeric(y.dtype) or (weights is not None and not weights.all()):
            return []
        with single_threaded_blas():
            return centre_problems(X, split_targets(y), weights, self.fit_intercept)

    def _validate_inputs(self, X: Any, y: Any, sample_weight: Any, **checks: Any) -> tuple[Any, np.ndarray, Any]:
        """Validate the parameters and the data. Return X, y and the row weights, of shape (n,) or None."""
        defaults = _get_defaults(cast(Any, type(self)))  # they are valid, and validation is a third of a small fit
        changed = {name: value for name in defaults if (value := getattr(self, name)) is not defaults[name]}
        validate_parameter_constraints(self._parameter_constraints, changed, type(self).__name__)
        if getattr(self, "positive", False):
            raise LeastwiseError(t"{Option('positive', True)} is not supported: coefficients cannot be constrained.")
        matrix = _to_float_matrix(X)
        if matrix is not None and _is_finite_vector(y, matrix.shape[0]) and _is_finite(matrix):  # passes every check
            self.n_features_in_ = matrix.shape[1]
            self.__dict__.pop("feature_names_in_", None)
            if hasattr(X, "columns"):
                validate_data(self, X, skip_check_array=True)  # records the feature names
            X, y = matrix, np.asarray(y)
        else:
            X, y = validate_data(self, X, y, accept_sparse=("csr", "csc"), dtype=np.float64, **checks)
        for name in _RESULT_ATTRIBUTES:
            self.__dict__.pop(name, None)
        if sample_weight is None:
            return X, y, None
        weights = np.full(len(y), sample_weight) if np.isscalar(sample_weight) else sample_weight
        if not _is_finite_vector(weights, len(y)):
            weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
        if weights.shape != (len(y),):
            raise LeastwiseError(f"sample_weight has shape {weights.shape}, but there are {len(y):,} rows.")
        if (weights := np.asarray(weights, dtype=float)).min() < 0 or not weights.any():
            raise LeastwiseError("sample_weight must not be negative or all zero.")
        return X, y, weights

    def _get_feature_names(self) -> np.ndarray | None:
        return getattr(self, "feature_names_in_", None)

    def _compute_scores(self, X: Any) -> np.ndarray | None:
        """Return X coef' + intercept, or None if X needs scikit-learn's validation."""
        if type(getattr(self, "coef_", None)) is not np.ndarray or (matrix := _to_float_matrix(X)) is None:
            return None
        if matrix.shape[1] != self.coef_.shape[-1]:
            return None
        if hasattr(X, "columns") or self._get_feature_names() is not None:
            validate_data(self, X, skip_check_array=True, reset=False)  # compares the feature names
        with np.errstate(all="ignore"):
            scores = matrix @ self.coef_.T + self.intercept_
        if not np.isfinite(scores).all():  # a value that is not finite shows in its row's score
            assert_all_finite(matrix, input_name="X", estimator_name=type(self).__name__)
        return scores

    def _split_intercepts(self, design_coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split k rows of coefficients into slopes, shape (k, p), and intercepts, shape (k,), zero if not fitted."""
        start = int(self.fit_intercept)
        return design_coef[:, start:], design_coef[:, :start].sum(axis=1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.array_api_support = False
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Omit `result_` if the training arrays, which pickling it reads, were modified after the fit."""
        state = {name: value for name, value in super().__getstate__().items() if name not in _RESULT_ATTRIBUTES}
        with suppress(LeastwiseError):
            if (result := getattr(self, "result_", None)) is not None:
                for fit in result if isinstance(result, list) else [result]:
                    fit.detach()
                state["result_"] = result
        return state


class RegressorAdapter(Adapter):
    _squeezes_coef: ClassVar[bool] = True  # whether `coef_` has shape (p,), not (1, p), for y of shape (n, 1)

    def _decision_function(self, X: Any) -> np.ndarray:
        return super()._decision_function(X) if (scores := self._compute_scores(X)) is None else scores

    def _store_result(self, result: FittedModel | list[FittedModel], y: np.ndarray) -> Self:
        self.result_, fits = result, result if isinstance(result, list) else [result]
        return self._store_coefficients(
            *self._split_intercepts(np.array([fit.estimate.design_coef for fit in fits])), y
        )

    def _store_coefficients(self, slopes: np.ndarray, intercepts: np.ndarray, y: np.ndarray) -> Self:
        """Set the fitted attributes in scikit-learn's shapes, from one row of `slopes` for each target."""
        is_vector = y.ndim == 1
        self.coef_ = slopes[0] if is_vector or (self._squeezes_coef and len(slopes) == 1) else slopes
        self.intercept_ = float(intercepts[0]) if is_vector or not self.fit_intercept else intercepts
        self.n_iter_ = 1
        return self


@cache
def _get_defaults(estimator_type: Any) -> dict[str, Any]:
    parameters = signature(estimator_type.__init__).parameters
    return {name: parameters[name].default for name in estimator_type._get_param_names()}


def _to_float_matrix(X: Any) -> Any:
    """Return a numeric array or pandas frame as a float64 array, and a CSR or CSC matrix as it is; otherwise None."""
    if hasattr(X, "iloc") and X.ndim == 2 and all(map(_is_numeric, X.dtypes.tolist())):
        X = X.to_numpy(np.float64)
    is_supported = type(X) is np.ndarray or (sparse.issparse(X) and X.format in ("csr", "csc"))
    return (
        X.astype(np.float64, copy=False) if is_supported and X.ndim == 2 and X.size and _is_numeric(X.dtype) else None
    )


def _is_numeric(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"


def _is_finite(X: Any) -> bool:
    """Return whether the sum of the stored values of a dense or sparse X is finite."""
    values = X.ravel("K") if isinstance(X, np.ndarray) else X.data
    parts = [values[indices] for indices in split_tasks(len(values), len(values) // 2)]
    return bool(np.isfinite(map_reduce(lambda part: float(np.einsum("i->", part)), parts)))


def _is_finite_vector(y: Any, size: int) -> bool:
    """Return whether `y` is a numeric array or pandas series of `size` finite values, and `size` is at least 2."""
    is_vector = (type(y) is np.ndarray or hasattr(y, "iloc")) and y.shape == (size,)
    return size > 1 and is_vector and _is_numeric(y.dtype) and bool(np.isfinite(np.asarray(y)).all())


def open_features(X: Any, names: np.ndarray | None) -> MemorySource:
    """Return X as a source whose columns have the `names` of `feature_names_in_`, so that `result_` uses them."""
    return open_matrix(X, None if names is None else list(names))


def split_targets(y: np.ndarray) -> np.ndarray:
    """Return one row for each target of y, shape (targets, n)."""
    return y.reshape(len(y), -1).T
