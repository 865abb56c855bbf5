"""A saved or pickled fit gives the same outputs as the original, and contains no training rows."""

import json
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from catalogue import MODELS, build_new_rows, compute_outputs, get_fit, simulate_table
from helpers import approx

import leastwise as lw
from leastwise.presentation.explanations.explanation import format_preamble
from leastwise.serialization import files

LOAD_SCRIPT = """
import json, pathlib, pickle, sys
import leastwise as lw
from leastwise.presentation.explanations.explanation import format_preamble
from saved.test_saving import collect_output

for path in pathlib.Path(sys.argv[1]).iterdir():
    fit = lw.load(path) if path.suffix == ".json" else pickle.loads(path.read_bytes())
    print(json.dumps([path.name, collect_output(fit)]))
"""


def collect_output(fit):
    explanation = lw.explain(fit)
    texts = [
        str(fit),
        format_preamble(explanation.effects),
        *explanation.table()["sentence"],
        *explanation.importance()["term"],
    ]
    return texts, compute_outputs(fit, build_new_rows(fit))


def run_python(code, *arguments):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
    result = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def subprocess_output(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    for name in MODELS:
        get_fit(name).save(directory / f"{name}.json")
        (directory / f"{name}.pickle").write_bytes(pickle.dumps(get_fit(name)))
    return dict(map(json.loads, run_python(LOAD_SCRIPT, directory).splitlines()))


@pytest.mark.parametrize("form", ["json", "pickle"])
@pytest.mark.parametrize("name", MODELS)
def test_another_process_gives_the_same_outputs(subprocess_output, name, form):
    (texts, numbers), (expected_texts, expected) = subprocess_output[f"{name}.{form}"], collect_output(get_fit(name))
    assert texts == expected_texts
    assert numbers == {key: approx(values, 1e-10, 1e-13) for key, values in expected.items()}


@pytest.mark.parametrize("name", MODELS)
def test_saving_a_loaded_fit_changes_no_byte(name, tmp_path):
    get_fit(name).save(tmp_path / "first.json")
    lw.load(tmp_path / "first.json").save(tmp_path / "second.json")
    assert (tmp_path / "first.json").read_bytes() == (tmp_path / "second.json").read_bytes()
    assert b"leastwise." not in (tmp_path / "first.json").read_bytes()


@pytest.mark.parametrize("name", MODELS)
def test_no_training_rows_are_kept(name, tmp_path):
    data = simulate_table(1200, seed=2)
    fit = MODELS[name](data)
    fit.save(tmp_path / "model.json")
    text, pickled = (tmp_path / "model.json").read_text(), pickle.dumps(fit)
    numbers = set(map(float, re.findall(r"-?\d+\.\d+(?:e-?\d+)?", text)))
    for column in ("y", "cost", "x", "z", "u", "far", "size", "w"):
        interior_values = np.sort(data[column].to_numpy())[1:-1]  # each feature's range is kept, to flag extrapolation
        assert not numbers & set(interior_values.tolist())
        assert not any(
            value.astype(order).tobytes() in pickled for value in interior_values[::10] for order in ("<f8", ">f8")
        )
    assert "base64" not in text
    # These two grow with the number of coefficients, not of rows.
    matrices = [matrix.ravel().tolist() for matrix in (fit.estimate.covariance, fit.bread) if matrix is not None]
    assert len(numbers.difference(*matrices)) < len(data) * 0.7
    for label in [
        "rare",
        *["s11", "rater"] * (not (fit.recipe.random_effects or fit.recipe.absorbed)),
    ]:  # pooled levels, clusters, unused columns
        assert label not in text
        assert label.encode() not in pickled


def test_model_fitted_on_pandas_loads_without_pandas(tmp_path):
    fit = lw.ols("y ~ x", simulate_table().to_pandas())
    fit.save(tmp_path / "model.json")
    code = "import sys, leastwise as lw; sys.modules['pandas'] = None; print(lw.load(sys.argv[1]).terms()[1, 1])"
    assert float(run_python(code, tmp_path / "model.json")) == fit.coef["x"]


def test_large_arrays_and_special_characters_round_trip(tmp_path):
    rng = np.random.default_rng(0)
    names = ["a`b\\", 'c"\n', "é 😀", "type", "float", *(f"x{k}" for k in range(70))]
    data = dict(zip(names, rng.standard_normal((75, 200)), strict=True))
    fit = lw.ols("y ~ .", data | {"y": rng.standard_normal(200)})
    fit.save(tmp_path / "model.json")
    assert "base64" in (tmp_path / "model.json").read_text()
    assert lw.load(tmp_path / "model.json").intervals(data).equals(fit.intervals(data))


def test_save_never_overwrites_the_training_file(tmp_path):
    simulate_table().write_csv(path := tmp_path / "data.csv")
    original_bytes = path.read_bytes()
    with pytest.raises(lw.LeastwiseError, match=r"data\.csv.*input"):
        lw.ols("y ~ x", path).save(path)
    assert path.read_bytes() == original_bytes


def test_a_report_never_replaces_the_model_file_but_saving_may(tmp_path):
    get_fit("ols").save(path := tmp_path / "model.json")
    original_bytes = path.read_bytes()
    with pytest.raises(lw.LeastwiseError, match=r"model\.json.*input"):
        lw.report(lw.load(path), path)
    lw.load(path).save(path)
    assert path.read_bytes() == original_bytes


def test_the_documented_keys(tmp_path):
    (fit := get_fit("ols_log")).save(tmp_path / "model.json")
    document = json.loads((tmp_path / "model.json").read_bytes())
    model = document["model"]
    assert list(document) == ["format", "version", "package_version", "checksum", "model"]
    assert document["package_version"] == lw.__version__
    assert (model["type"], model["origin"]["function"]) == ("LeastSquaresFit", "ols")
    assert model["origin"]["formula"] == "log(cost) ~ log(size) + day"
    assert model["estimate"]["weights"]["values"] == list(fit.coef.values())
    assert model["estimate"].keys() >= {"basis", "coef", "covariance"}
    assert model["figures"]["r2"] == fit.stats["r2"]
    assert [note["code"] for note in model["notes"]] == ["transformed_response"]
    assert model.keys() >= {"recipe", "survey", "noise"}


def test_an_oversized_model_is_refused_before_another_pass(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    wide, narrow = (lw.ols(rng.standard_normal((200, width)), rng.standard_normal(200)) for width in (70, 2))
    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    for fit in (wide, narrow):
        with pytest.raises(lw.LeastwiseError, match="1,000"):
            fit.save(tmp_path / "model.json")
    assert not wide.cache
    assert not list(tmp_path.iterdir())


def test_loading_does_not_import_numba(tmp_path):
    for name in ("ols", "lasso", "logistic_penalised", "select"):
        get_fit(name).save(tmp_path / f"{name}.json")
    code = "import sys, leastwise as lw; [*map(lw.load, sys.argv[1:])]; print('numba' in sys.modules)"
    assert run_python(code, *tmp_path.iterdir()).strip() == "False"


@pytest.mark.parametrize(("name", "function"), [("logistic", "logistic"), ("probit", "fit_glm"), ("pls", "pls")])
def test_a_file_names_the_function_that_fits_its_spec(name, function, tmp_path):
    get_fit(name).save(tmp_path / "model.json")
    assert json.loads((tmp_path / "model.json").read_bytes())["model"]["origin"]["function"] == function
