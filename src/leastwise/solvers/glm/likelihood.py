"""The loss (half the deviance) of a dataset with its gradient and Hessian, one pass per evaluation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.matrix import Matrix
from leastwise.design.recipe import Rows
from leastwise.families.family import Family
from leastwise.solvers.glm.loss_sums import LossBlock, LossRequest, LossSums, reduce_exact_hessian, sum_losses
from leastwise.solvers.glm.newton import LossEvaluation, apply_secant_update, invert_hessian
from leastwise.solvers.linear.basis import Basis

_MIN_COSTLY_HESSIAN_SIZE = 12  # with fewer coefficients than this, the Hessian adds little to a pass


class PointRequest(NamedTuple):
    coef: np.ndarray
    with_hessian: bool
    # If given, the Hessian is approximated from it: Z'Z with the row weights, or an exact Hessian near `coef`.
    # That needs one linear predictor and an intercept.
    gram: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The objective of maximum likelihood, as a function of the coefficients on `basis`."""

    dataset: Dataset
    basis: Basis
    family: Family

    def __call__(
        self, coef: np.ndarray, with_hessian: bool, gram: np.ndarray | None = None, *, expected: bool = False
    ) -> LossEvaluation:
        return self.evaluate_points([PointRequest(coef, with_hessian, gram)], expected=expected)[0]

    def evaluate_points(self, points: Sequence[PointRequest], *, expected: bool = False) -> list[LossEvaluation]:
        """Evaluate at several points in one pass. `expected` selects the expected information as the Hessian."""
        basis, requests = self.basis, list(map(self._build_request, points))
        differentiate = self.family.compute_derivatives if expected else self.family.compute_newton_derivatives

        def reducer(rows: Rows) -> tuple[LossSums, ...]:
            block = LossBlock(basis.transform_rows(rows.x), rows.y, rows.weights, rows.offset)
            return sum_losses(differentiate, requests, block)

        return [
            sums.to_evaluation(coef) if gram is None else _build_approximate_evaluation(sums, coef, gram)
            for sums, (coef, _, gram) in zip(self.dataset.reduce(reducer), points, strict=True)
        ]

    def _build_request(self, point: PointRequest) -> LossRequest:
        if point.gram is not None:
            return LossRequest(point.coef, _reduce_hessian_products if point.with_hessian else None)
        # Where reading the rows is the main cost, a Hessian in every pass minimises the number of passes.
        is_hessian_cheap = not self.dataset.is_in_memory or len(point.coef) < _MIN_COSTLY_HESSIAN_SIZE
        return LossRequest(point.coef, reduce_exact_hessian if point.with_hessian or is_hessian_cheap else None)


def _reduce_hessian_products(z: Matrix, etas: np.ndarray, row_weights: Iterable[np.ndarray]) -> np.ndarray:
    """Return the Hessian's first column and the Hessian times the coefficients, shape (2, p)."""
    (weights,) = row_weights
    return np.array([z.tdot(weights), z.tdot(weights * etas[0])])  # faster than one product with two columns


def _build_approximate_evaluation(sums: LossSums, coef: np.ndarray, gram: np.ndarray) -> LossEvaluation:
    """Return the exact loss and gradient, with a Hessian that costs no matrix product.

    The IRLS weights depend on a row only through eta. So the Hessian is taken as `gram` times their mean, except along
    the intercept and `coef`, where it is exact. For Gaussian columns only sampling error remains (Stein's lemma).
    """
    hessian, products = None, sums.hessian_blocks
    if isinstance(products, np.ndarray) and sums.loss < np.inf and products[0, 0] > 0:
        (first_column, coef_product), intercept = products, np.eye(1, len(coef))[0]
        hessian = apply_secant_update(gram * (first_column[0] / gram[0, 0]), intercept, first_column)
        if coef[1:].any():
            mean_eta = coef_product[0] / first_column[0]  # a conjugate direction keeps the first column exact
            hessian = apply_secant_update(hessian, coef - mean_eta * intercept, coef_product - mean_eta * first_column)
    return LossEvaluation(coef, sums.loss, sums.gradient[0], hessian, is_hessian_exact=False)


@dataclass(frozen=True, eq=False)
class FirthLikelihood:
    """The binary logistic loss minus half the log determinant of the information. An evaluation takes two passes.

    The gradient equals the unpenalised one after adding half of each row's leverage to both classes. The Hessian of
    those augmented data approximates the true one, and the solver corrects it by secant updates.
    """

    unpenalised: Likelihood

    def __call__(self, coef: np.ndarray, with_hessian: bool) -> LossEvaluation:
        point, basis, family = self.unpenalised(coef, True), self.unpenalised.basis, self.unpenalised.family
        if point.hessian is None or (inversion := invert_hessian(point.hessian)) is None:
            return LossEvaluation(coef, np.inf, point.gradient, None)
        bread, log_determinant = inversion

        def reducer(rows: Rows) -> LossSums:
            z = basis.transform_rows(rows.x)
            eta = rows.add_offset(z.dot(coef))
            (variance,) = family.compute_derivatives(eta, rows.y).curvatures
            leverage = rows.apply_weights(variance) * z.compute_quadratic_forms(bread).clip(0)
            centred_mean = np.tanh(eta / 2) / 2  # p - 1/2
            grams = (z.compute_gram(leverage * (0.25 - centred_mean**2)),) if with_hessian else None
            return LossSums(0.0, z.tdot(leverage * centred_mean), grams)

        penalty = self.unpenalised.dataset.reduce(reducer).to_evaluation(coef)
        hessian = None if penalty.hessian is None else point.hessian + penalty.hessian
        return LossEvaluation(
            coef, point.loss - log_determinant / 2, point.gradient + penalty.gradient, hessian, is_hessian_exact=False
        )

    def evaluate_points(self, points: Sequence[PointRequest]) -> list[LossEvaluation]:
        return [self(point.coef, point.with_hessian) for point in points]
