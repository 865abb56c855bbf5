"""Scans share their passes over the rows."""

import numpy as np
from catalogue import simulate_table

import leastwise as lw
from leastwise.design.dataset import Dataset
from leastwise.design.scans import run_scans


def count_passes(monkeypatch):
    passes, reduce = [], Dataset.reduce
    monkeypatch.setattr(Dataset, "reduce", lambda *args, **options: passes.append(1) or reduce(*args, **options))
    return passes


def test_scans_of_different_lengths_advance_together(monkeypatch):
    def scan_variance():
        count, total = yield lambda rows: (len(rows), rows.y.sum())
        return (yield lambda rows: np.sum((rows.y - total / count) ** 2)) / count

    def scan_count():
        return (yield len)

    data = simulate_table()
    dataset, passes = lw.ols("y ~ x", data).dataset, count_passes(monkeypatch)
    np.testing.assert_allclose(run_scans(dataset, scan_count(), scan_variance()), [120, data["y"].var(ddof=0)])
    assert len(passes) == 2


def test_saving_takes_one_pass_for_its_summaries_and_the_disclosure_check(monkeypatch, tmp_path):
    fit, passes = lw.ols("y ~ x + colour", simulate_table(), se="classical"), count_passes(monkeypatch)
    fit.save(tmp_path / "model.json")
    assert len(passes) == 1
