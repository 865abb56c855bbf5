"""`ols` and `logistic`."""

from typing import Any

from leastwise.api.arguments import build_fit, build_spec, refuse_options
from leastwise.api.fits import LeastSquaresFit, LogisticFit, PenalisedLogisticFit, wrap_model
from leastwise.data.source import Source
from leastwise.errors import LeastwiseError, Option, require_choice
from leastwise.families.categorical import Binomial
from leastwise.models.core.estimators import Autoregressive, MaximumLikelihood
from leastwise.models.core.penalty import PenaltySpec
from leastwise.models.core.spec import ModelSpec
from leastwise.models.fitting import fit_model

DEFAULT_ALPHA = 0.0  # compared by identity, so that an explicit alpha=0 can be one point of a search


def ols(
    formula: Any,
    data: Any,
    *,
    weights: Any = None,
    weight_type: str | None = None,
    se: str | None = None,
    lags: int | None = None,
    order: Any = None,
    cluster: Any = None,
    corr: str | None = None,
    spread: str | None = None,
    intercept: bool = True,
    solver: str = "exact",
    bounds: Any = None,
    impute: bool = False,
    optional_columns: Any = None,
) -> LeastSquaresFit:
    """Fit least squares, from a formula and a table or from X and y.

    Args:
        formula: A formula such as `"y ~ x + g"`; or X, as an array, table or sparse matrix.
        data: A table, a dict of columns or a file's path; or y.
        weights: Row weights, as a column's name or an array. A zero deletes its row.
        weight_type: `"precision"` (a row of weight 2 has half the error variance), `"sampling"` (it stands for two
            units of the population) or `"frequency"` (it is two identical rows). By default the
            standard errors are HC2, which holds for the first two.
        se: `"classical"`, the default without weights; `"HC0"` to `"HC3"` for heteroscedasticity; `"HAC"` for
            autocorrelation too; `"CR2"` (the default) or `"CR1"` with `cluster`.
        lags: For `"HAC"`, use Newey-West with this many lags in place of the equal-weighted cosine estimator.
        order: The time of each row, for `"HAC"` or `corr`; by default the rows are in order.
        cluster: One or two columns of labels, for cluster-robust errors.
        corr: `"ar1"` fits generalised least squares with AR(1) errors, for strong autocorrelation.
        spread: A formula for the log error variance, which prediction intervals follow. Robust errors model
            it from the features by default; `"1"` keeps it constant.
        intercept: Whether to fit one.
        solver: `"exact"`, or `"gradient_descent"`, which reaches the same coefficients in steps and keeps its
            `loss_history`. It has no learning rate to tune and needs no scaling.
        bounds: The lowest and highest possible response, such as `(0, None)`. Predictions and intervals are clipped.
        impute: Whether to predict a new row that has a missing value or an unseen level, from the training mean or
            the most frequent level. `intervals` marks it `extrapolated`.
        optional_columns: Factors that new rows may omit, to be predicted as an unseen level. It implies `impute`.
    """
    return _fit_least_squares(**locals())


def _fit_least_squares(corr: str | None, solver: str, **options: Any) -> LeastSquaresFit:
    if corr is None:
        if options["order"] is not None and options["se"] != "HAC":
            raise LeastwiseError(t"{Option('order')} needs {Option('se', 'HAC')} or {Option('corr', 'ar1')}.")
        return build_fit(estimator=MaximumLikelihood(solver=solver), **options)
    refuse_options(
        "An AR(1) fit has its own model of the errors",
        **{name: options[name] is not None for name in ("se", "lags", "cluster", "spread")},
        weight_type=options["weight_type"] not in (None, "precision"),
        solver=solver != "exact",
    )
    return build_fit(estimator=Autoregressive(corr), **options)


def logistic(
    formula: Any,
    data: Any,
    *,
    event: Any = None,
    weights: Any = None,
    weight_type: str | None = None,
    se: str | None = None,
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
    impute: bool = False,
    optional_columns: Any = None,
) -> LogisticFit | PenalisedLogisticFit:
    """Fit logistic regression, from a formula and a table or from X and y. Nothing is penalised unless you ask.

    Three or more classes get a multinomial fit against the first. Classes that some terms separate perfectly have
    no best coefficients: that is an error which names the terms.

    Args:
        formula: A formula such as `"y ~ x + g"`; or X, as an array, table or sparse matrix.
        data: A table, a dict of columns or a file's path; or y.
        event: Which of two classes to model; by default 1, True or the later level.
        weights: Row weights, as a column's name or an array. A zero deletes its row.
        weight_type: As for `ols`. By default integers are frequencies, and other weights are sampling weights.
        se: `"classical"`; `"HC0"` to `"HC3"` for errors that do not rely on the model being right; `"CR2"` (the
            default) or `"CR1"` with `cluster`. Sampling weights get design-based errors by default.
        cluster: One or two columns of labels, for cluster-robust errors.
        firth: Firth's correction, which removes most of the small-sample bias and keeps separated fits finite. By
            default it applies with 10 or more coefficients and under 5 rows of the rarer class for each.
        alpha: The strength of the penalty alpha (l1_ratio Σ|b| + (1 - l1_ratio) Σb²/2). Cross-validation chooses
            it from a list of candidates or, with `"cv"`, from a grid scaled to the data.
        l1_ratio: The lasso's share of the penalty, from 0 (ridge) to 1.
        standardize: Whether to penalise the coefficients of unit-variance columns. They are reported in the
            data's units either way.
        loss: Whether the penalty is added to the `"mean"` negative log-likelihood or to its `"sum"`.
        cv: The number of folds, by default 10; or a list of (train, test) pairs of row numbers.
        groups: Labels of rows that belong together, which folds then hold out whole.
        order: The time of each row; without `groups`, folds then predict later rows from earlier ones.
        rule: `"min"` takes the alpha of least held-out log loss, `"1se"` the largest within a standard error of it.
        seed: The random seed of the folds.
        intercept: Whether to fit one. It is never penalised.
        impute: As for `ols`.
        optional_columns: As for `ols`.
    """
    if se is not None:
        require_choice("se", se, ("classical", "HC0", "HC1", "HC2", "HC3", "CR1", "CR2"))
    return wrap_model(fit_model(*build_likelihood_spec(family=Binomial(), **locals())))


def build_likelihood_spec(
    firth: bool | None, alpha: Any, l1_ratio: float, loss: str, standardize: bool, **options: Any
) -> tuple[ModelSpec, Source]:
    """Return `build_spec` of a model that has no penalty by default. Refuse the options that then have no effect."""
    estimator = MaximumLikelihood(firth=firth)
    penalty = PenaltySpec.from_options("elastic_net", l1_ratio, loss, standardize, alpha)
    if alpha is DEFAULT_ALPHA and penalty.l1_ratio != 0.5:
        raise LeastwiseError(
            t"{Option('l1_ratio', l1_ratio)} has no effect without a penalty. Add {Option('alpha', 'cv')}, or a number."
        )
    given = {name for name, value in options.items() if value is not None}
    if penalty.alphas is not None and not any(penalty.alphas):
        reason = "Without a penalty nothing is cross-validated"
        refuse_options(reason, cv="cv" in given, order="order" in given and options["se"] != "HAC")
        if "groups" in given:
            raise LeastwiseError(
                t"{reason}, so {Option('groups')} cannot be used. For clustered errors use {Option('cluster')}."
            )
        return build_spec(estimator=estimator, **options)
    refuse_options(
        "A penalised fit has no standard errors or correction",
        se=options.pop("se") not in (None, "classical"),
        firth=bool(firth),
        weight_type="weight_type" in given,
    )
    if "cluster" in given:
        raise LeastwiseError(
            t"A penalised fit has no standard errors, so {Option('cluster')} cannot be used. "
            t"To keep folds apart, use {Option('groups')}."
        )
    if penalty.alphas is not None and not all(penalty.alphas):
        raise LeastwiseError("Candidates for alpha must be above 0, since a fold's classes may be separated.")
    return build_spec(estimator=estimator, penalty=penalty, **options)
