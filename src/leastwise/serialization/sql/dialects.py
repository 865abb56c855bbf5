"""What differs between databases and is not covered by sqlglot. In each template, `x` is a column."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class SqlDialect:
    name: str  # in sqlglot
    date: str  # seconds since 1970
    zoned_time: str
    number: str = "CAST(x AS DOUBLE)"
    boolean: str = "CAST(CAST(x AS INT) AS DOUBLE)"
    text: str = "CAST(x AS TEXT)"
    infinity: str = "CAST('Infinity' AS DOUBLE)"
    is_missing: str = "x IS NULL OR x = CAST('NaN' AS DOUBLE)"
    casts_literals: bool = False  # a literal with an exponent would be a decimal
    # Without a way to exclude columns from `*`, the intermediate values are computed in a correlated subquery.
    exclusion: Literal["by_name", "by_predicate"] | None = "by_name"
    max_columns: int = 1 << 30
    is_case_sensitive: bool = False  # for quoted column names


DIALECTS = frozendict(
    duckdb=SqlDialect(
        "duckdb", "EPOCH(CAST(x AS TIMESTAMP))", "EPOCH(CAST(x AS TIMESTAMPTZ))", exclusion="by_predicate"
    ),
    sqlite=SqlDialect(
        "sqlite",
        # JULIANDAY would read a number as a Julian day, and CAST would read any text as 0.
        date=(date := "CASE WHEN TYPEOF(x) = 'text' THEN ROUND((JULIANDAY(x) - 2440587.5) * 86400000) / 1000 END"),
        zoned_time=date,
        number=(number := "CASE WHEN TYPEOF(x) = 'integer' OR x = CAST(x AS REAL) THEN CAST(x AS REAL) END"),
        boolean=f"CASE LOWER(x) WHEN 'true' THEN 1.0 WHEN 'false' THEN 0.0 ELSE {number} END",
        infinity="9e999",
        is_missing="x IS NULL",
        exclusion=None,
        max_columns=2000,
    ),
    postgresql=SqlDialect(
        "postgres",
        "CAST(EXTRACT(EPOCH FROM CAST(x AS TIMESTAMP)) AS DOUBLE)",
        "CAST(EXTRACT(EPOCH FROM CAST(x AS TIMESTAMPTZ)) AS DOUBLE)",
        casts_literals=True,
        exclusion=None,
        max_columns=1600,
        is_case_sensitive=True,
    ),
    bigquery=SqlDialect(
        "bigquery",
        date=(date := "UNIX_MICROS(CAST(x AS TIMESTAMP)) / 1e6"),
        zoned_time=date,
        is_missing="x IS NULL OR IS_NAN(x)",
    ),
    snowflake=SqlDialect(
        "snowflake",
        "CAST(DATE_PART(EPOCH_MICROSECOND, CAST(x AS TIMESTAMP_NTZ)) AS DOUBLE) / 1000000",
        "CAST(DATE_PART(EPOCH_MICROSECOND, CAST(x AS TIMESTAMP_TZ)) AS DOUBLE) / 1000000",
        infinity="CAST('inf' AS DOUBLE)",
        casts_literals=True,
        is_case_sensitive=True,
    ),
)
