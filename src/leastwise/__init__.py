"""Linear regression that is exact, checks its own assumptions and explains itself."""

from leastwise.errors import LeastwiseError
from leastwise.version import __version__ as __version__

# Each name is imported on first use, so that a program pays only for what it calls.
lazy from leastwise import metrics, plot
lazy from leastwise.api.analysis import analyze
lazy from leastwise.api.base_fit import Fit
lazy from leastwise.api.comparison import compare
lazy from leastwise.api.components import lda, pcr, pls
lazy from leastwise.api.export import export_sql
lazy from leastwise.api.fits import load
lazy from leastwise.api.glm import fit_glm
lazy from leastwise.api.grouped import gee, mixed
lazy from leastwise.api.growth import allometric, exponential, growth
lazy from leastwise.api.measurement_error import errors_in_variables, york
lazy from leastwise.api.penalised import elastic_net, lasso, path, ridge
lazy from leastwise.api.questions import estimate_contrasts, estimate_means, estimate_slopes, test_hypothesis
lazy from leastwise.api.regression import logistic, ols
lazy from leastwise.api.robust import fit_quantile, fit_robust
lazy from leastwise.api.selection import curve, select, test
lazy from leastwise.effects.contributions import contributions
lazy from leastwise.io.files import read
lazy from leastwise.io.scanning import scan
lazy from leastwise.presentation.diagnostics.checks import check
lazy from leastwise.presentation.evaluation import evaluate_model
lazy from leastwise.presentation.explanations.explanation import explain
lazy from leastwise.presentation.report.report import report
lazy from leastwise.presentation.tables.side_by_side import table

__all__ = [
    "Fit",
    "LeastwiseError",
    "allometric",
    "analyze",
    "check",
    "compare",
    "contributions",
    "curve",
    "elastic_net",
    "errors_in_variables",
    "estimate_contrasts",
    "estimate_means",
    "estimate_slopes",
    "evaluate_model",
    "explain",
    "exponential",
    "export_sql",
    "fit_glm",
    "fit_quantile",
    "fit_robust",
    "gee",
    "growth",
    "lasso",
    "lda",
    "load",
    "logistic",
    "metrics",
    "mixed",
    "ols",
    "path",
    "pcr",
    "plot",
    "pls",
    "read",
    "report",
    "ridge",
    "scan",
    "select",
    "table",
    "test",
    "test_hypothesis",
    "york",
]
