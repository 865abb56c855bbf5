"""Fit a model to a file and print its summary."""

from argparse import ArgumentParser, Namespace

from leastwise.cli.common import add_formula_argument, add_output_flags, validate_outputs, write_outputs
from leastwise.cli.files import add_file_argument, add_file_flags, open_file, prefetch_columns
from leastwise.cli.models import add_model_flags, build_fit_function
lazy from leastwise.presentation.summary import build_summary_json

USAGE = "FILE FORMULA"


def add_arguments(parser: ArgumentParser) -> None:
    add_file_argument(parser)
    add_formula_argument(parser)
    add_output_flags(parser)
    add_model_flags(parser)
    add_file_flags(parser, can_use_cluster=True)


def run_command(arguments: Namespace) -> None:
    data = open_file(arguments)
    validate_outputs(data, arguments)
    prefetch_columns(data, arguments)
    fit = build_fit_function(arguments)(arguments.formula, data)
    write_outputs(arguments, fit, fit, lambda: build_summary_json(fit))
