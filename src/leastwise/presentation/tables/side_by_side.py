"""Several fits in one table, as papers print them."""

import io
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from math import isnan, nan
from pathlib import Path
from typing import Any

import numpy as np
lazy import polars as pl

from leastwise.data.placeholders import get_display_name
from leastwise.effects.ratios import exponentiate_terms
from leastwise.errors import LeastwiseError, format_list
from leastwise.formatting import format_number
from leastwise.io.atomic_write import PathLike, write_atomically
from leastwise.models.additive.result import AdditivePart
from leastwise.models.core.estimators import Gee, Mixed
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.robust_view import list_classical_error_notices
from leastwise.models.term_tests import compute_term_table
from leastwise.notices import Notice
from leastwise.presentation.estimators import format_title
from leastwise.presentation.labels import get_response_label
from leastwise.presentation.method import describe_method
from leastwise.presentation.notices import format_notices
from leastwise.presentation.page import Grid, Page, Paragraph, Renderable
from leastwise.presentation.statistics import STATISTIC_FORMATS, get_displayed_statistics
from leastwise.presentation.tables.markup import render_latex_table, render_markdown_table
from leastwise.presentation.tables.selection import Names, resolve_labels, select_coefficients
from leastwise.presentation.tables.word import render_word_table
lazy from leastwise.io.csv_output import write_csv

_STAR_LEVELS = (0.05, 0.01, 0.001)
_STATISTICS = ("r2", "adjusted_r2", "within_r2", "auc", "sigma", "log_likelihood", "aic", "bic")
_FORMATS = frozendict(STATISTIC_FORMATS, within_r2=("Within R²", STATISTIC_FORMATS["r2"][1]))
_COVARIANCE_LABELS = frozendict(
    classical="Classical",
    design="HC2",
    gee="Clustered",
    attenuation="Sandwich",
    sandwich="Sandwich",
    stated="Stated",
    ar1="AR(1)",
)
_HTML_DOCUMENT = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>Regression table</title><style>
table {{ border-collapse: collapse; border-block: 2px solid }}
th, td {{ padding: 0.1em 0.6em }}
tbody tr:is(:first-child, :nth-child({statistics_start})) {{ border-top: 1px solid }}
p {{ font-size: smaller }}
</style></head><body>{body}</body></html>
"""


@dataclass(frozen=True, repr=False)
class SideBySide(Renderable):
    """One column for each fit. It prints as text, and shows as HTML in a notebook."""

    grid: Grid
    coefficient_row_count: int  # the row at which the coefficients end
    notes: tuple[str, ...]
    input_paths: tuple[str, ...] = ()  # the files that `save` must not replace

    def build_page(self) -> Page:
        return Page([self.grid, Paragraph(" ".join(self.notes))])

    def text(self) -> str:
        """The table as aligned plain text."""
        return self.build_page().render_text()

    def html(self) -> str:
        """The table as a fragment of HTML."""
        return self.build_page().render_html()

    def markdown(self) -> str:
        """The table as GitHub's Markdown."""
        return render_markdown_table(self.grid, " ".join(self.notes))

    def latex(self) -> str:
        """The table as a `tabular`, with the rules of booktabs if the document loads it. It needs no package."""
        return render_latex_table(self.grid, " ".join(self.notes), [self.coefficient_row_count])

    def csv(self) -> str:
        """The table as CSV, with the notes in its last row."""
        notes = [" ".join(self.notes), *[""] * (len(self.grid.header) - 1)]
        # Headings may repeat, which column names cannot, so they are a row and the generated header is removed.
        frame = pl.DataFrame([["term", *self.grid.header[1:]], *self.grid.rows, notes], orient="row")
        write_csv([(frame, {})], output := io.BytesIO())
        return output.getvalue().decode().partition("\n")[2]

    def save(self, path: PathLike) -> None:
        """Write the table in the format of the suffix of `path`: .tex, .md, .html, .csv, .txt or .docx."""
        content: str | bytes
        match Path(path).suffix.lower():
            case ".tex":
                content = self.latex() + "\n"
            case ".md":
                content = self.markdown() + "\n"
            case ".txt":
                content = self.text() + "\n"
            case ".csv":
                content = self.csv()
            case ".html":
                content = _HTML_DOCUMENT.format(statistics_start=self.coefficient_row_count + 1, body=self.html())
            case ".docx":
                content = render_word_table(self.grid, " ".join(self.notes), [self.coefficient_row_count])
            case suffix:
                raise LeastwiseError(f"A table is saved as .tex, .md, .html, .csv, .txt or .docx, not as {suffix!r}.")
        write_atomically(path, content, self.input_paths)


def table(
    *fits: FittedModel,
    names: Sequence[str] | None = None,
    digits: int = 4,
    stars: bool = False,
    keep: Names = None,
    drop: Names = None,
    labels: Mapping[str, str] | None = None,
    exponentiate: bool | Sequence[bool] = False,
    intervals: bool | None = None,
    level: float = 0.95,
) -> SideBySide:
    """Set fits side by side: each coefficient above its standard error or interval, then the statistics of fit.

    The result has `.text()`, `.markdown()`, `.html()`, `.latex()`, `.csv()` and `.save(path)`.

    Args:
        fits: Fits of any kinds, also loaded ones.
        names: A heading for each; by default (1), (2), ...
        digits: Significant digits of the coefficients.
        stars: Whether to mark p-values below 0.05, 0.01 and 0.001.
        keep: The coefficients or formula terms to show, in this order; by default all.
        drop: The coefficients or formula terms to omit.
        labels: The text to show for a coefficient, a variable or a response, by its name.
        exponentiate: Whether to show exp(coefficient), such as odds ratios; one value, or one for each fit.
        intervals: Whether to show confidence intervals instead of standard errors; by default, with `exponentiate`.
        level: The confidence level of the intervals.
    """
    if not fits or not all(isinstance(fit, FittedModel) for fit in fits):
        raise LeastwiseError("lw.table takes one or more fits, as in lw.table(first, second) or lw.table(*fits).")
    headings = [f"({k + 1})" for k in range(len(fits))] if names is None else list(map(str, names))
    if isinstance(names, str) or len(headings) != len(fits):
        raise LeastwiseError(f"names= must be a list with a heading for each of the {len(fits)} fits.")
    if not isinstance(digits, int) or not 1 <= digits <= 17:
        raise LeastwiseError(f"digits={digits!r} must be an integer from 1 to 17.")
    flags = np.asarray(exponentiate)
    if flags.dtype != bool or flags.shape not in ((), (len(fits),)):
        raise LeastwiseError(f"exponentiate= must be True, False, or a list of one for each of the {len(fits)} fits.")
    is_exponentiated = np.broadcast_to(flags, len(fits)).tolist()
    intervals = any(is_exponentiated) if intervals is None else intervals
    label_by_name, terms = resolve_labels(fits, labels), select_coefficients(fits, keep, drop)
    cells, out_of_range_terms = [], set[str]()
    for fit, flag in zip(fits, is_exponentiated, strict=True):
        columns = compute_term_table(fit, level)
        if flag:
            columns, is_out_of_range = exponentiate_terms(columns)
            out_of_range_terms.update(compress(columns["term"], is_out_of_range))
        cells.append(_format_coefficients(columns, digits, stars, intervals))
    coefficients = _build_coefficient_rows(cells, terms, label_by_name)
    grid = Grid(["", *headings], [*coefficients, *_build_statistic_rows(fits, label_by_name)])
    interval_note = f"{100 * level:g}% confidence intervals are in brackets."
    note = interval_note if intervals else "Standard errors are in parentheses."
    notes = [note] * any(fit.estimate.covariance is not None for fit in fits)
    notes += ["* p < 0.05, ** p < 0.01, *** p < 0.001."] * stars + _describe_methods(fits, headings, is_exponentiated)
    notes += format_notices([Notice("ratio_out_of_range")] if out_of_range_terms.intersection(terms) else [])
    return SideBySide(grid, len(coefficients), tuple(notes), tuple(path for fit in fits for path in fit.input_paths))


def _format_coefficients(
    columns: Mapping[str, Any], digits: int, stars: bool, intervals: bool
) -> dict[str, tuple[str, str]]:
    cells = {}
    for index, term in enumerate(columns["term"]):
        values = (columns[name][index] for name in ("estimate", "std_error", "conf_low", "conf_high"))
        estimate, error, low, high = (format_number(value, digits) for value in values)
        marks = "*" * (stars * sum(columns["p_value"][index] < threshold for threshold in _STAR_LEVELS))
        uncertainty = f"[{low}, {high}]" if intervals else f"({error})"
        cells[term] = (estimate + marks, "" if isnan(columns["std_error"][index]) else uncertainty)
    return cells


def _build_coefficient_rows(
    cells: Sequence[Mapping[str, tuple[str, str]]], terms: Sequence[str], labels: Mapping[str, str]
) -> list[list[str]]:
    rows = []
    for term in terms:
        estimates, errors = zip(*(column.get(term, ("", "")) for column in cells), strict=True)
        rows += [[labels.get(term, term), *estimates], *[["", *errors]] * any(errors)]
    return rows


def _format_covariance(fit: FittedModel) -> str:
    """Return the kind of standard errors in a word or two; empty if the fit has none."""
    spec = fit.covariance_spec
    if fit.estimate.covariance is None:
        return ""
    if fit.recipe.random_effects and spec.is_classical:
        return "Model-based"
    return f"Clustered ({spec.kind})" if spec.kind.startswith("CR") else _COVARIANCE_LABELS.get(spec.kind, spec.kind)


def _list_groupings(fit: FittedModel) -> list[tuple[str, str, str]]:
    """Return the role, the name and the cell of each grouping (its level count) and each smooth (its edf)."""
    spec = fit.covariance_spec
    groups = [("Random effects", part.group.label, len(part.group.levels)) for part in fit.recipe.random_effects]
    groups += [("Fixed effects", factor.label, len(factor.levels)) for factor in fit.recipe.absorbed]
    groups += [("Clusters", name, count) for name, count in zip(spec.clusters, spec.cluster_counts, strict=False)]
    if isinstance(fit.spec.estimator, Gee):
        groups.append(("Clusters", ":".join(fit.spec.groups), int(fit.statistics["n_groups"])))
    cells = [(role, get_display_name(name), f"{count:,}") for role, name, count in groups]
    smooths, terms = fit.part.smooths if isinstance(fit.part, AdditivePart) else (), fit.recipe.design.terms
    return cells + [("Smooth (edf)", terms[smooth.term_index].label, f"{smooth.edf:.2f}") for smooth in smooths]


def _build_statistic_rows(fits: Sequence[FittedModel], labels: Mapping[str, str]) -> list[list[str]]:
    stats = list(map(get_displayed_statistics, fits))
    groupings = [
        {f"{role}: {labels.get(name, name)}": cell for role, name, cell in _list_groupings(fit)} for fit in fits
    ]
    distinct_labels = dict.fromkeys(label for cells in groupings for label in cells)
    grouping_labels = sorted(distinct_labels, key=lambda label: label.partition(":")[0], reverse=True)
    rows = [
        ["Model", *(format_title(fit) for fit in fits)],
        ["Response", *(labels.get(name, name) for name in map(get_response_label, fits))],
        ["Standard errors", *map(_format_covariance, fits)],
        *([label, *(cells.get(label, "") for cells in groupings)] for label in grouping_labels),
        ["Rows", *(f"{values['n']:,.0f}" for values in stats)],
    ]
    for name in _STATISTICS:
        label, format_value = _FORMATS[name]
        rows.append([label, *("" if isnan(values.get(name, nan)) else format_value(values[name]) for values in stats)])
    return [row for row in rows if any(row[1:])]


def _describe_methods(fits: Sequence[FittedModel], headings: Sequence[str], is_exponentiated: list[bool]) -> list[str]:
    methods: dict[str, list[str]] = {}
    for fit, heading, flag in zip(fits, headings, is_exponentiated, strict=True):
        phrases = [*describe_method(fit), *["coefficients are exponentiated"] * flag]
        methods.setdefault("; ".join(phrases), []).append(heading)
    notes = [f"{', '.join(headings_used)}: {method}." for method, headings_used in methods.items() if method]
    for fit, heading in zip(fits, headings, strict=True):
        notes += [f"{heading}: {note}" for note in format_notices(list_classical_error_notices(fit))]
    return [*notes, *_generate_comparability_notes(fits)]


def _generate_comparability_notes(fits: Sequence[FittedModel]) -> Iterator[str]:
    """Yield a note for each reason why the numbers in one row of the table do not compare."""
    references = {(factor.label, factor.levels[0]) for fit in fits for factor in fit.recipe.design.factors}
    if names := sorted(name for name, count in Counter(name for name, _ in references).items() if count > 1):
        yield f"The fits differ in the reference level of {format_list(names)}, so those coefficients do not compare."
    uses_reml = [
        isinstance(fit.spec.estimator, Mixed) and fit.spec.estimator.reml and fit.family.has_additive_errors
        for fit in fits
    ]
    if len({(get_response_label(fit), fit.statistics["n"]) for fit in fits}) > 1:
        yield "The fits differ in their rows or response, so their R², likelihood, AIC and BIC do not compare."
    elif len({fit.recipe.weights for fit in fits}) > 1:
        yield "The fits differ in their weights, so their R² and residual SD do not compare."
    elif any(uses_reml) and (not all(uses_reml) or len({frozenset(fit.coefficient_names) for fit in fits}) > 1):
        yield "A REML likelihood, AIC or BIC compares only with REML fits of the same fixed terms. Use reml=False."
