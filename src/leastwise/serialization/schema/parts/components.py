"""The schemas of the axes of a component model, and of their cross-validation."""

from collections.abc import Iterable

from leastwise.models.components.regression import ComponentRegressionPart
from leastwise.models.components.result import ComponentAxes, ComponentsPart, ComponentValidation
from leastwise.models.core.fit import FittedModel
from leastwise.serialization.codec import define_schema
from leastwise.serialization.schema.parts.registry import define_part
from leastwise.serialization.schema.predicates import has_shape

define_schema("component_axes", ComponentAxes, "basis rotation names loadings variance_ratios")


@define_schema("component_validation", ComponentValidation, "scheme metric error std_error")
def _validate_component_validation(result: ComponentValidation) -> Iterable[bool]:
    count = len(result.error)
    yield count > 0 and has_shape(result.error, count) and has_shape(result.std_error, count)


@define_part("discriminant", ComponentsPart, "axes validation")
@define_part("component_regression", ComponentRegressionPart, "axes validation")
def _validate_components_part(fit: FittedModel, part: ComponentsPart) -> Iterable[bool]:
    axes, count = part.axes, len(part.axes.rotation)
    yield len(axes.basis.shift) == fit.recipe.design.width and has_shape(axes.rotation, count, axes.basis.rank)
    yield has_shape(axes.loadings, count, len(axes.names))
    yield all(has_shape(ratios, count) for ratios in axes.variance_ratios.values())
    yield fit.family.is_categorical or (fit.stability is not None and fit.held_out_error is not None)
