"""Screen interactions, nuggets and heteroscedasticity by their scores at a working fit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from leastwise.analysis.model.working import ColumnBlock, WorkingFit
from leastwise.analysis.preparation import PreparedFeature
from leastwise.data.block import Block
from leastwise.design.terms import combine_column_pairs
from leastwise.solvers.additive.shrinkage import MAX_INTERACTION_FREQUENCY, ComponentKind

MAX_NUGGET_VALUES = 200

_MAX_MARGIN_LEVELS = 60
_MAX_PAIRS_PER_ROUND, _MAX_NUGGETS_PER_ROUND = 10, 2
_MIN_EVIDENCE = 3.5  # a log marginal likelihood ratio; a pair also needs the log of the number of pairs
_PAIR_SIGNALS = (3, 10, 40, 200)  # the prior variances that are tried, in units of the sampling variance
_NUGGET_VARIANCES = (0.01, 0.03, 0.1, 0.3, 1)  # in units of the error variance
_VARIANCE_SIGNIFICANCE = 0.01
_MIN_FEATURE_ADVANTAGE = 1.5  # of a feature's test statistic over the fitted value's
_MAX_VARIANCE_FEATURES = 3


@dataclass(frozen=True, eq=False)
class InteractionMargin:
    """One feature's coordinates in an interaction."""

    feature: PreparedFeature
    columns: np.ndarray  # centred, with a total variance of 1, shape (n, q)
    frequencies: np.ndarray  # shape (q,)
    line: np.ndarray  # the standardised number, shape (n, 1); for a factor, `columns`


def build_margins(blocks: Sequence[ColumnBlock], features: Mapping[str, PreparedFeature]) -> list[InteractionMargin]:
    """Return the smoothest coordinates of each feature's curve, or else its line or its levels."""
    margins: dict[str, InteractionMargin] = {}
    for block in blocks:  # a feature's curve follows its line, and replaces it
        is_curve, columns = block.kind is ComponentKind.CURVE, block.columns
        if block.kind in (ComponentKind.LINE, ComponentKind.CURVE, ComponentKind.LEVELS) and len(block.features) == 1:
            feature = features.get(block.features[0])
            columns = columns[:, :MAX_INTERACTION_FREQUENCY] if is_curve else columns
            if feature and columns.shape[1] <= _MAX_MARGIN_LEVELS:
                frequencies = 1 + is_curve * np.arange(columns.shape[1])
                columns = (columns - columns.mean(axis=0)) / np.sqrt(columns.var(axis=0).sum())
                line = margins[feature.name].line if is_curve else columns
                margins[feature.name] = InteractionMargin(feature, columns, frequencies, line)
    return list(margins.values())


def _compute_evidence(scores: np.ndarray, information: np.ndarray, variance: float) -> np.ndarray:
    """Return the log marginal likelihood ratio for each coefficient having a normal prior of `variance`."""
    return (scores**2 * variance / (1 + variance * information) - np.log1p(variance * information)) / 2


def screen_pairs(fit: WorkingFit, margins: Sequence[InteractionMargin]) -> Iterator[list[ColumnBlock]]:
    """Yield the components of the interactions that the fit lacks and its residuals support, the best first."""
    if len(margins) < 2:
        return
    columns = np.hstack([margin.columns for margin in margins])
    starts, squares = np.cumsum([0, *(len(margin.frequencies) for margin in margins[:-1])]), columns**2
    evidence = np.zeros((len(_PAIR_SIGNALS), len(margins), len(margins)))
    for response in fit.fits:
        scores, information = (columns.T * response.scores) @ columns, (squares.T * response.weights) @ squares
        # Deflate a score whose sandwich variance exceeds the model's, so that a few outliers cannot select a pair.
        sandwich = (squares.T * response.scores**2) @ squares
        scores *= np.sqrt(information / np.maximum(sandwich, information + 1e-300))
        for total, signal in zip(evidence, _PAIR_SIGNALS, strict=True):
            terms = _compute_evidence(scores, information, signal / response.weights.sum())
            total += np.add.reduceat(np.add.reduceat(terms, starts, axis=0), starts, axis=1)
    first, second = np.triu_indices(len(margins), 1)
    pair_evidence, present = evidence.max(axis=0)[first, second], {block.features for block in fit.design.blocks}
    for index in np.argsort(-pair_evidence, kind="stable")[:_MAX_PAIRS_PER_ROUND]:
        pair = margins[first[index]], margins[second[index]]
        names = tuple(margin.feature.name for margin in pair)
        is_supported = pair_evidence[index] > _MIN_EVIDENCE + np.log(len(first))
        if is_supported and names not in present and not _has_single_row_cell(*pair):
            yield _multiply_margins(*pair, names)


def _multiply_margins(first: InteractionMargin, second: InteractionMargin, names: tuple[str, ...]) -> list[ColumnBlock]:
    left, right = np.nonzero(np.add.outer(first.frequencies, second.frequencies) - 1 <= MAX_INTERACTION_FREQUENCY)
    products = {ComponentKind.INTERACTION: first.columns[:, left] * second.columns[:, right]}
    if any(margin.line is not margin.columns for margin in (first, second)):
        products[ComponentKind.PRODUCT] = combine_column_pairs(second.line, first.line)
    return [ColumnBlock.from_component(columns, kind, names) for kind, columns in products.items()]


def _has_single_row_cell(first: InteractionMargin, second: InteractionMargin) -> bool:
    """Return whether a combination of two factors' levels has one row, which the model file would disclose."""
    if not (first.feature.is_factor and second.feature.is_factor):
        return False
    codes = [np.where(m.columns.shape[1] > 1, m.columns.argmax(axis=1), m.columns[:, 0] > 0) for m in (first, second)]
    return bool((np.bincount(codes[0] * _MAX_MARGIN_LEVELS + codes[1]) == 1).any())


def screen_nuggets(fit: WorkingFit, features: Sequence[PreparedFeature], block: Block) -> list[ColumnBlock]:
    """Return an effect for each distinct value of the numeric features whose repeated values act as labels."""
    present, candidates = {b.features for b in fit.design.blocks if b.kind is ComponentKind.NUGGET}, []
    for feature in features:
        is_repeated = 4 <= feature.value_count <= min(MAX_NUGGET_VALUES, len(block) / 2)
        if feature.is_factor or not is_repeated or (feature.name,) in present:
            continue
        values, codes = np.unique(block.get_numbers(feature.name), return_inverse=True)
        evidence = np.zeros(len(_NUGGET_VARIANCES))
        for response in fit.fits:
            sums = np.bincount(codes, response.scores), np.bincount(codes, response.weights)
            evidence += [_compute_evidence(*sums, v / response.weights.mean()).sum() for v in _NUGGET_VARIANCES]
        if evidence.max() > _MIN_EVIDENCE:
            candidates.append((-evidence.max(), feature.name, len(values), codes))
    return [
        ColumnBlock.from_component(np.eye(value_count)[codes], ComponentKind.NUGGET, (name,))
        for _, name, value_count, codes in sorted(candidates)[:_MAX_NUGGETS_PER_ROUND]
    ]


def find_variance_features(fit: WorkingFit, features: Mapping[str, PreparedFeature]) -> tuple[str, ...] | None:
    """Return the features whose lines predict the size of the residuals, the best first.

    The result is empty if the fitted value or its square does so better, and None if the variance seems constant.
    """
    (response,) = fit.fits
    fitted, sizes = response.eta - response.eta.mean(), np.abs(response.scores)
    lines = [b for b in fit.design.blocks if b.kind is ComponentKind.LINE and b.features[0] in features]
    columns = np.column_stack([fitted, fitted**2, *(block.columns[:, 0] for block in lines)])
    columns, sizes = columns - columns.mean(axis=0), sizes - sizes.mean()
    statistics = len(sizes) * (sizes @ columns) ** 2 / np.maximum((columns**2).sum(axis=0) * (sizes @ sizes), 1e-300)
    is_significant = chdtrc(1, statistics) * len(statistics) < _VARIANCE_SIGNIFICANCE
    if not is_significant.any():
        return None
    if statistics[2:].max(initial=0) < _MIN_FEATURE_ADVANTAGE * statistics[:2].max():
        return ()
    order = np.argsort(-statistics[2:], kind="stable")[:_MAX_VARIANCE_FEATURES]
    return tuple(lines[index].features[0] for index in order if is_significant[index + 2])
