"""The blocked Cholesky factor of the mixed-model equations, with its solves and selected inversion.

With b = Λu, the matrix is [ZΛ X y]ᵀ[ZΛ X y] plus the identity on u. `roots[f]` is the k × k block that Λ repeats for
each level of grouping factor f.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from leastwise.solvers.group_sums import sort_by_group
from leastwise.solvers.mixed.cross_products import build_block_diagonal, multiply_rows, repeat_block
from leastwise.solvers.mixed.layout import BlockLayout
lazy from leastwise.solvers.mixed.kernels import compute_diagonal_blocks, subtract_gram


@dataclass(frozen=True)
class EliminatedBlock:
    """The rows of the Cholesky factor for one grouping factor in the nested chain."""

    inverse: np.ndarray  # k × k × levels: L⁻¹ of each diagonal block
    rows: np.ndarray  # k × (ancestors' and dense core columns) × levels
    coupling: sparse.csr_array | None  # the crossed factors' columns, if stored as sparse
    ancestor_width: int  # the number of columns that belong to ancestors

    @cached_property
    def _rows_by_level(self) -> np.ndarray:
        return np.ascontiguousarray(self.rows.transpose(2, 0, 1))

    @cached_property
    def coupling_entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The arguments by which the kernels take `coupling`."""
        coupling = self.coupling
        assert coupling is not None
        coupling.sort_indices()
        rows = np.arange(coupling.shape[0]).repeat(np.diff(coupling.indptr))
        return (
            coupling.indptr,
            coupling.indices,
            coupling.data,
            sort_by_group(coupling.indices, coupling.shape[1]),
            rows,
        )

    def combine_rows(self, codes: np.ndarray, multipliers: np.ndarray, columns: slice) -> np.ndarray:
        """Return `multipliers`, shape (n, k), times the `columns` of the rows of the levels `codes`."""
        return np.einsum("nk,nkw->nw", multipliers, self._rows_by_level.take(codes, axis=0)[..., columns])


@dataclass(frozen=True)
class BlockCholesky:
    """The Cholesky factor of the mixed-model equations."""

    layout: BlockLayout
    roots: Sequence[np.ndarray]
    eliminated: tuple[EliminatedBlock, ...]
    core: np.ndarray  # lower triangular, over the crossed effects, X and y
    log_det: float  # of the random effects' part

    @property
    def rss(self) -> float:
        """The penalised residual sum of squares."""
        return float(self.core[-1, -1] ** 2)

    @property
    def fixed_block(self) -> np.ndarray:
        """The Cholesky factor of XᵀV⁻¹X."""
        return self.core[self.layout.crossed_count : -1, self.layout.crossed_count : -1]


def factorise_blocks(layout: BlockLayout, roots: Sequence[np.ndarray]) -> BlockCholesky:
    """Factor the equations. Raise `LinAlgError` if rounding error makes them indefinite."""
    core, crossed_root = _scale_core(layout, roots)
    eliminated_blocks, log_det = [], 0.0
    pending: np.ndarray | None = None  # Schur complement updates not yet applied to the ancestors' rows
    for i, block in enumerate(layout.chain):
        rows, coupling = _scale_rows(layout, i, roots, crossed_root)
        k = len(rows)
        ancestor_width = sum(layout.shapes[later.factor][1] for later in layout.chain[i + 1 :])
        if pending is not None:
            rows -= pending[:k]
        inverse = _eliminate_levels(rows)
        log_det -= 2 * np.log(inverse.diagonal()).sum()
        if coupling is not None:
            coupling = build_block_diagonal(inverse.transpose(2, 0, 1)) @ coupling
        eliminated_blocks.append(eliminated := EliminatedBlock(inverse, rows[:, k:], coupling, ancestor_width))
        _update_core(core, eliminated)
        if block.parent is not None:
            update = np.einsum("kag,kwg->awg", eliminated.rows[:, :ancestor_width], eliminated.rows)
            if pending is not None:
                update += pending[k:, k:]
            pending = _sum_by_parent(block.parent, update, layout.shapes[layout.chain[i + 1].factor][0])
    lower, info = lapack.dpotrf(core.T, lower=True, overwrite_a=True)
    if info or not np.isfinite(log_det):
        raise np.linalg.LinAlgError
    log_det += 2 * np.log(lower.diagonal()[: layout.crossed_count]).sum()
    return BlockCholesky(layout, roots, tuple(eliminated_blocks), lower, log_det)


def _scale_core(layout: BlockLayout, roots: Sequence[np.ndarray]) -> tuple[np.ndarray, sparse.csr_array | None]:
    """Return the core before elimination (only its upper triangle is used), and Λ for the crossed factors."""
    q = layout.crossed_count
    core = np.zeros((q + layout.fixed_count + 1,) * 2)
    core[q:, q:] = layout.gram
    if not q:
        return core, None
    root = sparse.block_diag([repeat_block(roots[f], layout.shapes[f][0]) for f in layout.crossed], format="csr")
    scaled = (root.T @ layout.crossed_gram @ root).tocoo()
    core[scaled.row, scaled.col] = scaled.data
    core[range(q), range(q)] += 1
    core[:q, q:] = root.T @ layout.crossed_xy
    return core, root


def _scale_rows(
    layout: BlockLayout, i: int, roots: Sequence[np.ndarray], crossed_root: sparse.csr_array | None
) -> tuple[np.ndarray, sparse.csr_array | None]:
    block = layout.chain[i]
    k, _, m = block.rows.shape
    rows = multiply_rows(roots[block.factor].T, block.rows)
    start = 0
    for member in layout.chain[i:]:
        columns = slice(start, start := start + len(roots[member.factor]))
        for row in rows:
            row[columns] = multiply_rows(roots[member.factor].T, row[columns])
    for j in range(k):
        rows[j, j] += 1
    if block.coupling is None:
        return rows, None
    coupling = repeat_block(roots[block.factor].T, m) @ block.coupling @ crossed_root
    if not layout.is_coupling_dense:
        return rows, coupling
    dense = coupling.toarray().reshape(m, k, -1).transpose(1, 2, 0)
    return np.concatenate([rows[:, :start], dense, rows[:, start:]], 1), None


def _eliminate_levels(rows: np.ndarray) -> np.ndarray:
    """Turn each level's [A B] into [Lᵀ L⁻¹B] in place, where A = LLᵀ, and return L⁻¹."""
    k, _, m = rows.shape
    inverse = np.zeros((k, k, m))
    for j in range(k):
        if not rows[j, j].min() > 0:
            raise np.linalg.LinAlgError
        scale = 1 / np.sqrt(rows[j, j])
        rows[j, j:] *= scale
        inverse[j, :j] *= scale
        inverse[j, j] = scale
        for i in range(j + 1, k):
            rows[i, i:] -= rows[j, i] * rows[j, i:]
            inverse[i, : j + 1] -= rows[j, i] * inverse[j, : j + 1]
    return inverse


def _update_core(core: np.ndarray, block: EliminatedBlock) -> None:
    dense = block.rows[:, block.ancestor_width :]
    q = len(core) - dense.shape[1]
    for row in dense:
        core[q:, q:] -= row @ row.T
    if block.coupling is not None:
        subtract_gram(core, *block.coupling_entries)
        core[:q, q:] -= block.coupling.T @ dense.transpose(2, 0, 1).reshape(-1, dense.shape[1])


def _sum_by_parent(parent: np.ndarray, values: np.ndarray, levels: int) -> np.ndarray:
    sums = [np.bincount(parent, row, levels) for row in values.reshape(-1, len(parent))]
    return np.reshape(sums, (*values.shape[:-1], levels))


def back_substitute(cholesky: BlockCholesky) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return β, and the spherical random effects u, shape (k, levels), of each grouping factor."""
    layout = cholesky.layout
    rhs = np.zeros(len(cholesky.core))
    rhs[-1] = -cholesky.core[-1, -1]
    core = lapack.dtrtrs(cholesky.core, rhs, lower=True, trans=1)[0]  # the crossed u, β and −1
    effects = {f: core[index] for f, index in layout.get_crossed_indices().items()}
    ancestor_effects = np.empty((0, 0))
    for block, eliminated in zip(layout.chain[::-1], cholesky.eliminated[::-1], strict=True):
        dense = eliminated.rows[:, eliminated.ancestor_width :]
        product = core[-dense.shape[1] :] @ dense
        if block.parent is not None:
            ancestor_effects = ancestor_effects[:, block.parent]
            product += np.einsum("kag,ag->kg", eliminated.rows[:, : eliminated.ancestor_width], ancestor_effects)
        if eliminated.coupling is not None:
            product += (eliminated.coupling @ core[: layout.crossed_count]).reshape(-1, len(product)).T
        u = effects[block.factor] = -np.einsum("jig,jg->ig", eliminated.inverse, product)
        ancestor_effects = u if block.parent is None else np.concatenate([u, ancestor_effects])
    return core[layout.crossed_count : -1], [effects[f] for f in range(len(effects))]


def compute_inverse_blocks(cholesky: BlockCholesky, *, with_fixed: bool) -> list[np.ndarray]:
    """Return Cov(u | y)/σ² of each level, shape (k, k, levels) per factor. β is known unless `with_fixed`."""
    layout = cholesky.layout
    core = _invert_core(cholesky.core, layout.crossed_count + layout.fixed_count * with_fixed)
    crossed = layout.get_crossed_indices().items()
    blocks = {f: core[np.minimum(index[:, None], index), np.maximum(index[:, None], index)] for f, index in crossed}
    first = 0 if layout.is_coupling_dense else layout.crossed_count
    dense_core = core[first:, first:] + np.triu(core[first:, first:], 1).T
    ancestor_rows = np.empty((0, 0, 0))  # the ancestors' rows of the inverse
    for block, eliminated in zip(layout.chain[::-1], cholesky.eliminated[::-1], strict=True):
        a, k = eliminated.ancestor_width, len(eliminated.rows)
        product = dense_core @ eliminated.rows[:, a:]  # becomes the block's rows times the trailing inverse
        if block.parent is not None:
            ancestor_rows = ancestor_rows[..., block.parent]
            full_product = np.einsum("kag,awg->kwg", eliminated.rows[:, :a], ancestor_rows)
            full_product[:, :a] += np.einsum("kwg,awg->kag", eliminated.rows[:, a:], ancestor_rows[:, a:])
            full_product[:, a:] += product
            product = full_product
        inner = np.einsum("iwg,jwg->ijg", product, eliminated.rows) + np.eye(k)[..., None]
        if eliminated.coupling is not None:
            inner += _compute_coupling_terms(core, eliminated)
        inner = np.einsum("jlg,lkg->jkg", inner, eliminated.inverse)
        diagonal = blocks[block.factor] = np.einsum("jig,jkg->ikg", eliminated.inverse, inner)
        if block is not layout.chain[0]:
            off_diagonal = -np.einsum("jig,jwg->iwg", eliminated.inverse, product)
            inverse_rows = np.concatenate([diagonal, off_diagonal], 1)
            if a:
                lower_rows = np.concatenate([off_diagonal[:, :a].swapaxes(0, 1), ancestor_rows], 1)
                inverse_rows = np.concatenate([inverse_rows, lower_rows])
            ancestor_rows = inverse_rows
    return [blocks[f] for f in range(len(blocks))]


def _invert_core(lower: np.ndarray, size: int) -> np.ndarray:
    """Return the upper triangle of the inverse of the core's leading `size` × `size` block, padded with zeros."""
    padded, padding = lower.copy("F"), np.arange(size, len(lower))
    padded[size:] = 0
    padded[padding, padding] = 1
    inverse = lapack.dpotri(padded, lower=True, overwrite_c=True)[0].T
    inverse[padding, padding] = 0
    return inverse


def _compute_coupling_terms(core: np.ndarray, block: EliminatedBlock) -> np.ndarray:
    """Return the terms of each level's W·core·Wᵀ that involve the sparse columns of W."""
    k, width, m = block.rows.shape
    cross = np.einsum("giw,jwg->ijg", (block.coupling @ core[:-width, -width:]).reshape(m, k, width), block.rows)
    return compute_diagonal_blocks(core, *block.coupling_entries, k) + cross + cross.swapaxes(0, 1)
