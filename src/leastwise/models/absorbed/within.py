"""The within transformation: each column of a model minus its mean and its least-squares fixed effects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from leastwise.data.block import Block
from leastwise.data.threads import map_reduce
from leastwise.design.dataset import Dataset
from leastwise.design.matrix import Gram, Matrix
from leastwise.design.recipe import Recipe, Rows
from leastwise.design.transformed import TransformedDataset
from leastwise.design.variables import Factor
from leastwise.errors import LeastwiseError
from leastwise.solvers.absorbed.equations import EffectEquations
from leastwise.solvers.absorbed.tables import PairSums
from leastwise.solvers.arrays import EPSILON
from leastwise.solvers.group_sums import LevelSums
from leastwise.solvers.linear.cholesky import limit_blas_threads
from leastwise.solvers.linear.cross_products import CrossProducts, require_max_width

_ABSORPTION_TOLERANCE = 1e-8  # a column whose within norm is a smaller fraction of its centred norm is absorbed
_MIN_WITHIN_FRACTION = 1e-3  # of a sum of squares; the inverse bounds the growth of rounding error in `gram`
_MAX_EFFECT_CELLS = 1 << 28

type RowTransform = Callable[[Rows], Rows]


def sort_factors(recipe: Recipe) -> tuple[Factor, ...]:
    """Return the absorbed factors in the order of `EffectEquations`: the one with the most levels first."""
    return tuple(sorted(recipe.absorbed, key=lambda factor: (-len(factor.levels), factor.label)))


def get_level_codes(factors: Sequence[Factor], block: Block) -> list[np.ndarray]:
    """Return each row's level of each factor. A level without an estimated effect raises."""
    codes = [factor.lookup_codes(block) for factor in factors]
    for factor, factor_codes in zip(factors, codes, strict=True):
        if factor_codes.min(initial=0) < 0:
            index, labels = int(np.argmin(factor_codes)), factor.get_labels(block)
            raise LeastwiseError(
                f"{factor.label} is {labels.levels[labels.codes[index]]!r} in row {block.row_numbers[index]} (counting "
                "from 0), a level that the fit has not seen, so it has no fixed effect. Exclude such rows, or use "
                "random effects, which predict for new levels."
            )
    return codes


def sum_effects(effects: Sequence[np.ndarray], codes: Sequence[np.ndarray]) -> np.ndarray:
    """Return the sum over factors of each row's effects, shape (n,) or (n, k)."""
    total = effects[0].take(codes[0], axis=0)
    for factor_effects, factor_codes in zip(effects[1:], codes[1:], strict=True):
        total += factor_effects.take(factor_codes, axis=0)
    return total


def get_slope_columns(x: Matrix) -> np.ndarray:
    """Return the columns other than the intercept as a dense array, in design order."""
    if x.sparse is None and (np.diff(x.layout.dense) > 0).all():
        return x.dense
    return x.toarray()[:, x.layout.intercept :]


def _stack_columns(recipe: Recipe, rows: Rows, shift: np.ndarray) -> np.ndarray:
    """Return the q columns of `WithinColumns` minus `shift`, shape (q, n)."""
    instruments = [get_slope_columns(recipe.instruments.build_matrix(rows.block))] if recipe.instruments else []
    columns, start = np.empty((len(shift), len(rows))), 0
    for part in (get_slope_columns(rows.x), *instruments, rows.y_minus_offset[:, None]):
        span = slice(start, start := start + part.shape[1])
        np.subtract(part.T, shift[span, None], out=columns[span])
    return columns


@dataclass(frozen=True, eq=False)
class _ColumnSums:
    weight_sum: float
    log_weight_sum: float
    sums: np.ndarray
    gram: np.ndarray
    level_sums: tuple[LevelSums, ...]  # by factor: of the q columns and of any weights
    pairs: tuple[PairSums, ...]


def _sum_columns(recipe: Recipe, shift: np.ndarray, transform: RowTransform | None, rows: Rows) -> _ColumnSums:
    rows = transform(rows) if transform else rows
    columns, factors, weights = _stack_columns(recipe, rows, shift), sort_factors(recipe), rows.weights
    codes, counts = get_level_codes(factors, rows.block), [len(factor.levels) for factor in factors]
    weighted = rows.apply_weights(columns)
    summands = weighted if weights is None else np.vstack([weighted, weights])
    with np.errstate(over="ignore", invalid="ignore"):
        gram = np.dot(weighted, columns.T) if len(columns) > 8 else np.vecdot(weighted[:, None], columns)
    return _ColumnSums(
        float(len(rows) if weights is None else weights.sum()),
        0.0 if weights is None else float(np.log(weights).sum()),
        weighted.sum(axis=1),
        gram,
        tuple(LevelSums.from_rows(c, summands, count) for c, count in zip(codes, counts, strict=True)),
        tuple(
            PairSums.from_codes(codes[j], codes[k], (counts[j], counts[k]), weights)
            for j, k in combinations(range(len(factors)), 2)
        ),
    )


@dataclass(frozen=True, eq=False)
class WithinColumns:
    """The q columns of a model: its design without the intercept, its excluded instruments, and its response.

    It holds no data, so reducers may refer to it. Without absorbed factors, it only centres the columns.
    """

    recipe: Recipe
    transform: RowTransform | None  # replaces the response and the weights, as IRLS does
    weight_sum: float
    log_weight_sum: float
    sample_means: np.ndarray  # weighted
    squares: np.ndarray  # the weighted sums of squares about `means`
    gram: np.ndarray  # of the transformed columns; a difference, with an error of about epsilon times `norms` squared
    norms: np.ndarray
    effects: tuple[np.ndarray, ...]  # by sorted factor, shape (levels, q)
    level_row_counts: tuple[np.ndarray, ...]
    equations: EffectEquations | None

    @staticmethod
    def from_dataset(dataset: Dataset, transform: RowTransform | None = None) -> WithinColumns:
        recipe = dataset.recipe
        _require_max_size(dataset)
        shift = np.zeros(len(list_column_names(recipe)))
        if recipe.design.intercept and len(pilot := dataset.get_pilot_rows()):
            shift = np.median(_stack_columns(recipe, pilot, shift), axis=1)
            shift[-1] *= transform is None
        sums = dataset.reduce(partial(_sum_columns, recipe, shift, transform))
        magnitudes = sums.gram.diagonal()
        if (is_extreme := ~(magnitudes < 1e280) | ((magnitudes > 0) & (magnitudes < 1e-280))).any():
            name = list_column_names(recipe)[np.argmax(is_extreme)]
            raise LeastwiseError(f"{name} has values too large or too small to square. Change its units.")
        factors = sort_factors(recipe)
        level_sums = [s.pad_levels(0, len(f.levels)) for s, f in zip(sums.level_sums, factors, strict=True)]
        level_row_counts = tuple(values[:, -1].astype(np.intp) for values in level_sums)
        for factor, counts in zip(factors, level_row_counts, strict=True):
            if not counts.all():  # in a subset of the rows, such as a training fold
                level = factor.levels[np.argmin(counts)]
                raise LeastwiseError(f"No row has {factor.label} = {level!r}, so that level has no fixed effect.")
        offsets = sums.sums / sums.weight_sum * recipe.design.intercept
        squares = np.maximum(magnitudes - offsets * sums.sums, 0)
        equations, effects, explained = None, tuple[np.ndarray, ...](), np.outer(offsets, sums.sums)
        if recipe.absorbed:
            tables = map_reduce(lambda pairs: [pairs.build_table()], sums.pairs) if sums.pairs else []
            sums = replace(sums, level_sums=(), pairs=())  # frees them before the solve
            equations = EffectEquations(tuple(s[:, len(shift)].copy() for s in level_sums), tuple(tables))
            with limit_blas_threads(len(shift)):
                effects, explained = equations.solve([s[:, : len(shift)] for s in level_sums], magnitudes)
            effects = tuple(
                np.asfortranarray(values - np.einsum("i,ij->j", totals, values) / sums.weight_sum)
                for totals, values in zip(equations.totals, effects, strict=True)
            )
        totals, products = (sums.weight_sum, sums.log_weight_sum), (sums.gram - explained, np.sqrt(magnitudes))
        means = shift + sums.sums / sums.weight_sum
        return WithinColumns(
            recipe, transform, *totals, means, squares, *products, effects, level_row_counts, equations
        )

    @property
    def means(self) -> np.ndarray:
        """What is subtracted from each column: its mean, or zero without an intercept."""
        return self.sample_means * self.recipe.design.intercept

    @property
    def absorbed_count(self) -> int:
        """The number of parameters that the effects add to the intercept."""
        return 0 if self.equations is None else self.equations.rank - 1

    @property
    def noise(self) -> np.ndarray:
        """The norm of each transformed column that is indistinguishable from zero, shape (q,)."""
        tolerance = _ABSORPTION_TOLERANCE if self.effects else 0
        return tolerance * np.sqrt(self.squares) + 4 * EPSILON * self.weight_sum**0.5 * np.abs(self.means)

    def compute_residual_effects(self, slopes: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return each factor's effects on the response minus the design's columns times `slopes`."""
        return tuple(values[:, -1] - np.dot(values[:, : len(slopes)], slopes) for values in self.effects)

    def derive_cross_products(self, dataset: Dataset, loadings: np.ndarray | None) -> CrossProducts | None:
        """Return those of `build_dataset` without a pass, or None if cancellation makes them inaccurate."""
        loadings = np.eye(len(self.gram)) if loadings is None else loadings
        with limit_blas_threads(len(loadings)):
            gram, norms = loadings.T @ self.gram @ loadings, np.dot(self.norms, np.abs(loadings))
            gram = (gram + gram.T) / 2
            if not norms.all() or np.linalg.eigvalsh(gram / norms / norms[:, None])[0] < _MIN_WITHIN_FRACTION:
                return None
        intercept = self.recipe.design.intercept
        sums = np.dot(self.sample_means - self.means, loadings) * self.weight_sum
        column_sums = np.append([self.weight_sum] * intercept, sums[:-1])
        layout = Matrix.from_dense(gram[:, :-1], intercept).layout
        return CrossProducts(
            dataset.row_counts.used_count,
            Gram(layout, self.weight_sum, column_sums, gram[:-1, :-1], None, None),
            np.append([sums[-1]] * intercept, gram[-1, :-1]),
            float(gram[-1, -1]),
            float(sums[-1]),
            self.log_weight_sum,
        )

    def build_dataset(self, dataset: Dataset, names: Sequence[str], loadings: np.ndarray | None) -> Dataset:
        """Return a regression on the transformed columns times `loadings`, shape (q, len(names) + 1), or else on them.

        The last column is the response.
        """
        transform = partial(self.build_rows, loadings)
        return TransformedDataset.from_dataset(dataset, self.recipe.design.intercept, names, transform)

    def build_rows(self, loadings: np.ndarray | None, rows: Rows) -> Rows:
        rows = self.transform(rows) if self.transform else rows
        columns = _stack_columns(self.recipe, rows, self.means)
        for effects, codes in zip(self.effects, get_level_codes(sort_factors(self.recipe), rows.block), strict=True):
            for column, column_effects in zip(columns, effects.T, strict=True):
                column -= column_effects.take(codes, mode="clip")  # the codes are valid, and clipping is faster
        if loadings is not None:
            columns = np.dot(loadings.T, columns)
        x = Matrix.from_dense(columns[:-1].T, self.recipe.design.intercept)
        return replace(rows, x=x, y=columns[-1], offset=None)


def list_column_names(recipe: Recipe) -> list[str]:
    """Return the names of the q columns of `WithinColumns`."""
    instruments = recipe.instruments.names if recipe.instruments else ()
    response = recipe.response.label if recipe.response else ""
    return [*recipe.design.names[recipe.design.intercept :], *instruments, response]


def _require_max_size(dataset: Dataset) -> None:
    require_max_width(dataset)
    level_count = sum(len(factor.levels) for factor in dataset.recipe.absorbed)
    if level_count * (width := len(list_column_names(dataset.recipe))) > _MAX_EFFECT_CELLS:
        raise LeastwiseError(
            f"Absorbing {level_count:,} levels from {width:,} columns takes more than {_MAX_EFFECT_CELLS:,} effects. "
            "Move the large factors among the terms behind the |."
        )
