"""`compare`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from leastwise.api.arguments import build_spec
from leastwise.data.tables import Table, make_table
from leastwise.families.categorical import Binomial
from leastwise.families.registry import build_family
from leastwise.model_selection.compare import compare_models, has_categorical_response
from leastwise.model_selection.ranking import ModelRanking
from leastwise.presentation.comparison import build_comparison_page, format_comparison_verdict
from leastwise.presentation.notices import format_notices
from leastwise.presentation.page import Page, Renderable


class Comparison(Renderable, ModelRanking):
    """Models ranked by their error on held-out rows."""

    @property
    def verdict(self) -> str:
        """The conclusion from the table, in a sentence or two."""
        return format_comparison_verdict(self)

    @property
    def notes(self) -> tuple[str, ...]:
        return format_notices(self.notices)

    def table(self) -> Table:
        """A table of `model, rmse, rmse_se, mae, r2, standing`, best first; `standing` is best, tie or worse.

        For classes the scores are `brier, brier_se, log_loss, accuracy`.
        """
        return make_table(self.compute_columns(), self.frame_library)

    def build_page(self) -> Page:
        return build_comparison_page(self)


def compare(
    formula: Any,
    data: Any,
    models: str | Sequence[str] | None = None,
    *,
    family: str = "gaussian",
    link: str | None = None,
    power: float | None = None,
    weights: Any = None,
    cv: Any = None,
    groups: Any = None,
    order: Any = None,
    seed: int = 0,
) -> Comparison:
    """Score linear and nonlinear models on rows they were not fitted to, all on the same folds.

    Scaling and tuning happen inside each fold. After `log(y)` or `sqrt(y)` errors are on y's own scale. A response
    of text, or one written `C(y)`, compares classifiers, with logistic regression in place of `ols`. The result
    prints a verdict, and has `.table()`, `.best` and `.line_is_enough`.

    Args:
        formula: A formula such as `"y ~ x + g"`; or X.
        data: A table, a dict of columns or a file's path; or y.
        models: Any of `ols, ridge, lasso, elastic_net, polynomial` and, with scikit-learn, `knn, tree, forest,
            svr, mlp`. By default all that are installed. `median` and `robust` are scored only if named.
        family: The family of the linear models, as in `fit_glm`, with `glm` in place of `ols`. An `offset()` leaves
            out the nonlinear models.
        link: As in `fit_glm`.
        power: As in `fit_glm`.
        weights: Row weights, for fitting and for scoring.
        cv: The number of folds, by default 5; or a list of (train, test) pairs of row numbers.
        groups: Labels of rows that must be held out together.
        order: The time of each row; without `groups`, folds then predict forward.
        seed: The random seed of the folds, the samples and the random models.
    """
    options = {"weights": weights, "cv": cv, "groups": groups, "order": order, "seed": seed}
    spec, source = build_spec(
        formula, data, family=build_family(family, link, power), allow_proportions=True, **options
    )
    if spec.family.has_additive_errors and has_categorical_response(spec.formula, source):
        spec = replace(spec, family=Binomial())
    names = None if models is None else [models] if isinstance(models, str) else list(models)
    return Comparison(**vars(compare_models(spec, source, names)))
