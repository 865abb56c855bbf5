"""From a significant pattern in the residuals to the formula terms that would fit it."""

import numpy as np
from scipy import special

from leastwise.design.formula import build_interaction
from leastwise.design.smooths.term import SmoothTerm
from leastwise.design.syntax import Call, Chain, Constant, Name, Node, Unary, build_call
from leastwise.design.variables import Factor
from leastwise.diagnostics.core.added_terms import AddedTermTest, TermSearch, compute_added_basis, search_terms
from leastwise.diagnostics.core.context import DiagnosticContext
from leastwise.diagnostics.core.features import FeatureKey
from leastwise.diagnostics.core.remedies import (
    allows_smooths,
    edit_terms,
    has_separation,
    to_penalised,
    to_unpenalised,
    with_intercept,
)
from leastwise.diagnostics.core.residuals import Residuals
from leastwise.diagnostics.core.thresholds import SIGNIFICANCE_LEVEL
from leastwise.diagnostics.core.transforms import build_transformed_spec, choose_transform, find_power_law
from leastwise.diagnostics.records import Repair
from leastwise.models.core.estimators import ErrorsInVariables, Estimator, York
from leastwise.models.core.spec import ModelSpec
lazy from leastwise.diagnostics.smooths import enlarge_basis

_MIN_PATTERN_SHARE = 0.8  # a simple term is preferred if it explains this much of what a flexible curve does
_MAX_FACTOR_VALUES = 6
_MAX_CROSSED_FEATURES = 15
_MIN_SMOOTH_DF = 20  # the residual degrees of freedom that a default smooth needs
_DEFAULT_SMOOTH_DF = 7  # a curve with this many columns is within the reach of a smooth's default basis
_LARGE_BASIS_SIZE = 20


def build_repair(context: DiagnosticContext, search: TermSearch, test: AddedTermTest) -> Repair:
    if test.candidate.season:
        calendar_field, name = test.candidate.season
        return Repair("season", (name,), test.share, test.p_value, (build_call(calendar_field, Name(name)),))
    keys, features = test.candidate.keys, search.residuals.features
    names = tuple(filter(None, map(features.get_name, keys)))
    if not names:
        return Repair("response", (), test.share, test.p_value)
    if len(keys) == 1:
        return Repair("curve", names, test.share, test.p_value, *_choose_curve_terms(context, search, test))
    nodes = [_get_node(context, search.residuals, key) for key in keys]
    is_surface = all(_is_smoothable(context, search.residuals, key) for key in keys) and any(
        _is_curved(search, key) for key in keys
    )
    interaction = build_call("te", *nodes) if is_surface else build_interaction(nodes)
    return Repair("interaction", names, test.share, test.p_value, (interaction,))


def _is_smoothable(context: DiagnosticContext, residuals: Residuals, key: FeatureKey) -> bool:
    if isinstance(key, Factor) or not allows_smooths(context.spec) or residuals.projection.df < _MIN_SMOOTH_DF:
        return False
    return len(np.unique(residuals.feature_values[key])) > _MAX_FACTOR_VALUES


def _is_curved(search: TermSearch, key: FeatureKey) -> bool:
    """Return whether the feature has a smooth in the model, or a significant curve."""
    name, terms = search.residuals.features.get_name(key), search.residuals.sample.design.terms
    has_smooth = any(term.is_smooth and name in term.columns for term in terms)
    return has_smooth or any(test.candidate.keys == (key,) for test in search.significant)


def find_missing_intercept(residuals: Residuals) -> list[Repair]:
    """Test the auxiliary design's last column, which is a constant if the model's columns do not span one."""
    projection = residuals.projection
    if residuals.sample.design.intercept or not projection.orthonormal[-1].any():
        return []
    gain = projection.compute_coordinates(residuals.pearson)[-1] ** 2
    p_value = 2 * float(special.fdtrc(1, projection.df, gain / residuals.rss * projection.df))
    repair = Repair("intercept", (), float(gain / (gain + residuals.rss)), p_value, (Constant(1.0),))
    return [repair] if p_value < SIGNIFICANCE_LEVEL else []


def apply_repairs(context: DiagnosticContext, repairs: list[Repair]) -> ModelSpec:
    kinds = [repair.kind for repair in repairs]
    share = context.term_searches[0].share
    if kinds[0] == "response" and (name := choose_transform(context, lambda other: search_terms(other).share, share)):
        spec = build_transformed_spec(context, name)
        if (trial := context.fit_trial(spec)) and not trial.is_nonlinear:
            return spec
    # On its own scale a power law shows as several patterns, and terms for those would be spurious.
    power_law = find_power_law(context) if len(repairs) > 1 else None
    if power_law and (trial := context.fit_trial(power_law)) and not trial.is_nonlinear:
        return power_law
    spec = with_intercept(context.spec) if "intercept" in kinds else context.spec
    terms = [term for repair in repairs if repair.kind != "intercept" for term in repair.add]
    if "response" in kinds:
        terms = _add_fitted_curve_terms(context, terms)
    if not terms:
        return spec
    if not _accepts_repairs(spec.estimator, repairs):
        spec = to_unpenalised(spec)
    spec = edit_terms(spec, terms, [term for repair in repairs for term in repair.remove])
    return to_penalised(spec) if has_separation(spec, context.fit, len(context.sample)) else spec


def _accepts_repairs(estimator: Estimator, repairs: list[Repair]) -> bool:
    """A feature measured with error must enter as one linear term."""
    if not isinstance(estimator, ErrorsInVariables):
        return not isinstance(estimator, York)
    mismeasured_terms = [*(estimator.reliability or ()), *(estimator.error_sd or ())]
    return all(
        repair.features and not any(name in term for name in repair.features for term in mismeasured_terms)
        for repair in repairs
    )


def _get_node(context: DiagnosticContext, residuals: Residuals, key: FeatureKey) -> Node:
    if isinstance(key, Factor):
        return context.fit.spec.formula.get_variable_node(key)
    return residuals.features.numeric[key].node


def _build_power(node: Node, exponent: int) -> Node:
    return build_call("I", Chain((node, Constant(float(exponent))), ("^",)))


def _add_fitted_curve_terms(context: DiagnosticContext, terms: list[Node]) -> list[Node]:
    """Return `terms` with those that fit a curve in the fitted values. In two features that is a smooth surface."""
    residuals = context.residuals
    # The fitted values include any offset, whose coefficient may differ from 1.
    offsets = [variable.expression for variable in context.fit.recipe.offsets]
    if len(residuals.features.numeric) != 2 or not all(_is_smoothable(context, residuals, key) for key in range(2)):
        return [*(terms or _list_second_order_terms(context)), *offsets]
    nodes = [feature.node for feature in residuals.features.numeric]
    surface, products = build_call("te", *nodes), (build_interaction(nodes), build_call("te", *nodes))
    if any(term.is_smooth and len(term.variables) > 1 for term in residuals.sample.design.terms):
        return [*terms, *offsets]
    return [*(term for term in terms if term not in products), surface, *offsets]


def _list_second_order_terms(context: DiagnosticContext) -> list[Node]:
    """Return the products and squares of the features that covary most with the fitted value, as many as df allows."""
    residuals, values = context.residuals, context.residuals.feature_values
    covariances = np.abs(np.dot(values[:-1], values[-1] - values[-1].mean()))
    max_count = min(max(int((residuals.projection.df / 3) ** 0.5), 1), _MAX_CROSSED_FEATURES)
    indices = np.sort(np.argsort(-covariances)[:max_count]).tolist()
    nodes = [_get_node(context, residuals, index) for index in indices]
    squares = [_build_power(node, 2) for node, k in zip(nodes, indices, strict=True) if len(np.unique(values[k])) > 2]
    if context.fit.recipe.design.width <= max_count + 1 or not nodes:
        nodes += [_get_node(context, residuals, factor) for factor in residuals.features.factors[:max_count]]
    total = nodes[0] if len(nodes) == 1 else Chain(tuple(nodes), ("+",) * (len(nodes) - 1))
    return [Chain((Unary("(", total), Constant(2.0)), ("^",)), *squares]


def _choose_curve_terms(
    context: DiagnosticContext, search: TermSearch, test: AddedTermTest
) -> tuple[tuple[Node, ...], tuple[Node, ...]]:
    """Return the simplest terms that fit nearly all of the curve, and the terms that they replace."""
    (index,), residuals = test.candidate.keys, search.residuals
    assert isinstance(index, int)
    feature, values = residuals.features.numeric[index], residuals.feature_values[index]
    node = feature.node
    for term in sorted(residuals.sample.design.derived_terms, key=lambda term: len(term.variables)):
        if isinstance(term, SmoothTerm) and any(
            spline and variable.columns == (feature.name,)
            for spline, variable in zip(term.splines, term.variables, strict=True)
        ):
            return (enlarge_basis(term),), (term.call,)
    terms = [term for term in residuals.sample.design.terms if term.columns == (feature.name,)]
    replaced = tuple(map(context.fit.spec.formula.get_term_node, terms))
    if _is_smoothable(context, residuals, index):
        is_simple = test.candidate.width <= _DEFAULT_SMOOTH_DF
        options = {} if is_simple else {"k": Constant(float(_LARGE_BASIS_SIZE))}
        if _has_interaction(search, index):  # whose coding depends on the linear term
            replaced = tuple(term for term in replaced if term != node)
        return (build_call("s", node, **options),), replaced
    if feature.column is not None:
        if _explains_pattern(residuals, values**2, test):
            return (_build_power(node, 2),), ()
        if _has_interaction(search, index) or (isinstance(node, Call) and node.function == "fill"):
            return tuple(_build_power(node, exponent) for exponent in (2, 3, 4)), ()  # the linear term must stay
    value_counts = np.unique(values, return_counts=True)[1]
    if len(value_counts) <= _MAX_FACTOR_VALUES and feature.is_untransformed:
        return (build_call("C", node),), replaced
    min_df = sum(term.width for term in terms) + 2
    # Where one value holds many rows, a spline's knots would coincide.
    dfs = [df for extra in (0, 1, 3, 5, 9, 13) if value_counts.max() * (df := min_df + extra) < len(values)]
    if not dfs:
        degree = min(min_df + 1, len(value_counts) - 1)
        return (build_call("poly", node, Constant(float(degree))),), replaced
    if not context.fit.family.has_dispersion:  # a discrete response has too little information for many knots
        dfs = dfs[:3]
    df = next((df for df in dfs if _explains_pattern(residuals, _build_spline_basis(values, df), test)), dfs[-1])
    return (build_call("ns", node, df=Constant(float(df))),), replaced


def _build_spline_basis(values: np.ndarray, df: int) -> np.ndarray:
    """Return a truncated power basis that spans `ns(x, df)`, shape (df, n)."""
    knots = np.unique(np.quantile(values, np.linspace(0, 1, df + 1)))
    cubes = np.maximum(values - knots[:-1, None], 0) ** 3 / (knots[-1] - knots[:-1, None])
    return np.vstack([values, cubes[:-1] - cubes[-1]])


def _explains_pattern(residuals: Residuals, columns: np.ndarray, test: AddedTermTest) -> bool:
    """Return whether `columns` fit nearly all of the test's pattern, leaving too little to be detected again."""
    total = np.dot(test.pattern, test.pattern)
    explained = np.sum(np.dot(compute_added_basis(residuals, np.atleast_2d(columns)), test.pattern) ** 2)
    tolerance = (residuals.rss - total) * (0.01 + 10 / len(test.pattern)) + 1e-6 * total
    return bool(explained >= _MIN_PATTERN_SHARE * total and total - explained <= tolerance)


def _has_interaction(search: TermSearch, index: int) -> bool:
    """Return whether a numeric feature interacts with another, in the model or in a significant added term."""
    name = search.residuals.features.numeric[index].name
    added = [test.candidate.keys for test in search.significant if index in test.candidate.keys]
    present = [term.variables for term in search.residuals.sample.design.terms if name in term.columns]
    return any(len(variables) > 1 for variables in [*added, *present])
