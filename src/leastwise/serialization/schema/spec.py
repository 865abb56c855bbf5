"""The schemas of a model's spec: its family, estimator, penalty, covariance estimator and cross-validation."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal

from leastwise.design.formula import Formula
from leastwise.errors import LeastwiseError
from leastwise.families.family import Family
from leastwise.families.registry import FAMILIES, configure_family, get_family_options
from leastwise.inference.covariance import CovarianceSpec
from leastwise.models.core import estimators
from leastwise.models.core.penalty import PenaltySpec
from leastwise.models.core.spec import ModelSpec
from leastwise.resampling.spec import CrossValidationSpec, ExplicitSplits, FoldScheme
from leastwise.serialization.codec import SCHEMAS, Conversion, define_schema

define_schema("maximum_likelihood", estimators.MaximumLikelihood, "firth solver")
define_schema("autoregressive", estimators.Autoregressive, "corr")
define_schema("mixed", estimators.Mixed, "reml correction quadrature_points")
define_schema("gee", estimators.Gee, "working_correlation correction", renamed={"working_correlation": "corr"})
define_schema("errors_in_variables", estimators.ErrorsInVariables, "reliability error_sd")
define_schema("york", estimators.York, "x_sd y_sd correlation se")
define_schema("quantile", estimators.Quantile, "quantile")
define_schema("robust", estimators.Robust)
define_schema("term_selection", estimators.TermSelection, "method criterion max_terms keep")
define_schema("curve_selection", estimators.CurveSelection, "feature kind degree max_degree")
define_schema(
    "components", estimators.ComponentModel, "method components", types={"method": Literal["pcr", "pls", "lda"]}
)
define_schema("growth_law", estimators.GrowthLaw, "law", types={"law": Literal["exponential", "allometric"]})
define_schema("penalty", PenaltySpec, "kind l1_ratio loss standardize alphas")
define_schema("cross_validation", CrossValidationSpec, "folds rule seed")
define_schema("explicit_splits", ExplicitSplits, omitted=("pairs",))
define_schema(
    "fold_scheme",
    FoldScheme,
    "kind fold_count group_labels",
    types={"kind": Literal["random", "forward", "explicit", "halves", "none"]},
)


@define_schema("covariance", CovarianceSpec, "kind clusters lags cluster_counts order")
def _validate_covariance(spec: CovarianceSpec) -> Iterable[bool]:
    yield len(spec.cluster_counts) in (0, len(spec.clusters))


def _extract_family(family: Family) -> dict[str, Any]:
    if type(FAMILIES.get(family.name)) is not type(family):
        raise ValueError(f"the family {family.name!r} with the {family.link.name!r} link is not registered")
    return {"link": family.link.name, "power": get_family_options(family)["power"]}


def _build_family(name: str, link: str, power: float | None) -> Family:
    try:
        return configure_family(FAMILIES[name], link, power)
    except KeyError, LeastwiseError:
        raise ValueError(f"there is no family {name!r} with the {link!r} link") from None


def _extract_spec(spec: ModelSpec) -> dict[str, Any]:
    return {"is_positional": spec.formula.is_positional, "family": SCHEMAS[Family].encode(spec.family)}


def _build_spec(function_name: str, formula: Formula, is_positional: bool, **attributes: Any) -> ModelSpec:
    """`function_name` is stored only for other readers of the file."""
    return ModelSpec(formula=replace(formula, is_positional=True) if is_positional else formula, **attributes)


define_schema(
    "family",
    Family,
    "name link power",
    types={"name": str, "link": str, "power": float | None},
    extract=_extract_family,
    build=_build_family,
)
define_schema(
    "spec",
    ModelSpec,
    "function formula is_positional family estimator penalty covariance cross_validation intercept event weights "
    "weight_type groups order variance_formula trials impute optional_columns bounds",
    renamed={"function": "function_name", "variance_formula": "spread"},
    types={"function": str, "formula": Conversion(str, str, Formula.parse), "is_positional": bool},
    extract=_extract_spec,
    build=_build_spec,
)
