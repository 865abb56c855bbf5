"""From the arguments of a public model function to a spec and a source, and to its fit.

A function whose parameters all have their common meaning forwards them as `**locals()`, so that none is ignored.
"""

from typing import Any

from leastwise.api.fits import wrap_model
from leastwise.data.columns import format_level
from leastwise.data.source import Source
from leastwise.design.preparation import open_model_data
from leastwise.design.roles import attach_roles
from leastwise.errors import LeastwiseError, Option, require_choice
from leastwise.families.gaussian import Gaussian
from leastwise.inference.covariance import CovarianceSpec
from leastwise.models.core.prediction_rules import parse_bounds, parse_imputation_options
from leastwise.models.core.response_family import resolve_binomial
from leastwise.models.core.spec import ModelSpec
from leastwise.models.fitting import fit_model
from leastwise.resampling.spec import CrossValidationSpec


def build_spec(
    formula: Any,
    data: Any,
    *,
    weights: Any = None,
    groups: Any = None,
    order: Any = None,
    cluster: Any = None,
    se: str | None = None,
    weight_type: Any = None,
    lags: Any = None,
    event: Any = None,
    intercept: bool = True,
    trials: Any = None,
    allow_proportions: bool = False,
    cv: Any = None,
    rule: str = "min",
    seed: int = 0,
    bounds: Any = None,
    impute: bool = False,
    optional_columns: Any = None,
    **spec_fields: Any,
) -> tuple[ModelSpec, Source]:
    """Return the spec and its source. An array option becomes a column of the source, which the spec names."""
    if weight_type is not None:
        require_choice("weight_type", weight_type, ("precision", "sampling", "frequency"))
        if weights is None:
            raise LeastwiseError(
                t"{Option('weight_type', weight_type)} describes {Option('weights')}, which is not given."
            )
    parsed, source = open_model_data(formula, data)
    source, roles = attach_roles(
        source, weights=weights, groups=groups if cluster is None else cluster, order=order, trials=trials
    )
    if trials is not None and weight_type == "frequency":
        raise LeastwiseError(
            t"{Option('weight_type', weight_type)} cannot be used with {Option('trials')}. Repeat the rows."
        )
    if allow_proportions or trials is not None:
        spec_fields["family"] = resolve_binomial(
            spec_fields.get("family", Gaussian()), parsed, source, trials is not None
        )
    labels = tuple(group.label for group in roles["groups"])
    spec = ModelSpec(
        parsed,
        covariance=CovarianceSpec.from_options(se, () if cluster is None else labels, lags),
        intercept=bool(intercept),
        event=None if event is None else format_level(event),
        weights=roles["weights"],
        weight_type=weight_type,
        groups=labels if cluster is None else (),
        order=roles["order"],
        trials=roles["trials"],
        cross_validation=CrossValidationSpec.from_options(cv, rule, seed),
        bounds=parse_bounds(bounds),
        **parse_imputation_options(impute, optional_columns),
        **spec_fields,
    )
    return spec, source


def build_fit(formula: Any, data: Any, **options: Any) -> Any:
    """Fit the model that the `options` of `build_spec` describe, and return it as its public class."""
    return wrap_model(fit_model(*build_spec(formula, data, **options)))


def require_hac(se: str | None, order: Any) -> None:
    """Refuse an `order` that only HAC errors would use."""
    if order is not None and se != "HAC":
        raise LeastwiseError(t"{Option('order')} needs {Option('se', 'HAC')}.")


def refuse_options(reason: str, **is_given: bool) -> None:
    for name in (name for name, value in is_given.items() if value):
        raise LeastwiseError(t"{reason}, so {Option(name)} cannot be used.")
