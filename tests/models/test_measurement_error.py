import json
import pickle

import numpy as np
import pytest
from helpers import approx, get_values, load_dataset, run_cli
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import leastwise as lw
from leastwise.notices import Notice

# Pearson's points (1901) with York's weights (1966).
PEARSON = {
    "x": np.array([0, 0.9, 1.8, 2.6, 3.3, 4.4, 5.2, 6.1, 6.5, 7.4]),
    "y": np.array([5.9, 5.4, 4.4, 4.6, 3.5, 3.7, 2.8, 2.8, 2.4, 1.5]),
    "sx": np.array([1000, 1000, 500, 800, 200, 80, 60, 20, 1.8, 1]) ** -0.5,
    "sy": np.array([1, 1.8, 4, 8, 20, 20, 70, 70, 100, 500]) ** -0.5,
}


def simulate_noisy_data(seed, n=300):
    x, u, z, noise = np.random.default_rng(seed).standard_normal((4, n))
    return {"x": x + 0.6 * u, "z": z + 0.5 * x, "y": 2 * x + (z + 0.5 * x) + noise}


def is_covered(fit, truth):
    row = fit.terms().row(1, named=True)
    return row["conf_low"] < truth < row["conf_high"]


def test_reliability_divides_a_simple_slope():
    cars = load_dataset("datasets", "mtcars")
    fit = lw.errors_in_variables("mpg ~ wt", cars, reliability={"wt": 0.9})
    assert fit.coef["wt"] == approx(np.polyfit(cars.wt, cars.mpg, 1)[0] / 0.9)
    assert fit.predict({"wt": cars.wt.mean()})[0] == approx(cars.mpg.mean())


def test_coefficients_and_errors_solve_the_estimating_equations():
    cars = load_dataset("datasets", "mtcars")
    fit = lw.errors_in_variables("mpg ~ wt + qsec + C(am)", cars, reliability={"wt": 0.95}, error_sd={"qsec": 0.3})
    x, y, n = np.column_stack([np.ones(32), cars.wt, cars.qsec, cars.am]), cars.mpg.to_numpy(), 32
    noise = np.zeros((n, 4))
    noise[:, 1], noise[:, 2] = 0.05 * (cars.wt - cars.wt.mean()) ** 2, 0.09 * (n - 1) / n
    bread = np.linalg.inv(x.T @ x - np.diag(noise.sum(axis=0)))
    coef = bread @ x.T @ y
    scores = x * (y - x @ coef)[:, None] + noise * coef
    assert get_values(fit.coef) == approx(coef)
    assert get_values(fit.se) == approx(np.sqrt(np.diag(bread @ scores.T @ scores @ bread) * n / (n - 4)))


def test_zero_measurement_error_gives_least_squares_with_robust_errors():
    fit, ols_fit = (
        lw.errors_in_variables("y ~ .", simulate_noisy_data(0), error_sd={"x": 0}),
        lw.ols("y ~ .", simulate_noisy_data(0), se="HC1"),
    )
    assert get_values(fit.coef) == approx(get_values(ols_fit.coef))
    assert get_values(fit.se) == approx(get_values(ols_fit.se))


@pytest.mark.parametrize("stated", [{"error_sd": {"x": 0.6}}, {"reliability": {"x": 1 / 1.36}}])
def test_corrected_intervals_cover_the_truth(stated):
    coverage = np.mean(
        [is_covered(lw.errors_in_variables("y ~ x + z", simulate_noisy_data(seed), **stated), 2) for seed in range(400)]
    )
    assert 0.92 <= coverage <= 0.98


@given(st.floats(-1e8, 1e8), st.floats(1e-3, 1e6))
def test_fit_is_invariant_to_units(shift, scale):
    data = simulate_noisy_data(1)
    transformed = data | {"x": (data["x"] + shift) * scale}
    for fit_model in (
        lambda table, sd: lw.errors_in_variables("y ~ x + z", table, error_sd={"x": sd}),
        lambda table, sd: lw.york("y ~ x", table, x_sd=sd, y_sd=1),
    ):
        original, rescaled = fit_model(data, 0.6), fit_model(transformed, 0.6 * scale)
        assert (rescaled.coef["x"] * scale, rescaled.se["x"] * scale) == approx(
            (original.coef["x"], original.se["x"]), 1e-6
        )


@pytest.mark.parametrize(
    ("formula", "stated", "message"),
    [
        ("y ~ x", {"error_sd": {"x": 2}}, r"'x'.*error_sd.* 1\.2,"),
        ("y ~ x + z", {"error_sd": {"x": 1.13}}, r"'x'.*other features.* 1\.06,"),
        ("y ~ x + z", {"reliability": {"x": 0.3, "z": 0.3}}, "together"),
        ("y ~ x * z", {"error_sd": {"x": 0.1}}, "x:z"),
        ("y ~ exp(x)", {"error_sd": {"x": 0.1}}, r"'x'.*name 'exp\(x\)'"),
        ("y ~ x + twin", {"error_sd": {"x": 0.1}}, "exact combination"),
        ("y ~ x", {"error_sd": {"z": 0.1}}, "term 'z'"),
        ("y ~ x", {"reliability": {"x": 80}}, "at most 1"),
        ("y ~ x", {"error_sd": {"x": np.nan}}, "0 or more"),
        ("y ~ x", {"error_sd": 0.5}, r"error_sd=.*0\.5"),
        ("y ~ x", {"error_sd": {"x": 0.1}, "reliability": {"x": 0.9}}, "both"),
        ("y ~ x", {}, "which features"),
    ],
)
def test_invalid_measurement_error_raises(formula, stated, message):
    data = simulate_noisy_data(0)
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.errors_in_variables(formula, data | {"twin": 2 * data["x"]}, **stated)


def test_overstated_error_variance_gets_a_notice():
    fit = lw.errors_in_variables("y ~ x + z", simulate_noisy_data(0), error_sd={"x": 0.9})
    assert Notice("overstated_measurement_error") in fit.notices


def test_york_reproduces_the_published_line():
    fit = lw.york("y ~ x", PEARSON, x_sd="sx", y_sd="sy", se="stated")
    assert get_values(fit.coef) == approx([5.47991, -0.480533], 2e-6)
    assert get_values(fit.se) == approx([0.29497, 0.057985], 2e-5)
    assert fit.stats["mswd"] == approx(1.4833, 1e-4)
    from_arrays = lw.york(PEARSON["x"], PEARSON["y"], x_sd=PEARSON["sx"], y_sd=PEARSON["sy"])
    assert get_values(from_arrays.coef) == approx(get_values(fit.coef))
    assert fit.rows()["leverage"].sum() == approx(2)


@pytest.mark.parametrize("n", [50, 12_000])
def test_constant_errors_give_orthogonal_regression_and_its_limits(n):
    data = simulate_noisy_data(2, n)
    x, y = data["x"], data["y"]
    axis = np.linalg.eigh(np.cov(x, y))[1][:, -1]
    assert lw.york("y ~ x", data, x_sd=3, y_sd=3).coef["x"] == approx(axis[1] / axis[0])
    assert lw.york("y ~ x", data, x_sd=1, y_sd=0).coef["x"] == approx(1 / np.polyfit(y, x, 1)[0])
    fit, ols_fit = lw.york("y ~ x", data, x_sd=0, y_sd=1), lw.ols("y ~ x", data)
    assert [*get_values(fit.coef), *get_values(fit.se)] == approx([*get_values(ols_fit.coef), *get_values(ols_fit.se)])


@given(st.integers(0, 1000))
def test_york_finds_the_lowest_minimum_with_correlated_errors(seed):
    rng = np.random.default_rng(seed)
    (x, y), (sx, sy), r = rng.standard_normal((2, 8)), rng.uniform(0.05, 1, (2, 8)), rng.uniform(-0.9, 0.9, 8)

    def compute_loss(line):
        return np.sum((y - line[0] - line[1] * x) ** 2 / (sy**2 + line[1] ** 2 * sx**2 - 2 * line[1] * r * sx * sy))

    best = min(optimize.minimize(compute_loss, [0, slope]).fun for slope in (-5, -1, 0, 1, 5))
    fit = lw.york(x, y, x_sd=sx, y_sd=sy, correlation=r, se="stated")
    assert compute_loss(get_values(fit.coef)) <= best * (1 + 1e-9)


def test_deming_intervals_cover_with_large_measurement_error():
    def fit_simulation(seed):
        x, u, e = np.random.default_rng(seed).standard_normal((3, 300))
        return lw.york(x + u, x + e, x_sd=5, y_sd=5)

    assert 0.92 <= np.mean([is_covered(fit_simulation(seed), 1) for seed in range(300)]) <= 0.98
    assert Notice("large_x_errors") in lw.york("z ~ x", simulate_noisy_data(0), x_sd=1, y_sd=1, se="stated").notices


@pytest.mark.parametrize(
    ("formula", "errors", "message"),
    [
        ("y ~ x + sx", {}, "york.*errors_in_variables"),
        ("y ~ x", {"x_sd": -PEARSON["sx"]}, "row 0.*x_sd is negative"),
        ("y ~ x", {"x_sd": 0, "y_sd": 0}, "both zero"),
        ("y ~ x", {"x_sd": np.inf}, "finite"),
        ("y ~ x", {"correlation": 1}, "between -1 and 1"),
        ("y ~ x", {"y_sd": "sz"}, "column 'sz'"),
        ("y ~ I(0 * x)", {}, "constant"),
    ],
)
def test_york_refuses_bad_input(formula, errors, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.york(formula, PEARSON, **{"x_sd": 1, "y_sd": 1} | errors)


def test_both_models_support_the_fit_interface(tmp_path):
    data, new = simulate_noisy_data(3), simulate_noisy_data(4, 4000)
    for fit in (lw.errors_in_variables("y ~ x + z", data, error_sd={"x": 0.6}), lw.york("y ~ x", data, x_sd=1, y_sd=2)):
        intervals = fit.intervals(new)
        assert (
            0.92 < np.mean((intervals["low"].to_numpy() < new["y"]) & (new["y"] < intervals["high"].to_numpy())) < 0.98
        )
        assert fit.rows()["residual"].to_numpy() == approx(data["y"] - fit.predict(data), abs=1e-12)
        fit.save(tmp_path / "m.json")
        for copy in (lw.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(fit))):
            assert str(copy) == str(fit)
            assert copy.intervals(new).equals(intervals)


def test_command_line(tmp_path):
    cars = load_dataset("datasets", "mtcars")
    cars.to_csv(path := tmp_path / "cars.csv", index=False)
    for options, fit in [
        ("errors-in-variables --error-sd wt=0.2", lw.errors_in_variables("mpg ~ wt", cars, error_sd={"wt": 0.2})),
        ("york --x-sd 0.2 --y-sd drat", lw.york("mpg ~ wt", cars, x_sd=0.2, y_sd="drat")),
    ]:
        process = run_cli("fit", path, "mpg ~ wt", "--json", "--model", *options.split())
        assert json.loads(process.stdout)["terms"][1]["estimate"] == approx(fit.coef["wt"])
