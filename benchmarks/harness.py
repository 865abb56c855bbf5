"""Time leastwise and a peer on one workload, and report the ratio against its target.

`isolated_peers.py` imports this module under Python 3.13, so it must use no newer syntax.
"""

import gc
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

PEER_VENV = Path(os.environ.get("PEER_VENV", Path(__file__).parent.parent / ".venv-peers"))
LABEL_TYPES = ("integers", "text", "categories")


@dataclass(frozen=True)
class Timing:
    seconds: float
    result: object


def time_call(call: Callable[[], object], repeats: int = 7, max_seconds: float = 3.0, delay: float = 0.2) -> Timing:
    """Return the minimum time of up to `repeats` calls after a warm-up. No call starts after `max_seconds` in all."""
    result = call()
    time.sleep(delay)  # lets the spinning worker threads of the previous workload go idle
    durations: list[float] = []
    while len(durations) < repeats and sum(durations) < max_seconds:
        if repeats < 50:
            gc.collect()
        start = time.perf_counter()
        result = call()
        durations.append(time.perf_counter() - start)
    return Timing(min(durations), result)


def time_process(command: list[str], repeats: int = 5, max_seconds: float = 5.0) -> Timing:
    """Time a whole process. The result is its standard output."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return time_call(
        lambda: subprocess.run(command, check=True, capture_output=True, text=True, env=environment).stdout,
        repeats,
        max_seconds,
    )


def run_isolated_peer[Result](function: Callable[..., Result], *arguments: object) -> Result | None:
    """Call a function of `isolated_peers.py` in the Python of `PEER_VENV`. Return None if there is no such Python."""
    python = PEER_VENV / "bin" / "python"
    if not python.exists():
        message = f"Skipped {function.__name__}: {python} does not exist. `make bench` creates it with Python 3.13."
        print(message, file=sys.stderr)
        return None
    with tempfile.TemporaryDirectory() as directory:
        request, response = Path(directory, "request.pickle"), Path(directory, "response.pickle")
        request.write_bytes(pickle.dumps((function.__name__, arguments)))
        subprocess.run([python, Path(__file__).with_name("isolated_peers.py"), request, response], check=True)
        return pickle.loads(response.read_bytes())


def assert_agreement(actual, expected, rtol: float = 1e-6) -> None:
    """Raise unless the results agree: a time ratio is meaningful only between equal results."""
    expected = np.asarray(expected, float)
    atol = rtol * np.abs(expected).max() * 1e-2
    np.testing.assert_allclose(np.asarray(actual, float), expected, rtol=rtol, atol=atol)


def print_row(
    workload: str, timing: Timing, peer: str, peer_timing: Timing | None, *, speedup: float = 0, max_ratio: float = 0
) -> None:
    """Print one table row. The target is a minimum `speedup` over the peer, or a `max_ratio` to the peer's time."""
    target = f"at most {max_ratio:g}×" if max_ratio else f"{speedup:g}×" if speedup else ""
    if peer_timing is None:
        comparison = ["", "skipped", target]
    else:
        ratio = timing.seconds / peer_timing.seconds
        outcome = f"{ratio:.2f}× its time" if max_ratio or ratio > 1 else f"{1 / ratio:.1f}× faster"
        is_met = ratio <= max_ratio if max_ratio else ratio * speedup <= 1
        comparison = [format_duration(peer_timing), outcome, target + ("" if is_met else " **missed**")]
    print(f"| {' | '.join([workload, format_duration(timing), peer, *comparison])} |", flush=True)


def print_worst_row(
    workload: str, peer: str, comparisons: Iterable[tuple[str, Timing, Timing | None]], **target: float
) -> None:
    """Print the row of the shape with the worst ratio, and every shape's ratio to standard error.

    Each of `comparisons` is a shape's description, our timing and the peer's. `target` is that of `print_row`.
    """
    rows = []
    for shape, timing, peer_timing in comparisons:
        ratio = timing.seconds / peer_timing.seconds if peer_timing else 0.0
        print(f"  {workload}, {shape}: {format_duration(timing)}, {ratio:.3f}× {peer}", file=sys.stderr, flush=True)
        rows.append((ratio, shape, timing, peer_timing))
    _, shape, timing, peer_timing = max(rows, key=lambda row: row[0])
    print_row(f"{workload}; worst of {len(rows)}: {shape}", timing, peer, peer_timing, **target)


def encode_labels(codes: np.ndarray, label_type: str):
    """Return integer `codes` as a pandas column of one of `LABEL_TYPES`. The integers are not consecutive."""
    import pandas as pd

    if label_type == "integers":
        return pd.Series(codes * 7 + 1000)
    labels = pd.Categorical.from_codes(codes, [f"id{code}" for code in range(codes.max() + 1)])
    return pd.Series(labels, dtype="str" if label_type == "text" else "category")


def format_duration(timing: Timing) -> str:
    return f"{timing.seconds:.3g} s" if timing.seconds >= 1 else f"{timing.seconds * 1e3:.3g} ms"


def get_estimates(fit) -> tuple[list[float], list[float]]:
    """Return the coefficients and standard errors of a leastwise fit, which forces their computation."""
    return list(fit.coef.values()), list(fit.se.values())


def make_dense_problem(
    row_count: int, column_count: int, nonzero_count: int = 10, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return Gaussian X with correlation 0.5 between adjacent columns, and y with `nonzero_count` true coefficients."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((column_count, row_count))
    for index in range(1, column_count):
        x[index] = 0.5 * x[index - 1] + 0.75**0.5 * x[index]
    coefficients, nonzero_count = np.zeros(column_count), min(nonzero_count, column_count)
    coefficients[rng.choice(column_count, nonzero_count, replace=False)] = rng.standard_normal(nonzero_count)
    return np.ascontiguousarray(x.T), coefficients @ x + rng.standard_normal(row_count)


def time_fastest_logistic_solver(build_estimator, solvers, x, y, expected) -> Timing:
    """Time the fastest of `solvers`, each at the largest tolerance that gives the `expected` coefficients."""

    def fit_coefficients(solver, tolerance):
        estimator = build_estimator(solver=solver, tol=tolerance, max_iter=1000).fit(x, y)
        return np.append(estimator.intercept_, estimator.coef_)

    timings = []
    for solver in solvers:
        for tolerance in 10.0 ** -np.arange(4, 12):
            try:
                assert_agreement(fit_coefficients(solver, tolerance), expected, rtol=1e-4)
            except AssertionError:
                continue
            timings.append(time_call(partial(fit_coefficients, solver, tolerance), 3))
            break
    return min(timings, key=lambda timing: timing.seconds)
