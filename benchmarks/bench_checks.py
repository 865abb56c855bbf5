"""All the checks of a fit, against the fit itself."""

import numpy as np
from harness import make_dense_problem, print_row, time_call

import leastwise as lw


def compare_checks_with_fit(workload: str, x: np.ndarray, y: np.ndarray, violations: tuple[str, ...], **roles) -> None:
    fit_timing = time_call(lambda: (fit := lw.ols(x, y), fit.se)[0])
    check_timing = time_call(lambda: lw.check(fit_timing.result, **roles), repeats=5)
    assert check_timing.result.violated == violations, check_timing.result
    print_row(workload, check_timing, "the fit", fit_timing, max_ratio=10)


def benchmark_clean() -> None:
    x, y = make_dense_problem(1_000_000, 20)
    compare_checks_with_fit("All checks, 1,000,000 × 20", x, y, ())
    groups = np.random.default_rng(1).integers(1000, size=len(y))
    compare_checks_with_fit("The same with 1,000 groups", x, y, (), groups=groups)
    compare_checks_with_fit("The same with a time order", x, y, (), order=np.arange(len(y)))


def benchmark_violations() -> None:
    """A violation costs one more pass to quantify it, and the other checks must adjust for it."""
    x, y = make_dense_problem(1_000_000, 20)
    y += 0.5 * x[:, 0] ** 2 + np.exp(0.5 * x[:, 5]) * np.random.default_rng(1).standard_normal(len(y))
    compare_checks_with_fit(
        "All checks, 1,000,000 × 20, curved and with unequal variance", x, y, ("linearity", "equal_variance")
    )


CASES = (benchmark_clean, benchmark_violations)
