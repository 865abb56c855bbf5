"""The coefficients along a sequence of alphas."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np


@dataclass(frozen=True, eq=False, repr=False)
class CoefficientPath:
    """Exact penalised coefficients for each alpha, in the user's units."""

    alphas: np.ndarray  # the strengths of the penalty
    terms: tuple[str, ...]  # the name of each column of `coefs`
    coefs: np.ndarray  # alphas × terms, without the intercept
    intercepts: np.ndarray  # one for each alpha
    column_sds: np.ndarray  # each term's standard deviation: `coefs * column_sds` are standardised coefficients
    nonzero: np.ndarray  # the number of non-zero coefficients at each alpha
    kkt_violation: float  # the largest KKT violation; rounding error alone gives about 1e-15

    def to_columns(self) -> dict[str, Any]:
        """Return the columns `alpha, term, estimate`, with a row for each non-zero coefficient."""
        rows, columns = np.nonzero(self.coefs)
        terms = [self.terms[column] for column in columns]
        return {"alpha": self.alphas[rows], "term": terms, "estimate": self.coefs[rows, columns]}

    def keep_largest(self, term_count: int) -> Self:
        """Return the path of only the terms whose standardised coefficients are largest along it."""
        columns = np.sort(np.argsort(-np.abs(self.coefs).sum(axis=0) * self.column_sds, kind="stable")[:term_count])
        terms = tuple(self.terms[column] for column in columns)
        return replace(self, terms=terms, coefs=self.coefs[:, columns], column_sds=self.column_sds[columns])
