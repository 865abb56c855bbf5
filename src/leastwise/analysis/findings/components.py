"""The test of one feature, as a weighted Bonferroni combination of tests for a line, curves and an interaction."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import isnan, nan

import numpy as np

from leastwise.analysis.findings.adjustment import AdjustmentModel, Moderator
from leastwise.analysis.findings.groups import Grouping
from leastwise.analysis.findings.projection import (
    ReducedProjection,
    orthonormalise_columns,
    remove_span,
    standardise_columns,
)
from leastwise.analysis.findings.robust_tests import PartialModel
from leastwise.analysis.findings.variables import FeatureBasis

INTERACTING_WIDTH = 4  # the leading dummies of a factor that enter its interactions

_MAIN_WEIGHT = 0.6
_CURVE_WEIGHTS = frozendict({2: 0.1, 5: 0.08, 10: 0.04})  # by the number of basis columns
_INTERACTION_WEIGHT = 0.18
_SEASON_WEIGHT = 0.3
_MIN_FLEXIBLE_DF = 8
_MIN_INDEX_DF = 40
_MIN_BLOCK_COUNT = 12
_MAX_UNIQUE_SHARE = 0.1  # of the variance of a multicollinear feature: a variance inflation factor of 10


@dataclass(frozen=True)
class ComponentTest:
    p_value: float
    weight: float
    curve_width: int = 1
    moderator: Moderator | None = None
    is_seasonal: bool = False


@dataclass(frozen=True, eq=False)
class FeatureTest:
    model: AdjustmentModel
    basis: FeatureBasis
    omitted: tuple[str, ...] = ()  # the other features that the test does not adjust for

    @property
    def removed(self) -> tuple[str, ...]:
        return self.basis.name, *self.omitted

    @cached_property
    def _projection(self) -> ReducedProjection:
        return self.model.remove_features(self.removed)

    @cached_property
    def _main_columns(self) -> np.ndarray:
        return self.model.transform(self.basis.columns[:, : self.basis.main_width])

    @cached_property
    def _index_directions(self) -> np.ndarray:
        """Curves in the predictions of the target and of the feature, which absorb a non-linear link in either."""
        model = self.model
        if not model.is_flexible or model.residual_df < _MIN_INDEX_DF or len(model.bases) < len(self.removed) + 2:
            return np.empty((len(model.x), 0))
        coef = self._projection.solve(np.hstack([model.y[:, :3], self._main_columns[:, :1]]))
        indices = standardise_columns(model.x @ coef).clip(-4, 4)
        curves = model.transform(np.hstack([indices**2, indices**3, np.tanh(2 * indices)]))
        return orthonormalise_columns(self._projection.residualise(curves))

    @cached_property
    def partial_model(self) -> PartialModel:
        model, layout, leverages = self.model, self.model.layout, self._projection.leverages
        clusters = layout.clusters or _build_time_blocks(model)
        # Fixed effects within clusters do not bias the clusters' scores.
        crossed = sum(g.count for g in layout.groupings if not (clusters and g.is_nested_in(clusters)))
        return PartialModel(
            model.residuals + self._projection.compute_unique_part(model.y),
            leverages,
            layout.free_row_count - leverages.sum(),
            clusters,
            model.variance_inflation * len(leverages) / max(len(leverages) - crossed, 1),
        ).adjust_for(self._index_directions)

    def residualise(self, columns: np.ndarray) -> np.ndarray:
        """Partial the other features out of transformed `columns`."""
        return remove_span(self._projection.residualise(columns), self._index_directions)

    def _build_directions(self, columns: np.ndarray) -> np.ndarray:
        """Residualise functions of the feature, so that its imputed values carry no weight."""
        residuals, is_missing = self.residualise(columns), self.basis.variable.is_missing
        if not is_missing.any():
            return residuals
        return self.residualise(self.model.layout.absorb(residuals * ~is_missing[:, None]))

    @cached_property
    def main_directions(self) -> np.ndarray:
        if self.model.is_flexible:
            return self._build_directions(self._main_columns)
        return self._projection.compute_unique_part(self._main_columns)

    @property
    def is_collinear(self) -> bool:
        return bool(np.sum(self.main_directions**2) <= _MAX_UNIQUE_SHARE * np.sum(self._main_columns**2) + 1e-6)

    @cached_property
    def components(self) -> list[ComponentTest]:
        """The tests that are possible, the main effect first; empty if the feature is aliased."""
        main = ComponentTest(self.partial_model.compute_p_value(self.main_directions), _MAIN_WEIGHT)
        if isnan(main.p_value):
            return []
        if not self.model.is_flexible or self.partial_model.residual_df < _MIN_FLEXIBLE_DF:
            return [main]
        line = orthonormalise_columns(self.main_directions)
        partial = self.partial_model.adjust_for(line)
        others = [*self._compute_curve_tests(partial, line), *self._compute_interaction_tests(partial, line)]
        if self.basis.variable is self.model.layout.time and self.model.seasons is not None:
            harmonics = remove_span(self.residualise(self.model.transform(self.model.seasons)), line)
            searched_count = len(harmonics) * harmonics.shape[1]  # a bound on the frequencies that were compared
            # Blocks of rows are too few to test many sinusoids, and autocorrelation matters only at their frequencies.
            p_value = replace(partial, clusters=self.model.layout.clusters).compute_p_value(harmonics) * searched_count
            others.append(ComponentTest(p_value, _SEASON_WEIGHT, is_seasonal=True))
        return [main, *(test for test in others if not isnan(test.p_value))]

    @property
    def p_value(self) -> float:
        total = sum(test.weight for test in self.components)
        return min((min(test.p_value * total / test.weight, 1.0) for test in self.components), default=nan)

    def _compute_curve_tests(self, partial: PartialModel, line: np.ndarray) -> list[ComponentTest]:
        basis = self.basis
        max_width = int(min(basis.width - basis.has_tail, max(_CURVE_WEIGHTS), partial.residual_df / 3))
        if basis.variable.levels or max_width < 2:
            return []
        curves = remove_span(self._build_directions(self.model.transform(basis.columns[:, 1:max_width])), line)
        weights = {min(width, max_width): weight for width, weight in reversed(_CURVE_WEIGHTS.items())}
        return [ComponentTest(partial.compute_p_value(curves[:, : w - 1]), weight, w) for w, weight in weights.items()]

    def _compute_interaction_tests(self, partial: PartialModel, line: np.ndarray) -> list[ComponentTest]:
        """Test the strongest product of a moderator and the feature's residuals.

        The residuals, unlike the feature, are uncorrelated with any interaction of the other features.
        """
        moderators, columns = self.model.moderators, self.model.moderator_columns
        is_other = np.array([moderator.basis.name not in self.removed for moderator in moderators])
        if not is_other.any():
            return []
        own = standardise_columns(self.main_directions[:, :INTERACTING_WIDTH])
        norms = (columns**2).T @ own**2 + 1e-9
        scores = [np.sum((columns.T @ (own * y[:, None])) ** 2 / norms, axis=1) for y in partial.residuals.T]
        best = int(np.argmax(np.where(is_other, np.max(scores, axis=0), -1)))
        products = remove_span(self.residualise(self.model.layout.absorb(own * columns[:, [best]])), line)
        p_value = partial.compute_p_value(products) * int(is_other.sum())
        return [ComponentTest(p_value, _INTERACTION_WEIGHT, moderator=moderators[best])]


def _build_time_blocks(model: AdjustmentModel) -> Grouping | None:
    """Return runs of consecutive rows, as clusters for the autocorrelation that the filter misses."""
    row_count = len(model.x)
    count = int(row_count / max(10, row_count**0.5 / 2))
    if model.serial_filter is None or count < _MIN_BLOCK_COUNT:
        return None
    return Grouping("", np.arange(row_count) * count // row_count)
