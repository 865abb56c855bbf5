import json
import pickle

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import approx, get_values, load_dataset, run_cli
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from leastwise.design.recipe import Recipe
from leastwise.notices import Notice
from leastwise.solvers.gee import equations

CORRELATIONS = ["independence", "exchangeable", "ar1"]


@pytest.fixture(scope="module")
def pigs():
    return load_dataset("geepack", "dietox")


def test_exchangeable_agrees_with_geepack(pigs):
    # geeglm(formula, id = ..., corstr = "exchangeable", control = geese.control(epsilon = 1e-12))
    fit = lw.gee("Weight ~ Time + Cu", pigs, groups="Pig", correction=None)
    assert get_values(fit.coef) == approx([15.4223743180, 6.9425203834, -0.8354396433, 1.7734959645])
    assert get_values(fit.se) == approx([1.02503544710, 0.07961243963, 1.56434027328, 1.87663811278])
    assert fit.stats["working_correlation"] == approx(0.7749971965)
    fit = lw.gee("resp ~ age + smoke", load_dataset("geepack", "ohio"), groups="id", family="binomial", correction=None)
    assert get_values(fit.coef) == approx([-1.8804252861, -0.1133849967, 0.2650757406], 1e-7)
    assert get_values(fit.se) == approx([0.11389271346, 0.04385528958, 0.17774655115], 1e-7)
    assert fit.stats["working_correlation"] == approx(0.3543049158, 1e-7)


@pytest.mark.parametrize("corr", ["independence", "ar1"])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_agrees_with_statsmodels_with_and_without_the_correction(family, corr):
    """Its AR(1) estimate weights groups equally and ours pairs equally, so the groups here are of one size."""
    data, formula = load_dataset("geepack", "ohio").query("id % 8 == 0"), "resp ~ age + smoke"
    structure = sm.cov_struct.Autoregressive(grid=True) if corr == "ar1" else sm.cov_struct.Independence()
    model = smf.gee(formula, "id", data, cov_struct=structure, family=getattr(sm.families, family.title())())
    peer = model.fit(ctol=1e-10, cov_type="bias_reduced")
    options = {"groups": "id", "corr": corr, "order": "age", "family": family}
    fit, uncorrected = (
        lw.gee(formula, data.sample(frac=1), **options, **overrides) for overrides in ({}, {"correction": None})
    )
    assert fit.stats["working_correlation"] == approx(structure.dep_params or 0, 1e-6)
    assert get_values(fit.coef) == approx(list(peer.params), 1e-6)
    assert get_values(fit.se) == approx(list(peer.bse), 1e-6)
    assert get_values(uncorrected.se) == approx(np.sqrt(peer.cov_robust.diagonal()), 1e-6)
    assert set(uncorrected.terms().df) == {data.id.nunique() - 3}


@pytest.mark.parametrize("corr", CORRELATIONS)
def test_degrees_of_freedom_are_the_effective_number_of_groups(corr, tmp_path):
    """The difference of two means has the variance share (1 / k)² / (1 / 3 + 1 / 37) from each of an arm's k groups."""
    g = np.arange(200) // 5
    data = {"g": g, "x": 1000.0 + (g < 3), "y": np.random.default_rng(0).standard_normal(200)}
    fit = lw.gee("y ~ x", data, groups="g", corr=corr)
    assert fit.terms()["df"][1] == approx((1 / 3 + 1 / 37) ** 2 / (1 / 3**3 + 1 / 37**3))
    balanced = lw.gee("y ~ x", data | {"x": g % 2}, groups="g", corr=corr)
    assert balanced.terms()["df"][1] == 38
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(equations, "_MAX_DENSE_CELLS", 36)
        streamed = lw.gee("y ~ x", pl.LazyFrame(data), groups="g", corr=corr)
    fit.save(tmp_path / "model.json")
    for other in (streamed, lw.load(tmp_path / "model.json")):
        assert list(other.terms()["df"]) == approx(list(fit.terms()["df"]))


@pytest.mark.parametrize("corr", CORRELATIONS)
def test_many_groups_and_columns_in_many_blocks_give_the_jackknife(corr, monkeypatch):
    """Most groups have little leverage and one has much. Rows stay pending across blocks, and are then summed."""
    monkeypatch.setattr(Recipe, "block_rows", 500)
    rng = np.random.default_rng(0)
    g = rng.permutation(np.append(rng.integers(1, 700, 7000), np.zeros(200, int)))
    x = rng.standard_normal((len(g), 4))
    y = x[:, 0] + rng.standard_normal(700)[g] + rng.standard_normal(len(g))
    fit, grams = lw.gee(x, y, groups=g, corr=corr), []
    for group in np.unique(g):
        rows = np.column_stack([sm.add_constant(x), y])[g == group]
        lag = np.abs(np.subtract.outer(*[np.arange(len(rows))] * 2))
        grams.append(
            rows.T @ np.linalg.solve(fit.stats["working_correlation"] ** (lag if corr == "ar1" else lag > 0), rows)
        )
    remaining = np.sum(grams, axis=0) - np.array([0 * grams[0], *grams])
    coef, *jackknife_coefs = np.linalg.solve(remaining[:, :-1, :-1], remaining[:, :-1, -1:])[..., 0]
    assert get_values(fit.coef) == approx(list(coef))
    assert get_values(fit.se) == approx(list(np.linalg.norm(jackknife_coefs - coef, axis=0)))


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from(CORRELATIONS))
def test_correction_equals_the_leave_one_group_out_jackknife(seed, corr):
    """Unbalanced, interleaved groups, with a block limit so small that every sum is merged from many blocks."""
    rng = np.random.default_rng(seed)
    g, x = rng.permutation(np.repeat(np.arange(9), [1, 1, 2, 3, 5, 8, 8, 9, 13])), rng.standard_normal(50)
    y = x + rng.standard_normal(9)[g] + rng.standard_normal(50)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(equations, "_MAX_DENSE_CELLS", 36)
        fit = lw.gee(x[:, None], y, groups=g, corr=corr)
        streamed = lw.gee("y ~ x", pl.LazyFrame({"x": x, "y": y, "g": g}), groups="g", corr=corr)
    assert get_values(streamed.se) == approx(get_values(fit.se))
    is_same_group = g[:, None] == g
    step, rho = np.tril(is_same_group).sum(1), fit.stats["working_correlation"]
    lag = np.abs(step[:, None] - step)
    r, design = is_same_group * rho ** (lag if corr == "ar1" else lag > 0), sm.add_constant(x)
    full_coef, *jackknife_coefs = (
        sm.GLS(y[g != k], design[g != k], r[g != k][:, g != k]).fit().params for k in range(-1, 9)
    )
    assert get_values(fit.coef) == approx(full_coef, 1e-7)
    assert get_values(fit.se) == approx(np.linalg.norm(jackknife_coefs - full_coef, axis=0), 1e-7)
    if corr != "independence" and all(notice.code != "correlation_clipped" for notice in fit.notices):
        e, pairs = y - design @ full_coef, is_same_group & (lag == 1 if corr == "ar1" else lag > 0)
        assert rho == approx(np.outer(e, e)[pairs].mean() / np.mean(e**2), 1e-7)


def test_intervals_cover_with_eight_groups():
    is_covered, g = [], np.repeat(np.arange(8), [4, 6, 8, 10, 10, 12, 14, 16])
    for seed in range(400):
        rng = np.random.default_rng(seed)
        effect, noise = rng.standard_normal(9), rng.standard_normal(81)
        fit = lw.gee("y ~ t", {"g": g, "t": g % 2, "y": g % 2 + effect[g] + noise[:80]}, groups="g")
        terms, new = fit.terms(), fit.intervals({"t": [0]})
        is_covered.append(
            [terms["conf_low"][1] < 1 < terms["conf_high"][1], new["low"][0] < effect[8] + noise[80] < new["high"][0]]
        )
    assert (np.mean(is_covered, 0) > 0.93).all()
    assert (np.mean(is_covered, 0) < 0.99).all()


@pytest.mark.parametrize("corr", CORRELATIONS)
def test_units_and_row_order_do_not_matter(pigs, corr):
    transformed = pigs.assign(Time=pigs.Time * 1e6 + 1e13, Weight=pigs.Weight * 1e-8 + 1).sample(frac=1, random_state=0)
    fit, transformed_fit = (
        lw.gee("Weight ~ Time + Cu", d, groups="Pig", corr=corr, order="Time") for d in (pigs, transformed)
    )
    assert list(transformed_fit.terms().statistic[1:]) == approx(list(fit.terms().statistic[1:]), 1e-6)
    assert list(transformed_fit.rows().row) == list(range(len(pigs)))


def test_a_stream_must_have_each_group_in_time_order(pigs, tmp_path):
    def fit_streamed(data):
        for k, part in enumerate(pl.from_pandas(data).iter_slices(100)):
            part.write_parquet(tmp_path / f"{k}.parquet")
        return lw.gee("Weight ~ Time", pl.scan_parquet(tmp_path / "*.parquet"), groups="Pig", corr="ar1", order="Time")

    expected = approx(get_values(lw.gee("Weight ~ Time", pigs, groups="Pig", corr="ar1").se))
    assert get_values(fit_streamed(pigs).se) == expected
    assert get_values(fit_streamed(pigs.sort_values("Time")).se) == expected
    with pytest.raises(lw.LeastwiseError, match=r"'4601'.*order.*Time"):
        fit_streamed(pigs.iloc[np.roll(np.arange(len(pigs)), -1)])


@pytest.mark.parametrize("correction", ["mancl-derouen", None])
def test_coefficient_determined_by_one_group_has_no_standard_error(pigs, correction):
    fit = lw.gee("Weight ~ Time + first", pigs.assign(first=pigs.Pig == 4601), groups="Pig", correction=correction)
    assert np.isnan(get_values(fit.se)).tolist() == [False, False, True]
    assert fit.notices[0] == Notice("undefined_gee_errors", {"columns": ("first",)})


def test_out_of_range_correlation_is_clipped_with_a_notice():
    rng, g = np.random.default_rng(0), np.concatenate([np.arange(400) // 2, np.full(6, 200)])
    y = np.resize([1, -1], 406) + 0.1 * rng.standard_normal(406)
    fit = lw.gee("y ~ 1", {"g": g, "y": y}, groups="g")
    assert -1 / 5 < fit.stats["working_correlation"] < 0
    assert fit.notices[0].code == "correlation_clipped"
    assert fit.notices[0].parameters["estimated"] < -1 / 5


def test_several_columns_group_by_their_combinations(pigs):
    combined = lw.gee("Weight ~ Time", pigs, groups=pigs.Cu + pigs.Evit)
    assert get_values(lw.gee("Weight ~ Time", pigs, groups=["Cu", "Evit"]).se) == approx(get_values(combined.se))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Weight ~ Time + Evit", {"groups": "Cu"}, "4 coefficients.*groups.*Cu"),
        ("Weight ~ Time", {"groups": None}, "groups= must name"),
        ("Weight ~ Time", {"groups": "Litter", "corr": "ar1", "order": "Time"}, "same Time"),
        ("Weight ~ Time", {"corr": "AR1"}, r"corr='AR1'.*'ar1'\?"),
        ("Cu ~ Time", {"family": "binomial"}, "two classes"),
        ("late ~ Time", {"family": "binomial"}, "Separation"),
        ("I(2 * Time) ~ Time", {}, "exactly"),
    ],
)
def test_invalid_input_raises(pigs, formula, options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.gee(formula, pigs.assign(late=pigs.Time > 6), **{"groups": "Pig"} | options)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_saved_and_pickled_fits_round_trip(family, tmp_path):
    data = load_dataset("geepack", "ohio")
    fit = lw.gee("resp ~ age", data, groups="id", family=family, correction=None)
    fit.save(tmp_path / "model.json")
    for copy in (lw.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert str(copy) == str(fit)
        assert list(copy.intervals(data).high) == approx(list(fit.intervals(data).high))


def test_command_line_fits_gee(pigs, tmp_path):
    pigs.to_csv(tmp_path / "pigs.csv", index=False)
    options = "--model", "gee", "--groups", "Pig", "--correction", "none", "--json"
    process = run_cli("fit", tmp_path / "pigs.csv", "Weight ~ Time + Cu", *options)
    assert json.loads(process.stdout)["terms"][1]["std_error"] == approx(0.07961243963)
