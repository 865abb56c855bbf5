"""The rule by which terms are selected, and the fit that results."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import log
from typing import Any

import numpy as np

from leastwise.data.source import Source
from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Recipe
from leastwise.design.terms import Design, build_coded_terms
from leastwise.design.variables import Variable
from leastwise.io.sources import is_table
from leastwise.models.core.fit import FittedModel, ModelPart
from leastwise.models.core.linear_predictor import LinearPredictor
from leastwise.models.core.new_data import open_new_source
from leastwise.models.core.residual_variance import HeldOutError
from leastwise.notices import Notice
from leastwise.resampling.compact_folds import CompactFold, generate_compact_folds
from leastwise.resampling.cross_validation import CrossValidationResult, FoldScore, cross_validate
from leastwise.resampling.folds import Folds, build_folds
from leastwise.resampling.spec import FoldScheme
from leastwise.solvers.subset_selection.compression import CompressedData, compress_dataset
from leastwise.solvers.subset_selection.search import SubsetSearch, compute_test_rss, find_subsets

_ROWS_PER_CANDIDATE = 100  # with more, selection biases the residual variance by under 2%


@dataclass(frozen=True)
class SelectionRule:
    """How to select among the terms of `candidates`. A subset holds indices into `free_terms`."""

    candidates: Design
    forced: tuple[int, ...]  # the indices of the terms that every subset includes
    method: str
    criterion: str
    max_terms: int  # besides the forced ones

    @property
    def free_terms(self) -> list[int]:
        return [index for index in range(len(self.candidates.terms)) if index not in self.forced]

    def is_wide(self, row_count: int) -> bool:
        """Return whether the candidates could interpolate `row_count` rows."""
        return self.candidates.width >= row_count

    def list_terms(self, subset: Sequence[int]) -> list[int]:
        """Return the indices of the forced terms and those of `subset`."""
        free_terms = self.free_terms
        return sorted([*self.forced, *(free_terms[index] for index in subset)])

    def list_columns(self, subset: Sequence[int]) -> list[int]:
        """Return the design columns of the intercept and of `list_terms`."""
        columns = (column for term in self.list_terms(subset) for column in self.candidates.spans[term])
        return [*range(self.candidates.intercept), *columns]

    def build_search(self, row_count: int) -> SubsetSearch:
        design, free_terms, forced_columns = self.candidates, self.free_terms, np.array(self.list_columns(()), int)
        indices, parents = {term: index for index, term in enumerate(free_terms)}, find_parent_terms(design)
        penalty, max_columns = log(row_count) if self.criterion == "bic" else 2.0, design.width
        uses_cv = self.criterion == "cv"
        if self.is_wide(row_count):
            # The likelihood is unbounded. 2 log p is the expected gain of the best of p null columns.
            penalty += 0 if uses_cv else 2 * log(design.width)
            max_columns = max(row_count - len(forced_columns), 0) // 2
        spans = [design.spans[term] for term in free_terms]
        required = [frozenset(indices[other] for other in parents[term] if other in indices) for term in free_terms]
        return SubsetSearch(forced_columns, spans, required, self.method, penalty, self.max_terms, max_columns, uses_cv)

    def cross_validate(
        self, dataset: Dataset, compressed: CompressedData, folds: Folds, limits: Sequence[int]
    ) -> CrossValidationResult:
        """Repeat the search in each fold, and score its subset under each limit on the number of free terms."""

        def score_fold(fold: CompactFold) -> FoldScore:
            search = self.build_search(fold.train_count)
            # The folds share half the operation limit. A search finds the optimum long before it proves optimality.
            search = replace(search, max_operations=search.max_operations / len(folds) / 2)
            subsets = find_subsets(search, fold.train, fold.train_count).subsets
            selected = [subsets[limit] for limit in limits]
            rss = {s: compute_test_rss(fold.train, fold.test, self.list_columns(s)) for s in set(selected)}
            return FoldScore(np.array([rss[subset] for subset in selected]), fold.test_weight, fold.test_count)

        return cross_validate(score_fold, generate_compact_folds(dataset, compressed, folds), folds.scheme)


def find_parent_terms(design: Design) -> list[set[int]]:
    """Return the terms that each term requires: its marginal terms, and any other that its coding depends on."""
    terms_by_variable: dict[Variable, list[int]] = {}
    parents: list[set[int]] = []
    products = [term.variables for term in design.terms]

    def count_full_codings(index: int, others: set[int]) -> int:
        terms = build_coded_terms([products[other] for other in sorted({*others, index})], design.intercept)
        return sum(terms[-1].full_coding)

    for index, term in enumerate(design.terms):
        overlapping = {other for variable in term.variables for other in terms_by_variable.get(variable, ())}
        required = {other for other in overlapping if set(products[other]) < set(term.variables)}
        # In 0 + a + b, the factor b omits its first level only because of a.
        if not all(term.full_coding) and count_full_codings(index, required) > sum(term.full_coding):
            for other in range(index):
                if count_full_codings(index, {*required, other}) < count_full_codings(index, required):
                    required.add(other)
        parents.append(required.union(*(parents[other] for other in required)))
        for variable in term.variables:
            terms_by_variable.setdefault(variable, []).append(index)
    return parents


@dataclass(frozen=True, eq=False)
class SearchPart(ModelPart):
    """Least squares on terms that were chosen by looking at the response, which invalidates the usual tests."""

    fold_scheme: FoldScheme | None  # None if no cross-validation took part

    def build_linear_predictor(self, fit: FittedModel) -> LinearPredictor:
        """A prediction interval must still widen away from the data."""
        assert fit.bread is not None
        estimate = replace(fit.estimate, covariance=fit.bread * fit.statistics["sigma"] ** 2)
        return LinearPredictor(estimate, fit.family, fit.basis, fit.bread)


@dataclass(frozen=True, eq=False)
class CurvePart(SearchPart):
    feature: str
    degrees: tuple[int, ...]  # those tried; for a spline, its degrees of freedom
    training_rmse: np.ndarray
    held_out_rmse: np.ndarray


@dataclass(frozen=True, eq=False)
class SelectionPart(SearchPart):
    rule: SelectionRule
    validated_variance: float | None = None  # of a held-out row of weight 1, if the search already measured it

    def list_rejected_terms(self, fit: FittedModel) -> tuple[str, ...]:
        selected = {term.label for term in fit.recipe.design.terms}
        return tuple(term.label for term in self.rule.candidates.terms if term.label not in selected)

    def open_new_data(self, fit: FittedModel, new: Any) -> Source:
        """An array may have all the candidate columns, or just the chosen ones."""
        candidates = Recipe(self.rule.candidates)
        shape = getattr(new, "shape", ()) if is_table(new) or hasattr(new, "shape") else np.array(new, object).shape
        has_all = (*shape, 1, 1)[1] == len(candidates.design.columns)
        return open_new_source(new, candidates if has_all else fit.recipe, by_position=fit.spec.formula.is_positional)

    def compute_held_out_error(self, fit: FittedModel) -> HeldOutError:
        """Cross-validate the whole search, since the chosen model's residuals understate its error."""
        rule, row_count, variance = self.rule, int(fit.statistics["n"]), self.validated_variance
        if variance is None and row_count > _ROWS_PER_CANDIDATE * rule.candidates.width:
            variance = fit.statistics["sigma"] ** 2
        else:
            if variance is None:
                dataset = fit.require_dataset("The error on new rows")
                dataset = replace(dataset, recipe=replace(dataset.recipe, design=rule.candidates))
                result = rule.cross_validate(dataset, compress_dataset(dataset), build_folds(dataset), [rule.max_terms])
                variance = float(result.loss_sums[0]) / result.row_count
            variance /= 1 + fit.estimate.basis.rank / row_count  # intervals add the coefficients' own error back
        return HeldOutError(max(variance, fit.statistics["sigma"] ** 2), fit.statistics["df_resid"])


def remove_tests(fit: FittedModel) -> FittedModel:
    """Return the fit without its covariance and F test, which are invalid after selection."""
    statistics = {name: value for name, value in fit.statistics.items() if name not in ("f_statistic", "f_p_value")}
    notices = (*fit.notices, Notice("no_tests_after_selection"))
    return replace(fit, estimate=replace(fit.estimate, covariance=None), statistics=statistics, notices=notices)
