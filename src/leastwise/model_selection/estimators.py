"""The hyperparameter grid of each nonlinear model, as scikit-learn estimators of standardised X and y."""

from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from math import comb
from typing import Any

import numpy as np
lazy from sklearn import calibration, ensemble, neighbors, neural_network, svm, tree

from leastwise.design.preparation import open_model_data
from leastwise.design.roles import attach_roles
from leastwise.families.categorical import Binomial
from leastwise.families.gaussian import Gaussian
from leastwise.model_selection.extra_trees import ExtraTrees
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.penalty import PenaltySpec
from leastwise.models.core.spec import ModelSpec
from leastwise.models.fitting import fit_model
from leastwise.models.prediction import predict_mean, predict_probabilities

_MAX_PRODUCTS = 250  # of one degree


@dataclass
class PolynomialRidge:
    """Ridge on powers and products of the columns. It has scikit-learn's interface, without depending on it."""

    degree: int
    alpha: float
    is_classifier: bool
    _has_powers: np.ndarray = field(init=False)
    _model: FittedModel = field(init=False)

    def fit(self, x: np.ndarray, y: np.ndarray, sample_weight: np.ndarray | None = None) -> None:
        # The powers of a binary column are collinear with it, but its products with other columns are not.
        self._has_powers = ((x != x.min(axis=0)) & (x != x.max(axis=0))).any(axis=0)
        formula, source = open_model_data(self._expand_columns(x), y)
        source, roles = attach_roles(source, weights=sample_weight)
        if self.is_classifier:
            penalty = PenaltySpec("elastic_net", 0, "mean", True, (self.alpha / len(y),))
        else:
            penalty = PenaltySpec("ridge", 0, "sum", True, (self.alpha,))
        family = Binomial() if self.is_classifier else Gaussian()
        self._model = fit_model(ModelSpec(formula, family, penalty=penalty, weights=roles["weights"]), source)

    def predict(self, x: np.ndarray) -> np.ndarray:
        return predict_mean(self._model, self._expand_columns(x))

    def predict_proba(self, x: np.ndarray) -> np.ndarray:
        return predict_probabilities(self._model, self._expand_columns(x))

    def _expand_columns(self, x: np.ndarray) -> np.ndarray:
        """Append all monomials of each degree, or only the powers if there are more than `_MAX_PRODUCTS`."""
        width, blocks = x.shape[1], [x]
        for degree in range(2, self.degree + 1):
            if comb(width + degree - 1, degree) > _MAX_PRODUCTS:
                blocks.append(x[:, self._has_powers] ** degree)
                continue
            products = np.array(list(combinations_with_replacement(range(width), degree)))
            is_redundant = ((products[:, 1:] == products[:, :-1]) & ~self._has_powers[products[:, 1:]]).any(axis=1)
            blocks.append(np.prod([x[:, factor] for factor in products[~is_redundant].T], axis=0))
        return np.hstack(blocks)


def build_polynomial_grid(row_count: int, seed: int, is_classifier: bool) -> list[Any]:
    alphas = (0.1, 3, 100) if is_classifier else (1e-4, 1, 10, 100)
    return [PolynomialRidge(degree, alpha, is_classifier) for degree in (2, 3) for alpha in alphas]


def build_knn_grid(row_count: int, seed: int, is_classifier: bool) -> list[Any]:
    estimator = neighbors.KNeighborsClassifier if is_classifier else neighbors.KNeighborsRegressor
    return [estimator(k) for k in (1, 3, 7, 15, 40) if k == 1 or k <= row_count / 4]


def build_tree_grid(row_count: int, seed: int, is_classifier: bool) -> list[Any]:
    estimator = tree.DecisionTreeClassifier if is_classifier else tree.DecisionTreeRegressor
    leaf_sizes = (size for size in (2, 6, 20, 60) if size == 2 or size <= row_count / 4)
    return [estimator(min_samples_leaf=size, random_state=seed) for size in leaf_sizes]


def build_forest_grid(row_count: int, seed: int, is_classifier: bool) -> list[Any]:
    estimator = ensemble.RandomForestClassifier if is_classifier else ensemble.RandomForestRegressor
    return [
        estimator(60, min_samples_leaf=leaf_size, max_features=feature_fraction, random_state=seed)
        for leaf_size, feature_fraction in ((1, 0.4), (5, 0.8))
    ]


def build_extra_trees_grid(row_count: int, seed: int, is_classifier: bool) -> list[Any]:
    """Return one estimator that is rarely far from the best forest, and so needs no tuning."""
    return [ExtraTrees(seed, is_classifier)]


def build_svm_grid(row_count: int, seed: int, is_classifier: bool) -> list[Any]:
    if is_classifier:
        return [calibration.CalibratedClassifierCV(svm.SVC(C=cost), cv=3, ensemble=False) for cost in (1, 10)]
    return [svm.SVR(C=cost, epsilon=epsilon) for cost, epsilon in ((0.5, 0.2), (3, 0.1), (20, 0.05))]


def build_mlp_grid(row_count: int, seed: int, is_classifier: bool) -> list[Any]:
    estimator = neural_network.MLPClassifier if is_classifier else neural_network.MLPRegressor
    return [
        estimator(hidden_layer_sizes=(32,), solver="lbfgs", alpha=alpha, max_iter=150, random_state=seed)
        for alpha in (0.1, 1, 10)
    ]
