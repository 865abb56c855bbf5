import json

import pytest
from helpers import approx, capture_cli_output, load_dataset, run_cli

import leastwise as lw


@pytest.fixture(scope="module")
def cars(tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "cars.csv"
    load_dataset("datasets", "mtcars").assign(twice=lambda d: 2 * d.wt).to_csv(path, index=False)
    return path


def test_json_has_the_terms_with_null_for_nan(cars):
    result = json.loads(run_cli("fit", cars, "mpg ~ wt + twice", "--json").stdout)
    assert [term["estimate"] for term in result["terms"]] == [approx(37.28512617), approx(-5.344471573), None]  # R's lm
    assert result["stats"]["n"] == 32
    assert "twice" in result["notes"][0]


def test_flags_are_passed_to_the_model(cars):
    process = run_cli("fit", cars, "mpg ~ wt", "--cluster", "cyl", "--cluster", "gear", "--weights", "hp")
    assert process.stdout.strip() == str(lw.ols("mpg ~ wt", cars, cluster=["cyl", "gear"], weights="hp"))


@pytest.mark.parametrize(
    ("arguments", "expected_name"),
    [
        (["mpg ~ wtt"], "'wt'"),
        (["mpg ~ wt", "--model", "ol"], "'ols'"),
        (["mpg ~ wt", "--l1-ratio", "0.3"], "--l1-ratio"),
        (["mpg ~ wt", "--model", "gee"], "--groups"),
    ],
)
def test_errors_exit_with_2_and_no_traceback(cars, arguments, expected_name):
    process = run_cli("fit", cars, *arguments)
    assert (process.returncode, process.stdout) == (2, "")
    assert expected_name in process.stderr
    assert "Traceback" not in process.stderr


@pytest.mark.parametrize(
    "arguments", [["fit", "mpg ~ C(carb)"], ["analyze", "--target", "mpg", "--formula", "mpg ~ C(carb)"]]
)
def test_a_refused_model_file_loses_no_other_output(cars, tmp_path, arguments):
    """Two levels of carb have one row each."""
    command, model, page = [arguments[0], cars, *arguments[1:]], tmp_path / "m.json", tmp_path / "report.html"
    process = run_cli(*command, "--save", model, "--report", page, "--json")
    assert (process.returncode, model.exists(), page.exists()) == (2, False, True)
    assert json.loads(process.stdout)
    assert "carb = '6'" in process.stderr
    assert "--allow-disclosure." in process.stderr
    capture_cli_output(*command, "--save", model, "--allow-disclosure")
    assert "carb[6]" in lw.load(model).coef


def test_version():
    assert run_cli("--version").stdout.split() == ["leastwise", lw.__version__]
