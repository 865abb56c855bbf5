"""`fit_glm`."""

from dataclasses import replace
from typing import Any

from leastwise.api.base_fit import Fit
from leastwise.api.fits import wrap_model
from leastwise.api.regression import (
    DEFAULT_ALPHA,
    build_likelihood_spec,
)
from leastwise.errors import LeastwiseError, Option
from leastwise.families.registry import build_family
from leastwise.models.core.fit import FittedModel
from leastwise.models.fitting import fit_model


def fit_glm(
    formula: Any,
    data: Any,
    *,
    family: str = "gaussian",
    link: str | None = None,
    power: float | None = None,
    trials: Any = None,
    event: Any = None,
    weights: Any = None,
    weight_type: str | None = None,
    se: str | None = None,
    lags: int | None = None,
    cluster: Any = None,
    firth: bool | None = None,
    alpha: Any = DEFAULT_ALPHA,
    l1_ratio: float = 0.5,
    standardize: bool = True,
    loss: str = "mean",
    cv: Any = None,
    groups: Any = None,
    order: Any = None,
    rule: str = "min",
    seed: int = 0,
    intercept: bool = True,
    bounds: Any = None,
    impute: bool = False,
    optional_columns: Any = None,
) -> Fit:
    """Fit a generalised linear model to counts, rates, proportions or positive amounts.

    Args:
        formula: A formula such as `"claims ~ age + offset(log(years))"`; or X, as an array, table or sparse matrix.
        data: A table, a dict of columns or a file's path; or y.
        family: `"gaussian"`, `"binomial"` (two classes, or a response in [0, 1]), `"poisson"`,
            `"negative_binomial"`, `"gamma"`, `"tweedie"` or `"percentage"` (a response in [0, 100], with a logit link).
        link: `"identity"` or `"log"`; for the binomial family also `"logit"`, `"probit"` or `"cloglog"`. The
            default is identity for gaussian, logit for binomial, and otherwise log.
        power: For tweedie, the power of the mean that the variance follows; 1.5 by default.
        trials: For binomial, each row's number of trials, as a column's name or an array. The response then counts
            the successes, and `predict` gives their probability.
        event: Which of two classes to model; by default 1, True or the later level.
        weights: Row weights, as a column's name or an array. A zero deletes its row.
        weight_type: As for `ols`. By default integer weights of classes or counts are frequencies, and the weights
            of a rate or proportion are its exposure or trials. Other weights get design-based errors.
        se: As for `ols`. The default is HC2 for poisson and for proportions, which are usually overdispersed, and
            otherwise `"classical"`.
        lags: For `"HAC"`, use Newey-West with this many lags.
        cluster: One or two columns of labels, for cluster-robust errors.
        firth: Firth's correction, for two classes and the logit link, as in `logistic`.
        alpha: The strength of an elastic net penalty on half the deviance, as in `logistic`; `"cv"` chooses it.
        l1_ratio: The lasso's share of the penalty, from 0 (ridge) to 1.
        standardize: Whether to penalise the coefficients of unit-variance columns.
        loss: Whether the penalty is added to the `"mean"` loss or to its `"sum"`.
        cv: The number of folds, by default 10; or a list of (train, test) pairs of row numbers.
        groups: Labels of rows that belong together, which folds then hold out whole.
        order: The time of each row, for `"HAC"` or for folds that predict later rows from earlier ones.
        rule: `"min"` takes the alpha of least held-out deviance, `"1se"` the largest within a standard error of it.
        seed: The random seed of the folds.
        intercept: Whether to fit one. It is never penalised.
        bounds: As for `ols`, for a numeric response.
        impute: As for `ols`.
        optional_columns: As for `ols`.
    """
    options = locals()
    options["family"] = build_family(family, options.pop("link"), options.pop("power"))
    spec, source = build_likelihood_spec(allow_proportions=True, **options)
    if spec.bounds and spec.family.is_categorical:
        raise LeastwiseError(t"{Option('bounds')} needs a numeric response, and this one has classes.")
    if firth and not spec.family.is_categorical:
        raise LeastwiseError(t"{Option('firth', True)} needs a response with two classes and the logit link.")
    return wrap_model(_add_gaussian_deviance(fit_model(spec, source)))


def _add_gaussian_deviance(fit: FittedModel) -> FittedModel:
    """Give a least squares fit the statistics that the other families have."""
    if not fit.family.has_additive_errors or fit.spec.penalty is not None:
        return fit
    dispersion = fit.statistics["sigma"] ** 2
    added = {"deviance": dispersion * fit.statistics["df_resid"], "dispersion": dispersion}
    return replace(fit, statistics={**fit.statistics, **added})
