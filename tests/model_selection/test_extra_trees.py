"""The forest of `analyze`, against scikit-learn's."""

import numpy as np
import pytest
from helpers import approx
from sklearn.datasets import make_friedman1
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

from leastwise.model_selection.extra_trees import ExtraTrees

X, Y = make_friedman1(3000, noise=1, random_state=0)
OPTIONS = {"n_estimators": 30, "min_samples_leaf": 3, "max_features": 0.8}


@pytest.mark.parametrize("row_count", [100, 1000])
def test_held_out_error_is_that_of_scikit_learn(row_count):
    def compute_error(model):
        return np.mean((model.fit(X[:row_count], Y[:row_count]).predict(X[1000:]) - Y[1000:]) ** 2)

    actual = np.mean([compute_error(ExtraTrees(seed, is_classifier=False)) for seed in range(8)])
    expected = np.mean([compute_error(ExtraTreesRegressor(**OPTIONS, random_state=seed)) for seed in range(8)])
    assert actual == approx(expected, 0.1)


def test_held_out_brier_score_is_that_of_scikit_learn():
    classes = np.digitize(Y, [12, 17])
    actual, expected = (
        np.mean((model.fit(X[:1000], classes[:1000]).predict_proba(X[1000:]) - np.eye(3)[classes[1000:]]) ** 2)
        for model in (ExtraTrees(0, is_classifier=True), ExtraTreesClassifier(**OPTIONS, random_state=0))
    )
    assert actual == approx(expected, 0.1)


def test_constant_features_predict_the_mean():
    model = ExtraTrees(0, is_classifier=False).fit(np.ones((10, 2)), np.arange(10.0))
    assert list(model.predict(np.zeros((2, 2)))) == approx([4.5, 4.5])
