"""The public result classes. Each adds to `Fit` only the methods that suit its kind of model."""

from typing import Any

import numpy as np

from leastwise.api.base_fit import Fit
from leastwise.data.tables import Table
from leastwise.design.scans import run_scan
from leastwise.errors import LeastwiseError
from leastwise.io.atomic_write import PathLike
from leastwise.models.core import estimators
from leastwise.models.core.classes import decode_classes, require_threshold
from leastwise.models.core.fit import FittedModel, ModelPart
from leastwise.models.core.training_scores import choose_classes, score_classes
from leastwise.notices import Notice
lazy from leastwise.api.paths import Path
lazy from leastwise.effects.ratios import exponentiate_terms
lazy from leastwise.models.components.result import ComponentsPart
lazy from leastwise.models.linear.least_squares import GradientDescentPart
lazy from leastwise.models.linear.selected import CurvePart, SelectionPart
lazy from leastwise.models.mixed.tables import compute_random_effects, compute_variance_components, list_correlations
lazy from leastwise.models.penalised.driver import find_dropped_terms
lazy from leastwise.models.penalised.fit import PenaltyPart
lazy from leastwise.models.penalised.tuning import ValidationCurve
lazy from leastwise.models.prediction import predict_intervals, predict_mean, predict_probabilities
lazy from leastwise.models.term_tests import compute_anova, compute_term_table
lazy from leastwise.presentation.notices import format_notice
lazy from leastwise.presentation.summary import build_summary_page
lazy from leastwise.serialization.files import load_model


class LeastSquaresFit(Fit):
    """The result of `ols`, `exponential` and `allometric`."""

    @property
    def loss_history(self) -> np.ndarray | None:
        """After gradient descent: the mean squared error, from the start to the end."""
        return self.part.loss_history if isinstance(self.part, GradientDescentPart) else None


class ClassFit(Fit):
    """A fit whose coefficients give log-odds against the first class."""

    def probabilities(self, new: Any) -> np.ndarray:
        """Rows by `classes`, also when there are two. Of two, `predict` gives the event's alone."""
        return predict_probabilities(self, new)

    def classify(self, new: Any, threshold: float | None = None) -> np.ndarray:
        """The most probable class for each row of `new`; or the event wherever its probability exceeds `threshold`.

        Labels are of the kind that the response held. A row with no prediction gets None, or NaN among numbers.
        """
        require_threshold(self.classes, threshold)
        class_probabilities = self.probabilities(new)
        return decode_classes(
            self.recipe, choose_classes(class_probabilities, threshold), np.isnan(class_probabilities[:, 0])
        )

    def intervals(self, new: Any, kind: str = "confidence", level: float = 0.95, *, weights: Any = None) -> Table:
        """A table of `estimate, low, high, extrapolated`: where the probability lies for each row of `new`.

        With three or more classes it has a row for each `row` and `class`.
        """
        return super().intervals(new, kind, level, weights=weights)

    def odds_ratios(self, level: float = 0.95) -> Table:
        """A table of `term, odds_ratio, conf_low, conf_high, p_value`. The intercept's row is the baseline odds.

        If a number overflows to inf or underflows to 0, as for a feature in tiny units, a `note` column says so.
        """
        columns, is_out_of_range = exponentiate_terms(compute_term_table(self, level))
        table = {"term": columns["term"], "odds_ratio": columns["estimate"]}
        table |= {name: columns[name] for name in ("conf_low", "conf_high", "p_value")}
        if is_out_of_range.any():
            table["note"] = np.where(is_out_of_range, format_notice(Notice("ratio_out_of_range")), "").tolist()
        return self.build_table(table)

    def confusion(self, threshold: float | None = None) -> Table:
        """The training rows' summed weights, with a row for each `actual` class and a column for each predicted."""
        require_threshold(self.classes, threshold)
        if threshold is None:
            counts = self.training_scores.confusion
        else:
            dataset = self.require_dataset("A threshold")
            counts = run_scan(dataset, score_classes(dataset, self.linear_predictor, threshold)).confusion
        counts = counts if self.recipe.weights else counts.astype(np.int64)
        columns = {f"predicted_{name}": column for name, column in zip(self.classes, counts.T, strict=True)}
        return self.build_table({"actual": list(self.classes), **columns})


class LikelihoodTests:
    """The tests of a GLM without a penalty."""

    def anova(self: Any, test: str | None = None, *, type: int = 2) -> Table:
        """A type 2 or 3 test of each formula term: chi-squared, or F if the dispersion scales the errors.

        Args:
            test: `"lr"` refits without each term for likelihood-ratio tests (penalised ones after Firth's correction).
                `"wald"` needs no data. By default it is `"lr"`, but `"wald"` with robust errors.
        """
        can_refit = self.covariance_spec.is_classical and self.part.__class__ is ModelPart
        return self.build_table(compute_anova(self, test or ("lr" if can_refit else "wald"), type))


class LogisticFit(LikelihoodTests, ClassFit):
    """The result of `logistic` without a penalty. A term is tested for all classes together."""


class GlmFit(LikelihoodTests, Fit):
    """The result of `fit_glm` for a numeric response, without a penalty."""


class MixedFit(Fit):
    """The result of `mixed`. `coef` and `terms()` are the population's coefficients."""

    def variance_components(self) -> Table:
        """A table of `group, term, sd, variance, correlation`, with a Gaussian "Residual" last.

        `correlation` is with the first effect of the same term, usually its intercept; `correlations()` has all pairs.
        """
        return self.build_table(compute_variance_components(self))

    def correlations(self) -> Table:
        """A table of `group, term, other, correlation` for each pair of effects that may be correlated."""
        pairs = list_correlations(self)
        names = {name: np.array([pair[k] for pair in pairs], str) for k, name in enumerate(("group", "term", "other"))}
        return self.build_table({**names, "correlation": np.array([pair[3] for pair in pairs])})

    def random_effects(self, level: float = 0.95) -> Table:
        """A table of `group, level, term, estimate, std_error, conf_low, conf_high`.

        Each estimate is a group's predicted deviation from the population's coefficient. Its error takes the fixed
        effects and the variances as known.
        """
        return self.build_table(compute_random_effects(self, level))

    def predict(self, new: Any, *, weights: Any = None, population: bool = False) -> np.ndarray:
        """The mean response for each row of `new`, with its group's effect; an unseen group gets the population's.

        With `population`, every row does, and `new` needs no grouping columns.
        """
        return predict_mean(self, new, weights, population)

    def intervals(
        self, new: Any, kind: str = "prediction", level: float = 0.95, *, weights: Any = None, population: bool = False
    ) -> Table:
        """A table of `estimate, low, high, extrapolated`: where a new value, or with "confidence" the mean, will lie.

        For an unseen group, a prediction interval includes the variance between groups, and a confidence interval
        is for the population's mean.
        """
        return self.build_table(predict_intervals(self, new, kind, level, weights, population))


class MixedClassFit(MixedFit, ClassFit):
    """The result of `mixed` for two classes. Its odds ratios compare rows within a group."""

    def intervals(
        self, new: Any, kind: str = "confidence", level: float = 0.95, *, weights: Any = None, population: bool = False
    ) -> Table:
        """A table of `estimate, low, high, extrapolated`: where the probability lies for each row of `new`."""
        return super().intervals(new, kind, level, weights=weights, population=population)


class SelectedFit(LeastSquaresFit):
    """The result of `select`. It predicts from the chosen columns alone."""

    @property
    def chosen(self) -> tuple[str, ...]:
        """The terms in the model."""
        return tuple(term.label for term in self.recipe.design.terms)

    @property
    def rejected(self) -> tuple[str, ...]:
        """The terms that were candidates and were not selected."""
        return self.require_part(SelectionPart).list_rejected_terms(self)


class CurveFit(LeastSquaresFit):
    """The result of `curve`."""

    @property
    def degree(self) -> int:
        """Of the polynomial; for a spline, its degrees of freedom."""
        return int(self.statistics["degree"])

    def degrees(self) -> Table:
        """A table of `degree, training_rmse, held_out_rmse` for each degree tried."""
        part = self.require_part(CurvePart)
        errors = {"training_rmse": part.training_rmse, "held_out_rmse": part.held_out_rmse}
        return self.build_table({"degree": list(part.degrees), **errors})


class PenalisedMixin:
    """The members of a fit under a penalty, in any family."""

    @property
    def alpha(self: Any) -> float:
        """The strength of the penalty, as given or chosen."""
        return self.statistics["alpha"]

    @property
    def dropped(self: Any) -> tuple[str, ...]:
        """The formula terms whose coefficients are all zero."""
        return find_dropped_terms(self.recipe.design, self.estimate.design_coef)

    @property
    def curve(self: Any) -> ValidationCurve | None:
        """The held-out error at each alpha, if alpha was chosen."""
        return self.require_part(PenaltyPart).curve

    @property
    def path(self: Any) -> Path | None:
        """The coefficients at each alpha, if alpha was chosen."""
        path = self.require_part(PenaltyPart).path
        return path and Path(**vars(path), frame_library=self.frame_library)


class PenalisedFit(PenalisedMixin, Fit):
    """The result of `ridge`, `lasso` and `elastic_net`."""


class PenalisedLogisticFit(PenalisedMixin, ClassFit):
    """The result of `logistic` with a penalty. Its `curve` is of the log loss."""


class OnComponents:
    """The members of a fit that works through a few combinations of its columns."""

    def components(self: Any) -> Table:
        """A table of each `component` and the share of variance that it accounts for."""
        axes = self.require_part(ComponentsPart).axes
        return self.build_table({"component": np.arange(len(axes.rotation)) + 1, **axes.variance_ratios})

    def loadings(self: Any) -> Table:
        """A table of each `term`'s correlation with `component_1`, `component_2`, ..."""
        axes = self.require_part(ComponentsPart).axes
        return self.build_table({"term": list(axes.names), **_name_components(axes.loadings)})

    def scores(self: Any, new: Any) -> Table:
        """A table of `component_1`, `component_2`, ... for each row of `new`."""
        return self.build_table(_name_components(self.require_part(ComponentsPart).compute_scores(self, new).T))

    def cross_validation(self: Any) -> Table:
        """A table of the held-out error, and its `std_error`, for each number of `components`."""
        if (result := self.require_part(ComponentsPart).validation) is None:
            raise LeastwiseError("There was no number of components to choose, so this fit was not cross-validated.")
        counts = np.arange(len(result.error)) + 1
        return self.build_table({"components": counts, result.metric: result.error, "std_error": result.std_error})


def _name_components(rows: np.ndarray) -> dict[str, np.ndarray]:
    return {f"component_{index + 1}": row for index, row in enumerate(rows)}


class ComponentFit(OnComponents, Fit):
    """The result of `pcr` or `pls`."""


class DiscriminantFit(OnComponents, ClassFit):
    """The result of `lda`."""


def wrap_model(model: FittedModel) -> Any:
    """Return the model as the public class that its function returns."""
    numeric, categorical = Fit, ClassFit
    match model.spec.estimator:
        case estimators.MaximumLikelihood() if model.spec.penalty is not None:
            numeric, categorical = PenalisedFit, PenalisedLogisticFit
        case estimators.MaximumLikelihood() if not model.family.has_additive_errors:
            numeric, categorical = GlmFit, LogisticFit
        case estimators.MaximumLikelihood() | estimators.Autoregressive() | estimators.GrowthLaw():
            numeric, categorical = LeastSquaresFit, LogisticFit
        case estimators.ComponentModel():
            numeric, categorical = ComponentFit, DiscriminantFit
        case estimators.Mixed():
            numeric, categorical = MixedFit, MixedClassFit
        case estimators.TermSelection():
            numeric = SelectedFit
        case estimators.CurveSelection():
            numeric = CurveFit
    return (categorical if model.classes else numeric).from_model(model)


def load(path: PathLike) -> Fit:
    """Open a model saved by `fit.save`. It predicts, gives intervals and explains itself; the rest needs the data."""
    return wrap_model(load_model(path, verify=build_summary_page))
