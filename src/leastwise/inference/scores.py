"""The inputs that every sandwich estimator shares: the rows' scores, the bread and the meaning of the row weights."""

from collections.abc import Callable, Sized
from dataclasses import dataclass, replace

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.matrix import Gram, Matrix, get_ones
from leastwise.design.recipe import Rows
from leastwise.families.categorical import compute_class_probabilities
from leastwise.families.family import Family, compute_linear_predictor
from leastwise.solvers.glm.newton import invert_hessian
from leastwise.solvers.linear.basis import Basis

# For a block: Z, the score factors and the IRLS weights (None for all ones), both including the row weights. A row's
# score is its row of Z times its factor, and the bread is the inverse of Z'WZ. A model with m linear predictors
# returns m consecutive rows of Z for each row of data.
type Scores = Callable[[Rows], tuple[Matrix, np.ndarray, np.ndarray | None]]


@dataclass(frozen=True, eq=False)
class SandwichProblem:
    """A fitted model as the sandwich estimators see it. A reducer must not refer to it, because it holds `data`."""

    data: Dataset
    scores: Scores
    bread: np.ndarray  # the inverse of Z'WZ, shape (p, p)
    basis: Basis  # stacked, for several linear predictors
    is_bread_exact: bool = True  # False if it is from the solver's last iterate, one negligible step earlier
    model_df: float = np.inf  # of the model's classical tests; infinite for z tests
    dispersion: float = 1.0  # the model-based covariance divided by the bread

    def with_exact_bread(self) -> SandwichProblem:
        """Return the problem with the inverse of Z'WZ for exactly its IRLS weights, as leverages near 1 require."""
        if self.is_bread_exact:
            return self
        scores = self.scores

        def compute_information(rows: Rows) -> Gram:
            z, _, weights = scores(rows)
            return z.compute_gram(weights)

        inverted = invert_hessian(self.data.reduce(compute_information).toarray())
        assert inverted is not None  # the solver inverted it one negligible step earlier
        return replace(self, bread=inverted[0], is_bread_exact=True)

    @property
    def rank(self) -> int:
        return len(self.bread)

    @property
    def has_frequency_weights(self) -> bool:
        return self.data.recipe.weight_type == "frequency" and self.data.recipe.weights is not None

    @property
    def has_sampling_weights(self) -> bool:
        return self.data.recipe.weight_type == "sampling" and self.data.recipe.weights is not None

    @property
    def predictor_count(self) -> int:
        return len(self.basis.shift) // self.data.recipe.design.width

    @property
    def df_correction(self) -> float:
        """n / (n - p)."""
        return self.data.observation_count / max(self.data.observation_count - self.rank, 1)

    @property
    def residual_df(self) -> int:
        return self.data.observation_count * self.predictor_count - self.rank


def repeat_per_predictor(values: np.ndarray, z: Sized) -> np.ndarray:
    """Return `values`, given for each row of data, for each row of `z`."""
    return values if len(values) == len(z) else np.repeat(values, len(z) // len(values))


def compute_row_scores(scores: Scores, rows: Rows, per_observation: bool) -> Matrix:
    """Return each row's score, shape (n, p); with `per_observation`, divided by its frequency weight."""
    z, factors, _ = scores(rows)
    if per_observation and rows.weights is not None:
        factors = factors / repeat_per_predictor(rows.weights, z)
    if len(z) == len(rows):
        return z.scale_rows(factors)
    return z.sum_by_group(repeat_per_predictor(np.arange(len(rows)), z), len(rows), factors)


def build_scores(family: Family, basis: Basis, coefficients: np.ndarray) -> Scores:
    """Return the scores of any family at `coefficients`. `basis` is that of one linear predictor."""
    if family.predictor_count > 1:
        return _build_multinomial_scores(basis, coefficients)

    def compute_scores(rows: Rows) -> tuple[Matrix, np.ndarray, np.ndarray | None]:
        z = basis.transform_rows(rows.x)
        if family.has_additive_errors:
            return z, rows.apply_weights(rows.y_minus_offset - z.dot(coefficients)), rows.weights
        _, scores, (curvature,) = family.compute_derivatives(rows.add_offset(z.dot(coefficients)), rows.y)
        return z, rows.apply_weights(scores), rows.apply_weights(curvature)

    return compute_scores


def _build_multinomial_scores(basis: Basis, coefficients: np.ndarray) -> Scores:
    """Return multinomial scores that have IRLS weights, as leverage needs. `basis` is that of one linear predictor.

    The choice among m + 1 classes is m uncorrelated binary choices: class j against the later and reference classes.
    """

    def compute_scores(rows: Rows) -> tuple[Matrix, np.ndarray, np.ndarray]:
        z = basis.transform_rows(rows.x)
        probabilities = compute_class_probabilities(compute_linear_predictor(z, coefficients))
        shares = np.roll(probabilities, -1, axis=1).clip(1e-300)  # reference class last
        count = shares.shape[1] - 1
        tails = np.cumsum(shares[:, ::-1], axis=1)[:, ::-1]
        hazards = shares[:, :-1] / tails[:, :-1]
        outcomes, steps = ((rows.y - 1) % (count + 1))[:, None], np.arange(count)
        factors = (outcomes == steps) - (outcomes >= steps) * hazards
        loadings = np.eye(count) - np.triu(shares[:, None, :-1] / tails[:, 1:, None], 1)
        expanded = (loadings[..., None] * z.toarray()[:, None, None, :]).reshape(len(rows) * count, -1)
        weights = rows.apply_weights(get_ones(len(rows)))[:, None]
        return Matrix.from_dense(expanded), (factors * weights).ravel(), (hazards * tails[:, 1:] * weights).ravel()

    return compute_scores
