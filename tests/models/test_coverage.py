"""95% intervals have about 95% coverage in seeded simulations where the model's assumptions hold.

Mixed models, penalised fits, components and selection have coverage tests in their own modules.
"""

import numpy as np
import pytest
from scipy.special import expit, softmax

import leastwise as lw

ROW_COUNT, NEW_ROW_COUNT, RUN_COUNT = 200, 20, 200
GROUP_CODES = np.append(np.arange(ROW_COUNT) // 5, ROW_COUNT + np.arange(NEW_ROW_COUNT))


# Each simulation returns its columns, the true coefficient of x, and the true mean of y in each row.


def simulate_homoscedastic(rng, x):
    return {"y": 1 + x + rng.standard_normal(len(x))}, 1, 1 + x


def simulate_weighted(rng, x):
    w = rng.uniform(0.2, 5, len(x))
    return {"y": x + rng.standard_normal(len(x)) / np.sqrt(w), "w": w}, 1, x


def simulate_heteroscedastic(rng, x):
    return {"y": x + np.exp(x / 2) * rng.standard_normal(len(x))}, 1, x


def simulate_clustered(rng, x):
    group_feature, effect = rng.standard_normal((2, ROW_COUNT + NEW_ROW_COUNT))[:, GROUP_CODES]
    return {"x": x + group_feature, "y": x + group_feature + effect + rng.standard_normal(len(x))}, 1, x + group_feature


def simulate_autocorrelated(rng, x):
    noise = rng.standard_normal(len(x) + 1)
    return {"y": x + noise[1:] + 0.4 * noise[:-1]}, 1, x


def simulate_lognormal(rng, x):
    return {"y": np.exp(x + 0.6 * rng.standard_normal(len(x)))}, 1, np.exp(x + 0.18)


def simulate_power_law(rng, x):
    return simulate_lognormal(rng, x)[0] | {"x": np.exp(x)}, 1, np.exp(x + 0.18)


def simulate_measurement_error(rng, x):
    """`x` has measurement error with SD 0.4. The mean is predicted at `true_x`."""
    measurement_error = 0.4 * rng.standard_normal(len(x))
    return {"x": x + measurement_error, "true_x": x, "y": x + 0.5 * rng.standard_normal(len(x))}, 1, x


def simulate_binary(rng, x):
    return {"y": rng.random(len(x)) < expit(x - 0.5)}, 1, expit(x - 0.5)


def simulate_clustered_binary(rng, x):
    """A row uses its group's uniform draw with probability 0.6, which preserves its marginal probability."""
    row_draws, group_draws, mixture_draws = rng.random((3, ROW_COUNT + NEW_ROW_COUNT))
    return {"y": np.where(mixture_draws < 0.6, group_draws[GROUP_CODES], row_draws) < expit(x)}, 1, expit(x)


def simulate_three_classes(rng, x):
    probabilities = softmax(np.outer(x, [0, 1, -0.5]), axis=1)
    return {"y": (rng.random((len(x), 1)) > probabilities.cumsum(axis=1)).sum(axis=1)}, 1, probabilities


def simulate_gaussian_classes(rng, x):
    y = rng.random(len(x)) < 0.5
    return {"y": y, "x": x + y}, 1, expit(x + y - 0.5)


CASES = {
    "ols": (simulate_homoscedastic, lw.ols, {}),
    "weighted": (simulate_weighted, lw.ols, {"weights": "w"}),
    "robust": (simulate_heteroscedastic, lw.ols, {"se": "HC3"}),
    "clustered": (simulate_clustered, lw.ols, {"cluster": "g"}),
    "hac": (simulate_autocorrelated, lw.ols, {"se": "HAC"}),
    "exponential": (simulate_lognormal, lw.exponential, {}),
    "allometric": (simulate_power_law, lw.allometric, {}),
    "gee": (simulate_clustered, lw.gee, {"groups": "g"}),
    "errors_in_variables": (simulate_measurement_error, lw.errors_in_variables, {"error_sd": {"x": 0.4}}),
    "york": (simulate_measurement_error, lw.york, {"x_sd": 0.4, "y_sd": 0.5}),
    "logistic": (simulate_binary, lw.logistic, {}),
    "firth": (simulate_binary, lw.logistic, {"firth": True}),
    "logistic_clustered": (simulate_clustered_binary, lw.logistic, {"cluster": "g"}),
    "gee_binomial": (simulate_clustered_binary, lw.gee, {"groups": "g", "family": "binomial"}),
    "multinomial": (simulate_three_classes, lw.logistic, {}),
    "lda": (simulate_gaussian_classes, lw.lda, {}),
}


def compute_coverage(table, truth):
    return np.mean((table["low"].to_numpy() < truth.ravel()) & (truth.ravel() < table["high"].to_numpy()))


def run_simulation(simulate, model, options, rng):
    x = rng.standard_normal(ROW_COUNT + NEW_ROW_COUNT)
    columns, true_coefficient, mean = simulate(rng, x)
    columns = {"x": x, "g": GROUP_CODES} | columns
    fit = model("y ~ x", {name: values[:ROW_COUNT] for name, values in columns.items()}, **options)
    new, terms = {name: values[ROW_COUNT:] for name, values in columns.items()}, fit.terms()
    coverage = {
        "coefficient": terms["conf_low"][1] < true_coefficient < terms["conf_high"][1],
        "mean": compute_coverage(fit.intervals({"x": new.get("true_x", new["x"])}, "confidence"), mean[ROW_COUNT:]),
    }
    if new["y"].dtype == float:
        coverage["new row"] = compute_coverage(fit.intervals(new, "prediction"), new["y"])
    return coverage


@pytest.mark.parametrize("name", CASES)
def test_intervals_cover(name):
    rng = np.random.default_rng(0)
    runs = [run_simulation(*CASES[name], rng) for _ in range(RUN_COUNT)]
    # About three standard errors of the simulation. Each run has many new rows, but only one coefficient.
    tolerances = {"coefficient": 0.046, "mean": 0.04, "new row": 0.015}
    mean_coverage = {kind: np.mean([run[kind] for run in runs]) for kind in runs[0]}
    assert mean_coverage == {kind: pytest.approx(0.95, abs=tolerances[kind]) for kind in mean_coverage}
