"""A model saved by any release opens, whole, in this one. See "Changing the format" in docs/saved-models.md."""

import json
from pathlib import Path

import polars as pl
import pytest
from catalogue import build_new_rows, compute_outputs, get_features, get_fit, simulate_table
from helpers import approx
from saved.test_damage import write_with_checksum

import leastwise as lw
from leastwise.resampling.spec import ExplicitSplits, FoldScheme
from leastwise.serialization.files import VERSION

DIRECTORIES = [Path(__file__).parent / f"version{version}" for version in range(1, VERSION + 1)]
VERSION1_MODELS = DIRECTORIES[0] / "models"
# The calls whose defaults have changed, with the options that restore them.
VERSION1_CALLS = {
    "ols_weighted": lambda d: lw.ols("y ~ x + colour", d, weights="w", se="classical"),
    "ols_hac": lambda d: lw.ols("y ~ x + z", d, se="HAC", lags=4, order="time"),
    "ols_clustered": lambda d: lw.ols("y ~ x + z", d, cluster="site", se="CR1"),
    "logistic": lambda d: lw.logistic("sold ~ x + z + colour", d, firth=False),
    "logistic_arrays": lambda d: lw.logistic(get_features(d)[:, :2], d["flag"].to_numpy(), se="HC1", firth=False),
    "multinomial": lambda d: lw.logistic("grade ~ x + z", d, firth=False),
    "mixed_crossed": lambda d: lw.mixed(
        "log(cost) ~ size + (1 | site/flag) + (1 | rater)", d, reml=False, correction=None
    ),
}


def list_recorded_answers():
    return [
        pytest.param(directory, line["model"], line["answers"], id=f"{directory.name}-{line['model']}")
        for directory in DIRECTORIES
        for line in map(json.loads, (directory / "answers.jsonl").read_text(encoding="utf-8").splitlines())
    ]


def read_version1(name):
    return json.loads((VERSION1_MODELS / f"{name}.json").read_bytes())


@pytest.mark.parametrize(("directory", "name", "expected"), list_recorded_answers())
def test_file_reproduces_its_recorded_outputs(directory, name, expected):
    fit = lw.load(directory / "models" / f"{name}.json")
    result = compute_outputs(fit, build_new_rows(fit, pl.read_csv(directory / "new.csv", try_parse_dates=True)))
    # A mixed model's degrees of freedom are recomputed by finite differences, which magnify rounding.
    tolerance = 1e-5 if fit.recipe.random_effects else 1e-9
    for key, values in expected.items():
        assert result[key] == approx(values, tolerance, 1e-12), key


@pytest.mark.parametrize("name", sorted(path.stem for path in VERSION1_MODELS.iterdir()))
def test_version_1_migrates_to_the_spec_of_the_same_call(name):
    fit, model = lw.load(VERSION1_MODELS / f"{name}.json"), read_version1(name)["model"]
    assert fit.notes == tuple(model["notes"])
    assert str(fit).startswith(model["title"])
    assert type(fit) is type(get_fit(name))
    if name != "analyze":  # whose choice of model may change between releases
        expected = VERSION1_CALLS[name](simulate_table()) if name in VERSION1_CALLS else get_fit(name)
        assert (fit.spec, fit.covariance_spec) == (expected.spec, expected.covariance_spec)


def test_version_1_cluster_labels_may_resemble_their_description(tmp_path):
    document = read_version1("ols_clustered")
    document["model"]["origin"]["options"]["cluster"] = ["a (3) and b", "(groups)"]
    document["model"]["errors"]["description"] = "standard errors clustered by a (3) and b (1,200) and groups (7)"
    spec = lw.load(write_with_checksum(document, tmp_path / "model.json")).covariance_spec
    assert (spec.kind, spec.clusters, spec.cluster_counts) == ("CR1", ("a (3) and b", "(groups)"), (1200, 7))


@pytest.mark.parametrize(
    ("options", "description", "expected"),
    [
        ({"cv": "(cv)"}, "cross-validation on 4 given splits", FoldScheme("explicit", 4)),
        ({}, "4-fold cross-validation that predicts forward in time", FoldScheme("forward", 4)),
        (
            {"groups": ["(groups)", "b"]},
            "4-fold cross-validation that keeps each group whole",
            FoldScheme("random", 4, ("group",)),
        ),
        (
            {"groups": ["a and b", "c:d"]},
            "4-fold cross-validation that keeps each a and b and c:d whole",
            FoldScheme("random", 4, ("a and b", "c:d")),
        ),
    ],
)
def test_version_1_fold_descriptions_become_schemes(tmp_path, options, description, expected):
    document = read_version1("lasso")
    document["model"]["origin"]["options"] |= options
    document["model"]["curve"]["method"] = description
    fit = lw.load(write_with_checksum(document, tmp_path / "model.json"))
    assert fit.curve.scheme == expected
    assert isinstance(fit.spec.cross_validation.folds, ExplicitSplits) == (expected.kind == "explicit")
