"""The notices that should change what the reader of a report does. Everything else belongs in its details."""

from collections.abc import Collection, Iterator

from leastwise.analysis.result import AnalysisResult
from leastwise.diagnostics.records import Diagnoses
from leastwise.models.core.fit import FittedModel
from leastwise.notices import Notice

_MIN_ROWS = 50
_MIN_DROPPED_FRACTION = 0.05
_MIN_R_SQUARED = 0.3  # on held-out rows, for predictions of single cases
_MAX_NAIVE_ERROR_RATIO = 1.05  # of the model's forecast error to that of the latest value
_MIN_MISSED_SHARE = 0.1  # of the residual variance, for curves or interactions that the model lacks
_USELESS_ERROR_RATIO = 0.9  # of the model's held-out error to a constant's, if the difference is not significant
_DATA_NOTICE_CODES = ("duplicate_rows_dropped", "sentinel_value")
_UNPARSED_NUMBER_CODES = ("column_mixed_types", "column_numeric_text", "column_formatted_text")

# The notices of a fit that make its stated effects or intervals unreliable.
_FIT_NOTICE_CODES = frozenset(
    {
        "dominant_weights",
        "excess_scatter",
        "few_clusters",
        "understated_clustered_errors",
        "understated_robust_errors",
        "instruments_disagree",
        "large_x_errors",
        "mixed_counts_overdispersed",
        "mixed_trials_overdispersed",
        "overstated_measurement_error",
        "penalised_underfit",
        "quantile_few_tail_rows",
        "rare_class",
        "robust_exact_fit",
        "smooth_separates",
        "uncorrected_gee_sandwich",
        "weak_instruments",
        "weak_signal",
    }
)
# The limitations of an analysis that call for action, and the caution that states it.
_LIMITATION_CAUTIONS = frozendict(
    findings_joint_effect="findings_joint_effect",
    findings_complete_cases="findings_complete_cases",
    findings_sorted_rows="findings_sorted_rows",
    findings_row_order="findings_row_order",
    findings_too_few_rows="caution_untested",
    limitation_rare_class="caution_rare_class",
    limitation_undercoverage="caution_undercoverage",
    limitation_unstable_rmse="caution_large_errors",
    limitation_forest_better="caution_forest_better",
)


def generate_alerts(result: AnalysisResult) -> Iterator[Notice]:
    """Yield the reasons not to use the model at all: a leak, or no skill on held-out rows."""
    validation, target = result.validation, result.target
    if leaks := [decision for decision in result.decisions if decision.action == "flagged"]:
        others = leaks[0].reason.parameters.get("other_columns")  # the other parts of a total
        columns = (*(leak.column for leak in leaks), *(others if isinstance(others, tuple) else ()))
        yield Notice("alert_leak", {"columns": columns, "target": target})
    elif (
        validation is not None
        and not validation.beats_constant
        and validation.recommended.error.value > _USELESS_ERROR_RATIO * validation.constant.error.value
    ):
        horizon = {"horizon": validation.naive.horizon} if validation.naive else {}
        yield Notice("alert_no_forecast_skill" if horizon else "alert_no_skill", {"target": target, **horizon})


def generate_analysis_cautions(result: AnalysisResult) -> Iterator[Notice]:
    yield from (notice for notice in result.recommended.notices if notice.code in _DATA_NOTICE_CODES)
    if columns := tuple(item.column for item in result.decisions if item.reason.code in _UNPARSED_NUMBER_CODES):
        yield Notice("caution_unparsed_numbers", {"columns": columns})
    for limitation in result.generate_limitations():
        # With few rows, the RMSE is imprecise whether or not some errors are large.
        is_expected = limitation.code == "limitation_unstable_rmse" and result.recommended.statistics["n"] < _MIN_ROWS
        if (code := _LIMITATION_CAUTIONS.get(limitation.code)) and not is_expected:
            yield Notice(code, limitation.parameters)
    if (validation := result.validation) and validation.naive:
        if validation.mean_absolute_errors[0] > validation.naive.absolute_error * _MAX_NAIVE_ERROR_RATIO:
            yield Notice("caution_naive_better")
    elif validation and validation.beats_constant and not result.recommended.classes:
        error_ratio = validation.recommended.error.value / validation.constant.error.value
        yield from [Notice("caution_weak_model")] * (1 - error_ratio**2 < _MIN_R_SQUARED)


def generate_fit_cautions(fit: FittedModel) -> Iterator[Notice]:
    row_count, dropped_count = int(fit.statistics["n"]), fit.statistics.get("n_dropped", 0)
    if (fraction := dropped_count / (dropped_count + row_count)) >= _MIN_DROPPED_FRACTION:
        yield Notice("caution_dropped_rows", {"fraction": fraction})
    if row_count < _MIN_ROWS:
        yield Notice("caution_few_rows", {"row_count": row_count})


def select_fit_notices(fit: FittedModel) -> list[Notice]:
    return [notice for notice in fit.notices if notice.code in _FIT_NOTICE_CODES]


def generate_check_cautions(diagnoses: Diagnoses, drivers: Collection[str], is_analysis: bool) -> Iterator[Notice]:
    """Yield the violations that affect the `drivers`. `analyze` has already applied the remedies for the others."""
    for name in diagnoses.violated if drivers else ():
        diagnosis = diagnoses.by_name[name]
        features = tuple(feature for feature in diagnosis.features if feature in drivers)
        match name:
            case "linearity" if not is_analysis:
                yield Notice("caution_linearity", {"features": diagnosis.features})
            case "linearity" if features and diagnosis.effect >= _MIN_MISSED_SHARE:
                yield Notice("caution_missed_pattern", {"features": features})
            case "independence" | "equal_variance" | "fixed_features" if not is_analysis:
                yield Notice(f"caution_{name}")
            case "overdispersion" | "excess_zeros" | "distribution" if not is_analysis:
                yield Notice("caution_distribution")
            case "collinearity" if features:
                partners = getattr(diagnosis, "partners", {}).get(features[0], ())
                yield Notice("caution_collinearity", {"feature": features[0], "partners": partners})
            case "influence" if features:
                yield Notice("caution_influence", {"features": features})
