"""The estimation methods, as data. Each field is the public option of the same name, validated here."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf, nan
from numbers import Integral, Real
from typing import Any

import numpy as np

from leastwise.errors import LeastwiseError, Option, require_choice

MAX_DEGREE = 30
MIN_QUANTILE = 1e-6


@dataclass(frozen=True)
class MaximumLikelihood:
    """The default: least squares for additive errors and IRLS otherwise, under the spec's penalty if it has one."""

    firth: bool | None = None  # None: apply it if the rarer class has few rows per coefficient
    solver: str = "exact"

    def __post_init__(self) -> None:
        require_choice("solver", self.solver, ("exact", "gradient_descent"))
        if self.firth is not None:
            _store_flag(self, "firth")


@dataclass(frozen=True)
class Autoregressive:
    """Generalised least squares with serially correlated errors."""

    function_name = "ols"

    corr: str

    def __post_init__(self) -> None:
        require_choice("corr", self.corr, ("ar1",))


@dataclass(frozen=True)
class Mixed:
    function_name = "mixed"
    reml: bool = True
    correction: str | None = "kackar-harville"
    quadrature_points: int | None = None  # None: as many as the estimates need to converge

    def __post_init__(self) -> None:
        _store_flag(self, "reml")
        if (count := self.quadrature_points) is not None:
            if isinstance(count, bool) or count not in range(1, 256):
                raise LeastwiseError(t"{Option('quadrature_points', count)} must be an integer from 1 to 255.")
            object.__setattr__(self, "quadrature_points", int(count))
        if self.correction is not None:
            require_choice("correction", self.correction, ("kackar-harville",))


@dataclass(frozen=True)
class Gee:
    function_name = "gee"
    corr: str = "exchangeable"
    correction: str | None = "mancl-derouen"

    def __post_init__(self) -> None:
        require_choice("corr", self.corr, ("exchangeable", "independence", "ar1"))
        if self.correction is not None:
            require_choice("correction", self.correction, ("mancl-derouen",))


@dataclass(frozen=True)
class ErrorsInVariables:
    function_name = "errors_in_variables"
    reliability: Mapping[str, float] | None = None
    error_sd: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        for name in ("reliability", "error_sd"):
            object.__setattr__(self, name, _validate_by_feature(name, getattr(self, name)))


@dataclass(frozen=True)
class York:
    """Each error is a number or the name of a column."""

    function_name = "york"

    x_sd: float | str
    y_sd: float | str
    correlation: float | str = 0.0
    se: str = "scatter"

    def __post_init__(self) -> None:
        require_choice("se", self.se, ("scatter", "stated"))

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(v for v in (self.x_sd, self.y_sd, self.correlation) if isinstance(v, str)))


@dataclass(frozen=True)
class Quantile:
    function_name = "fit_quantile"
    quantile: float = 0.5

    def __post_init__(self) -> None:
        if not isinstance(self.quantile, Real) or not MIN_QUANTILE <= float(self.quantile) <= 1 - MIN_QUANTILE:
            raise LeastwiseError(
                t"{Option('quantile', self.quantile)} must be one number between 0 and 1, such as 0.9 for the 90th "
                t"percentile, and at least {MIN_QUANTILE:g} from both."
            )
        object.__setattr__(self, "quantile", float(self.quantile))


@dataclass(frozen=True)
class Robust:
    """The MM estimator with the bisquare loss."""

    function_name = "fit_robust"


@dataclass(frozen=True)
class ComponentModel:
    method: str  # "pcr", "pls" or "lda"
    components: int | None = None

    @property
    def function_name(self) -> str:
        return self.method


@dataclass(frozen=True)
class GrowthLaw:
    law: str  # "exponential" or "allometric"

    @property
    def function_name(self) -> str:
        return self.law


@dataclass(frozen=True)
class TermSelection:
    function_name = "select"
    method: str | None = None
    criterion: str = "bic"
    max_terms: int | None = None
    keep: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require_choice("criterion", self.criterion, ("bic", "aic", "cv"))


@dataclass(frozen=True)
class CurveSelection:
    function_name = "curve"
    feature: str | None = None
    kind: str = "poly"
    degree: int | None = None
    max_degree: int = 10

    def __post_init__(self) -> None:
        require_choice("kind", self.kind, ("poly", "spline"))
        for name, value in (("degree", 1 if self.degree is None else self.degree), ("max_degree", self.max_degree)):
            if not isinstance(value, Integral) or not 1 <= int(value) <= MAX_DEGREE:
                raise LeastwiseError(t"{Option(name, value)} must be an integer from 1 to {MAX_DEGREE}.")


type Estimator = (
    MaximumLikelihood
    | Autoregressive
    | Mixed
    | Gee
    | ErrorsInVariables
    | York
    | Quantile
    | Robust
    | ComponentModel
    | GrowthLaw
    | TermSelection
    | CurveSelection
)


def _store_flag(estimator: Estimator, name: str) -> None:
    if not isinstance(value := getattr(estimator, name), bool | np.bool_):
        raise LeastwiseError(t"{Option(name, value)} must be True or False.")
    object.__setattr__(estimator, name, bool(value))


def _validate_by_feature(option: str, given: Any) -> Mapping[str, float] | None:
    if given is None:
        return None
    if not isinstance(given, Mapping):
        raise LeastwiseError(
            t"Give a number for each noisy feature, as in {Option(option, {'x': 0.8})}, not {given!r}."
        )
    for name, value in given.items():
        number_given = float(value) if isinstance(value, Real) and not isinstance(value, bool) else nan
        if option == "reliability" and not 0 < number_given <= 1:
            raise LeastwiseError(f"The reliability of {name!r} is {value!r}. It must be above 0 and at most 1.")
        if not 0 <= number_given < inf:
            raise LeastwiseError(f"The error_sd of {name!r} is {value!r}. It must be a number of 0 or more.")
    return frozendict({str(name): float(value) for name, value in given.items()}) or None
