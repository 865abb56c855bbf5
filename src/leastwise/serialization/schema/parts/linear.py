"""The schemas of the variants of least squares: AR(1) errors, gradient descent, and selected terms or curves."""

from collections.abc import Iterable

from leastwise.models.core.fit import FittedModel
from leastwise.models.linear.autoregressive import AutoregressivePart
from leastwise.models.linear.least_squares import GradientDescentPart
from leastwise.models.linear.selected import CurvePart, SelectionPart, SelectionRule
from leastwise.resampling.spec import FoldScheme
from leastwise.serialization.codec import define_schema
from leastwise.serialization.schema.parts.registry import define_part
from leastwise.serialization.schema.predicates import has_shape

define_part("autoregressive", AutoregressivePart)
define_part("gradient_descent", GradientDescentPart, "loss_history")
define_schema("selection_rule", SelectionRule, "candidates forced method criterion max_terms")


@define_part("selection", SelectionPart, "fold_scheme rule validated_variance")
def _validate_selection_part(fit: FittedModel, part: SelectionPart) -> Iterable[bool]:
    yield fit.bread is not None


@define_part(
    "curve", CurvePart, "fold_scheme feature degrees training_rmse held_out_rmse", types={"fold_scheme": FoldScheme}
)
def _validate_curve_part(fit: FittedModel, part: CurvePart) -> Iterable[bool]:
    yield fit.bread is not None
    yield all(has_shape(rmse, len(part.degrees)) for rmse in (part.training_rmse, part.held_out_rmse))
