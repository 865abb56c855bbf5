"""The ranking of the linear, exponential and allometric growth laws by AIC."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import inf, isnan
from typing import Any

import numpy as np

from leastwise.data.source import Source
from leastwise.errors import LeastwiseError, ModelFunction
from leastwise.models.core.estimators import GrowthLaw
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.response_transform import get_predicted_name, get_response_transform
from leastwise.models.core.spec import ModelSpec
from leastwise.models.linear.growth import fit_growth_law, transform_to_log_scale
from leastwise.models.linear.least_squares import fit_least_squares
from leastwise.notices import Notice

_AIC_TIE = 2  # laws whose AICs differ by less are not distinguished


@dataclass(frozen=True, eq=False, repr=False)
class GrowthRanking:
    """The laws that are defined on the data, best first."""

    fits: Mapping[str, FittedModel]  # each law's fit, by its name
    aic: Mapping[str, float]  # on y's own scale; minus infinity for a perfect fit
    notices: tuple[Notice, ...]  # the laws that were skipped

    @property
    def best(self) -> str:
        """The name of the law with the lowest AIC."""
        return next(iter(self.fits))

    @property
    def verdict(self) -> Notice:
        laws, deltas = list(self.aic), self.compute_columns()["delta_aic"]
        if len(laws) == 1:
            return Notice("only_growth_law", {"best": self.best})
        delta = deltas[1]
        code = "growth_laws_tie" if delta < _AIC_TIE else "growth_law_exact" if delta == inf else "growth_law_best"
        return Notice(code, {"best": self.best, "second": laws[1], "gap": delta})

    def compute_columns(self) -> dict[str, Any]:
        lowest = self.aic[self.best]
        deltas = [0.0 if aic == lowest else aic - lowest for aic in self.aic.values()]
        likelihoods = np.exp(-np.array(deltas) / 2)
        weights = likelihoods / likelihoods.sum()
        return {"model": list(self.aic), "aic": list(self.aic.values()), "delta_aic": deltas, "weight": weights}


def rank_growth_laws(spec: ModelSpec, source: Source) -> GrowthRanking:
    dataset = spec.prepare_dataset(source)
    response = dataset.recipe.response
    assert response is not None
    if not get_response_transform(response).is_identity:
        raise LeastwiseError(
            t"{ModelFunction('growth')} takes the logs itself. "
            t"Write {get_predicted_name(response)}, not {response.label}."
        )
    fits, notices = {"linear": fit_least_squares(spec, dataset)}, []
    for law in ("exponential", "allometric"):
        try:
            logged = transform_to_log_scale(law, dataset)
        except LeastwiseError as error:
            notices.append(Notice("growth_law_skipped", {"law": law, "error": str(error)}))
        else:
            fits[law] = fit_growth_law(replace(spec, estimator=GrowthLaw(law)), law, logged)
    # The density of y is that of log y divided by y, so likelihoods of log y are too high by the sum of the logs.
    log_sum = dataset.reduce(lambda rows: float(np.log(rows.y).sum())) if len(fits) > 1 else 0.0
    aic = {law: fit.statistics["aic"] + 2 * log_sum * (law != "linear") for law, fit in fits.items()}
    aic = {law: -inf if isnan(value) else value for law, value in aic.items()}
    ranked = sorted(aic, key=aic.__getitem__)
    return GrowthRanking({law: fits[law] for law in ranked}, {law: aic[law] for law in ranked}, tuple(notices))
