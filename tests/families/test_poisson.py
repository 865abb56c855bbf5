"""The Poisson family against statsmodels, scikit-learn and R."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import approx, get_values, load_dataset
from sklearn.linear_model import PoissonRegressor
from sklearn.model_selection import GridSearchCV, KFold

import leastwise as lw
from leastwise.api.arguments import build_spec
from leastwise.api.fits import wrap_model
from leastwise.families.counts import Poisson
from leastwise.models.core.penalty import PenaltySpec
from leastwise.models.fitting import fit_model

CHICKS = load_dataset("datasets", "ChickWeight")
FORMULA = "weight ~ Time + C(Diet)"
REFERENCE = smf.glm(FORMULA, CHICKS, family=sm.families.Poisson()).fit(tol=1e-13)
QUAKES = load_dataset("datasets", "quakes")[:120]
X, Y = QUAKES[["mag", "lat", "long"]].to_numpy(), QUAKES.stations.to_numpy()
EXACT_NEWTON = {"solver": "newton-cholesky", "tol": 1e-12}


def fit_poisson(formula=FORMULA, data=CHICKS, **options):
    return wrap_model(fit_model(*build_spec(formula, data, family=Poisson(), **{"se": "classical"} | options)))


def fit_penalised(alpha, l1_ratio=0, cv=None):
    penalty = PenaltySpec.from_options("elastic_net", l1_ratio, "mean", False, alpha)
    return fit_poisson(X, Y, penalty=penalty, cv=cv)


def reorder_terms(series):
    """Return the values of a statsmodels series in formula order. Patsy puts the factor before `Time`."""
    return series.to_numpy()[[0, 4, 1, 2, 3]]


def test_fit_matches_statsmodels():
    fit = fit_poisson()
    assert get_values(fit.coef) == approx(reorder_terms(REFERENCE.params))
    assert get_values(fit.se) == approx(reorder_terms(REFERENCE.bse), 1e-7)
    assert (fit.stats["deviance"], fit.stats["aic"]) == approx((REFERENCE.deviance, REFERENCE.aic))
    expected = REFERENCE.get_prediction(CHICKS[:5]).summary_frame()[["mean", "mean_ci_lower", "mean_ci_upper"]]
    assert fit.intervals(CHICKS[:5], "confidence").iloc[:, :3].to_numpy(float) == approx(expected.to_numpy(), 1e-7)


def test_fixed_ridge_penalty_matches_scikit_learn():
    expected = PoissonRegressor(alpha=0.5, **EXACT_NEWTON).fit(X, Y)
    assert get_values(fit_penalised(0.5).coef) == approx([expected.intercept_, *expected.coef_], 1e-6)


def test_fixed_lasso_penalty_satisfies_the_kkt_conditions():
    fit = fit_penalised(4.0, l1_ratio=1)
    slopes, residuals = get_values(fit.coef)[1:], Y - fit.predict(X)
    scores, is_active = X.T @ residuals / len(Y), slopes != 0
    assert 0 < is_active.sum() < len(slopes)
    assert residuals.mean() == approx(0, abs=1e-8)
    assert scores[is_active] == approx(4 * np.sign(slopes[is_active]), 1e-6)
    assert (np.abs(scores[~is_active]) < 4).all()


def test_cross_validated_alpha_matches_a_grid_search():
    alphas, splits = [30, 3, 0.3, 0.03, 0.003], list(KFold(4).split(X))
    search = GridSearchCV(
        PoissonRegressor(**EXACT_NEWTON), {"alpha": alphas}, scoring="neg_mean_poisson_deviance", cv=splits
    ).fit(X, Y)
    fit = fit_penalised(alphas, cv=splits)
    assert min(alphas) < fit.alpha == search.best_params_["alpha"] < max(alphas)
    assert fit.predict(X) == approx(search.predict(X), 1e-6)


@pytest.mark.parametrize(
    ("options", "expected"),
    [  # R: sandwich::vcovHC(model, se), and clubSandwich::coef_test on `whiten(model)` of inference/reference
        ({"se": "HC0"}, [0.0238896306499, 0.0016105845001, 0.0378585330322, 0.0324395670343, 0.0271689794517]),
        ({"se": "HC3"}, [0.024176692715, 0.001634614739, 0.038347176232, 0.032841597786, 0.027470798626]),
        ({"cluster": "Chick"}, [0.0483463231434, 0.0024636736425, 0.0970900306379, 0.0807652723676, 0.0608565244285]),
    ],
    ids=["HC0", "HC3", "CR2"],
)
def test_robust_errors_match_r(options, expected):
    assert get_values(fit_poisson(**options).se) == approx(expected, 1e-7)


def test_cr2_degrees_of_freedom_match_club_sandwich():
    expected = [41.391838618, 47.076064445, 20.141044948, 21.473194728, 20.686853316]
    assert list(fit_poisson(cluster="Chick").terms().df) == approx(expected, 1e-7)


def test_checks_detect_repeated_measurements_and_accept_clustered_errors():
    assert lw.check(fit_poisson(), groups="Chick")["independence"].verdict == "violated"
    assert lw.check(fit_poisson(cluster="Chick"))["independence"].verdict == "ok"


def test_explanation_and_report_give_the_rate_ratio(tmp_path):
    fit, log_ratio = fit_poisson(), REFERENCE.params["C(Diet)[T.2]"]
    sentence = lw.explain(fit, adjust=None).about("Diet")[0]
    expected = [log_ratio, *REFERENCE.conf_int().loc["C(Diet)[T.2]"]]
    assert [sentence.estimate, sentence.low, sentence.high] == approx(expected, 1e-7)
    lw.report(fit, tmp_path / "report.html")
    assert f"{np.expm1(log_ratio):.1%}" in (tmp_path / "report.html").read_text(encoding="utf-8")
