"""The Anderson-Rubin test of one endogenous coefficient, whose size does not depend on the instruments' strength.

A value b is rejected if the excluded instruments predict y - b x. That response is a combination of two others, the
2SLS residual e and a multiple of x, so the regressions of those two give the test of every b.

A value is accepted if either this test or the t test does. Using this test alone below a threshold on the first-stage
F would undercover: the samples with a low F are those in which it rejects, and the others those in which t does.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from leastwise.inference.estimate import compute_t_p_value

_GRID_SIZE = 4001
_BISECTION_STEPS = 50
_MAX_CELLS = 1 << 20


@dataclass(frozen=True, eq=False)
class AndersonRubinTest:
    """The angle a stands for the response e cos(a) - `scale` x sin(a), and so for b = `estimate` + `scale` tan(a)."""

    estimate: float
    scale: float
    coefficients: np.ndarray  # of the k excluded instruments, for e and for `scale` x, shape (2, k)
    covariances: np.ndarray  # of the first, between the two (symmetrised), and of the second, shape (3, k, k)
    f_ratio: float  # the F statistic over the Wald statistic
    df_resid: float
    std_error: float  # of `estimate`
    t_df: float

    def compute_p_value(self, value: float) -> float:
        return float(self._compute_p_values(np.arctan([(value - self.estimate) / self.scale]))[0])

    def compute_interval(self, level: float) -> tuple[float, float]:
        """Return the smallest interval with every value that is not rejected. It may be unbounded."""
        angles = np.linspace(-np.pi / 2, np.pi / 2, _GRID_SIZE)
        accepted = np.flatnonzero(self._compute_p_values(angles) >= 1 - level)
        if not len(accepted):  # only without a t test
            return np.nan, np.nan
        if accepted[0] == 0 or accepted[-1] == _GRID_SIZE - 1:
            return -np.inf, np.inf
        inside, outside = angles[accepted[[0, -1]]], angles[[accepted[0] - 1, accepted[-1] + 1]]
        for _ in range(_BISECTION_STEPS):
            middle = (inside + outside) / 2
            is_accepted = self._compute_p_values(middle) >= 1 - level
            inside, outside = np.where(is_accepted, middle, inside), np.where(is_accepted, outside, middle)
        low, high = self.estimate + self.scale * np.tan(inside)
        return float(low), float(high)

    def _compute_p_values(self, angles: np.ndarray) -> np.ndarray:
        cosines, sines = np.cos(angles), -np.sin(angles)
        values = np.column_stack([cosines, sines]) @ self.coefficients
        products = np.column_stack([cosines**2, 2 * cosines * sines, sines**2])
        statistics, step = np.empty(len(angles)), max(_MAX_CELLS // self.covariances[0].size, 1)
        for part in (slice(start, start + step) for start in range(0, len(angles), step)):
            solved = np.linalg.solve(np.tensordot(products[part], self.covariances, 1), values[part, :, None])
            statistics[part] = np.vecdot(values[part], solved[..., 0])
        p_values = special.fdtrc(values.shape[1], self.df_resid, self.f_ratio * statistics.clip(0))
        return np.fmax(p_values, compute_t_p_value(self.scale * np.tan(angles) / self.std_error, self.t_df))
