"""The choice of a backend for any family, and the coefficient path that it solves."""

from typing import Any

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.one_hot import OneHotCoding
from leastwise.design.terms import Design
from leastwise.families.family import Family
from leastwise.models.core.classes import build_coefficient_names
from leastwise.models.core.penalty import PenaltySpec
from leastwise.models.penalised.backend import PathBackend, SolvedPath
from leastwise.models.penalised.least_squares_backend import LeastSquaresBackend
from leastwise.models.penalised.path import CoefficientPath
from leastwise.resampling.folds import Folds, build_single_partition
lazy from leastwise.models.penalised.proximal_backend import ProximalBackend


def compute_path(dataset: Dataset, family: Family, penalty: PenaltySpec) -> CoefficientPath:
    """Solve for every alpha without cross-validation. Given alphas keep their order."""
    backend = build_backend(dataset, family, penalty, build_single_partition())
    alphas = np.concatenate(backend.build_grid_stages()) if penalty.alphas is None else np.array(penalty.alphas)
    order = np.argsort(-alphas, kind="stable")
    original_order = np.argsort(order) if (np.diff(order) != 1).any() else slice(None)  # a slice avoids a copy
    return build_path(dataset, backend, alphas, backend.solve_path(alphas[order]), original_order)


def find_dropped_terms(design: Design, coef: np.ndarray) -> tuple[str, ...]:
    """Return the labels of the formula terms whose coefficients are zero in every linear predictor."""
    is_used = coef.reshape(-1, design.width).any(axis=0).tolist()
    pairs = zip(design.terms, design.spans, strict=True)
    return tuple(term.label for term, span in pairs if not any(is_used[span.start : span.stop]))


def get_backend_type(family: Family) -> type[PathBackend]:
    return LeastSquaresBackend if family.has_additive_errors else ProximalBackend


def build_backend(dataset: Dataset, family: Family, penalty: PenaltySpec, folds: Folds) -> PathBackend:
    return get_backend_type(family)(dataset, family, penalty, OneHotCoding.from_design(dataset.recipe.design), folds)


def build_path(
    dataset: Dataset, backend: PathBackend, alphas: np.ndarray, solved: SolvedPath, order: Any = slice(None)
) -> CoefficientPath:
    """Return the path on the design's columns. With several linear predictors, `intercepts` has a column for each."""
    coding = OneHotCoding.from_design(dataset.recipe.design)
    first, all_coefs = int(coding.design.intercept), coding.to_contrasts(solved.coefs[order])
    coefs, intercepts = all_coefs[:, :, first:].reshape(len(alphas), -1), all_coefs[:, :, :first].sum(axis=2)
    names, predictor_count = coding.design.names[first:], all_coefs.shape[1]
    return CoefficientPath(
        alphas=alphas,
        terms=names if predictor_count == 1 else build_coefficient_names(dataset.recipe, names),
        coefs=coefs,
        intercepts=intercepts[:, 0] if predictor_count == 1 else intercepts,
        column_sds=np.tile(backend.summarise_columns().sd[coding.reported_indices][first:], predictor_count),
        nonzero=np.count_nonzero(coefs, axis=1),
        kkt_violation=float(solved.violations.max()),
    )
