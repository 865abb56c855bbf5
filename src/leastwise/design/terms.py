"""Terms, and the design that turns a block of columns into a block of the design matrix."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import accumulate, product
from math import prod
from typing import Any, ClassVar

import numpy as np
lazy import scipy.sparse

from leastwise.data.block import Block
from leastwise.design.matrix import Matrix, MatrixLayout
from leastwise.design.syntax import Name
from leastwise.design.variables import Factor, NumericVariable, Variable, build_compared_factors

INTERCEPT = "Intercept"
_MAX_DENSE_CELLS = 12  # a term with more level combinations than this is stored sparse


@dataclass(frozen=True)
class Term:
    """A product of variables. A factor has a column per level where `full_coding`; otherwise it omits the first."""

    variables: tuple[Variable, ...]
    full_coding: tuple[bool, ...]

    is_shrunk: ClassVar[bool] = False  # whether it is a `shrink()` term
    is_smooth: ClassVar[bool] = False  # see `SmoothTerm`

    @property
    def label(self) -> str:
        return ":".join(variable.label for variable in self.variables)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of the data that this term reads."""
        return tuple(dict.fromkeys(name for variable in self.variables for name in variable.columns))

    @property
    def factors(self) -> tuple[Factor, ...]:
        return tuple(variable for variable in self.variables if isinstance(variable, Factor))

    @cached_property
    def raw_column(self) -> str | None:
        """The column's name if the term is one untransformed numeric column, and otherwise None."""
        match self.variables:
            case (NumericVariable(Name(name)),):
                return name
        return None

    @property
    def names(self) -> list[str]:
        """The name of each design column; the first variable varies fastest."""
        if self.raw_column is not None:
            return [self.raw_column]
        parts = [
            [f"{variable.label}[{level}]" for level in variable.levels[skip:]]
            if isinstance(variable, Factor)
            else variable.names
            for variable, skip in self._codings
        ]
        return [":".join(reversed(combination)) for combination in product(*reversed(parts))]

    @cached_property
    def width(self) -> int:
        return prod(self.variable_widths) if self.raw_column is None else 1

    @cached_property
    def stored_width(self) -> int:
        """The number of values stored per row."""
        if not self.is_sparse:
            return self.width
        return prod(len(variable.names) for variable in self.variables if isinstance(variable, NumericVariable))

    @cached_property
    def is_sparse(self) -> bool:
        cell_count = prod(len(factor.levels) for factor in self.factors)
        return cell_count > _MAX_DENSE_CELLS and self.width > 0

    @property
    def _codings(self) -> Iterator[tuple[Variable, int]]:
        """Each variable, with the number of leading levels that have no column."""
        return zip(self.variables, (0 if full else 1 for full in self.full_coding), strict=True)

    @property
    def variable_widths(self) -> list[int]:
        """The number of columns that each variable contributes to the product."""
        return [max(len(v.levels) - skip, 0) if isinstance(v, Factor) else len(v.names) for v, skip in self._codings]

    def build_dense(self, block: Block) -> np.ndarray:
        """Return the term's design columns, shape (n, width)."""
        parts = [
            (np.arange(skip, len(variable.levels))[:, None] == variable.get_codes(block)).T
            if isinstance(variable, Factor)
            else variable.compute_columns(block)
            for variable, skip in self._codings
        ]
        return reduce(combine_column_pairs, parts)

    def write_dense(self, block: Block, out: np.ndarray) -> None:
        """Write the term's design columns to the column-major `out`, shape (n, width)."""
        out[:] = self.build_dense(block)

    def build_sparse_entries(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Return the column indices and values of each row's entries, both of shape (n, stored_width).

        A reference level is stored as an explicit zero at index 0.
        """
        indices, values, stride = [], [], 1
        for (variable, skip), size in zip(self._codings, self.variable_widths, strict=True):
            if isinstance(variable, Factor):
                codes, level_indices = variable.get_codes(block)[:, None], np.arange(-skip, size, dtype=np.int32)
                indices.append((np.maximum(level_indices, 0) * stride).take(codes))
                values.append(codes >= skip)
            else:
                indices.append(np.broadcast_to(np.arange(size) * stride, (len(block), size)))
                values.append(variable.compute_columns(block))
            stride *= size
        return reduce(partial(combine_column_pairs, combine=np.add), indices), reduce(combine_column_pairs, values)


def combine_column_pairs(fast: np.ndarray, slow: np.ndarray, combine: Any = np.multiply) -> np.ndarray:
    """Return the row-wise Kronecker product under `combine`, shape (n, a * b); `fast`'s column varies fastest."""
    return combine(slow.T[:, None], fast.T[None]).reshape(slow.shape[1] * fast.shape[1], len(fast)).T


def build_coded_terms(products: Sequence[tuple[Variable, ...]], intercept: bool) -> tuple[Term, ...]:
    """Choose each factor's coding: it omits its first level if earlier terms span the term without that factor."""
    spanned: dict[frozenset[Variable], list[frozenset[Variable]]] = {frozenset(): [frozenset()] * intercept}
    terms = []
    for variables in products:
        factors = frozenset(variable for variable in variables if isinstance(variable, Factor))
        earlier = spanned.setdefault(frozenset(variables) - factors, [])
        full = (v not in factors or not any(factors - {v} <= other for other in earlier) for v in variables)
        terms.append(Term(variables, tuple(full)))
        earlier.append(factors)
    return tuple(terms)


@dataclass(frozen=True)
class Design:
    """The fixed terms of a formula, with their learned state."""

    intercept: bool
    terms: tuple[Term, ...]

    @staticmethod
    def from_columns(intercept: bool, columns: tuple[str, ...]) -> Design:
        """Build a design of untransformed numeric columns.

        Creating thousands of `Term`s takes longer than fitting a lasso, so `terms` is lazy, and the cached properties
        that a pass needs are set directly.
        """
        design, empty = object.__new__(Design), np.arange(0)
        storage: Any = [], [], [np.arange(len(columns)) + intercept, empty, empty]
        names = (*[INTERCEPT] * intercept, *columns)
        vars(design).update(intercept=intercept, names=names, columns=columns, raw_columns=columns, derived_terms=())
        vars(design).update(width=len(names), _storage=storage)
        return design

    @cached_property
    def derived_terms(self) -> tuple[Term, ...]:
        """The terms other than untransformed numeric columns."""
        return tuple(term for term in self.terms if term.raw_column is None)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return (*[INTERCEPT] * self.intercept, *(name for term in self.terms for name in term.names))

    @cached_property
    def has_smooths(self) -> bool:
        return any(term.is_smooth for term in self.derived_terms)

    @cached_property
    def is_smooth_column(self) -> np.ndarray:
        """The mask of the design columns that belong to smooth terms."""
        widths = [int(self.intercept), *(term.width for term in self.terms)]
        return np.repeat([False, *(term.is_smooth for term in self.terms)], widths)

    @cached_property
    def spans(self) -> tuple[range, ...]:
        """The design columns of each term."""
        edges = list(accumulate((term.width for term in self.terms), initial=int(self.intercept)))
        return tuple(map(range, edges, edges[1:], strict=False))

    @cached_property
    def width(self) -> int:
        return self.spans[-1].stop if self.terms else int(self.intercept)

    @property
    def stored_width(self) -> int:
        """The number of values stored per row. The intercept has none, and a sparse factor has one."""
        return len(self.raw_columns) + sum(term.stored_width for term in self.derived_terms)

    def replace_variables(self, replacements: Mapping[Variable, Variable]) -> Design:
        """Return the design with each key of `replacements` replaced in every term, under the same coding."""
        terms = (replace(t, variables=tuple(replacements.get(v, v) for v in t.variables)) for t in self.terms)
        return Design(self.intercept, tuple(terms))

    def get_higher_order_columns(self, term_index: int) -> list[int]:
        """Return the design columns of the higher-order terms that contain the term at `term_index`."""
        variables = set(self.terms[term_index].variables)
        pairs = zip(self.terms, self.spans, strict=True)
        return [
            k
            for term, span in pairs
            if len(term.variables) > len(variables) and variables < set(term.variables) and not term.is_smooth
            for k in span
        ]

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(dict.fromkeys(variable for term in self.terms for variable in term.variables))

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        variables = dict.fromkeys(variable for term in self.derived_terms for variable in term.variables)
        return (
            *(variable for variable in variables if isinstance(variable, Factor)),
            *build_compared_factors(variables),
        )

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The features: the columns of the data that the design reads."""
        return tuple(dict.fromkeys(name for variable in self.variables for name in variable.columns))

    @cached_property
    def raw_columns(self) -> tuple[str, ...]:
        """The untransformed numeric columns, which are read as one array."""
        return tuple(name for term in self.terms if (name := term.raw_column) is not None)

    @cached_property
    def _storage(self) -> tuple[list[Term], list[Term], list[np.ndarray]]:
        """The dense derived terms, the sparse terms, and the column indices of raw, dense and sparse terms."""
        terms: list[list[Term]] = [[], [], []]
        columns: list[list[int]] = [[], [], []]
        for term, span in zip(self.terms, self.spans, strict=True):
            storage_index = 0 if term.raw_column is not None else 1 + term.is_sparse
            terms[storage_index].append(term)
            columns[storage_index] += span
        return terms[1], terms[2], [np.array(indices, np.intp) for indices in columns]

    def build_matrix(self, block: Block) -> Matrix:
        """Return the design matrix of a block that has no missing value in a required column."""
        dense_terms, sparse_terms, (raw_indices, dense_indices, sparse_indices) = self._storage
        raw_values = block.stack_columns(self.raw_columns)
        sparse = [_build_sparse_columns(sparse_terms, block)] if sparse_terms else []
        if isinstance(raw_values, np.ndarray):
            layout = MatrixLayout(self.intercept, np.concatenate([raw_indices, dense_indices]), sparse_indices)
            return Matrix(layout, _append_dense_columns(raw_values, dense_terms, block), *sparse)
        layout = MatrixLayout(self.intercept, dense_indices, np.concatenate([raw_indices, sparse_indices]))
        all_sparse = scipy.sparse.hstack([raw_values, *sparse], format="csr") if sparse else raw_values
        return Matrix(layout, _append_dense_columns(np.empty((len(block), 0)), dense_terms, block), all_sparse)


def _build_raw_terms(design: Design) -> tuple[Term, ...]:
    return tuple(Term((NumericVariable(Name(name)),), (True,)) for name in design.raw_columns)


# Only a design from `from_columns` reaches this. In the class body, the dataclass would treat it as a field default.
Design.terms = _lazy_terms = cached_property(_build_raw_terms)  # type: ignore[assignment]
_lazy_terms.__set_name__(Design, "terms")


def _append_dense_columns(values: np.ndarray, terms: Sequence[Term], block: Block) -> np.ndarray:
    if not terms:
        return values
    edges = list(accumulate((term.width for term in terms), initial=values.shape[1]))
    columns = np.empty((len(block), edges[-1]), order="F")
    columns[:, : edges[0]] = values
    for term, start in zip(terms, edges, strict=False):
        term.write_dense(block, columns[:, start : start + term.width])
    return columns


def _build_sparse_columns(terms: Sequence[Term], block: Block) -> Any:
    """Return the columns of sparse terms as a CSR array."""
    entries_per_row = sum(term.stored_width for term in terms)
    indices, values = np.empty((len(block), entries_per_row), np.int32), np.empty((len(block), entries_per_row))
    slot = start = 0
    for term in terms:
        slots = slice(slot, slot + term.stored_width)
        term_indices, values[:, slots] = term.build_sparse_entries(block)
        np.add(term_indices, start, out=indices[:, slots], casting="unsafe")
        slot, start = slots.stop, start + term.width
    row_pointers = np.arange(0, indices.size + 1, entries_per_row, dtype=np.int32)
    return scipy.sparse.csr_array((values.ravel(), indices.ravel(), row_pointers), shape=(len(block), start))
