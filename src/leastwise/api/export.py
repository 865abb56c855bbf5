"""`export_sql`."""

from collections import Counter
from importlib.util import find_spec

from leastwise.data.placeholders import is_placeholder
from leastwise.errors import LeastwiseError, Option, require_choice
from leastwise.models.core.fit import FittedModel, require_fit
from leastwise.serialization.disclosure.detection import find_disclosures
from leastwise.serialization.disclosure.refusal import remove_disclosures
from leastwise.serialization.scoring.prediction import build_scoring
from leastwise.serialization.sql.dialects import DIALECTS
from leastwise.serialization.sql.inputs import TableInputs
lazy from leastwise.serialization.sql.query import format_query


def export_sql(
    fit: FittedModel,
    table: str = "data",
    dialect: str = "duckdb",
    *,
    schema: str | None = None,
    column: str = "prediction",
    ignore_weights: bool = False,
    ignore_optional: bool = False,
    allow_disclosure: bool = False,
) -> str:
    """One SQL query of a table's columns and `prediction`, which equals `fit.predict`.

    It is NULL where `predict` gives NaN or refuses the row. Three or more classes have a probability column each, named
    `prediction_<class>`. It needs the `sql` extra.

    Args:
        fit: Any fit, also a loaded one.
        table: The name of the table or view, which is quoted as one identifier.
        dialect: "duckdb", "sqlite", "postgresql", "bigquery" or "snowflake".
        schema: The table's schema or dataset, optionally after its database: "sales" or "warehouse.sales".
        column: The name of the new column.
        ignore_weights: After a weighted fit of log(y) or sqrt(y), predict for a table that has no column of weights.
        ignore_optional: Predict for a table that lacks the fit's `optional_columns`, such as an analysis's groups.
        allow_disclosure: Export even a model from which a training row can be read back.
    """
    require_fit(fit, "export_sql")
    dialect = "postgresql" if dialect == "postgres" else dialect
    require_choice("dialect", dialect, tuple(DIALECTS))
    for option, name in {"table": table, "column": column, "schema": "main" if schema is None else schema}.items():
        if not isinstance(name, str) or not name:
            raise LeastwiseError(t"{Option(option, name)} must be a name.")
    if ignore_optional and not fit.spec.optional_columns:
        raise LeastwiseError(t"{Option('ignore_optional')} does not apply: this fit has no optional_columns.")
    if find_spec("sqlglot") is None:
        raise LeastwiseError("Exporting SQL needs the package sqlglot. Install it, or leastwise's extra 'sql'.")
    if not allow_disclosure:  # only the refusal matters: what a model file would omit is never in a query
        remove_disclosures(fit, find_disclosures(fit), "The model was not exported, because its query")
    inputs, weights = TableInputs(fit.recipe), fit.recipe.weights
    means = build_scoring(
        fit, inputs, None if ignore_weights or not weights or is_placeholder(weights) else weights, not ignore_optional
    ).means
    names = [column] if len(means) == 1 else [f"{column}_{name}" for name in fit.classes]
    input_names = list(dict.fromkeys(name for _, name in inputs.leaves))
    _require_distinct_names(input_names, names, DIALECTS[dialect].is_case_sensitive)
    table_path = [*(schema.rsplit(".", 1) if schema else ()), table]
    return format_query(dict(zip(names, means, strict=True)), table_path, DIALECTS[dialect])


def _require_distinct_names(input_names: list[str], output_names: list[str], is_case_sensitive: bool) -> None:
    # Databases fold only ASCII letters, as `bytes.lower` does.
    keys = {name: name if is_case_sensitive else name.encode().lower() for name in [*input_names, *output_names]}
    for names in (input_names, output_names):
        counts = Counter(keys[name] for name in names)
        if repeated := [name for name in names if counts[keys[name]] > 1]:
            raise LeastwiseError(
                f"This dialect ignores case, so it cannot tell apart {repeated}. Rename them and refit."
            )
    output_keys = {keys[name] for name in output_names}
    for name in (name for name in input_names if keys[name] in output_keys):
        raise LeastwiseError(
            t"The model reads the column {name!r}. Give the output another name with {Option('column')}."
        )
