"""Functions composed of the primitive operations. Outside its domain each gives NaN, where a database would raise."""

from collections.abc import Callable, Mapping
from functools import cache
from math import inf, log, nan
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import erfcx

from leastwise.serialization.scoring.expression import (
    Expression,
    Value,
    apply_operation,
    choose_value,
    evaluate_polynomial,
    is_less,
    look_up_value,
    require_conditions,
)

_MIN_EXPONENT, _MAX_EXPONENT = -700.0, 709.78  # PostgreSQL raises on both underflow and overflow
_SERIES_LIMIT = 1e-4  # below it, three terms of the series of log1p and expm1 are exact to 1e-12
_MARCH_EPOCH = 719_468  # days from 0000-03-01 to 1970-01-01


def compute_abs(x: Value) -> Value:
    return apply_operation("abs", x)


def compute_floor(x: Value) -> Value:
    return apply_operation("floor", x)


def compute_modulo(x: Value, divisor: float) -> Value:
    return x - divisor * compute_floor(x / divisor)


def require_finite(x: Value) -> Value:
    return choose_value(is_less(compute_abs(x), inf), x)


def clip_value(x: Value, low: float = -inf, high: float = inf) -> Value:
    capped = x if high == inf else choose_value(is_less(high, x), high, x)
    return capped if low == -inf else choose_value(is_less(x, low), low, capped)


def compute_exp(x: Value) -> Value:
    result = apply_operation("exp", clip_value(x, _MIN_EXPONENT, _MAX_EXPONENT))
    return choose_value(is_less(x, _MIN_EXPONENT), 0.0, choose_value(is_less(_MAX_EXPONENT, x), inf, result))


def compute_log(x: Value) -> Value:
    return apply_operation("log", choose_value(is_less(0.0, x), x))


def compute_sqrt(x: Value) -> Value:
    return apply_operation("sqrt", choose_value(is_less(x, 0.0), nan, x))


def _replace_near_zero(x: Value, series: list[float], result: Value) -> Value:
    near_zero = evaluate_polynomial(clip_value(x, -1.0, 1.0), series) * x
    return choose_value(is_less(compute_abs(x), _SERIES_LIMIT), near_zero, result)


def compute_log1p(x: Value) -> Value:
    return _replace_near_zero(x, [1.0, -1 / 2, 1 / 3], compute_log(1.0 + x))


def compute_expm1(x: Value) -> Value:
    return _replace_near_zero(x, [1.0, 1 / 2, 1 / 6], compute_exp(x) - 1.0)


def divide_values(numerator: Value, denominator: Value) -> Value:
    return apply_operation("divide", numerator, choose_value(is_less(0.0, compute_abs(denominator)), denominator))


def compute_power(base: Value, exponent: Value) -> Value:
    if not isinstance(exponent, Expression) and exponent >= 0 and exponent == round(exponent):
        return base * base if exponent == 2 else apply_operation("power", base, exponent)
    is_integer = apply_operation("equal", exponent, compute_floor(exponent))
    conditions = [
        apply_operation("either", apply_operation("less_equal", 0.0, base), is_integer),
        apply_operation("either", is_less(0.0, compute_abs(base)), apply_operation("less_equal", 0.0, exponent)),
    ]
    return apply_operation("power", require_conditions(conditions, base), exponent)


def compute_expit(x: Value) -> Value:
    return 1.0 / (1.0 + apply_operation("exp", -clip_value(x, _MIN_EXPONENT, -_MIN_EXPONENT)))


@cache
def _fit_normal_tail() -> list[float]:
    """Return the polynomial in 2t - 1 that equals Φ(-z) exp(z²/2) / t to 1e-13, where t = 4 / (4 + z)."""

    def compute_ratio(u: Any) -> Any:
        return erfcx((8 / (u + 1) - 4) / np.sqrt(2)) / (u + 1)

    return chebyshev.cheb2poly(chebyshev.chebinterpolate(compute_ratio, 22)).tolist()


def compute_normal_cdf(x: Value) -> Value:
    """Most databases have no error function."""
    z = clip_value(compute_abs(x), high=40.0)
    t = 4.0 / (4.0 + z)
    tail = compute_exp(-0.5 * z * z) * t * evaluate_polynomial(2.0 * t - 1.0, _fit_normal_tail())
    return choose_value(is_less(x, 0.0), tail, 1.0 - tail)


def _count_leap_days(year: Value) -> Value:
    return compute_floor(year / 4) - compute_floor(year / 100) + compute_floor(year / 400)


def compute_calendar_code(calendar_field: str, days: Value) -> Value:
    """Return the index into `CALENDAR_LEVELS[calendar_field]` of a time in days since 1970."""
    hours = compute_floor(days * 24 + 2e-6 / 3600)
    if calendar_field == "hour":
        return compute_modulo(hours, 24)
    day = compute_floor(hours / 24)
    if calendar_field == "weekday":
        return compute_modulo(day + 3, 7)
    # Years start in March, so that a leap day is the last of its year.
    day = day + _MARCH_EPOCH
    century = compute_floor((4 * day + 3) / 146_097)
    day_of_year = compute_floor(compute_modulo(4 * (day + century - compute_floor(century / 4)) + 3, 1461) / 4)
    return compute_modulo(compute_floor((5 * day_of_year + 2) / 153) + 2, 12)


def convert_compact_date(number: Value) -> Value:
    """Return the days since 1970 of 202101 or 20210131, and NaN for a number that is not a date."""
    digits = choose_value(is_less(number, 1e6), 100 * number + 1, number)
    year, day = compute_floor(digits / 10_000), compute_modulo(digits, 100)
    month = compute_modulo(compute_floor(digits / 100), 100)
    earlier_leap_days = _count_leap_days(year - 1)
    leap_day = _count_leap_days(year) - earlier_leap_days
    starts = np.cumsum([0, 0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])  # by month, up to 13
    start, end = (look_up_value(m, starts) + choose_value(is_less(2.0, m), leap_day, 0.0) for m in (month, month + 1))
    ordered = [(1800e4, digits), (digits, 2100e4), (0.0, month), (month, 13.0), (0.0, day), (start + day - 1, end)]
    conditions = [apply_operation("equal", number, compute_floor(number)), *(is_less(*pair) for pair in ordered)]
    return require_conditions(conditions, 365 * (year - 1970) + earlier_leap_days - 477 + start + day - 1)


ELEMENTWISE_FUNCTIONS: Mapping[str, Callable[[Value], Value]] = frozendict(
    I=lambda x: x,
    log=compute_log,
    log2=lambda x: compute_log(x) / log(2),
    log10=lambda x: compute_log(x) / log(10),
    log1p=compute_log1p,
    exp=compute_exp,
    sqrt=compute_sqrt,
    abs=compute_abs,
    date=convert_compact_date,
)
INVERSE_LINKS: Mapping[str, Callable[[Value], Value]] = frozendict(
    identity=lambda eta: eta,
    log=compute_exp,
    logit=compute_expit,
    percent_logit=lambda eta: 100.0 * compute_expit(eta),
    probit=compute_normal_cdf,
    cloglog=lambda eta: -compute_expm1(-compute_exp(clip_value(eta, high=30.0))),
)
