"""Multicollinearity: the generalised variance inflation factor (GVIF) of each feature."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import inf, nan
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from leastwise.design.terms import Design, Term
from leastwise.diagnostics.core.context import DiagnosticContext
from leastwise.diagnostics.core.projection import RANK_TOLERANCE
from leastwise.diagnostics.core.remedies import edit_terms, to_penalised
from leastwise.diagnostics.core.residuals import MAX_COLUMNS
from leastwise.diagnostics.records import CollinearityDiagnosis, Remedy
from leastwise.errors import LeastwiseError
from leastwise.models.core.estimators import ComponentModel, ErrorsInVariables, MaximumLikelihood
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.spec import ModelSpec
from leastwise.models.term_tests import format_term
from leastwise.notices import Notice
from leastwise.solvers.linear.basis import Basis
from leastwise.solvers.linear.cholesky import (
    factor_independent_columns,
    invert_upper,
    limit_blas_threads,
    solve_transposed,
)
from leastwise.solvers.linear.conditioning import build_normal_equations
lazy from leastwise.diagnostics.smooths import linearise_context

MATERIAL_INFLATION = 10.0

_MAX_PARTNERS = 5
_MIN_REDUCED_WIDTH = 100


@dataclass(frozen=True, eq=False)
class _FeatureTerms:
    """All the terms that read the same columns of the data, such as x and I(x^2)."""

    names: tuple[str, ...]
    terms: tuple[Term, ...]
    columns: np.ndarray

    @property
    def label(self) -> str:
        return ":".join(self.names)


def diagnose_collinearity(context: DiagnosticContext) -> CollinearityDiagnosis:
    if context.fit.recipe.design.has_smooths:
        return _test_linear_parts(context)
    diagnosis, estimator = _test_inflation(context), context.spec.estimator
    # Discriminant analysis with all its components has standard errors, and shrinks nothing.
    has_components = isinstance(estimator, ComponentModel) and not context.has_standard_errors
    if not (has_components or context.fit.statistics.get("alpha", 0) > 0):
        return diagnosis
    handled = Notice("handled", {"violation": "collinearity", "method": "components" if has_components else "penalty"})
    findings = [Notice("collinear_features", {"features": diagnosis.features})] * (diagnosis.verdict == "violated")
    return replace(diagnosis, verdict="ok", handled_by=handled, findings=(handled, *findings), remedy=None)


def compute_inflation_table(fit: FittedModel) -> dict[str, Any]:
    """Return each term's GVIF and GVIF^(1/(2 df)), as columns; infinite for a term that other terms duplicate."""
    design = fit.recipe.design
    if design.has_smooths:
        raise LeastwiseError("Variance inflation is not defined for penalised smooths. Write ns(x, df=4) for s(x).")
    if design.width > min(MAX_COLUMNS, fit.statistics["n"]):
        raise LeastwiseError(
            f"Variance inflation needs at most {MAX_COLUMNS:,} columns, and no more than rows, not {design.width:,}."
        )
    labels = [format_term(fit.spec.formula, term) for term in design.terms]
    features = [
        _FeatureTerms((label,), (term,), np.array(span, np.intp))
        for label, term, span in zip(labels, design.terms, design.spans, strict=True)
    ]
    if fit.recipe.absorbed:  # only the variation within the levels determines the coefficients
        fit = replace(fit, bread=fit.linear_predictor.bread)
    basis, coordinates, constant = compute_coordinates(fit)
    inflation, _ = _compute_inflation_factors(features, coordinates, constant)
    for label, partners in _find_aliased_features(features, basis, coordinates).items():
        inflation |= dict.fromkeys((label, *partners), inf)
    df = np.array([len(span) for span in design.spans], int)
    per_df = np.array([inflation.get(label, nan) for label in labels])
    with np.errstate(over="ignore"):
        return {"term": labels, "df": df, "vif": np.where(df > 0, per_df**df, nan), "std_error_ratio": np.sqrt(per_df)}


def _test_linear_parts(context: DiagnosticContext) -> CollinearityDiagnosis:
    """For a model with smooths, the remedy removes the most inflated feature."""
    linear, spec = linearise_context(context), context.spec
    diagnosis = _test_inflation(linear)
    if len(_group_terms(linear.fit.recipe.design)) < 2 <= len(context.fit.recipe.design.columns):
        # The other features are penalised whole, so they have no linear part to test.
        handled = Notice("handled", {"violation": "collinearity", "method": "penalty"})
        return replace(diagnosis, handled_by=handled, findings=(handled,))
    if diagnosis.remedy is None:
        return diagnosis
    terms = (term for term in context.fit.recipe.design.terms if diagnosis.features[0] in term.columns)
    return replace(diagnosis, remedy=Remedy(edit_terms(spec, remove=map(spec.formula.get_term_node, terms))))


def _test_inflation(context: DiagnosticContext) -> CollinearityDiagnosis:
    design = context.fit.recipe.design
    features = {feature.label: feature for feature in _group_terms(design)}
    if len(features) < 2:
        return CollinearityDiagnosis(verdict="ok", findings=(Notice("single_feature"),), test="gvif", effect=1.0)
    is_wide = not context.has_standard_errors and design.width >= context.dataset.row_counts.used_count
    if is_wide or design.width > MAX_COLUMNS:
        finding = Notice("too_many_columns", {"max_columns": MAX_COLUMNS})
        return CollinearityDiagnosis(verdict="untestable", findings=(finding,))
    with limit_blas_threads(design.width):
        basis, coordinates, constant = compute_coordinates(context.fit)
        inflation, partners = _compute_inflation_factors(features.values(), coordinates, constant)
        aliased = _find_aliased_features(features.values(), basis, coordinates)
    inflation, partners = inflation | dict.fromkeys(aliased, inf), partners | aliased
    largest = max(inflation.values(), default=1.0)
    diagnosis = CollinearityDiagnosis(
        verdict="ok",
        findings=(Notice("low_inflation", {"inflation": largest}),),
        test="gvif",
        effect=largest,
        inflation=inflation,
    )
    if largest < MATERIAL_INFLATION:
        return diagnosis
    inflated = [label for label in inflation if inflation[label] >= MATERIAL_INFLATION]
    worst, *others = inflated = sorted(inflated, key=lambda label: -inflation[label])
    finding = Notice("aliased_feature", {"feature": worst, "partners": partners[worst]})
    if not aliased:
        finding = Notice("high_inflation", {**finding.parameters, "inflation": largest, "others": tuple(others)})
    return replace(
        diagnosis,
        verdict="violated",
        findings=(finding,),
        features=tuple(dict.fromkeys(name for label in inflated for name in features[label].names)),
        partners={label: partners[label] for label in inflated},
        remedy=Remedy(_build_remedy(context, [features[label] for label in aliased or [worst]], bool(aliased))),
    )


def _build_remedy(context: DiagnosticContext, features: list[_FeatureTerms], is_aliased: bool) -> ModelSpec:
    spec = context.spec
    if not is_aliased and (spec.is_unpenalised_regression or isinstance(spec.estimator, ErrorsInVariables)):
        return to_penalised(spec)
    terms = (term for feature in features for term in feature.terms)
    return edit_terms(spec, remove=map(context.fit.spec.formula.get_term_node, terms))


def _group_terms(design: Design) -> list[_FeatureTerms]:
    term_indices: dict[frozenset[str], list[int]] = {}
    for index, term in enumerate(design.terms):
        term_indices.setdefault(frozenset(term.columns), []).append(index)
    return [
        _FeatureTerms(
            design.terms[indices[0]].columns,
            tuple(design.terms[k] for k in indices),
            np.array([column for k in indices for column in design.spans[k]], np.intp),
        )
        for indices in term_indices.values()
    ]


def compute_coordinates(fit: FittedModel) -> tuple[Basis, np.ndarray, np.ndarray | None]:
    """Return the basis, the design's columns in an orthonormal basis, and the constant's direction if it is spanned.

    Coordinates keep the precision of nearly dependent columns, which their cross-products would lose.
    """
    intercept = fit.recipe.design.intercept
    is_likelihood_fit = isinstance(fit.spec.estimator, MaximumLikelihood) and fit.estimate.covariance is not None
    # With smooths, the bread includes the penalties and is singular, so it does not give the cross-products.
    if fit.bread is not None and not fit.recipe.design.has_smooths and intercept and is_likelihood_fit:
        system, basis, inverse = None, fit.basis, np.linalg.cholesky(fit.bread[::-1, ::-1])[::-1, ::-1]
    else:
        dataset = fit.require_dataset("Variance inflation")
        system = build_normal_equations(dataset)
        basis, inverse = system.basis, system.inverse_factor
    coordinates = np.zeros((basis.rank, len(basis.shift)))
    coordinates[:, basis.retained] = invert_upper(basis.to_shifted_coef(inverse)[basis.retained])
    if intercept or system is None:
        return basis, coordinates, np.eye(1, basis.rank)[0]
    gram = system.cross_products.gram
    if len(gram.column_sums) != basis.rank:
        gram = dataset.reduce(lambda rows: basis.transform_rows(rows.x).compute_gram(rows.weights))
    constant = np.dot(gram.column_sums, inverse) / gram.total_weight**0.5
    return basis, coordinates, constant if np.dot(constant, constant) > 1 - 1e-9 else None


def _compute_inflation_factors(
    features: Iterable[_FeatureTerms], coordinates: np.ndarray, constant: np.ndarray | None
) -> tuple[dict[str, float], dict[str, tuple[str, ...]]]:
    """Return Fox and Monette's GVIF^(1/df) of each feature, and the features that each inflated one depends on."""
    if constant is not None:
        coordinates = coordinates - np.outer(constant, np.dot(constant, coordinates))
    norms = np.linalg.norm(coordinates, axis=0)
    coordinates = coordinates / np.where(norms > 0, norms, 1)
    features = sorted(features, key=lambda feature: len(feature.names))
    blocks: dict[_FeatureTerms, np.ndarray] = {}
    dfs = []
    for feature in features:
        block = coordinates[:, feature.columns[norms[feature.columns] > 0]]
        if block.size and _is_dominant_factor(feature, features):
            blocks[feature], df = _reduce_factor_block(block, np.delete(coordinates, feature.columns, axis=1))
            dfs.append(df)
            continue
        # An interaction counts only for what it adds to its main effects, which does not depend on their origin.
        main_effects = (
            [b for f, b in blocks.items() if set(f.names) < set(feature.names)] if len(feature.names) > 1 else []
        )
        if (block := _orthonormalise_block(block, main_effects)).size:
            blocks[feature] = block
            dfs.append(block.shape[1])
    if not blocks:
        return {}, {}
    labels, sizes = [feature.label for feature in blocks], np.array([block.shape[1] for block in blocks.values()])
    factor = np.asarray(np.linalg.qr(np.hstack(list(blocks.values())), mode="r"))
    inverse = invert_upper(factor) if len(factor) == sizes.sum() else np.linalg.pinv(factor)
    edges, inflation, partners = np.cumsum(sizes) - sizes, {}, {}
    for k, (label, start, size, df) in enumerate(zip(labels, edges, sizes, dfs, strict=True)):
        inverse_rows = inverse[start : start + size]
        inner = np.dot(inverse_rows, inverse_rows.T)
        inflation[label] = max(float(inner[0, 0] if df == 1 else np.exp(np.linalg.slogdet(inner)[1] / df)), 1.0)
        if inflation[label] >= MATERIAL_INFLATION:
            covariances = np.sqrt(np.add.reduceat((np.dot(inverse_rows, inverse.T) ** 2).sum(axis=0), edges))
            covariances[k] = 0
            order = np.argsort(-covariances)[:_MAX_PARTNERS]
            partners[label] = tuple(labels[j] for j in order if covariances[j] >= covariances.max() / 4)
    return inflation, partners


def _is_dominant_factor(feature: _FeatureTerms, features: list[_FeatureTerms]) -> bool:
    """Whether `feature` is one factor that is in no interaction, with many more columns than all the others."""
    others = [other for other in features if other is not feature] if len(feature.columns) > _MIN_REDUCED_WIDTH else []
    is_factor = len(feature.names) == len(feature.terms) == len(feature.terms[0].factors) == 1
    is_crossed = any(feature.names[0] in other.names for other in others)
    return is_factor and not is_crossed and 0 < 2 * sum(len(other.columns) for other in others) < len(feature.columns)


def _reduce_factor_block(block: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, int]:
    """Return orthonormal columns that span the projection of `others` onto the span of `block`, and its rank.

    The rest of that span is orthogonal to every other column, so it changes no determinant. Indicators are well
    conditioned, so their cross-products lose no precision.
    """
    retained, factor = factor_independent_columns(np.dot(block.T, block), RANK_TOLERANCE)
    directions = np.linalg.qr(solve_transposed(factor, np.dot(block.T, others)[retained]))[0]
    return np.dot(block[:, retained], solve_triangular(factor, directions)), len(retained)


def _orthonormalise_block(block: np.ndarray, main_effects: list[np.ndarray]) -> np.ndarray:
    """Return an orthonormal basis of the unit-norm columns `block`, after projecting out `main_effects`."""
    if not block.size or (block.shape[1] == 1 and not main_effects):
        return block
    if main_effects:
        projected = np.linalg.qr(np.hstack(main_effects))[0]
        block = block - np.dot(projected, np.dot(projected.T, block))
    q, r = np.linalg.qr(block)
    return q[:, np.abs(r.diagonal()) > 1e-13]


def _find_aliased_features(
    features: Iterable[_FeatureTerms], basis: Basis, coordinates: np.ndarray
) -> dict[str, tuple[str, ...]]:
    """Return the features with an aliased column, and those it is a combination of. Empty cells do not count."""
    owners = {int(column): feature for feature in features for column in feature.columns}
    norms, partners_by_label = np.linalg.norm(coordinates, axis=0), dict[str, tuple[str, ...]]()
    for column, relation in zip(basis.aliased.tolist(), basis.null_space.T, strict=False):
        owner, shares = owners.get(column), np.abs(relation) * norms
        if owner is None or (len(owner.names) > 1 and any(len(term.variables) > 1 for term in owner.terms)):
            continue
        involved = (owners.get(k) for k in np.flatnonzero(shares > 1e-6 * shares.max()).tolist())
        if partners := tuple(dict.fromkeys(f.label for f in involved if f is not None and f is not owner)):
            partners_by_label.setdefault(owner.label, partners)
    return partners_by_label
