"""Predictions, intervals and contributions for new rows, as columns with one value per row."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from leastwise.data.source import MemorySource
from leastwise.effects.contributions import decompose_rows
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.training_scores import choose_classes
from leastwise.models.prediction import predict_intervals, predict_mean, predict_probabilities
from leastwise.monitoring.features import count_feature, list_features


def build_prediction_columns(
    fit: FittedModel, rows: MemorySource, *, intervals: bool, explain: bool, threshold: float | None = None
) -> tuple[dict[str, Any], int]:
    """Return the columns, and the number of rows that have no prediction."""
    means = predict_mean(fit, rows)
    is_missing = np.isnan(means.reshape(len(rows), -1)[:, 0])
    columns: dict[str, Any] = {"prediction": means}
    if fit.classes:
        if fit.family.predictor_count > 1:
            columns = {f"probability[{name}]": column for name, column in zip(fit.classes, means.T, strict=True)}
        codes = choose_classes(predict_probabilities(fit, rows), threshold)
        columns["predicted_class"] = np.where(is_missing, np.array(None), np.array(fit.classes)[codes]).tolist()
    if intervals:
        table = predict_intervals(fit, rows, "confidence" if fit.classes else "prediction", 0.95)
        for name in ("low", "high"):
            columns |= _split_by_class(name, table[name].reshape(len(rows), -1), fit.classes)
        columns["extrapolated"] = table["extrapolated"].reshape(len(rows), -1)[:, 0]
    if explain:
        result = decompose_rows(fit, rows)
        columns |= _split_by_class("baseline", result.baselines, result.events)
        for index, name in enumerate(result.names):
            columns |= _split_by_class(f"contribution_{name}", result.contributions[:, :, index], result.events)
    return columns, int(is_missing.sum())


def count_unfamiliar_values(fit: FittedModel, rows: MemorySource) -> dict[tuple[str, bool], int]:
    """Count the values of each column that make a prediction unreliable, by its name and whether it is a factor.

    They are unseen levels, and numbers outside the training range by more than its width, as after a change of unit.
    """
    source = fit.part.open_new_data(fit, rows)
    assert isinstance(source, MemorySource)
    counts, block = {}, source.get_block()
    for feature in list_features(fit, fit.training_summary.features):
        if feature.name in rows.names and not feature.is_time:
            low, high = feature.limits or (-np.inf, np.inf)
            widened = replace(feature, limits=(2 * low - high, 2 * high - low))
            counts[feature.name, feature.factor is not None] = count_feature(widened, None, block, block).outside_count
    return counts


def _split_by_class(name: str, values: np.ndarray, labels: Sequence[Any]) -> dict[str, np.ndarray]:
    """Name the columns of `values`, shape (n, 1) or (n, labels)."""
    if values.shape[1] == 1:
        return {name: values[:, 0]}
    return {f"{name}[{label}]": column for label, column in zip(labels, values.T, strict=True)}
