"""Beyond a documented limit, a fit raises before any large allocation."""

import tracemalloc

import numpy as np
import pytest

import leastwise as lw

ROWS = np.arange(24_000)
DATA = {"y": np.sin(ROWS), "x": np.cos(ROWS), "a": ROWS % 7001, "b": ROWS % 6007, "c": ROWS % 10_001}


@pytest.mark.parametrize(
    ("model", "formula", "limit"),
    [
        ("ols", "y ~ C(a) + C(b)", "12,000"),
        ("lasso", "y ~ C(a) * C(b)", "1,000,000"),
        ("ols", "y ~ C(c)", "10,000"),
        ("ols", "y ~ " + "(" * 2000 + "x" + ")" * 2000, "60 deep"),
        ("ols", "y ~ poly(x, 501)", "500"),
    ],
    ids=["width", "penalised width", "levels", "depth", "degree"],
)
def test_limit_raises_before_allocating(model, formula, limit):
    fit = getattr(lw, model)
    tracemalloc.start()
    try:
        with pytest.raises(lw.LeastwiseError, match=limit):
            fit(formula, DATA)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
