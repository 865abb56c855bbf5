"""Mergeable sums of a fit's errors on rows that have a response, on the scale that `predict` uses."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from leastwise.data.block import Block
from leastwise.design.recipe import Recipe, Rows
from leastwise.design.syntax import Name
from leastwise.design.variables import Factor, NumericVariable
from leastwise.errors import LeastwiseError
from leastwise.families.categorical import evaluate_multinomial
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.intervals import RowPredictor
from leastwise.models.core.linear_predictor import LinearPredictor
from leastwise.models.core.prediction_rules import find_parametric_factors
from leastwise.models.core.reference import NO_REFERENCE, TrainingReference
from leastwise.models.core.response_family import require_block_support
from leastwise.models.core.response_transform import ResponseTransform, get_predicted_name
from leastwise.models.core.training_scores import MAX_STREAMED_SCORES, choose_classes, compute_brier_scores
from leastwise.models.prediction import (
    find_weight_column,
    get_interval_predictor,
    get_mean_predictor,
)
from leastwise.solvers.roc import ScoreHistogram
lazy from leastwise.models.absorbed.result import WithinPart

LEVEL = 0.95
_MAX_LOSS = -np.log(np.finfo(float).tiny)  # of a class whose probability underflows


class ScoredRows(NamedTuple):
    """The rows of a block that have both a response and a prediction. Every array has shape (n,)."""

    weights: np.ndarray
    predicted: np.ndarray  # the mean; of three or more classes, the probability of the predicted class
    observed: np.ndarray  # what `predicted` estimates
    scores: dict[str, np.ndarray]  # `loss`, the squared error or the log loss, and others whose means are metrics


@dataclass(frozen=True, eq=False)
class MetricSums:
    row_count: int
    squared_weight_sum: float
    score_sums: dict[str, float]  # weighted sums, with those of `loss` and `squared_loss`
    calibration_sums: np.ndarray  # by bin: rows, weights, and weighted predictions and observations; shape (4, bins)
    centred_moments: np.ndarray  # weighted sums of p², p·y and y² about a fixed origin, for p predicted and y observed
    ranking: ScoreHistogram | None  # of two classes

    @staticmethod
    def from_rows(rows: ScoredRows, reference: TrainingReference, is_binary: bool) -> MetricSums:
        edges, origin = reference.prediction_edges, reference.typical_prediction
        # With so few edges, comparing with each is far faster than a binary search.
        weights, bins = rows.weights, (rows.predicted > edges[:, None]).sum(axis=0, dtype=np.int16).astype(np.intp)
        scores = rows.scores | {"squared_loss": rows.scores["loss"] ** 2}
        columns = (None, weights, weights * rows.predicted, weights * rows.observed)
        p, y = rows.predicted - origin, rows.observed - origin
        ranking = None
        if is_binary:
            with np.errstate(divide="ignore"):
                log_odds = np.log(rows.predicted) - np.log1p(-rows.predicted)
            ranking_weights = None if (weights == 1).all() else weights
            ranking = ScoreHistogram.from_scores(log_odds, rows.observed == 1, ranking_weights, MAX_STREAMED_SCORES)
        return MetricSums(
            len(weights),
            float(np.dot(weights, weights)),
            {name: float(np.dot(weights, values)) for name, values in scores.items()},
            np.stack([np.bincount(bins, column, len(edges) + 1) for column in columns]),
            np.array([np.dot(weights * a, b) for a, b in ((p, p), (p, y), (y, y))]),
            ranking,
        )


@dataclass(frozen=True, eq=False)
class RowScorer:
    """Compares the predictions for some rows with their responses. It holds no data, so reducers may refer to it."""

    predictor: RowPredictor
    linear_predictor: LinearPredictor
    transform: ResponseTransform
    precision_column: str | None
    has_intervals: bool

    @staticmethod
    def from_fit(fit: FittedModel, column_names: Collection[str], with_intervals: bool) -> RowScorer:
        """There are no intervals for classes, for some penalised fits, or without a column that they need."""
        weight_column, intervals = find_weight_column(fit, column_names), None
        if with_intervals and not _has_iterative_variances(fit):
            with suppress(LeastwiseError):
                intervals = get_interval_predictor(fit, "prediction", LEVEL, weight_column)
        if intervals and not all(name in column_names for name in intervals.recipe.columns):
            intervals = None
        return RowScorer(
            intervals or get_mean_predictor(fit, weight_column),
            fit.linear_predictor,
            fit.response_transform,
            fit.precision_column if fit.precision_column in column_names else None,
            intervals is not None,
        )

    def score_rows(self, rows: Rows) -> ScoredRows | None:
        """Omit the rows that have no prediction. Return None if none remains."""
        score = self._score_classes if self.linear_predictor.family.is_categorical else self._score_numbers
        (predicted, observed, scores), weights = score(rows), rows.apply_weights(np.ones(len(rows)))
        if (is_missing := np.isnan(predicted)).all():
            return None
        used = ~is_missing if is_missing.any() else slice(None)
        return ScoredRows(weights[used], predicted[used], observed[used], {k: v[used] for k, v in scores.items()})

    def _score_numbers(self, rows: Rows) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        y, scores = self.transform.invert(rows.y), {}
        if self.has_intervals:
            predicted, low, high = self.predictor.predict_intervals(rows, "prediction", LEVEL).T
            tolerance = 1e-12 * np.abs(y)  # a transform and its inverse may have rounded a response on a limit
            scores["interval_coverage"] = (low <= y + tolerance) & (y - tolerance <= high)
        else:
            predicted = self.predictor.predict_mean(rows)
        if self.precision_column:
            scores["inverse_precision"] = 1 / rows.block.get_numbers(self.precision_column)
        return predicted, y, scores | {"loss": (y - predicted) ** 2, "mae": np.abs(y - predicted)}

    def _score_classes(self, rows: Rows) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        log_odds = self.linear_predictor.family.compute_class_log_odds(self.linear_predictor.predict(rows))
        losses, residuals, probabilities = evaluate_multinomial(log_odds, rows.y)
        is_correct = choose_classes(probabilities, None) == rows.y
        scores = {
            "loss": np.minimum(losses, _MAX_LOSS),
            "brier": compute_brier_scores(residuals),
            "accuracy": is_correct,
        }
        if probabilities.shape[1] == 2:
            return probabilities[:, 1], rows.y, scores
        return probabilities.max(axis=1), is_correct, scores


@dataclass(frozen=True, eq=False)
class BlockScorer:
    """Sums the errors of a block of new rows."""

    scorer: RowScorer
    response_recipe: Recipe
    recipe: Recipe  # the predictor's, with the response
    factors: tuple[Factor, ...]  # those for which an unseen level has no prediction
    reference: TrainingReference
    is_binary: bool

    @staticmethod
    def from_fit(fit: FittedModel, response_recipe: Recipe, column_names: Collection[str]) -> BlockScorer:
        scorer, design = RowScorer.from_fit(fit, column_names, with_intervals=True), fit.recipe.design
        roles = {name: getattr(response_recipe, name) for name in ("response", "weights", "trials")}
        if isinstance(response := response_recipe.response, NumericVariable) and not scorer.transform.is_identity:
            name = get_predicted_name(response)
            if name in response.columns:  # read y itself, since a new value may be outside the transform's domain
                roles["response"], scorer = NumericVariable(Name(name)), replace(scorer, transform=ResponseTransform())
        penalised = {factor.label for term in design.derived_terms for factor in term.factors}
        penalised -= find_parametric_factors(design)
        factors = (*fit.recipe.absorbed, *(factor for factor in design.factors if factor.label not in penalised))
        recipe, reference = replace(scorer.predictor.recipe, **roles), fit.reference or NO_REFERENCE
        return BlockScorer(scorer, response_recipe, recipe, factors, reference, len(fit.classes) == 2)

    def sum_scores(self, complete: Block) -> MetricSums | None:
        """`complete` has the rows that pass the filter of the predictor's recipe."""
        block, _ = self.response_recipe.row_filter.apply(complete)
        for factor in self.factors:
            if not (is_known := factor.lookup_codes(block) >= 0).all():
                block = block.filter_rows(is_known)
        if not len(block):
            return None
        recipe, rows = self.recipe, self.recipe.build_rows(block)
        if recipe.trials and recipe.response:
            require_block_support(self.scorer.linear_predictor.family, recipe.response.label, recipe.trials, rows)
        scored = self.scorer.score_rows(rows)
        return MetricSums.from_rows(scored, self.reference, self.is_binary) if scored else None


def _has_iterative_variances(fit: FittedModel) -> bool:
    """Whether each row's interval would take an iterative solve, as with two large absorbed factors."""
    absorbed = fit.require_part(WithinPart).absorbed if len(fit.recipe.absorbed) > 1 else None
    return absorbed is not None and not absorbed.equations.is_direct
