"""The unpenalised model that adjusts each test for the other features.

It has a curve for every number, and the further terms that predict either the target or a feature (double selection).
A confounder biases a test only through the product of what the model misses in those two.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import special

from leastwise.analysis.findings.layout import DataLayout
from leastwise.analysis.findings.missing import impute_bases
from leastwise.analysis.findings.projection import Projection, ReducedProjection, standardise_columns
from leastwise.analysis.findings.serial import SerialFilter, estimate_filter, find_seasons, fit_autoregression
from leastwise.analysis.findings.variables import FeatureBasis

MAX_FLEXIBLE_FEATURES = 100  # with more, the tests are of lines and levels only
MIN_RESIDUAL_DF = 3

_MIN_RESIDUAL_SHARE = 0.2  # of the rows, as degrees of freedom
_MAX_CURVE_WIDTH = 4
_TREND_WIDTH = 6
_MAX_BASE_COLUMNS = 160
_MAX_SELECTED_COLUMNS = 80
_MAX_MODERATORS = 30
_MAX_MODERATOR_DUMMIES = 4
_MAX_CANDIDATE_CELLS = 12_000_000
_MAX_P_VALUES = (0.003, 0.0005)  # of a term for the target, and for a feature
_DF_PER_CHANCE_TERM = 600
_MAX_BIAS = 0.5
_MIN_INDICATED_FRACTION = 0.1  # of missing values, for a feature to get an indicator of them


@dataclass(frozen=True, eq=False)
class Moderator:
    """A line or a dummy that can enter an interaction."""

    basis: FeatureBasis
    index: int

    @property
    def values(self) -> np.ndarray:
        return self.basis.columns[:, self.index]


@dataclass(frozen=True, eq=False)
class AdjustmentModel:
    layout: DataLayout
    bases: Sequence[FeatureBasis]
    x: np.ndarray  # before `transform`, shape (n, q)
    column_features: Sequence[tuple[str, ...]]  # the features that each column reads
    curve_width: int
    serial_filter: SerialFilter | None = None
    seasons: np.ndarray | None = None  # the columns of `x` that are sinusoids of the time

    @staticmethod
    def from_layout(layout: DataLayout, max_curve_width: int = _MAX_CURVE_WIDTH) -> AdjustmentModel:
        """Return the additive model, with curves as flexible as the row count allows."""
        bases = impute_bases([FeatureBasis.from_variable(v) for v in layout.variables if len(v.distinct) > 1])
        required = [basis for basis in bases if basis.name not in layout.optional]
        limit = min(layout.free_row_count / 6, _MAX_BASE_COLUMNS)
        widths = range(min(round(layout.row_count ** (1 / 3)), max_curve_width), 1, -1)
        width = next((w for w in widths if sum(len(basis.list_indices(w)) for basis in required) <= limit), 1)
        blocks, column_features = [np.ones((layout.row_count, 1))], list[tuple[str, ...]]([()])
        for basis in required:
            # Each period of a short panel has its own effect.
            is_saturated = basis.variable is layout.time and basis.width < 8 and layout.row_count > 5 * basis.width
            is_trend = basis.variable is layout.time and width == _MAX_CURVE_WIDTH
            own_width = basis.width if is_saturated else _TREND_WIDTH if is_trend else width
            blocks.append(basis.columns[:, basis.list_indices(own_width)])
            column_features += [(basis.name,)] * blocks[-1].shape[1]
            if basis.variable.is_missing.mean() >= _MIN_INDICATED_FRACTION and width > 1:
                blocks.append(standardise_columns(basis.variable.is_missing[:, None]))
                column_features.append(())
        return AdjustmentModel(layout, bases, np.hstack(blocks), column_features, width)

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Remove the fixed effects and the autocorrelation from columns of shape (n, m)."""
        absorbed = self.layout.absorb(values)
        return absorbed if self.serial_filter is None else self.serial_filter.apply(absorbed)

    @cached_property
    def projection(self) -> Projection:
        return Projection(self.transform(self.x))

    @cached_property
    def y(self) -> np.ndarray:
        return self.transform(self.layout.response.values)

    @cached_property
    def residuals(self) -> np.ndarray:
        return self.projection.residualise(self.y)

    @cached_property
    def residual_df(self) -> float:
        return self.layout.free_row_count - float(self.projection.leverages.sum())

    @cached_property
    def variance_inflation(self) -> float:
        """The factor by which a clustered sandwich understates variances, since the model fits part of each mean."""
        if (clusters := self.layout.clusters) is None or self.layout.groupings:
            return 1.0
        leverages = np.sum(clusters.compute_sums(self.projection.orthonormal) ** 2, axis=1) / clusters.sizes
        return 1 / max(1 - float(leverages.mean()), 0.1)

    @property
    def has_enough_rows(self) -> bool:
        return self.residual_df + 0.01 >= max(MIN_RESIDUAL_DF, _MIN_RESIDUAL_SHARE * self.layout.free_row_count)

    @property
    def is_flexible(self) -> bool:
        return len(self.bases) <= MAX_FLEXIBLE_FEATURES

    def remove_features(self, names: Collection[str]) -> ReducedProjection:
        is_read = [any(name in names for name in features) for features in self.column_features]
        return self.projection.remove_columns(np.flatnonzero(is_read).tolist())

    @cached_property
    def moderators(self) -> list[Moderator]:
        """The lines and dummies; if there are too many, those most correlated with the target."""
        moderators = [Moderator(b, i) for b in self.bases for i in range(min(b.main_width, _MAX_MODERATOR_DUMMIES))]
        moderators.sort(key=lambda m: -np.abs(m.values @ self.layout.response.values).max())
        return moderators[:_MAX_MODERATORS]

    @cached_property
    def moderator_columns(self) -> np.ndarray:
        return np.column_stack([moderator.values for moderator in self.moderators])

    def add_columns(self, columns: np.ndarray, features: Sequence[tuple[str, ...]]) -> AdjustmentModel:
        if not features:
            return self
        return replace(self, x=np.hstack([self.x, columns]), column_features=[*self.column_features, *features])

    def compute_time_effects(self) -> np.ndarray:
        """Return the trend and seasons of the target net of the other features, shape (n, r).

        They are fitted without the filter, which would leave most of a trend to the errors.
        """
        assert self.layout.time is not None
        is_time = np.array([features == (self.layout.time.name,) for features in self.column_features])
        others = self.x[:, ~is_time] @ self.projection.solve(self.y)[~is_time]
        columns = self.layout.absorb(self.x[:, is_time] - self.x[:, is_time].mean(axis=0))
        return columns @ Projection(columns).solve(self.layout.response.values - others)

    def compute_feature_residuals(self) -> tuple[list[str], np.ndarray]:
        """Return the tested features, and the residuals of each one's first column given the other features."""
        tested = [basis for basis in self.bases if basis.variable.is_tested and self.is_flexible]
        columns = self.transform(np.column_stack([self.x[:, 0], *(basis.columns[:, 0] for basis in tested)]))[:, 1:]
        for basis, column in zip(tested, columns.T, strict=True):
            column[:] = self.remove_features({basis.name}).compute_unique_part(column)
        return [basis.name for basis in tested], columns


def fit_simple_model(layout: DataLayout, excluded: str | None = None) -> AdjustmentModel:
    """Fit curves of few columns, without the variable or grouping `excluded`."""
    variables = tuple(variable for variable in layout.modelled_variables if variable.name != excluded)
    groupings = tuple(grouping for grouping in layout.groupings if grouping.name != excluded)
    return AdjustmentModel.from_layout(DataLayout(variables, layout.response, groupings), max_curve_width=3)


def fit_full_model(layout: DataLayout) -> AdjustmentModel:
    model = AdjustmentModel.from_layout(layout)
    if not (model.bases and model.has_enough_rows and np.sum(model.residuals**2) > 1e-9):
        return model
    return _add_selected_terms(_add_serial_structure(model))


def _add_serial_structure(model: AdjustmentModel) -> AdjustmentModel:
    """Add the seasons of the target and of the features, and the filter for the remaining autocorrelation."""
    time, positions = model.layout.time, model.layout.positions
    if positions is None:
        return model

    def add_filter(model: AdjustmentModel) -> AdjustmentModel:
        y = model.y[:, np.abs(np.vecdot(model.residuals[1:].T, model.residuals[:-1].T)).argmax()]
        return replace(model, serial_filter=estimate_filter(model.projection.x, y, positions))

    filtered = add_filter(model)
    if time is not None:
        names, residuals = filtered.compute_feature_residuals()
        # A feature with few values, such as the month, may be the season itself.
        continuous = {b.name for b in model.bases if b.variable is not time and len(b.variable.distinct) > 31}
        series = np.hstack([filtered.residuals, residuals[:, [name in continuous for name in names]]])
        harmonics = find_seasons(time.values, series, int(model.residual_df // 8))
        if harmonics.size:
            seasonal = model.add_columns(harmonics, [(time.name,)] * harmonics.shape[1])
            filtered = add_filter(replace(seasonal, seasons=harmonics))
    assert filtered.serial_filter is not None
    lag_coef = fit_autoregression(filtered.residuals[:, :1], positions)
    if lag_coef and filtered.serial_filter.lag_coef:  # the two autoregressions apply in turn
        first, second = (np.append(-1, coef) for coef in (lag_coef, filtered.serial_filter.lag_coef))
        lag_coef = tuple((-np.convolve(first, second)[1:]).tolist())
    return replace(filtered, serial_filter=replace(filtered.serial_filter, lag_coef=lag_coef)) if lag_coef else filtered


def _add_selected_terms(model: AdjustmentModel) -> AdjustmentModel:
    """Add the rougher curves and the interactions that predict the residuals of the target or of a feature.

    They enter one at a time, since the candidates are correlated, and each reduces the power.
    """
    columns, column_features = _build_candidates(model)
    if not column_features:
        return model
    candidates = model.transform(columns)
    names, feature_residuals = model.compute_feature_residuals()
    residuals, class_count = np.hstack([model.residuals, feature_residuals]), model.y.shape[1]
    # For a target, `products` are those with its residuals, and `totals` its sum of squares. For a feature, they are
    # its coefficient in each candidate, and that coefficient's variance factor. The sweep operator updates both.
    totals = np.sum(residuals**2, axis=0) + 1e-6
    products = candidates.T @ residuals
    products[:, class_count:] /= totals[class_count:]
    totals[class_count:] **= -1
    is_feature = np.arange(len(totals)) >= class_count
    is_other = np.array([[name not in features for name in names] for features in column_features], bool)
    candidates = model.projection.residualise(candidates)
    norms, selected, factors = np.sum(candidates**2, axis=0), list[int](), np.empty((0, len(column_features)))
    floors = 1e-9 * totals  # of an exact fit, after which only rounding error is left to explain
    while len(selected) < min(model.residual_df / 4, _MAX_SELECTED_COLUMNS) and (totals > floors)[:class_count].any():
        explained, df = products**2 / totals, model.residual_df - len(selected)
        t = np.sqrt(df * explained / (norms.clip(0)[:, None] + 1e-6 * len(columns) + explained * is_feature))
        priorities = _compute_priorities(
            t[:, :class_count].max(axis=1), (t[:, class_count:] * is_other).max(axis=1, initial=0), df, len(names)
        )
        priorities[selected] = 0
        if not priorities[best := int(priorities.argmax())]:
            break
        root = np.sqrt(max(norms[best], 0) + 1e-6 * len(columns))
        factor, step = (candidates[:, best] @ candidates - factors[:, best] @ factors) / root, products[best] / root
        products, norms = products - np.outer(factor, step), norms - factor**2
        totals = np.maximum(totals + np.where(is_feature, step**2, -(step**2)), floors)
        selected, factors = [*selected, best], np.vstack([factors, factor])
    return model.add_columns(columns[:, selected], [column_features[index] for index in selected])


def _compute_priorities(
    target_t: np.ndarray, feature_t: np.ndarray, residual_df: float, feature_count: int
) -> np.ndarray:
    """Rank candidates by their t statistics for the target and for any feature; 0 for one that is not needed."""
    # Omitting a term shifts a feature's t statistic by about this much, if `target_t` is one standard error too low.
    biases = (target_t + 1) * feature_t / np.sqrt(residual_df)
    # A term that is selected by chance deflates the residual variance, which matters most in a small table.
    chance_level = residual_df / _DF_PER_CHANCE_TERM / len(target_t)
    levels = np.minimum(_MAX_P_VALUES, [chance_level, chance_level / (feature_count or 1)])
    min_target_t, min_feature_t = np.sqrt(residual_df * special.betainccinv(0.5, (residual_df - 1) / 2, levels))
    is_relevant = (target_t > min_target_t) | ((feature_t > min_feature_t) & (biases > _MAX_BIAS))
    return np.asarray(is_relevant * (target_t + 1) * (feature_t + 3))


def _build_candidates(model: AdjustmentModel) -> tuple[np.ndarray, list[tuple[str, ...]]]:
    pairs = [(a, b) for a, b in combinations(model.moderators, 2) if a.basis is not b.basis]
    columns = [a.values * b.values for a, b in pairs]
    column_features: list[tuple[str, ...]] = [(a.basis.name, b.basis.name) for a, b in pairs]
    max_width = max(_MAX_CANDIDATE_CELLS // (len(model.x) * len(model.bases)), 2) if model.is_flexible else 2
    for basis in model.bases:
        included = () if basis.name in model.layout.optional else basis.list_indices(model.curve_width)
        indices = [index for index in basis.list_indices(max_width) if index not in included]
        columns += [basis.columns[:, index] for index in indices]
        column_features += [(basis.name,)] * len(indices)
    return np.array(columns).T, column_features
