"""`ridge`, `lasso`, `elastic_net` and `path`."""

from typing import Any

from leastwise.api.arguments import build_fit, build_spec
from leastwise.api.fits import PenalisedFit
from leastwise.api.paths import Path
from leastwise.data.progress import show_progress
from leastwise.models.core.penalty import PenaltySpec, parse_alphas
from leastwise.models.penalised.driver import compute_path


def ridge(
    formula: Any,
    data: Any,
    *,
    alpha: Any = None,
    standardize: bool = True,
    loss: str = "sum",
    weights: Any = None,
    cv: Any = None,
    groups: Any = None,
    order: Any = None,
    rule: str = "min",
    seed: int = 0,
    intercept: bool = True,
    impute: bool = False,
) -> PenalisedFit:
    """Fit ridge regression, which minimises RSS + alpha Σb² and shrinks coefficients without dropping any.

    The arguments are those of `elastic_net`, except that `loss` is `"sum"` by default, as in scikit-learn's `Ridge`.
    """
    return _fit_penalised("ridge", l1_ratio=0, **locals())


def lasso(
    formula: Any,
    data: Any,
    *,
    alpha: Any = None,
    standardize: bool = True,
    loss: str = "mean",
    weights: Any = None,
    cv: Any = None,
    groups: Any = None,
    order: Any = None,
    rule: str = "min",
    seed: int = 0,
    intercept: bool = True,
    impute: bool = False,
) -> PenalisedFit:
    """Fit the lasso, which minimises RSS/2n + alpha Σ|b| and sets weak features' coefficients to exactly zero.

    The arguments are those of `elastic_net`.
    """
    return _fit_penalised("lasso", l1_ratio=1, **locals())


def elastic_net(
    formula: Any,
    data: Any,
    *,
    alpha: Any = None,
    l1_ratio: float = 0.5,
    standardize: bool = True,
    loss: str = "mean",
    weights: Any = None,
    cv: Any = None,
    groups: Any = None,
    order: Any = None,
    rule: str = "min",
    seed: int = 0,
    intercept: bool = True,
    impute: bool = False,
) -> PenalisedFit:
    """Fit the elastic net, which minimises RSS/2n + alpha (l1_ratio Σ|b| + (1 - l1_ratio) Σb²/2).

    The solution is exact, and `stats["optimality_error"]` is the evidence.

    Args:
        formula: A formula such as `"y ~ x + g"`; or X, as an array, table or sparse matrix.
        data: A table, a dict of columns or a file's path; or y.
        alpha: The strength of the penalty. Cross-validation chooses it from a list of candidates or, by default,
            from a grid scaled to the data.
        l1_ratio: The lasso's share of the penalty, from 0 to 1.
        standardize: Whether to penalise the coefficients of unit-variance columns. They are reported in the
            data's units either way.
        loss: `"mean"` for RSS/2n, or `"sum"` for RSS.
        weights: Row weights, as a column's name or an array; n is then their sum. A zero deletes its row.
        cv: The number of folds, by default 10 or one for each row or group if there are fewer; or a list of
            (train, test) pairs of row numbers.
        groups: Labels of rows that belong together, which folds then hold out whole.
        order: The time of each row; without `groups`, folds then predict later rows from earlier ones.
        rule: `"min"` takes the alpha of least held-out error, `"1se"` the largest within a standard error of it.
        seed: The random seed of the folds.
        intercept: Whether to fit one. It is never penalised.
        impute: As for `ols`.
    """
    return _fit_penalised("elastic_net", **locals())


@show_progress("Fitting the path")
def path(
    formula: Any,
    data: Any,
    *,
    l1_ratio: float = 1.0,
    alphas: Any = None,
    standardize: bool = True,
    loss: str = "mean",
    weights: Any = None,
    intercept: bool = True,
) -> Path:
    """Solve the lasso, or the elastic net, exactly for a whole sequence of alphas.

    Args:
        formula: A formula such as `"y ~ x + g"`; or X, as an array, table or sparse matrix.
        data: A table, a dict of columns or a file's path; or y.
        l1_ratio: 1 for the lasso, down to 0 for a ridge penalty. The objective is that of `elastic_net`.
        alphas: The alphas, in any order. By default 100, from where every coefficient is zero down to 0.01% of that,
            or to 1% when columns outnumber rows.
        standardize: Whether to penalise the coefficients of unit-variance columns.
        loss: `"mean"` for RSS/2n, or `"sum"` for RSS.
        weights: Row weights, as a column's name or an array.
        intercept: Whether to fit one. It is never penalised.
    """
    candidates = None if alphas is None else tuple(parse_alphas("alphas", alphas))
    penalty = PenaltySpec("elastic_net", l1_ratio, loss, standardize, candidates)
    spec, source = build_spec(formula, data, weights=weights, intercept=intercept, penalty=penalty)
    result = compute_path(spec.prepare_dataset(source), spec.family, penalty)
    return Path(**vars(result), frame_library=source.frame_library)


def _fit_penalised(kind: str, l1_ratio: float, loss: str, standardize: bool, alpha: Any, **options: Any) -> Any:
    return build_fit(penalty=PenaltySpec.from_options(kind, l1_ratio, loss, standardize, alpha), **options)
