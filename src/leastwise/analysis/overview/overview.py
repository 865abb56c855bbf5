"""Collect the figures that open the report of a fit or of an analysis."""

from dataclasses import dataclass, replace

from leastwise.analysis.overview import cautions
from leastwise.analysis.overview.drivers import Drivers, compute_finding_drivers, compute_fit_drivers
from leastwise.analysis.overview.forecast import SeriesForecast, compute_forecast
from leastwise.analysis.overview.groups import GroupEffects, compute_group_effects
from leastwise.analysis.overview.performance import (
    Performance,
    compute_held_out_performance,
    compute_training_performance,
)
from leastwise.analysis.overview.sample import ResponseSample
from leastwise.analysis.result import AnalysisResult
from leastwise.analysis.validation import Validation
from leastwise.data.threads import single_threaded_blas
from leastwise.diagnostics.records import Diagnoses
from leastwise.effects.fit_effects import FitEffects
from leastwise.models.core.fit import FittedModel
from leastwise.notices import Notice


@dataclass(frozen=True, eq=False, kw_only=True)
class Overview:
    fit: FittedModel
    performance: Performance
    drivers: Drivers
    alerts: tuple[Notice, ...] = ()  # reasons not to use the model
    cautions: tuple[Notice, ...] = ()
    groups: GroupEffects | None = None
    forecast: SeriesForecast | None = None
    sample_row_count: int | None = None  # None unless the observed means are those of a sample of the rows


@single_threaded_blas()
def compute_fit_overview(effects: FitEffects, diagnoses: Diagnoses | None) -> Overview:
    fit, sample = effects.fit, ResponseSample.from_fit(effects.fit)
    inflated = diagnoses.by_name["collinearity"].features if diagnoses and "collinearity" in diagnoses.violated else ()
    drivers = compute_fit_drivers(effects, sample, inflated)
    violations = cautions.generate_check_cautions(diagnoses, drivers.names, is_analysis=False) if diagnoses else ()
    overview = _start_overview(fit, sample, None)
    return _complete_overview(overview, sample, drivers, (*cautions.select_fit_notices(fit), *violations), None)


@single_threaded_blas()
def compute_analysis_overview(result: AnalysisResult) -> Overview:
    sample, alerts = ResponseSample.from_fit(result.recommended), tuple(cautions.generate_alerts(result))
    overview = replace(_start_overview(result.recommended, sample, result.validation), alerts=alerts)
    if any(alert.code == "alert_leak" for alert in alerts):
        return overview
    drivers = compute_finding_drivers(result.findings, FitEffects(result.recommended), sample)
    names = set(drivers.names) - {result.order or ""}
    violations = cautions.generate_check_cautions(result.diagnoses, names, is_analysis=True)
    notices = (*cautions.generate_analysis_cautions(result), *violations)
    return _complete_overview(overview, sample, drivers, notices, next(iter(result.groups), None))


def _start_overview(fit: FittedModel, sample: ResponseSample | None, validation: Validation | None) -> Overview:
    performance = compute_held_out_performance(validation) if validation else compute_training_performance(fit, sample)
    sample_row_count = None if sample is None or sample.is_complete else len(sample.y)
    return Overview(fit=fit, performance=performance, drivers=Drivers(), sample_row_count=sample_row_count)


def _complete_overview(
    overview: Overview, sample: ResponseSample | None, drivers: Drivers, notices: tuple[Notice, ...], unit: str | None
) -> Overview:
    notices += tuple(cautions.generate_fit_cautions(overview.fit))
    groups, forecast = (compute_group_effects(sample, unit), compute_forecast(sample)) if sample else (None, None)
    return replace(overview, drivers=drivers, cautions=notices, groups=groups, forecast=forecast)
