"""York regression: the maximum-likelihood line for points with known errors in both coordinates.

With the intercept profiled out, the weighted sum of squares depends only on the slope. It can have several local
minima, so a grid search over angles finds the lowest, and Brent's method then solves for the root of its gradient.
"""

from dataclasses import dataclass
from math import log10, pi, tan

import numpy as np
lazy from scipy.optimize import brentq

from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Rows
from leastwise.errors import LeastwiseError, Option
from leastwise.solvers.arrays import compute_next_power_of_two
from leastwise.solvers.linear.cross_products import build_range_error

_GRID_SIZE = 180
_MAX_GRID_ROWS = 5000
_MAX_MAGNITUDE = 1e140  # as for least squares: variances must be within the range of float64


@dataclass(frozen=True)
class MeasurementErrors:
    """Each row's measurement errors, as constants or column names, and the means that centre x and y."""

    x_sd: float | str
    y_sd: float | str
    correlation: float | str
    x_mean: float = 0.0
    y_mean: float = 0.0

    def get_errors(self, rows: Rows) -> list[np.ndarray]:
        sources = (self.x_sd, self.y_sd, self.correlation)
        return [rows.block.get_numbers(item) if isinstance(item, str) else np.full(len(rows), item) for item in sources]

    def build_points(self, rows: Rows) -> np.ndarray:
        """Return the centred x and y, their error variances and their error covariance, shape (5, n)."""
        x_sd, y_sd, correlation = self.get_errors(rows)
        x = rows.x.dot(np.array([0.0, 1.0]))
        return np.stack([x - self.x_mean, rows.y - self.y_mean, x_sd**2, y_sd**2, correlation * x_sd * y_sd])


@dataclass(frozen=True, eq=False)
class CentredLine:
    """y - y_mean = intercept + slope (x - x_mean)."""

    intercept: float
    slope: float

    def project_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return each point's vertical residual, its weight, and the estimate of its true x with its variance."""
        x, y, xx, yy, xy = points
        residual, covariance = y - self.intercept - self.slope * x, self.slope * xx - xy
        weight = 1 / (yy + self.slope * (covariance - xy))
        return residual, weight, x + weight * residual * covariance, xx - weight * covariance * covariance


def require_representable_variances(dataset: Dataset, errors: MeasurementErrors) -> None:
    """Raise if x, y or their errors are so large or small that their variances are not representable."""

    def find_magnitudes(rows: Rows) -> list[np.ndarray]:
        return [np.abs([rows.x.dot(np.array([0.0, 1.0])), rows.y, *errors.get_errors(rows)[:2]]).max(axis=1)]

    magnitudes = np.max(dataset.reduce(find_magnitudes), axis=0)
    x, y, x_sd, y_sd = magnitudes.tolist()
    is_too_large, is_too_small = magnitudes > 10 * _MAX_MAGNITUDE, (magnitudes > 0) & (magnitudes < 1 / _MAX_MAGNITUDE)
    if (is_invalid := (is_too_large | is_too_small)[:2]).any():
        raise build_range_error(dataset, 1 + int(np.argmax(is_invalid)))
    if x and y and abs(log10(y) - log10(x)) > log10(_MAX_MAGNITUDE) + 1:
        raise LeastwiseError("The slope of y on x is too large or too small to square (beyond 1e±140). Change a unit.")
    # One error may be negligible, since the variance of a residual is the sum of both.
    relative_error = max(x_sd / (x or 1), y_sd / (y or 1))
    if is_too_large.any() or 0 < relative_error * min(y or 1, 1) < 0.01 / _MAX_MAGNITUDE:
        raise LeastwiseError(
            t"{Option('x_sd')} and {Option('y_sd')} are too large or too small to square (beyond 1e±140). "
            t"Check them, or change the units."
        )


def _sum_profile_terms(points: np.ndarray, slope: float) -> np.ndarray:
    """Return the row sums from which `_evaluate_profile` computes the objective at `slope`."""
    x, y, xx, yy, xy = points
    residual, covariance = y - slope * x, slope * xx - xy
    weight = 1 / (yy + slope * (covariance - xy))
    derivative, weighted = weight * weight * covariance, weight * residual
    sums = [weight.sum(), weighted.sum(), np.dot(weighted, residual), np.dot(weight, x), np.dot(weighted, x)]
    return np.array([*sums, derivative.sum(), np.dot(derivative, residual), np.dot(derivative * residual, residual)])


def _evaluate_profile(sums: np.ndarray) -> tuple[float, float, float]:
    """Return the optimal intercept, the weighted sum of squares, and half its derivative with respect to the slope."""
    w, wg, wgg, wx, wgx, p, pg, pgg = sums
    intercept = wg / w
    return intercept, wgg - intercept * wg, intercept * wx - wgx - (pgg - 2 * intercept * pg + intercept**2 * p)


def fit_york_line(dataset: Dataset, measured: MeasurementErrors, slope_scale: float) -> CentredLine:
    """Return the maximum-likelihood line. `slope_scale` is the slope at 45°, and makes the search scale-invariant."""
    stride = -(-dataset.row_counts.used_count // _MAX_GRID_ROWS)
    sample = np.hstack(dataset.reduce(lambda rows: [measured.build_points(rows)[:, ::stride].copy()]))
    # The objective has fourth powers of the units. Dividing by powers of two keeps it in range, and rounds nothing.
    x_unit = compute_next_power_of_two(np.abs(sample[0]).max())
    y_unit = x_unit * compute_next_power_of_two(slope_scale)
    units = np.array([x_unit, y_unit, x_unit * x_unit, y_unit * y_unit, x_unit * y_unit])[:, None]
    units[2:] *= compute_next_power_of_two((sample[2:4] / units[2:4]).max())
    sample, slope_scale = sample / units, slope_scale * x_unit / y_unit

    def evaluate_angle(angle: float) -> tuple[float, float, float]:
        slope = slope_scale * tan(angle)
        if stride == 1:
            return _evaluate_profile(_sum_profile_terms(sample, slope))
        sums = dataset.reduce(lambda rows: _sum_profile_terms(measured.build_points(rows) / units, slope))
        return _evaluate_profile(sums)

    step = pi / _GRID_SIZE
    angles = (np.arange(_GRID_SIZE) + 0.5) * step - pi / 2  # excludes 0° and 90°, where a weight may be infinite
    losses = [_evaluate_profile(_sum_profile_terms(sample, slope_scale * tan(theta)))[1] for theta in angles]
    angle = angles[np.argmin(losses)]
    sign = -1 if evaluate_angle(angle)[2] > 0 else 1
    for _ in range(_GRID_SIZE):
        if evaluate_angle(angle + sign * step)[2] * sign >= 0:
            with np.errstate(divide="ignore", invalid="ignore"):
                root = brentq(lambda x: evaluate_angle(x)[2], angle, angle + sign * step, xtol=1e-18, disp=False)
                intercept = evaluate_angle(root)[0]
            if abs(tan(root)) < 1e7 and np.isfinite(intercept):
                return CentredLine(intercept * y_unit, slope_scale * tan(root) * (y_unit / x_unit))
            break
        angle += sign * step
    raise LeastwiseError(
        t"No line of finite slope fits best: given the stated errors, the points show no direction or are vertical. "
        t"Check {Option('x_sd')} and {Option('y_sd')}, or swap x and y."
    )
