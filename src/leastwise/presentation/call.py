"""Generated Python: a spec as a call of a public function, a remedy, and the script that reproduces a fit.

The code calls the user's table `data`, arrays `X` and `y`, and any other array by the name of its option.
"""

from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import PurePath
from typing import Any

from leastwise.data.placeholders import get_display_name, is_placeholder
from leastwise.data.source import MemorySource
from leastwise.diagnostics.records import Remedy
from leastwise.families.registry import get_family_options
from leastwise.models.core.estimators import (
    MaximumLikelihood,
)
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.spec import ModelSpec
from leastwise.resampling.spec import ExplicitSplits


class _Expression(str):
    """An argument that is Python source, and so is not quoted."""


def _list_call_options(spec: ModelSpec) -> dict[str, Any]:
    """Return the options that differ from their defaults. An array has its placeholder, such as "(weights)"."""
    function, covariance, cross_validation = spec.function_name, spec.covariance, spec.cross_validation
    options = {
        "event": spec.event,
        **_list_penalty_options(spec),
        "weights": spec.weights,
        "weight_type": spec.weight_type,
        "se": _get_se_option(spec),
        "lags": covariance.lags,
        "cv": "(cv)" if isinstance(cross_validation.folds, ExplicitSplits) else cross_validation.folds,
        "groups": spec.groups or None,
        "order": spec.order,
        "cluster": covariance.clusters or None,
        "spread": spec.spread,
        **(
            get_family_options(spec.family)
            if function in ("gee", "fit_glm", "mixed") and not spec.family.has_additive_errors
            else {}
        ),
        "trials": spec.trials,
        "bounds": spec.bounds,
        "impute": spec.impute or None,
        "optional_columns": spec.optional_columns or None,
        "rule": None if cross_validation.rule == "min" else cross_validation.rule,
        "seed": cross_validation.seed or None,
        "intercept": None if spec.intercept else False,
    }
    changed = {
        field.name: value
        for field in fields(spec.estimator)
        if (value := getattr(spec.estimator, field.name)) not in (field.default, function)
    }
    return {name: value for name, value in options.items() if value is not None} | changed


def _get_se_option(spec: ModelSpec) -> str | None:
    kind = spec.covariance.kind
    is_implied = kind == "classical" and not (
        (spec.weights or spec.family.has_robust_default) and spec.is_unpenalised_regression
    )
    return None if is_implied or kind == "auto" or (kind == "CR2" and len(spec.covariance.clusters) == 1) else kind


def _list_penalty_options(spec: ModelSpec) -> dict[str, Any]:
    if (penalty := spec.penalty) is None:
        return {}
    grid = None if spec.family.has_additive_errors else "cv"
    return {
        "alpha": grid if penalty.alphas is None else penalty.alphas[0] if len(penalty.alphas) == 1 else penalty.alphas,
        "l1_ratio": penalty.l1_ratio if penalty.kind == "elastic_net" and penalty.l1_ratio != 0.5 else None,
        "standardize": None if penalty.standardize else False,
        "loss": None if (penalty.loss == "sum") == (penalty.kind == "ridge") else penalty.loss,
    }


def format_literal(value: object) -> str:
    """Return the Python for an option's value. A placeholder becomes the name of the user's array."""
    match value:
        case _Expression():
            return value
        case str() if is_placeholder(value):
            return get_display_name(value)
        case str():
            return repr(value) if set(value) & {'"', "'"} else f'"{repr(value)[1:-1]}"'
        case tuple():
            return format_literal(value[0] if len(value) == 1 else list(value))
        case list():
            return f"[{', '.join(map(format_literal, value))}]"
        case Mapping():
            return f"{{{', '.join(f'{format_literal(key)}: {format_literal(item)}' for key, item in value.items())}}}"
    return repr(value)


def format_call(spec: ModelSpec, table: str = "data", overrides: Mapping[str, object] = frozendict()) -> str:
    """Return the call that fits `spec` to the expression `table`, with `overrides` replacing some of its options."""
    formula = replace(spec.formula) if "\n" in spec.formula.text else spec.formula  # a copy prints on one line
    data = ["X", "y"] if formula.is_positional else [format_literal(str(formula)), table]
    return _format_function_call(spec.function_name, data, {**_list_call_options(spec), **overrides})


def format_remedy(fit: FittedModel, remedy: Remedy) -> str:
    """Return the call that fits `remedy` to the data of `fit`."""
    spec, table, overrides = remedy.spec, _format_table(fit), {}

    def format_column(name: str) -> str:
        return get_display_name(name) if is_placeholder(name) else f"{table}[{format_literal(name)}]"

    if remedy.periods_per_cluster:
        times = format_column(spec.covariance.clusters[0])
        overrides["cluster"] = f"np.unique({times}, return_inverse=True)[1] // {remedy.periods_per_cluster}"
    if exclusion := remedy.exclusion:
        row_count, rows = exclusion.row_count, list(exclusion.rows)
        if _format_distinct_rows(fit) and fit.dataset and isinstance(source := fit.dataset.source, MemorySource):
            row_count, rows = len(source), source.get_block().row_numbers.searchsorted(rows).tolist()
        mask = f"~np.isin(np.arange({row_count}), {rows})"
        if isinstance(spec.estimator, MaximumLikelihood):  # a zero weight deletes a row of any kind of table
            overrides["weights"] = f"{format_column(spec.weights)} * {mask}" if spec.weights else mask
            if spec.penalty is None and not spec.weights:
                overrides["weight_type"] = '"precision"'
        else:
            names = format_literal([name for name in exclusion.columns if not is_placeholder(name)])
            is_pandas = fit.frame_library == "pandas" and not fit.spec.formula.is_positional
            table = (
                f"{table}[{mask}]" if is_pandas else f"{{name: np.asarray({table}[name])[{mask}] for name in {names}}}"
            )
            overrides = {name: f"np.asarray({name})[{mask}]" for name in _list_array_options(spec)}
            spec = replace(spec, formula=replace(spec.formula, is_positional=False))
    return format_call(spec, table, {name: _Expression(code) for name, code in overrides.items()})


def format_fit_script(fit: FittedModel, *, hide_directories: bool = False) -> list[str]:
    """Return the lines that open the data and repeat the fit. `hide_directories` cuts an absolute path to its name."""
    options = {} if fit.dataset is None else dict(fit.dataset.source.open_options)
    lines, arrays, path = ["import leastwise as lw", ""], _list_array_options(fit.spec), options.pop("path", "-")
    distinct_rows = _format_distinct_rows(fit)
    if fit.spec.formula.is_positional:
        arrays = ["X", "y", *arrays]
    elif path == "-":
        arrays = ["data", *arrays]
    else:
        name = format_literal(PurePath(path).name if hide_directories and PurePath(path).is_absolute() else path)
        opened = _format_function_call("read" if distinct_rows else "scan", [name], options)
        lines.append(f"data = {opened if options or distinct_rows else name}")
    if arrays:
        lines.append(f"# First load what the model was given: {', '.join(arrays)}")
    if distinct_rows:
        lines += [*["import polars as pl"] * (fit.frame_library != "pandas"), f"data = {distinct_rows}"]
    return [*lines, f"fit = {format_call(fit.spec)}"]


def _format_distinct_rows(fit: FittedModel) -> str | None:
    """Return the expression for `data` without the duplicate rows that an analysis dropped; None if it dropped none."""
    for notice in fit.notices:
        if notice.code == "duplicate_rows_dropped":
            key = format_literal(notice.parameters["columns"])
            if fit.frame_library == "pandas":
                return f"data.drop_duplicates({key})"
            return f'pl.DataFrame(data).unique({key}, keep="first", maintain_order=True)'
    return None


def _format_function_call(function_name: str, arguments: list[str], options: Mapping[str, object]) -> str:
    keywords = [f"{name}={format_literal(value)}" for name, value in options.items()]
    return f"lw.{function_name}({', '.join([*arguments, *keywords])})"


def _list_array_options(spec: ModelSpec) -> list[str]:
    """Return the names by which the generated code refers to the options that were given as arrays."""
    options = _list_call_options(spec).values()
    values = (item for value in options for item in (value if isinstance(value, tuple) else [value]))
    return [get_display_name(value) for value in values if isinstance(value, str) and is_placeholder(value)]


def _format_table(fit: FittedModel) -> str:
    """Return the expression for the fit's data as a table: `data`, or `X` and `y` as a dict of columns."""
    if not fit.spec.formula.is_positional:
        return _format_distinct_rows(fit) or "data"
    assert fit.recipe.response is not None
    source, names = fit.require_dataset("lw.check").source, fit.recipe.design.columns
    if isinstance(source, MemorySource) and (array := source.store.backing_array) is not None:
        dense = "X.toarray()" if hasattr(array.values, "toarray") else "np.reshape(X, (len(X), -1))"
        columns = f'{{f"x{{k + 1}}": x for k, x in enumerate({dense}.T)}}'
    elif len(names) == 1:
        columns = f"{{{format_literal(names[0])}: np.ravel(X)}}"
    else:
        columns = "{name: X[name] for name in X.columns}"
    return f"{{**{columns}, {format_literal(fit.recipe.response.columns[0])}: y}}"
