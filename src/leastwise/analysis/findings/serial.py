"""Autocorrelation and seasons: the filter that whitens the errors, and the sinusoids that series share."""

from dataclasses import dataclass

import numpy as np

from leastwise.solvers.linear.pseudo_inverse import compute_inverse_root

_CORRELATIONS = np.sin(np.linspace(-1, 1.53, 40))  # uniform under Jeffreys' prior
_CORRELATION_QUANTILE = 0.85  # of the posterior; too small a correlation gives false findings, too large a one does not
_MOVING_AVERAGE_COEF = (0.4, 0.6, 0.75)  # negated, of the differences of a random walk plus noise
_MAX_REML_COLUMNS = 150
_MAX_LAG = 14
_MAX_SEASONS = 10
_MIN_CYCLES = 2.5  # a slower wave is part of the trend
_PADDING = 4
_PEAK_MARGIN = 4.5  # over the expected maximum of a flat periodogram, in units of its mean
_SPECTRUM_WINDOW = 30  # Fourier frequencies


@dataclass(frozen=True, eq=False)
class SerialFilter:
    """The Prais-Winsten transform of AR(1) errors, followed by an autoregression for what that leaves."""

    positions: np.ndarray  # of each row in its series, from 0; the rows of a series are consecutive
    correlation: float
    lag_coef: tuple[float, ...] = ()

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Filter columns of shape (n, m)."""
        filtered = values - self.correlation * _shift_rows(values, self.positions, 1)
        filtered[self.positions == 0] *= np.sqrt(1 - self.correlation**2)
        lags = enumerate(self.lag_coef, 1)
        return filtered - sum(coef * _shift_rows(filtered, self.positions, lag) for lag, coef in lags)


def _shift_rows(values: np.ndarray, positions: np.ndarray, lag: int) -> np.ndarray:
    return np.roll(values, lag, axis=0) * (positions >= lag)[:, None]


def estimate_filter(x: np.ndarray, y: np.ndarray, positions: np.ndarray) -> SerialFilter:
    """Return the filter for the errors of `y`, shape (n,), by REML.

    It is that of a random walk plus noise if that is more likely than AR(1), since a fitted trend hides the walk from
    the residuals. Otherwise its correlation is an upper posterior quantile.
    """
    if x.shape[1] > _MAX_REML_COLUMNS:  # the differences give coefficients that trends cannot distort
        x = (x @ np.linalg.lstsq(np.diff(x, axis=0), np.diff(y))[0])[:, None] ** [0, 1]
    columns = np.column_stack([x @ compute_inverse_root(x.T @ x, 1e-7 * len(x)), y / np.linalg.norm(y)])
    lagged, first = _shift_rows(columns, positions, 1), columns[positions == 0]
    gram, cross, lagged_gram = columns.T @ columns, columns.T @ lagged, lagged.T @ lagged - first.T @ first

    def compute_log_likelihood(filtered_gram: np.ndarray, rho: float) -> float:
        logs = np.log(np.linalg.cholesky(filtered_gram + 1e-10 * np.eye(len(gram))).diagonal())
        return float(len(first) * np.log(1 - rho**2) / 2 - logs[:-1].sum() - (len(y) - len(logs) + 1) * logs[-1])

    log_likelihoods = [
        compute_log_likelihood(gram - rho * (cross + cross.T) + rho**2 * lagged_gram, rho) for rho in _CORRELATIONS
    ]
    cumulative = np.exp(np.subtract(log_likelihoods, max(log_likelihoods))).cumsum()
    index = np.searchsorted(cumulative, _CORRELATION_QUANTILE * cumulative[-1])
    best, max_log_likelihood = SerialFilter(positions, float(_CORRELATIONS[index])), max(log_likelihoods)
    for coef in _MOVING_AVERAGE_COEF:
        walk = SerialFilter(positions, _CORRELATIONS[-1], tuple(-(coef**lag) for lag in range(1, _MAX_LAG + 1)))
        filtered = walk.apply(columns)
        if (log_likelihood := compute_log_likelihood(filtered.T @ filtered, walk.correlation)) > max_log_likelihood:
            best, max_log_likelihood = walk, log_likelihood
    return best


def fit_autoregression(residuals: np.ndarray, positions: np.ndarray) -> tuple[float, ...]:
    """Return the coefficients of the autoregression of `residuals`, shape (n, 1), whose order minimises BIC."""
    max_lag = min(_MAX_LAG, len(residuals) // 10, positions.max() // 3)
    if not max_lag:
        return ()
    lags = np.hstack([_shift_rows(residuals, positions, lag) for lag in range(1, max_lag + 1)])
    explained = np.cumsum(np.append(0, np.linalg.qr(lags)[0].T @ residuals) ** 2) / (np.sum(residuals**2) + 1e-300)
    criteria = len(lags) * np.log(np.maximum(1 - explained, 1e-12)) + np.arange(max_lag + 1) * np.log(len(lags))
    return tuple(np.linalg.lstsq(lags[:, : criteria.argmin()], residuals[:, 0])[0].tolist())


def find_seasons(times: np.ndarray, series: np.ndarray, max_count: int) -> np.ndarray:
    """Return a sine and a cosine, shape (n, 2 k), for each peak in the periodogram of any column of `series`."""
    steps, harmonics = np.diff(np.unique(times)), np.empty((len(times), 0))
    step = steps[steps < 1.5 * np.median(steps)].mean()
    indices = np.rint((times - times.min()) / step).astype(int)
    if not 4 * _MIN_CYCLES < indices.max() < 10 * len(times):
        return harmonics
    for _ in range(min(max_count, _MAX_SEASONS)):
        grid = np.zeros((indices.max() + 1, series.shape[1]))
        np.add.at(grid, indices, series)
        if (frequency := _find_peak_frequency(grid)) is None:
            break
        angles = 2 * np.pi * frequency * indices
        harmonics = np.column_stack([harmonics, np.sin(angles), np.cos(angles)])
        series = series - harmonics @ np.linalg.lstsq(harmonics, series, rcond=1e-6)[0]
    return harmonics


def _find_peak_frequency(grid: np.ndarray) -> float | None:
    """Return the frequency, in cycles per row, that most exceeds the local level of a column's periodogram."""
    size = 1 << (_PADDING * len(grid) - 1).bit_length()
    power, resolution = np.abs(np.fft.rfft(grid.T, size)) ** 2, size / len(grid)
    windows = np.array_split(power, max(len(grid) // (2 * _SPECTRUM_WINDOW), 1), axis=1)
    levels = [np.median(window[:, ::_PADDING], axis=1, keepdims=True) / np.log(2) + 1e-9 for window in windows]
    ratios = np.hstack([window / level for window, level in zip(windows, levels, strict=True)])
    ratios[:, : int(_MIN_CYCLES * resolution)] = 0
    ratios[:, 1:-1] *= (power[:, 1:-1] >= power[:, :-2]) & (power[:, 1:-1] >= power[:, 2:])
    column, index = np.unravel_index(ratios.argmax(), ratios.shape)
    if ratios[column, index] < np.log(len(grid)) + _PEAK_MARGIN:
        return None
    if index == size // 2:
        return 0.5
    before, peak, after = power[column, index - 1 : index + 2]
    return float(index + (after - before) / (4 * peak - 2 * before - 2 * after)) / size
