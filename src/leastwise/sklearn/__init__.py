"""scikit-learn's linear estimators, fitted by leastwise's exact solvers.

Each class inherits its parameters from scikit-learn's class of the same name, and overrides `fit`. A fitted estimator
also has `result_`, the leastwise fit. Parameters that only control iteration, such as `max_iter`, have no effect.
"""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ImportError("leastwise.sklearn needs scikit-learn: pip install 'leastwise[sklearn]'")

from leastwise.sklearn.classifiers import LogisticRegression
from leastwise.sklearn.cross_validated import ElasticNetCV, LassoCV, RidgeCV
from leastwise.sklearn.regressors import ElasticNet, Lasso, LinearRegression, Ridge

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LogisticRegression",
    "Ridge",
    "RidgeCV",
]
