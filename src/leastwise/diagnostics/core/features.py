"""The features along which the residuals are tested, standardised so that their units do not matter."""

from dataclasses import dataclass

import numpy as np

from leastwise.design.syntax import Call, Name, Node
from leastwise.design.terms import Design
from leastwise.design.variables import Factor, NumericVariable
from leastwise.models.sample import RowSample

MAX_NUMERIC_FEATURES = 200
MAX_COMPARED_LEVELS = 12
_MONOTONE_FUNCTIONS = {"log", "log2", "log10", "log1p", "sqrt", "center", "scale", "fill"}

type FeatureKey = int | Factor  # an index into the numeric features, where one past the last is the fitted value


@dataclass(frozen=True)
class NumericFeature:
    """A numeric feature in the form that the model gives it, such as `x` or `log(x)`."""

    name: str
    node: Node
    column: int | None  # its design column, if it has one to itself

    @property
    def is_untransformed(self) -> bool:
        return isinstance(self.node, Name)


@dataclass(frozen=True, eq=False)
class DiagnosticFeatures:
    numeric: tuple[NumericFeature, ...]
    centres: np.ndarray  # of each numeric feature, and last of the fitted value
    scales: np.ndarray
    factors: tuple[Factor, ...]

    @staticmethod
    def from_sample(
        sample: RowSample, absolute_coef: np.ndarray, group_codes: np.ndarray | None = None
    ) -> DiagnosticFeatures:
        """Of too many numeric features, keep those with the largest standardised coefficients.

        With `group_codes`, keep only the features that are constant within each group.
        """
        numeric = _list_numeric_features(sample.design)
        factors = {factor.label: factor for factor in sample.design.factors if len(factor.levels) > 1}
        if group_codes is not None:
            _, first, inverse = np.unique(group_codes, return_index=True, return_inverse=True)
            first_rows, codes = first[inverse], sample.codes
            pairs = zip(numeric, _get_values(sample, tuple(numeric)), strict=False)
            numeric = [feature for feature, row in pairs if (row == row[first_rows]).all()]
            factors = {label: f for label, f in factors.items() if (codes[label] == codes[label][first_rows]).all()}
        if len(numeric) > MAX_NUMERIC_FEATURES:
            effects = np.append(np.abs(absolute_coef) * _compute_column_sds(sample), np.inf)
            order = np.argsort([-effects[-1 if n.column is None else n.column] for n in numeric], kind="stable")
            numeric = [numeric[k] for k in np.sort(order[:MAX_NUMERIC_FEATURES])]
        values = _get_values(sample, tuple(numeric))
        ordered, row_count = np.sort(values, axis=1), len(sample)
        valid_counts, indices = row_count - np.isnan(values).sum(axis=1), np.arange(len(values))
        centres = np.nan_to_num((ordered[indices, (valid_counts - 1) // 2] + ordered[indices, valid_counts // 2]) / 2)
        ordered -= centres[:, None]
        scales = np.add.reduce(np.fmax(np.abs(ordered, out=ordered), 0, out=ordered), axis=1) / row_count
        scales[~(scales > 1e-14 * np.abs(centres))] = np.inf  # a constant becomes zero
        return DiagnosticFeatures(tuple(numeric), centres, scales, tuple(factors.values()))

    def get_name(self, key: FeatureKey) -> str | None:
        """Return a feature's name, or None for the fitted value."""
        if isinstance(key, Factor):
            return key.label
        return self.numeric[key].name if key < len(self.numeric) else None

    def standardise_values(self, sample: RowSample) -> np.ndarray:
        """Return each numeric feature, then the fitted value, in mean absolute deviations from its median.

        The shape is (features + 1, n), and a missing value is 0.
        """
        values = _get_values(sample, self.numeric)
        values -= self.centres[:, None]
        values *= 1 / self.scales[:, None]
        if any(feature.column is None for feature in self.numeric):
            values[np.isnan(values)] = 0
        return values


def compress_tails(standardised: np.ndarray) -> np.ndarray:
    """Map the values monotonically into (-1, 1), so that a heavy tail cannot dominate a test."""
    return standardised / np.sqrt(2 + standardised * standardised)


def _list_numeric_features(design: Design) -> list[NumericFeature]:
    by_name: dict[str, NumericFeature] = {}
    for term, span in zip(design.terms, design.spans, strict=True):
        match () if term.is_smooth else term.variables:
            case (NumericVariable(Name(name)),):
                by_name[name] = NumericFeature(name, Name(name), span.start)
            case (NumericVariable(Call(function, ((_, Name(name)),)) as call),) if function in _MONOTONE_FUNCTIONS:
                by_name.setdefault(name, NumericFeature(name, call, span.start))
    names = dict.fromkeys(
        name for v in design.variables if isinstance(v, NumericVariable) for name in v.numeric_columns
    )
    return [by_name.get(name) or NumericFeature(name, Name(name), None) for name in names]


def _get_values(sample: RowSample, numeric: tuple[NumericFeature, ...]) -> np.ndarray:
    values = np.empty((len(numeric) + 1, len(sample)))
    design_columns = {k: feature.column for k, feature in enumerate(numeric) if feature.column is not None}
    values[list(design_columns)] = sample.get_design_columns(list(design_columns.values()))
    for k, feature in enumerate(numeric):
        if feature.column is None:
            values[k] = sample.numeric_columns[feature.name]
    values[-1] = sample.fitted
    return values


def _compute_column_sds(sample: RowSample) -> np.ndarray:
    """Return the standard deviation of each design column."""
    x, deviations = sample.x, np.zeros(sample.design.width)
    deviations[x.layout.dense] = x.dense.std(axis=0)
    if x.sparse is not None:
        deviations[x.layout.sparse] = np.abs(x.sparse.power(2).mean(axis=0) - x.sparse.mean(axis=0) ** 2) ** 0.5
    return deviations
