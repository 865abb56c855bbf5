"""Run the stages of an analysis in order, and collect their results."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count

from leastwise.analysis.baseline import Baseline, fit_finite_model
from leastwise.analysis.duplicates import drop_duplicate_rows
from leastwise.analysis.fallback import fall_back_to_baseline, is_baseline_far_better
from leastwise.analysis.findings.conclusions import compare_conclusions
from leastwise.analysis.findings.procedure import compute_findings, list_untested_features
from leastwise.analysis.frame_checks import generate_sentinel_notices, reject_total_row
from leastwise.analysis.leaks import find_leaks
from leastwise.analysis.model.choice import ModelSpace
from leastwise.analysis.model.selection import select_model
from leastwise.analysis.preparation import Preparation, prepare_columns, prepare_formula
from leastwise.analysis.result import AnalysisResult
from leastwise.analysis.steps import ModelStep
from leastwise.analysis.task import Task, create_task
from leastwise.analysis.time.structure import build_time_structure
from leastwise.analysis.validation import validate_procedure
from leastwise.data.progress import show_progress
from leastwise.data.source import MemorySource
from leastwise.data.threads import single_threaded_blas
from leastwise.diagnostics.run import run_diagnostics
from leastwise.inference.covariance import CovarianceSpec
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.spec import ModelSpec
from leastwise.models.fitting import fit_model
from leastwise.notices import Notice
from leastwise.serialization.disclosure.detection import find_disclosures
from leastwise.serialization.disclosure.groups import mark_group_labels

_PROGRESS_STEPS = 8  # the baseline, the recommended model, up to five repeats of both, and the findings


def run_analysis(
    source: MemorySource,
    target: str,
    formula: str | None,
    groups: tuple[str, ...],
    order: str | None,
    ignored: Sequence[str],
) -> AnalysisResult:
    def prepare(rows: MemorySource) -> Preparation:
        task = create_task(rows, target, groups, order)
        return prepare_formula(task, formula, ignored) if formula else prepare_columns(task, ignored)

    preparation = prepare(source)
    source, notices = (source, ()) if groups else drop_duplicate_rows(source, preparation)
    preparation = prepare(source) if notices else preparation
    reject_total_row(preparation)
    preparation = replace(preparation, data_notices=(*notices, *generate_sentinel_notices(preparation)))
    source.store.materialize_columns()
    # The fits are many and small, so BLAS threads would only wait for one another.
    with show_progress("Analysing", _PROGRESS_STEPS) as set_progress, single_threaded_blas():
        step_numbers = count(1)
        preparation, baseline = _fit_baseline(preparation, can_drop_terms=not formula)
        return _run_stages(preparation, baseline, source, lambda: set_progress(next(step_numbers)))


def _fit_baseline(preparation: Preparation, can_drop_terms: bool) -> tuple[Preparation, Baseline]:
    """Fit the baseline. With `can_drop_terms`, first drop each term that adds only one row to the other terms."""
    while True:
        baseline = Baseline.from_formula(preparation.formula, preparation.task)
        terms = {term.label: term for term in baseline.fit.recipe.design.terms}
        disclosures = find_disclosures(baseline.fit) if can_drop_terms and len(terms) > 1 else ()
        if (term := next((terms[item.term] for item in disclosures if item.is_exact), None)) is None:
            return preparation, baseline
        preparation = preparation.remove_term(term, Notice("column_redundant_except_one_row"))


def choose_recommended_spec(
    preparation: Preparation, baseline: Baseline, task: Task
) -> tuple[ModelSpec, tuple[ModelStep, ...]]:
    """Make every choice that depends on the target's values, from the rows of `task` alone."""
    if baseline.fit.spec.penalty and len(preparation.features) > preparation.task.row_count:
        # So few rows cannot estimate a penalty for each feature; the elastic net needs one, and selects features.
        return baseline.imputing_spec, ()
    time = build_time_structure(preparation, task)
    space = ModelSpace(preparation, task, time, baseline.fit.family.predictor_count)
    spec, steps = select_model(space, can_be_plain=baseline.step is None and preparation.is_plain_model_complete)
    return spec, (*steps, *(ModelStep("dependence", remedy, True, reason, spec) for remedy, reason in time.remedies))


def _fit_for_prediction(spec: ModelSpec, task: Task) -> FittedModel:
    """Skip an additive model's costly sandwich: it changes no prediction, and the intervals hardly at all."""
    if spec.covariance.kind != "HC3" or not spec.formula.has_smooths:
        return fit_finite_model(spec, task)
    return replace(fit_finite_model(replace(spec, covariance=CovarianceSpec()), task), is_heteroscedastic=True)


def _run_stages(
    preparation: Preparation, baseline: Baseline, source: MemorySource, advance_progress: Callable[[], None]
) -> AnalysisResult:
    task = preparation.task

    def repeat_procedure(train: Task) -> tuple[FittedModel, FittedModel]:
        spec, _ = choose_recommended_spec(preparation, baseline, train)
        fits = baseline.refit(train), _fit_for_prediction(spec, train)
        advance_progress()
        return fits

    def refit_to_source(fit: FittedModel) -> FittedModel:
        """The final fits also count the rows without a target, and report them as dropped."""
        fit = fit if source is task.source else fit_model(fit.spec, source)
        fit = fit.copy_with(notices=(*preparation.data_notices, *fit.notices))
        return mark_group_labels(fit, preparation.private_labels)

    advance_progress()
    spec, steps = choose_recommended_spec(preparation, baseline, task)
    advance_progress()
    validation = validate_procedure(repeat_procedure, task, baseline.fit)
    if validation and is_baseline_far_better(validation, task):
        spec, steps, validation = fall_back_to_baseline(baseline, task, spec, validation)
    plain, recommended = refit_to_source(baseline.fit), refit_to_source(fit_finite_model(spec, task))
    if validation:
        recommended = recommended.copy_with(held_out_scores=validation.held_out_scores)
    diagnoses, leaks = run_diagnostics(recommended, **task.roles), find_leaks(preparation, plain)
    is_penalised = any(step.is_accepted and step.remedy.code == "remedy_shrinkage" for step in steps)
    # Given a column that leaks the target, the other features explain only its rounding error.
    findings = list_untested_features(preparation) if leaks else compute_findings(preparation, plain.classes)
    return AnalysisResult(
        target=task.target,
        groups=task.groups,
        order=task.order,
        baseline=plain,
        recommended=recommended,
        diagnoses=diagnoses,
        decisions=(*leaks, *preparation.list_decisions(is_penalised)),
        steps=(*filter(None, [baseline.step]), *steps),
        validation=validation,
        findings=replace(findings, changed_conclusions=tuple(compare_conclusions(plain, findings))),
    )
