"""The recent history of a single series, and its forecast with 95% prediction intervals."""

from dataclasses import dataclass

import numpy as np

from leastwise.analysis.overview.sample import ResponseSample
from leastwise.data.calendar_columns import parse_calendar_names
from leastwise.data.columns import ColumnKind
from leastwise.design.smooths.trend import find_trend
from leastwise.effects.features import FeatureSet, Value
from leastwise.errors import LeastwiseError
from leastwise.models.prediction import predict_intervals

_MAX_HORIZON = 56  # in steps
_HISTORY_RATIO = 4  # of the number of past steps shown to the horizon
_DAYS_PER_MONTH = 365.2425 / 12


@dataclass(frozen=True, eq=False)
class SeriesForecast:
    time_name: str
    is_date: bool  # whether times are days since 1970
    past_times: np.ndarray
    past_values: np.ndarray
    times: np.ndarray
    intervals: np.ndarray  # estimates, lower and upper limits, shape (3, len(times))
    has_other_features: bool  # which keep their latest values


def compute_forecast(sample: ResponseSample) -> SeriesForecast | None:
    """Return None unless the fit has a `trend()` of one numeric series with one row per time."""
    fit, trend = sample.fit, find_trend(sample.fit.recipe.design)
    if trend is None or trend.forecast is None or trend.unit is not None or fit.classes or not sample.is_complete:
        return None
    past_times, order = np.unique(trend.compute_times(sample.block), return_index=True)
    if len(past_times) < len(sample.y):
        return None
    features, (name, *subperiod) = FeatureSet.from_fit(fit), trend.time.columns
    horizon, is_date = min(max(len(past_times) // 5, 2), _MAX_HORIZON), features[name].kind is ColumnKind.DATE
    times = _list_future_times(past_times[-1], trend.forecast.step, horizon, is_date)
    names = [column for column in features.by_name if column not in parse_calendar_names(list(features.by_name))]
    latest: dict[str, Value] = {}
    for column in (column for column in names if column not in trend.time.columns):
        code, levels = sample.read_column(column)[order[-1]], features[column].levels
        latest[column] = levels[code] if levels else float(code)
    settings = [latest | {name: time} for time in times.tolist()]
    if subperiod:  # the time is a year plus the fraction that a month or a quarter gives
        count, feature = round(1 / trend.forecast.step), features[subperiod[0]]
        for setting, time in zip(settings, times.tolist(), strict=True):
            year, index = divmod(round(time * count), count)
            setting |= {name: float(year), feature.name: str(index + 1) if feature.levels else index + 1.0}
    try:
        table = predict_intervals(fit, features.build_source(settings, names), "prediction", 0.95)
    except LeastwiseError:  # the fit needs a column that the future lacks, such as an exposure or weights
        return None
    intervals = np.array([table["estimate"], table["low"], table["high"]])
    if not np.isfinite(intervals).all():
        return None
    history = slice(-_HISTORY_RATIO * horizon, None)
    return SeriesForecast(name, is_date, past_times[history], sample.y[order][history], times, intervals, bool(latest))


def _list_future_times(last: float, step: float, count: int, is_date: bool) -> np.ndarray:
    """A date whose step is about a whole number of months advances by calendar months."""
    steps, month_count = np.arange(1, count + 1), round(step / _DAYS_PER_MONTH)
    if not (is_date and month_count and abs(step - month_count * _DAYS_PER_MONTH) < 2):
        return last + step * steps
    month = np.datetime64(int(last), "D").astype("datetime64[M]")
    starts = (month + month_count * np.arange(count + 1)).astype("datetime64[D]").astype(float)
    return np.asarray(starts[1:] + min(last - starts[0], 27))
