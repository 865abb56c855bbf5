"""The view of a least-squares fit with HC2 errors, where they change a conclusion of its classical ones."""

from leastwise.inference.covariance import CovarianceSpec
from leastwise.inference.estimate import compute_wald_f_statistics
from leastwise.models.core.fit import FittedModel
from leastwise.notices import Notice
lazy from leastwise.inference.robust_comparison import find_differing_columns


def list_classical_error_notices(fit: FittedModel) -> list[Notice]:
    """Return the notice for a view that shows the classical errors of a fit whose summary leads with HC2 errors."""
    view = prefer_robust_errors(fit)
    return [] if view is fit else [Notice("classical_errors_doubtful", view.notices[0].parameters)]


def prefer_robust_errors(fit: FittedModel) -> FittedModel:
    """Return the fit as the views present it: with its `robust_estimate` and a notice, if it has one."""
    if (robust := fit.robust_estimate) is None:
        return fit
    columns = find_differing_columns(fit.recipe.design, fit.estimate, robust)
    notice = Notice("robust_errors_differ", {"columns": tuple(fit.coefficient_names[column] for column in columns)})
    statistics = {**fit.statistics, **compute_wald_f_statistics(robust, fit.recipe.design.intercept)}
    return fit.build_view(
        estimate=robust,
        statistics=statistics,
        covariance_spec=CovarianceSpec("design"),
        notices=(notice, *fit.notices),
    )
