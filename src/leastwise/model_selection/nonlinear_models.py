"""The nonlinear models that a linear model is compared with. Each is scaled and tuned on its training rows alone."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from inspect import signature
from typing import Any

import numpy as np

from leastwise.data.threads import single_threaded_blas
from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Rows
from leastwise.design.variables import Factor, NumericVariable, Variable
from leastwise.errors import LeastwiseError
from leastwise.model_selection import estimators
from leastwise.model_selection.subsamples import Split, collect_weights, subsample_rows, subset_dataset
from leastwise.models.core.classes import get_classes
from leastwise.resampling.cross_validation import map_folds
from leastwise.resampling.folds import build_folds
from leastwise.resampling.spec import CrossValidationSpec

_MAX_LEVELS = 50  # of a factor; rarer levels are encoded as zeros
_MAX_COLUMNS = 2_000
_MAX_CELLS = 2_000_000
_MIN_ROWS_FOR_THREADS = 1_000  # with fewer, most of the time is spent holding the GIL
_MAX_ROWS_FOR_THREE_FOLDS = 300  # with more, hyperparameters are tuned on one inner fold


@dataclass(frozen=True)
class NonlinearModel:
    build_grid: Callable[[int, int, bool], list[Any]]  # (row_count, seed, is_classifier) -> candidate estimators
    max_rows: int  # a larger training set is subsampled
    needs_sklearn: bool = True
    is_tuned: bool = True  # otherwise the first candidate is used, and there are no residuals


NONLINEAR_MODELS: Mapping[str, NonlinearModel] = {
    "polynomial": NonlinearModel(estimators.build_polynomial_grid, 20_000, needs_sklearn=False),
    "knn": NonlinearModel(estimators.build_knn_grid, 20_000),
    "tree": NonlinearModel(estimators.build_tree_grid, 20_000),
    "forest": NonlinearModel(estimators.build_forest_grid, 5_000),
    "svr": NonlinearModel(estimators.build_svm_grid, 2_000),
    "mlp": NonlinearModel(estimators.build_mlp_grid, 5_000),
}


@dataclass(frozen=True, eq=False)
class FoldPredictions:
    """A model's predictions for the test rows of one fold."""

    predicted: np.ndarray  # on the transformed scale, shape (n,); for classes, probabilities of shape (n, classes)
    residuals: np.ndarray  # on that scale, from the training rows only
    training_row_count: int


def has_sklearn() -> bool:
    return find_spec("sklearn") is not None


def predict_nonlinear(
    model: NonlinearModel, dataset: Dataset, splits: Sequence[Split], seed: int = 0
) -> list[FoldPredictions]:
    """For each split of an in-memory dataset, fit `model` to the training rows and predict the test rows.

    The features are the formula's variables, without their interactions.
    """
    with warnings.catch_warnings(), single_threaded_blas():
        warnings.simplefilter("ignore")  # an estimator that has not converged is still scored by its predictions
        use_threads = len(splits[0][0]) >= _MIN_ROWS_FOR_THREADS
        return map_folds(partial(_predict_fold, model, dataset, seed), splits, use_threads=use_threads)


def _predict_fold(model: NonlinearModel, dataset: Dataset, seed: int, split: Split) -> FoldPredictions:
    variables, class_count = dataset.recipe.design.variables, len(get_classes(dataset.recipe))
    width = sum(min(len(v.levels), _MAX_LEVELS) if isinstance(v, Factor) else len(v.names) for v in variables)
    if not 0 < width <= _MAX_COLUMNS:
        raise LeastwiseError(f"Nonlinear models take from 1 to {_MAX_COLUMNS:,} columns, and there are {width:,}.")
    train = subset_dataset(dataset, subsample_rows(split[0], min(model.max_rows, _MAX_CELLS // width), seed))
    encoder = _FeatureEncoder.from_dataset(train)
    x, y, weights = train.collect(encoder.encode_rows), train.collect(lambda rows: rows.y), collect_weights(train)
    training_set = _TrainingSet(x, y, weights / weights.mean(), encoder.is_numeric, class_count)
    candidates = model.build_grid(len(y), seed % 2**32, class_count > 0)
    estimator, residuals = candidates[0], np.empty(0)
    if model.is_tuned:
        estimator, residuals = _select_estimator(candidates, training_set, _build_inner_splits(train, seed))
    predict = training_set.fit_estimator(estimator, np.arange(len(y)))
    return FoldPredictions(predict(subset_dataset(dataset, split[1]).collect(encoder.encode_rows)), residuals, len(y))


@dataclass(frozen=True, eq=False)
class _FeatureEncoder:
    """Dense features: the numeric variables, then an indicator for each frequent level."""

    raw_columns: tuple[str, ...]
    computed_variables: Sequence[NumericVariable]
    level_codes: Mapping[Factor, np.ndarray]

    @staticmethod
    def from_dataset(dataset: Dataset) -> _FeatureEncoder:
        design = dataset.recipe.design
        raw: set[Variable] = {term.variables[0] for term in design.terms if term.raw_column is not None}
        factors = design.factors
        counts = dataset.reduce(
            lambda rows: tuple(np.bincount(f.get_codes(rows.block), None, len(f.levels)) for f in factors)
        )
        frequent = (np.argsort(-count, kind="stable")[: min(np.count_nonzero(count), _MAX_LEVELS)] for count in counts)
        computed = [v for v in design.variables if isinstance(v, NumericVariable) and v not in raw]
        return _FeatureEncoder(design.raw_columns, computed, dict(zip(factors, frequent, strict=True)))

    @property
    def is_numeric(self) -> np.ndarray:
        """A mask of the encoded columns that are not indicators."""
        numeric_count = len(self.raw_columns) + sum(len(variable.names) for variable in self.computed_variables)
        return np.arange(numeric_count + sum(map(len, self.level_codes.values()))) < numeric_count

    def encode_rows(self, rows: Rows) -> np.ndarray:
        raw = rows.block.stack_columns(self.raw_columns)
        computed = (variable.compute_columns(rows.block) for variable in self.computed_variables)
        indicators = (factor.get_codes(rows.block)[:, None] == codes for factor, codes in self.level_codes.items())
        return np.hstack([raw if isinstance(raw, np.ndarray) else raw.toarray(), *computed, *indicators])


@dataclass(frozen=True, eq=False)
class _TrainingSet:
    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    is_numeric: np.ndarray  # the columns to standardise
    class_count: int  # zero for a numeric response

    def fit_estimator(self, estimator: Any, indices: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Fit to the rows at `indices`, standardised by their own means and SDs, and return a prediction function."""
        x, y = self.x[indices], self.y[indices]
        x_mean, x_sd = _compute_mean_and_sd(x)
        x_mean, x_sd = np.where(self.is_numeric, x_mean, 0), np.where(self.is_numeric, x_sd, 1)
        y_mean, y_sd = (0, 1) if self.class_count else _compute_mean_and_sd(y)
        is_weighted = np.ptp(self.weights) > 0 and "sample_weight" in signature(estimator.fit).parameters
        options = {"sample_weight": self.weights[indices]} if is_weighted else {}
        try:
            estimator.fit((x - x_mean) / x_sd, (y - y_mean) / y_sd, **options)
        except ValueError as error:  # scikit-learn raises it for too few rows or classes
            raise LeastwiseError(t"No fit to {len(indices):,} rows was possible. {error}") from None

        def predict(new_x: np.ndarray) -> np.ndarray:
            if not self.class_count:
                return estimator.predict((new_x - x_mean) / x_sd) * y_sd + y_mean
            probabilities = np.zeros((len(new_x), self.class_count))
            probabilities[:, np.unique(y).astype(int)] = estimator.predict_proba((new_x - x_mean) / x_sd)
            return probabilities

        return predict

    def compute_test_residuals(self, estimator: Any, split: Split) -> np.ndarray:
        """Fit to the training rows and return the test rows' residuals, shape (n, 1) or (n, class_count)."""
        train, test = split
        y = self.y[test, None]
        observed = y == np.arange(self.class_count) if self.class_count else y
        return observed - self.fit_estimator(estimator, train)(self.x[test]).reshape(len(test), -1)


def _compute_mean_and_sd(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and SD, with an SD of 1 for a constant column."""
    return values.mean(axis=0), np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1)


def _build_inner_splits(dataset: Dataset, seed: int) -> list[Split]:
    """Merge the default folds into thirds, so that tuning also respects `groups` and `order`."""
    folds = build_folds(dataset, CrossValidationSpec(seed=seed))
    thirds = [indices for indices in np.array_split(np.arange(len(folds)), 3) if len(indices)]
    thirds = thirds if dataset.row_counts.used_count <= _MAX_ROWS_FOR_THREE_FOLDS else thirds[-1:]
    train = np.array([folds.train[indices].all(axis=0) for indices in thirds])
    test = np.array([folds.test[indices].any(axis=0) for indices in thirds])
    return replace(folds, train=train, test=test).compute_splits(dataset)


def _select_estimator(candidates: list[Any], training_set: _TrainingSet, splits: list[Split]) -> tuple[Any, np.ndarray]:
    """Return the candidate with the least squared error on the inner folds, and its residuals there."""
    weights = np.concatenate([training_set.weights[test] for _, test in splits])
    results, failure = [], None
    for estimator in candidates:
        try:
            residuals = map_folds(partial(training_set.compute_test_residuals, estimator), splits)
            results.append((estimator, np.concatenate(residuals)))
        except LeastwiseError as error:
            failure = error
    if failure and not results:
        raise failure
    best, best_residuals = min(results, key=lambda result: float(np.dot(weights, result[1] ** 2).sum()))
    return best, best_residuals.ravel()
