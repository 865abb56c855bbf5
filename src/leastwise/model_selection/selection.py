"""Selection of a model's terms by best-subset, forward or backward search."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral

from leastwise.data.source import Source
from leastwise.design.dataset import Dataset
from leastwise.design.terms import Design
from leastwise.errors import LeastwiseError, ModelFunction, Option, require_choice, suggest_name
from leastwise.models.core.estimators import TermSelection
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.spec import ModelSpec
from leastwise.models.linear.least_squares import fit_least_squares
from leastwise.models.linear.selected import SelectionPart, SelectionRule, find_parent_terms, remove_tests
from leastwise.notices import Notice
from leastwise.resampling.folds import build_folds
from leastwise.solvers.subset_selection.compression import compress_dataset
from leastwise.solvers.subset_selection.search import find_subsets

_MAX_BEST_SUBSET_TERMS = 40
_MAX_COLUMNS = {"best": 200, "forward": 5_000, "backward": 500}  # by method


def select_terms(spec: ModelSpec, source: Source) -> FittedModel:
    options, has_folds = spec.estimator, spec.cross_validation.folds is not None or spec.groups or spec.order
    assert isinstance(options, TermSelection)
    if options.criterion != "cv" and has_folds:
        raise LeastwiseError(
            t"{Option('cv')}, {Option('groups')} and {Option('order')} define the folds. "
            t"Add {Option('criterion', 'cv')}, or remove them."
        )
    dataset = spec.prepare_dataset(source)
    return _search_and_fit(dataset, spec, _build_rule(dataset, options), may_fall_back=options.method is None)


def _search_and_fit(dataset: Dataset, spec: ModelSpec, rule: SelectionRule, may_fall_back: bool) -> FittedModel:
    compressed, row_count = compress_dataset(dataset), dataset.row_counts.used_count
    if rule.method == "backward" and rule.is_wide(row_count):
        raise LeastwiseError(
            t"Backward elimination starts from all {rule.candidates.width:,} coefficients, which needs more than the "
            t"{row_count:,} rows. Use {Option('method', 'forward')}, or {ModelFunction('lasso')}."
        )
    search = find_subsets(rule.build_search(row_count), compressed.rows, row_count)
    notices = _list_sample_size_notices(rule, row_count)
    if not search.is_complete:
        if not may_fall_back:
            raise LeastwiseError(
                t"Too many subsets fit about equally well to search them all. "
                t"Use {Option('method', 'forward')}, fewer terms, or a lower {Option('max_terms')}."
            )
        fit = _search_and_fit(dataset, spec, replace(rule, method="forward"), False)
        return replace(fit, notices=(*fit.notices, Notice("forward_selection_fallback")))
    subset, part, statistics = search.subsets[-1], SelectionPart(None, rule), {}
    if rule.criterion == "cv":
        # Larger limits would select the same terms from all the rows.
        rule, folds = replace(rule, max_terms=len(subset)), build_folds(dataset, spec.cross_validation)
        result = rule.cross_validate(dataset, compressed, folds, range(rule.max_terms + 1))
        limit = result.select_candidate("min", tolerance=1e-9 * result.errors.min())
        subset, statistics = search.subsets[limit], {"cv_rmse": float(result.errors[limit]) ** 0.5}
        part = SelectionPart(folds.scheme, rule, float(result.loss_sums[limit] / result.row_count))
    fit = fit_least_squares(spec, _keep_terms(dataset, rule.list_terms(subset)))
    return remove_tests(
        replace(fit, statistics={**fit.statistics, **statistics}, notices=(*fit.notices, *notices), part=part)
    )


def _keep_terms(dataset: Dataset, indices: Sequence[int]) -> Dataset:
    """Return the same rows with only the terms at `indices`."""
    candidates = dataset.recipe.design
    design = Design(candidates.intercept, tuple(candidates.terms[index] for index in indices))
    if not design.width:
        raise LeastwiseError("No term was selected, and the model has no intercept. Add one.")
    recipe = replace(dataset.recipe, design=design, complete_case_columns=tuple(dataset.row_counts.missing_counts))
    return replace(dataset, recipe=recipe)


def _build_rule(dataset: Dataset, options: TermSelection) -> SelectionRule:
    design, method, max_terms = dataset.recipe.design, options.method, options.max_terms
    forced = _find_forced_terms(design, options.keep)
    free_count = len(design.terms) - len(forced)
    if max_terms is not None and (not isinstance(max_terms, Integral) or max_terms < len(forced)):
        reason = ", the terms kept and their parents" if forced else ""
        raise LeastwiseError(t"{Option('max_terms', max_terms)} must be an integer of at least {len(forced)}{reason}.")
    is_small = free_count <= _MAX_BEST_SUBSET_TERMS and design.width <= _MAX_COLUMNS["best"]
    if method is None:
        method = "best" if is_small and design.width < dataset.row_counts.used_count else "forward"
    require_choice("method", method, _MAX_COLUMNS)
    alternative = "" if method == "forward" else t"{Option('method', 'forward')}, or "
    if method == "best" and not is_small:
        raise LeastwiseError(
            t"{Option('method', method)} takes at most {_MAX_BEST_SUBSET_TERMS} terms with {_MAX_COLUMNS[method]} "
            t"columns, and this model has {free_count:,} with {design.width:,}. "
            t"Use {alternative}{ModelFunction('lasso')}."
        )
    if design.width > _MAX_COLUMNS[method]:
        raise LeastwiseError(
            t"{Option('method', method)} takes at most {_MAX_COLUMNS[method]:,} columns, and this model has "
            t"{design.width:,}. Use {alternative}{ModelFunction('lasso')}."
        )
    limit = free_count if max_terms is None else min(int(max_terms) - len(forced), free_count)
    return SelectionRule(design, forced, method, options.criterion, limit)


def _find_forced_terms(design: Design, keep: Sequence[str]) -> tuple[int, ...]:
    """Return the indices of the terms in `keep` and of their parents."""
    indices = {term.label: index for index, term in enumerate(design.terms)}
    for label in keep:
        if label not in indices:
            raise LeastwiseError(
                t"{Option('keep')} names {label!r}, which is not a term. {suggest_name(str(label), indices)}"
            )
    parents = find_parent_terms(design)
    return tuple(sorted({index for label in keep for index in (indices[label], *parents[indices[label]])}))


def _list_sample_size_notices(rule: SelectionRule, row_count: int) -> list[Notice]:
    if rule.criterion == "cv" or row_count > 3 * rule.candidates.width:
        return []
    code = "selection_penalty_raised" if rule.is_wide(row_count) else "few_rows_for_selection"
    return [Notice(code, {"columns": rule.candidates.width, "rows": row_count, "criterion": rule.criterion.upper()})]
