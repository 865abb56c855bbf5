"""Fitted models in the form that the covariance estimators take."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from leastwise.design.preparation import prepare_dataset
from leastwise.design.recipe import Recipe
from leastwise.families.categorical import Binomial
from leastwise.inference.scores import SandwichProblem, build_scores
from leastwise.solvers.linear.conditioning import build_normal_equations
from leastwise.solvers.linear.least_squares import solve_least_squares


def fit_linear(formula, data, weight_type="precision", **roles):
    dataset = prepare_dataset(formula, data, **roles).with_weight_type(weight_type)
    system = build_normal_equations(dataset)
    solution, basis = solve_least_squares(dataset, system), system.basis

    def compute_scores(rows):
        z = basis.transform_rows(rows.x)
        return z, rows.apply_weights(rows.y - z.dot(solution.coef)), rows.weights

    return SandwichProblem(dataset, compute_scores, solution.bread, basis), solution.coef


def fit_logistic(formula, data, weight_type="precision", **roles):
    """Newton's method on the scores under test, so that the bread matches them exactly."""
    dataset = prepare_dataset(formula, data, categorical_response=True, **roles).with_weight_type(weight_type)
    basis, predictor_count = build_normal_equations(dataset).basis, len(dataset.recipe.response.levels) - 1
    coefficients = np.zeros(basis.rank * predictor_count)
    for _ in range(9):
        scores = build_scores(Binomial().for_level_count(predictor_count + 1), basis, coefficients)

        def sum_derivatives(rows, scores=scores):
            z, factors, weights = scores(rows)
            return z.tdot(factors), z.compute_gram(weights).toarray()

        gradient, information = dataset.reduce(sum_derivatives)
        coefficients = coefficients + np.linalg.solve(information, gradient)
    problem = SandwichProblem(dataset, scores, np.linalg.inv(information), basis)
    return replace(problem, basis=basis.stack_copies(predictor_count)), coefficients


@pytest.fixture(scope="session")
def fit_model():
    """A function that returns the problem and the coefficients on its basis."""
    return lambda formula, data, logistic=False, **options: (fit_logistic if logistic else fit_linear)(
        formula, data, **options
    )


@pytest.fixture(scope="session")
def reference():
    return json.loads((Path(__file__).parent / "reference" / "covariance.json").read_text())


@pytest.fixture
def set_block_rows(monkeypatch):
    return lambda count: monkeypatch.setattr(Recipe, "block_rows", property(lambda _: count))
