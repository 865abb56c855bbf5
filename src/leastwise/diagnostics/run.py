"""The entry point of the diagnostics."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from leastwise.data.threads import single_threaded_blas
from leastwise.design.dataset import Dataset
from leastwise.design.preparation import with_roles
from leastwise.diagnostics.absorbed import WithinContext
from leastwise.diagnostics.collinearity import diagnose_collinearity
from leastwise.diagnostics.core.context import DiagnosticContext
from leastwise.diagnostics.core.features import MAX_NUMERIC_FEATURES
from leastwise.diagnostics.distribution.family_choice import offer_family
from leastwise.diagnostics.distribution.overdispersion import diagnose_overdispersion
from leastwise.diagnostics.distribution.shape import diagnose_distribution, diagnose_excess_zeros
from leastwise.diagnostics.equal_variance import diagnose_equal_variance
from leastwise.diagnostics.fixed_features import diagnose_fixed_features
from leastwise.diagnostics.independence.diagnosis import diagnose_independence
from leastwise.diagnostics.influence import diagnose_influence
from leastwise.diagnostics.linearity.diagnosis import diagnose_linearity
from leastwise.diagnostics.normality import diagnose_normality
from leastwise.diagnostics.records import Diagnoses, Diagnosis
from leastwise.diagnostics.robust import RobustContext
from leastwise.errors import require_choice
from leastwise.models.core.fit import FittedModel
from leastwise.notices import Notice

CHECKS: Mapping[str, Callable[[DiagnosticContext], Diagnosis]] = {
    "linearity": diagnose_linearity,
    "independence": diagnose_independence,
    "equal_variance": diagnose_equal_variance,
    "normality": diagnose_normality,
    "collinearity": diagnose_collinearity,
    "fixed_features": diagnose_fixed_features,
    "influence": diagnose_influence,
}
GLM_CHECKS: Mapping[str, Callable[[DiagnosticContext], Diagnosis]] = {  # for a numeric response, after the others
    "overdispersion": diagnose_overdispersion,
    "excess_zeros": diagnose_excess_zeros,
    "distribution": diagnose_distribution,
}


def run_diagnostics(
    fit: FittedModel, groups: Any = None, order: Any = None, *, only: str | Iterable[str] | None = None
) -> Diagnoses:
    """Return the diagnosis of each assumption in `only`, by default all. The arguments are those of `lw.check`."""
    default_names = [*CHECKS, *(GLM_CHECKS if fit.family.is_numeric_glm else ())]
    names = list(default_names if only is None else [only] if isinstance(only, str) else dict.fromkeys(only))
    for name in names:
        require_choice("only", name, [*CHECKS, *GLM_CHECKS])
    dataset = fit.require_dataset("lw.check")
    context_class = (
        RobustContext if fit.spec.is_robust else WithinContext if fit.spec.formula.later_parts else DiagnosticContext
    )
    context = context_class(fit, dataset, _attach_tested_roles(dataset, groups, order))
    with single_threaded_blas():  # the products are many and small
        by_name = {name: _run_check(context, name) for name in names}
        by_name |= offer_family(context, by_name)
    return Diagnoses(frozendict(by_name), tuple(_generate_notices(context)))


def _run_check(context: DiagnosticContext, name: str) -> Diagnosis:
    if name in GLM_CHECKS and not context.fit.family.is_numeric_glm:
        return Diagnosis(verdict="untestable", findings=(Notice("needs_numeric_glm"),))
    return context.run_check(name, {**CHECKS, **GLM_CHECKS}[name])


def _attach_tested_roles(dataset: Dataset, groups: Any, order: Any) -> Dataset:
    """Return the dataset with the groups and the order to test, and the fit's own groups after those."""
    if groups is None and order is None:
        return dataset
    tested, recipe = with_roles(dataset, groups=groups, order=order), dataset.recipe
    modelled = {group.label: group for group in (*recipe.groups, *(effect.group for effect in recipe.random_effects))}
    factors = [*(modelled.get(group.label, group) for group in tested.recipe.groups), *recipe.groups]
    return replace(tested, recipe=replace(tested.recipe, groups=tuple(dict.fromkeys(factors))))


def _generate_notices(context: DiagnosticContext) -> Iterator[Notice]:
    row_count = context.dataset.row_counts.used_count
    if missing_count := row_count - context.tested_dataset.row_counts.used_count:
        yield Notice("missing_groups_or_times", {"row_count": missing_count})
    if (sample := vars(context).get("sample")) is None:  # no check needed the sample
        return
    if len(sample) < row_count:
        yield Notice("rows_sampled", {"sample_size": len(sample), "row_count": row_count})
    if (skipped_count := len(sample.design.raw_columns) - MAX_NUMERIC_FEATURES) > 0:
        yield Notice("features_skipped", {"searched_count": MAX_NUMERIC_FEATURES, "skipped_count": skipped_count})
