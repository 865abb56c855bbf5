"""Correct digits on NIST's linear regression problems: `python benchmarks/accuracy.py DIRECTORY`.

The directory holds NIST's own `.dat` files, or one CSV per problem beside a `certified.json` that maps each file's
name to its `degree`, `intercept` and `estimates`.
"""

import json
import re
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from harness import run_isolated_peer
from isolated_peers import solve_with_glum
from sklearn.linear_model import LinearRegression

import leastwise as lw


def read_csv_problems(directory):
    for name, certified in json.loads((directory / "certified.json").read_text()).items():
        data = pd.DataFrame(np.genfromtxt(directory / f"{name}.csv", delimiter=",", names=True))
        yield name, data, certified["degree"], certified["intercept"], np.array(certified["estimates"], float)


def read_dat_problems(directory):
    for path in sorted(directory.glob("*.dat")):
        text = path.read_text()
        certified = dict(re.findall(r"^\s*B(\d+)\s+(\S+)\s+\S+\s*$", text, re.MULTILINE))
        header, *lines = text.rsplit("Data:", 1)[1].strip().splitlines()
        data = pd.DataFrame(np.loadtxt(lines), columns=header.split())
        degree = max(map(int, certified)) if data.shape[1] == 2 else None
        yield path.stem.lower(), data, degree, "0" in certified, np.array(list(certified.values()), float)


def solve_with_scikit_learn(x, y, intercept):
    estimator = LinearRegression(fit_intercept=intercept).fit(x, y)
    return np.append(estimator.intercept_, estimator.coef_) if intercept else estimator.coef_


SOLVERS = {
    "leastwise": lambda x, y, intercept: list(lw.ols(x, y, intercept=intercept).coef.values()),
    "scikit-learn": solve_with_scikit_learn,
    "statsmodels": lambda x, y, intercept: sm.OLS(y, sm.add_constant(x) if intercept else x).fit().params,
    "glum": lambda x, y, intercept: run_isolated_peer(solve_with_glum, x, y, intercept),
}


def format_correct_digits(solve, x, y, intercept, certified):
    """Return the minimum number of correct digits over the coefficients, from 0 to 15, as a table cell."""
    try:
        with warnings.catch_warnings(action="ignore"):
            coefficients = solve(x, y, intercept)
    except ValueError:  # includes LinAlgError
        return "error"
    if coefficients is None:
        return "skipped"
    if isinstance(coefficients, ValueError):
        return "error"
    relative_error = np.abs(np.asarray(coefficients) / certified - 1).max()
    return f"{np.clip(-np.log10(np.nan_to_num(relative_error, nan=1) + 1e-300), 0, 15) + 0:.1f}"


def main(directory):
    print(f"| Problem | {' | '.join(SOLVERS)} |\n|---|{'--:|' * len(SOLVERS)}")
    read_problems = read_csv_problems if (directory / "certified.json").exists() else read_dat_problems
    for name, data, degree, intercept, certified in read_problems(directory):
        x, y = data.drop(columns="y").to_numpy(), data["y"].to_numpy()
        x = x ** np.arange(1, degree + 1) if degree else x
        cells = [format_correct_digits(solve, x, y, intercept, certified) for solve in SOLVERS.values()]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
