"""What is known of a model on fitting, and what follows from that without its rows or its estimator."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.data.tables import Table, make_table
from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Recipe
from leastwise.errors import LeastwiseError
from leastwise.families.family import Family
from leastwise.inference.covariance import CovarianceSpec
from leastwise.inference.estimate import Estimate
from leastwise.models.core.classes import build_coefficient_names, get_classes
from leastwise.models.core.lazy import LazyStatistics
from leastwise.models.core.reference import TrainingReference
from leastwise.models.core.response_transform import ResponseTransform, get_response_transform
from leastwise.models.core.spec import ModelSpec
from leastwise.notices import Notice
from leastwise.solvers.linear.basis import Basis


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FitRecord:
    """It refers to its data and never copies it."""

    spec: ModelSpec
    recipe: Recipe
    estimate: Estimate
    column_means: np.ndarray  # the weighted mean of each design column
    statistics: Mapping[str, float]  # those of `stats` that are known on fitting
    notices: tuple[Notice, ...]
    frame_library: str  # of the result tables
    covariance_spec: CovarianceSpec = field(default_factory=CovarianceSpec)  # as used, with its defaults resolved
    bread: np.ndarray | None = None  # the inverse of Z'WZ, for models that have leverage
    predictor_basis: Basis | None = None  # with several linear predictors, the basis that `estimate.basis` stacks
    is_heteroscedastic: bool = False  # whether prediction intervals follow a model of the residual variance
    held_out_scores: Mapping[str, float] = frozendict()  # from the validation of `analyze`, on y's own scale
    reference: TrainingReference | None = None  # for `evaluate_model`; attached on saving or pickling
    dataset: Dataset | None = None  # None once saved or pickled
    model_path: str | None = None  # the model file that the fit was loaded from

    @cached_property
    def family(self) -> Family:
        return self.spec.family.for_level_count(len(self.classes)).with_estimates(self.statistics)

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes. The first is the reference; of two, the second is the event."""
        return get_classes(self.recipe)

    @property
    def basis(self) -> Basis:
        """The basis of the design matrix, for one linear predictor."""
        return self.predictor_basis or self.estimate.basis

    @property
    def has_precision_weights(self) -> bool:
        """False if the user declared the weights to be frequencies or sampling weights."""
        return self.spec.weight_type in (None, "precision")

    @property
    def precision_column(self) -> str | None:
        """The column that divides a row's variance: its trials, or weights that are precisions or exposures."""
        is_precision = (
            self.has_precision_weights if self.family.has_dispersion else self.recipe.weight_type == "precision"
        )
        return self.recipe.trials or (self.recipe.weights if is_precision and not self.classes else None)

    @cached_property
    def response_transform(self) -> ResponseTransform:
        return get_response_transform(self.recipe.response) if self.family.has_additive_errors else ResponseTransform()

    @cached_property
    def coefficient_names(self) -> tuple[str, ...]:
        return build_coefficient_names(self.recipe, self.recipe.design.names)

    @property
    def reported_slice(self) -> slice:
        """The coefficients that the user sees. With absorbed effects, the intercept is only their mean."""
        return slice(int(bool(self.recipe.absorbed)), None)

    def _name_reported(self, values: np.ndarray) -> Mapping[str, float]:
        return LazyStatistics(
            dict(list(zip(self.coefficient_names, values.tolist(), strict=True))[self.reported_slice])
        )

    @cached_property
    def coef(self) -> Mapping[str, float]:
        """Each coefficient, in design order; NaN where aliased."""
        return self._name_reported(self.estimate.reported_coef)

    @cached_property
    def se(self) -> Mapping[str, float]:
        """Each coefficient's standard error; NaN where there is none."""
        return self._name_reported(self.estimate.standard_errors)

    @property
    def input_paths(self) -> tuple[str, ...]:
        """The files that the data or the saved model came from, which no output may replace."""
        if self.dataset is not None:
            return self.dataset.source.paths
        return () if self.model_path is None else (self.model_path,)

    def require_dataset(self, purpose: str) -> Dataset:
        if self.dataset is None:
            raise LeastwiseError(f"{purpose} needs the data, which a saved or pickled fit does not hold. Fit again.")
        return self.dataset

    def build_table(self, columns: Mapping[str, Any]) -> Table:
        return make_table(columns, self.frame_library)
