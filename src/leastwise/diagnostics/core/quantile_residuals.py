"""Randomised quantile residuals (Dunn and Smyth), which are standard normal in any family that fits."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from leastwise.design.dataset import Dataset
from leastwise.families.family import Distribution
from leastwise.models.core.dispersion import DispersionModel
from leastwise.models.core.fit import FittedModel
from leastwise.models.sample import RowSample, collect_sample

_MIN_TAIL_PROBABILITY = 1e-15


@dataclass(frozen=True, eq=False)
class FittedResponses:
    """Some observations of a GLM's numeric response. Each array has shape (n,)."""

    fit: FittedModel
    y: np.ndarray
    mean: np.ndarray
    precision: np.ndarray  # the values of `fit.precision_column`, or ones

    @staticmethod
    def from_sample(fit: FittedModel, sample: RowSample, indices: np.ndarray) -> FittedResponses:
        precision = sample.weights if sample.trials is None else sample.trials
        precision = precision[indices] if fit.precision_column and precision is not None else np.ones(len(indices))
        return FittedResponses(fit, sample.y[indices], fit.family.compute_mean(sample.fitted[indices]), precision)

    @property
    def dispersion_model(self) -> DispersionModel:
        return self.fit.dispersion_model or DispersionModel(1.0)

    @cached_property
    def is_count(self) -> bool:
        """Whether the response, times its exposure or trials, is a count."""
        if self.fit.family.is_count:
            counts = self.y * self.precision
            return bool((np.abs(counts - counts.round()) < 1e-6).all())
        return self.dispersion_model.has_trials

    @property
    def has_distribution(self) -> bool:
        """False where only a mean and a variance are modelled: a rate, or a fraction that reaches 0 or 1."""
        if self.fit.family.is_count:
            return self.is_count
        if any(self.dispersion_model.boundary_shares):
            return False
        return self.fit.dispersion_model is not None and self.dispersion_model.constant > 0

    @cached_property
    def distribution(self) -> Distribution:
        """The distribution that prediction intervals use, which includes any overdispersion."""
        return self.dispersion_model.build_distribution(self.fit.family, self.mean, self.precision)

    def compute_probability_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return P(Y < y) and P(Y <= y)."""
        upper = self.distribution.cdf(self.y)
        if self.is_count:
            return self.distribution.cdf(self.y - 0.5 / self.precision), upper
        return np.where((self.y == 0) & ~self.fit.family.is_in_support(self.y - 1), 0, upper), upper

    @cached_property
    def quantile_residuals(self) -> np.ndarray:
        """The draws are assigned in the order of the sorted observations, so the row order does not change them."""
        (lower, upper), draws = self.compute_probability_bounds(), np.empty(len(self.y))
        # With one seed for all data, its first draws would bias every test of a given size in the same way.
        generator = np.random.default_rng(np.unique(self.y, return_counts=True)[1][:100])
        draws[np.lexsort((self.mean, self.precision, self.y))] = generator.random(len(draws))
        probabilities = lower + draws * (upper - lower)
        return special.ndtri(probabilities.clip(_MIN_TAIL_PROBABILITY, 1 - _MIN_TAIL_PROBABILITY))


def compute_tail_probabilities(fit: FittedModel, dataset: Dataset, row_numbers: tuple[int, ...]) -> np.ndarray:
    """Return a p-value for the response of each of `row_numbers` in `dataset`, allowing for the fit's dispersion."""
    sample = collect_sample(
        dataset, fit.linear_predictor, lambda rows: np.flatnonzero(np.isin(rows.block.row_numbers, row_numbers))
    )
    indices = (sample.row_numbers == np.array(row_numbers)[:, None]).argmax(axis=1)
    if fit.classes:  # the probability of the observed class
        return np.exp(-fit.family.compute_derivatives(sample.fitted, sample.y).losses)[indices]
    responses = FittedResponses.from_sample(fit, sample, indices)
    lower, upper = responses.compute_probability_bounds()
    boundaries = [bound for bound in (0, 1) if responses.dispersion_model.boundary_shares[bound]]
    return np.where(np.isin(responses.y, boundaries), 1, 2 * np.minimum(upper, 1 - lower))
