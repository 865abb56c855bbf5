"""The summary of the training rows with which new data is compared, from one pass."""

from dataclasses import dataclass
from math import nan

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Rows
from leastwise.design.scans import Scan
from leastwise.formatting import count_decimals
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.reference import FeatureReference, TrainingReference
from leastwise.models.prediction import needs_new_weights
from leastwise.models.sample import hash_rows
from leastwise.monitoring.features import MonitoredFeature, list_features
from leastwise.monitoring.scoring import RowScorer, ScoredRows

MAX_BINNED_FEATURES = 1_000
_MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES = 50_000, 2_000_000
_BIN_COUNT, _MAX_LEVEL_BINS = 10, 20
_MIN_BIN_ROWS = 5  # so that no count describes one row


@dataclass(frozen=True, eq=False)
class _TrainingSample:
    imputed_counts: dict[str, int]  # the missing values of the used rows, which `fill` replaces
    level_counts: dict[str, np.ndarray]  # of every used row; the last count is of the levels that were pooled
    numbers: dict[str, list[np.ndarray]]  # of the sampled rows
    scored: list[ScoredRows]


@dataclass(frozen=True, eq=False)
class _Sampler:
    scorer: RowScorer
    features: list[MonitoredFeature]
    fraction: float

    def __call__(self, rows: Rows) -> _TrainingSample:
        block, imputed_columns = rows.block, self.scorer.predictor.recipe.row_filter.imputed_columns
        sampled = rows.take(np.flatnonzero(hash_rows(block.row_numbers) < self.fraction))
        scored = self.scorer.score_rows(sampled) if len(sampled) else None
        sample = _TrainingSample({}, {}, {}, [scored] if scored else [])
        for feature in self.features:
            name, factor = feature.name, feature.factor
            if factor:
                counts = np.roll(np.bincount(factor.lookup_codes(block) + 1, minlength=len(factor.levels) + 1), -1)
                sample.imputed_counts[name] = int(feature.find_missing(block).sum())
                counts[-1] -= sample.imputed_counts[name]  # a missing value has the code of a pooled level
                sample.level_counts[name] = counts
            else:
                sample.imputed_counts[name] = int(feature.find_missing(block).sum()) if name in imputed_columns else 0
                sample.numbers[name] = [sampled.block.get_numbers(name)]
        return sample


def attach_reference(fit: FittedModel) -> FittedModel:
    """Return the fit with its `reference`, unless it has lost its data without one."""
    (reference,) = fit.run_with_summaries(scan_reference(fit))
    return fit if reference is fit.reference else fit.copy_with(reference=reference)


def scan_reference(fit: FittedModel) -> Scan[TrainingReference | None]:
    if fit.reference is not None or fit.dataset is None:
        return fit.reference
    if "reference" not in fit.cache:
        fit.cache["reference"] = yield from _summarise_training_rows(fit, fit.dataset)
    return fit.cache["reference"]


def _summarise_training_rows(fit: FittedModel, dataset: Dataset) -> Scan[TrainingReference]:
    recipe, counts = dataset.recipe, dataset.row_counts
    features = list_features(fit) if len(recipe.design.columns) <= MAX_BINNED_FEATURES else []
    size = min(_MAX_SAMPLE_ROWS, max(_MAX_SAMPLE_VALUES // (len(recipe.design.columns) + 1), 2_000))
    scorer = RowScorer.from_fit(fit, recipe.columns, with_intervals=False)
    sample = yield _Sampler(scorer, features, size / counts.used_count)
    missing_shares = [
        counts.missing_counts.get(name, 0) / (counts.used_count + counts.dropped_count) + count / counts.used_count
        for name, count in sample.imputed_counts.items()
    ]
    references = {
        feature.name: _summarise_levels(tuple(feature.factor.levels), sample.level_counts[feature.name], share)
        if feature.factor
        else _summarise_numbers(np.concatenate(sample.numbers[feature.name]), share)
        for feature, share in zip(features, missing_shares, strict=True)
    }
    if not sample.scored:
        return TrainingReference(references, np.empty(0), nan, False)
    weights = np.concatenate([rows.weights for rows in sample.scored])

    def average_score(name: str) -> float:
        return float(np.average(np.concatenate([rows.scores[name] for rows in sample.scored]), weights=weights))

    expected_loss, is_held_out = _estimate_expected_loss(fit, average_score("loss"))
    mean_inverse_precision = average_score("inverse_precision") if needs_new_weights(fit) else None
    edges = _summarise_numbers(np.concatenate([rows.predicted for rows in sample.scored]), 0.0).edges
    return TrainingReference(references, edges, expected_loss, is_held_out, mean_inverse_precision)


def _summarise_numbers(values: np.ndarray, missing_share: float) -> FeatureReference:
    """Bin at the deciles. An edge lies in the gap between two neighbouring values, so tied values share a bin."""
    values = np.sort(values[~np.isnan(values)])
    count = len(values)
    gaps = np.flatnonzero(np.diff(values) > 1e-9 * np.ptp(values)) + 1 if count else np.zeros(0, np.intp)
    deciles = np.arange(1, _BIN_COUNT) * count / _BIN_COUNT
    candidates = gaps[np.minimum(np.searchsorted(gaps, deciles), len(gaps) - 1)] if len(gaps) else gaps
    starts = [0]
    for start in candidates.tolist():
        if min(start - starts[-1], count - start) >= _MIN_BIN_ROWS:
            starts.append(start)
    edges = np.array([_find_round_number(values[start - 1], values[start]) for start in starts[1:]])
    return FeatureReference(np.diff([*starts, count]), edges, (), missing_share, 0.0)


def _find_round_number(low: float, high: float) -> float:
    """Return a number strictly between two values, rounded so that it discloses neither."""
    return round(float(low + high) / 2, count_decimals((high - low) / 2))


def _summarise_levels(levels: tuple[str, ...], counts: np.ndarray, missing_share: float) -> FeatureReference:
    """Give the most frequent levels a bin each. The share of new levels is Good and Turing's estimate."""
    total = int(counts.sum())
    order = np.argsort(-counts[:-1], kind="stable")[:_MAX_LEVEL_BINS]
    order = order[counts[order] >= _MIN_BIN_ROWS]
    if 0 < total - counts[order].sum() < _MIN_BIN_ROWS:
        order = order[:-1]
    unseen_share = (counts[-1] + (counts[:-1] == 1).sum()) / max(total, 1)
    bin_counts = np.append(counts[order], total - counts[order].sum())
    return FeatureReference(
        bin_counts, np.empty(0), tuple(levels[i] for i in order), missing_share, float(unseen_share)
    )


def _estimate_expected_loss(fit: FittedModel, training_loss: float) -> tuple[float, bool]:
    """Return the loss on new rows, and whether it was measured on held-out rows rather than estimated.

    The estimates are generalised cross-validation for squared errors, and Akaike's penalty for the log loss.
    """
    scores, statistics = fit.held_out_scores, fit.statistics
    if scores.keys() & {"log_loss", "rmse"}:
        return scores["log_loss"] if fit.classes else scores["rmse"] ** 2, True
    is_untransformed = fit.family.has_additive_errors and fit.response_transform.is_identity
    if is_untransformed and (held_out := fit.held_out_error):
        return held_out.variance / held_out.mean_weight, True
    if fit.recipe.random_effects:  # their share of the optimism shows in how far the residuals understate sigma
        has_estimate = is_untransformed and not fit.recipe.weights
        return (2 * statistics["sigma"] ** 2 - training_loss if has_estimate else nan), False
    row_count = statistics["n"]
    coefficient_count = row_count * fit.family.predictor_count - statistics.get("df_resid", nan)
    if not 0 <= coefficient_count < row_count:
        return nan, False
    if fit.classes:
        return training_loss + coefficient_count / row_count, False
    return training_loss / (1 - coefficient_count / row_count) ** 2, False
