"""Selection of a polynomial's degree or a spline's degrees of freedom by cross-validation."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.data.columns import ColumnKind
from leastwise.data.source import Source
from leastwise.design.dataset import Dataset
from leastwise.design.learning import learn_recipe
from leastwise.design.recipe import Recipe
from leastwise.design.syntax import Constant, build_call
from leastwise.design.terms import Design
from leastwise.design.variables import NumericVariable
from leastwise.errors import LeastwiseError, Option, suggest_name
from leastwise.models.core.estimators import CurveSelection
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.spec import ModelSpec
from leastwise.models.linear.least_squares import fit_least_squares
from leastwise.models.linear.selected import CurvePart, remove_tests
from leastwise.notices import Notice
from leastwise.resampling.compact_folds import CompactFold, generate_compact_folds
from leastwise.resampling.cross_validation import FoldScore, cross_validate
from leastwise.resampling.folds import Folds, build_folds
from leastwise.solvers.subset_selection.compression import CompressedData, compress_dataset
from leastwise.solvers.subset_selection.search import compute_test_rss

_WARNING_RMSE_RATIO = 1.02  # of a degree's held-out RMSE to the selected degree's


@dataclass(frozen=True, eq=False)
class _CompressedFolds:
    design: Design
    data: CompressedData
    folds: list[CompactFold]


@dataclass(frozen=True, eq=False)
class _DegreeCandidate:
    degree: int
    training_rss: float
    fold_errors: np.ndarray  # each fold's held-out RSS over the mean weight of a fold
    mse_tolerance: float  # the size of rounding error

    @property
    def rmse(self) -> float:
        return float(self.fold_errors.mean()) ** 0.5


def select_curve(spec: ModelSpec, source: Source) -> FittedModel:
    options, dataset = spec.estimator, spec.prepare_dataset(source)
    assert isinstance(options, CurveSelection)
    variable, folds = _find_feature(dataset.recipe, options.feature), build_folds(dataset, spec.cross_validation)
    function, degree = "poly" if options.kind == "poly" else "ns", options.degree
    expand = partial(_expand_variable, dataset, variable, function)
    candidates = list(_generate_candidates(expand, max(options.max_degree, degree or 0), folds, function == "poly"))
    best = _select_candidate(candidates)
    used = next((candidate for candidate in candidates if candidate.degree == (degree or best.degree)), None)
    if used is None:
        raise LeastwiseError(
            t"{Option('degree', degree)} needs more rows, or more distinct values of {variable.label}. "
            t"The data allows up to {candidates[-1].degree}."
        )
    fit = fit_least_squares(spec, expand(used.degree))
    total_weight = dataset.reduce(lambda rows: float(rows.apply_weights(np.ones(len(rows))).sum()))
    training_rmse = np.sqrt([candidate.training_rss / total_weight for candidate in candidates])
    degrees = tuple(candidate.degree for candidate in candidates)
    held_out_rmse = np.array([candidate.rmse for candidate in candidates])
    fit = replace(
        fit,
        statistics={**fit.statistics, "degree": used.degree, "cv_rmse": used.rmse},
        notices=(*fit.notices, *_list_degree_notices(candidates, best, used, int(options.max_degree))),
        part=CurvePart(folds.scheme, variable.label, degrees, training_rmse, held_out_rmse),
    )
    return fit if degree else remove_tests(fit)


def _find_feature(recipe: Recipe, label: str | None) -> NumericVariable:
    variables = {
        variable.label: variable
        for variable in recipe.design.variables
        if isinstance(variable, NumericVariable) and recipe.kinds[variable.columns[0]] is not ColumnKind.BOOLEAN
    }
    if not variables:
        raise LeastwiseError("A curve needs a number or a date on the right of the ~.")
    if label is not None and label not in variables:
        hint = suggest_name(str(label), variables)
        raise LeastwiseError(t"{Option('feature', label)} is not a numeric term of the formula. {hint}")
    variable = variables[label or next(iter(variables))]
    if getattr(variable.expression, "function", "") in ("poly", "bs", "ns", "fill"):
        inner = variable.expression.children[0]
        raise LeastwiseError(
            t"Cannot expand {variable.label} into a curve. Write {inner} instead; {Option('degree')} sets the degree."
        )
    return variable


def _generate_candidates(
    expand: Callable[[int], Dataset], max_degree: int, folds: Folds, is_nested: bool
) -> Iterator[_DegreeCandidate]:
    """Yield each degree while it raises the design's rank and that stays below every fold's training row count."""
    rank = 0
    for degree, (compressed, columns) in enumerate(_generate_designs(expand, max_degree, folds, is_nested), 1):
        if degree > 1 and not rank < len(columns) < min(fold.train_count for fold in compressed.folds):
            return
        rank, rows = len(columns), compressed.data.rows
        mean_weight = float(np.mean([fold.test_weight for fold in compressed.folds]))
        score_fold = partial(_score_fold, columns, mean_weight)
        fold_errors = cross_validate(score_fold, compressed.folds, folds.scheme).fold_errors[:, 0]
        mse_tolerance = 1e-20 * float(rows[:, -1] @ rows[:, -1]) / mean_weight
        yield _DegreeCandidate(degree, compute_test_rss(rows, rows, columns), fold_errors, mse_tolerance)


def _generate_designs(
    expand: Callable[[int], Dataset], max_degree: int, folds: Folds, is_nested: bool
) -> Iterator[tuple[_CompressedFolds, np.ndarray]]:
    """Yield, for each degree from 1, compressed rows and the independent columns of them that form its design."""

    def compress(degree: int) -> _CompressedFolds | None:
        try:
            dataset = expand(degree)
        except LeastwiseError:  # too few distinct values
            return None
        data = compress_dataset(dataset)
        return _CompressedFolds(dataset.recipe.design, data, list(generate_compact_folds(dataset, data, folds)))

    # The highest polynomial has the columns of all lower ones, so its passes serve them too. Degree 1 is not centred.
    highest = compress(max_degree) if is_nested and max_degree > 1 else None
    for degree in range(1, max_degree + 1):
        if degree > 1 and highest and not len(highest.data.basis.aliased):
            yield highest, np.flatnonzero(_list_column_degrees(highest.design, expand(1).recipe.design) <= degree)
        elif compressed := compress(degree):
            yield compressed, compressed.data.basis.retained
        else:
            return


def _list_column_degrees(expanded: Design, linear: Design) -> np.ndarray:
    """Return each column's degree in the polynomial that replaced a variable of `linear`; 0 for other columns."""
    degrees = np.zeros(expanded.width, int)
    for term, linear_term, span in zip(expanded.terms, linear.terms, expanded.spans, strict=True):
        for index, variable in enumerate(term.variables):
            if variable != linear_term.variables[index]:
                degrees[span] = 1 + np.unravel_index(np.arange(term.width), term.variable_widths, order="F")[index]
    return degrees


def _score_fold(columns: np.ndarray, mean_weight: float, fold: CompactFold) -> FoldScore:
    """Every fold is given the mean weight, so that an unweighted mean over folds is the pooled MSE."""
    return FoldScore(np.array([compute_test_rss(fold.train, fold.test, columns)]), mean_weight, fold.test_count)


def _expand_variable(dataset: Dataset, variable: NumericVariable, function: str, degree: int) -> Dataset:
    """Return the dataset with `variable` replaced by `function(variable, degree)` in every term."""
    if degree == 1:
        return dataset
    expanded = NumericVariable(build_call(function, variable.expression, Constant(float(degree))))
    recipe = replace(dataset.recipe, design=dataset.recipe.design.replace_variables({variable: expanded}))
    return replace(dataset, recipe=learn_recipe(recipe, dataset.source))


def _select_candidate(candidates: list[_DegreeCandidate]) -> _DegreeCandidate:
    """Return the lowest degree within one paired standard error of the minimum held-out MSE."""
    minimum = min(candidates, key=lambda candidate: candidate.rmse)

    def is_tied(candidate: _DegreeCandidate) -> bool:
        differences = candidate.fold_errors - minimum.fold_errors
        standard_error = differences.std() / len(differences) ** 0.5  # divisor k, unlike `compare_candidates`
        return bool(differences.mean() <= standard_error + candidate.mse_tolerance)

    return next(filter(is_tied, candidates))


def _list_degree_notices(
    candidates: list[_DegreeCandidate], best: _DegreeCandidate, used: _DegreeCandidate, max_degree: int
) -> list[Notice]:
    def is_worse(candidate: _DegreeCandidate) -> bool:
        return candidate.rmse**2 > (_WARNING_RMSE_RATIO * best.rmse) ** 2 + best.mse_tolerance

    if used is not best and is_worse(used):
        parameters = {"degree": used.degree, "rmse": used.rmse, "best_degree": best.degree, "best_rmse": best.rmse}
        return [Notice("degree_overfits" if used.degree > best.degree else "degree_underfits", parameters)]
    if best.degree == max_degree > 1:
        return [Notice("highest_degree_best", {"degree": max_degree})]
    if used is best and is_worse(candidates[-1]):
        degrees = [candidate.degree for candidate in candidates if candidate is best or not is_worse(candidate)]
        return [Notice("overfitting_onset", {"degree": max(degrees) + 1})]
    return []
