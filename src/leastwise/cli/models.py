"""The models that the command line offers, and their flags."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Collection, Mapping
from typing import Any
lazy import inspect

import leastwise
from leastwise.cli.flags import Flag, add_flags, get_keyword_arguments
from leastwise.errors import LeastwiseError, Option, format_list, require_choice

# Each is the name of a public function, except that glm is `fit_glm`.
MODELS = (
    "ols",
    "ridge",
    "lasso",
    "elastic_net",
    "logistic",
    "glm",
    "mixed",
    "gee",
    "errors_in_variables",
    "york",
    "fit_quantile",
    "fit_robust",
    "pcr",
    "pls",
    "lda",
    "select",
    "curve",
    "exponential",
    "allometric",
    "growth",
)


def _parse_feature_values(pairs: list[str]) -> dict[str, float]:
    try:
        return {name: float(value) for name, value in (pair.rsplit("=", 1) for pair in pairs)}
    except ValueError:
        raise LeastwiseError(
            f"Write each noisy feature as NAME=NUMBER, such as x=0.8, not {format_list(pairs)}."
        ) from None


def _parse_number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _parse_bounds(text: str) -> tuple[float | None, ...]:
    try:
        return tuple(float(limit) if limit.strip() else None for limit in text.split(","))
    except ValueError:
        raise LeastwiseError(f"--bounds takes LOW,HIGH, such as 0,100 or 0,inf, not {text!r}.") from None


_FLAG_GROUPS: Mapping[str, Mapping[str, Flag]] = {
    "Rows": {
        "weights": Flag(str, "Row weights.", "COLUMN"),
        "weight_type": Flag(str, "For ols and logistic: precision, sampling or frequency.", "KIND"),
        "groups": Flag(list, "Group labels: for gee, folds and checks.", "COLUMN"),
        "order": Flag(str, "Each row's time: for HAC errors, ar1, folds and checks.", "COLUMN"),
    },
    "Least squares and logistic regression": {
        "se": Flag(str, "Standard errors: classical, HC0 to HC3, HAC, CR1 or CR2.", "KIND"),
        "lags": Flag(int, "For HAC standard errors: Newey-West with this many lags.", "N"),
        "cluster": Flag(list, "Cluster-robust standard errors; repeat for two-way clustering.", "COLUMN"),
        "spread": Flag(str, "What the error variance depends on, for prediction intervals.", "FORMULA"),
        "solver": Flag(str, "For ols: exact or gradient_descent.", "NAME", lambda name: name.replace("-", "_")),
        "event": Flag(str, "The class whose probability is modelled.", "VALUE"),
        "firth": Flag(bool, "Firth's correction, for separated or rare classes."),
    },
    "Predictions of the saved model": {
        "bounds": Flag(
            str, "The range of the response, such as 0,inf, which clips predictions.", "LOW,HIGH", _parse_bounds
        ),
        "impute": Flag(bool, "Predict rows that have a missing value or an unseen level."),
    },
    "Generalised linear models": {
        "family": Flag(
            str,
            "One of gaussian, binomial, poisson, negative_binomial, gamma, tweedie and percentage.",
            "NAME",
            lambda name: name.replace("-", "_"),
        ),
        "link": Flag(str, "One of identity, log, logit, probit and cloglog.", "NAME"),
        "power": Flag(float, "For tweedie: the power of the mean that the variance follows.", "NUMBER"),
        "trials": Flag(str, "For binomial: each row's number of trials.", "COLUMN"),
    },
    "Penalties, components and cross-validation": {
        "alpha": Flag(str, "The strength of the penalty, or cv to choose it.", "NUMBER", _parse_number_or_name),
        "l1_ratio": Flag(float, "The L1 fraction of an elastic net penalty, from 0 to 1.", "RATIO"),
        "standardize": Flag(bool, "Penalise the coefficients of standardised columns (the default), or of raw ones."),
        "loss": Flag(str, "What the penalty is added to: the sum or the mean of the losses.", "KIND"),
        "components": Flag(int, "For pcr, pls and lda: the number of components; cross-validated by default.", "N"),
        "cv": Flag(int, "The number of folds; 10 by default.", "N"),
        "rule": Flag(str, "How to choose alpha or the components: min or 1se.", "NAME"),
        "seed": Flag(int, "The random seed for the folds.", "N"),
    },
    "Mixed models and GEE": {
        "reml": Flag(bool, "For mixed: restricted maximum likelihood (the default), or maximum likelihood."),
        "quadrature_points": Flag(int, "For mixed with a family: the number of Gauss-Hermite points.", "N"),
        "corr": Flag(str, "For ols: ar1. For gee: exchangeable, ar1 or independence.", "KIND"),
        "correction": Flag(
            str,
            "For gee: mancl-derouen or none. For mixed: kackar-harville or none.",
            "NAME",
            lambda name: None if name == "none" else name,
        ),
    },
    "Quantile regression": {
        "quantile": Flag(float, "For fit_quantile: the share of responses below the fit; 0.5 by default.", "SHARE"),
    },
    "Measurement error": {
        "reliability": Flag(
            list, "A noisy feature's true variance over its observed variance.", "NAME=R", _parse_feature_values
        ),
        "error_sd": Flag(
            list, "The SD of a feature's measurement error; may be repeated.", "NAME=SD", _parse_feature_values
        ),
        "x_sd": Flag(str, "For york: the SD of the error in x, as a number or a column.", "SD", _parse_number_or_name),
        "y_sd": Flag(str, "For york: the same for y.", "SD", _parse_number_or_name),
        "correlation": Flag(str, "For york: the correlation of the two errors.", "R", _parse_number_or_name),
    },
    "Term selection and curves": {
        "method": Flag(str, "For select: best, forward or backward.", "NAME"),
        "criterion": Flag(str, "For select: bic, aic or cv.", "NAME"),
        "max_terms": Flag(int, "For select: the maximum number of terms.", "N"),
        "keep": Flag(list, "For select: a term that is always included; may be repeated.", "TERM"),
        "feature": Flag(str, "For curve: the nonlinear feature; by default the first numeric one.", "NAME"),
        "kind": Flag(str, "For curve: poly or spline.", "KIND"),
        "degree": Flag(int, "For curve: fit this degree, and warn if it overfits.", "N"),
        "max_degree": Flag(int, "For curve: the maximum degree; 10 by default.", "N"),
    },
}
MODEL_FLAGS = frozendict({name: flag for group in _FLAG_GROUPS.values() for name, flag in group.items()})


def add_model_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--model", default="ols", metavar="NAME", help=f"One of {', '.join(MODELS)}; ols by default.")
    for title, flags in _FLAG_GROUPS.items():
        add_flags(parser.add_argument_group(title), flags)


def build_fit_function(arguments: Namespace, shared_flags: Collection[str] = ()) -> Callable[[str, Any], Any]:
    """Return a function of (formula, data) that fits the model that `arguments` specifies.

    The command also uses `shared_flags`, so they are passed on only if they apply to the model.
    """
    name = arguments.model.replace("-", "_")
    require_choice("model", name, MODELS)
    model_function = getattr(leastwise, "fit_glm" if name == "glm" else name)
    parameters = inspect.signature(model_function).parameters
    options = get_keyword_arguments(arguments, MODEL_FLAGS)
    uses_order = (
        arguments.se == "HAC"
        or arguments.corr == "ar1"
        or ("cv" in parameters and (name != "glm" or "alpha" in options))
    )
    for option in shared_flags:
        if (
            option not in parameters
            or (option == "order" and not uses_order)
            or (option == "groups" and name == "glm" and "alpha" not in options)
        ):
            options.pop(option, None)
    for option in options:
        if option not in parameters:
            raise LeastwiseError(t"{Option(option)} does not apply to {Option('model', name)}.")
    for option, parameter in parameters.items():
        if option in MODEL_FLAGS and option not in options and parameter.default is parameter.empty:
            raise LeastwiseError(t"{Option('model', name)} needs {Option(option)}.")

    def fit_data(formula: str, data: Any) -> Any:
        result = model_function(formula, data, **options)
        return result.fit if name == "growth" else result  # growth returns a ranking, whose `fit` is the best

    return fit_data
