"""Approximate additive fits on arrays, which compare candidate terms without building a model for each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from leastwise.analysis.model.target import TargetScale
from leastwise.design.dataset import Dataset
from leastwise.design.syntax import Name, build_call
from leastwise.design.variables import NumericVariable
from leastwise.families.family import Family
from leastwise.models.additive.problem import build_additive_problem
from leastwise.models.core.prediction_rules import Bounds
from leastwise.models.core.response_transform import get_response_transform
from leastwise.solvers.additive.reml import PenalisedFit, PenalisedSystem, select_smoothing
from leastwise.solvers.additive.shrinkage import ComponentKind

_REML_TOLERANCE = 1.0
_MAX_IRLS_STEPS = 12
_MAX_ETA_STEP = 4.0
_ETA_TOLERANCE = 0.03  # of the weighted root mean square change in the linear predictor
_MAX_LEVERAGE = 0.999
_RIDGE = 1e-7  # relative to the diagonal; it makes redundant unpenalised columns solvable
_NO_POOL = -1


@dataclass(frozen=True, eq=False)
class ColumnBlock:
    """Columns and their penalties: one component of a `shrink()` term, or a whole term of another kind."""

    columns: np.ndarray  # shape (n, q)
    penalties: np.ndarray  # the diagonal of each penalty, shape (m, q)
    kind: ComponentKind | None = None
    features: tuple[str, ...] = ()

    @staticmethod
    def from_component(columns: np.ndarray, kind: ComponentKind, features: tuple[str, ...]) -> ColumnBlock:
        return ColumnBlock(columns, np.ones((1, columns.shape[1])), kind, features)

    def remove_penalties(self) -> ColumnBlock:
        return replace(self, penalties=self.penalties[:0])


@dataclass(frozen=True, eq=False)
class WorkingDesign:
    blocks: tuple[ColumnBlock, ...]  # the first column of the first block is the intercept

    @staticmethod
    def from_dataset(dataset: Dataset) -> WorkingDesign:
        """Evaluate the coordinates of an additive model on its rows."""
        problem = build_additive_problem(dataset, 1)
        basis, coordinates = problem.basis, problem.coordinates
        transform = coordinates.expand(np.eye(coordinates.penalties.shape[1]))
        x = dataset.collect(lambda rows: basis.transform_rows(rows.x).dot(transform))
        smooths = [term.columns for term in dataset.recipe.design.terms if term.is_smooth]
        blocks = []
        for block, indices, features in zip(coordinates.blocks, coordinates.indices, [(), *smooths], strict=True):
            if not block.pools:
                blocks.append(ColumnBlock(x[:, indices], block.penalties))
            for kind, penalty in zip(block.pools, block.penalties, strict=False):
                blocks.append(ColumnBlock.from_component(x[:, indices[penalty > 0]], kind, features))
        return WorkingDesign(tuple(blocks))

    @cached_property
    def x(self) -> np.ndarray:
        return np.hstack([block.columns for block in self.blocks])

    @cached_property
    def gram(self) -> np.ndarray:
        return self.x.T @ self.x

    @cached_property
    def spans(self) -> dict[ColumnBlock, tuple[slice, slice]]:
        """The penalties and the columns of each block."""
        edges = np.cumsum([(0, 0), *(block.penalties.shape for block in self.blocks)], axis=0)
        return {
            block: (slice(*edges[k : k + 2, 0]), slice(*edges[k : k + 2, 1])) for k, block in enumerate(self.blocks)
        }

    @cached_property
    def penalties(self) -> np.ndarray:
        return block_diag(*(block.penalties for block in self.blocks))

    @cached_property
    def pools(self) -> np.ndarray:
        return np.array([_NO_POOL if b.kind is None else b.kind for b in self.blocks for _ in b.penalties], int)

    def solve(self, z: np.ndarray, weights: np.ndarray | None, dispersion: float | None, start: Any) -> PenalisedFit:
        """Fit the working response `z` by weighted penalised least squares, from the smoothing parameters `start`."""
        if weights is None:
            gram, weighted = self.gram.copy(), z
        else:
            scaled = self.x * np.sqrt(weights)[:, None]
            gram, weighted = scaled.T @ scaled, weights * z
        gram.flat[:: len(gram) + 1] += _RIDGE * np.where(gram.diagonal() > 0, gram.diagonal(), gram[0, 0])
        system = PenalisedSystem(gram, weighted @ self.x, weighted @ z, len(z), self.penalties, dispersion, self.pools)
        is_local = weights is not None and start is not None
        start = self._choose_start(gram, len(z)) if start is None else start
        return select_smoothing(system, start, _REML_TOLERANCE, is_local)

    def _choose_start(self, gram: np.ndarray, row_count: int) -> np.ndarray | None:
        """Start the components with equal shares of a few times the error variance; other terms need the default."""
        if (self.pools == _NO_POOL).any() or not len(self.pools):
            return None
        return np.full(len(self.pools), (5 + len(self.pools) / 2) * gram[0, 0] / row_count)


@dataclass(frozen=True, eq=False)
class ResponseFit:
    """The fit of one response. Each array has shape (n,)."""

    optimum: PenalisedFit
    eta: np.ndarray
    weights: np.ndarray
    scores: np.ndarray  # the weighted working residuals, standardised so that their variances are `weights`
    losses: np.ndarray  # leave-one-out: the squared error on the target's scale, or the deviance of a class
    mean: np.ndarray  # the fitted values on the target's scale


@dataclass(frozen=True, eq=False)
class WorkingFit:
    """The fits of a numeric response or, one against the rest, of each class."""

    design: WorkingDesign
    responses: Sequence[np.ndarray]
    scale: TargetScale
    bounds: Bounds | None
    fits: Sequence[ResponseFit] = ()
    offset: np.ndarray | float = 0.0  # of the linear predictor; the scale then has no transform

    @property
    def loss(self) -> float:
        return float(sum(fit.losses.mean() for fit in self.fits))

    def compute_gain(self, other: WorkingFit) -> float:
        """Return the fall in leave-one-out deviance from `other` to this fit, on the scale of AIC."""
        row_count = len(self.responses[0])
        if self.scale.family.is_categorical:
            return row_count * (other.loss - self.loss)
        floor = 1e-10 * float(self.responses[0].var())  # exact fits tie
        return row_count * float(np.log((other.loss + floor) / (self.loss + floor)))

    def compute_scale_loss(self) -> float:
        """Return a numeric response's leave-one-out deviance: the mean of that for normal and for Laplace errors.

        The squared error alone depends on a few large values, so it chooses a skewed target's scale almost at random.
        """
        (response,), floor = self.fits, 1e-10 * float(self.responses[0].var())
        errors = np.sqrt(response.losses + floor)
        return len(errors) * float(np.log(np.mean(errors**2)) / 2 + np.log(errors.mean()))

    def compute_distance(self, other: WorkingFit) -> float:
        """Return the mean squared difference between two fits' means, as a share of the responses' variance."""
        pairs = zip(self.fits, other.fits, strict=True)
        return float(sum(np.mean((a.mean - b.mean) ** 2) for a, b in pairs) / sum(y.var() for y in self.responses))

    def compute_evidence(self, blocks: Sequence[ColumnBlock]) -> float:
        """Return the log marginal likelihood ratio for components against their absence, with the other λ fixed."""
        columns, total = np.r_[*(self.design.spans[block][1] for block in blocks)], 0.0
        for optimum in (fit.optimum for fit in self.fits):
            inverse, coef = optimum.inverse[np.ix_(columns, columns)], optimum.coef[columns]
            total += coef @ np.linalg.solve(inverse, coef) / optimum.dispersion
            total += np.linalg.slogdet(inverse)[1] + np.log(optimum.precisions[columns]).sum()
        return float(total / 2)

    def remove_blocks(self, blocks: Sequence[ColumnBlock]) -> WorkingFit:
        return self.refit([block for block in self.design.blocks if block not in blocks]) if blocks else self

    def refit(self, blocks: Sequence[ColumnBlock] | None = None, scale: TargetScale | None = None) -> WorkingFit:
        """Return the fit with other `blocks` or on another `scale`, starting from this one."""
        design, new_scale = self.design if blocks is None else WorkingDesign(tuple(blocks)), scale or self.scale
        fits = []
        for index, y in enumerate(self.responses):
            previous = self.fits[index] if self.fits and new_scale.family == self.scale.family else None
            start = previous and self._carry_smoothing(previous, design)
            if new_scale.family.has_additive_errors:
                fits.append(_fit_least_squares(design, y - self.offset, new_scale.transform, start, self.bounds))
            else:
                fits.append(_fit_likelihood(design, y, new_scale.family, start, previous and previous.eta, self.offset))
        return replace(self, design=design, scale=new_scale, fits=fits)

    def _carry_smoothing(self, fit: ResponseFit, design: WorkingDesign) -> np.ndarray:
        smoothing = np.full(len(design.pools), 30 * fit.weights.mean())  # a new block starts with a small variance
        for block in design.spans.keys() & self.design.spans.keys():
            smoothing[design.spans[block][0]] = fit.optimum.smoothing[self.design.spans[block][0]]
        return smoothing


def _compute_leverages(design: WorkingDesign, optimum: PenalisedFit, weights: Any) -> np.ndarray:
    return np.minimum(weights * np.einsum("ij,ij->i", design.x @ optimum.inverse, design.x), _MAX_LEVERAGE)


def _fit_least_squares(
    design: WorkingDesign, y: np.ndarray, function: str | None, start: Any, bounds: Bounds | None
) -> ResponseFit:
    z = y if function is None else getattr(np, function)(y)
    transform = get_response_transform(NumericVariable(build_call(function or "I", Name("y"))))
    optimum = design.solve(z - z.mean(), None, None, start)
    eta, leverages = design.x @ optimum.coef + z.mean(), _compute_leverages(design, optimum, 1.0)
    residuals, variance = z - eta, optimum.dispersion
    smearing = float(transform.compute_smearing_terms(residuals, variance).mean())
    predicted = transform.compute_mean(z - residuals / (1 - leverages), variance, smearing).clip(*bounds or ())
    losses = np.minimum(np.abs(y - predicted), 10 * np.ptp(y)) ** 2
    scores, mean = residuals / np.sqrt((1 - leverages) * variance), transform.compute_mean(eta, variance, smearing)
    return ResponseFit(optimum, eta, np.ones(len(y)), scores, losses, mean.clip(*bounds or ()))


def _fit_likelihood(
    design: WorkingDesign, y: np.ndarray, family: Family, start: Any, eta: Any, offset: Any
) -> ResponseFit:
    """Alternate IRLS steps with REML on the working problem. A count's dispersion is estimated."""
    eta = np.full(len(y), family.link.apply(y.mean())) if eta is None else eta
    for _ in range(_MAX_IRLS_STEPS):
        _, scores, (curvatures,) = family.compute_derivatives(eta, y)
        weights = curvatures + 1e-9
        z = eta + scores / weights
        optimum = design.solve(z - offset, weights, 1.0 if family.is_categorical else None, start)
        fitted, start = design.x @ optimum.coef + offset, optimum.smoothing
        step = fitted - eta
        eta = eta + step.clip(-_MAX_ETA_STEP, _MAX_ETA_STEP)
        if weights @ step**2 < _ETA_TOLERANCE**2 * weights.sum() and optimum.decrement < 1:
            break
    residuals, leverages = z - fitted, _compute_leverages(design, optimum, weights)
    held_out = (z - residuals / (1 - leverages)).clip(fitted.min() - _MAX_ETA_STEP, fitted.max() + _MAX_ETA_STEP)
    if family.is_categorical:
        losses = 2 * family.compute_derivatives(held_out, y).losses
    else:
        losses = (y - family.compute_mean(held_out)) ** 2
    scores = weights * residuals / np.sqrt((1 - leverages) * optimum.dispersion)
    return ResponseFit(optimum, eta, weights, scores, losses, family.compute_mean(eta))
