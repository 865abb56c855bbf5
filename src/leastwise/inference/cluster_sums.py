"""The sums over clusters that one traversal yields: the adjusted meat, and a bound on its sampling variance."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
lazy import scipy.sparse

from leastwise.inference.wide_clusters import WideCluster
from leastwise.inference.working_model import AdjustedBatch, WorkingModel

_ROWS_PER_PRODUCT = 1024
_NEGLIGIBLE_LEVERAGE = 1e-3  # every contrast then has 1,000 degrees of freedom, and the bound is within 0.1%


@dataclass(eq=False)
class ScoreSums:
    """The meat with each residual times its adjustment to some power, and the directions of leverage 1."""

    meat: np.ndarray  # shape (q, q)
    directions: list[np.ndarray]  # each of shape (m, p)

    @staticmethod
    def from_batches(model: WorkingModel, batches: Iterable[AdjustedBatch], power: int = 1) -> ScoreSums:
        sums = ScoreSums(np.zeros((model.width, model.width)), [np.empty((0, len(model.bread)))])
        for batch in batches:
            sums.add_batch(model, batch, power)
        return sums

    def add_batch(self, model: WorkingModel, batch: AdjustedBatch, power: int = 1) -> None:
        factors = (batch.rows.residuals * np.sqrt(batch.frequencies)[:, None])[..., None]
        for _ in range(power):
            factors = batch.adjust(factors)
        batch.rows.add_gram(self.meat, factors.mT @ batch.rows.values)
        if not batch.adjustments.all():
            self.directions.append(model.find_undefined_directions(batch))

    def add_wide_cluster(self, cluster: WideCluster) -> None:
        score = np.zeros(len(self.meat))
        score[cluster.columns] = cluster.compute_adjusted_score()
        self.meat += np.outer(score, score)


@dataclass(eq=False)
class BoundSums:
    """For each column of the loadings, the mean of its CR2 variance estimate and a bound on that estimate's variance.

    In the notation of `bell_mccaffrey`: the residual covariance is a projection, so sum(P²) is at most the sum over
    clusters of P_gg |a_g|². The bound exceeds the exact value by about the factor 1 / (1 - leverage).
    """

    mean: np.ndarray
    variance: np.ndarray
    meat: np.ndarray  # this and `weighted_meat` are those of `VarianceBounds`, shape (q, q)
    weighted_meat: np.ndarray
    wide_count: int = 0  # clusters that were added without being diagonalised
    influential_count: int = 0  # batches with a leverage that is not negligible

    @staticmethod
    def from_batches(model: WorkingModel, loadings: np.ndarray, batches: Iterable[AdjustedBatch]) -> BoundSums:
        count, shape = loadings.shape[1], (model.width, model.width)
        sums = BoundSums(np.zeros(count), np.zeros(count), np.zeros(shape), np.zeros(shape))
        for batch in batches:
            sums.add_batch(model, loadings, batch)
        return sums

    def add_batch(self, model: WorkingModel, loadings: np.ndarray, whole: AdjustedBatch) -> None:
        self.influential_count += bool(whole.adjustments.max() ** 2 > 1 + _NEGLIGIBLE_LEVERAGE)
        for batch in whole.split(loadings.shape[1], 0, self.meat.size):
            rows, squares = batch.rows, batch.compute_squared_influences(loadings)
            inflations = batch.adjustments**2
            expectations = inflations * batch.variances.clip(0) * batch.frequencies[:, None]
            if model.has_sampling_weights:  # a residual variance can exceed 1
                inflations *= batch.variances.clip(1) if batch.hat is None else 2 - batch.variances
            diagonal, norms = (np.stack([expectations, inflations], 1) @ squares).swapaxes(0, 1)
            self.mean += diagonal.sum(axis=0)
            self.variance += 2 * np.einsum("gj,gj->j", diagonal, norms)
            scaled = rows.values * np.sqrt(expectations)[..., None] if batch.hat is None else rows.values
            rows.add_gram(self.meat, scaled)
            rows.add_gram(self.weighted_meat, scaled * np.sqrt(model.bound_relative_variances(batch))[:, None, None])

    def add_wide_cluster(self, loadings: np.ndarray, cluster: WideCluster) -> None:
        inflation, local_loadings = 1 / (1 - cluster.max_leverage), loadings[cluster.columns]
        diagonal = np.zeros(loadings.shape[1])
        for start in range(0, len(cluster.residuals), _ROWS_PER_PRODUCT):
            influence = cluster.values[start : start + _ROWS_PER_PRODUCT] @ local_loadings
            diagonal += np.einsum("rj,rj->j", influence, influence)
        self.mean += diagonal
        self.variance += 2 * inflation * diagonal**2
        gram = scipy.sparse.coo_array(cluster.values.T @ cluster.values)
        total_leverage = np.dot(cluster.bread[gram.coords], gram.data)
        cells = cluster.columns[gram.row], cluster.columns[gram.col]
        self.meat[cells] += gram.data
        self.weighted_meat[cells] += gram.data * ((total_leverage + cluster.max_leverage) * inflation)
        self.wide_count += 1
