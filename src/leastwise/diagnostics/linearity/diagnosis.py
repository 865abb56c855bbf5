"""The verdict on linearity, from the searches for omitted terms."""

from dataclasses import replace

from leastwise.diagnostics.core.added_terms import EXPLAINED_SHARE, TermSearch
from leastwise.diagnostics.core.context import DiagnosticContext
from leastwise.diagnostics.linearity.repairs import apply_repairs, build_repair, find_missing_intercept
from leastwise.diagnostics.records import LinearityDiagnosis, Remedy
from leastwise.notices import Notice

_TEST = "added_term_f"


def diagnose_linearity(context: DiagnosticContext) -> LinearityDiagnosis:
    if context.degeneracy:
        return LinearityDiagnosis(verdict="untestable", findings=(context.degeneracy,))
    searches = [*context.term_searches, *(search for search in context.group_level_searches if search.is_material)]
    search = max(searches, key=lambda other: (other.share, max((test.share for test in other.tests), default=0.0)))
    intercept = find_missing_intercept(search.residuals)
    if not search.tests and not intercept:
        if search.residuals.projection.df < 4:
            return LinearityDiagnosis(verdict="untestable", findings=(Notice("too_few_rows_for_terms"),))
        return LinearityDiagnosis(verdict="ok", findings=(Notice("no_candidate_terms"),), test=_TEST, effect=0.0)
    repairs = (*intercept, *(build_repair(context, search, test) for test in search.accepted))
    share = min(search.share + sum(repair.share for repair in intercept), 1.0)
    share = share if repairs else max(test.share for test in search.tests)
    p_values = [*(test.p_value for test in search.tests), *(repair.p_value for repair in intercept)]
    p_value = min(min(p_values) * len(context.term_searches), 1.0)
    diagnosis = LinearityDiagnosis(
        verdict=EXPLAINED_SHARE.get_verdict(p_value, share, max([share, *(test.upper_bound for test in search.tests)])),
        findings=(Notice("linear", {"share": share}),),
        test=_TEST,
        p_value=p_value,
        effect=share,
        repairs=repairs,
    )
    if diagnosis.verdict == "ok":
        return diagnosis
    if share < EXPLAINED_SHARE.material:
        return replace(diagnosis, findings=(Notice("linearity_low_power"),))
    needs_outliers = (
        not intercept and search in context.term_searches and bool(context.outliers) and not context.is_nonlinear
    )
    if diagnosis.verdict == "violated" and not needs_outliers:
        return _add_remedy(context, search, diagnosis)
    best = repairs[0] if repairs else build_repair(context, search, max(search.tests, key=lambda test: test.share))
    outliers = context.outliers if needs_outliers else ()
    finding = Notice("possible_term", {"kind": best.kind, "features": best.features, "share": share, "rows": outliers})
    return replace(diagnosis, verdict="unclear", findings=(finding,))


def _add_remedy(context: DiagnosticContext, search: TermSearch, diagnosis: LinearityDiagnosis) -> LinearityDiagnosis:
    min_share = min(EXPLAINED_SHARE.material, diagnosis.effect / 10, max(repair.share for repair in diagnosis.repairs))
    repairs = [repair for repair in diagnosis.repairs if repair.share >= min_share]
    family, class_index = context.fit.family, search.residuals.response.class_index
    finding = Notice(
        "omitted_terms",
        {
            "terms": tuple((repair.kind, repair.features, repair.share) for repair in repairs),
            "has_minor_terms": len(repairs) < len(diagnosis.repairs),
            "class_name": None if class_index is None else context.fit.classes[class_index],
            "share": diagnosis.effect,
            "error_reduction": 1 - (1 - diagnosis.effect) ** 0.5 if family.has_additive_errors else None,
            "is_categorical": family.is_categorical,
        },
    )
    features = tuple(dict.fromkeys(name for repair in repairs for name in repair.features))
    return replace(diagnosis, findings=(finding,), features=features, remedy=Remedy(apply_repairs(context, repairs)))
