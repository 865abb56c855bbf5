"""The schemas of the error distribution of a quantile or robust fit."""

from collections.abc import Iterable

from leastwise.models.core.estimators import Robust
from leastwise.models.core.fit import FittedModel
from leastwise.models.robust.errors import NORMAL_SCORES, ErrorDistribution
from leastwise.models.robust.result import RobustPart
from leastwise.serialization.codec import define_schema
from leastwise.serialization.schema.parts.registry import define_part
from leastwise.serialization.schema.predicates import is_finite


@define_schema("error_distribution", ErrorDistribution, "log_scale_coef min_log_scale max_log_scale quantiles")
def _validate_error_distribution(errors: ErrorDistribution) -> Iterable[bool]:
    yield is_finite(errors.quantiles, len(NORMAL_SCORES))
    yield -700 < errors.min_log_scale <= errors.max_log_scale < 700


@define_part("robust", RobustPart, "errors zero_tolerance")
def _validate_robust_part(fit: FittedModel, part: RobustPart) -> Iterable[bool]:
    yield is_finite(part.errors.log_scale_coef, fit.basis.rank) and fit.estimate.covariance is not None
    yield ("outlier_share" if isinstance(fit.spec.estimator, Robust) else "quantile_loss") in fit.statistics
