"""The peers that have no build for Python 3.15. `harness.run_isolated_peer` runs these functions under Python 3.13.

Arguments and results are pickled, so they are arrays and builtins. Each function times itself, which excludes the
process start and the transfer. The peers are imported inside the functions, since Python 3.15 imports this module too.
"""

import pickle
import sys
import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from harness import Timing, time_call, time_fastest_logistic_solver


def time_celer_path(x: np.ndarray, y: np.ndarray, alphas: np.ndarray) -> Timing:
    """Time the lasso path. The result is the coefficients, shape (alphas, p)."""
    from celer import celer_path

    return time_call(lambda: celer_path(x, y, "lasso", alphas=alphas, tol=1e-6)[1].T, 2, 1.0)


def time_fereg(formula: str, columns: dict[str, np.ndarray], cluster: str) -> Timing:
    """Time absorbed least squares with CR1 errors. The result is the coefficients and their standard errors."""
    import fereg
    import pandas as pd

    def fit_model(data):
        fit = fereg.feols(formula, data, vcov={"CRV1": cluster})
        return list(fit.coef()), list(fit.se())

    return time_call(partial(fit_model, pd.DataFrame(columns)), 3)


def time_glum_ols(numbers: dict[str, np.ndarray], factors: dict[str, np.ndarray], y: np.ndarray) -> Timing:
    """Time least squares on numeric columns and factor codes. The result is the coefficients without the intercept."""
    import pandas as pd
    from glum import GeneralizedLinearRegressor

    data = pd.DataFrame(numbers | {name: pd.Categorical(codes) for name, codes in factors.items()})
    return time_call(lambda: GeneralizedLinearRegressor(alpha=0, drop_first=True).fit(data, y).coef_)


def solve_with_glum(x: np.ndarray, y: np.ndarray, intercept: bool) -> np.ndarray | ValueError:
    """Return the least-squares coefficients, with any intercept first, or the error with which glum failed."""
    from glum import GeneralizedLinearRegressor

    try:
        with warnings.catch_warnings(action="ignore"):
            estimator = GeneralizedLinearRegressor(alpha=0, fit_intercept=intercept).fit(x, y)
    except ValueError as error:  # includes LinAlgError
        return error
    return np.append(estimator.intercept_, estimator.coef_) if intercept else estimator.coef_


def time_sklearnex_logistic(x: np.ndarray, y: np.ndarray, expected: list[float]) -> Timing | None:
    """Time unpenalised logistic regression. Return None on platforms other than x86-64 Linux, which have no build."""
    if not find_spec("sklearnex"):
        return None
    from sklearnex.linear_model import LogisticRegression

    build_estimator = partial(LogisticRegression, C=np.inf)
    return time_fastest_logistic_solver(build_estimator, ("newton-cg", "lbfgs"), x, y, expected)


if __name__ == "__main__":
    request, response = map(Path, sys.argv[1:])
    function_name, arguments = pickle.loads(request.read_bytes())
    response.write_bytes(pickle.dumps(globals()[function_name](*arguments)))
