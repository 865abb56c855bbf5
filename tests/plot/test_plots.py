"""The coordinates in matplotlib's artists are compared with the results of other libraries."""

import io
import pickle
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import load_dataset
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import stats
from sklearn.metrics import roc_auc_score

import leastwise as lw
from leastwise.design.formula import Formula
from leastwise.families.counts import Poisson
from leastwise.io.sources import open_table
from leastwise.models.core.spec import ModelSpec
from leastwise.models.fitting import fit_model
from leastwise.plot_data import sample
from leastwise.presentation.plots.style import prepare_axes

CARS = load_dataset("datasets", "mtcars")
BIRTHS = load_dataset("MASS", "birthwt")
SLEEP = load_dataset("lme4", "sleepstudy")
FORMULA = "mpg ~ wt + hp"
FIT, REFERENCE = lw.ols(FORMULA, CARS), smf.ols(FORMULA, CARS).fit()


def get_markers(figure, marker="o"):
    points = np.vstack([line.get_xydata() for line in figure.axes[0].lines if line.get_marker() == marker])
    return points[np.lexsort(points.T[::-1])]


def assert_markers(figure, x, y):
    expected = np.column_stack([x, y])
    np.testing.assert_allclose(get_markers(figure), expected[np.lexsort(expected.T[::-1])], atol=1e-8)


def get_lines(figure):
    return [line.get_xydata() for line in figure.axes[0].lines if line.get_marker() in ("None", "")]


def get_texts(figure):
    figure.savefig(io.BytesIO(), format="raw", dpi=20)
    return [text.get_text() for text in figure.findobj(matplotlib.text.Text)]


def test_line_has_the_data_and_both_bands():
    figure = lw.plot.line(lw.ols("mpg ~ wt", CARS), level=0.9)
    assert_markers(figure, CARS.wt, CARS.mpg)
    expected = smf.ols("mpg ~ wt", CARS).fit().get_prediction(CARS.sort_values("wt").iloc[[0, -1]]).summary_frame(0.1)
    for band, kind in zip(figure.axes[0].collections, ("obs", "mean"), strict=True):
        y = band.get_paths()[0].vertices[:, 1]
        assert [y.min(), y.max()] == pytest.approx(
            [expected[f"{kind}_ci_lower"].min(), expected[f"{kind}_ci_upper"].max()]
        )


def test_line_is_in_the_units_of_y_and_one_for_each_level():
    fit = lw.ols("log(mpg) ~ wt + C(cyl)", CARS)
    figure = lw.plot.line(fit)
    assert_markers(figure, CARS.wt, CARS.mpg)
    for cyl, actual in zip((4, 6, 8), get_lines(figure), strict=True):
        assert actual[:, 1] == pytest.approx(fit.predict({"wt": actual[:, 0], "cyl": [cyl] * len(actual)}))


def test_partial_residuals_are_the_term_plus_the_residual_up_to_a_constant():
    actual, expected = get_markers(lw.plot.curve(FIT, "hp")), REFERENCE.params["hp"] * CARS.hp + REFERENCE.resid
    assert np.ptp(actual[:, 1] - expected.to_numpy()[np.lexsort([expected, CARS.hp])]) < 1e-9


def test_residuals_are_centred_and_take_any_column():
    figure = lw.plot.residuals(FIT)
    assert_markers(figure, REFERENCE.fittedvalues, REFERENCE.resid)
    low, high = figure.axes[0].get_ylim()
    assert -low == high > REFERENCE.resid.abs().max()
    assert_markers(lw.plot.residuals(FIT, "qsec"), CARS.qsec, REFERENCE.resid)
    assert_markers(lw.plot.predicted(FIT), REFERENCE.fittedvalues, CARS.mpg)


@pytest.mark.parametrize("kind", [pl.DataFrame, pl.LazyFrame])
def test_residuals_by_a_text_column_outside_the_model(kind):
    data = kind(
        {
            "mpg": CARS.mpg.to_numpy(),
            "wt": CARS.wt.to_numpy(),
            "hp": CARS.hp.to_numpy(),
            "gears": [f"g{k}" for k in CARS.gear],
        }
    )
    figure = lw.plot.residuals(lw.ols(FORMULA, data), "gears")
    means = dict(
        zip((t.get_text() for t in figure.axes[0].get_xticklabels()), get_markers(figure, "D")[:, 1], strict=True)
    )
    assert means == pytest.approx({f"g{k}": v for k, v in REFERENCE.resid.groupby(CARS.gear).mean().items()})


def test_rounding_error_is_not_magnified():
    x = np.linspace(0, 1, 50) / 3
    figure = lw.plot.residuals(lw.ols("y ~ x", {"x": x, "y": 0.1 + 0.7 * x}))
    assert np.abs(get_markers(figure)[:, 1]).max() < 1e-6 * figure.axes[0].get_ylim()[1]


def test_qq_scale_location_and_influence_use_studentized_residuals():
    influence = REFERENCE.get_influence()
    studentized = influence.resid_studentized_external
    assert_markers(lw.plot.qq(FIT), stats.norm.ppf((np.arange(32) + 0.5) / 32), np.sort(studentized))
    assert_markers(lw.plot.scale_location(FIT), REFERENCE.fittedvalues, np.abs(studentized) ** 0.5)
    assert_markers(lw.plot.influence(FIT, labels=0), influence.hat_matrix_diag, studentized)
    labelled_rows = {int(text.split()[1]) for text in get_texts(lw.plot.influence(FIT)) if text.startswith("row ")}
    assert labelled_rows == set(np.argsort(influence.cooks_distance[0])[-3:])


def test_coefficients_with_intervals_raw_and_standardised():
    figure = lw.plot.weights(FIT)
    assert_markers(figure, REFERENCE.params[1:], [0, 1])
    assert get_lines(figure)[1][:, 0].reshape(2, 3)[:, :2] == pytest.approx(REFERENCE.conf_int()[1:].to_numpy())
    assert_markers(lw.plot.weights(FIT, standardize=True), REFERENCE.params[1:] * CARS[["wt", "hp"]].std(), [0, 1])
    assert "The 1 strongest of 2 coefficients" in (labels := get_texts(lw.plot.weights(FIT, top=1)))
    assert "wt" in labels


def test_fits_side_by_side_give_their_r2():
    labels = get_texts(lw.plot.coefficients(FIT, lw.ols("mpg ~ qsec", CARS), names=["_a", "b"]))
    assert {f"_a: R² = {REFERENCE.rsquared:.3f}", "b: R² = 0.175", "wt", "hp", "qsec"} <= set(labels)


def test_effects_are_quartiles_of_coefficient_times_value():
    figure = lw.plot.effects(FIT, row=3, baseline="zero")
    effects = REFERENCE.params[1:] * CARS[["wt", "hp"]]
    for box, name in zip(figure.axes[0].patches, ("wt", "hp"), strict=True):
        assert [box.get_x(), box.get_x() + box.get_width()] == pytest.approx(
            effects[name].quantile([0.25, 0.75]).tolist()
        )
    assert get_markers(figure, "X")[:, 0] == pytest.approx(np.sort(effects.iloc[3]))


def test_waterfall_goes_from_the_mean_to_the_prediction():
    figure = lw.plot.waterfall(pickle.loads(pickle.dumps(FIT)), CARS.iloc[[19]], top=1)
    assert get_markers(figure, "D")[:, 0] == pytest.approx([CARS.mpg.mean(), REFERENCE.fittedvalues[19]])
    assert sum(bar.get_width() for bar in figure.axes[0].patches) == pytest.approx(
        REFERENCE.fittedvalues[19] - CARS.mpg.mean()
    )


def test_path_starts_near_least_squares_and_cv_marks_the_choice():
    path = get_lines(lw.plot.path(lw.path(FORMULA, CARS, alphas=[0, 1e-9, 1, 100])))[1]
    assert path[[0, -1], 1] == pytest.approx([REFERENCE.params["wt"] * CARS.wt.std(ddof=0), 0])
    fit = lw.lasso(FORMULA, CARS)
    assert_markers(lw.plot.cv(fit), [fit.alpha], [fit.stats["cv_rmse"] ** 2])


def test_roc_and_calibration_with_ties_and_weights():
    fit = lw.logistic("low ~ C(race) + smoke", BIRTHS, weights="age")
    false, true = get_lines(lw.plot.roc(fit))[1].T
    assert np.trapezoid(true, false) == pytest.approx(
        roc_auc_score(BIRTHS.low, fit.predict(BIRTHS), sample_weight=BIRTHS.age)
    )
    proportions = BIRTHS.groupby("race").low.mean()
    assert_markers(lw.plot.calibration(lw.logistic("low ~ C(race)", BIRTHS)), proportions, proportions)


def test_group_effects_match_lme4():
    # range(ranef(lmer(Reaction ~ Days + (Days | Subject), sleepstudy))$Subject$Days)
    actual = get_markers(lw.plot.group_effects(lw.mixed("Reaction ~ Days + (Days | Subject)", SLEEP), term="Days"))
    assert len(actual) == 18
    assert actual[[0, -1], 0] == pytest.approx([-10.7522, 9.1990], abs=2e-3)


def test_a_large_scatter_is_a_density_with_visible_outliers():
    x, y = np.random.default_rng(0).standard_normal((2, 50_000))
    y[7] = 80
    (mesh,) = lw.plot.residuals(lw.ols(x, y)).axes[0].collections
    opacity = mesh.get_array()[..., 3]
    assert np.count_nonzero(opacity[-1]) == 1
    assert opacity[-1].max() >= 0.3


def test_above_max_rows_a_sample_is_drawn_and_noted(monkeypatch):
    monkeypatch.setattr(sample, "MAX_ROWS", 500)
    x, noise = np.random.default_rng(0).standard_normal((2, 5000))
    fit = lw.ols("y ~ x", {"x": x, "y": x + noise, "z": noise})
    figure = lw.plot.residuals(fit, "z")
    assert 400 < len(actual := get_markers(figure)) < 600
    assert np.corrcoef(actual.T)[0, 1] > 0.99  # the column and the residuals come from the same rows
    assert any(f"A random {len(actual)} rows" in text for text in get_texts(figure))


def fit_poisson():
    return fit_model(ModelSpec(Formula.parse("carb ~ wt + hp"), Poisson()), open_table(CARS))


def test_poisson_plots_use_the_mean_and_quantile_residuals():
    fit, reference = fit_poisson(), smf.glm("carb ~ wt + hp", CARS, family=sm.families.Poisson()).fit(tol=1e-13)
    assert_markers(lw.plot.predicted(fit), reference.mu, CARS.carb)
    means, residuals = get_markers(lw.plot.residuals(fit)).T
    counts = CARS.carb.to_numpy()[np.argsort(reference.mu)]
    assert means == pytest.approx(np.sort(reference.mu))
    assert (stats.poisson.cdf(counts - 1, means) <= stats.norm.cdf(residuals)).all()  # randomised quantile residuals
    assert (stats.norm.cdf(residuals) <= stats.poisson.cdf(counts, means)).all()
    figure = lw.plot.curve(fit, "hp")
    wt = lw.explain(fit).effects.features["wt"].typical_value
    x, y = get_lines(figure)[0].T
    assert y == pytest.approx(reference.predict(pd.DataFrame({"wt": wt, "hp": x})).to_numpy())
    assert_markers(figure, CARS.hp, CARS.carb * np.exp(reference.params["wt"] * (wt - CARS.wt)))


MODELS = {
    "lasso": (lambda: lw.lasso(FORMULA, CARS), "influence roc calibration group_effects"),
    "pls": (lambda: lw.pls(FORMULA, CARS), "influence roc calibration group_effects path"),
    "mixed": (lambda: lw.mixed("Reaction ~ Days + (1 | Subject)", SLEEP), "roc calibration path cv"),
    "logistic": (lambda: lw.logistic("low ~ lwt * smoke", BIRTHS), "predicted qq scale_location path cv group_effects"),
    "multinomial": (
        lambda: lw.logistic("race ~ lwt + smoke", BIRTHS),
        "predicted qq scale_location path cv group_effects residuals influence",
    ),
    "poisson": (fit_poisson, "roc calibration path cv group_effects"),
    "saved": (
        lambda: pickle.loads(pickle.dumps(FIT)),
        " ".join(
            set(lw.plot.__all__)
            - {"line", "curve", "weights", "coefficients", "event_study", "means", "contrasts", "slopes"}
        ),
    ),
}


@pytest.mark.parametrize("model", MODELS)
def test_every_plot_draws_on_given_axes_or_raises(model):
    build_fit, expected = MODELS[model]
    fit, failed = build_fit(), set()
    for name in set(lw.plot.__all__) - {"event_study"}:  # it needs periods; tests/questions covers it
        ax = Figure().add_subplot()
        try:
            assert getattr(lw.plot, name)(fit, *[0] * (name == "waterfall"), ax=ax) is ax.figure
            assert ax.has_data() or ax.child_axes
        except lw.LeastwiseError:
            failed.add(name)
    assert failed == set(expected.split())


def test_names_are_not_parsed_as_mathtext():
    name, levels = "$a_$", ["$b^$", "_c"]
    data = {name: CARS.wt, "g": levels * 16, "$y_$": CARS.mpg}
    fit = lw.ols(f"`$y_$` ~ `{name}` * g", data)
    assert {name, "$y_$", "g = $b^$", "g = _c"} <= set(get_texts(lw.plot.line(fit)))
    assert set(levels) <= set(get_texts(lw.plot.residuals(fit, "g")))
    for figure in (lw.plot.weights(fit), lw.plot.effects(fit), lw.plot.waterfall(fit, 0)):
        assert any(text.startswith(name) for text in get_texts(figure))


@given(st.floats(-1e9, 1e9), st.floats(-9, 12))
def test_tick_labels_parse_to_their_values(start, power):
    ax, span = prepare_axes(None), max(10**power, abs(start) * 1e-9)
    ax.set_xlim(start, start + span)
    for value, label in zip(ax.get_xticks(), ax.get_xticklabels(), strict=True):
        text = label.get_text()
        for symbol, replacement in {"−": "-", ",": "", "k": "e3", "M": "e6", "bn": "e9", "tn": "e12"}.items():
            text = text.replace(symbol, replacement)
        assert abs(float(text) - value) < span / 500


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda: lw.plot.residuals(CARS), "fit.*DataFrame"),
        (lambda: lw.plot.qq(CARS), "fit.*DataFrame"),
        (lambda: lw.plot.diagnostics(lw.explain(FIT)), r"Pass its \.fit"),
        (lambda: lw.plot.curve(FIT, "WT"), r"'WT'.*'wt'\?"),
        (lambda: lw.plot.curve(FIT, "wt", by="hp"), "by='hp'"),
        (lambda: lw.plot.waterfall(FIT, 32), "no row 32"),
        (lambda: lw.plot.weights(FIT, top=0), "top=0"),
        (lambda: lw.plot.weights(lw.ols("mpg ~ 1", CARS)), "intercept.*no coefficients"),
        (lambda: lw.plot.diagnostics(FIT, ax=Figure().subplots(1, 2)), "or 4 of them"),
    ],
)
def test_invalid_arguments_are_named(call, pattern):
    with pytest.raises(lw.LeastwiseError, match=pattern):
        call()


def test_pyplot_is_loaded_only_by_show():
    code = """
import sys, leastwise as lw
figure = lw.plot.line(lw.ols([1, 2, 3, 4], [1, 3, 2, 5]))
assert figure._repr_png_().startswith(b"\\x89PNG") and "matplotlib.pyplot" not in sys.modules
figure.show()
assert sys.modules["matplotlib.pyplot"].gcf() is figure
"""
    subprocess.run([sys.executable, "-c", code], check=True)
