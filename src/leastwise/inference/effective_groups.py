"""Degrees of freedom for a leave-one-group-out sandwich, from the effective number of groups behind each coefficient.

If group g contributes the share s_g of a coefficient's model-based variance, that number is 1 / Σ s_g². It is the
number of groups in a balanced design, and little more than the number of treated groups if those are few.
"""

from dataclasses import dataclass

import numpy as np

from leastwise.inference.degrees_of_freedom import DegreesOfFreedom, VarianceBounds, build_coefficient_contrasts
from leastwise.solvers.linear.basis import Basis


@dataclass(frozen=True, eq=False)
class GroupShares:
    """Sums over groups, which merge by addition."""

    squared_shares: np.ndarray  # Σ s_g², for each row of `build_coefficient_contrasts`
    covariance: np.ndarray  # the groups' parts of the inverse information, shape (p, p)
    leverage_weighted_covariance: np.ndarray  # the same, each times a bound on its share of any contrast

    @staticmethod
    def from_information(basis: Basis, by_group: np.ndarray, total: np.ndarray) -> GroupShares:
        """`by_group` is the information of some of the groups, shape (g, p, p), and `total` is that of all."""
        contrasts, inverse = build_coefficient_contrasts(basis)[0], np.linalg.inv(total)
        loadings = inverse @ contrasts.T
        products = np.dot(by_group.reshape(-1, basis.rank), loadings).reshape(len(by_group), *loadings.shape)
        shares = np.einsum("gik,ik->gk", products, loadings) / np.vecdot(contrasts, loadings.T)
        leverages = np.einsum("gii->g", products[:, :, : basis.rank]).clip(0, 1)
        sums = np.tensordot([np.ones(len(by_group)), leverages], by_group, 1)
        return GroupShares(np.einsum("gk,gk->k", shares, shares), *(inverse @ sums @ inverse))

    def compute_df(self, basis: Basis, max_df: float) -> DegreesOfFreedom:
        counts = np.maximum(1 / self.squared_shares, 1)
        bounds = VarianceBounds(counts[: basis.rank], self.covariance, 2 * self.leverage_weighted_covariance)
        return DegreesOfFreedom.from_bounds(basis, counts, bounds, max_df, is_wishart=False)
