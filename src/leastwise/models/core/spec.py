"""Everything that determines a fit except the data. A refit or a remedy is `dataclasses.replace` on it."""

from dataclasses import dataclass, field

from leastwise.data.source import Source
from leastwise.design.dataset import Dataset
from leastwise.design.formula import Formula
from leastwise.design.offsets import build_offset_error
from leastwise.design.preparation import prepare_dataset
from leastwise.design.recipe import WeightType
from leastwise.errors import LeastwiseError, Option
from leastwise.families.family import Family
from leastwise.families.gaussian import Gaussian
from leastwise.inference.covariance import CovarianceSpec
from leastwise.models.core.classes import prepare_response
from leastwise.models.core.estimators import (
    Autoregressive,
    CurveSelection,
    Estimator,
    Gee,
    GrowthLaw,
    MaximumLikelihood,
    Mixed,
    Quantile,
    Robust,
    TermSelection,
    York,
)
from leastwise.models.core.penalty import PenaltySpec
from leastwise.models.core.prediction_rules import Bounds
from leastwise.resampling.spec import CrossValidationSpec

_OFFSET_ESTIMATORS = (MaximumLikelihood, Mixed, Gee, Autoregressive, Quantile, Robust)  # the others refuse `offset()`


@dataclass(frozen=True)
class ModelSpec:
    """Columns are given by name. An option that the user gave as an array has a name such as "(weights)"."""

    formula: Formula
    family: Family = field(default_factory=Gaussian)
    estimator: Estimator = field(default_factory=MaximumLikelihood)
    penalty: PenaltySpec | None = None
    covariance: CovarianceSpec = field(default_factory=CovarianceSpec)
    cross_validation: CrossValidationSpec = field(default_factory=CrossValidationSpec)
    intercept: bool = True
    event: str | None = None  # of two classes, the one whose probability is modelled
    weights: str | None = None
    weight_type: WeightType | None = None  # None: see `resolve_weight_type`
    groups: tuple[str, ...] = ()  # for folds and GEE; the clusters of robust errors are in `covariance`
    order: str | None = None
    spread: str | None = None  # the formula of the residual variance model
    trials: str | None = None
    impute: bool = False  # whether a new row with a missing value or an unseen level gets a prediction
    optional_columns: tuple[str, ...] = ()  # with `impute`, the factors that new rows may omit
    bounds: Bounds | None = None  # the limits of predictions and their intervals

    @property
    def function_name(self) -> str:
        """The public function that fits this spec, such as "ols"."""
        if not isinstance(self.estimator, MaximumLikelihood):
            return self.estimator.function_name
        if self.family.has_additive_errors:
            return "ols" if self.penalty is None else self.penalty.kind
        return "logistic" if self.family.is_binary_logistic and not self.covariance.is_serial else "fit_glm"

    @property
    def uses_firth(self) -> bool:
        return isinstance(self.estimator, MaximumLikelihood) and bool(self.estimator.firth)

    @property
    def is_unpenalised_regression(self) -> bool:
        """Whether the coefficients maximise the family's likelihood for independent rows, as in `ols`."""
        is_regression = isinstance(self.estimator, MaximumLikelihood | GrowthLaw | TermSelection | CurveSelection)
        return is_regression and self.penalty is None and not self.formula.has_smooths

    @property
    def is_robust(self) -> bool:
        """Whether the loss bounds the influence of a response, so that the fit is not a mean."""
        return isinstance(self.estimator, Quantile | Robust)

    @property
    def allows_formula_parts(self) -> bool:
        """Whether the estimator can absorb fixed effects and use instruments."""
        return self.estimator == MaximumLikelihood() and self.is_unpenalised_regression

    def prepare_dataset(self, source: Source) -> Dataset:
        """Learn the recipe from `source`."""
        dataset = prepare_dataset(
            self.formula,
            source,
            intercept=self.intercept,
            weights=self.weights,
            groups=list(self.covariance.clusters or self.groups) or None,
            order=self.order,
            trials=self.trials,
            spread=self.spread,
            extra_columns=self.estimator.columns if isinstance(self.estimator, York) else (),
            categorical_response=self.family.is_categorical,
            allow_smooths=isinstance(self.estimator, MaximumLikelihood) and self.penalty is None,
            allow_formula_parts=self.allows_formula_parts,
            allow_random_effects=isinstance(self.estimator, Mixed),
        )
        for name in self.optional_columns:
            source.require_column(name)
            if name in dataset.recipe.numeric_columns:
                raise LeastwiseError(t"{Option('optional_columns')} takes factors, but {name!r} is used as a number.")
        if dataset.recipe.offsets and not isinstance(self.estimator, _OFFSET_ESTIMATORS):
            raise build_offset_error(dataset.recipe)
        return prepare_response(dataset, self.family, self.event)
