"""Arguments and output that the commands share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any
lazy import json

from leastwise.errors import LeastwiseError
lazy from leastwise.io.atomic_write import require_writable
lazy from leastwise.models.core.fit import FittedModel
lazy from leastwise.presentation.report.report import report
lazy from leastwise.serialization.files import save_model


def add_formula_argument(parser: ArgumentParser) -> None:
    parser.add_argument("formula", metavar="FORMULA", help='The model, such as "price ~ area + region".')


def add_model_argument(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL.json", help="A model written by --save.")


def add_json_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="Print one JSON object instead of text.")


def add_output_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--report", metavar="OUT.html", help="Also write an HTML report.")
    parser.add_argument("--title", metavar="TEXT", help="The heading of the report.")
    parser.add_argument("--save", metavar="MODEL.json", help="Also save the model, for predict.")
    parser.add_argument(
        "--allow-disclosure", action="store_true", help="Save the model even if its file discloses a training row."
    )
    add_json_flag(parser)


def get_input_paths(data: Any) -> tuple[str, ...]:
    """Return the paths that no output may overwrite, including a file redirected to standard input."""
    return (*data.paths, "/dev/stdin")


def validate_output_paths(data: Any, *paths: str | None) -> None:
    """Raise, before fitting, if a path is not writable or would overwrite an input or another output."""
    if "-" in paths:
        raise LeastwiseError("--report and --save cannot write to standard output. Give a file name.")
    targets = [require_writable(path, get_input_paths(data)) for path in paths if path is not None]
    if len(set(targets)) < len(targets):
        raise LeastwiseError("--report and --save name the same file. Give each its own path.")


def validate_outputs(data: Any, arguments: Namespace) -> None:
    """Validate the flags of `add_output_flags`."""
    if arguments.title is not None and not arguments.report:
        raise LeastwiseError("--title sets the heading of a report. Add --report OUT.html.")
    validate_output_paths(data, arguments.report, arguments.save)


def write_outputs(arguments: Namespace, result: Any, fit: FittedModel, build_json: Callable[[], Any]) -> None:
    """Save `fit`, then report and print `result`. A refusal to save is raised last, so that the result is not lost."""
    save_error = None
    if arguments.save:  # first, since printing to a closed pipe ends the command
        try:
            save_model(fit, arguments.save, arguments.allow_disclosure)
        except LeastwiseError as error:
            save_error = error
    try:
        if arguments.report:
            report(result, arguments.report, title=arguments.title)
        print_result(arguments, result, build_json)
    finally:
        if save_error is not None:
            raise save_error


def print_result(arguments: Namespace, result: Any, build_json: Callable[[], Any]) -> None:
    """Print `result` as text or, with --json, print the value that `build_json` returns."""
    print(json.dumps(build_json(), indent=2, allow_nan=False) if arguments.json else result)
