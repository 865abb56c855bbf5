"""The seasons that a time axis can have, and a test of each against the target."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import fdtrc

from leastwise.analysis.columns import split_words
from leastwise.analysis.time.axis import TimeAxis
from leastwise.data.calendar_columns import DAYS_PER_YEAR
from leastwise.design.smooths.spline import SplineBasis, scatter_entries
from leastwise.design.syntax import Constant, Name, Node, build_call
from leastwise.solvers.arrays import compute_group_means

_MIN_CYCLES, _MIN_PHASES = 1.1, 1.9
_MAX_YEARLY_KNOTS = 52
_MAX_TESTED_TIMES = 6000
_MAX_TREND_KNOTS = 60
_MAX_HARMONICS = 12
_MIN_DRIFT_CYCLES = 2.9
_MAX_INTERACTION_KNOTS, _MIN_UNIT_KNOTS, _MAX_UNIT_COLUMNS = 24, 4, 600
_MAX_SPARSE_PHASES = 100  # a season with more steps is smooth enough for half as many knots in an interaction
_CALENDAR_SIGNIFICANCE, _COUNTER_SIGNIFICANCE = 0.01, 1e-5
_DRIFT_SIGNIFICANCE = 0.1  # lenient, since a penalty shrinks a drift that is not there
_TEST_RESOLUTIONS = {"weekly": 1.0, "yearly": 7.0}  # in days
_COUNTER_PERIODS = (4, 7, 12, 24, 52)  # of a time that counts quarters, days, months, hours or weeks


@dataclass(frozen=True)
class Season:
    name: str
    period: float  # in the time's units
    term: Node
    significance: float = _CALENDAR_SIGNIFICANCE
    has_drift: bool = False  # whether its shape changes over time


def _build_season_term(operands: list[Node], period: float, step: float, max_knot_count: int, **options: Node) -> Node:
    knot_count = min(max(round(period / step), 2), max_knot_count)
    return build_call("season", *operands, period=Constant(float(period)), k=Constant(float(knot_count)), **options)


def _generate_candidates(axis: TimeAxis, step: float) -> Iterator[Season]:
    """Yield the seasons that the time's units allow, the shortest first."""

    def build_season(name: str, period: float, field: str | None = None) -> Season:
        """A calendar `field` is a factor in the local clock time, which allows for daylight saving."""
        if field and isinstance(axis.node, Name):
            return Season(name, period, build_call("s", build_call(field, axis.node)))
        return Season(name, period, _build_season_term([axis.node], period, step, _MAX_YEARLY_KNOTS))

    has_year_values = 1000 < axis.times.min() < 3000
    if axis.is_date:
        yield build_season("daily", 1.0, "hour" if step > 0.9 / 24 else None)
        yield build_season("weekly", 7.0, "weekday")
        yield build_season("yearly", DAYS_PER_YEAR, "month" if step >= 28 else None)
    elif step < 0.6:
        is_year = axis.has_subperiod or has_year_values or "year" in split_words(axis.feature.name)
        yield build_season("yearly" if is_year else "1-unit", 1.0)
    elif step == 1 and not has_year_values:
        for count in _COUNTER_PERIODS:
            yield replace(build_season(f"{count}-step", count), significance=_COUNTER_SIGNIFICANCE)


def _compute_mean_series(axis: TimeAxis, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct times, or a sample of them, and the mean of `y` at each, less the means of the units."""
    y = np.log(y) if y.min() > 0 else y
    if (codes := axis.unit_codes) is not None:
        y = y - compute_group_means(codes, y)[codes]
    times, periods = np.unique(axis.times, return_inverse=True)
    means = compute_group_means(periods, y)
    sample = np.sort(np.random.default_rng(0).permutation(len(times))[:_MAX_TESTED_TIMES])
    return times[sample], means[sample] - means.mean()


def _build_harmonics(times: np.ndarray, period: float, step: float) -> np.ndarray:
    """Return the sine and cosine of each frequency that `step` resolves, the lowest first, shape (n, q)."""
    phase_count = round(period / step)
    angles = 2 * np.pi * np.outer((times - times[0]) / period, np.arange(1, _MAX_HARMONICS + 1))
    return np.stack([np.cos(angles), np.sin(angles)], axis=2).reshape(len(times), -1)[:, : max(phase_count - 1, 1)]


def _fit_least_squares(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the residuals and the rank."""
    coef, _, rank, _ = np.linalg.lstsq(x.T @ x, y @ x, rcond=1e-7)
    return y - x @ coef, int(rank)


def _test_harmonics(null: np.ndarray, harmonics: np.ndarray, y: np.ndarray) -> float:
    """Return the p-value of an F test on prewhitened rows, for the first harmonic or for all, whichever is lower."""
    columns = np.column_stack([null, harmonics, y])
    residuals, rank = _fit_least_squares(columns[:, :-1], y)
    if (rss := residuals @ residuals) > 1e-14 * (y @ y):
        # Estimating the other coefficients biases the autocorrelation down, by about this much.
        autocorrelation = min(residuals[1:] @ residuals[:-1] / rss + 2 * null.shape[1] / len(y), 1)
        columns = columns[1:] - autocorrelation * columns[:-1]
    y, p_values = columns[:, -1], [1.0]
    null_residuals, null_rank = _fit_least_squares(columns[:, : null.shape[1]], y)
    for count in {min(2, harmonics.shape[1]), harmonics.shape[1]}:
        residuals, rank = _fit_least_squares(columns[:, : null.shape[1] + count], y)
        rss, df, df_resid = residuals @ residuals + 1e-12 * (y @ y) + 1e-300, rank - null_rank, len(y) - rank
        if df > 0 and df_resid > 1:
            p_values.append(fdtrc(df, df_resid, max(null_residuals @ null_residuals - rss, 0) / df / (rss / df_resid)))
    return 2 * min(p_values)


def generate_season_terms(axis: TimeAxis, season: Season, has_weekdays: bool) -> Iterator[Node]:
    """Yield the term of `season`, and then those of how it differs by time, by weekday and by unit."""
    period, step = season.period, axis.step
    yield season.term
    limit = _MAX_INTERACTION_KNOTS // (2 if period / step > _MAX_SPARSE_PHASES else 1)
    if season.has_drift:
        yield _build_season_term([axis.node], period, step, limit, drift=Name("True"))
    if has_weekdays and season.name == "daily" and isinstance(axis.node, Name):
        yield _build_season_term([axis.node, build_call("weekday", axis.node)], period, step, limit)
    if axis.unit is not None and axis.unit_codes is not None:
        limit = min(limit, _MAX_UNIT_COLUMNS // len(np.unique(axis.unit_codes)))
        if limit >= _MIN_UNIT_KNOTS:
            yield _build_season_term([axis.node, axis.unit], period, step, limit)


def _test_season(times: np.ndarray, y: np.ndarray, period: float, step: float) -> tuple[float, float]:
    """Return the p-values of a season beside a trend, and of its linear change over time."""
    span = times[-1] - times[0]
    knot_count = int(np.clip(min(span / period / 2, len(times) / 10), 1, _MAX_TREND_KNOTS)) + 1
    spline = SplineBasis(tuple(np.linspace(times[0], times[-1], knot_count)), 1)
    trend, harmonics = scatter_entries(*spline.evaluate(times), spline.size), _build_harmonics(times, period, step)
    drifts = harmonics * (2 * (times - times[0]) / span - 1)[:, None]
    return _test_harmonics(trend, harmonics, y), _test_harmonics(np.hstack([trend, harmonics]), drifts, y)


def _average_in_bins(times: np.ndarray, y: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
    bins = np.unique(np.floor((times - times[0]) / width + 1e-6), return_inverse=True)[1]
    return compute_group_means(bins, times), compute_group_means(bins, y)


def detect_seasons(axis: TimeAxis, y: np.ndarray) -> list[Season]:
    """Return the seasons that remain significant beside a trend, the shorter seasons and autocorrelated errors."""
    times, residuals = _compute_mean_series(axis, y)
    step, span, accepted = axis.step, times[-1] - times[0], []
    for season in _generate_candidates(axis, step):
        if season.period < _MIN_PHASES * step or span + step < _MIN_CYCLES * season.period:
            continue
        # Between close times a series is smoother than AR(1), so a long season is tested on daily or weekly means.
        width = max(step, _TEST_RESOLUTIONS.get(season.name, 0) if axis.is_date else 0)
        series = _average_in_bins(times, residuals, width) if width > step else (times, residuals)
        p_value, drift_p_value = _test_season(*series, season.period, width)
        if p_value < season.significance:
            is_long = span + step > _MIN_DRIFT_CYCLES * season.period
            accepted.append(replace(season, has_drift=is_long and drift_p_value < _DRIFT_SIGNIFICANCE))
            residuals, _ = _fit_least_squares(_build_harmonics(times, season.period, step), residuals)
    return accepted
