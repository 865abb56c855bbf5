"""The map from a linear predictor to the scale of the response, given by the link and the response transform."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from leastwise.design.variables import NumericVariable, Variable
from leastwise.families.links import LOG, LOGIT, PERCENT_LOGIT, Link
from leastwise.models.core.estimators import Quantile
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.response_transform import ResponseTransform


@dataclass(frozen=True)
class ResponseScale:
    response: Variable
    link: Link
    transform: ResponseTransform
    event: str = ""  # the class that the linear predictor models; empty for a numeric response
    reference_class: str = ""  # with several linear predictors, the class that `event` is compared with
    offsets: tuple[NumericVariable, ...] = ()  # which are 0 in a prediction from design rows
    trials: str | None = None
    quantile: float | None = None  # of the response, if the linear predictor models one

    @classmethod
    def from_fit(cls, fit: FittedModel, predictor_index: int = 0) -> Self:
        assert fit.recipe.response is not None
        event = fit.classes[predictor_index + 1] if fit.classes else ""
        reference_class = fit.classes[0] if fit.family.predictor_count > 1 else ""
        return cls(
            fit.recipe.response,
            fit.family.link,
            fit.response_transform,
            event,
            reference_class,
            fit.recipe.offsets,
            fit.recipe.trials,
            fit.spec.estimator.quantile if isinstance(fit.spec.estimator, Quantile) else None,
        )

    @property
    def is_identity(self) -> bool:
        return self.link.name == "identity" and self.transform.is_identity

    @property
    def is_odds(self) -> bool:
        """Whether the linear predictor is a log-odds."""
        return self.link in (LOGIT, PERCENT_LOGIT)

    @property
    def is_probability(self) -> bool:
        """Whether `invert` returns the probability of `event`."""
        return bool(self.event) and not self.reference_class

    @property
    def log_rate(self) -> float:
        """The log of the factor by which one unit of eta multiplies y, its mean or its odds; 0 if there is none."""
        return 1.0 if self.link == LOG or self.is_odds else self.transform.rate

    def invert(self, eta: np.ndarray) -> np.ndarray:
        """Return the mean (the geometric mean after log(y)), or the odds against `reference_class`."""
        with np.errstate(over="ignore"):
            return np.exp(eta) if self.reference_class else self.transform.invert(self.link.invert(eta))
