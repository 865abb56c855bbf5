"""The names of the parts of a model, which summaries, tables, plots and reports share."""

from leastwise.data.placeholders import get_display_name
from leastwise.families.family import Family
from leastwise.families.registry import get_family_options
from leastwise.formatting import format_count
from leastwise.inference.covariance import CovarianceSpec
from leastwise.models.core.fit import FittedModel
from leastwise.resampling.spec import FoldScheme

_COVARIANCE_PHRASES = {
    "classical": "classical standard errors",
    "design": "robust (HC2) standard errors",
    "gee": "the GEE's clustered standard errors",
    "attenuation": "sandwich standard errors",
    "stated": "the errors stated for each row",
}


def format_formula(fit: FittedModel) -> str:
    if not fit.spec.formula.is_positional:
        return " ".join(str(fit.spec.formula).split())
    design, response = fit.recipe.design, fit.recipe.response
    labels = [term.label for term in design.terms]
    displayed = labels if len(labels) <= 6 else [*labels[:2], "…", labels[-1]]
    return f"{response.label if response else ''} ~ {' + '.join(displayed) or '1'}{'' if design.intercept else ' - 1'}"


def get_response_label(fit: FittedModel) -> str:
    assert fit.recipe.response is not None
    return fit.recipe.response.label


def format_family_name(family: Family) -> str:
    """Return the words before "regression", such as "logistic" or "negative binomial"."""
    if family.is_logistic:
        return "multinomial " * (family.predictor_count > 1) + "logistic"
    name = get_family_options(family)["family"]
    return name.capitalize() if name in ("gaussian", "poisson", "tweedie") else name.replace("_", " ")


def describe_covariance(spec: CovarianceSpec) -> str:
    if spec.cluster_counts:
        groupings = zip(spec.clusters, spec.cluster_counts, strict=True)
        clusters = " and ".join(f"{get_display_name(name)} ({count:,})" for name, count in groupings)
        return f"{spec.kind} standard errors clustered by {clusters}"
    order = f"in {get_display_name(spec.order or 'row')} order"
    if spec.kind == "HAC" and spec.lags is not None:
        return f"Newey-West standard errors ({format_count(spec.lags, 'lag')}, {order})"
    if spec.kind == "HAC":
        return f"HAC standard errors (equal-weighted cosine, {order})"
    if spec.kind == "ar1":
        return f"AR(1) errors ({order})"
    return _COVARIANCE_PHRASES.get(spec.kind, f"robust ({spec.kind}) standard errors")


def format_fold_scheme(scheme: FoldScheme) -> str:
    """Return a phrase such as "10-fold cross-validation that keeps each site whole"."""
    count = scheme.fold_count
    grouping = f" that keeps each {' and '.join(scheme.group_labels)} whole" if scheme.group_labels else ""
    return {
        "random": f"{count}-fold cross-validation{grouping}",
        "forward": f"{count}-fold cross-validation that predicts forward in time",
        "explicit": f"cross-validation on {count} given splits",
        "halves": f"{count} random halves of the data",
        "none": "",
    }[scheme.kind]


def format_quantile(quantile: float) -> str:
    """Return "median" for 0.5, and a phrase such as "90th percentile" otherwise."""
    if quantile == 0.5:
        return "median"
    percent = f"{100 * quantile:.10g}"
    suffix = "th" if percent in ("11", "12", "13") else {"1": "st", "2": "nd", "3": "rd"}.get(percent[-1], "th")
    return f"{percent}{suffix} percentile"
