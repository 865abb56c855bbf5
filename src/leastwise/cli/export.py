"""Print a SQL query that computes a saved model's predictions."""

from argparse import ArgumentParser, Namespace

from leastwise.cli.common import add_model_argument
from leastwise.cli.flags import Flag, add_flags, get_keyword_arguments
lazy from leastwise.api.export import export_sql
lazy from leastwise.api.fits import load

USAGE = "MODEL.json"
FLAGS = {
    "dialect": Flag(str, "duckdb (the default), sqlite, postgresql, bigquery or snowflake.", "NAME"),
    "table": Flag(str, "The table or view to read; data by default.", "NAME"),
    "schema": Flag(str, "The table's schema, optionally after its database and a dot.", "NAME"),
    "column": Flag(str, "The name of the new column; prediction by default.", "NAME"),
    "ignore_weights": Flag(bool, "The table has no column of the fit's row weights."),
    "ignore_optional": Flag(bool, "The table lacks the fit's optional columns, such as its groups."),
    "allow_disclosure": Flag(bool, "Export the model even if its query discloses a training row."),
}


def add_arguments(parser: ArgumentParser) -> None:
    add_model_argument(parser)
    add_flags(parser, FLAGS)


def run_command(arguments: Namespace) -> None:
    print(export_sql(load(arguments.model), **get_keyword_arguments(arguments, FLAGS)))
