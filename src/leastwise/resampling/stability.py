"""The variation of a fit's coefficients between refits on half samples."""

from dataclasses import dataclass

import numpy as np

from leastwise.design.terms import Design


@dataclass(frozen=True, eq=False)
class Stability:
    """Refits on random halves of the rows, under the same penalty. Everything is NaN if the rows cannot be halved.

    A coefficient varies between halves about as much as it would between new samples of the full size. These
    statistics describe the penalised coefficients: they are not confidence intervals for the true ones.
    """

    refit_count: int
    term_selected: np.ndarray  # for each formula term, the fraction of refits with any non-zero coefficient
    selected: np.ndarray  # for each coefficient, the fraction of refits in which it is non-zero
    same_sign: np.ndarray  # the fraction in which it has the fit's sign (or is zero, like the fit's)
    low: np.ndarray  # each coefficient's 5% quantile
    high: np.ndarray  # and its 95% quantile

    @staticmethod
    def from_refits(refits: np.ndarray, coef: np.ndarray, design: Design) -> Stability:
        """Summarise `refits`, each with as many coefficients as the fit's `coef`."""
        if not (count := len(refits)):
            return Stability(0, np.full(len(design.terms), np.nan), *np.full((4, len(coef)), np.nan))
        refits = refits.reshape(count, -1)
        is_used = (refits != 0).reshape(count, -1, design.width).any(axis=1)
        cumulative = np.cumsum(np.column_stack([np.zeros(count, bool), is_used]), axis=1, dtype=np.int32)
        starts, stops = [span.start for span in design.spans], [span.stop for span in design.spans]
        term_selected = (cumulative[:, stops] > cumulative[:, starts]).mean(axis=0)
        same_sign = (np.sign(refits) == np.sign(coef)).mean(axis=0)
        low, high = np.quantile(refits, [0.05, 0.95], axis=0)
        return Stability(count, term_selected, (refits != 0).mean(axis=0), same_sign, low, high)
