import numpy as np
import pytest
import scipy.sparse
from helpers import approx, get_values, load_dataset
from scipy import special

import leastwise as lw
from leastwise.effects.contributions import decompose_row

CARS = load_dataset("datasets", "mtcars")


@pytest.mark.parametrize("baseline", ["mean", "zero", "row"])
def test_baseline_and_contributions_sum_to_the_prediction(baseline):
    data = load_dataset("MASS", "Boston").assign(site=lambda table: table.index % 15)
    fit = lw.ols("medv ~ rm * lstat + poly(age, 2) + C(site)", data)
    table = lw.contributions(fit, data, data.tail(1) if baseline == "row" else baseline)
    assert list(table) == ["baseline", "rm", "lstat", "age", "site", "prediction"]
    assert table.iloc[:, :-1].sum(axis=1).to_numpy() == approx(fit.predict(data))
    start = {"mean": data.medv.mean(), "zero": fit.coef["Intercept"], "row": fit.predict(data)[-1]}
    assert table.baseline[0] == approx(start[baseline])


def test_an_interaction_is_shared_equally():
    fit = lw.ols("mpg ~ wt * hp", CARS)
    interaction_share = fit.coef["wt:hp"] * (CARS.wt * CARS.hp - (CARS.wt * CARS.hp).mean()) / 2
    expected = fit.coef["wt"] * (CARS.wt - CARS.wt.mean()) + interaction_share
    assert lw.contributions(fit, CARS).wt.to_numpy() == approx(expected.to_numpy())


def test_top_keeps_the_largest_and_the_sum():
    fit = lw.ols("mpg ~ .", CARS)
    full, top = (lw.contributions(fit, CARS.head(1), top=k).iloc[0] for k in (None, 2))
    assert list(top.index) == ["baseline", *full.iloc[1:-1].abs().nlargest(2).index, "other", "prediction"]
    assert top.iloc[:-1].sum() == approx(top.prediction)
    assert decompose_row(fit, CARS.head(1), top=2).contributions == approx(top.iloc[1:-1].to_dict())


def test_a_row_without_a_prediction_is_nan_and_duplicate_names_get_a_suffix():
    data = CARS.rename(columns={"wt": "baseline"})
    table = lw.contributions(lw.ols("mpg ~ baseline + hp", data), {"baseline": [3, None], "hp": [100, 100]})
    assert list(table) == ["baseline", "baseline_", "hp", "prediction"]
    assert table.iloc[0].notna().all()
    assert table.iloc[1].isna().all()


def test_sparse_arrays():
    x = scipy.sparse.random_array((60, 4), density=0.5, rng=0, format="csr")
    fit = lw.ols(x, np.arange(60.0))
    expected = (x.toarray() - x.toarray().mean(axis=0)) * get_values(fit.coef)[1:]
    assert lw.contributions(fit, x).to_numpy()[:, 1:-1] == approx(expected)


def test_mixed_model_contributions_include_the_random_effects():
    sleep = load_dataset("lme4", "sleepstudy")
    fit = lw.mixed("Reaction ~ Days + (Days | Subject)", sleep)
    table = lw.contributions(fit, sleep)
    assert table.Subject.to_numpy() == approx(fit.predict(sleep) - fit.predict(sleep, population=True))
    self_comparison = lw.contributions(fit, sleep.tail(1), sleep.tail(1)).iloc[0]
    assert self_comparison.tolist() == approx([self_comparison.prediction, 0, 0, self_comparison.prediction], abs=1e-9)


def test_classes_are_split_on_the_log_odds():
    fit = lw.logistic("am ~ wt", CARS)
    assert special.expit(lw.contributions(fit, CARS).prediction.to_numpy()) == approx(fit.predict(CARS))
    fit = lw.logistic("gear ~ mpg", CARS)
    probabilities, table = fit.predict(CARS), lw.contributions(fit, CARS)
    assert list(table["class"][:3]) == ["4", "5", "4"]
    assert (table.baseline + table.mpg).to_numpy() == approx(
        np.log(probabilities[:, 1:] / probabilities[:, :1]).ravel()
    )
    assert lw.contributions(fit, CARS, event=5).mpg.tolist() == table.mpg[1::2].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": "median"}, "baseline='median'"),
        ({"baseline": CARS}, "baseline.*one row"),
        ({"baseline": {"wt": None}}, "no prediction"),
        ({"top": 0}, "top=0"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.contributions(lw.ols("mpg ~ wt", CARS), CARS, **options)
