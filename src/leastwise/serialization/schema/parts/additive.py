"""The schema of the tests of a fit's smooths."""

from collections.abc import Iterable

import numpy as np

from leastwise.models.additive.result import AdditivePart, SmoothSummary
from leastwise.models.core.fit import FittedModel
from leastwise.serialization.codec import define_schema
from leastwise.serialization.schema.parts.registry import define_part

define_schema("smooth_summary", SmoothSummary, "term_index edf df statistic p_value df_resid")


@define_part("smooths", AdditivePart, "smooths")
def _validate_smooths_part(fit: FittedModel, part: AdditivePart) -> Iterable[bool]:
    indices = [index for index, term in enumerate(fit.recipe.design.terms) if term.is_smooth]
    yield [smooth.term_index for smooth in part.smooths] == indices
    yield 0 <= fit.statistics["edf"] < np.inf
