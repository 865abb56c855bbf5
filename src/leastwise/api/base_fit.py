"""The public base class of every fit: the members that all kinds of model share."""

from dataclasses import fields
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from leastwise.api.foreign_names import EQUIVALENTS
from leastwise.data.progress import show_progress
from leastwise.data.tables import Table
from leastwise.io.atomic_write import PathLike
from leastwise.models.core.fit import FittedModel
from leastwise.presentation.page import Page, Renderable
lazy from leastwise.diagnostics.collinearity import compute_inflation_table
lazy from leastwise.models.absorbed.result import compute_fixed_effects
lazy from leastwise.models.prediction import predict_intervals, predict_mean
lazy from leastwise.models.term_tests import compute_anova, compute_covariance, compute_term_table
lazy from leastwise.monitoring.reference import attach_reference
lazy from leastwise.presentation.estimators import format_title
lazy from leastwise.presentation.notices import format_notices
lazy from leastwise.presentation.summary import build_summary_page
lazy from leastwise.serialization.files import save_model


class Fit(Renderable, FittedModel):
    """A fitted model. Printing it shows its summary.

    It refers to its data and never copies it. What needs another pass over the rows is computed on first use.
    """

    @classmethod
    def from_model(cls, model: FittedModel) -> Self:
        fit = cls(**{field.name: getattr(model, field.name) for field in fields(model) if field.init})
        fit.cache.update(model.cache)
        return fit

    @property
    def title(self) -> str:
        """The kind of model, such as "Least squares"."""
        return format_title(self)

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on dropped rows and aliased terms. `notices` has them as data."""
        return format_notices(self.notices)

    def terms(self, level: float = 0.95) -> Table:
        """A table of each coefficient with its test and confidence interval."""
        return self.build_table(compute_term_table(self, level))

    @show_progress("Testing terms")
    def anova(self, *, type: int = 2) -> Table:
        """A test of each formula term, with `sum_sq` and `partial_eta_squared` for least squares.

        Type 2 tests it given all others, except the interactions that contain it. Type 3 tests its effect averaged
        equally over the levels of the factors that it interacts with.
        """
        return self.build_table(compute_anova(self, anova_type=type))

    def get_covariance(self) -> np.ndarray:
        """The covariance matrix of the coefficients, in the order of `coef`; NaN where `se` is."""
        return compute_covariance(self)

    def get_variance_inflation(self) -> Table:
        """A table of `term, df, vif, std_error_ratio`: the generalised VIF, and its root of order 2 df."""
        return self.build_table(compute_inflation_table(self))

    @show_progress("Computing row diagnostics")
    def rows(self) -> Table:
        """A table of the rows used, with `row` counting from 0 in the data given, on the model's scale."""
        return self.build_table(self.part.compute_row_diagnostics(self))

    def get_fixed_effects(self) -> Table:
        """A table of `factor, level, estimate, row_count` for the effects absorbed by `y ~ x | firm + year`.

        The first factor's effects include the intercept. Each other factor's are differences from its first level.
        """
        return self.build_table(compute_fixed_effects(self))

    def predict(self, new: Any, *, weights: Any = None) -> np.ndarray:
        """The mean response for each row of `new`, on y's own scale after `log(y)` or `sqrt(y)`.

        It is NaN where an input is missing, or where the row cannot be estimated from an aliased fit.
        """
        return predict_mean(self, new, weights)

    @show_progress("Computing intervals")
    def intervals(self, new: Any, kind: str = "prediction", level: float = 0.95, *, weights: Any = None) -> Table:
        """A table of `estimate, low, high, extrapolated`: where a new value, or with "confidence" the mean, will lie.

        After a weighted fit new rows need weights: a column of the same name, or `weights` (one number will do).
        `extrapolated` marks rows beyond a feature's range, or in a combination unlike any training row.
        """
        return self.build_table(predict_intervals(self, new, kind, level, weights))

    @show_progress("Saving")
    def save(self, path: PathLike, allow_disclosure: bool = False) -> None:
        """Write the model as versioned JSON, without its training rows. `lw.load` opens it.

        It refuses a model from which a training row can be read back, such as one with a level of one row, or that
        holds the labels of `groups=`. With `allow_disclosure`, it saves such a model too.
        """
        save_model(self, path, allow_disclosure)

    @show_progress("Summarising")
    def build_page(self) -> Page:
        return build_summary_page(self)

    def __getstate__(self) -> dict[str, Any]:
        return FittedModel.__getstate__(attach_reference(self))

    if not TYPE_CHECKING:  # or a type checker would accept every attribute

        def __getattr__(self, name: str) -> Any:
            if name in EQUIVALENTS:
                raise AttributeError(f"A fit has no attribute {name!r}. Use {EQUIVALENTS[name]}.")
            return object.__getattribute__(self, name)
