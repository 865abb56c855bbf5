import numpy as np
import pytest

from leastwise.design.one_hot import OneHotCoding
from leastwise.design.preparation import prepare_dataset

FORMULAS = ["a + b + x", "a * b * c", "x * a * b", "0 + a + b", "0 + b + a * x", "a / c", "a:b + a:b:c", "x:a + x:c"]


@pytest.mark.parametrize("right", [*FORMULAS, "poly(x, 2) * c + b", "b:x + x + one * a", "b * c", "a:b + c"])
def test_contrasts_predict_as_the_one_hot_coefficients_do(right):
    rng = np.random.default_rng(0)
    data = {name: rng.choice(list("pqrstuvw")[:k], 400) for name, k in {"a": 3, "b": 2, "c": 7, "one": 1}.items()}
    dataset = prepare_dataset(f"y ~ {right}", data | {"x": rng.random(400), "y": rng.random(400)})
    coding, rows = OneHotCoding.from_design(dataset.recipe.design), dataset.get_pilot_rows()
    full, coefficients = coding.build_matrix(rows).toarray(), rng.standard_normal((3, coding.full_design.width))
    np.testing.assert_array_equal(full[:, coding.reported_indices], rows.x.toarray())
    np.testing.assert_allclose(rows.x.dot(coding.to_contrasts(coefficients).T), full @ coefficients.T, atol=1e-12)
