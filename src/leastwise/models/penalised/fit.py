"""A penalised fit in any family, and what it adds to the record of a fit."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import nan

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.one_hot import OneHotCoding
from leastwise.errors import LeastwiseError
from leastwise.families.family import Family
from leastwise.inference.estimate import Estimate
from leastwise.models.core.classes import get_classes
from leastwise.models.core.fit import FittedModel, ModelPart, create_fit
from leastwise.models.core.penalty import PenaltySpec
from leastwise.models.core.residual_variance import HeldOutError
from leastwise.models.core.spec import ModelSpec
from leastwise.models.penalised.backend import FinalSolution
from leastwise.models.penalised.driver import build_backend, build_path, get_backend_type
from leastwise.models.penalised.path import CoefficientPath
from leastwise.models.penalised.tuning import ValidationCurve, compute_validation_curve, search_grid
from leastwise.notices import Notice
from leastwise.resampling.folds import build_folds, build_half_samples, build_single_partition
from leastwise.resampling.stability import Stability
from leastwise.solvers.glm.theta import EtaFunction, alternate_theta
from leastwise.solvers.linear.basis import Basis

_MAX_PATH_TERMS = 200
_REFIT_BUDGET = 40 * 9**2  # 40 refits with 10 classes
_MIN_REFITS = 10


@dataclass(frozen=True, eq=False)
class PenaltyPart(ModelPart):
    column_sds: np.ndarray  # with divisor n, one for each coefficient
    curve: ValidationCurve | None  # None unless cross-validation chose alpha
    path: CoefficientPath | None  # likewise

    def get_validation_curve(self, fit: FittedModel) -> ValidationCurve | None:
        """Return the curve that chose alpha, or cross-validate the given alpha; None if the rows cannot be split."""
        if self.curve is not None:
            return self.curve
        dataset = fit.require_dataset("The held-out error")
        try:
            folds = build_folds(dataset, fit.spec.cross_validation)
        except LeastwiseError:
            dataset.reduce(len)  # changed data must raise, and not be mistaken for data too small to split
            return None
        assert fit.spec.penalty is not None
        backend = build_backend(dataset, fit.family, fit.spec.penalty, folds)
        return compute_validation_curve(backend, np.array([fit.statistics["alpha"]]))

    def compute_held_out_error(self, fit: FittedModel) -> HeldOutError | None:
        """Unlike the residuals, it includes the coefficients' variance and the penalty's bias."""
        if not fit.family.has_additive_errors:
            return None
        if (curve := self.get_validation_curve(fit)) is None:
            return HeldOutError(nan, 1)
        error = float(curve.errors[curve.select_candidate(fit.spec.cross_validation.rule)])
        mean_weight = float(curve.fold_weights.sum() / curve.row_count)
        return HeldOutError.from_cross_validation(error * mean_weight, curve.row_count, mean_weight)

    def compute_stability(self, fit: FittedModel) -> Stability:
        """Refit at the same alpha on random halves of the rows."""
        dataset, family = fit.require_dataset("Resampling"), fit.family
        coding = OneHotCoding.from_design(dataset.recipe.design)
        sample_count, partition_count = get_backend_type(family).plan_half_samples(coding.full_design.width)
        # A refit costs the square of the number of linear predictors.
        sample_count = min(sample_count, max(_REFIT_BUDGET // family.predictor_count**2, _MIN_REFITS))
        halves = build_half_samples(dataset, sample_count, partition_count, fit.spec.cross_validation.seed)
        assert fit.spec.penalty is not None
        refits = build_backend(dataset, family, fit.spec.penalty, halves).refit_folds(fit.statistics["alpha"])
        contrasts = coding.to_contrasts(np.array(refits)) if refits else np.empty(0)
        return Stability.from_refits(contrasts, fit.estimate.design_coef, coding.design)


def fit_penalised(spec: ModelSpec, penalty: PenaltySpec, dataset: Dataset) -> FittedModel:
    def solve_for_family(family: Family) -> tuple[FittedModel, EtaFunction]:
        fit = _fit_with_family(spec, penalty, dataset, family)
        return fit, fit.linear_predictor.compute_fitted

    family = spec.family.for_level_count(len(get_classes(dataset.recipe)))
    # Cross-validation moves alpha along a grid, so that theta converges only roughly.
    return alternate_theta(dataset, family, solve_for_family, 0.05 if penalty.selects_alpha else 1e-7)[1]


def _fit_with_family(spec: ModelSpec, penalty: PenaltySpec, dataset: Dataset, family: Family) -> FittedModel:
    """Fit at one alpha, at the best of several, or at the best of the default grid."""
    # A fixed alpha needs folds only for `get_validation_curve`, but invalid ones are reported now.
    if penalty.selects_alpha or spec.cross_validation.folds is not None:
        folds = build_folds(dataset, spec.cross_validation)
    backend = build_backend(dataset, family, penalty, folds if penalty.selects_alpha else build_single_partition())
    curve, index, alphas = None, 0, -np.sort(-np.array(penalty.alphas or ()))
    if penalty.selects_alpha:
        curve = search_grid(backend) if penalty.alphas is None else compute_validation_curve(backend, alphas)
        alphas, index = curve.alphas, curve.select_candidate(spec.cross_validation.rule)
    solved, columns = backend.solve_path(alphas), backend.summarise_columns()
    final, coding = solved.finalise(index), OneHotCoding.from_design(dataset.recipe.design)
    means, sds = columns.mean[coding.reported_indices], columns.sd[coding.reported_indices]
    estimate, basis = _build_estimate(dataset, coding, final, means)
    statistics = final.statistics | {"alpha": float(alphas[index]), "l1_ratio": penalty.l1_ratio}
    statistics["optimality_error"] = float(solved.violations[index])
    notices, path = list(final.notices), None
    if len(constant := np.flatnonzero(columns.is_degenerate[coding.reported_indices])):
        names = tuple(coding.design.names[column] for column in constant)
        notices.insert(0, Notice("penalised_constant_columns", {"columns": names}))
    if curve is not None:
        statistics |= backend.summarise_held_out_error(float(curve.errors[index]))
        notices += _generate_selection_notices(family, coding, final, curve, index)
        path = build_path(dataset, backend, alphas, solved).keep_largest(_MAX_PATH_TERMS)
    return create_fit(
        spec,
        dataset,
        estimate,
        notices,
        column_means=means,
        statistics={**statistics, **family.get_estimates()},
        part=PenaltyPart(np.tile(sds, family.predictor_count), curve, path),
        predictor_basis=basis if family.predictor_count > 1 else None,
    )


def _build_estimate(
    dataset: Dataset, coding: OneHotCoding, final: FinalSolution, means: np.ndarray
) -> tuple[Estimate, Basis]:
    """Dense columns far from zero stay shifted, so that predictions keep their precision."""
    coef, shift = coding.to_contrasts(final.coef), final.shift[coding.reported_indices]
    shifted_coef = coef.copy()
    if shift.any():
        shift[dataset.get_pilot_rows().x.layout.sparse] = 0
        shifted_coef[:, 0] = final.mean_predictor - coef[:, 1:] @ (means - shift)[1:]
    basis = Basis.from_shift(shift)
    return Estimate(basis.stack_copies(len(coef)), shifted_coef.ravel(), coef.ravel()), basis


def _generate_selection_notices(
    family: Family, coding: OneHotCoding, final: FinalSolution, curve: ValidationCurve, index: int
) -> Iterator[Notice]:
    if skipped := curve.scheme.fold_count - len(curve.fold_weights):
        yield Notice("penalised_folds_skipped", {"count": skipped, "is_categorical": family.is_categorical})
    slopes, errors = final.coef[:, int(coding.design.intercept) :], curve.errors
    if slopes.size and not slopes.any() and Notice("penalised_constant_response") not in final.notices:
        yield Notice("penalised_all_zero")
    elif family.is_categorical and 0 < index == len(errors) - 1 and errors[index] < 0.99 * errors[index - 1]:
        yield Notice("penalised_possible_separation")
