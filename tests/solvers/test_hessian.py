"""The multinomial Hessian, against its definition."""

from itertools import combinations_with_replacement

import numpy as np
import pytest
from numpy.testing import assert_allclose

from leastwise.design.matrix import Matrix
from leastwise.solvers.glm import hessian


@pytest.mark.parametrize("predictor_count", [2, 5, 6, 12])
def test_blocks_assemble_to_the_sum_of_kronecker_products(predictor_count, monkeypatch):
    monkeypatch.setattr(hessian, "_MAX_PRODUCT_CELLS", 70)
    rng = np.random.default_rng(0)
    x, mean = rng.standard_normal((30, 3)), rng.dirichlet(np.ones(predictor_count + 1), 30)[:, 1:]
    pairs = combinations_with_replacement(range(predictor_count), 2)
    row_weights = (mean[:, j] * (1 - mean[:, k] if j == k else mean[:, k]) for j, k in pairs)
    blocks = hessian.compute_hessian_blocks(Matrix.from_dense(x, intercept=True), row_weights, predictor_count)
    rows = zip(mean, np.column_stack([np.ones(30), x]), strict=True)
    expected = sum(np.kron(np.diag(p) - np.outer(p, p), np.outer(row, row)) for p, row in rows)
    assert_allclose(hessian.assemble_hessian(blocks), expected, atol=1e-12)
