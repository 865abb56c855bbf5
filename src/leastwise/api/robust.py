"""`fit_quantile` and `fit_robust`."""

from typing import Any

from leastwise.api.arguments import build_fit, require_hac
from leastwise.api.base_fit import Fit
from leastwise.errors import require_choice
from leastwise.models.core.estimators import Quantile, Robust


def fit_quantile(
    formula: Any,
    data: Any,
    quantile: float = 0.5,
    *,
    weights: Any = None,
    weight_type: str | None = None,
    se: str | None = None,
    lags: int | None = None,
    order: Any = None,
    cluster: Any = None,
    intercept: bool = True,
) -> Fit:
    """Fit a quantile of the response, such as its median, exactly. `predict` gives that quantile.

    Args:
        formula: A formula such as `"y ~ x + g"`; or X, as an array, table or sparse matrix.
        data: A table, a dict of columns or a file's path; or y.
        quantile: The share of responses below the fit: 0.5 for the median, or 0.9 for the 90th percentile.
        weights: Row weights, as a column's name or an array. They multiply the loss, and a zero deletes its row.
        weight_type: `"sampling"`, the default, or `"frequency"`.
        se: By default a sandwich that allows for heteroscedasticity; `"HAC"` for autocorrelation too; `"CR2"` (the
            default) or `"CR1"` with `cluster`.
        lags: For `"HAC"`, use Newey-West with this many lags in place of the equal-weighted cosine estimator.
        order: The time of each row, for `"HAC"`; by default the rows are in order.
        cluster: One or two columns of labels, for cluster-robust errors.
        intercept: Whether to fit one.
    """
    options = locals()
    return _fit_robust_loss(Quantile(options.pop("quantile")), **options)


def fit_robust(
    formula: Any,
    data: Any,
    *,
    weights: Any = None,
    weight_type: str | None = None,
    se: str | None = None,
    lags: int | None = None,
    order: Any = None,
    cluster: Any = None,
    intercept: bool = True,
) -> Fit:
    """Fit the MM estimator, which resists up to 50% of outliers and is 95% efficient for normal errors.

    It is deterministic. `rows()` has each row's `robustness_weight`, from 1 down to 0 for an outlier. The
    arguments are those of `fit_quantile`.
    """
    return _fit_robust_loss(Robust(), **locals())


def _fit_robust_loss(estimator: Quantile | Robust, se: str | None, order: Any, **options: Any) -> Fit:
    if se is not None:
        require_choice("se", se, ("HAC", "CR1", "CR2"))
    require_hac(se, order)
    return build_fit(estimator=estimator, se=se, order=order, **options)
