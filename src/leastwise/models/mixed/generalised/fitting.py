"""The fit of a generalised linear mixed model. It has no sufficient statistics, so the rows are gathered."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import asinh, inf, log1p, pi

import numpy as np
from scipy.linalg import block_diag
from scipy.special import chdtrc

from leastwise.design.dataset import Dataset
from leastwise.design.matrix import Matrix
from leastwise.design.recipe import Rows
from leastwise.errors import LeastwiseError, ModelFunction, Option
from leastwise.families.counts import NegativeBinomial
from leastwise.families.family import Family
from leastwise.families.links import LOG
from leastwise.inference.estimate import Estimate
from leastwise.models.core.estimators import Mixed
from leastwise.models.core.fit import FittedModel, create_fit
from leastwise.models.core.fit_statistics import compute_information_criteria
from leastwise.models.core.rank import build_full_rank_system, list_alias_notices
from leastwise.models.core.spec import ModelSpec
from leastwise.models.linear.likelihood import list_theta_notices
from leastwise.models.mixed.fitting import compute_variance_shares, list_variance_notices
from leastwise.models.mixed.generalised.correction import correct_for_few_groups
from leastwise.models.mixed.generalised.prediction import PERTURBATION_STEP
from leastwise.models.mixed.generalised.result import GeneralisedEffectsPart
from leastwise.models.mixed.independent_rows import fit_independent_rows
from leastwise.models.mixed.structure import (
    GroupingFactor,
    build_random_structure,
    build_unidentified_error,
    require_estimable,
)
from leastwise.notices import Notice
from leastwise.solvers.group_sums import sort_by_group
from leastwise.solvers.linear.conditioning import NormalEquations
from leastwise.solvers.mixed.cross_products import Grouping, compute_group_cross_products, multiply_rows
from leastwise.solvers.mixed.equations import MixedModelEquations, list_sparse_entries
from leastwise.solvers.mixed.generalised.optimise import (
    MarginalLikelihood,
    MarginalOptimum,
    maximise_marginal_likelihood,
)
from leastwise.solvers.mixed.generalised.problem import GeneralisedProblem, ResponseModel, sum_working_rows
from leastwise.solvers.mixed.inference import compute_term_covariances, predict_factor_effects
from leastwise.solvers.mixed.likelihood import CovarianceRoots, RandomTerm, build_mixed_problem
from leastwise.solvers.mixed.optimise import UnidentifiedVarianceError

_MAX_DESIGN_CELLS = 200_000_000
_LATENT_VARIANCES = {"logit": pi**2 / 3, "probit": 1.0, "cloglog": pi**2 / 6}
_START_SD, _START_VARIANCE_RANGE = 0.7, (0.04, 1.0)
_BOUNDARY_TOLERANCE = 1e-6  # a smaller variance, relative to the sampling variance of a level's mean, is zero
_MAX_DISPERSION = 1.2


def fit_generalised_mixed(spec: ModelSpec, options: Mixed, dataset: Dataset) -> FittedModel:
    recipe, (factors, terms) = dataset.recipe, build_random_structure(dataset)
    is_scalar = len(terms) == 1 and terms[0].columns.size == 1
    _require_supported(spec.family, options, is_scalar)
    system = build_full_rank_system(dataset)
    family, start = fit_independent_rows(dataset, system, spec.family)
    x, offset, response, groupings = _gather_rows(dataset, system, family, factors, sort_by_level=is_scalar)
    design_sums = compute_group_cross_products(Matrix.from_dense(offset[:, None]), groupings)
    has_trials = response.weights is not None and bool(response.weights.max() > 1)
    require_estimable(recipe, factors, design_sums, allow_row_effects=has_trials or family.accepts_exposure)
    structure = build_mixed_problem(design_sums, terms, np.empty((0, 0)), reml=False)
    whitened = (
        replace(g, columns=multiply_rows(b.T, g.columns.T).T)
        for g, b in zip(groupings, structure.factor_bases, strict=True)
    )
    problem = GeneralisedProblem(response, x, offset, tuple(whitened), structure)
    likelihood = _build_likelihood(problem, options.quadrature_points or 1)
    try:
        refine = is_scalar and options.quadrature_points is None
        optimum = maximise_marginal_likelihood(
            likelihood,
            _choose_start(problem, np.linalg.solve(system.inverse_factor, start.coef)),
            refine_quadrature=refine,
        )
    except UnidentifiedVarianceError as error:
        raise build_unidentified_error(recipe, error.term) from None
    problem = likelihood.get_problem(optimum.parameters)
    equations = _build_working_equations(problem, optimum, groupings, terms, system.inverse_factor)
    coef = system.inverse_factor @ optimum.parameters[: system.basis.rank]
    covariance = system.inverse_factor @ optimum.covariance[: len(coef), : len(coef)] @ system.inverse_factor.T
    estimate = Estimate(system.basis, coef, system.basis.to_design_coef(coef), covariance)
    statistics = _compute_statistics(dataset, problem, optimum, equations)
    notices = [*list_alias_notices(dataset, system), *list_variance_notices(recipe, equations.point)]
    part = GeneralisedEffectsPart(
        tuple(factor.shift for factor in factors),
        predict_factor_effects(equations.point),
        compute_term_covariances(equations.point),
        equations,
        *_compute_perturbations(problem, optimum, system.inverse_factor),
        tuple(sums[:, :, :-1] for sums in design_sums.within),
        list_sparse_entries(design_sums),
    )
    return create_fit(
        spec,
        dataset,
        estimate if options.correction is None else correct_for_few_groups(estimate, equations),
        [*notices, *_list_fit_notices(family.with_estimates(statistics), optimum, statistics)],
        column_means=system.means,
        statistics=statistics,
        part=part,
        bread=start.bread,
    )


def _require_supported(family: Family, options: Mixed, is_scalar: bool) -> None:
    if family.has_dispersion:
        raise LeastwiseError(
            t"{ModelFunction('mixed')} has no {Option('family', family.name)} with the {family.link.name} link. "
            t"Model log(y), or use {ModelFunction('gee')}."
        )
    if family.link.name not in (("log",) if family.is_count else _LATENT_VARIANCES):
        raise LeastwiseError(
            t"With {Option('link', family.link.name)}, normal random effects take the mean outside its range. "
            t"Use the default link, or {ModelFunction('gee')}."
        )
    if not is_scalar and options.quadrature_points not in (None, 1):
        raise LeastwiseError(
            t"{Option('quadrature_points', options.quadrature_points)} needs a single random effect, such as (1 | g). "
            t"Other random terms use the Laplace approximation, which is 1 point."
        )


def _gather_rows(
    dataset: Dataset,
    system: NormalEquations,
    family: Family,
    factors: tuple[GroupingFactor, ...],
    *,
    sort_by_level: bool,
) -> tuple[np.ndarray, np.ndarray, ResponseModel, tuple[Grouping, ...]]:
    """Return the whitened design, shape (n, rank), the offset, the response and the groupings."""
    row_count, rank = dataset.row_counts.used_count, system.basis.rank
    if row_count * (rank + sum(len(factor.names) for factor in factors)) > _MAX_DESIGN_CELLS:
        raise LeastwiseError(
            t"A {family.name} mixed model holds its design in memory, and {row_count:,} rows of {rank:,} columns are "
            t"over the limit of {_MAX_DESIGN_CELLS:,} values. Use {ModelFunction('gee')}, which has no such limit."
        )
    parts, order = dataset.reduce(partial(_list_block_columns, system, factors)), None
    if sort_by_level:
        order = sort_by_group(np.concatenate(parts[4]), len(factors[0].group.levels))
    x, y, weights, offset, *group_columns = (_join_blocks(blocks, order) for blocks in parts)
    if not family.is_categorical and (np.abs(y * weights - np.round(y * weights)) > 1e-6).any():
        raise LeastwiseError(
            t"A mixed model needs integer counts, but {dataset.recipe.response and dataset.recipe.response.label} has "
            t"fractions. For a rate, model the count with offset(log(exposure)); or use {ModelFunction('gee')}."
        )
    level_counts = (len(factor.group.levels) for factor in factors)
    groupings = tuple(map(Grouping, group_columns[::2], group_columns[1::2], level_counts, strict=True))
    return x, offset, ResponseModel(family, y, weights if dataset.recipe.trials else None), groupings


def _join_blocks(blocks: list[np.ndarray], order: np.ndarray | None) -> np.ndarray:
    """Return the rows of `blocks`, which it empties, in Fortran order and permuted by any `order`."""
    joined = np.empty((sum(map(len, blocks)), *blocks[0].shape[1:]), blocks[0].dtype, order="F")
    np.concatenate(blocks, out=joined)
    blocks.clear()
    if (joined == joined[0]).all():  # such as a zero offset or an intercept, which then takes no memory
        return np.broadcast_to(joined[0].copy(), joined.shape)
    for column in np.atleast_2d(joined.T) if order is not None else ():  # one at a time, to avoid a copy of the design
        column[:] = column.take(order)
    return joined


def _list_block_columns(
    system: NormalEquations, factors: tuple[GroupingFactor, ...], rows: Rows
) -> tuple[list[np.ndarray], ...]:
    x = system.basis.transform_rows(rows.x).dot(system.inverse_factor)
    columns = [x, rows.y, rows.apply_weights(np.ones(len(rows))), rows.add_offset(np.zeros(len(rows)))]
    for grouping in (factor.build_grouping(rows.block) for factor in factors):
        columns += [grouping.codes, grouping.columns]
    return tuple([column] for column in columns)


def _choose_start(problem: GeneralisedProblem, coef: np.ndarray) -> np.ndarray:
    """Return the first parameter vector, from the coefficients `coef` of independent rows."""
    family, structure, sd = problem.response.family, problem.structure, _START_SD
    if len(structure.term_basis) == 1:  # DerSimonian and Laird's moment estimate
        _, scores, curvatures = problem.response.compute_derivatives(problem.x @ coef + problem.offset)
        z, starts = problem.groupings[0].columns[:, 0], problem.level_bounds[:-1]
        level_scores, information = np.add.reduceat(z * scores, starts), np.add.reduceat(z * z * curvatures, starts)
        excess = np.sum(level_scores**2 / information.clip(1e-300) - 1) / information.sum()
        sd = float(np.clip(excess, *_START_VARIANCE_RANGE)) ** 0.5
    # The coefficients of independent rows are those of the population, which a bounded link attenuates.
    attenuation = (1 + len(structure.spans) * sd**2 / _LATENT_VARIANCES.get(family.link.name, inf)) ** 0.5
    dispersion = []
    if isinstance(family, NegativeBinomial):
        dispersion = [max(asinh((_compute_typical_count(problem) / family.theta) ** 0.5 * _START_SD), 0.1)]
    return np.concatenate([coef * attenuation, sd * np.equal(*structure.entries), dispersion])


def _compute_typical_count(problem: GeneralisedProblem) -> float:
    return max(float(problem.response.y.mean()), 1.0)


def _build_likelihood(problem: GeneralisedProblem, point_count: int) -> MarginalLikelihood:
    family, y, trials = problem.response.family, problem.response.y, problem.response.weights
    if isinstance(family, NegativeBinomial):
        (values, counts), typical_count = np.unique(y, return_counts=True), _compute_typical_count(problem)
        return MarginalLikelihood(
            problem,
            point_count,
            # With 1 / theta as a square, the Poisson limit is an interior point. The parameter is about the log of
            # the SD's ratio to Poisson's, so that its information does not depend on the size of the counts.
            lambda parameter: replace(family, theta=typical_count / (np.sinh(parameter) ** 2 + 1e-15)),
            lambda current: float(counts @ current.compute_saturated_log_likelihood(values, 1.0)),
        )
    weights = 1.0 if trials is None else trials
    total = 0.0 if family.is_categorical else np.sum(weights * family.compute_saturated_log_likelihood(y, 1 / weights))
    return MarginalLikelihood(problem, point_count, compute_saturated=lambda _: float(total))


def _compute_eta(problem: GeneralisedProblem, optimum: MarginalOptimum) -> np.ndarray:
    return problem.x @ optimum.parameters[: problem.x.shape[1]] + problem.offset + optimum.value.random_part


def _build_working_equations(
    problem: GeneralisedProblem,
    optimum: MarginalOptimum,
    groupings: tuple[Grouping, ...],
    terms: tuple[RandomTerm, ...],
    whitening: np.ndarray,
) -> MixedModelEquations:
    """Return the linear mixed model with the IRLS weights whose predicted effects are the conditional modes."""
    random_part, row_count = optimum.value.random_part, len(problem.x)
    _, scores, curvatures = problem.response.compute_derivatives(_compute_eta(problem, optimum))
    sums = sum_working_rows(problem.x, groupings, curvatures, rhs := curvatures * random_part + scores)
    # With these sums of y, its fixed coefficients are 0 and its residual variance is 1.
    sums.gram[-1] = sums.gram[:, -1] = np.append((curvatures * random_part) @ problem.x, row_count + rhs @ random_part)
    identities = [np.eye(grouping.columns.shape[1]) for grouping in groupings]
    sums, structure = sums.change_basis(identities, block_diag(np.linalg.inv(whitening), 1)), problem.structure
    axes, sds = structure.decompose_root(problem.unpack_parameters(optimum.parameters)[1])
    sds[sds**2 * curvatures.sum() < _BOUNDARY_TOLERANCE * structure.level_counts] = 0
    between, roots = list_sparse_entries(sums), structure.split_terms(structure.term_basis @ (axes * sds))
    return MixedModelEquations(row_count, sums.gram, sums.within, between, terms, whitening, False, roots)


def _compute_perturbations(
    problem: GeneralisedProblem, optimum: MarginalOptimum, whitening: np.ndarray
) -> tuple[tuple[CovarianceRoots, ...], np.ndarray]:
    """Return the roots after a step along each independent error of the variances, and β's regression on each."""
    rank, structure = problem.x.shape[1], problem.structure
    variances, axes = np.linalg.eigh(optimum.covariance[rank:, rank:])
    is_estimated = variances > 1e-12 * variances.max()
    directions = (optimum.covariance[:, rank:] @ axes[:, is_estimated] / np.sqrt(variances[is_estimated])).T
    roots = (problem.unpack_parameters(optimum.parameters + PERTURBATION_STEP * step)[1] for step in directions)
    return tuple(structure.split_terms(structure.term_basis @ root) for root in roots), directions[
        :, :rank
    ] @ whitening.T


def _compute_statistics(
    dataset: Dataset, problem: GeneralisedProblem, optimum: MarginalOptimum, equations: MixedModelEquations
) -> dict[str, float]:
    """R² and the ICC are on the link scale, with Nakagawa's log-normal approximation for counts."""
    response, (row_count, rank) = problem.response, problem.x.shape
    family, parameter_count = response.family, len(optimum.parameters)
    statistics = {
        "n": row_count,
        "n_dropped": dataset.row_counts.dropped_count,
        "df_resid": max(row_count - parameter_count, 1),
        "quadrature_points": optimum.point_count,
        **compute_information_criteria(-optimum.value.loss, parameter_count, row_count),
    }
    if isinstance(family, NegativeBinomial):
        statistics["theta"] = family.theta if response.y.mean() > _BOUNDARY_TOLERANCE * family.theta else inf
    if not family.is_categorical:
        squares = family.compute_pearson_residuals(_compute_eta(problem, optimum), response.y) ** 2
        total = squares.sum() if response.weights is None else squares @ response.weights
        statistics["dispersion"] = float(total) / statistics["df_resid"]
    if family.link == LOG:
        latent_variance = log1p(1 / response.y.mean() + 1 / statistics.get("theta", inf))
    else:
        latent_variance = _LATENT_VARIANCES[family.link.name]
    random_variance = float(np.sum(np.linalg.solve(problem.structure.term_basis, equations.point.original_root) ** 2))
    fixed_variance = float(np.var(problem.x @ optimum.parameters[:rank], ddof=1))
    return statistics | compute_variance_shares(fixed_variance, random_variance, latent_variance)


def _list_fit_notices(family: Family, optimum: MarginalOptimum, statistics: dict[str, float]) -> Iterator[Notice]:
    yield from list_theta_notices(family)
    if not optimum.is_quadrature_converged:
        yield Notice("quadrature_not_converged", {"points": optimum.point_count})
    dispersion, df = statistics.get("dispersion", 1.0), statistics["df_resid"]
    if "theta" not in statistics and dispersion > _MAX_DISPERSION and chdtrc(df, dispersion * df) < 0.001:
        code = "mixed_counts_overdispersed" if family.link == LOG else "mixed_trials_overdispersed"
        yield Notice(code, {"dispersion": dispersion})
