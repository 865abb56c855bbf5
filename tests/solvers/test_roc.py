"""The AUC and the ROC curve of merged histograms equal scikit-learn's."""

from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from leastwise.solvers.roc import ScoreHistogram


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.booleans(), st.sampled_from([np.inf, 21]), st.integers(1, 9))
def test_tied_scores_are_exact_up_to_max_bins(seed, is_weighted, max_bins, block_count):
    rng = np.random.default_rng(seed)
    scores = rng.integers(-10, 11, 300) / 4  # 21 distinct values
    is_event, weights = scores + rng.logistic(size=300) > 2, rng.uniform(0.1, 9, 300) if is_weighted else None
    blocks = (
        ScoreHistogram.from_scores(scores[rows], is_event[rows], weights[rows] if is_weighted else None, max_bins)
        for rows in np.array_split(np.argsort(is_event), block_count)  # so that some blocks lack a class
    )
    histogram = reduce(ScoreHistogram.merge, blocks)
    assert histogram.compute_auc() == pytest.approx(metrics.roc_auc_score(is_event, scores, sample_weight=weights))
    expected = metrics.roc_curve(is_event, scores, sample_weight=weights, drop_intermediate=False)[:2]
    assert histogram.compute_roc_curve() == pytest.approx(np.array(expected), abs=1e-12)
