"""What a mixed model adds to a fit."""

from dataclasses import dataclass, replace

import numpy as np

from leastwise.models.core.estimators import Mixed
from leastwise.models.core.fit import FittedModel, ModelPart
from leastwise.models.core.intervals import PredictionOptions, Predictor
from leastwise.models.core.residual_variance import ResidualVarianceModel, fit_smearing
from leastwise.models.core.row_diagnostics import compute_row_diagnostics
from leastwise.models.mixed.prediction import GroupedPredictor, MixedLinearPredictor
from leastwise.models.mixed.structure import GroupingFactor, group_random_effects
from leastwise.solvers.mixed.equations import MixedModelEquations, SparseEntries


@dataclass(frozen=True, eq=False)
class RandomEffectsPart(ModelPart):
    shifts: tuple[np.ndarray, ...]  # by grouping factor: see `GroupingFactor`
    effects: tuple[np.ndarray, ...]  # by grouping factor, levels × shifted columns
    covariances: tuple[np.ndarray, ...]  # of each set of correlated effects
    equations: MixedModelEquations

    def build_linear_predictor(self, fit: FittedModel) -> MixedLinearPredictor:
        assert isinstance(fit.spec.estimator, Mixed)
        return MixedLinearPredictor(
            fit.estimate,
            fit.family,
            fit.basis,
            fit.bread,
            factors=tuple(map(GroupingFactor, group_random_effects(fit.recipe), self.shifts, strict=False)),
            effects=self.effects,
            equations=self.equations,
            is_corrected=fit.spec.estimator.correction is not None,
        )

    def build_predictor(self, fit: FittedModel, options: PredictionOptions) -> Predictor:
        assert fit.residual_variance is not None
        predictor = replace(self.build_linear_predictor(fit), population=options.population)
        return GroupedPredictor(predictor, fit.response_transform, fit.residual_variance)

    def fit_residual_variance(self, fit: FittedModel) -> ResidualVarianceModel:
        model, dataset = self.estimate_error_variance(fit), fit.require_dataset("The residual variance model")
        # Residuals are shrunk by the fitted effects, so only their shape is taken from them, not their size.
        shrunk = replace(model, variance=fit.statistics["mse"])
        smeared = fit_smearing(shrunk, dataset, fit.linear_predictor.compute_fitted, fit.response_transform)
        return replace(model, smearing=smeared.smearing)

    def compute_row_diagnostics(self, fit: FittedModel) -> dict[str, np.ndarray]:
        dataset, df = fit.require_dataset("rows()"), self.equations.point.problem.df
        return compute_row_diagnostics(dataset, fit.linear_predictor, fit.statistics["sigma"], df)

    def compute_log_likelihood(self, fit: FittedModel) -> tuple[float, int]:
        """Always the unrestricted likelihood: restricted ones cannot be compared between different fixed terms."""
        return -self.equations.compute_ml_deviance() / 2, fit.estimate.basis.rank + self.variance_parameter_count

    @property
    def variance_parameter_count(self) -> int:
        return sum(len(matrix) * (len(matrix) + 1) // 2 for matrix in self.covariances)

    def get_design_sums(self) -> tuple[tuple[np.ndarray, ...], tuple[SparseEntries, ...]]:
        """Return each level's unweighted ZᵀZ by grouping factor, and Z_fᵀZ_h for each pair of factors."""
        return tuple(sums[:, :, : sums.shape[1]] for sums in self.equations.within), self.equations.between
