"""A file of new rows is parsed by the training column's type and unit."""

import numpy as np
import pandas as pd
import pytest
from helpers import approx

import leastwise as lw
from leastwise.effects.prediction_table import build_prediction_columns
from leastwise.io import scanning
from leastwise.io.files import delimited
from leastwise.io.sources import open_table

X = np.arange(24.0)


@pytest.fixture(params=["path", "scan", "stream"])
def open_text(request, tmp_path, monkeypatch):
    def write_and_open(text):
        (path := tmp_path / "new.csv").write_text(text)
        return lw.scan(path) if request.param == "scan" else path

    if request.param == "stream":
        monkeypatch.setattr(scanning, "STREAM_ABOVE_BYTES", 0)
    return write_and_open


def test_labels_that_look_like_numbers_stay_text(open_text):
    fit = lw.ols("y ~ version", {"version": ["3.10", "1.50", "beta", "rc"] * 6, "y": X % 4})
    assert fit.predict(open_text("id,version\n1,1.50\n2,3.10\n")) == approx([1, 0], abs=1e-12)


def test_zero_padded_numbers_stay_numbers(open_text):
    fit = lw.ols("y ~ month", {"month": X, "y": 2 * X})
    assert fit.predict(open_text("id,month\n1,01\n2,07\n")) == approx([2, 14])


def test_another_unit_raises(open_text, tmp_path):
    (path := tmp_path / "training.csv").write_text("mass,y\n" + "".join(f"{x:g} kg,{2 * x:g}\n" for x in X))
    fit = lw.ols("y ~ mass", path)
    assert fit.predict(open_text("id,mass\n1,3 kg\n2,4 kg\n")) == approx([6, 8])
    with pytest.raises(lw.LeastwiseError, match="mass"):
        fit.predict(open_text("id,mass\n1,3 lb\n2,4 lb\n"))


def test_scan_options_and_row_selections_are_kept(tmp_path):
    (path := tmp_path / "new.csv").write_text("id,x\n1,5\n2,6\n3,7\n")
    fit, source = lw.ols("y ~ x", {"x": X, "y": 2 * X}), lw.scan(path, missing=["6"])
    np.testing.assert_allclose(fit.predict(source), [10, np.nan, 14])
    assert fit.predict(source.head(1)) == approx([10])


@pytest.mark.parametrize("name", ["baseline_bp", "baseline", "prediction", "row", "extrapolated"])
@pytest.mark.parametrize("class_count", [0, 3])
def test_output_columns_do_not_depend_on_feature_names(name, class_count):
    data = pd.DataFrame({name: X, "y": list("abc") * 8 if class_count else np.sin(X)})
    fit = (lw.logistic if class_count else lw.ols)(f"y ~ {name}", data)
    columns, _ = build_prediction_columns(fit, open_table(data), intervals=True, explain=True)
    slope = list(fit.coef.values())[-1]
    assert columns[f"contribution_{name}{'[c]' * bool(class_count)}"] == approx(slope * (X - X.mean()))


@pytest.mark.parametrize("scan_bytes", range(1, 8))
def test_zero_padding_is_found_across_scan_boundaries(tmp_path, monkeypatch, scan_bytes):
    monkeypatch.setattr(delimited, "_SCAN_BYTES", scan_bytes)
    (path := tmp_path / "t.csv").write_text("x,code\n" + "1,100\n" * 400 + "2,07")
    assert lw.read(path)["code"][-1] == "07"
