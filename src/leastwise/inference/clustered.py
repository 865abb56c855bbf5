"""Cluster-robust meats for one or two clusterings: CR1, and the bias-reduced CR2."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from leastwise.data.threads import map_reduce
from leastwise.design.matrix import Matrix
from leastwise.design.recipe import Rows
from leastwise.design.variables import Factor
from leastwise.errors import LeastwiseError, Option
from leastwise.inference.bell_mccaffrey import compute_bell_mccaffrey_df
from leastwise.inference.cluster_batches import ClusterBatch
from leastwise.inference.cluster_reader import ClusterReader, compute_cluster_codes, count_cluster_codes
from leastwise.inference.cluster_sums import BoundSums, ScoreSums
from leastwise.inference.degrees_of_freedom import DegreesOfFreedom
from leastwise.inference.meat import Meat
from leastwise.inference.scores import SandwichProblem, repeat_per_predictor
from leastwise.inference.undefined_directions import UndefinedDirections
from leastwise.inference.wide_clusters import WideCluster
from leastwise.inference.working_model import AdjustedBatch, WorkingModel
from leastwise.solvers.group_sums import GroupSums, LevelSums

_MAX_CACHED_MEMORY_SHARE = 0.125  # with more, the exact degrees of freedom are seldom affordable


def count_clusters(groups: tuple[Factor, ...]) -> list[int]:
    """Return the number of clusters in each clustering, and refuse those that cannot give standard errors."""
    if not 1 <= len(groups) <= 2:
        raise LeastwiseError(t"{Option('cluster')} takes one or two columns, not {len(groups)}.")
    for group in groups:
        if len(group.levels) < 2:
            raise LeastwiseError(
                t"Every row is in one cluster of {group.label!r}, and clustered errors need at least two. "
                t"Cluster by another column, or use {Option('se', 'HC3')}."
            )
    return [len(group.levels) for group in groups]


def _sum_by_cluster(
    z: Matrix, factors: np.ndarray, groups: tuple[Factor, ...], rows: Rows, max_cluster_count: int
) -> GroupSums | LevelSums:
    """Return a block's scores by cluster: for every cluster, with its row count, if they are few and Z is dense."""
    codes, count = repeat_per_predictor(compute_cluster_codes(groups, rows), z), count_cluster_codes(groups)
    if z.sparse is not None or count > max_cluster_count:
        return GroupSums.from_rows(z, codes, factors)
    if not z.layout.intercept and 8 * count > len(codes) and (np.diff(z.layout.dense) > 0).all():
        return LevelSums.from_rows(codes, z.dense.T * factors, count)  # as for absorbed effects, often sorted
    sums = z.sum_by_group(codes, count, factors).toarray()
    return LevelSums(0, np.column_stack([sums, np.bincount(codes, minlength=count)]))


def compute_cr1_meat(problem: SandwichProblem) -> Meat:
    """Return the meat with Stata's small-sample factors; for two clusterings, their sum less their intersection's."""
    groups, scores, block_rows = problem.data.recipe.groups, problem.scores, problem.data.recipe.block_rows
    cluster_count = min(count_clusters(groups))
    df = cluster_count - 1 if np.isfinite(problem.model_df) else None
    clusterings = [groups] if len(groups) == 1 else [groups[:1], groups[1:], groups]

    def sum_scores(rows: Rows) -> tuple[GroupSums | LevelSums, ...]:
        z, factors, _ = scores(rows)
        return tuple(_sum_by_cluster(z, factors, clustering, rows, block_rows) for clustering in clusterings)

    totals = [
        sums.compute_totals()[1] if isinstance(sums, GroupSums) else Matrix.from_dense(sums.get_observed_sums())
        for sums in problem.data.reduce(sum_scores)
    ]
    count = problem.data.observation_count
    correction = (count - 1) / max(count - problem.rank, 1)
    meats = [total.compute_gram().toarray() * (correction * len(total) / (len(total) - 1)) for total in totals]
    meat = Meat.from_matrix(problem, meats[0] if len(meats) == 1 else meats[0] + meats[1] - meats[2], df)
    return replace(meat, unadjusted_sums=tuple(zip(meats[:2], map(len, totals), strict=False)))


def compute_cr2_meat(problem: SandwichProblem) -> Meat:
    """Return the CR2 meat, with its degrees of freedom and the directions that one cluster determines."""
    model = WorkingModel.from_problem(problem)
    meats = compute_one_way_meats(problem, model)
    return meats[0] if len(meats) == 1 else combine_one_way_meats(problem, model, *meats)


def compute_one_way_meats(problem: SandwichProblem, model: WorkingModel) -> list[Meat]:
    """Return the CR2 meat of each clustering, starting with the one that has fewer clusters."""
    count_clusters(groups := problem.data.recipe.groups)
    return [_compute_one_way(problem, model, group) for group in sorted(groups, key=lambda g: (len(g.levels), g.label))]


def combine_one_way_meats(problem: SandwichProblem, model: WorkingModel, first: Meat, second: Meat) -> Meat:
    """Return the first meat plus the positive part of what the second adds to the meat of their intersection."""
    sums = ClusterReader(problem, model, problem.data.recipe.groups).reduce(
        lambda batches, _: ScoreSums.from_batches(model, model.adjust_batches(batches))
    )
    excess = _clip_negative_eigenvalues(second.matrix - model.extract_score_block(sums.meat), problem.bread)
    return replace(combine_one_way_df(first, second), matrix=first.matrix + excess)


def combine_one_way_df(first: Meat, second: Meat) -> Meat:
    """Return the first meat with the smaller of the degrees of freedom, and the undefined directions of both."""
    df = DegreesOfFreedom(
        np.minimum(first.df.coefficient_df, second.df.coefficient_df),
        float(np.minimum(first.df.max_df, second.df.max_df)),
        first.df.components + second.df.components,
        is_wishart=True,
    )
    directions = np.vstack([first.undefined.directions, second.undefined.directions])
    return Meat(first.matrix, df, replace(first.undefined, directions=directions))


def _clip_negative_eigenvalues(meat: np.ndarray, bread: np.ndarray) -> np.ndarray:
    """Return the positive semi-definite part in whitened coordinates, so that the columns' units do not matter."""
    root = np.linalg.cholesky(bread)
    eigenvalues, vectors = np.linalg.eigh(root.T @ meat @ root)
    factor = np.linalg.solve(root.T, vectors * np.sqrt(eigenvalues.clip(0)))
    return factor @ factor.T


def _compute_one_way(problem: SandwichProblem, model: WorkingModel, group: Factor) -> Meat:
    reader, loadings = ClusterReader(problem, model, (group,)), model.compute_loadings(problem.basis)
    is_cached = reader.memory_share < _MAX_CACHED_MEMORY_SHARE

    def sum_clusters(
        batches: Iterable[ClusterBatch], wide_clusters: Sequence[WideCluster]
    ) -> tuple[ScoreSums, BoundSums, list[list[AdjustedBatch]]]:
        score_sums, bound_sums = ScoreSums.from_batches(model, ()), BoundSums.from_batches(model, loadings, ())
        cache = list[AdjustedBatch]()
        for cluster in wide_clusters:
            score_sums.add_wide_cluster(cluster)
            bound_sums.add_wide_cluster(loadings, cluster)
        for batch in model.adjust_batches(batches):
            score_sums.add_batch(model, batch)
            bound_sums.add_batch(model, loadings, batch)
            cache += [batch] * is_cached
        return score_sums, bound_sums, [cache]

    score_sums, bound_sums, caches = reader.reduce(sum_clusters, allows_wide=not problem.has_sampling_weights)

    def reduce_batches(reducer: Callable[[Iterable[AdjustedBatch]], Any]) -> Any:
        if is_cached:
            return map_reduce(reducer, caches)
        return reader.reduce(lambda batches, _: reducer(model.adjust_batches(batches)))

    undefined = UndefinedDirections(np.vstack(score_sums.directions), problem.bread)
    df = compute_bell_mccaffrey_df(problem, model, reduce_batches, len(group.levels), undefined, bound_sums)
    return Meat(model.extract_score_block(score_sums.meat), df, undefined)
