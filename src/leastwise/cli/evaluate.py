"""Compare a file with a saved model's training data: its errors, and the drift of each feature."""

import sys
from argparse import ArgumentParser, Namespace

from leastwise.cli.common import add_json_flag, add_model_argument, print_result
from leastwise.cli.files import add_file_argument, add_file_flags, open_file
lazy from leastwise.api.fits import load
lazy from leastwise.presentation.evaluation import evaluate_model

USAGE = "MODEL.json FILE"


def add_arguments(parser: ArgumentParser) -> None:
    add_model_argument(parser)
    add_file_argument(parser)
    parser.add_argument("--strict", action="store_true", help="Exit with 1 if the errors or any feature have drifted.")
    add_json_flag(parser)
    add_file_flags(parser, can_use_cluster=True)


def run_command(arguments: Namespace) -> None:
    evaluation = evaluate_model(load(arguments.model), open_file(arguments))
    print_result(arguments, evaluation, evaluation.to_dict)
    if arguments.strict and not evaluation.passed:
        sys.exit(1)
