"""`explain`, and the view of a fit's effects that it returns."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import isnan
from typing import Any

from leastwise.data.progress import show_progress
from leastwise.data.tables import Table
from leastwise.effects.average_effects import estimate_average_effects
from leastwise.effects.contrasts import Effect
from leastwise.effects.fit_effects import Curve, FitEffects
from leastwise.effects.reliability import assess_fidelity, assess_stability
from leastwise.formatting import format_count, format_number, format_percent
from leastwise.models.core.fit import FittedModel, require_fit
from leastwise.models.core.robust_view import prefer_robust_errors
from leastwise.presentation.diagnostics.checks import Checks, check
from leastwise.presentation.explanations.reliability import Reliability
from leastwise.presentation.explanations.scales import build_scale_labels
from leastwise.presentation.explanations.sentences import describe_effect, format_average_effect
from leastwise.presentation.explanations.time import generate_time_sentences, list_time_terms
from leastwise.presentation.labels import format_formula
from leastwise.presentation.page import Bullets, Element, Grid, Heading, Page, Paragraph, Renderable

MAX_FEATURES = 30
MAX_SENTENCES = 12  # for one feature


@dataclass(frozen=True, kw_only=True)
class Sentence(Effect):
    """An effect with its wording."""

    text: str


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Renderable):
    """The effects of a fit in sentences, and how reliable they are. Each part is computed on first use."""

    fit: FittedModel
    effects: FitEffects  # with robust errors, where those differ materially from the fit's own
    given_checks: Checks | None = None

    def about(self, feature: str) -> tuple[Sentence, ...]:
        """The sentences on one feature."""
        return self._build_sentences(self.effects.compute_effects(feature))

    @cached_property
    def sentences(self) -> tuple[Sentence, ...]:
        """The sentences on every feature, the most important first."""
        return tuple(*self.about(feature) for feature in self.effects.feature_names)

    @cached_property
    def averages(self) -> tuple[Sentence, ...]:
        """The average effects in the response's units, for features in an interaction, a curve or a nonlinear link.

        Each feature costs a pass or two over the rows, so a saved or pickled fit has none.
        """
        return tuple(*self._build_averages(name, self.about(name)) for name in self.effects.feature_names)

    @cached_property
    def anchors(self) -> tuple[Sentence, ...]:
        """The sentences on the prediction at the means and on the intercept."""
        return self._build_sentences(self.effects.compute_reference_predictions())

    def curve(
        self, feature: str, *, at: Mapping[str, Any] | None = None, points: int = 101, event: Any = None
    ) -> Curve:
        """The prediction across one feature's range. The others are typical, or take the values in `at`.

        With three or more classes, `event` names the one whose log-odds are given; by default the second.
        """
        features = self.effects.features
        setting = {name: features[name].parse_value(value) for name, value in (at or {}).items()}
        return self.effects.compute_curve(feature, setting, points, event)

    @cached_property
    def checks(self) -> Checks | None:
        """The checks that were given, or else those of the fit if its rows are in memory."""
        if self.given_checks is None and self.fit.dataset is not None and self.fit.dataset.is_in_memory:
            return check(self.fit)
        return self.given_checks

    @cached_property
    def fidelity(self) -> Reliability:
        """Whether the model describes the data well enough for its sentences to be true of the data too."""
        return Reliability.from_assessment(assess_fidelity(self.effects.fit, self.checks))

    @cached_property
    def stability(self) -> Reliability:
        """Which terms could change sign or size in another sample."""
        violated = {name: result for name, result in (self.checks or {}).items() if result.verdict == "violated"}
        collinear_features = violated["collinearity"].features if "collinearity" in violated else ()
        changes = violated["influence"].changes if "influence" in violated else ()
        influenced_terms = [change.term for change in changes if abs(change.shift) >= 1]
        return Reliability.from_assessment(
            assess_stability(
                self.effects.fit, self.effects.term_tests, self.effects.level, collinear_features, influenced_terms
            )
        )

    def importance(self) -> Table:
        """A table of `term, importance`, largest first; a lasso or elastic net adds `selected`."""
        fields = ["term", "importance", *["selected"] * self._has_selection]
        return self.fit.build_table({name: [getattr(term, name) for term in self.effects.ranking] for name in fields})

    def table(self) -> Table:
        """The sentences as a table of `feature, estimate, conf_low, conf_high, sentence`, on the linear scale."""
        rows = (*self.sentences, *self.anchors)
        fields = {"feature": "feature", "estimate": "estimate", "conf_low": "low", "conf_high": "high"}
        columns = {name: [getattr(row, field) for row in rows] for name, field in fields.items()}
        return self.fit.build_table({**columns, "sentence": [row.text for row in rows]})

    def build_page(self) -> Page:
        return Page(
            [
                Heading(f"What the model says: {format_formula(self.fit)}"),
                Paragraph(format_preamble(self.effects)),
                Bullets([*self._generate_feature_lines(), *(sentence.text for sentence in self.anchors)]),
                *self._build_importance_table(),
                Heading("How far to trust it"),
                Bullets([self.fidelity.text, self.stability.text]),
            ]
        )

    @property
    def _has_selection(self) -> bool:
        return any(not isnan(term.selected) for term in self.effects.ranking)

    def _build_sentences(self, effects: Iterable[Effect]) -> tuple[Sentence, ...]:
        return tuple(Sentence(**vars(effect), text=describe_effect(effect, self.effects).text) for effect in effects)

    def _build_averages(self, name: str, conditional: tuple[Sentence, ...]) -> list[Sentence]:
        averages = estimate_average_effects(self.effects, name, conditional)
        return [Sentence(**vars(effect), text=format_average_effect(effect, self.effects)) for effect in averages]

    def _generate_feature_lines(self) -> Iterator[str]:
        yield from generate_time_sentences(self.effects)
        times = {name for term, _ in list_time_terms(self.effects) for name in term.variables[0].columns}
        names = [name for name in self.effects.feature_names if name not in times]
        for name in names[:MAX_FEATURES]:
            sentences = self.about(name)
            yield from (sentence.text for sentence in self._build_averages(name, sentences)[:MAX_SENTENCES])
            yield from (sentence.text for sentence in sentences[:MAX_SENTENCES])
            if len(sentences) > MAX_SENTENCES:
                yield f"… and more on {name}; table() has them."
        if len(names) > MAX_FEATURES:
            yield f"… and {format_count(len(names) - MAX_FEATURES, 'less important feature')}; table() has them all."

    def _build_importance_table(self) -> list[Element]:
        if len(self.effects.ranking) < 2:
            return []
        label = "Standardised coefficient" if self.fit.estimate.covariance is None else "Importance (|t|)"
        column_count = 2 + self._has_selection
        rows = [
            [term.term, format_number(term.importance, 3), format_percent(term.selected)][:column_count]
            for term in self.effects.ranking[:MAX_FEATURES]
        ]
        return [Grid(["Term", label, "Selected"][:column_count], rows)]


def format_preamble(effects: FitEffects) -> str:
    """Return the paragraph on how to read the sentences."""
    fit = effects.fit
    text = "Each sentence compares cases that are alike in the other features. " * (len(effects.feature_names) > 1)
    text += "The coefficients are those of the population, within any one group. " * bool(fit.recipe.random_effects)
    text += "The sentences describe association, which need not be cause."
    if fit.response_transform.rate and not fit.spec.is_robust:
        label = build_scale_labels(effects.equations[0].scale).inverted
        text += f" The {label} is a geometric mean; predict() gives the mean, which is larger."
    if fit.estimate.covariance is None:
        text += " This model has no valid standard errors, so there are no intervals."
    elif effects.adjust and any(len(effects.features[name].discrete_values) > 2 for name in effects.feature_names):
        text += " The intervals that compare one feature's levels are widened, so that they hold together."
    if fit.part.get_weak_columns():
        text += " The instruments are weak, so what depends on them has an Anderson-Rubin interval or none."
    if any(notice.code == "robust_errors_differ" for notice in fit.notices):
        text += " The intervals use robust (HC2) errors, since the classical ones differ materially."
    return text


@show_progress("Explaining")
def explain(
    fit: FittedModel, *, level: float = 0.95, adjust: str | None = "sidak", checks: Checks | None = None
) -> Explanation:
    """Say what a fit's coefficients mean, in the user's columns and units.

    Print the result for its sentences, or read `sentences`, `importance()`, `curve(feature)`, `fidelity` and
    `stability`. All but `fidelity` and `averages` also work on a saved or pickled fit.

    Args:
        fit: Any fit.
        level: The confidence level of the intervals.
        adjust: `"sidak"` widens the intervals that compare a factor's levels with its reference level, so that they
            hold together at `level`. With `None` each holds alone, as in `fit.terms()`.
        checks: The result of `lw.check`, if it has been run already or needs `groups` or `order`.
    """
    require_fit(fit, "explain")
    return Explanation(fit, FitEffects(prefer_robust_errors(fit), level, adjust, ranked_fit=fit), checks)
