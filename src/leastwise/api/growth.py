"""`exponential`, `allometric` and `growth`."""

from dataclasses import replace
from typing import Any

from leastwise.api.arguments import build_fit, build_spec, require_hac
from leastwise.api.fits import LeastSquaresFit, wrap_model
from leastwise.data.progress import show_progress
from leastwise.data.tables import Table
from leastwise.model_selection.growth import GrowthRanking, rank_growth_laws
from leastwise.models.core.estimators import GrowthLaw
from leastwise.models.core.fit import FittedModel
from leastwise.presentation.notices import format_notices
from leastwise.presentation.page import Page, Renderable
from leastwise.presentation.summary import build_growth_page


class Growth(Renderable, GrowthRanking):
    """The laws that are defined on the data, best first."""

    @property
    def fit(self) -> FittedModel:
        """The fit of the best law, with the verdict among its notes."""
        fit = self.fits[self.best]
        return replace(fit, notices=(*fit.notices, self.verdict, *self.notices))

    @property
    def notes(self) -> tuple[str, ...]:
        return format_notices(self.notices)

    def table(self) -> Table:
        """A table of `model, aic, delta_aic, weight`, best first. The Akaike weights add up to one."""
        return self.fits[self.best].build_table(self.compute_columns())

    def build_page(self) -> Page:
        return build_growth_page(self)


def exponential(
    formula: Any,
    data: Any,
    *,
    weights: Any = None,
    weight_type: str | None = None,
    se: str | None = None,
    lags: int | None = None,
    order: Any = None,
    cluster: Any = None,
    spread: str | None = None,
) -> LeastSquaresFit:
    """Fit y = a exp(r t), by least squares of log y on t. It takes the options of `ols`.

    Write the formula without the logarithm, as in `"cases ~ day"`. The time t is the first date among the features,
    counted in days, or else the first number; other terms multiply y. `stats` gains `growth_rate` (r),
    `doubling_time` and `half_life`, of which one is NaN. Predictions are the mean of y, not its median.
    """
    require_hac(se, order)
    return build_fit(estimator=GrowthLaw("exponential"), **locals())


def allometric(
    formula: Any,
    data: Any,
    *,
    weights: Any = None,
    weight_type: str | None = None,
    se: str | None = None,
    lags: int | None = None,
    order: Any = None,
    cluster: Any = None,
    spread: str | None = None,
) -> LeastSquaresFit:
    """Fit the power law y = a x^b, by least squares of log y on log x. It takes the options of `ols`.

    Write the formula without the logarithms, as in `"brain ~ body"`. Every numeric column is logged; factors,
    booleans, dates and terms such as `center(z)` are not. `stats` gains `exponent`, the b of the first feature.
    Predictions are the mean of y, not its median.
    """
    require_hac(se, order)
    return build_fit(estimator=GrowthLaw("allometric"), **locals())


@show_progress("Comparing growth laws")
def growth(
    formula: Any,
    data: Any,
    *,
    weights: Any = None,
    weight_type: str | None = None,
    se: str | None = None,
    lags: int | None = None,
    order: Any = None,
    cluster: Any = None,
    spread: str | None = None,
) -> Growth:
    """Rank the linear, exponential and allometric laws by AIC on y's own scale. It takes the options of `ols`.

    A law that is undefined, as when y has a zero, is skipped with a note. The result has `.best` (a name),
    `.table()`, `.fit` (the best law's) and `.fits` (all of them, by name).
    """
    require_hac(se, order)
    ranking = rank_growth_laws(*build_spec(**locals()))
    return Growth({law: wrap_model(fit) for law, fit in ranking.fits.items()}, ranking.aic, ranking.notices)
