"""Fit a model to a file and check its assumptions.

Independence is tested only with --groups or --order.
"""

import sys
from argparse import ArgumentParser, Namespace

from leastwise.cli.common import add_formula_argument, add_json_flag, print_result
from leastwise.cli.files import add_file_argument, add_file_flags, open_file
from leastwise.cli.models import add_model_flags, build_fit_function
lazy from leastwise.presentation.diagnostics.checks import check

USAGE = "FILE FORMULA"


def add_arguments(parser: ArgumentParser) -> None:
    add_file_argument(parser)
    add_formula_argument(parser)
    parser.add_argument("--strict", action="store_true", help="Exit with 1 if any assumption is violated.")
    add_json_flag(parser)
    add_model_flags(parser)
    add_file_flags(parser, can_use_cluster=True)


def run_command(arguments: Namespace) -> None:
    fit = build_fit_function(arguments, shared_flags=("groups", "order"))(arguments.formula, open_file(arguments))
    checks = check(fit, groups=arguments.groups, order=arguments.order)
    print_result(arguments, checks, checks.to_dict)
    if arguments.strict and checks.violated:
        sys.exit(1)
