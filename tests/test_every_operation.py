"""Every operation on every model succeeds, or raises the error listed here."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from catalogue import MODELS, build_new_rows, get_fit

import leastwise as lw

MULTICLASS_MODELS = {"multinomial", "multinomial_clustered", "multinomial_penalised", "lda_reduced"}
CLASSIFIERS = MULTICLASS_MODELS | {
    "logistic",
    "logistic_arrays",
    "logistic_survey",
    "firth",
    "probit",
    "logistic_penalised",
    "gee_binomial",
    "trend_binomial",
    "mixed_binomial",
    "lda",
}
NUMERIC_MODELS = set(MODELS) - CLASSIFIERS
REGULARISED_MODELS = {
    "ridge",
    "lasso",
    "elastic_net",
    "logistic_penalised",
    "multinomial_penalised",
    "poisson_penalised",
    "pcr",
    "pls",
    "lda_reduced",
}
MODELS_WITHOUT_TESTS = REGULARISED_MODELS | {"select", "curve"}
TUNED_ALPHA_MODELS = {"lasso", "logistic_penalised"}

# The models that do not support an operation, and a substring of their error message.
EXPECTED_ERRORS = {
    "anova": (MODELS_WITHOUT_TESTS, "no valid tests"),
    "prediction_intervals": (CLASSIFIERS, "is a class"),
    "confidence_intervals": (MODELS_WITHOUT_TESTS, "no valid confidence intervals"),
    "plot.calibration": (NUMERIC_MODELS, "needs a classifier"),
    "plot.roc": (NUMERIC_MODELS, "needs a classifier"),
    "plot.predicted": (CLASSIFIERS, "needs a numeric response"),
    "plot.qq": (CLASSIFIERS, "needs a numeric response"),
    "plot.scale_location": (CLASSIFIERS, "needs a numeric response"),
    "plot.residuals": (MULTICLASS_MODELS, "no single residual"),
    "plot.influence": (
        REGULARISED_MODELS
        | {"multinomial", "multinomial_clustered", "lda", "ols_instruments", "ols_absorbed_instruments"},
        "no Cook's distances",
    ),
    "plot.path": (set(MODELS) - TUNED_ALPHA_MODELS, "no path"),
    "plot.cv": (set(MODELS) - TUNED_ALPHA_MODELS - {"pls", "lda_reduced", "curve"}, "no cross-validation curve"),
    "plot.group_effects": (
        set(MODELS) - {"mixed", "mixed_crossed", "mixed_binomial", "mixed_counts"},
        "no random effects",
    ),
}
# The further operations that a loaded fit rejects. Logistic regression's anova refits, unless its errors are robust.
ROW_PLOTS = "calibration diagnostics effects influence predicted qq residuals roc scale_location"
NEEDS_DATA = dict.fromkeys(["rows", "check", *(f"plot.{name}" for name in ROW_PLOTS.split())], MODELS)
NEEDS_DATA["anova"] = {"logistic", "firth", "multinomial", "probit", "negative_binomial"}


def has_finite_values(table, column):
    return np.isfinite(table[column].to_numpy()).any()


def has_tests(anova):
    """Each identified term has a p-value, and a term that others duplicate has none."""
    return np.array_equal(np.isfinite(anova["p_value"].to_numpy()), anova["df"].to_numpy() > 0)


def contains_estimates(table):
    return ((table["low"] < table["estimate"]) & (table["estimate"] < table["high"])).all() and has_finite_values(
        table, "low"
    )


def sums_to_prediction(table):
    contributions = table.drop("prediction", "row", "class", strict=False).to_numpy()
    return np.allclose(contributions.sum(axis=1), table["prediction"].to_numpy())


def build_plot_operation(name):
    def draw_plot(fit, new, path):
        options = {"data": new} if name in ("means", "contrasts", "slopes") else {}
        if name == "event_study":
            feature, statistics = next(iter(fit.training_summary.features.items()))
            options = {"feature": feature, "at": {feature: [statistics.minimum, statistics.mean]}, "data": new}
        figure = getattr(lw.plot, name)(fit, *[new[:1]] * (name == "waterfall"), **options)
        plt.close(figure)
        return figure.axes[0].has_data()

    return draw_plot


def build_question_operation(function):
    def estimate_quantities(fit, new, path):
        name, features = next(iter(fit.training_summary.features.items()))
        at, data = (
            {name: [features.minimum, features.mean]},
            new if fit.dataset is None and not fit.recipe.endogenous else None,
        )
        table = function(fit, name, at=at, data=data)
        if len(fit.basis.aliased) and np.isnan(table["estimate"].to_numpy()).any():  # the feature is duplicated
            return "note" in table.columns
        has_intervals = (table["conf_low"] < table["estimate"]).all() and has_finite_values(table, "conf_low")
        return has_finite_values(table, "estimate") and has_intervals == (fit.estimate.covariance is not None)

    return estimate_quantities


def writes_report(fit, new, path):
    lw.report(fit, path)
    return fit.title in path.read_text(encoding="utf-8")


def round_trips_through_file(fit, new, path):
    fit.save(path)
    return np.array_equal(lw.load(path).predict(new), fit.predict(new))


OPERATIONS = {
    "text": lambda fit, new, path: fit.title in str(fit),
    "html": lambda fit, new, path: fit.title in fit._repr_html_(),
    "terms": lambda fit, new, path: list(fit.terms()["term"]) == list(fit.coef) == list(fit.se),
    "stats": lambda fit, new, path: dict(fit.stats)["n"] == (240 if fit.spec.weight_type == "frequency" else 120),
    "rows": lambda fit, new, path: len(fit.rows()) == 120 and has_finite_values(fit.rows(), "residual"),
    "anova": lambda fit, new, path: has_tests(fit.anova()),
    "predict": lambda fit, new, path: len(fit.predict(new)) == len(new) and np.isfinite(fit.predict(new)).all(),
    "prediction_intervals": lambda fit, new, path: contains_estimates(fit.intervals(new, "prediction")),
    "confidence_intervals": lambda fit, new, path: contains_estimates(fit.intervals(new, "confidence")),
    "check": lambda fit, new, path: "Linearity" in str(lw.check(fit)),
    "explain": lambda fit, new, path: "How far to trust it" in str(lw.explain(fit)),
    "contributions": lambda fit, new, path: sums_to_prediction(lw.contributions(fit, new)),
    "table": lambda fit, new, path: fit.coefficient_names[0] in str(lw.table(fit, get_fit("ols"))),
    "report": writes_report,
    "save": round_trips_through_file,
    "pickle": lambda fit, new, path: np.array_equal(pickle.loads(pickle.dumps(fit)).predict(new), fit.predict(new)),
    "means": build_question_operation(lw.estimate_means),
    "contrasts": build_question_operation(lw.estimate_contrasts),
    "slopes": build_question_operation(lw.estimate_slopes),
    **{f"plot.{name}": build_plot_operation(name) for name in lw.plot.__all__},
}


def run_operation(operation, fit, path):
    try:
        return "succeeded" if OPERATIONS[operation](fit, build_new_rows(fit), path) else "invalid result"
    except lw.LeastwiseError as error:
        return f"raised: {error}"


@pytest.mark.parametrize("is_loaded", [False, True], ids=["fitted", "loaded"])
@pytest.mark.parametrize("name", MODELS)
def test_each_operation_succeeds_or_raises_the_expected_error(name, is_loaded, tmp_path):
    fit, unexpected = get_fit(name), {}
    if is_loaded:
        fit.save(tmp_path / "model.json")
        fit = lw.load(tmp_path / "model.json")
    for operation in OPERATIONS:
        unsupported_models, reason = EXPECTED_ERRORS.get(operation, ((), ""))
        reasons = [reason] * (name in unsupported_models)
        reasons += ["needs the data"] * (is_loaded and name in NEEDS_DATA.get(operation, ()))
        outcome = run_operation(operation, fit, tmp_path / "output")
        if not any(expected in outcome for expected in reasons or ["succeeded"]):
            unexpected[operation] = outcome
    assert unexpected == {}
