"""The label and the format of each statistic of fit, and the wording of a test's result."""

from collections.abc import Callable, Mapping
from functools import partial

from leastwise.formatting import format_count, format_fixed, format_number, format_p_clause, format_short
from leastwise.models.core.fit import FittedModel

_format_score = partial(format_fixed, decimals=4)

# The entries of `stats` that a summary shows, in order.
STATISTIC_FORMATS: Mapping[str, tuple[str, Callable[[float], str]]] = {
    "r2": ("R²", _format_score),
    "adjusted_r2": ("Adjusted R²", _format_score),
    "auc": ("AUC", _format_score),
    "pseudo_r2": ("McFadden's R²", _format_score),
    "log_loss": ("Log loss", _format_score),
    "brier": ("Brier score", _format_score),
    "accuracy": ("Accuracy", _format_score),
    "deviance": ("Deviance", format_fixed),
    "dispersion": ("Dispersion", format_number),
    "theta": ("Theta", format_number),
    "sigma": ("Residual SD", format_number),
    "rmse": ("RMSE", format_number),
    "mae": ("MAE", format_number),
    "edf": ("Effective df", format_fixed),
    "log_likelihood": ("Log-likelihood", format_fixed),
    "aic": ("AIC", format_fixed),
    "bic": ("BIC", format_fixed),
}
STATISTIC_LABELS = frozendict({name: label for name, (label, _) in STATISTIC_FORMATS.items()})


def get_displayed_statistics(fit: FittedModel) -> dict[str, float]:
    """Return all statistics; but for data that is not in memory, only those that cost no further pass."""
    return dict(fit.stats) if fit.dataset is None or fit.dataset.is_in_memory else fit.stats.get_computed()


def format_statistics(fit: FittedModel, stats: Mapping[str, float]) -> list[tuple[str, str]]:
    """Return the label and the text of each entry of `stats` that a summary shows."""
    # McFadden's definition equals the share of the deviance only for classes.
    labels = STATISTIC_LABELS if fit.classes else {**STATISTIC_LABELS, "pseudo_r2": "Deviance R²"}
    return [
        (labels[name], formatter(stats[name])) for name, (_, formatter) in STATISTIC_FORMATS.items() if name in stats
    ]


def format_test_result(statistic: float, p_value: float, df: float, df_resid: float | None = None) -> str:
    """Return "F = 4.2 on 2 and 30 degrees of freedom, p = 0.0247"; without `df_resid`, the statistic is χ²."""
    symbol, degrees = "χ²", format_count(df, "degree")
    if df_resid is not None:
        symbol, degrees = "F", f"{df:,.0f} and {format_short(df_resid)} degrees"
    return f"{symbol} = {format_number(statistic)} on {degrees} of freedom, {format_p_clause(p_value)}"
