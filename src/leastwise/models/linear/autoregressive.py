"""Generalised least squares with AR(1) errors, the remedy for persistent autocorrelation."""

from dataclasses import dataclass

from leastwise.design.dataset import Dataset
from leastwise.errors import LeastwiseError, Option
from leastwise.inference.covariance import CovarianceSpec
from leastwise.inference.degrees_of_freedom import DegreesOfFreedom, VarianceSensitivity
from leastwise.inference.estimate import Estimate, compute_wald_f_statistics
from leastwise.models.core.fit import FittedModel, ModelPart, create_fit
from leastwise.models.core.fit_statistics import compute_fit_statistics, compute_information_criteria
from leastwise.models.core.rank import build_full_rank_system, list_alias_notices
from leastwise.models.core.residual_variance import ResidualVarianceModel
from leastwise.models.core.spec import ModelSpec
from leastwise.notices import Notice
from leastwise.solvers.autoregression import fit_autoregression
from leastwise.solvers.linear.least_squares import solve_least_squares


@dataclass(frozen=True, eq=False)
class AutoregressivePart(ModelPart):
    def estimate_error_variance(self, fit: FittedModel) -> ResidualVarianceModel:
        """Return the errors' stationary variance, of which autocorrelated rows are worth fewer observations."""
        rho, df = fit.statistics["rho"], fit.statistics["df_resid"]
        return ResidualVarianceModel(fit.statistics["sigma"] ** 2, max(df * (1 - rho**2) / (1 + rho**2), 1.0))


def fit_autoregressive(spec: ModelSpec, dataset: Dataset) -> FittedModel:
    system = build_full_rank_system(dataset)
    start, basis = solve_least_squares(dataset, system), system.basis
    if not start.rss:
        raise LeastwiseError(
            t"The terms fit the response exactly, so there is no autocorrelation. Remove {Option('corr')}."
        )
    solution = fit_autoregression(dataset, basis, start.coef)
    step, count = solution.coefficients - start.coef, dataset.observation_count
    sensitivity = VarianceSensitivity(solution.covariance, solution.covariance_derivative, solution.residual_df)
    estimate = Estimate(
        basis,
        solution.coefficients,
        start.design_coef + basis.to_design_coef(step),
        solution.covariance,
        solution.residual_df,
        df_approximation=DegreesOfFreedom.from_sensitivity(basis, sensitivity),
    )
    rss = start.rss + float(step @ system.gram @ step)
    statistics = {
        **compute_fit_statistics(dataset, rss, start.tss, system.cross_products.gram.total_weight, basis.rank),
        "sigma": (solution.innovation_variance / (1 - solution.rho**2)) ** 0.5,
        "rho": solution.rho,
        "rho_std_error": solution.rho_standard_error,
        **compute_information_criteria(solution.log_likelihood, basis.rank + 2, count),
        **compute_wald_f_statistics(estimate, dataset.recipe.design.intercept),
    }
    return create_fit(
        spec,
        dataset,
        estimate,
        [*list_alias_notices(dataset, system), *([Notice("unit_root")] if solution.is_at_bound else [])],
        column_means=system.means,
        statistics=statistics,
        covariance_spec=CovarianceSpec("ar1", order=dataset.recipe.order),
        part=AutoregressivePart(),
        bread=start.bread,
    )
