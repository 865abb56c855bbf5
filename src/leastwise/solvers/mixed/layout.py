"""The elimination order of the mixed-model equations.

A chain of grouping factors, each nested in the next, is eliminated in batches of levels without fill-in. The crossed
factors and [X y] remain as the dense trailing block, the core. Batched arrays have the level as their last axis, so
that every operation runs along long contiguous vectors.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from leastwise.errors import LeastwiseError, ModelFunction, Option
from leastwise.solvers.linear.cholesky import limit_blas_threads
from leastwise.solvers.mixed.cross_products import GroupCrossProducts, move_levels_last

MAX_CROSSED_EFFECTS = 12_000  # the core and its inverse then take 2.3 GB
_MAX_DENSE_COUPLING_SIZE = 30_000_000


@dataclass(frozen=True)
class NestedBlock:
    """The cross-products of one grouping factor in the nested chain."""

    factor: int
    rows: np.ndarray  # k × (own, ancestors', X and y columns) × levels
    coupling: sparse.csr_array | None  # cross-products with the crossed factors
    parent: np.ndarray | None  # each level's parent level in the next factor of the chain


@dataclass(frozen=True)
class BlockLayout:
    """The cross-products, arranged for elimination."""

    row_count: int
    shapes: tuple[tuple[int, int], ...]  # levels and effects per level, by factor
    chain: tuple[NestedBlock, ...]
    crossed: tuple[int, ...]
    is_coupling_dense: bool  # sparse coupling requires a chain of one factor
    crossed_gram: sparse.csr_array | None
    crossed_xy: np.ndarray
    gram: np.ndarray

    @property
    def fixed_count(self) -> int:
        return len(self.gram) - 1

    @property
    def crossed_count(self) -> int:
        """The number of crossed random effects."""
        return len(self.crossed_xy)

    def limit_blas_threads(self) -> AbstractContextManager[None]:
        """Use one BLAS thread for under 500 crossed effects. Above that, LAPACK takes most of the time of a fit."""
        return limit_blas_threads(3 * self.crossed_count + self.fixed_count)

    def get_crossed_indices(self) -> dict[int, np.ndarray]:
        """Return the core indices of each crossed factor's effects, shape (k, levels)."""
        indices, start = {}, 0
        for f in self.crossed:
            m, k = self.shapes[f]
            indices[f] = start + np.arange(m * k).reshape(m, k).T
            start += m * k
        return indices


def build_layout(sums: GroupCrossProducts) -> BlockLayout:
    """Choose the cheapest elimination order and gather its blocks."""
    shapes = tuple((len(block), block.shape[1]) for block in sums.within)
    chain, parents, is_dense = _choose_chain(sums)
    crossed = tuple(f for f in range(len(shapes)) if f not in chain)
    c = len(sums.gram)
    crossed_xy = np.vstack([np.empty((0, c)), *(sums.within[f][:, :, -c:].reshape(-1, c) for f in crossed)])
    if len(crossed_xy) > MAX_CROSSED_EFFECTS:
        raise LeastwiseError(
            t"The crossed grouping factors have {len(crossed_xy):,} effects besides those of the largest; the limit "
            t"is {MAX_CROSSED_EFFECTS:,}. Drop a random term, or use {ModelFunction('ols')} with {Option('cluster')} "
            t"for two-way standard errors."
        )
    blocks = tuple(_build_block(sums, chain[i:], parents[i:], crossed) for i in range(len(chain)))
    gram = (
        sparse.block_array([[sums.get_block(f, h) for h in crossed] for f in crossed], format="csr")
        if crossed
        else None
    )
    return BlockLayout(sums.row_count, shapes, blocks, crossed, is_dense, gram, crossed_xy, sums.gram)


def _choose_chain(sums: GroupCrossProducts) -> tuple[list[int], list[np.ndarray], bool]:
    """Return the nested chain, its parent maps, and whether to store its coupling to the crossed factors as dense."""
    sizes = [block.shape[0] * block.shape[1] for block in sums.within]
    chains = [_find_nested_chain(sums, f) for f in range(len(sizes))]
    chain, parents = max(chains, key=lambda candidate: sum(sizes[f] for f in candidate[0]))
    eliminated = sum(sizes[f] for f in chain)
    q = sum(sizes) - eliminated
    dense_cost = eliminated * q * (q + 200.0) + q**3
    if dense_cost < 1e8:
        return chain, parents, True
    largest = int(np.argmax(sizes))
    row_nnz = sum(np.diff(sums.get_block(largest, f).indptr) for f in range(len(sizes)) if f != largest)
    # A scattered update costs about as much as 40 in BLAS.
    sparse_cost = 40 * np.square(row_nnz, dtype=float).sum() + (sum(sizes) - sizes[largest]) ** 3
    if dense_cost < sparse_cost and eliminated * q <= _MAX_DENSE_COUPLING_SIZE:
        return chain, parents, True
    return [largest], [], False


def _find_nested_chain(sums: GroupCrossProducts, start: int) -> tuple[list[int], list[np.ndarray]]:
    """Return the chain of factors that contain factor `start`, and its parent maps. Nesting is inferred from data."""
    chain: list[int] = [start]
    parents: list[np.ndarray] = []
    for f in sorted(range(len(sums.within)), key=lambda f: -len(sums.within[f])):
        if f in chain or len(sums.within[f]) > len(sums.within[chain[-1]]):
            continue
        parent = np.zeros(len(sums.within[chain[-1]]), np.intp)
        child_levels, parent_levels = _find_level_pairs(sums, chain[-1], f)
        parent[child_levels] = parent_levels
        ancestor = np.arange(len(sums.within[f]))
        for member, parent_map in zip(chain[::-1], [parent, *parents[::-1]], strict=True):
            ancestor = ancestor[parent_map]
            member_levels, factor_levels = _find_level_pairs(sums, member, f)
            if (ancestor[member_levels] != factor_levels).any():
                break
        else:
            chain.append(f)
            parents.append(parent)
    return chain, parents


def _find_level_pairs(sums: GroupCrossProducts, f: int, h: int) -> tuple[np.ndarray, np.ndarray]:
    block = sums.get_block(f, h).tocoo()
    return block.row // sums.within[f].shape[1], block.col // sums.within[h].shape[1]


def _build_block(
    sums: GroupCrossProducts, chain: list[int], parents: list[np.ndarray], crossed: tuple[int, ...]
) -> NestedBlock:
    f = chain[0]
    m, k, _ = sums.within[f].shape
    rows = move_levels_last(sums.within[f])
    for ancestor in chain[:0:-1]:
        levels, width, _ = sums.within[ancestor].shape
        # Each level has one ancestor level, so summing over the ancestor's levels selects that block.
        block = (sums.get_block(f, ancestor) @ np.tile(np.eye(width), (levels, 1))).reshape(m, k, width)
        rows = np.concatenate([rows[:, :k], move_levels_last(block), rows[:, k:]], 1)
    coupling = sparse.hstack([sums.get_block(f, h) for h in crossed], format="csr") if crossed else None
    return NestedBlock(f, rows, coupling, parents[0] if parents else None)
