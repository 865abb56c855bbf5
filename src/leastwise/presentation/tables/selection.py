"""The coefficients that a table of fits shows, and their labels."""

from collections.abc import Collection, Mapping, Sequence

from leastwise.errors import LeastwiseError, suggest_name
from leastwise.models.core.classes import list_coefficient_indices
from leastwise.models.core.fit import FittedModel
from leastwise.models.term_tests import format_term

type Names = str | Sequence[str] | None


def select_coefficients(fits: Sequence[FittedModel], keep: Names, drop: Names) -> list[str]:
    """Return the coefficient names in `keep`, in order, less those in `drop`. A term stands for its coefficients."""
    members = {name: [name] for fit in fits for name in fit.coef}
    selected = dict.fromkeys(members)
    for fit in fits:
        design = fit.recipe.design
        for term, span in zip(design.terms, design.spans, strict=True):
            indices = list_coefficient_indices(span, design.width, fit.family.predictor_count)
            names = [fit.coefficient_names[index] for index in indices]
            for label in {term.label, format_term(fit.spec.formula, term)} if keep or drop else ():
                members.setdefault(label, []).extend(names)
            for name in names if term.is_smooth else ():  # the coefficients of a spline basis mean nothing singly
                selected.pop(name, None)

    def expand_names(option: str, names: str | Sequence[str]) -> dict[str, None]:
        names = [names] if isinstance(names, str) else list(names)
        _require_known(option, names, members)
        return dict.fromkeys(member for name in names for member in members[name])

    dropped = {} if drop is None else expand_names("drop", drop)
    return [name for name in (selected if keep is None else expand_names("keep", keep)) if name not in dropped]


def resolve_labels(fits: Sequence[FittedModel], labels: Mapping[str, str] | None) -> dict[str, str]:
    """Return the label of each coefficient and response that `labels` renames, itself or through a variable in it."""
    if labels is None:
        return {}
    if not isinstance(labels, Mapping):
        raise LeastwiseError("labels= must be a dict from names to labels, such as {'wt': 'Weight'}.")
    labels = {name: str(label) for name, label in labels.items()}
    variables = {variable.label for fit in fits for variable in fit.recipe.variables}
    names = {name for fit in fits for name in fit.coef}
    _require_known("labels", labels, sorted(names | variables))

    def rename_part(part: str) -> str:
        variable, bracket, level = part.partition("[")
        return labels.get(part, f"{labels[variable]} {bracket}{level}" if variable in labels else part)

    return {name: ":".join(map(rename_part, name.split(":"))) for name in names} | labels


def _require_known(option: str, names: Collection[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise LeastwiseError(f"{option}= names {name!r}, which is in no fit. {suggest_name(str(name), known)}")
