"""Sampling weights that leave almost no effective sample."""

import numpy as np
import pytest

import leastwise as lw


def simulate_table(first_weight):
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    return {"x": x, "y": x + noise, "w": np.append(first_weight, np.ones(199))}


@pytest.mark.parametrize(
    ("weight", "weight_type", "is_noted"), [(1e4, None, True), (1e4, "precision", False), (30, None, False)]
)
def test_a_dominant_sampling_weight_has_a_notice(weight, weight_type, is_noted):
    fit = lw.ols("y ~ x", simulate_table(weight), weights="w", weight_type=weight_type)
    counts = [notice.parameters["effective_count"] for notice in fit.notices if notice.code == "dominant_weights"]
    assert counts == pytest.approx([(weight + 199) ** 2 / (weight**2 + 199)] * is_noted)


def test_a_robust_fit_counts_the_effective_rows():
    fit = lw.fit_robust("y ~ x", simulate_table(120), weights="w")
    assert [notice.parameters["row_count"] for notice in fit.notices if notice.code == "robust_few_rows"] == [7]
