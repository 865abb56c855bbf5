"""Logistic regression."""

import warnings
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np
from scipy import special
from sklearn import linear_model
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from leastwise.api.regression import logistic
from leastwise.data.threads import single_threaded_blas
from leastwise.errors import LeastwiseError, Option, require_choice
from leastwise.families.categorical import Binomial
from leastwise.sklearn.base import Adapter, open_features
from leastwise.solvers.glm.dense_ridge import solve_dense_ridge
from leastwise.solvers.penalised.elastic_net import compute_min_penalty_shift

_UNSET = "deprecated"  # scikit-learn's default for a deprecated parameter
_MAX_DENSE_CELLS = 20_000_000  # the dense solver holds up to two copies of X, and the deferred `result_` one


@dataclass(repr=False, eq=False)
class LogisticRegression(Adapter, linear_model.LogisticRegression):
    """Minimises the summed log loss + alpha (l1_ratio Σ|b| + (1 - l1_ratio) Σb²/2); `alpha=0` has no penalty.

    `C` is an alternative to `alpha`, and equals 1 / alpha. `penalty` overrides `l1_ratio` if it is "l1" or "l2", and
    `alpha` if it is None.
    """

    penalty: str | None = "elasticnet"
    _: KW_ONLY
    alpha: float = 1.0
    C: Any = _UNSET
    l1_ratio: float = 0.0
    dual: Any = _UNSET
    tol: float = 1e-4
    fit_intercept: bool = True
    intercept_scaling: Any = _UNSET
    class_weight: Any = None
    random_state: Any = None
    solver: str = "auto"
    max_iter: int = 100
    verbose: int = 0
    warm_start: bool = False
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit, and set `classes_`, `coef_`, `intercept_` and `result_`."""
        X, y, weights = self._validate_inputs(X, y, sample_weight)
        if y.dtype != bool:
            check_classification_targets(y)
        alpha, l1_ratio = self._resolve_penalty()
        classes = np.unique(y)
        codes = np.searchsorted(classes, y)
        if self.class_weight is not None:
            class_weights = compute_class_weight(self.class_weight, classes=classes, y=y, sample_weight=weights)
            weights = class_weights[codes] * (1 if weights is None else weights)
        observed = np.flatnonzero(np.bincount(codes, weights))
        if len(observed) == 1:
            raise LeastwiseError(f"y has only one class, {classes[observed[0]]}. Logistic regression needs two.")
        options: dict[str, Any] = {"standardize": False, "loss": "sum", "intercept": self.fit_intercept}
        if not alpha:  # scikit-learn's estimate is the uncorrected maximum
            options |= {"firth": False, "se": "classical"}
        labels = y if y.dtype.kind in "biuf" else classes.astype(str)[codes]
        fit_model = partial(_fit_logistic, self._get_feature_names(), options | {"alpha": alpha, "l1_ratio": l1_ratio})
        self.classes_: np.ndarray = classes
        self.n_iter_ = np.ones(1, np.int32)
        if (
            0 < alpha < np.inf
            and not l1_ratio
            and (log_odds := self._solve_ridge(X, codes, weights, alpha)) is not None
        ):
            self._defer_result(fit_model, X, labels, weights)
        else:
            self.result_ = fit_model(X, labels, weights)
            log_odds = self.result_.estimate.design_coef.reshape(len(observed) - 1, -1)
        self._store_coefficients(log_odds, observed, l1_ratio if alpha else 0.0)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the log-odds, shape (n,) for two classes and otherwise (n, classes)."""
        if (scores := self._compute_scores(X)) is None:
            return super().decision_function(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the log of `predict_proba`, shape (n, classes), without underflow."""
        scores = self.decision_function(X)
        if scores.ndim == 1:
            scores = np.column_stack([np.zeros(len(scores)), scores])
        return special.log_softmax(scores, axis=1)

    def set_callbacks(self, *callbacks: Any) -> NoReturn:
        """Raise an error: the solver does not call scikit-learn's callbacks."""
        raise LeastwiseError("set_callbacks is not supported: the solver does not report its iterations.")

    def _solve_ridge(self, X: Any, codes: np.ndarray, weights: Any, alpha: float) -> np.ndarray | None:
        """Return the log-odds against the first class without building `result_`, or None if the data needs it."""
        family = Binomial().for_level_count(len(self.classes_))
        weights = np.ones(len(codes)) if weights is None else weights
        # With 500 rows per coefficient or more, the sampled Hessians of the path solver are faster on a large X.
        max_cells = min(500 * family.predictor_count * X.shape[1] ** 2, _MAX_DENSE_CELLS)
        is_supported = isinstance(X, np.ndarray) and weights.min() > 0
        if not is_supported or not (problems := self._centre_targets(X, codes, None, max_cells)):
            return None
        with single_threaded_blas():
            return solve_dense_ridge(problems[0], family, codes.astype(float), weights, alpha)

    def _resolve_penalty(self) -> tuple[float, float]:
        """Return the (alpha, l1_ratio) that the parameters specify."""
        if self.C != _UNSET and self.alpha != 1:
            raise LeastwiseError(t"Set {Option('alpha', self.alpha)} or {Option('C', self.C)}, not both.")
        if self.intercept_scaling not in (_UNSET, 1):
            option = Option("intercept_scaling", self.intercept_scaling)
            raise LeastwiseError(t"{option} is not supported: the intercept is never penalised.")
        if self.penalty is None:
            return 0.0, self.l1_ratio
        require_choice("penalty", self.penalty, ("l1", "l2", "elasticnet"))
        if self.solver == "liblinear" and self.fit_intercept:
            warnings.warn("solver='liblinear' penalises the intercept in scikit-learn, but not here.", stacklevel=3)
        alpha = self.alpha if self.C == _UNSET else 1 / self.C
        return alpha, {"l1": 1.0, "l2": 0.0}.get(self.penalty, self.l1_ratio)

    def _store_coefficients(self, log_odds: np.ndarray, observed: np.ndarray, l1_ratio: float) -> None:
        """Convert log-odds against the first class to `coef_` and `intercept_`. `observed` indexes `classes_`."""
        if len(self.classes_) == 2:
            self.coef_, self.intercept_ = self._split_intercepts(log_odds)
            return
        slopes, intercepts = self._split_intercepts(np.vstack([np.zeros(log_odds.shape[1]), log_odds]))
        self.coef_ = np.zeros((len(self.classes_), slopes.shape[1]))
        self.intercept_ = np.full(len(self.classes_), -np.inf)  # a class of zero total weight is never predicted
        self.coef_[observed] = slopes - compute_min_penalty_shift(slopes, l1_ratio)
        self.intercept_[observed] = intercepts - intercepts.mean()


def _fit_logistic(names: Any, options: dict[str, Any], X: Any, labels: np.ndarray, weights: Any) -> Any:
    return logistic(open_features(X, names), labels, weights=weights, **options)
