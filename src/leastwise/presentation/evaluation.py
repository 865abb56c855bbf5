"""The result of `evaluate_model`, as tables, text and JSON."""

from collections.abc import Iterator
from math import isnan, nan
from typing import Any

import numpy as np

from leastwise.data.progress import show_progress
from leastwise.data.tables import Table, make_table
from leastwise.formatting import format_count, format_fixed, format_number, format_percent
from leastwise.models.core.fit import FittedModel, require_fit
from leastwise.monitoring.drift import DriftCause, FeatureDrift
from leastwise.monitoring.evaluation import Alarm, ModelEvaluation, evaluate_fit
from leastwise.presentation.json_values import to_json_records, to_json_value
from leastwise.presentation.notices import format_notices
from leastwise.presentation.page import Bullets, Element, Grid, Heading, KeyValues, Page, Paragraph, Renderable
from leastwise.presentation.summary import build_notes_section

_MAX_LISTED_FEATURES = 20
_SHARES = ("missing_share", "unseen_share", "out_of_range_share")
_METRIC_LABELS = {
    "rmse": "RMSE",
    "expected_rmse": "Expected RMSE",
    "log_loss": "Log loss",
    "expected_log_loss": "Expected log loss",
    "auc": "AUC",
    "brier": "Brier score",
    "accuracy": "Accuracy",
    "mae": "MAE",
    "r2": "R²",
    "interval_coverage": "Coverage of 95% intervals",
    "mean_error": "Observed minus predicted",
    "calibration_slope": "Calibration slope",
}


class Evaluation(Renderable, ModelEvaluation):
    """A model's errors on new data, and the drift of each feature since training."""

    @property
    def drift(self) -> Table:
        """A table of `feature, psi, missing_share, unseen_share, out_of_range_share, drifted`."""
        return make_table(self._build_drift_columns(), self.frame_library)

    @property
    def calibration(self) -> Table:
        """A table of `rows` and their mean `predicted` and `observed` response, by decile of prediction."""
        return make_table(self.calibration_columns, self.frame_library)

    @property
    def notes(self) -> tuple[str, ...]:
        return format_notices(self.notices)

    def to_dict(self) -> dict[str, Any]:
        """The whole result as plain data for JSON, with None for a figure that is not finite."""
        causes = [list(map(str, drift.causes)) for drift in self.feature_drifts]
        records = to_json_records(self._build_drift_columns())
        return {
            "passed": self.passed,
            "rows": self.row_count,
            "alarms": list(map(str, self.alarms)),
            "metrics": {name: to_json_value(value) for name, value in self.metrics.items()},
            "drift": [record | {"causes": names} for record, names in zip(records, causes, strict=True)],
            "calibration": to_json_records(self.calibration_columns),
            "notes": list(self.notes),
        }

    def build_page(self) -> Page:
        drifts = sorted(self.feature_drifts, key=lambda drift: (not drift.causes, -np.nan_to_num(drift.psi)))
        listed = drifts[:_MAX_LISTED_FEATURES]
        findings = [*map(self._describe_alarm, self.alarms), *(_describe_drift(d) for d in listed if d.causes)]
        verdict = "Nothing has changed enough to act on." if self.passed else "Check the data, or fit the model again."
        if self.passed and not self.metrics:
            verdict = "No feature has changed enough to act on. The errors could not be measured."
        elements: list[Element] = [
            Heading(f"Evaluation on {format_count(self.row_count, 'new row')}"),
            Paragraph(verdict),
            Bullets(findings),
            *self._build_metric_section(),
            Grid(["Feature", "PSI", "Missing", "Unseen", "Out of range", "Drifted"], list(map(_format_row, listed))),
        ]
        if len(drifts) > len(listed):
            elements.append(Paragraph(f"The table omits {format_count(len(drifts) - len(listed), 'feature')}."))
        return Page([*elements, *build_notes_section(self.notices)])

    def _build_drift_columns(self) -> dict[str, Any]:
        drifts = self.feature_drifts
        figures = {name: np.array([getattr(drift, name) for drift in drifts], float) for name in ("psi", *_SHARES)}
        is_drifted = np.array([bool(drift.causes) for drift in drifts], bool)
        return {"feature": [drift.feature for drift in drifts], **figures, "drifted": is_drifted}

    def _build_metric_section(self) -> Iterator[Element]:
        labels = {name: label for name, label in _METRIC_LABELS.items() if not isnan(self.metrics.get(name, nan))}
        if labels:
            yield KeyValues([(label, format_number(self.metrics[name])) for name, label in labels.items()])
        if labels.keys() & {"expected_rmse", "expected_log_loss"}:
            origin = "measured on held-out" if self.is_expectation_held_out else "estimated from the"
            yield Paragraph(f"The expected error was {origin} training rows.")

    def _describe_alarm(self, alarm: Alarm) -> str:
        metrics = self.metrics
        match alarm:
            case Alarm.ERROR:
                name, label = ("rmse", "RMSE") if "rmse" in metrics else ("log_loss", "log loss")
                actual, expected = format_number(metrics[name], 3), format_number(metrics[f"expected_{name}"], 3)
                return f"The {label} is {actual}, where {expected} was expected."
            case Alarm.COVERAGE:
                return (
                    f"The 95% prediction intervals cover {format_percent(metrics['interval_coverage'], 2)} of the rows."
                )
            case Alarm.CALIBRATION:
                direction = "low" if metrics["mean_error"] > 0 else "high"
                return f"Predictions are too {direction} by {format_number(abs(metrics['mean_error']), 3)} on average."


def _describe_drift(drift: FeatureDrift) -> str:
    clauses = {
        DriftCause.DISTRIBUTION: f"has another distribution than in training (PSI {format_fixed(drift.psi)})",
        DriftCause.MISSING: f"is missing in {format_percent(drift.missing_share, 2)} of the rows",
        DriftCause.UNSEEN: f"has a new level in {format_percent(drift.unseen_share, 2)} of the rows",
        DriftCause.OUT_OF_RANGE: f"is out of range in {format_percent(drift.out_of_range_share, 2)} of the rows",
    }
    return f"{drift.feature} {', and '.join(clauses[cause] for cause in drift.causes)}."


def _format_row(drift: FeatureDrift) -> list[str]:
    shares = (f"{getattr(drift, name):.1%}" for name in _SHARES)
    return [drift.feature, format_fixed(drift.psi, 3), *shares, "yes" if drift.causes else "no"]


@show_progress("Evaluating")
def evaluate_model(fit: FittedModel, new: Any, y: Any = None) -> Evaluation:
    """Compare new data with a model's training data: its errors, if it has the response, and each feature's drift.

    The result has `.metrics`, `.calibration`, `.drift` and `.passed`. Errors are on y's own scale, as `predict` is.
    A change is flagged only if it is both large and beyond chance.

    Args:
        fit: Any fit, also a loaded one.
        new: A table, a dict of columns or a file's path, which is read in one pass; or X.
        y: The response, where `new` has no column for it.
    """
    require_fit(fit, "evaluate_model")
    return Evaluation(**vars(evaluate_fit(fit, new, y)))
