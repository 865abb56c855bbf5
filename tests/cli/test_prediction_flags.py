"""The flags that change a saved model's predictions, and a penalty flag that needs another."""

import polars as pl
import pytest
from helpers import capture_cli_output

import leastwise as lw


@pytest.fixture
def training_path(tmp_path):
    (path := tmp_path / "train.csv").write_text("x,y,b\n1,3,0\n2,4,1\n3,7,0\n4,8,1\n5,13,1\n")
    return path


@pytest.mark.parametrize(
    ("bounds", "expected"), [("0,inf", [0, 7, 47.8]), ("-1,20", [-1, 7, 20]), (",20", [-24.2, 7, 20])]
)
def test_bounds_and_impute_apply_to_the_saved_model(training_path, bounds, expected):
    model_path = training_path.with_name("model.json")
    options = ["--bounds", bounds, "--impute", "--save", model_path, "--allow-disclosure"]
    capture_cli_output("fit", training_path, "y ~ x", *options)
    predictions = lw.load(model_path).predict(pl.DataFrame({"x": [-10, None, 20]}))  # y = 2.4 x - 0.2
    assert list(predictions) == pytest.approx(expected)


@pytest.mark.parametrize("bounds", ["0", "a,b", "5,1", "1,2,3", "nan,1"])
def test_invalid_bounds_are_refused(training_path, bounds):
    with pytest.raises(lw.LeastwiseError, match="bounds"):
        capture_cli_output("fit", training_path, "y ~ x", "--bounds", bounds)


@pytest.mark.parametrize("fit_model", [lw.logistic, lw.fit_glm])
def test_l1_ratio_needs_alpha(training_path, fit_model):
    options = {"family": "binomial"} if fit_model is lw.fit_glm else {}
    with pytest.raises(lw.LeastwiseError, match=r"l1_ratio=1.*alpha"):
        fit_model("b ~ x", training_path, l1_ratio=1, **options)
    unpenalised = fit_model("b ~ x", training_path, alpha=0.0, l1_ratio=1, **options)
    assert unpenalised.coef == fit_model("b ~ x", training_path, **options).coef
