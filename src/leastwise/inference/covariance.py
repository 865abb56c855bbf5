"""The choice of a covariance estimator, and its application to an estimate of any family."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Recipe
from leastwise.errors import LeastwiseError, Option, require_choice
from leastwise.inference.estimate import Estimate
from leastwise.inference.scores import SandwichProblem, Scores
from leastwise.notices import Notice
from leastwise.solvers.linear.cholesky import limit_blas_threads
lazy from leastwise.inference.autocorrelated import compute_cosine_meat, compute_newey_west_meat
lazy from leastwise.inference.clustered import compute_cr1_meat, compute_cr2_meat
lazy from leastwise.inference.heteroscedastic import compute_hc0_meat, compute_leverage_meat
lazy from leastwise.inference.meat import Meat, RobustCovariance
lazy from leastwise.inference.two_way import choose_two_way_covariance

_KINDS = ("classical", "HC0", "HC1", "HC2", "HC3", "HAC", "CR1", "CR2")
_FEW_CLUSTERS = 20


@dataclass(frozen=True)
class CovarianceSpec:
    """Which estimator gives the covariance of the coefficients."""

    # As requested: one of `_KINDS`, or "auto" for a default, which the fit resolves.
    # Once fitted: one of `_KINDS`; "design", the default HC2 with Bell-McCaffrey degrees of freedom; or an estimator's
    # own: "gee", "sandwich", "attenuation", "stated" or "ar1".
    kind: str = "classical"
    clusters: tuple[str, ...] = ()
    lags: int | None = None  # for HAC: Newey-West with this many lags, or else equal-weighted cosines
    # Known once fitted:
    cluster_counts: tuple[int, ...] = ()
    order: str | None = None  # the time column of HAC or AR(1)

    @staticmethod
    def from_options(se: str | None, clusters: tuple[str, ...], lags: Any = None) -> CovarianceSpec:
        """Validate the public options, and refuse those that contradict each other."""
        if se is not None:
            require_choice("se", se, _KINDS)
        if lags is not None and se != "HAC":
            raise LeastwiseError(t"{Option('lags')} applies only to Newey-West errors. Add {Option('se', 'HAC')}.")
        if lags is not None and (not isinstance(lags, Integral) or isinstance(lags, bool) or int(lags) < 0):
            raise LeastwiseError(t"{Option('lags', lags)} must be a non-negative integer.")
        if not clusters:
            if se in ("CR1", "CR2"):
                raise LeastwiseError(t"{Option('se', se)} needs {Option('cluster')} to name the clusters.")
            return CovarianceSpec(se or "auto", lags=None if lags is None else int(lags))
        if se is None and len(clusters) > 1:
            return CovarianceSpec("auto", clusters)
        # CR1 is the clustered form of HC1, and CR2 of HC2.
        if (kind := {None: "CR2", "classical": "CR2", "HC1": "CR1", "HC2": "CR2"}.get(se, se)) not in ("CR1", "CR2"):
            raise LeastwiseError(t"{Option('cluster')} cannot be combined with {Option('se', se)}. Use 'CR2' or 'CR1'.")
        return CovarianceSpec(kind, clusters)

    @property
    def is_default(self) -> bool:
        """Whether neither an estimator nor clusters were requested."""
        return self.kind == "auto" and not self.clusters

    @property
    def is_classical(self) -> bool:
        return self.kind == "classical"

    @property
    def assumes_equal_variance(self) -> bool:
        """Whether the standard errors, or by default the prediction intervals, rely on it."""
        return self.kind in ("classical", "ar1", "design")

    @property
    def is_serial(self) -> bool:
        """Whether it allows for autocorrelation, in the order of the rows unless a time column is given."""
        return self.kind in ("HAC", "ar1")

    def resolve_default(self, recipe: Recipe) -> CovarianceSpec:
        if not self.is_default:
            return self
        return CovarianceSpec("design" if recipe.weights and recipe.weight_type == "sampling" else "classical")


def apply_sandwich(
    estimate: Estimate,
    dataset: Dataset,
    scores: Scores,
    bread: np.ndarray,
    spec: CovarianceSpec,
    is_bread_exact: bool = True,
) -> tuple[Estimate, CovarianceSpec, list[Notice]]:
    """Replace the model-based covariance with a sandwich. The returned spec has what is known once fitted."""
    assert estimate.covariance is not None
    recipe, dispersion = dataset.recipe, float(estimate.covariance[0, 0] / bread[0, 0])
    problem = SandwichProblem(dataset, scores, bread, estimate.basis, is_bread_exact, estimate.df, dispersion)
    kind = "HC2" if spec.kind == "design" else spec.kind
    if kind == "auto":
        kind, result = choose_two_way_covariance(problem, _FEW_CLUSTERS)
        spec = replace(spec, kind=kind)
    else:
        result = compute_robust_covariance(problem, kind, lags=spec.lags, adjust_hc2_df=spec.kind == "design")
    if kind in ("CR1", "CR2"):
        spec = replace(spec, cluster_counts=tuple(len(group.levels) for group in recipe.groups))
    notices = list(_list_notices(result, recipe, kind, spec.cluster_counts))
    if spec.kind == "design" and dataset.effective_count < min(problem.rank + 0.25, dataset.observation_count / 10):
        notices.append(Notice("dominant_weights", {"effective_count": dataset.effective_count}))
    spec = replace(spec, order=recipe.order if kind == "HAC" else None)
    return replace_covariance(estimate, result, dispersion), spec, notices


def compute_robust_covariance(
    problem: SandwichProblem, kind: str, *, lags: int | None = None, adjust_hc2_df: bool = False
) -> RobustCovariance:
    """Return the sandwich of one of `_KINDS`. Clusters are those of `recipe.groups`, and time is `recipe.order`.

    With `adjust_hc2_df`, HC2 has Bell-McCaffrey degrees of freedom instead of the model's.
    """
    with limit_blas_threads(problem.rank):
        match kind:
            case "HC0":
                meat = Meat.from_matrix(problem, compute_hc0_meat(problem))
            case "HC1":
                meat = Meat.from_matrix(problem, compute_hc0_meat(problem) * problem.df_correction)
            case "HC2":
                problem, meat = compute_leverage_meat(problem, power=1, adjust_df=adjust_hc2_df)
            case "HC3":
                problem, meat = compute_leverage_meat(problem, power=2)
            case "CR1":
                meat = compute_cr1_meat(problem)
            case "CR2":
                meat = compute_cr2_meat(problem := problem.with_exact_bread())
            case "HAC":
                meat = compute_cosine_meat(problem) if lags is None else compute_newey_west_meat(problem, lags)
        return meat.build_covariance(problem)


def replace_covariance(estimate: Estimate, result: RobustCovariance, dispersion: float) -> Estimate:
    directions, is_constant_df = result.undefined.directions, not (result.df.components or result.df.is_wishart)
    return replace(
        estimate,
        # Along a direction that leaves no residual, prediction intervals assume the average error variance.
        covariance=result.covariance + dispersion * directions.T @ directions,
        df=result.df.max_df,
        undefined_columns=result.undefined_columns,
        df_approximation=None if is_constant_df else result.df,
        undefined_directions=result.undefined if len(directions) else None,
    )


def restrict_notices(notices: list[Notice], names: Collection[str]) -> list[Notice]:
    """Return the notices of `apply_sandwich` without the columns that are not in `names`, and drop empty ones."""
    restricted = []
    for notice in notices:
        columns: Any = notice.parameters.get("columns")
        if columns is None:
            restricted.append(notice)
        elif columns := tuple(name for name in columns if name in names):
            restricted.append(Notice(notice.code, {**notice.parameters, "columns": columns}))
    return restricted


def _list_notices(
    result: RobustCovariance, recipe: Recipe, kind: str, cluster_counts: tuple[int, ...]
) -> Iterator[Notice]:
    if kind == "CR1" and min(cluster_counts) < _FEW_CLUSTERS:
        yield Notice("few_clusters", {"count": min(cluster_counts)})

    def build_parameters(columns: Iterable[int]) -> dict[str, Any]:
        names = dict.fromkeys(recipe.design.names[index % recipe.design.width] for index in columns)
        return {"columns": tuple(names), "kind": kind}

    if columns := result.undefined_columns:
        yield Notice(
            "undefined_clustered_errors" if cluster_counts else "undefined_robust_errors", build_parameters(columns)
        )
    if columns := result.understated_columns:
        yield Notice(
            "understated_clustered_errors" if cluster_counts else "understated_robust_errors", build_parameters(columns)
        )
