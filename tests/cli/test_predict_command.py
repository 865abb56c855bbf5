import datetime as dt
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import approx, load_dataset, run_cli

import leastwise as lw

TRAINING = {"x": [1.0, 2, 3, 4, 5, 6], "g": ["007", "b"] * 3, "y": [1.1, 3, 2.9, 5.2, 5, 6.9]}


@pytest.fixture
def model(tmp_path):
    lw.ols("y ~ x + g", TRAINING).save(tmp_path / "m.json")
    return tmp_path / "m.json"


def test_rows_keep_their_order_and_spelling_and_text_cannot_become_a_formula(model, tmp_path):
    (tmp_path / "new.csv").write_text("=id,g,x,prediction\n=1+1,007,2.50,-3\n@b,007,,-4.5\n001,007,-1,-a\n")
    process = run_cli("predict", model, tmp_path / "new.csv", "--intervals", "--explain")
    lines = [line.split(",")[:4] for line in process.stdout.splitlines()]
    assert lines[0] == ["'=id", "g", "x", "prediction"]
    assert lines[1:] == [["'=1+1", "007", "2.50", "-3"], ["'@b", "007", "", "-4.5"], ["001", "007", "-1", "'-a"]]
    table = pd.read_csv(io.StringIO(process.stdout))
    expected = lw.ols("y ~ x + g", TRAINING).intervals({"x": [2.5, None, -1], "g": ["007"] * 3})
    assert table[["prediction_", "low", "high"]].to_numpy() == approx(expected[:, :3].to_numpy())
    assert (table.baseline + table.contribution_x + table.contribution_g).to_numpy() == approx(
        table.prediction_.to_numpy()
    )
    assert "1 of 3" in process.stderr


def test_a_workbook_is_echoed_with_plain_dates_and_empty_cells(model, tmp_path):
    pl.DataFrame({"day": [dt.date(2024, 3, 4)] * 2, "x": [1.5, None], "g": ["b", "b"]}).write_excel(tmp_path / "t.xlsx")
    assert run_cli("predict", model, tmp_path / "t.xlsx").stdout.splitlines()[2] == "2024-03-04,,b,"
    assert run_cli("predict", model, "-", stdin='"x","g"\n"","b"\n"1","b"\n').stdout.splitlines()[1] == ",b,"


def test_a_failure_leaves_the_old_output_and_inputs_are_never_replaced(model, tmp_path):
    new, output = tmp_path / "new.csv", tmp_path / "out.csv"
    new.write_text("x,g\n1,b\n2,zebra\n")
    output.write_text("old")
    assert "zebra" in run_cli("predict", model, new, "--output", output).stderr
    for path, argv in (model, ["predict", model, new, "--output"]), (new, ["fit", new, "x ~ 1", "--save"]):
        content, process = path.read_bytes(), run_cli(*argv, path)
        assert (process.returncode, path.read_bytes()) == (2, content)
        assert path.name in process.stderr
    assert output.read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.json", "new.csv", "out.csv"]


def test_several_classes_get_a_column_each(tmp_path):
    iris = load_dataset("datasets", "iris")
    fit = lw.logistic("Species ~ Sepal.Length", iris)
    fit.save(tmp_path / "m.json")
    process = run_cli("predict", tmp_path / "m.json", "-", "--intervals", "--explain", stdin=iris.to_csv(index=False))
    table = pd.read_csv(io.StringIO(process.stdout))
    assert table.filter(like="probability").to_numpy() == approx(fit.predict(iris))
    assert list(table.predicted_class) == list(fit.classify(iris))
    assert np.all(table["low[virginica]"] < table["probability[virginica]"])


def test_a_note_names_a_feature_that_is_far_outside_its_training_range(model):
    assert run_cli("predict", model, "-", stdin="x,g\n-4,b\n11,b\n,b\n").stderr.count("'x'") == 0
    assert "2 rows, 'x'" in run_cli("predict", model, "-", stdin="x,g\n300,b\n2,b\n-5,b\n").stderr


@pytest.mark.parametrize(("model_function", "term"), [(lw.ols, "pool(store)"), (lw.mixed, "(1 | store)")])
def test_a_note_counts_the_unseen_levels_that_get_a_default(model_function, term, tmp_path):
    rng = np.random.default_rng(0)
    store = np.arange(200) % 10
    model_function(f"y ~ {term}", {"store": store, "y": store + rng.standard_normal(200)}).save(tmp_path / "m.json")
    assert "2 rows, 'store'" in run_cli("predict", tmp_path / "m.json", "-", stdin="store\n1.0\n12\n13\n").stderr
