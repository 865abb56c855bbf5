"""Intraclass correlation and autocorrelation of residuals, and their effect on an F test."""

from dataclasses import dataclass
from math import nan

import numpy as np
from scipy import special

from leastwise.data.columns import factorize_values
from leastwise.diagnostics.core.thresholds import ONE_SIDED_Z, SIGNIFICANCE_LEVEL


def compute_group_moments(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return each group's row count and its sums of the first, second and fourth powers, shape (4, groups)."""
    squares = values * values
    return np.stack([np.bincount(codes, power) for power in (None, values, squares, squares * squares)])


@dataclass(frozen=True)
class IntraclassCorrelation:
    """The correlation of residuals within groups, with a one-sided 95% upper bound."""

    icc: float = nan
    upper_bound: float = nan
    p_value: float = nan
    group_size: float = nan  # of the group that the average row is in
    group_count: int = 0

    @staticmethod
    def from_moments(moments: np.ndarray) -> IntraclassCorrelation:
        """Return the one-way ANOVA estimate from `compute_group_moments`, with a heteroscedasticity-robust test."""
        rows, first, second, fourth = moments[:, moments[0] > 0]
        count, groups, total = rows.sum(), len(rows), second.sum()
        if groups < 2 or count == groups or not total > 0:
            return IntraclassCorrelation(group_count=groups)
        explained = np.dot(first, first / rows)
        between = (explained - first.sum() ** 2 / count) / (groups - 1)
        within, size = max((total - explained) / (count - groups), 1e-12 * total / count), np.dot(rows, rows) / count
        adjusted_size = (count - size) / (groups - 1)
        ratio = between / within * np.array([1, 1 / special.fdtri(groups - 1, count - groups, 0.05)])
        icc, upper_bound = (ratio - 1) / np.maximum(ratio + adjusted_size - 1, 1e-12)
        # Under independence the squared sums have this mean and variance; a scaled chi-squared matches both.
        is_repeated = rows > 1
        mean, variance = second[is_repeated].sum(), 2 * (np.dot(second, second) - fourth.sum())
        scaled = 2 * mean / variance if variance > 1e-12 * total**2 else 0.0
        p_value = (
            special.chdtrc(mean * scaled, np.dot(first[is_repeated], first[is_repeated]) * scaled) if scaled else 1.0
        )
        return IntraclassCorrelation(float(icc), float(upper_bound), float(p_value), float(size), groups)

    def compute_design_effect(self, icc: float) -> float:
        return 1 + (self.group_size - 1) * max(icc, 0)


@dataclass(frozen=True, eq=False)
class TimeIndex:
    """Rows in time order within each group. Rows of one group that share a time form one period."""

    period: np.ndarray  # of each row
    sizes: np.ndarray  # of each period
    group: np.ndarray  # of each period

    @staticmethod
    def from_order(order: np.ndarray, groups: np.ndarray | None) -> TimeIndex:
        groups = np.zeros(len(order), np.intp) if groups is None else groups
        same, step = groups[1:] == groups[:-1], np.diff(order)
        is_sorted = np.where(same, step >= 0, groups[1:] > groups[:-1]).all()
        sorter = slice(None) if is_sorted else np.argsort(order)
        if not isinstance(sorter, slice) and groups.any():
            sorter = np.argsort(groups * len(order) + _invert_permutation(sorter))
        order, groups = order[sorter], groups[sorter]
        starts = np.append(True, (order[1:] != order[:-1]) | (groups[1:] != groups[:-1]))
        period = np.empty(len(order), np.intp)
        period[sorter] = np.cumsum(starts) - 1
        return TimeIndex(period, np.bincount(period), factorize_values(groups[starts])[1])

    @property
    def has_ties(self) -> bool:
        return len(self.sizes) < len(self.period)

    def compute_period_values(self, values: np.ndarray) -> np.ndarray:
        """Return each period's sum over the square root of its size, demeaned within its group."""
        series = np.bincount(self.period, values) / np.sqrt(self.sizes)
        return series - (np.bincount(self.group, series) / np.bincount(self.group))[self.group]

    def compute_autocorrelation(self, values: np.ndarray) -> Autocorrelation:
        series, lengths = self.compute_period_values(values), np.bincount(self.group)
        squares = np.bincount(self.group, series * series)[lengths > 2]
        products = (series[1:] * series[:-1])[(self.group[1:] == self.group[:-1]) & (lengths > 2)[self.group[1:]]]
        lengths = lengths[lengths > 2]
        if len(products) < 4 or not squares.sum() > 0:
            return Autocorrelation()
        # Demeaning biases the autocorrelation downward, so its expectation under permutation is subtracted.
        excess = products.sum() + (squares / lengths).sum()
        scale = np.dot(squares, (lengths - 2) / lengths)
        classical = np.dot(squares / lengths, squares * (lengths - 2) ** 2 / (lengths * (lengths - 1.0)))
        robust = np.var(products) * np.dot(lengths - 2, (lengths - 2) / (lengths - 1))
        standard_error = max(classical, robust) ** 0.5
        correlation = float(np.clip(excess / scale, -1, 1))
        return Autocorrelation(
            correlation, float(standard_error / scale), float(2 * special.ndtr(-abs(excess) / standard_error))
        )


@dataclass(frozen=True)
class Autocorrelation:
    """The lag-1 autocorrelation."""

    correlation: float = nan
    standard_error: float = nan
    p_value: float = nan

    @property
    def upper_bound(self) -> float:
        return abs(self.correlation) + ONE_SIDED_Z * self.standard_error


@dataclass(frozen=True, eq=False)
class Dependence:
    """The groupings and the time order of the sample, for which the tests of other assumptions are corrected."""

    groupings: tuple[np.ndarray, ...]
    time_index: TimeIndex | None

    def compute_inflation(
        self, basis: np.ndarray, before: np.ndarray, after: np.ndarray, df: float
    ) -> tuple[float, float]:
        """Return the factor by which dependence inflates the F statistic of `basis`, and the denominator df.

        The residuals `before` adding `basis` overstate it under the alternative; those `after` understate it under H0.
        """
        inflation = 1.0
        for codes in self.groupings:
            added, group_df = _compute_group_inflation(codes, basis, before, after)
            inflation, df = inflation + added, min(df, group_df)
        if (series := self.time_index) is None:
            return inflation, df
        correlation = sum(series.compute_autocorrelation(values).correlation for values in (before, after)) / 2
        if correlation > 0:
            periods = len(series.sizes)
            correlation = min(correlation * (1 + 6 / periods), 0.999)  # corrects the estimate's downward bias
            basis_correlation = np.nan_to_num([series.compute_autocorrelation(row).correlation for row in basis]).mean()
            if (product := correlation * basis_correlation) > 0:
                inflation *= (1 + product) / (1 - product)
                df = min(df, max(periods * (1 - product) / (1 + product) / 2, 3))
        return inflation, df

    def aggregate_scores(self, scores: np.ndarray) -> list[np.ndarray]:
        """Return the scores by row, and summed within each grouping that has enough groups for a sandwich."""
        moments = (np.array([np.bincount(codes, row) for row in scores]) for codes in self.groupings)
        return [scores, *(table for table in moments if table.shape[1] > 3 * len(scores))]

    def compute_innovations(self, residuals: np.ndarray) -> np.ndarray:
        """Return the residuals less their AR(1) prediction or their group means, if either is significant."""
        series = self.time_index
        lag = series.compute_autocorrelation(residuals) if series and not series.has_ties else Autocorrelation()
        if series and lag.p_value < SIGNIFICANCE_LEVEL:
            values = series.compute_period_values(residuals)
            return (values[1:] - lag.correlation * values[:-1])[series.group[1:] == series.group[:-1]]
        for codes in self.groupings:
            moments = compute_group_moments(codes, residuals)
            if IntraclassCorrelation.from_moments(moments).p_value < SIGNIFICANCE_LEVEL:
                size = moments[0][codes]
                within = (residuals - moments[1][codes] / size) * np.sqrt(size / np.maximum(size - 1, 1))
                return within[size > 1]
        return residuals


def _compute_group_inflation(
    codes: np.ndarray, basis: np.ndarray, before: np.ndarray, after: np.ndarray
) -> tuple[float, float]:
    """Return what group effects add to the inflation factor, and its Satterthwaite degrees of freedom."""
    icc_before, icc_after = (
        IntraclassCorrelation.from_moments(compute_group_moments(codes, values)) for values in (before, after)
    )
    if not (icc_before.icc > 0 and icc_after.icc > -1):
        return 0.0, np.inf
    squares = np.array([np.bincount(codes, row) ** 2 for row in basis])
    group_loading = max(float(squares.sum(axis=1).mean()) - 1, 1e-9)
    group_df = max(icc_before.group_count - 2 - float((squares / np.maximum(np.bincount(codes), 1)).sum()), 1)
    # The added columns absorb some of the between-group degrees of freedom.
    between = (1 + (icc_after.group_size - 1) * icc_after.icc) * (icc_before.group_count - 1) / group_df
    added_inflation = max(between - 1, 0) / (icc_after.group_size - 1) * group_loading
    return added_inflation, group_df * (1 + 1 / (icc_before.icc * group_loading)) ** 2


def _invert_permutation(permutation: np.ndarray) -> np.ndarray:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation))
    return inverse
