"""The kinds of fit that a file may hold. The schemas of a part are imported only when a file or a fit needs them."""

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

from leastwise.models.core.fit import FittedModel, ModelPart
from leastwise.serialization.codec import SCHEMAS, Schema, define_schema

type PartValidator = Callable[[FittedModel, Any], Iterable[bool]]

# An estimator's tag, a part's tag, the module that defines the part's schema, and the `type` that a file states for an
# additive, a categorical and any other family. None marks a combination that no fit has.
_REGRESSION_TYPES = ("LeastSquaresFit", "LogisticFit", "GlmFit")
FIT_TYPES = (
    ("maximum_likelihood", "empty", "registry", _REGRESSION_TYPES),
    ("maximum_likelihood", "gradient_descent", "linear", ("LeastSquaresFit", None, None)),
    ("maximum_likelihood", "smooths", "additive", _REGRESSION_TYPES),
    ("maximum_likelihood", "penalised", "penalised", ("PenalisedFit", "PenalisedLogisticFit", "PenalisedGlmFit")),
    ("maximum_likelihood", "within", "absorbed", ("LeastSquaresFit", None, "GlmFit")),
    ("autoregressive", "autoregressive", "linear", ("LeastSquaresFit", None, None)),
    ("mixed", "random_effects", "mixed", ("MixedFit", None, None)),
    ("mixed", "generalised_effects", "mixed", (None, "MixedClassFit", "GeneralisedMixedFit")),
    ("gee", "gee", "gee", ("GaussianGeeFit", "BinomialGeeFit", "GeeFit")),
    ("errors_in_variables", "attenuation", "measurement_error", ("ErrorsInVariablesFit", None, None)),
    ("york", "york", "measurement_error", ("YorkFit", None, None)),
    ("quantile", "robust", "robust", ("QuantileFit", None, None)),
    ("robust", "robust", "robust", ("RobustFit", None, None)),
    ("components", "component_regression", "components", ("ComponentFit", None, None)),
    ("components", "discriminant", "components", (None, "DiscriminantFit", None)),
    ("growth_law", "empty", "registry", ("GrowthFit", None, None)),
    ("term_selection", "selection", "linear", ("SelectedFit", None, None)),
    ("curve_selection", "curve", "linear", ("CurveFit", None, None)),
)
PART_SCHEMAS: dict[str, Schema] = {}
PART_VALIDATORS: dict[type, PartValidator] = {}


def define_part(tag: str, part_type: type, keys: str = "", **options: Any) -> Callable[[PartValidator], PartValidator]:
    """Like `define_schema`, but the decorated function yields the conditions between a fit and its part."""
    define_schema(tag, part_type, keys, **options)
    PART_SCHEMAS[tag] = SCHEMAS[part_type]
    return lambda validate: PART_VALIDATORS.setdefault(part_type, validate)


def import_part_schemas(tag: str | None = None) -> None:
    """Define the schemas of the parts that go with an estimator's or a part's `tag`; by default, of every part."""
    for *tags, module, _ in FIT_TYPES:
        if tag is None or tag in tags:
            import_module(f"{__package__}.{module}")


def require_part_schema(fit: FittedModel) -> None:
    if type(fit.part) not in SCHEMAS:
        import_part_schemas(SCHEMAS[type(fit.spec.estimator)].tag)


def decode_part(json: dict[str, Any]) -> ModelPart:
    import_part_schemas(tag := str(json.get("type")))
    if tag not in PART_SCHEMAS:
        raise ValueError(f"there is no part {tag!r}")
    return PART_SCHEMAS[tag].decode_json(json)


def get_fit_type(fit: FittedModel) -> str:
    """Return the `type` that the fit's file states."""
    family, tags = fit.spec.family, [SCHEMAS[type(record)].tag for record in (fit.spec.estimator, fit.part)]
    index = 0 if family.has_additive_errors else 1 if family.is_categorical else 2
    for *row_tags, _, names in FIT_TYPES:
        if row_tags == tags and (name := names[index]):
            return name
    raise ValueError(f"no fit has the estimator {tags[0]!r}, part {tags[1]!r} and family {family.name!r}")


define_part("empty", ModelPart)
