"""The package under concurrent threads, and on a read-only installation."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from catalogue import MODELS, build_new_rows, compute_outputs, simulate_table
from helpers import approx
from threadpoolctl import threadpool_info, threadpool_limits

import leastwise as lw


@pytest.fixture
def use_short_switch_interval():
    original_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(original_interval)


def get_blas_thread_counts():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def approximate_all(expected):
    return {name: approx(values, 1e-8, 1e-11) for name, values in expected.items()}


def test_concurrent_fits_match_serial_fits_and_restore_blas_threads(use_short_switch_interval):
    small, rng = simulate_table(), np.random.default_rng(0)
    tall, wide = rng.standard_normal((70_000, 3)), rng.standard_normal((60, 300))  # several blocks; compiled loops

    def build_job(name):
        return lambda: compute_outputs(fit := MODELS[name](small), build_new_rows(fit))

    jobs = [
        *map(build_job, MODELS),
        lambda: {"values": list(lw.ols(tall[:, 1:], tall[:, 0], se="HC3").se.values())},
        lambda: {"values": list(lw.logistic(tall[:, 1:], tall[:, 0] > 0).coef.values())},
        lambda: {"values": list(lw.lasso(wide, wide[:, :3].sum(axis=1), alpha=0.1).coef.values())},
    ]
    expected, order = [job() for job in jobs], rng.permutation(2 * len(jobs)) % len(jobs)
    with threadpool_limits(3, "blas"), ThreadPoolExecutor(6) as pool:
        original_counts = get_blas_thread_counts()
        assert list(pool.map(lambda k: jobs[k](), order)) == [approximate_all(expected[k]) for k in order]
        assert get_blas_thread_counts() == original_counts


@pytest.mark.parametrize("name", ["ols_functions", "lasso", "mixed"])
def test_threads_may_share_a_fit_that_has_not_been_used_yet(name, use_short_switch_interval):
    tables = [simulate_table(2 + seed, seed) for seed in range(8)]  # so that each has other levels
    reference, shared = MODELS[name](simulate_table()), MODELS[name](simulate_table())
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda new: compute_outputs(shared, new), tables)) == [
            approximate_all(compute_outputs(reference, new)) for new in tables
        ]


def test_fit_runs_with_read_only_package_and_home_directories(tmp_path):
    """Root ignores permissions, so a regular file occupies the path of each directory that would be created."""
    package = shutil.copytree(Path(lw.__file__).parent, tmp_path / "leastwise", ignore=lambda *_: ["__pycache__"])
    for directory in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (directory / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    simulate_table().write_csv(tmp_path / "data.csv")
    original_paths = set(tmp_path.rglob("*"))
    code = """
import sys, leastwise as lw
fit = lw.lasso("y ~ x + z + u", "data.csv", alpha=0.1)
lw.report(fit, "report.html")
print(lw.__file__, "numba" in sys.modules, fit.coef["x"], sep="\\n")
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "MPL", "NUMBA"))}
    environment |= {"HOME": str(home), "USERPROFILE": str(home), "PYTHONPATH": str(tmp_path)}
    process = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    origin, is_compiled, coefficient = process.stdout.splitlines()
    assert (Path(origin).parent, is_compiled) == (package, "True")
    assert float(coefficient) == approx(lw.lasso("y ~ x + z + u", simulate_table(), alpha=0.1).coef["x"])
    assert set(tmp_path.rglob("*")) - original_paths == {tmp_path / "report.html"}
