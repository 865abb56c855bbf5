"""The sentences on overdispersion, excess zeros and the distribution of a GLM's response."""

from leastwise.formatting import format_short
from leastwise.presentation.phrases import format_small_percent
from leastwise.presentation.sentence_templates import Templates

_FAMILY_NAMES = {"poisson": "Poisson", "tweedie": "Tweedie", "gaussian": "normal", "proportion": "binomial"}
_RESPONSE_KINDS = {
    "poisson": "counts",
    "negative_binomial": "overdispersed counts",
    "proportion": "a fraction between 0 and 1",
    "gamma": "positive, skewed amounts",
    "tweedie": "skewed amounts with zeros",
}


def format_family(name: str) -> str:
    return _FAMILY_NAMES.get(name, name.replace("_", " "))


def _format_dispersion(verdict: str, dispersion: float, is_binomial: bool) -> str:
    clause = (
        f"The variance of the {'successes' if is_binomial else 'counts'} is {format_short(dispersion, 2)} times that "
        f"of a {'binomial' if is_binomial else 'Poisson'} distribution"
    )
    endings = {"ok": ", so they are not overdispersed.", "unclear": ", but the estimate is too uncertain to judge."}
    return clause + endings.get(verdict, ".")


def _format_zero_shares(verdict: str, zero_share: float, expected_zero_share: float) -> str:
    observed, expected = map(format_small_percent, (zero_share, expected_zero_share))
    doubt = ", but the difference is too uncertain to judge" * (verdict == "unclear")
    return f"{observed} of the responses are 0, where the fitted distribution predicts {expected}{doubt}."


def _format_quantile_residuals(verdict: str, family: str) -> str:
    if verdict == "unclear":
        return (
            f"No clear departure from the {format_family(family)} family shows, but there are too few rows to be sure."
        )
    negation = "" if verdict == "ok" else "not "
    return (
        f"The quantile residuals are {negation}close to normal, so the {format_family(family)} family does "
        f"{negation}describe the response's distribution."
    )


TEMPLATES: Templates = {
    "needs_numeric_glm": "This check is for a GLM of counts, proportions or positive amounts.",
    "not_counts": "The response is not a count of events or successes, so its dispersion has no expected value.",
    "single_trials": "With one trial in each row, the variance follows from the probability.",
    "dispersion": _format_dispersion,
    "explained_by_nonlinearity": "The missing curve or interaction accounts for that.",
    "errors_ignore_dispersion": lambda dispersion: (
        f"The standard errors can be about {format_short(dispersion**0.5, 2)} times too small."
    ),
    "use_negative_binomial": "The negative binomial family models the extra variance, which AIC and BIC also need.",
    "no_zero_probability": "This family gives no probability of a 0 to compare with for this response.",
    "zero_shares": _format_zero_shares,
    "quasi_likelihood": "Only the mean and variance of this response are modelled, so there is no shape to test.",
    "quantile_residuals": _format_quantile_residuals,
    "inference_is_robust": "The coefficients and their robust errors still hold; prediction intervals and AIC do not.",
    "inference_needs_variance": (
        "Prediction intervals and AIC are unreliable, and the standard errors hold only if the variance is right."
    ),
    "check_nonlinearity_first": "The missing curve or interaction could cause this, so fix that first.",
    "other_family_fits": "Refitted as below, the model passes this check.",
    "use_two_part_model": (
        "Use two parts: a model of whether the response is above 0, and another of its size in the rows where it is."
    ),
    "use_upper_quantile": "No other family fits. Quantile regression gives a limit, such as this upper one, directly.",
    "use_robust_errors": "No other family fits, but robust standard errors do not depend on the distribution.",
    "no_family_fits": "No other family fits either, so look for an omitted feature or for recording errors.",
    "use_family": lambda family: (
        f"The response looks like {_RESPONSE_KINDS[family]}, and the {format_family(family)} family suits it."
    ),
}
