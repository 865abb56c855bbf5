"""The Kalman filter of a structural model in continuous time. Importing this module imports numba.

An observation is level + cycle + noise. The level is a random walk plus the integrals of two slopes, a local and a
long-run one. The slopes and the cycle are Ornstein-Uhlenbeck processes, so they decay in a forecast. The state is
(level, local slope, long-run slope, cycle), and every variance is relative to that of the noise.
"""

import numpy as np

from leastwise.data.jit import compile_kernel

_MIN_RECENCY_WEIGHT = 0.2  # of the first innovation of a series, relative to the last


@compile_kernel
def _write_transition(variances: np.ndarray, time_constants: np.ndarray, interval: float, out: np.ndarray) -> None:
    """Write each state's decay, gain on the level, innovation variance and covariance with the level, shape (4, 4)."""
    out[:] = 0.0
    out[0, 0], out[2, 0] = 1.0, variances[0] * interval
    for k in range(1, 4):
        tau = time_constants[k - 1]
        loss = -np.expm1(-interval / tau)
        out[0, k], out[2, k] = 1 - loss, variances[k] * loss * (2 - loss)
        if k < 3:
            out[1, k], out[3, k] = tau * loss, variances[k] * tau * loss**2
            out[2, 0] += variances[k] * tau**2 * max(2 * (interval / tau - loss) - loss**2, 0.0)


@compile_kernel
def _advance_state(state: np.ndarray, covariance: np.ndarray, transition: np.ndarray) -> None:
    local_gain, long_run_gain = transition[1, 1], transition[1, 2]
    state[0] += local_gain * state[1] + long_run_gain * state[2]
    for k in range(4):
        covariance[0, k] += local_gain * covariance[1, k] + long_run_gain * covariance[2, k]
    covariance[0, 0] += local_gain * covariance[0, 1] + long_run_gain * covariance[0, 2] + transition[2, 0]
    for j in range(1, 4):
        state[j] *= transition[0, j]
        covariance[j, 0] = covariance[0, j] = covariance[0, j] * transition[0, j] + transition[3, j]
        for k in range(1, 4):
            covariance[j, k] *= transition[0, j] * transition[0, k]
        covariance[j, j] += transition[2, j]


@compile_kernel
def filter_series(
    variances: np.ndarray,
    time_constants: np.ndarray,
    edges: np.ndarray,
    observations: np.ndarray,
    horizons: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Filter u series under d models, and forecast them at h increasing times `horizons`.

    `variances` has shape (d, 4) and `time_constants` (d, 3). Series i is the rows `edges[i]:edges[i + 1]` of
    `observations`, whose columns are time, value and precision. Return, with shape (d, u, 5), the sum of squared
    standardised innovations, the same with more weight on recent ones, the sum of their log variances, and the last
    local and long-run slopes; and, with shape (d, u, h, 2), the mean and variance of each forecast without its noise.
    """
    sums = np.zeros((len(variances), len(edges) - 1, 5))
    forecasts = np.zeros((len(variances), len(edges) - 1, len(horizons), 2))
    state, gains, covariance, transition = np.empty(4), np.empty(4), np.empty((4, 4)), np.empty((4, 4))
    for model in range(len(variances)):
        for series in range(len(edges) - 1):
            start, stop, interval = edges[series], edges[series + 1], -1.0
            state[:], covariance[:] = 0.0, 0.0
            for k in range(1, 4):
                covariance[k, k] = variances[model, k]
            # The level has a flat prior, so the first observation only locates it.
            state[0], covariance[0, 0] = observations[start, 1], covariance[3, 3] + 1 / observations[start, 2]
            covariance[0, 3] = covariance[3, 0] = -covariance[3, 3]
            weight_sum = 0.0
            for row in range(start + 1, stop):
                if abs(observations[row, 0] - observations[row - 1, 0] - interval) > 1e-9:
                    interval = observations[row, 0] - observations[row - 1, 0]
                    _write_transition(variances[model], time_constants[model], interval, transition)
                _advance_state(state, covariance, transition)
                for k in range(4):
                    gains[k] = covariance[k, 0] + covariance[k, 3]
                precision = 1 / (gains[0] + gains[3] + 1 / observations[row, 2])
                innovation = observations[row, 1] - state[0] - state[3]
                for j in range(4):
                    state[j] += gains[j] * precision * innovation
                    for k in range(4):
                        covariance[j, k] -= gains[j] * gains[k] * precision
                weight = _MIN_RECENCY_WEIGHT + (1 - _MIN_RECENCY_WEIGHT) * ((row - start) / (stop - start)) ** 2
                weight_sum += weight
                sums[model, series, 0] += innovation**2 * precision
                sums[model, series, 1] += innovation**2 * precision * weight
                sums[model, series, 2] -= np.log(precision)
            sums[model, series, 1] *= (stop - start - 1) / max(weight_sum, _MIN_RECENCY_WEIGHT)
            time, sums[model, series, 3], sums[model, series, 4] = observations[stop - 1, 0], state[1], state[2]
            for index, horizon in enumerate(horizons):
                _write_transition(variances[model], time_constants[model], horizon - time, transition)
                _advance_state(state, covariance, transition)
                time, forecasts[model, series, index, 0] = horizon, state[0] + state[3]
                forecasts[model, series, index, 1] = covariance[0, 0] + 2 * covariance[0, 3] + covariance[3, 3]
    return sums, forecasts
