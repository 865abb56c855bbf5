"""What a generalised mixed model adds to a fit."""

from dataclasses import dataclass, replace

import numpy as np

from leastwise.models.core.fit import FittedModel, ModelPart
from leastwise.models.core.intervals import PredictionOptions, Predictor
from leastwise.models.mixed.generalised.prediction import GeneralisedLinearPredictor, GeneralisedPredictor
from leastwise.models.mixed.result import RandomEffectsPart
from leastwise.solvers.mixed.equations import SparseEntries
from leastwise.solvers.mixed.likelihood import CovarianceRoots


@dataclass(frozen=True, eq=False)
class GeneralisedEffectsPart(RandomEffectsPart):
    """`equations` is the working linear model at the optimum, whose predicted effects are the conditional modes."""

    perturbed_roots: tuple[CovarianceRoots, ...]  # after a step along each independent error of the variances
    coef_gradients: np.ndarray  # the change in the coefficients per standard error of each, shape (directions, rank)
    group_grams: tuple[np.ndarray, ...]  # by grouping factor, each level's unweighted ZᵀZ
    crossings: tuple[SparseEntries, ...]  # the unweighted Z_fᵀZ_h for each pair f < h

    def build_linear_predictor(self, fit: FittedModel) -> GeneralisedLinearPredictor:
        return GeneralisedLinearPredictor(
            **vars(super().build_linear_predictor(fit)),
            perturbed_roots=self.perturbed_roots,
            coef_gradients=self.coef_gradients,
        )

    def build_predictor(self, fit: FittedModel, options: PredictionOptions) -> Predictor:
        predictor = replace(self.build_linear_predictor(fit), population=options.population)
        return GeneralisedPredictor(predictor, options.weight_column)

    def compute_row_diagnostics(self, fit: FittedModel) -> dict[str, np.ndarray]:
        return ModelPart.compute_row_diagnostics(self, fit)

    def compute_log_likelihood(self, fit: FittedModel) -> tuple[float, int]:
        return fit.statistics["log_likelihood"], fit.estimate.basis.rank + self.variance_parameter_count

    def get_design_sums(self) -> tuple[tuple[np.ndarray, ...], tuple[SparseEntries, ...]]:
        return self.group_grams, self.crossings
