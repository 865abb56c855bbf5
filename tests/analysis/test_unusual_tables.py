"""`analyze` on sorted, redundant and sparse tables, and on formulas with special terms."""

import numpy as np
import pandas as pd
import pytest
from helpers import load_dataset

import leastwise as lw
from leastwise.analysis.findings.procedure import compute_findings
from leastwise.analysis.preparation import prepare_columns
from leastwise.analysis.task import create_task
from leastwise.io.sources import open_table


def make_table(row_count=300, seed=0):
    rng = np.random.default_rng(seed)
    (a, b, noise), g, k = rng.standard_normal((3, row_count)), *rng.integers(0, [[6], [30]], (2, row_count))
    y = 2 * np.sin(2 * a) + 0.5 * g + noise + rng.standard_normal(30)[k]
    return pd.DataFrame({"a": a, "b": b, "g": np.array(list("uvwxyz"))[g], "k": k, "y": y})


def compute_finding_set(data, target="y", classes=()):
    return compute_findings(prepare_columns(create_task(open_table(data), target, (), None), ()), classes)


@pytest.mark.parametrize("classes", [(), ("low", "high"), ("low", "medium", "high")])
@pytest.mark.parametrize("keys", [["y"], ["a"], ["g"], ["k"], ["g", "y"], ["k", "y"]])
def test_a_sort_does_not_change_the_findings(keys, classes):
    data = make_table()
    data = data.assign(y=pd.qcut(data.y, len(classes), classes).astype(str)) if classes else data
    expected, actual = (
        {finding.features: finding.p_value for finding in compute_finding_set(table, classes=classes).all}
        for table in (data, data.sort_values(keys, ignore_index=True))
    )
    assert actual == pytest.approx(expected, rel=1e-4)


def test_a_relabelled_factor_shares_the_finding_of_the_original():
    data = make_table()
    data = data.assign(label=data.g + "!", size=data.g.map(dict(zip("uvwxyz", [3, 1, 4, 1, 5, 9], strict=True))))
    assert ("g", "label") in [finding.features for finding in compute_finding_set(data).significant]


def test_a_nearly_empty_column_does_not_make_a_factor_a_grouping():
    data = make_table()
    data["sparse"] = data.b[~data.g.duplicated()] + 1
    assert "findings_few_groups" not in [notice.code for notice in compute_finding_set(data).notices]


def test_features_that_matter_only_jointly_are_named():
    analysis = lw.analyze(load_dataset("datasets", "mtcars"), "mpg")
    (finding,) = analysis.result.findings.joint_effects
    assert {"wt", "disp", "cyl"} <= set(finding.features)
    assert "findings_joint_effect" in [notice.code for notice in analysis.overview.cautions]


def test_correlated_noise_is_rarely_a_joint_effect():
    count = 0
    for rng in map(np.random.default_rng, range(30)):
        data = pd.DataFrame(rng.normal(0, 0.5, (40, 6)) + rng.standard_normal((40, 1))).add_prefix("x")
        count += bool(compute_finding_set(data.assign(y=rng.standard_normal(40))).joint_effects)
    assert count <= 2


@pytest.mark.parametrize("is_categorical", [False, True])
def test_a_saved_analysis_records_its_held_out_scores(tmp_path, is_categorical):
    data, new = (
        t.assign(y=t.y > 1 if is_categorical else np.exp(t.y / 3)) for t in (make_table(120), make_table(seed=1))
    )
    analysis = lw.analyze(data, "y")
    analysis.fit.save(tmp_path / "model.json")
    loaded, score = lw.load(tmp_path / "model.json"), analysis.held_out.recommended
    names = ("log_loss", "accuracy") if is_categorical else ("rmse", "interval_coverage")
    assert dict(loaded.held_out_scores) == dict(zip(names, (score.error.value, score.share.value), strict=True))
    assert lw.evaluate_model(loaded, new).metrics[f"expected_{names[0]}"] == pytest.approx(score.error.value)


def test_a_factor_of_three_rows_per_level_can_be_the_only_feature():
    rng, codes = np.random.default_rng(0), np.arange(120) // 3
    y = rng.normal(0, 3, 40)[codes] + rng.standard_normal(120)
    analysis = lw.analyze(pd.DataFrame({"f": [f"L{code}" for code in codes], "y": y}), "y")
    assert analysis.held_out.recommended.error.value < 0.7 * y.std()


def test_levels_that_only_the_plain_model_pools_keep_their_effects():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 40, 160)
    y = rng.normal(0, 3, 40)[codes] + rng.standard_normal(160)
    held_out = lw.analyze(pd.DataFrame({"f": [f"L{code}" for code in codes], "y": y}), "y").held_out
    assert held_out.recommended.error.value < 0.9 * held_out.plain.error.value


def test_a_log_offset_makes_large_counts_proportional_to_the_exposure():
    rng = np.random.default_rng(0)
    a, exposure = rng.standard_normal(150), rng.uniform(50, 500, 150)
    data = pd.DataFrame({"a": a, "exposure": exposure, "y": rng.poisson(exposure * np.exp(np.sin(a)))})
    fit = lw.analyze(data, "y", "y ~ . + offset(log(exposure))").fit
    assert np.asarray(fit.predict({"a": [0, 0], "exposure": [100, 1e4]})) == pytest.approx([100, 1e4], rel=0.05)


@pytest.mark.parametrize("formula", ["y ~ a | g", "y ~ b | a ~ k", "y ~ a + (1 | g)"])
def test_formula_parts_after_a_bar_are_rejected_in_favour_of_groups(formula):
    with pytest.raises(lw.LeastwiseError, match="groups="):
        lw.analyze(make_table(40), "y", formula)


def test_a_column_with_an_empty_name_is_not_the_time():
    assert "trend" not in lw.analyze(make_table(40).rename(columns={"b": ""}), "y").code
