"""`select`, `curve` and `test`."""

from collections.abc import Sequence
from typing import Any

from leastwise.api.arguments import build_spec
from leastwise.api.base_fit import Fit
from leastwise.api.fits import CurveFit, SelectedFit
from leastwise.data.progress import show_progress
from leastwise.model_selection.curves import select_curve
from leastwise.model_selection.selection import select_terms
from leastwise.models.core.estimators import CurveSelection, TermSelection
from leastwise.models.core.fit import require_fit
from leastwise.models.nested import NestedTestResult, test_nested_models
from leastwise.presentation.page import Page, Paragraph, Renderable
from leastwise.presentation.summary import describe_nested_test


class NestedTest(Renderable, NestedTestResult):
    """Whether the larger model's extra terms add anything. `df_resid` is infinite for a chi-squared statistic."""

    def build_page(self) -> Page:
        return Page([Paragraph(describe_nested_test(self))])


@show_progress("Selecting terms")
def select(
    formula: Any,
    data: Any,
    *,
    method: str | None = None,
    criterion: str = "bic",
    max_terms: int | None = None,
    keep: str | Sequence[str] = (),
    weights: Any = None,
    cv: Any = None,
    groups: Any = None,
    order: Any = None,
    seed: int = 0,
) -> SelectedFit:
    """Choose among a formula's terms, or the columns of X, and return the least-squares fit of the choice.

    A factor enters or leaves whole, and an interaction keeps its parents. The fit has no standard errors or
    p-values, which selection would invalidate. It lists its terms in `.chosen` and `.rejected`.

    Args:
        formula: A formula with every candidate, such as `"y ~ ."`; or X.
        data: A table, a dict of columns or a file's path; or y.
        method: `"best"` finds the exact optimum among at most 40 terms. `"forward"` adds and `"backward"` drops
            one term at a time. The default is best where it applies, and otherwise forward.
        criterion: `"bic"`, `"aic"`, or `"cv"`, which limits AIC's choice to the number of terms that predicts
            held-out rows best when the search is repeated without them.
        max_terms: The maximum number of terms, besides the intercept.
        keep: Terms that must stay in.
        weights: Precision weights, as a column's name or an array.
        cv: For `criterion="cv"`, the number of folds; 10 by default.
        groups: For `criterion="cv"`, labels of rows that must be held out together.
        order: For `criterion="cv"`, the time of each row; folds then predict forward.
        seed: The random seed of the folds.
    """
    estimator = TermSelection(method, criterion, max_terms, (keep,) if isinstance(keep, str) else tuple(keep))
    options = {"weights": weights, "cv": cv, "groups": groups, "order": order, "seed": seed}
    return SelectedFit.from_model(select_terms(*build_spec(formula, data, estimator=estimator, **options)))


@show_progress("Choosing a curve")
def curve(
    formula: Any,
    data: Any,
    *,
    feature: str | None = None,
    kind: str = "poly",
    degree: int | None = None,
    max_degree: int = 10,
    weights: Any = None,
    cv: Any = None,
    groups: Any = None,
    order: Any = None,
    seed: int = 0,
) -> CurveFit:
    """Choose the degree of one feature's curve by cross-validation, and return the least-squares fit.

    It takes the lowest degree whose held-out error is within one standard error of the least. The fit has
    `.degree`, a table `.degrees()` of all that were tried, and a note on the degree at which overfitting starts.

    Args:
        formula: A formula with the feature as a straight line, such as `"y ~ x + g"`; or X.
        data: A table, a dict of columns or a file's path; or y.
        feature: The variable to expand, also in its interactions; by default the first numeric one.
        kind: `"poly"`, or `"spline"` for a natural cubic spline, whose degree here means its degrees of freedom.
        degree: Fit this degree instead of choosing, with the usual tests, and warn if it overfits.
        max_degree: The highest degree to try, at most 30.
        weights: Precision weights, as a column's name or an array.
        cv: The number of folds; 10 by default.
        groups: Labels of rows that must be held out together.
        order: The time of each row; folds then predict forward.
        seed: The random seed of the folds.
    """
    estimator = CurveSelection(feature, kind, degree, max_degree)
    options = {"weights": weights, "cv": cv, "groups": groups, "order": order, "seed": seed}
    return CurveFit.from_model(select_curve(*build_spec(formula, data, estimator=estimator, **options)))


@show_progress("Comparing fits")
def test(smaller: Fit, larger: Fit) -> NestedTest:
    """Test whether `larger` fits better than `smaller`, which it must contain, on the same rows.

    Least squares gets an F test, with the larger fit's robust errors if it has them. Other models get a
    likelihood-ratio test. Mixed models are compared by maximum likelihood, also if they were fitted by REML, and
    the smaller may be plain least squares. Logistic fits with robust errors get a Wald test.
    """
    require_fit(smaller, "test")
    require_fit(larger, "test")
    return NestedTest(**vars(test_nested_models(smaller, larger)))


test.__test__ = False  # type: ignore[attr-defined]  # so that pytest does not collect it from users' imports
