"""Linear discriminants: the directions that maximise between-class relative to within-class variance."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leastwise.solvers.arrays import invert_positive
from leastwise.solvers.components import VARIANCE_TOLERANCE
from leastwise.solvers.linear.moments import Moments


@dataclass(frozen=True, eq=False)
class DiscriminantStatistics:
    class_counts: np.ndarray  # shape (classes,)
    class_means: np.ndarray  # shape (classes, width)
    within_covariance: np.ndarray  # the pooled covariance, with divisor n - classes

    @staticmethod
    def from_class_moments(class_moments: Sequence[Moments]) -> DiscriminantStatistics:
        """Pool the moments of each class. A class without rows gets a mean of zero."""
        width = len(class_moments[0].mean) - 1
        counts, means = np.zeros(len(class_moments)), np.zeros((len(class_moments), width))
        scatter = np.zeros((width, width))
        for k, moments in enumerate(class_moments):
            if moments.row_count:
                counts[k], means[k] = moments.row_count, moments.mean[:-1]
                scatter += moments.row_count * moments.covariance[:-1, :-1]
        return DiscriminantStatistics(counts, means, scatter / max(counts.sum() - np.count_nonzero(counts), 1))

    @cached_property
    def priors(self) -> np.ndarray:
        return self.class_counts / self.class_counts.sum()

    @cached_property
    def grand_mean(self) -> np.ndarray:
        return self.priors @ self.class_means

    @cached_property
    def whitening(self) -> np.ndarray:
        """The map to coordinates with identity within-class covariance, shape (width, rank)."""
        scales = invert_positive(np.sqrt(self.within_covariance.diagonal()))
        variances, vectors = np.linalg.eigh(self.within_covariance * scales * scales[:, None])
        is_nonzero = variances > 100 * VARIANCE_TOLERANCE * variances[-1]
        return vectors[:, is_nonzero] / np.sqrt(variances[is_nonzero]) * scales[:, None]

    def compute_axes(self, axis_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the discriminant axes, shape (width, axis_count), and their between-class variances, zero-padded."""
        weighted_means = (self.class_means - self.grand_mean) @ self.whitening * np.sqrt(self.priors)[:, None]
        _, singular_values, directions = np.linalg.svd(weighted_means, full_matrices=False)
        axes, variances = np.zeros((len(self.whitening), axis_count)), np.zeros(axis_count)
        rank = min(axis_count, len(singular_values))
        axes[:, :rank], variances[:rank] = self.whitening @ directions[:rank].T, singular_values[:rank] ** 2
        return axes, variances

    def compute_coefficients(self, axes: np.ndarray) -> np.ndarray:
        """Return the coefficients of the log-odds against the first class, shape (classes - 1, 1 + width)."""
        centroids = (self.class_means - self.grand_mean) @ axes
        slopes = centroids @ axes.T
        intercepts = np.log(self.priors) - (centroids**2).sum(axis=1) / 2 - slopes @ self.grand_mean
        coef = np.column_stack([intercepts, slopes])
        return coef[1:] - coef[0]

    def compute_log_losses(self, axes: np.ndarray, scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Return the total log loss with the first 1, 2, ... axes, from the rows' centred `scores` and class codes."""
        with np.errstate(divide="ignore"):
            logits = np.tile(np.log(self.priors), (len(scores), 1))
        losses = []
        for score, centroids in zip(scores.T, ((self.class_means - self.grand_mean) @ axes).T, strict=True):
            logits += np.outer(score, centroids) - centroids**2 / 2
            logits -= logits.max(axis=1, keepdims=True)
            losses.append(np.log(np.exp(logits).sum(axis=1)).sum() - logits[np.arange(len(logits)), classes].sum())
        return np.array(losses)

    def compute_coefficient_covariance(self) -> np.ndarray:
        """Return the delta-method covariance of the flattened coefficients on all axes, for normal features."""
        class_count, width = self.class_means.shape
        means, df = (self.class_means - self.grand_mean) @ self.whitening, self.class_counts.sum() - class_count
        # From whitened slopes to coefficients.
        unwhitening = np.vstack([-self.grand_mean @ self.whitening, self.whitening])
        intercept = np.eye(width + 1, 1)
        midpoint_maps = [unwhitening - intercept * mean / 2 for mean in means]

        def compute_block(c: int, d: int) -> np.ndarray:
            left, right = midpoint_maps[c], midpoint_maps[d]
            pooled = (means[c] @ means[d] * left @ right.T + np.outer(left @ means[d], right @ means[c])) / df
            if c != d:
                return pooled
            mean_jacobian = unwhitening - intercept * means[c]
            return pooled + (mean_jacobian @ mean_jacobian.T + intercept @ intercept.T) / self.class_counts[c]

        blocks = np.array([[compute_block(c, d) for d in range(class_count)] for c in range(class_count)])
        contrasts = blocks[1:, 1:] - blocks[1:, :1] - blocks[:1, 1:] + blocks[0, 0]
        return contrasts.transpose(0, 2, 1, 3).reshape((class_count - 1) * (width + 1), -1)
