"""`mixed` and `gee`."""

from typing import Any

from leastwise.api.arguments import build_fit
from leastwise.api.base_fit import Fit
from leastwise.api.fits import MixedFit
from leastwise.errors import LeastwiseError, ModelFunction
from leastwise.families.registry import build_family
from leastwise.models.core.estimators import Gee, Mixed


def mixed(
    formula: str,
    data: Any,
    *,
    family: str = "gaussian",
    link: str | None = None,
    trials: Any = None,
    event: Any = None,
    reml: bool = True,
    correction: str | None = "kackar-harville",
    quadrature_points: int | None = None,
) -> MixedFit:
    """Fit a mixed model, in which some coefficients vary at random between groups of rows.

    Args:
        formula: A formula with one or more random terms: `(1 | g)` for an intercept per group, `(x | g)` for a
            slope too, `(x || g)` without their correlation, `(1 | a/b)` for b nested in a, and
            `(1 | a) + (1 | b)` for crossed factors.
        data: A table, a dict of columns or a file's path. The rows may be in any order.
        family: `"gaussian"`, `"binomial"`, `"poisson"` or `"negative_binomial"`.
        link: For `"binomial"`: `"logit"` (the default), `"probit"` or `"cloglog"`.
        trials: For `"binomial"`, each row's number of trials, as a column's name or an array. The response is then
            the number of successes.
        event: For two classes, the one whose probability is modelled; by default 1, True or the later level.
        reml: For `"gaussian"`, whether to maximise the restricted likelihood, whose variances allow for estimating
            the fixed effects. Pass False to compare AIC or BIC between models with different fixed terms. The other
            families always use maximum likelihood.
        correction: By default the intervals allow for the variances being estimated, which matters with few groups:
            by Kackar and Harville's correction, and for the other families by between-within degrees of freedom too.
            None gives lme4's standard errors.
        quadrature_points: For one random effect and a family other than `"gaussian"`, the number of Gauss-Hermite
            points; 1 is the Laplace approximation. By default, as many as the estimates need to converge.
    """
    if not isinstance(formula, str):
        raise LeastwiseError(
            t"{ModelFunction('mixed')} needs a formula that names its groups, such as 'y ~ x + (1 | g)'."
        )
    estimator = Mixed(reml, correction, quadrature_points)
    return build_fit(formula, data, family=build_family(family, link), estimator=estimator, trials=trials, event=event)


def gee(
    formula: Any,
    data: Any,
    *,
    groups: Any,
    corr: str = "exchangeable",
    order: Any = None,
    family: str = "gaussian",
    link: str | None = None,
    power: float | None = None,
    trials: Any = None,
    correction: str | None = "mancl-derouen",
    event: Any = None,
    intercept: bool = True,
) -> Fit:
    """Fit generalised estimating equations, from a formula and a table or from X and y.

    The standard errors hold even if the working correlation is wrong; a good one only makes them smaller.

    Args:
        formula: A formula such as `"y ~ x + g"`; or X, as an array, table or sparse matrix.
        data: A table, a dict of columns or a file's path; or y. Groups need not be together or sorted.
        groups: Each row's group, as a column's name or an array. A list of names groups by their combinations.
        corr: The working correlation within a group: `"exchangeable"` (the same for all pairs of rows),
            `"ar1"` (decaying with the lag) or `"independence"`.
        order: The time of each row, for `"ar1"`; by default each group's rows are in order.
        family: Any family of `fit_glm`. The theta of `"negative_binomial"` is estimated from independent rows.
        link: As for `fit_glm`.
        power: For `"tweedie"`, the power of the mean in the variance.
        trials: For `"binomial"`, each row's number of trials. The response is then the number of successes.
        correction: `"mancl-derouen"` corrects the sandwich's bias with few groups; None leaves it uncorrected.
        event: For `"binomial"`, the class whose probability is modelled; by default 1, True or the later level.
        intercept: Whether to fit one.
    """
    options = {"groups": groups, "order": order, "trials": trials, "event": event, "intercept": intercept}
    distribution, estimator = build_family(family, link, power), Gee(corr, correction)
    return build_fit(formula, data, family=distribution, estimator=estimator, allow_proportions=True, **options)
