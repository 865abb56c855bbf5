"""The one way from a spec and data to a fit. Each kind of model is imported when it is first used."""

from contextlib import nullcontext

from leastwise.data.progress import show_progress
from leastwise.data.source import Source
from leastwise.data.threads import single_threaded_blas
from leastwise.design.dataset import Dataset
from leastwise.errors import LeastwiseError
from leastwise.families.links import LOG
from leastwise.models.core.estimators import (
    Autoregressive,
    ComponentModel,
    ErrorsInVariables,
    Gee,
    GrowthLaw,
    MaximumLikelihood,
    Mixed,
    Quantile,
    Robust,
    York,
)
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.spec import ModelSpec
lazy from leastwise.models.additive.fitting import fit_additive
lazy from leastwise.models.components.discriminant import fit_discriminants
lazy from leastwise.models.components.regression import fit_component_regression
lazy from leastwise.models.gee import fit_gee
lazy from leastwise.models.linear.autoregressive import fit_autoregressive
lazy from leastwise.models.linear.growth import fit_growth_law, transform_to_log_scale
lazy from leastwise.models.linear.least_squares import fit_least_squares
lazy from leastwise.models.linear.likelihood import fit_likelihood
lazy from leastwise.models.measurement_error.attenuation import fit_errors_in_variables
lazy from leastwise.models.measurement_error.york import fit_york
lazy from leastwise.models.mixed.fitting import fit_mixed
lazy from leastwise.models.mixed.generalised.fitting import fit_generalised_mixed
lazy from leastwise.models.penalised.fit import fit_penalised
lazy from leastwise.models.robust.mm import fit_mm_regression
lazy from leastwise.models.robust.quantile import fit_quantile_regression
lazy from leastwise.models.within import fit_with_reference_levels, fit_within_model

_MAX_LOG_OFFSET_RANGE = 50.0  # a ratio of exposures of 5e21


@show_progress("Fitting")
def fit_model(spec: ModelSpec, source: Source) -> FittedModel:
    with single_threaded_blas() if source.is_small else nullcontext():  # set once, since each change takes 0.05 ms
        dataset = spec.prepare_dataset(source)
        if dataset.recipe.offsets and spec.family.link == LOG:
            _require_log_scale_offset(dataset)
        return fit_with_reference_levels(spec, dataset) if dataset.recipe.absorbed else fit_dataset(spec, dataset)


def _require_log_scale_offset(dataset: Dataset) -> None:
    """Refuse an exposure given without its logarithm, which makes every fitted mean but the largest vanish."""
    offset = dataset.get_pilot_rows().offset
    if offset is not None and len(offset) and offset.max() - offset.min() > _MAX_LOG_OFFSET_RANGE:
        raise LeastwiseError(
            f"The model cannot be estimated with offset({' + '.join(term.label for term in dataset.recipe.offsets)}), "
            f"which has values of {offset.min():g} and {offset.max():g}. An offset is on the scale of the log link: "
            "for an exposure n, write offset(log(n))."
        )


def fit_dataset(spec: ModelSpec, dataset: Dataset) -> FittedModel:
    """Fit a dataset whose recipe is already learned. The searches of `model_selection` have their own entry points."""
    if spec.formula.later_parts:
        return fit_within_model(spec, dataset)
    if dataset.recipe.design.has_smooths:
        return fit_additive(spec, dataset)
    match spec.estimator:
        case MaximumLikelihood() if spec.penalty is not None:
            return fit_penalised(spec, spec.penalty, dataset)
        case MaximumLikelihood() if spec.family.has_additive_errors:
            return fit_least_squares(spec, dataset)
        case MaximumLikelihood():
            return fit_likelihood(spec, dataset)
        case Autoregressive():
            return fit_autoregressive(spec, dataset)
        case Mixed() as options if not spec.family.has_additive_errors:
            return fit_generalised_mixed(spec, options, dataset)
        case Mixed() as options:
            return fit_mixed(spec, options, dataset)
        case Gee() as options:
            return fit_gee(spec, options, dataset)
        case ErrorsInVariables() as options:
            return fit_errors_in_variables(spec, options, dataset)
        case York() as options:
            return fit_york(spec, options, dataset)
        case Quantile(quantile):
            return fit_quantile_regression(spec, quantile, dataset)
        case Robust():
            return fit_mm_regression(spec, dataset)
        case ComponentModel("lda") as options:
            return fit_discriminants(spec, options, dataset)
        case ComponentModel() as options:
            return fit_component_regression(spec, options, dataset)
        case GrowthLaw(law):
            return fit_growth_law(spec, law, transform_to_log_scale(law, dataset))
    raise AssertionError(f"{spec.estimator} is a search, which model_selection runs")
