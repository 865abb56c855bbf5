"""One-hot coding of every factor for penalised fits, so that the reference level does not affect the result."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leastwise.design.matrix import Matrix
from leastwise.design.recipe import Rows
from leastwise.design.terms import Design, Term
from leastwise.design.variables import Factor, Variable


@dataclass(frozen=True, eq=False)
class OneHotCoding:
    """`full_design` spans the same space as `design`. Fit on it, and report the coefficients from `to_contrasts`."""

    design: Design
    full_design: Design

    @staticmethod
    def from_design(design: Design) -> OneHotCoding:
        if all(all(term.full_coding) for term in design.derived_terms):
            return OneHotCoding(design, design)
        return OneHotCoding(
            design, Design(design.intercept, tuple(_code_one_hot(term, design.intercept) for term in design.terms))
        )

    def build_matrix(self, rows: Rows) -> Matrix:
        return rows.x if self.full_design is self.design else self.full_design.build_matrix(rows.block)

    @cached_property
    def reported_indices(self) -> np.ndarray:
        """The index of the `full_design` column that equals each column of `design`."""
        if self.full_design is self.design:
            return np.arange(self.design.width)
        indices = [np.arange(int(self.design.intercept))]
        for term, full_term, span in zip(
            self.design.terms, self.full_design.terms, self.full_design.spans, strict=True
        ):
            levels = [slice(int(a != b), None) for a, b in zip(term.full_coding, full_term.full_coding, strict=True)]
            indices.append(np.array(span, np.intp).reshape(full_term.variable_widths[::-1])[*reversed(levels)])
        return np.concatenate([cells.ravel() for cells in indices])

    def to_contrasts(self, coefficients: np.ndarray) -> np.ndarray:
        """Convert coefficients on `full_design` to those on `design` with equal predictions, along the last axis."""
        if self.full_design is self.design:
            return coefficients
        stacked = np.array(coefficients, float).reshape(-1, self.full_design.width)
        # A term's first variable varies fastest, so it is the last axis.
        cells = [
            stacked[:, span.start : span.stop].reshape(len(stacked), *term.variable_widths[::-1]).copy()
            for term, span in zip(self.full_design.terms, self.full_design.spans, strict=True)
        ]
        for k in reversed(range(len(cells))):
            term, full_term, span = self.design.terms[k], self.full_design.terms[k], self.full_design.spans[k]
            for axis, variable in enumerate(term.variables):
                if term.full_coding[axis] != full_term.full_coding[axis]:
                    reference = cells[k].take([0], axis=-1 - axis)
                    cells[k] -= reference
                    others = [v for v in reversed(term.variables) if v != variable]
                    self._add_to_spanning_term(reference.squeeze(-1 - axis), others, k, cells, stacked)
            stacked[:, span.start : span.stop] = cells[k].reshape(len(stacked), -1)
        return stacked[:, self.reported_indices].reshape(*coefficients.shape[:-1], -1)

    def _add_to_spanning_term(
        self,
        effect: np.ndarray,
        variables: list[Variable],
        term_index: int,
        cells: list[np.ndarray],
        stacked: np.ndarray,
    ) -> None:
        """Add a reference level's effect to the earlier term that spans it. `variables` label the axes of `effect`."""
        if not variables and self.design.intercept:
            stacked[:, 0] += effect
            return
        for term, target in zip(self.full_design.terms[:term_index], cells, strict=False):
            extra = set(term.variables) - set(variables)
            if term.width and set(variables) <= set(term.variables) and all(isinstance(v, Factor) for v in extra):
                axes = term.variables[::-1]
                aligned = effect.transpose(0, *(1 + variables.index(v) for v in axes if v not in extra))
                aligned = np.expand_dims(aligned, tuple(1 + i for i, v in enumerate(axes) if v in extra))
                if not all(term.full_coding):  # a binary main effect, whose first level is in the intercept
                    stacked[:, 0] += aligned[:, 0]
                    aligned = aligned[:, 1:] - aligned[:, :1]
                target += aligned
                return
        raise AssertionError("a factor loses its first level only when an earlier term spans it")


def _code_one_hot(term: Term, intercept: bool) -> Term:
    """One-hot code a term. A binary main effect keeps one column: with an intercept, the other is its complement."""
    first = term.variables[0]
    is_binary = intercept and len(term.variables) == 1 and isinstance(first, Factor) and len(first.levels) == 2
    if is_binary or not term.width or all(term.full_coding):
        return term
    return replace(term, full_coding=(True,) * len(term.full_coding))
