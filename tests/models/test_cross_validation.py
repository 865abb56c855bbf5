"""The shared cross-validation loop, against exact arithmetic."""

import numpy as np
import pytest
from helpers import approx

from leastwise.resampling.cross_validation import FoldScore, cross_validate
from leastwise.resampling.spec import CrossValidationSpec, FoldScheme


def cross_validate_table(mean_losses, weights, **options):
    def score_fold(index):
        return FoldScore(np.multiply(mean_losses[index], weights[index]), weights[index], weights[index])

    return cross_validate(score_fold, range(len(weights)), FoldScheme("random", len(weights)), **options)


@pytest.mark.parametrize("use_threads", [False, True])
def test_folds_are_weighted_and_empty_folds_are_omitted(use_threads):
    result = cross_validate_table([[1, 8], [9, 9], [5, 4]], [3, 0, 1], use_threads=use_threads)
    assert result.fold_errors.tolist() == [[1, 8], [5, 4]]
    assert result.errors == approx([2, 7])
    assert result.standard_errors == approx([3**0.5, 3**0.5])
    assert result.row_count == 4


def test_selection_takes_the_simplest_candidate_within_the_margin():
    result = cross_validate_table([[9, 2.5, 1.1, 1, 1], [9, 3, 3.1, 3, 3]], [1, 1])
    assert result.select_candidate("min") == 3
    assert result.select_candidate("min", tolerance=0.2) == 2
    assert result.select_candidate("1se") == 1
    assert result.compare_candidates(1, 3) == approx((0.75, 0.75))


def test_a_generator_of_splits_is_consumed_once():
    splits = [([0, 1], [2]), ([1, 2], [0])]
    assert CrossValidationSpec.from_options(iter(splits)).folds.pairs == tuple(splits)
