"""`pcr`, `pls` and `lda`."""

from typing import Any

from leastwise.api.arguments import build_fit
from leastwise.api.fits import ComponentFit, DiscriminantFit
from leastwise.families.categorical import Binomial
from leastwise.models.core.estimators import ComponentModel


def pcr(
    formula: Any,
    data: Any,
    *,
    components: int | None = None,
    cv: Any = None,
    groups: Any = None,
    order: Any = None,
    rule: str = "min",
    seed: int = 0,
) -> ComponentFit:
    """Regress on the first principal components of the standardised columns, and report coefficients of the columns.

    Args:
        formula: A formula such as `"y ~ ."`; or X, which may have more columns than rows.
        data: A table, a dict of columns or a file's path; or y.
        components: How many to keep; by default cross-validation chooses.
        cv: The number of folds, by default 10; or a list of (train, test) row numbers.
        groups: Labels of rows that are held out together.
        order: The time of each row, so that each fold predicts forward.
        rule: `"min"` takes the least held-out error; `"1se"` the fewest components within a standard error of it.
        seed: The random seed of the folds.
    """
    return _fit_components("pcr", **locals())


def pls(
    formula: Any,
    data: Any,
    *,
    components: int | None = None,
    cv: Any = None,
    groups: Any = None,
    order: Any = None,
    rule: str = "min",
    seed: int = 0,
) -> ComponentFit:
    """Regress on the combinations of the standardised columns that covary most with the response.

    It takes the same arguments as `pcr`, and usually needs fewer components.
    """
    return _fit_components("pls", **locals())


def lda(
    formula: Any,
    data: Any,
    *,
    components: int | None = None,
    event: Any = None,
    cv: Any = None,
    groups: Any = None,
    order: Any = None,
    rule: str = "min",
    seed: int = 0,
) -> DiscriminantFit:
    """Fit linear discriminant analysis: classify by the combinations of the features that best separate the classes.

    The coefficients are log-odds against the first class, as in `logistic`, with the class proportions as priors.

    Args:
        formula: A formula such as `"species ~ ."`; or X.
        data: A table, a dict of columns or a file's path; or the classes.
        components: How many discriminants to keep, at most one fewer than the classes; by default the number
            with the least cross-validated log loss. Only a fit that keeps them all has standard errors.
        event: Of two classes, the one whose probability is predicted.
        cv: The number of folds, by default 10; or a list of (train, test) row numbers.
        groups: Labels of rows that are held out together.
        order: The time of each row, so that each fold predicts forward.
        rule: `"min"` or `"1se"`, as for `pcr`.
        seed: The random seed of the folds.
    """
    return _fit_components("lda", family=Binomial(), **locals())


def _fit_components(method: str, components: int | None, **options: Any) -> Any:
    return build_fit(estimator=ComponentModel(method, components), **options)
