"""The F, Wald or likelihood-ratio test of a model against a larger one that contains it."""

from dataclasses import dataclass, replace
from math import isnan
from typing import Any, Literal
from zlib import crc32

import numpy as np

from leastwise.data.block import Block
from leastwise.design.dataset import Dataset
from leastwise.design.matrix import Gram
from leastwise.design.recipe import Rows
from leastwise.design.terms import Design
from leastwise.errors import LeastwiseError, Option, format_list
from leastwise.inference.covariance import CovarianceSpec
from leastwise.inference.degrees_of_freedom import JointTest
from leastwise.models.core.estimators import Autoregressive, Mixed
from leastwise.models.core.fit import FittedModel
from leastwise.models.estimands import adjust_joint_test
from leastwise.models.fitting import fit_dataset
from leastwise.models.linear.likelihood import compute_likelihood_ratio_tests, restore_problem, scale_by_dispersion
from leastwise.models.mixed.structure import list_correlated_effects
from leastwise.solvers.linear.conditioning import build_normal_equations


@dataclass(frozen=True, repr=False)
class NestedTestResult:
    """Whether the larger model's extra terms add anything. `df_resid` is infinite for a chi-squared statistic."""

    method: Literal["f", "wald", "lr", "penalised_lr", "mixed_lr", "variance_lr"]
    covariance_spec: CovarianceSpec  # of the larger fit
    statistic: float  # F or chi-squared
    df: int  # the number of parameters that the larger model adds
    df_resid: float  # the second degrees of freedom of F
    p_value: float  # small if the extra terms add something


def test_nested_models(smaller: FittedModel, larger: FittedModel) -> NestedTestResult:
    _require_comparable(smaller, larger)
    _require_same_rows(smaller.require_dataset("lw.test"), larger.require_dataset("lw.test"))
    _require_nested(smaller, larger)
    _require_random_nested(smaller, larger)
    method, test = _compare_fits(smaller, larger)
    if test.df < 1:
        raise LeastwiseError("The two fits are the same model, so there is nothing to test.")
    return NestedTestResult(method, larger.covariance_spec, test.statistic, test.df, test.df_resid, test.p_value)


def _require_comparable(smaller: FittedModel, larger: FittedModel) -> None:
    kinds = [(type(fit.spec.estimator), fit.spec.family, fit.spec.penalty is None) for fit in (smaller, larger)]
    adds_groups = (
        smaller.spec.is_unpenalised_regression
        and smaller.spec.family == larger.spec.family
        and larger.recipe.random_effects
    )
    if smaller.recipe.design.has_smooths or larger.recipe.design.has_smooths:
        raise LeastwiseError(
            "Fits with penalised smooths are not nested. anova() tests each term, and in y ~ x + s(x) it tests the "
            "curve against a line."
        )
    if kinds[0] != kinds[1] and not adds_groups:
        raise LeastwiseError("The fits must be of one kind, from the same model function. See lw.compare.")
    if larger.spec.is_robust and smaller.spec.estimator != larger.spec.estimator:
        raise LeastwiseError(t"The fits must have the same {Option('quantile')}.")
    if smaller.spec.formula.later_parts != larger.spec.formula.later_parts:
        raise LeastwiseError("The fits must have the same fixed effects and instruments. See lw.compare.")
    if set(smaller.recipe.offsets) != set(larger.recipe.offsets):
        raise LeastwiseError("The fits have different offsets, so one does not contain the other. Give both the same.")
    if larger.estimate.covariance is None:
        raise LeastwiseError("A penalised, reduced or selected fit has no valid test. See lw.compare.")
    if smaller.spec.uses_firth > larger.spec.uses_firth:
        raise LeastwiseError(t"Only the smaller fit has {Option('firth', True)}. Give it to the larger fit too.")


def _compare_fits(smaller: FittedModel, larger: FittedModel) -> tuple[Any, JointTest]:
    """Return the method that suits the larger fit, and its test."""
    added_rank, df = larger.estimate.basis.rank - smaller.estimate.basis.rank, larger.estimate.df
    is_regression = larger.spec.is_unpenalised_regression
    has_only_wald_tests = isinstance(larger.spec.estimator, Autoregressive) or larger.spec.is_robust
    if (
        has_only_wald_tests
        or larger.spec.formula.later_parts
        or (is_regression and not larger.covariance_spec.is_classical)
    ):
        constraints = _build_constraints(smaller, larger)
        return "wald", adjust_joint_test(larger, constraints, larger.estimate.test_contrasts(constraints))
    if is_regression and larger.family.has_additive_errors:
        error_ratio = smaller.statistics["mse"] / (larger.statistics["mse"] or np.nan)
        return "f", JointTest.from_chi_squared(max(error_ratio - 1, 0) * df, added_rank, df)
    if larger.spec.uses_firth:  # both sides must carry the larger model's penalty
        (test,) = compute_likelihood_ratio_tests(*restore_problem(larger), [(_build_constraints(smaller, larger), 0)])
        return "penalised_lr", test
    # A rate or a fraction has a deviance but no likelihood.
    if is_regression and (larger.family.has_dispersion or larger.family.has_robust_default):
        gain = max(smaller.statistics["deviance"] - larger.statistics["deviance"], 0)
        test = scale_by_dispersion(JointTest.from_chi_squared(gain, added_rank), larger.family, larger.statistics, 1)
        return "f" if larger.family.has_dispersion else "lr", test
    smaller = _match_quadrature(smaller, larger)
    smaller_likelihood, smaller_count = smaller.part.compute_log_likelihood(smaller)
    larger_likelihood, larger_count = larger.part.compute_log_likelihood(larger)
    gain, added_count = larger_likelihood - smaller_likelihood, larger_count - smaller_count
    if isnan(gain):
        raise LeastwiseError("These fits have no likelihood to compare. Use anova() on the larger fit.")
    method = "variance_lr" if added_count > added_rank else "mixed_lr" if larger.recipe.random_effects else "lr"
    return method, JointTest.from_chi_squared(max(2 * gain, 0.0), added_count)


def _match_quadrature(smaller: FittedModel, larger: FittedModel) -> FittedModel:
    """Refit `smaller` with the quadrature rule of `larger`, so that the error of a Laplace approximation cancels."""
    estimator, point_count = smaller.spec.estimator, larger.statistics.get("quadrature_points")
    if not isinstance(estimator, Mixed) or smaller.statistics.get("quadrature_points") == point_count:
        return smaller
    spec = replace(smaller.spec, estimator=replace(estimator, quadrature_points=int(point_count or 1)))
    return fit_dataset(spec, smaller.require_dataset("lw.test"))


def _require_same_rows(smaller: Dataset, larger: Dataset) -> None:
    """Require that both datasets have the same response, weights and shared features, in any row order."""
    kinds, larger_columns = larger.recipe.kinds, set(larger.recipe.prediction_recipe.columns)
    shared = [name for name in smaller.recipe.prediction_recipe.columns if name in larger_columns]
    numeric = {name for name in shared if kinds[name].is_numeric and smaller.recipe.kinds[name].is_numeric}

    def encode_feature(block: Block, name: str) -> np.ndarray:
        if name in numeric:
            return np.nan_to_num(block.get_numbers(name))
        labels = block.get_labels(name)
        return np.array([*(crc32(level.encode()) for level in labels.levels), -1.0])[labels.codes]

    def compute_checksums(rows: Rows) -> np.ndarray:
        # Sums modulo 2**64 are exact and independent of row order.
        key = _hash_floats(rows.y) * _hash_floats(rows.apply_weights(np.ones(len(rows))))
        return np.array([key.sum(), *((key * _hash_floats(encode_feature(rows.block, name))).sum() for name in shared)])

    counts = smaller.row_counts.used_count, larger.row_counts.used_count
    if counts[0] != counts[1]:
        cause = f"{counts[0]:,} and {counts[1]:,} rows"
    elif (differs := smaller.reduce(compute_checksums) != larger.reduce(compute_checksums))[0]:
        cause = "different responses, rows or weights"
    elif differs.any():
        raise LeastwiseError(
            f"The fits have different values for {format_list(np.array(shared)[differs[1:]])}, so they cannot be "
            "compared. Fit both to one table. With arrays, the smaller fit's columns must be the larger one's first."
        )
    else:
        return
    raise LeastwiseError(
        f"The fits use {cause}, so they cannot be compared. Drop incomplete rows first, then fit both."
    )


def _hash_floats(values: np.ndarray) -> np.ndarray:
    """Hash each value to an odd integer, so that no product is zero modulo 2**64."""
    bits = (values + 0.0).view(np.uint64)
    return (bits ^ bits >> np.uint64(29)) | np.uint64(1)


def _require_nested(smaller: FittedModel, larger: FittedModel) -> None:
    """Terms that the larger fit lacks by name may still lie in its span, as x does in poly(x, 2)."""
    smaller_design, larger_design = smaller.recipe.design, larger.recipe.design
    dataset = larger.require_dataset("lw.test")
    extra = tuple(term for term in smaller_design.terms if term not in larger_design.terms)
    if not extra and larger_design.intercept >= smaller_design.intercept:
        return
    if all(name in dataset.source.names for name in smaller_design.columns):
        union = Design(larger_design.intercept or smaller_design.intercept, larger_design.terms + extra)
        joined = replace(dataset, recipe=replace(dataset.recipe, design=union))
        has_same_span = build_normal_equations(joined).basis.rank == build_normal_equations(dataset).basis.rank
        if has_same_span and joined.row_counts.used_count == dataset.row_counts.used_count:
            return
    raise _build_nesting_error(format_list([term.label for term in extra] or ["an intercept"]))


def _require_random_nested(smaller: FittedModel, larger: FittedModel) -> None:
    available = [({*term.group.columns}, {*term.names}) for term in list_correlated_effects(larger.recipe)]
    for term in list_correlated_effects(smaller.recipe):
        if not any({*term.group.columns} == columns and {*term.names} <= names for columns, names in available):
            raise _build_nesting_error(str(term))


def _build_nesting_error(missing: str) -> LeastwiseError:
    return LeastwiseError(f"The second fit must contain the first, but lacks {missing}. Give the smaller fit first.")


def _build_constraints(smaller: FittedModel, larger: FittedModel) -> np.ndarray:
    """Return the matrix C such that C @ coef = 0 restricts the larger model to the smaller."""
    smaller_basis, larger_basis, design = smaller.basis, larger.basis, smaller.recipe.design

    def sum_block(rows: Rows) -> tuple[Gram, np.ndarray]:
        z, weights = larger_basis.transform_rows(rows.x), rows.apply_weights(np.ones(len(rows)))
        smaller_z = smaller_basis.transform_rows(design.build_matrix(rows.block))
        return z.compute_gram(rows.weights), z.tdot(smaller_z.scale_rows(weights).toarray())

    gram, cross = larger.require_dataset("lw.test").reduce(sum_block)
    norms = np.sqrt((zz := gram.toarray()).diagonal())
    span = np.linalg.solve(zz / norms / norms[:, None], cross / norms[:, None])
    complement = np.linalg.qr(span, mode="complete")[0][:, smaller_basis.rank :].T * norms
    return np.kron(np.eye(larger.estimate.basis.rank // larger_basis.rank), complement)
