"""A mixed model's predictions on a block of rows: with the group's effect, or the population's for an unseen group."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.design.recipe import Rows
from leastwise.inference.estimate import compute_wald_limits
from leastwise.models.core.linear_predictor import LinearPredictor
from leastwise.models.core.residual_variance import ResidualVarianceModel
from leastwise.models.core.response_transform import ResponseTransform
from leastwise.models.mixed.structure import GroupingFactor
from leastwise.solvers.mixed.cross_products import Grouping
from leastwise.solvers.mixed.equations import MixedModelEquations
from leastwise.solvers.mixed.prediction import (
    compute_error_variance,
    compute_prediction_se,
    compute_unseen_variance,
    predict_random_part,
)

_MAX_DENSE_CELLS = 1 << 23


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedLinearPredictor(LinearPredictor):
    """The fixed part plus each row's group effects."""

    factors: tuple[GroupingFactor, ...]
    effects: tuple[np.ndarray, ...]
    equations: MixedModelEquations
    is_corrected: bool  # whether standard errors have the Kackar-Harville correction
    population: bool = False  # treat every group as unseen

    def compute_fitted(self, rows: Rows) -> np.ndarray:
        return super().compute_fitted(rows) + predict_random_part(self.effects, self._build_groupings(rows))

    def compute_group_effects(self, rows: Rows) -> np.ndarray:
        pairs = zip(self.effects, self._build_groupings(rows), strict=True)
        return np.column_stack([predict_random_part([effects], [grouping]) for effects, grouping in pairs])

    def compute_leverage(self, rows: Rows) -> np.ndarray:
        return np.clip(self._map_dense_chunks(rows, partial(compute_error_variance, self.equations.point)), 0, 1)

    def compute_variance(self, rows: Rows, new_outcome: bool = False) -> tuple[np.ndarray, np.ndarray]:
        point, perturbed = self.equations.point, self.equations.perturbed_points
        compute_se = partial(
            compute_prediction_se, point, perturbed, new_outcome=new_outcome, corrected=self.is_corrected
        )
        standard_error, df = self._map_dense_chunks(rows, lambda x, groups: np.array(compute_se(x, groups)))
        return standard_error**2, df

    def compute_outcome_variance(self, rows: Rows) -> np.ndarray:
        """Return the variance of a new outcome about its prediction, given the fixed coefficients, shape (n,)."""
        point = self.equations.point

        def compute_relative_variance(x: np.ndarray, groups: list[Grouping]) -> np.ndarray:
            error_variance = compute_error_variance(point, x, groups, with_fixed=False)
            return 1 + error_variance + compute_unseen_variance(point, groups)

        return point.residual_variance * self._map_dense_chunks(rows, compute_relative_variance)

    def _build_groupings(self, rows: Rows) -> list[Grouping]:
        return [factor.build_grouping(rows.block, unseen=self.population) for factor in self.factors]

    def _map_dense_chunks(self, rows: Rows, function: Callable[[np.ndarray, list[Grouping]], np.ndarray]) -> np.ndarray:
        """Apply `function` to the whitened design, which is dense, in chunks of at most `_MAX_DENSE_CELLS`."""
        z, groups = self.estimate.basis.transform_rows(rows.x), self._build_groupings(rows)
        whitening = self.equations.whitening
        chunk_size = _MAX_DENSE_CELLS // len(whitening)
        results = []
        for start in range(0, len(rows), chunk_size):
            chunk = slice(start, start + chunk_size)
            results.append(function(z[chunk].dot(whitening), [group.select_rows(chunk) for group in groups]))
        return np.hstack(results)


@dataclass(frozen=True, eq=False)
class GroupedPredictor:
    """Predictions on the original scale of y. After a log, the variance of the group effects raises the mean."""

    predictor: MixedLinearPredictor
    transform: ResponseTransform
    variance_model: ResidualVarianceModel

    def predict_mean(self, rows: Rows) -> np.ndarray:
        return self.transform.compute_mean(
            self.predictor.predict(rows), self._compute_outcome_variance(rows), self.variance_model.smearing
        )

    def predict_intervals(self, rows: Rows, kind: str, level: float) -> np.ndarray:
        """Return the estimate, low and high, shape (n, 3)."""
        eta = self.predictor.predict(rows)
        outcome_variance = self._compute_outcome_variance(rows)
        smearing = self.variance_model.smearing
        variance, df = self.predictor.compute_variance(rows, new_outcome=kind == "prediction")
        if kind == "prediction":
            bounds = [self.transform.invert(limit) for limit in compute_wald_limits(eta, np.sqrt(variance), df, level)]
        else:
            # The mean after a log also depends on the estimated residual and group variances, each with its df.
            within = self.transform.rate * self.variance_model.variance
            between = self.transform.rate * (outcome_variance - self.variance_model.variance)
            variance = variance + (within**2 / self.variance_model.df + between**2 / self.predictor.estimate.df) / 2
            limits = compute_wald_limits(eta, np.sqrt(variance), df, level)
            bounds = [self.transform.compute_mean(limit, outcome_variance, smearing) for limit in limits]
        return np.column_stack([self.transform.compute_mean(eta, outcome_variance, smearing), *bounds])

    def _compute_outcome_variance(self, rows: Rows) -> np.ndarray | float:
        return 0.0 if self.transform.is_identity else self.predictor.compute_outcome_variance(rows)
