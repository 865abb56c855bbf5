"""Heteroscedasticity and autocorrelation consistent (HAC) meats: equal-weighted cosine, and Newey-West."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np
lazy import scipy.fft

from leastwise.data.merging import merge_results
from leastwise.design.recipe import Rows
from leastwise.errors import LeastwiseError, Option
from leastwise.inference.degrees_of_freedom import DegreesOfFreedom
from leastwise.inference.heteroscedastic import compute_leverage_meat
from leastwise.inference.meat import Meat, count_null_directions
from leastwise.inference.scores import SandwichProblem, compute_row_scores
from leastwise.inference.undefined_directions import UndefinedDirections
from leastwise.solvers.arrays import invert_positive
from leastwise.solvers.autoregression import OrderRange

_MAX_SEGMENT_CELLS = 1 << 20
_MIN_COSINE_COUNT = 2


def _reduce_series[Result](problem: SandwichProblem, summarize: Callable[[np.ndarray], Result]) -> Result:
    """Merge the summaries of consecutive segments of the scores, in time order. A frequency repeats its row."""
    scores, order, is_frequency = problem.scores, problem.data.recipe.order, problem.has_frequency_weights
    segment_length = max(2048, _MAX_SEGMENT_CELLS // problem.rank)

    def generate_segments(rows: Rows) -> Iterator[np.ndarray]:
        row_scores = compute_row_scores(scores, rows, is_frequency)
        ends = np.cumsum(rows.weights, dtype=np.int64) if is_frequency and rows.weights is not None else None
        length = len(rows) if ends is None else int(ends[-1])
        for start in range(0, length, segment_length):
            stop = min(start + segment_length, length)
            indices = slice(start, stop) if ends is None else np.searchsorted(ends, np.arange(start, stop), "right")
            yield row_scores[indices].toarray(order="K")

    def summarise_block(rows: Rows) -> tuple[Result, OrderRange | None]:
        return reduce(merge_results, map(summarize, generate_segments(rows))), OrderRange.from_rows(rows, order)

    return problem.data.sort_by_order().reduce(summarise_block)[0]


def choose_cosine_count(observation_count: int, residual_df: int) -> int:
    """Return the rule 0.4 n^(2/3) of Lazarus, Lewis, Stock and Watson, but at least 2 where the residuals allow."""
    count = max(int(0.4 * observation_count ** (2 / 3) + 1e-9), _MIN_COSINE_COUNT)
    return max(1, min(count, residual_df))


def compute_captured_variance_share(correlation: float, observation_count: int, lags: int | None) -> float:
    """Return the expected HAC variance over the true one, for AR(1) scores of lag-1 `correlation` in (0, 1]."""
    if correlation >= 1:
        return 0.0
    if lags is not None:
        return 1 - 2 * correlation * (1 - correlation ** (lags + 1)) / ((lags + 1) * (1 - correlation**2))
    # The estimator averages the spectrum up to the frequency of its last cosine.
    max_frequency = np.pi * choose_cosine_count(observation_count, observation_count) / observation_count
    relative_bandwidth = max_frequency * correlation**0.5 / (1 - correlation)
    return float(np.arctan(relative_bandwidth) / relative_bandwidth)


def compute_cosine_meat(problem: SandwichProblem) -> Meat:
    """Return n times the mean outer product of the scores' first orthonormal cosine transforms, shape (p, p)."""
    length, bread = problem.data.observation_count, problem.bread
    cosine_count = choose_cosine_count(length, problem.residual_df)
    sums = _reduce_series(problem, lambda segment: _FourierSums.from_scores(segment, length, cosine_count)).sums
    transforms = (sums * _compute_phases(np.arange(1, cosine_count + 1), length)).real
    matrix = np.dot(transforms, transforms.T) * (2 / cosine_count * problem.df_correction)
    undefined = UndefinedDirections(np.empty((0, problem.rank)), bread)
    if count_null_directions(problem, bread @ matrix @ bread):  # as for the indicator of a single time
        undefined = compute_leverage_meat(problem, power=1)[1].undefined
    return Meat(matrix, DegreesOfFreedom.from_constant(problem.basis, cosine_count, is_wishart=True), undefined)


def _compute_phases(multiples: np.ndarray, series_length: int) -> np.ndarray:
    """Return exp(iπ m / 2n) for integers m, reduced exactly so that large ones lose no precision."""
    return np.exp(0.5j * np.pi / series_length * (multiples % (4 * series_length)))


@lru_cache(maxsize=2)
def _plan_chirp_transform(size: int, series_length: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the chirp and the spectrum of the convolution kernel, for an FFT of length `size`."""
    chirp = _compute_phases(np.arange(size) ** 2, series_length)
    kernel = np.concatenate([chirp[: count + 1], chirp[size - count - 1 : 0 : -1]]).conj()
    return chirp, scipy.fft.fft(kernel)


@dataclass(frozen=True, eq=False)
class _FourierSums:
    """The sums of score_t exp(iπ j t / n) over a segment, for j from 1, with t counted from the segment's start."""

    series_length: int
    length: int
    sums: np.ndarray  # shape (p, frequencies)

    @staticmethod
    def from_scores(scores: np.ndarray, series_length: int, count: int) -> _FourierSums:
        """Bluestein's algorithm: 2 j t = j² + t² - (j - t)² makes the sums one convolution.

        Two columns, each scaled to norm 1, share a complex transform. Its negative frequencies separate them again.
        """
        length, width = scores.shape
        size = scipy.fft.next_fast_len(length + 2 * count + 1)
        chirp, kernel = _plan_chirp_transform(size, series_length, count)
        sums, packed = np.empty((width, count), dtype=complex), np.empty(size, dtype=complex)
        for start in range(0, width, 2):
            pair = scores[:, start : start + 2].T
            norms, packed[:] = np.sqrt(np.einsum("it,it->i", pair, pair)), 0
            for column, factor, part in zip(pair, invert_positive(norms), (packed.real, packed.imag), strict=False):
                np.multiply(column, factor, out=part[:length])
            packed *= chirp
            spectrum = scipy.fft.fft(packed, overwrite_x=True)
            spectrum *= kernel
            convolution = scipy.fft.ifft(spectrum, overwrite_x=True)
            positive, negative = (
                convolution[part] * chirp[1 : count + 1] / 2
                for part in (slice(1, count + 1), slice(-1, -count - 1, -1))
            )
            separated = np.stack([positive + negative.conj(), (positive - negative.conj()) * -1j])
            sums[start : start + 2] = separated[: len(pair)] * norms[:, None]
        return _FourierSums(series_length, length, sums)

    def merge(self, other: _FourierSums) -> _FourierSums:
        delay = _compute_phases(2 * self.length * np.arange(1, self.sums.shape[1] + 1), self.series_length)
        return _FourierSums(self.series_length, self.length + other.length, self.sums + other.sums * delay)


def compute_newey_west_meat(problem: SandwichProblem, lags: int) -> Meat:
    """Return the Bartlett-weighted sum of autocovariances. It equals the squared moving sums, so lags cost nothing."""
    if lags >= (count := problem.data.observation_count):
        raise LeastwiseError(t"{Option('lags', lags)} must be less than the number of rows, {count:,}.")
    sums = _reduce_series(problem, lambda segment: _MovingSums.from_scores(segment, lags))
    padding = _MovingSums.from_scores(np.zeros((lags, problem.rank)), lags)
    return Meat.from_matrix(problem, padding.merge(sums).merge(padding).squares * (problem.df_correction / (lags + 1)))


@dataclass(frozen=True, eq=False)
class _MovingSums:
    """The outer products of the sums over every complete window of `lags + 1` scores, and `lags` rows at each end."""

    lags: int
    squares: np.ndarray
    first: np.ndarray
    last: np.ndarray

    @staticmethod
    def from_scores(scores: np.ndarray, lags: int) -> _MovingSums:
        cumulative = np.zeros((len(scores) + 1, scores.shape[1]))
        np.cumsum(scores, axis=0, out=cumulative[1:])
        window_count = max(len(scores) - lags, 0)
        sums = cumulative[lags + 1 :] - cumulative[:window_count]
        return _MovingSums(lags, np.dot(sums.T, sums), scores[:lags].copy(), scores[window_count:].copy())

    def merge(self, other: _MovingSums) -> _MovingSums:
        lags = self.lags
        boundary = _MovingSums.from_scores(np.vstack([self.last, other.first]), lags).squares
        first, last = np.vstack([self.first, other.first]), np.vstack([self.last, other.last])
        return _MovingSums(
            lags, self.squares + boundary + other.squares, first[:lags], last[max(len(last) - lags, 0) :]
        )
