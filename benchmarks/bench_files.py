"""From a CSV file to a fit, as whole processes. Run this file itself for the table in docs/performance.md."""

import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from harness import (
    assert_agreement,
    get_estimates,
    make_dense_problem,
    print_row,
    print_worst_row,
    time_call,
    time_process,
)

import leastwise as lw

FEATURES = [f"x{index}" for index in range(21)]
NUMERIC_TERMS = " + ".join(FEATURES)
FITS = {
    "Least squares": [f"y ~ {NUMERIC_TERMS}"],
    "With a factor and HC3 errors": [f"y ~ {NUMERIC_TERMS} + g", "--se", "HC3"],
    "Lasso, 10 folds": [f"y ~ {NUMERIC_TERMS}", "--model", "lasso"],
    "Logistic": [f"b ~ {NUMERIC_TERMS}", "--model", "logistic"],
    "Mixed, random intercept": [f"y ~ {NUMERIC_TERMS} + (1 | g)", "--model", "mixed"],
}
PARSE_SCRIPT = "import polars as pl, sys; print(sum(b.height for b in pl.scan_csv(sys.argv[1]).collect_batches()))"
POLARS_DS_SCRIPT = """
import json, sys, polars as pl, polars_ds
frame = pl.read_csv(sys.argv[1])
query = polars_ds.lin_reg_report(*frame.columns[:-1], target="y", add_bias=True).alias("report")
table = frame.select(query).unnest("report").select(pl.col("beta", "std_err").gather(range(-1, frame.width - 1)))
print(json.dumps([column.to_list() for column in table]))
"""
STATSMODELS_SCRIPT = """
import json, sys, pandas as pd, statsmodels.formula.api as smf
fit = smf.ols(sys.argv[2], pd.read_csv(sys.argv[1])).fit()
str(fit.summary())
print(json.dumps([fit.params.tolist(), fit.bse.tolist()]))
"""
# A child process inherits its parent's peak resident set size, so the parent must be a small process.
PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)
"""


def build_python_command(*arguments):
    return [sys.executable, *map(str, arguments)]


def build_fit_command(path, formula, *options):
    return build_python_command("-m", "leastwise.cli", "fit", path, formula, *options)


def read_estimates(command):
    terms = json.loads(subprocess.check_output([*command, "--json"]))["terms"]
    return [[term[name] for term in terms] for name in ("estimate", "std_error")]


def measure_peak_megabytes(command):
    return float(subprocess.check_output(build_python_command("-c", PEAK_MEMORY_SCRIPT, *command)))


def write_csv(path, row_count, with_labels=False):
    with path.open("wb") as file:
        for start in range(0, row_count, 250_000):
            x, y = make_dense_problem(min(250_000, row_count - start), len(FEATURES), seed=start)
            frame = pl.DataFrame(x, FEATURES).with_columns(y=y)
            if with_labels:
                frame = frame.with_columns(g=np.array(list("abcdefgh"))[np.arange(len(y)) % 8], b=y + x[:, 0] > 0)
            frame.write_csv(file, include_header=not start, float_precision=5)


def benchmark_large_csv():
    with tempfile.TemporaryDirectory() as directory:
        write_csv(path := Path(directory, "large.csv"), 3_000_000)
        command = build_fit_command(path, "y ~ .")
        peak_megabytes = measure_peak_megabytes(command)
        assert peak_megabytes < 600, f"peak memory was {peak_megabytes:.0f} MB, above the limit of 600 MB"
        file_megabytes = path.stat().st_size / 1e6
        workload = f"{file_megabytes:.0f} MB CSV (3,000,000 × 22) to a fit in {peak_megabytes:.0f} MB, whole process"
        timing = time_process(command, 3)
        parse_timing = time_process(build_python_command("-c", PARSE_SCRIPT, path), 3)
        print_row(workload, timing, "parsing alone", parse_timing, max_ratio=1.1)
        peer_timing = time_process(build_python_command("-c", POLARS_DS_SCRIPT, path), 2)
        assert_agreement(read_estimates(command), json.loads(peer_timing.result))
        print_row(workload, timing, "polars + polars-ds", peer_timing)


def benchmark_small_csv():
    with tempfile.TemporaryDirectory() as directory:
        write_csv(path := Path(directory, "small.csv"), 32)
        command = build_fit_command(path, formula := "y ~ x0 + x1 + x2")
        timing = time_process(command)
        peer_timing = time_process(build_python_command("-c", STATSMODELS_SCRIPT, path, formula), 3)
        assert_agreement(read_estimates(command), json.loads(peer_timing.result))
        print_row("32-row CSV to a summary, whole process", timing, "pandas + statsmodels", peer_timing, speedup=2)


def benchmark_repeated_passes():
    """An iterative fit to a file, against reading its columns and fitting to the frame."""
    with tempfile.TemporaryDirectory() as directory:
        write_csv(csv_path := Path(directory, "rows.csv"), 1_000_000, with_labels=True)
        pl.read_csv(csv_path).write_parquet(parquet_path := csv_path.with_suffix(".parquet"))

        def time_fit(load_data):
            return time_call(lambda: get_estimates(lw.logistic(f"b ~ {NUMERIC_TERMS}", load_data())), 2)

        comparisons = []
        for path, read_frame in ((csv_path, pl.read_csv), (parquet_path, pl.read_parquet)):
            timing, peer_timing = time_fit(partial(lw.scan, path)), time_fit(partial(read_frame, path))
            assert_agreement(timing.result, peer_timing.result)
            comparisons.append((path.suffix[1:], timing, peer_timing))
    print_worst_row("Logistic from a file, 1,000,000 × 21", "polars, then the frame", comparisons, max_ratio=1.3)


def measure_fit(path, arguments):
    start = time.perf_counter()
    peak_megabytes = measure_peak_megabytes(build_fit_command(path, *arguments))
    return f"{time.perf_counter() - start:.1f} s, {peak_megabytes:.0f} MB"


def print_scaling_table(row_counts=(1_000_000, 10_000_000)):
    """Print the time and peak memory of each fit for each of `row_counts`."""
    cells = {name: [] for name in ("Fit", *FITS)}
    for row_count in row_counts:
        with tempfile.TemporaryDirectory() as directory:
            write_csv(path := Path(directory, "rows.csv"), row_count, with_labels=True)
            cells["Fit"].append(f"{row_count:,} rows, {path.stat().st_size / 1e6:,.0f} MB")
            for name, arguments in FITS.items():
                cells[name].append(measure_fit(path, arguments))
    for name, row in cells.items():
        print(f"| {' | '.join([name, *row])} |")


CASES = (benchmark_large_csv, benchmark_small_csv, benchmark_repeated_passes)

if __name__ == "__main__":
    print_scaling_table()
