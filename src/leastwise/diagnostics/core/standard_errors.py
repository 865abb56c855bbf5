"""The bias of the reported standard errors, measured against the sandwich estimator that a remedy would use."""

from dataclasses import asdict, dataclass
from math import isnan, nan

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.diagnostics.core.features import MAX_COMPARED_LEVELS
from leastwise.errors import LeastwiseError
from leastwise.inference.covariance import CovarianceSpec, apply_sandwich
from leastwise.inference.scores import build_scores
from leastwise.models.core.fit import FittedModel
from leastwise.notices import Notice

_MATERIAL_RATIO = 1.1


@dataclass(frozen=True)
class StandardErrorRatio:
    """Robust over reported standard error, for the coefficient where they differ most."""

    ratio: float = nan
    term: str = ""

    def to_notice(self, *, includes_outliers: bool = False) -> Notice | None:
        if isnan(self.ratio):
            return None
        if 1 / _MATERIAL_RATIO < self.ratio < _MATERIAL_RATIO:
            return Notice("standard_errors_agree")
        return Notice("standard_error_biased", {**asdict(self), "includes_outliers": includes_outliers})


def compute_standard_error_ratio(fit: FittedModel, dataset: Dataset, kind: str) -> StandardErrorRatio:
    """`dataset` has the groups or the order that the covariance estimator `kind` needs."""
    estimate, design = fit.estimate, fit.recipe.design
    if not fit.spec.is_unpenalised_regression or fit.bread is None or estimate.covariance is None:
        return StandardErrorRatio()
    scores = build_scores(fit.family, estimate.basis, estimate.coef)
    try:
        robust = apply_sandwich(estimate, dataset, scores, fit.bread, CovarianceSpec(kind))[0]
    except LeastwiseError:  # such as a stream that is not sorted: the verdict does not depend on the ratio
        return StandardErrorRatio()
    # Among the many levels of a large factor, the extreme ratio would be mostly sampling error.
    columns = [k for span in design.spans if len(span) <= MAX_COMPARED_LEVELS for k in span] or [*range(design.width)]
    ratios = np.nan_to_num(robust.standard_errors[columns] / estimate.standard_errors[columns], nan=1.0)
    # Errors that are too small mislead more, so they are the ones reported if there are any.
    worst = int(np.argmax(ratios) if ratios.max() >= _MATERIAL_RATIO else np.argmax(np.abs(np.log(ratios))))
    return StandardErrorRatio(float(ratios[worst]), design.names[columns[worst]])
