"""The prior of `shrink()` terms: their components, and the hyperprior that pools the components' penalties.

A numeric operand has a line, a curve that is Brownian motion in its rank, and an indicator of missing values. Each
component has unit variance on the training rows, so the penalties of components of one kind are comparable.
"""

from collections.abc import Iterator
from enum import IntEnum
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from leastwise.design.smooths.spline import SplineBasis
from leastwise.design.smooths.term import SmoothTerm

_MAX_CURVE_FREQUENCY = 20
MAX_INTERACTION_FREQUENCY = 4
_MIN_KNOT_ROWS = 1.5  # for a knot to have an effect of its own, which for a single row would be its residual
_PARABOLA_WEIGHT, _MIN_PARABOLA_KNOTS = 0.5, 10
_COMPRESSION_KURTOSIS_RANGE = (1.1, 1.5)  # relative to the normal scores': from no compression to full compression
_MIN_TAIL_SIZE = 1e-6  # in standard deviations
_BINARY_EXTENT = 2.0  # the difference between the values of a standardised, balanced indicator
_MIN_VARIANCE = 1e-14  # of a vector whose entries are at most 1
_POOL_DF = 4.0  # the degrees of freedom that a pool's mean penalty contributes to each member's estimate
_BOUNDARY_DF = 0.5  # keeps a pool's prior variance above zero and, with more coefficients than rows, finite
_LINK_VARIANCE = 25.0  # the scale of a component's prior variance on a link scale; it bounds separated coefficients


class ComponentKind(IntEnum):
    """Components of one kind form a pool."""

    LINE = 0
    CURVE = 1
    MISSING = 2
    LEVELS = 3
    INTERACTION = 4
    NUGGET = 5
    PRODUCT = 6  # the part of an interaction that is linear in each number
    SEASON = 7  # an interaction with a season


class ShrinkageComponent(NamedTuple):
    kind: ComponentKind
    transform: np.ndarray  # from coordinates with a common ridge penalty to the term's columns, shape (width, q)
    roughness: np.ndarray  # the frequency of each coordinate, shape (q,)


def build_components(term: SmoothTerm, gram: np.ndarray) -> list[ShrinkageComponent]:
    """Return the components of a `shrink()` term that vary on the training rows. `gram` is that of its columns."""
    row_share, gram = 1 / gram.sum(), gram / gram.sum()
    if len(term.variables) == 1:
        components = list(_generate_main_components(term.splines[0], gram, term.options.nugget, row_share))
    else:
        grams = [sum_margin_gram(gram, term.variable_widths, index) for index in range(2)]
        first, second = map(_build_margin, term.splines, grams, strict=True)
        roughness = np.add.outer(second.roughness, first.roughness).ravel() - 1
        is_retained = roughness <= MAX_INTERACTION_FREQUENCY
        transform = np.kron(second.transform, first.transform)[:, is_retained]
        kind = ComponentKind.SEASON if term.options.cyclic else ComponentKind.INTERACTION
        components = [ShrinkageComponent(kind, transform, roughness[is_retained])]
        if not term.options.cyclic and any(spline and spline.size > 2 for spline in term.splines):
            first, second = map(_build_line, term.splines, grams, strict=True)
            components.append(_build_component(ComponentKind.PRODUCT, np.kron(second.transform, first.transform)))
    return [component for component in components if component.transform.any()]


def sum_margin_gram(gram: np.ndarray, widths: list[int], index: int) -> np.ndarray:
    """Return the Gram matrix of one margin of a product term. Each of the other margins' columns sum to 1."""
    shape = prod(widths[index + 1 :]), widths[index], prod(widths[:index])
    return gram.reshape(*shape, *shape).sum(axis=(0, 2, 3, 5))


def _build_line(spline: SplineBasis | None, gram: np.ndarray) -> ShrinkageComponent:
    """Return the centred line of a number, or the centred indicators of a factor.

    A long tail is compressed toward the normal scores, since its few rows would otherwise determine the slope.
    """
    if spline is None:
        return _build_margin(None, gram)
    line, masses = _standardise_columns(spline.linear_coef[:, None], gram), gram.sum(axis=1)
    if spline.size > 2:
        scores = _standardise_columns(ndtri(_compute_ranks(spline, gram))[:, None], gram)
        kurtosis, score_kurtosis = (float(masses @ values[:, 0] ** 4) for values in (line, scores))
        compression = np.interp(kurtosis, np.multiply(score_kurtosis, _COMPRESSION_KURTOSIS_RANGE), (0, 1))
        line = _standardise_columns((line + compression * (scores - line))[: spline.size], gram)
    return _build_component(ComponentKind.LINE, line)


def _compute_ranks(spline: SplineBasis, gram: np.ndarray) -> np.ndarray:
    """Return the mid-rank of each knot among the rows that have a value, strictly between 0 and 1."""
    masses = gram.sum(axis=1)[: spline.size] + _MIN_VARIANCE
    return (np.cumsum(masses) - masses / 2) / masses.sum()


def _build_margin(spline: SplineBasis | None, gram: np.ndarray) -> ShrinkageComponent:
    """Return the centred coordinates of one operand of an interaction. The entries of `gram` sum to 1."""
    if spline is not None and spline.is_cyclic:
        frequencies = np.arange(2, spline.size + 1) // 2
        angles = 2 * np.pi * np.outer(np.arange(spline.size) / spline.size, frequencies)
        harmonics = np.where(np.arange(len(frequencies)) % 2, np.sin(angles), np.cos(angles)) / frequencies**0.5
        return _build_component(ComponentKind.SEASON, _standardise_columns(harmonics, gram))
    if spline is not None:
        return _build_curve(spline, gram, MAX_INTERACTION_FREQUENCY)
    indicators = np.eye(len(gram) - 1)  # the last column is for unseen levels
    transform = _standardise_columns(indicators[:, :1] if len(indicators) == 2 else indicators, gram)
    return _build_component(ComponentKind.LINE, transform)


def _generate_main_components(
    spline: SplineBasis | None, gram: np.ndarray, has_nugget: bool, row_share: float
) -> Iterator[ShrinkageComponent]:
    width, identity = len(gram), np.eye(len(gram))
    if spline is None and width > 3:
        yield _build_component(ComponentKind.LEVELS, identity)
        return
    line = _build_line(spline, gram)
    # Standardising a rare indicator would inflate the prior variance of its effect, so no two values differ by more.
    extent = np.ptp(line.transform) if spline is None or spline.size == 2 else 0.0
    is_binary = spline is None or gram[0, 1] < _MIN_VARIANCE
    yield line._replace(transform=line.transform * (_BINARY_EXTENT / extent if is_binary and extent else 1))
    if spline is None:
        return
    if width > spline.size:
        yield _build_component(ComponentKind.MISSING, identity[:, -1:] - gram[-1].sum())
    if spline.size > 2:
        yield _build_main_curve(spline, gram, line.transform, row_share)
    if has_nugget and len(knots := np.flatnonzero(gram.diagonal()[: spline.size] >= _MIN_KNOT_ROWS * row_share)):
        yield ShrinkageComponent(ComponentKind.NUGGET, identity[:, knots], np.full(len(knots), spline.size + 1))


def _build_main_curve(spline: SplineBasis, gram: np.ndarray, line: np.ndarray, row_share: float) -> ShrinkageComponent:
    """Ranks compress the tails, so the curve also has a parabola, and the part of the tail that `line` omits."""
    shapes = [_standardise_columns(spline.linear_coef[:, None], gram) - line]
    shapes = shapes if np.abs(shapes[0]).max() > _MIN_TAIL_SIZE else []
    if spline.size >= _MIN_PARABOLA_KNOTS:
        shapes.append(_PARABOLA_WEIGHT * _standardise_columns(line[: spline.size] ** 2, gram))
    # With the line and those shapes, a full set of cosines could isolate the only row near a knot.
    sparse_count = np.count_nonzero(gram.sum(axis=1)[: spline.size] < _MIN_KNOT_ROWS * row_share)
    max_frequency = spline.size - 1 - (sparse_count and sparse_count + 1 + max(len(shapes), 1))
    curve = _build_curve(spline, gram, int(np.clip(max_frequency, 1, _MAX_CURVE_FREQUENCY)))
    roughness = np.append(curve.roughness + 1, np.full(len(shapes), 2))
    return ShrinkageComponent(curve.kind, np.hstack([curve.transform, *shapes]), roughness)


def _build_component(kind: ComponentKind, columns: np.ndarray) -> ShrinkageComponent:
    return ShrinkageComponent(kind, columns, np.ones(columns.shape[1], int))


def _build_curve(spline: SplineBasis, gram: np.ndarray, max_frequency: int) -> ShrinkageComponent:
    """Return the cosine expansion of Brownian motion in the mean of two ranks: among the rows and among the knots."""
    ranks, frequencies = _compute_ranks(spline, gram), np.arange(1, min(spline.size - 1, max_frequency) + 1)
    positions = ((ranks - ranks[0]) / (ranks[-1] - ranks[0]) + np.linspace(0, 1, spline.size)) / 2
    cosines = np.cos(np.pi * np.outer(positions, frequencies)) / frequencies
    return ShrinkageComponent(ComponentKind.CURVE, _standardise_columns(cosines, gram), frequencies)


def _standardise_columns(values: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """Centre `values` and scale their total variance to 1. A missing value or an unseen level gets a zero row."""
    masses, transform = gram.sum(axis=1)[: len(values)], np.zeros((len(gram), values.shape[1]))
    transform[: len(values)] = values - masses @ values / masses.sum()
    variance = float(np.sum(transform * (gram @ transform)))
    return transform / variance**0.5 if variance > _MIN_VARIANCE else 0 * transform


def evaluate_hyperprior(
    smoothing: np.ndarray, pools: np.ndarray, is_link_scale: bool
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return minus twice the log hyperprior of the smoothing parameters, and its gradient and Hessian in log λ.

    Within a pool, each λ has a gamma prior whose mean is profiled out, and their geometric mean has a weak logistic
    prior on the log scale. `smoothing` is per unit of row weight. `pools` is -1 for a λ without a hyperprior.
    """
    value, gradient, hessian = 0.0, np.zeros(len(pools)), np.zeros((len(pools), len(pools)))
    for pool in np.unique(pools[pools >= 0]):
        members = np.flatnonzero(pools == pool)
        values, count = smoothing[members], len(members)
        shares, variances = values / values.sum(), is_link_scale / (_LINK_VARIANCE * values)
        centre, total_df = np.log(values).mean(), _POOL_DF * count
        slope = np.tanh(centre / 2)
        value += total_df * (np.log(values.mean()) - centre) + variances.sum()
        value += _BOUNDARY_DF * (2 * np.logaddexp(0, centre) - centre)
        gradient[members] = total_df * shares - _POOL_DF - variances + _BOUNDARY_DF * slope / count
        curvatures = _BOUNDARY_DF * (1 - slope**2) / (2 * count**2) - total_df * np.outer(shares, shares)
        hessian[np.ix_(members, members)] = np.diag(total_df * shares + variances) + curvatures
    return float(value), gradient, hessian
