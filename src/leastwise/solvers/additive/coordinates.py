"""Coordinates in which the smooth terms are identifiable and all their penalties are diagonal.

Each numeric margin gets a Demmler-Reinsch basis: orthonormal on the training rows, and ordered from the constant and
the line to the roughest curve. A tensor product takes the products of its margins' coordinates.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import prod

import numpy as np
from scipy.linalg import block_diag

from leastwise.design.smooths.spline import SplineBasis
from leastwise.design.smooths.term import SmoothTerm
from leastwise.design.smooths.trend import TrendTerm
from leastwise.design.terms import Design
from leastwise.design.variables import Factor
from leastwise.solvers.additive.shrinkage import ComponentKind, build_components, sum_margin_gram
from leastwise.solvers.arrays import build_selection_matrix
from leastwise.solvers.linear.basis import Basis
from leastwise.solvers.linear.cholesky import factor_independent_columns

_MIN_POOLED_SINGULAR_VALUE = 1e-5  # relative to the largest
_MIN_PIVOT = 1e-10
_MIN_VARIANCE = 1e-14  # of a vector whose entries are at most 1


@dataclass(frozen=True, eq=False)
class CoordinateBlock:
    """The q coordinates of one term."""

    transform: np.ndarray  # to the term's columns, shape (width, q)
    penalties: np.ndarray  # the diagonal of each penalty, shape (m, q)
    roughness: np.ndarray  # 0 for a constant, then increasing; equal for coordinates in no natural order
    pools: tuple[ComponentKind, ...] = ()  # of each penalty, for a `shrink()` term

    @cached_property
    def is_identity(self) -> bool:
        return np.array_equal(self.transform, np.eye(len(self.transform)))

    def select(self, mask: np.ndarray) -> CoordinateBlock:
        if mask.all():
            return self
        penalties = self.penalties[:, mask]
        return CoordinateBlock(self.transform[:, mask], penalties[penalties.any(axis=1)], self.roughness[mask])


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The map T from coordinates to coefficients on the basis. Both have one part for each linear predictor."""

    blocks: tuple[CoordinateBlock, ...]  # the parametric columns, then each smooth term
    columns: np.ndarray  # the basis column of each row of the blocks' transforms
    predictor_count: int = 1
    mixing_power: float = 0.5  # T mixes the classes by (I + 11')^power, so that no class is a special reference

    @cached_property
    def _transposed_inverse(self) -> Coordinates:
        """The transpose of a left inverse of T."""
        blocks = tuple(replace(block, transform=_invert_transform(block).T) for block in self.blocks)
        return replace(self, blocks=blocks, mixing_power=-self.mixing_power)

    @cached_property
    def _spans(self) -> list[tuple[np.ndarray, slice]]:
        """The basis columns and the coordinates of each block, within one linear predictor."""
        widths, sizes = np.cumsum([(0, 0), *(block.transform.shape for block in self.blocks)], axis=0).T.tolist()
        return list(zip(np.split(self.columns, widths[1:-1]), map(slice, sizes, sizes[1:], strict=False), strict=True))

    def _multiply(self, values: np.ndarray, is_transposed: bool) -> np.ndarray:
        """Return T `values` or T' `values`, by one dense product per block."""
        count, size = self.predictor_count, self._spans[-1][1].stop if is_transposed else len(self.columns)
        stacked = np.ascontiguousarray(values).reshape(count, len(values) // count, prod(values.shape[1:]))
        result = np.empty((count, size, stacked.shape[2]))
        for block, span in zip(self.blocks, self._spans, strict=True):
            source, target = span if is_transposed else span[::-1]
            transform = block.transform.T if is_transposed else block.transform
            result[:, target] = stacked[:, source] if block.is_identity else transform @ stacked[:, source]
        if count > 1:
            result += ((count + 1) ** self.mixing_power - 1) * result.mean(axis=0)
        return result.reshape(count * size, *values.shape[1:])

    @cached_property
    def penalties(self) -> np.ndarray:
        """The diagonal of each penalty, shape (m, coordinates). The linear predictors share them."""
        return np.tile(block_diag(*(block.penalties for block in self.blocks)), self.predictor_count)

    @cached_property
    def pools(self) -> np.ndarray:
        """The pool of each penalty, or -1 if it has none, shape (m,)."""
        return np.array([pool for block in self.blocks for pool in block.pools or [-1] * len(block.penalties)], int)

    @property
    def is_pooled(self) -> bool:
        return any(block.pools for block in self.blocks)

    @cached_property
    def indices(self) -> list[np.ndarray]:
        """The coordinates of each block; those of the linear predictors alternate."""
        offsets = np.arange(self.predictor_count) * self._spans[-1][1].stop
        return [(np.r_[span][:, None] + offsets).ravel() for _, span in self._spans]

    def expand(self, values: np.ndarray) -> np.ndarray:
        """Return T v for coefficients v."""
        return self._multiply(values, is_transposed=False)

    def expand_covariance(self, covariance: np.ndarray) -> np.ndarray:
        return self.expand(self.expand(covariance).T)

    def project(self, sums: np.ndarray) -> np.ndarray:
        """Return T' s for a gradient s."""
        return self._multiply(sums, is_transposed=True)

    def project_gram(self, gram: np.ndarray) -> np.ndarray:
        return self.project(self.project(gram).T)

    def recover(self, coef: np.ndarray) -> np.ndarray:
        """Invert `expand`."""
        return self._transposed_inverse.project(coef)

    def build_contrasts(self, indices: np.ndarray) -> np.ndarray:
        """Return the contrasts on the basis that give the coordinates `indices`, shape (len(indices), rank)."""
        return self._transposed_inverse.expand(build_selection_matrix(self.penalties.shape[1], indices)).T


def _invert_transform(block: CoordinateBlock) -> np.ndarray:
    """The components of a `shrink()` term overlap, so rounding error must not count as a direction of its transform."""
    if block.is_identity:
        return block.transform
    return np.linalg.pinv(block.transform, rtol=_MIN_POOLED_SINGULAR_VALUE if block.pools else 1e-15)


def _build_spline_block(spline: SplineBasis, gram: np.ndarray) -> CoordinateBlock:
    """`gram` is that of the splines, and of a last column for missing values if it is larger than `spline.size`."""
    width, gram = len(gram), gram / (gram.sum() or 1)
    is_spline = np.arange(width) < spline.size
    candidates = [np.ones(width), 1.0 * ~is_spline]
    if not spline.is_cyclic:
        candidates.append(np.append(spline.linear_coef, [0] * (width - spline.size)))
    unpenalised = np.empty((width, 0))
    for vector in candidates:
        vector = vector - unpenalised @ (vector @ gram @ unpenalised)
        if (variance := vector @ gram @ vector) > _MIN_VARIANCE:
            unpenalised = np.column_stack([unpenalised, vector / variance**0.5])
    root = spline.build_penalty_root()
    curves = np.zeros((width, len(root)))
    curves[is_spline] = np.linalg.pinv(root, rtol=0) if len(root) else 0
    curves -= unpenalised @ (unpenalised.T @ gram @ curves)
    # The ridge keeps a curve that is zero on every training row, whose prior variance widens the intervals in a gap.
    variances, directions = np.linalg.eigh(curves.T @ (gram + 1e-9 * np.eye(width)) @ curves)
    variances = np.maximum(variances[::-1], 1e-14 * variances.max(initial=0))
    transform = np.hstack([unpenalised, curves @ directions[:, ::-1] / np.sqrt(variances)])
    null_count = unpenalised.shape[1]
    penalty = np.append(np.zeros(null_count), variances[:1] / variances)
    roughness = np.append(np.arange(null_count).clip(max=1), np.arange(len(variances)) + 2 - spline.is_cyclic)
    return CoordinateBlock(transform, penalty[None], roughness)


def _generate_margins(term: SmoothTerm, gram: np.ndarray) -> Iterator[CoordinateBlock]:
    widths = term.variable_widths
    for index, (spline, width) in enumerate(zip(term.splines, widths, strict=True)):
        if spline is None:
            yield CoordinateBlock(np.eye(width), np.ones((1, width)), np.ones(width, int))
        else:
            yield _build_spline_block(spline, sum_margin_gram(gram, widths, index))


def _build_product_block(term: SmoothTerm, gram: np.ndarray, design: Design) -> CoordinateBlock:
    """Return the tensor product of the margins, without the main effects and interactions of smaller terms."""
    margins = list(_generate_margins(term, gram))
    if len(margins) == 1:
        return margins[0]
    grid = np.indices([len(margin.roughness) for margin in reversed(margins)]).reshape(len(margins), -1)[::-1]
    roughness = np.array([margin.roughness[indices] for margin, indices in zip(margins, grid, strict=True)])
    penalties = np.array([margin.penalties[0, indices] for margin, indices in zip(margins, grid, strict=True)])
    is_factor = np.array([spline is None for spline in term.splines])
    penalties = penalties[~is_factor | (np.cumsum(is_factor) == 1)]  # the ridges of two factors are the same
    is_retained = np.ones(grid.shape[1], bool)
    for variables in _list_smaller_terms(term, design):
        is_involved = np.array([variable.label in variables for variable in term.variables])
        is_retained &= ((roughness > 0) != is_involved[:, None]).any(axis=0)
    transform = reduce(np.kron, [margin.transform for margin in reversed(margins)])
    return CoordinateBlock(transform, penalties, roughness.sum(axis=0)).select(is_retained)


def _list_smaller_terms(term: SmoothTerm, design: Design) -> Iterator[set[str]]:
    """Yield the variables of each smooth or purely categorical term that has only some of this term's variables."""
    labels = {variable.label for variable in term.variables}
    for other in design.derived_terms:
        is_flexible = other.options.by is None if isinstance(other, SmoothTerm) else other.factors == other.variables
        if is_flexible and (other_labels := {variable.label for variable in other.variables}) < labels:
            yield other_labels


def _build_by_block(term: SmoothTerm, gram: np.ndarray, design: Design) -> CoordinateBlock:
    """Return a separate curve, with its own smoothing parameter, for each column of the `by` variable."""
    spline, width, by = term.splines[0], term.variable_widths[0], term.variables[1]
    assert spline is not None
    spans = [slice(start, start + width) for start in range(0, len(gram), width)]
    curves = [_build_spline_block(spline, gram[span, span]) for span in spans]
    block = CoordinateBlock(
        block_diag(*(curve.transform for curve in curves)),
        block_diag(*(curve.penalties for curve in curves)),
        np.concatenate([curve.roughness for curve in curves]),
    )
    has_main_effect = isinstance(by, Factor) and {by.label} in _list_smaller_terms(term, design)
    return block.select(block.roughness >= has_main_effect)


def _build_shrinkage_block(term: SmoothTerm, gram: np.ndarray) -> CoordinateBlock:
    if not (components := build_components(term, gram)):
        return CoordinateBlock(np.empty((len(gram), 0)), np.empty((0, 0)), np.empty(0, int))
    kinds, transforms, roughness = zip(*components, strict=True)
    penalties = np.repeat(np.eye(len(kinds)), list(map(len, roughness)), axis=1)
    return CoordinateBlock(np.hstack(transforms), penalties, np.concatenate(roughness), kinds)


def _build_term_block(term: SmoothTerm, gram: np.ndarray, design: Design) -> CoordinateBlock:
    if isinstance(term, TrendTerm):  # the last column, the forecast, has no coordinate
        block = _build_shrinkage_block(term.curve, gram[:-1, :-1])
        return replace(block, transform=np.pad(block.transform, ((0, 1), (0, 0))))
    if term.is_shrunk:
        return _build_shrinkage_block(term, gram)
    block = (_build_by_block if term.options.by else _build_product_block)(term, gram, design)
    if design.intercept and not term.options.by:
        block = block.select(block.roughness > 0)
    penalties = block.penalties
    if term.options.shrink:
        penalties = np.vstack([penalties, ~penalties.any(axis=0) & (block.roughness > 0)])
    return CoordinateBlock(block.transform, penalties[penalties.any(axis=1)], block.roughness)


def build_coordinates(design: Design, basis: Basis, gram: np.ndarray) -> tuple[Coordinates, list[SmoothTerm]]:
    """Return the coordinates for one linear predictor, and the terms whose linear part earlier terms already span.

    `gram` is Z'WZ on `basis`, which retains every column of the smooth terms.
    """
    smooths = {
        term: span for term, span in zip(design.terms, design.spans, strict=True) if isinstance(term, SmoothTerm)
    }
    starts = np.searchsorted(basis.retained, [span.start for span in smooths.values()])
    spans = [slice(start, start + term.width) for start, term in zip(starts, smooths, strict=True)]
    smooth_columns = np.r_[*spans]
    count = len(parametric_columns := np.setdiff1d(np.arange(basis.rank), smooth_columns))
    blocks = [CoordinateBlock(np.eye(count), np.empty((0, count)), np.zeros(count, int))]
    blocks += [_build_term_block(term, gram[span, span], design) for term, span in zip(smooths, spans, strict=True)]
    full = Coordinates(tuple(blocks), np.concatenate([parametric_columns, smooth_columns]))
    is_retained = _find_identifiable(full, gram)
    masks = [is_retained[indices] for indices in full.indices]
    aliased = [
        term for term, block, mask in zip(smooths, blocks[1:], masks[1:], strict=True) if block.roughness[~mask].any()
    ]
    return replace(full, blocks=tuple(map(CoordinateBlock.select, blocks, masks, strict=True))), aliased


def _find_identifiable(coordinates: Coordinates, gram: np.ndarray) -> np.ndarray:
    """Return the mask of the coordinates that are penalised, or independent of the earlier unpenalised ones."""
    is_retained = coordinates.penalties.any(axis=0)
    unpenalised = np.flatnonzero(~is_retained)
    vectors = coordinates.expand(build_selection_matrix(len(is_retained), unpenalised))
    norms = np.sqrt(((products := vectors.T @ gram @ vectors).diagonal()).clip(1e-300))
    is_retained[unpenalised[factor_independent_columns(products / norms / norms[:, None], _MIN_PIVOT)[0]]] = True
    return is_retained
