"""The code paths that only large panels reach: lazy level labels and deferred tables."""

import pickle

import numpy as np
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from leastwise.data.integer_levels import build_integer_levels
from leastwise.design.recipe import Recipe
from leastwise.solvers.absorbed import equations, tables
from leastwise.solvers.absorbed.equations import EffectEquations

FORMULA = "y ~ x | worker + firm + year"


def make_panel(worker_count=3000):
    rng = np.random.default_rng(0)
    worker, year = np.divmod(np.arange(4 * worker_count), 4)
    x, errors = rng.standard_normal((2, len(year)))
    columns = {"worker": 3 * worker - 50, "firm": rng.integers(0, 40, len(year)), "year": year, "x": x}
    return pl.DataFrame(columns | {"y": x + np.sin(worker) + errors, "w": rng.uniform(1, 2, len(year))})


def test_integer_levels_equal_their_tuple():
    levels, expected = build_integer_levels(np.arange(-5, 2000)), tuple(map(str, range(-5, 2000)))
    assert levels == expected == pickle.loads(pickle.dumps(levels))
    assert (levels[3], hash(levels), levels.index("7")) == ("-2", hash(expected), 12)


def test_integer_levels_match_text_levels_in_streams_and_files(tmp_path):
    data = make_panel().sample(fraction=1, shuffle=True, seed=0)
    text = data.with_columns(pl.format("w{}", "worker").alias("worker"))
    for index, part in enumerate(data.iter_slices(2500)):
        part.write_parquet(tmp_path / f"{index}.parquet")
    expected = lw.ols(FORMULA, text, cluster="worker", se="CR1")
    fit = lw.ols(FORMULA, tmp_path / "*.parquet", cluster="worker", se="CR1")
    assert fit.se["x"] == pytest.approx(expected.se["x"])
    assert fit.predict(data[:3000]) == pytest.approx(expected.predict(text[:3000]))
    fit.save(tmp_path / "model.json")
    assert lw.load(tmp_path / "model.json").predict(data) == pytest.approx(expected.predict(text))
    with pytest.raises(lw.LeastwiseError, match="'8948'"):
        fit.predict(data.with_columns(pl.col("worker").replace(8947, 8948)))


@pytest.mark.parametrize("weights", [None, "w"])
def test_small_blocks_and_early_merges_do_not_change_the_fit(weights, monkeypatch):
    def compute_estimates():
        fit = lw.ols(FORMULA, make_panel(), weights=weights, cluster="firm", se="CR1")
        return fit.coef["x"], fit.se["x"]

    expected = compute_estimates()
    monkeypatch.setattr(tables, "_MAX_PENDING_ENTRIES", 0)
    monkeypatch.setattr(Recipe, "block_rows", 700)
    assert compute_estimates() == pytest.approx(expected, rel=1e-10)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 25), min_size=2, max_size=4), st.integers(0, 1000), st.booleans())
def test_effects_and_rank_match_dense_least_squares(level_counts, seed, is_direct):
    rng = np.random.default_rng(seed)
    codes = [np.unique(rng.integers(0, count, 60), return_inverse=True)[1] for count in sorted(level_counts)[::-1]]
    indicators, y = [np.eye(c.max() + 1)[c] for c in codes], rng.standard_normal((60, 2))
    products = [a.T @ b for index, a in enumerate(indicators) for b in indicators[index + 1 :]]
    stored = tuple(table if rng.random() < 0.5 else scipy.sparse.csr_array(table) for table in products)
    system, design = EffectEquations(tuple(d.sum(axis=0) for d in indicators), stored), np.hstack(indicators)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(equations, "MAX_DIRECT_LEVELS", 1000 * is_direct)
        (effects, gram), rank = (
            system.solve([d.T @ y for d in indicators], np.square(y).sum(axis=0)),
            system.rank,
        )
    fitted, expected_rank = design @ np.linalg.lstsq(design, y, rcond=1e-10)[0], np.linalg.matrix_rank(design)
    assert design @ np.vstack(effects) == pytest.approx(fitted, abs=1e-7)
    assert gram == pytest.approx(fitted.T @ fitted, abs=1e-9)
    assert rank == expected_rank if is_direct or len(codes) == 2 else rank >= expected_rank


@pytest.mark.parametrize("terms", ["x + w", "log(w) + x", "I(x^2) + w + C(year)"])
def test_cluster_sums_without_an_intercept_match_the_formula(terms, monkeypatch):
    monkeypatch.setattr(Recipe, "block_rows", 700)
    data = make_panel(500).filter(pl.col("worker") != 100)
    fit = lw.ols(f"y ~ 0 + {terms}", data, cluster="worker", se="CR1")
    x, w, years = data["x"].to_numpy(), data["w"].to_numpy(), np.eye(4)[data["year"].to_numpy()]
    design = np.column_stack({"x": [x, w], "l": [np.log(w), x], "I": [x**2, w, years]}[terms[0]])
    influence = np.linalg.pinv(design).T * (data["y"].to_numpy() - fit.predict(data))[:, None]
    scale = 499 / 498 * (len(x) - 1) / (len(x) - design.shape[1])
    expected = np.sqrt(scale * np.square(influence.reshape(499, 4, -1).sum(axis=1)).sum(axis=0))
    assert list(fit.se.values()) == pytest.approx(expected)
