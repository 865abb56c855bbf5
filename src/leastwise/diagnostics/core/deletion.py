"""Refitting without some rows, for any kind of source."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from leastwise.data.block import Block
from leastwise.data.source import MemorySource, Source
from leastwise.design.dataset import Dataset
from leastwise.diagnostics.records import CoefficientChange
from leastwise.inference.covariance import CovarianceSpec
from leastwise.models.core.estimators import MaximumLikelihood, Mixed
from leastwise.models.core.fit import FittedModel
from leastwise.models.fitting import fit_dataset

_MAX_CHANGES = 5


@dataclass(frozen=True, eq=False)
class _RowDeletionSource(Source):
    source: Source
    rows: tuple[int, ...]

    @property
    def names(self) -> Collection[str]:
        return self.source.names

    def head(self, rows: int) -> MemorySource:
        return self.source.head(rows)

    def reduce[Result](self, reducer: Callable[[Block], Result], columns: Sequence[str], block_rows: int) -> Result:
        rows = self.rows

        def reduce_remaining(block: Block) -> Result:
            is_kept = ~np.isin(block.row_numbers, rows)
            return reducer(block if is_kept.all() else block.filter_rows(is_kept))

        return self.source.reduce(reduce_remaining, columns, block_rows)


def delete_rows(dataset: Dataset, rows: tuple[int, ...]) -> Dataset:
    return replace(dataset, source=_RowDeletionSource(dataset.source, rows))


def fit_surrogate(fit: FittedModel, dataset: Dataset) -> FittedModel:
    """Fit the same terms by maximum likelihood, or as a mixed model, for independent rows and without a penalty."""
    estimator = fit.spec.estimator
    unpenalised = (
        Mixed(estimator.reml) if isinstance(estimator, Mixed) else MaximumLikelihood(firth=fit.spec.uses_firth)
    )
    # Overdispersion would make classical errors too small, and so every shift look large.
    is_robust = fit.family.has_robust_default and isinstance(unpenalised, MaximumLikelihood)
    covariance = CovarianceSpec("HC1" if is_robust else "classical")
    return fit_dataset(replace(fit.spec, estimator=unpenalised, penalty=None, covariance=covariance), dataset)


def compute_changes(fit: FittedModel, refit: FittedModel, columns: np.ndarray) -> tuple[CoefficientChange, ...]:
    """Return the largest shifts among the coefficients of the design `columns`, in descending order."""
    before, after = fit.estimate.reported_coef, refit.estimate.reported_coef
    errors = np.fmax(refit.estimate.standard_errors, 1e-6 * fit.estimate.standard_errors)
    shifts = np.nan_to_num(np.abs(after - before) / np.where(errors > 0, errors, np.nan), nan=-1)
    return tuple(
        CoefficientChange(fit.coefficient_names[k], float(before[k]), float(after[k]), float(shifts[k]))
        for k in columns[np.argsort(-shifts[columns], kind="stable")[:_MAX_CHANGES]]
        if shifts[k] >= 0
    )
