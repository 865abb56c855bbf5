"""The command line: argument parsing, standard streams and exit codes. It computes no statistics."""

import os
import sys
import warnings
from argparse import ArgumentParser
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn, TextIO

from leastwise.cli import analyze, check, compare, evaluate, export, fit, predict, questions
from leastwise.cli.files import FILE_FLAGS
from leastwise.cli.models import MODEL_FLAGS
from leastwise.cli.process import configure_process, defer_numpy_subpackages
from leastwise.errors import LeastwiseError
from leastwise.version import __version__
lazy from leastwise.cli.messages import format_error
lazy from leastwise.presentation.page import escape_control_characters

# Each module has a docstring, which is its help text, `USAGE`, `add_arguments` and `run_command`.
COMMANDS: frozendict[str, Any] = frozendict(
    analyze=analyze,
    fit=fit,
    check=check,
    compare=compare,
    predict=predict,
    evaluate=evaluate,
    export=export,
    **questions.COMMANDS,
)
# The keyword arguments that have a flag in some command.
FLAG_NAMES = frozenset({"model", "target", "allow_disclosure", "threshold"}).union(
    MODEL_FLAGS, FILE_FLAGS, analyze.FLAGS, compare.FLAGS, export.FLAGS, questions.FLAGS
)

_EXIT_ERROR = 2
_EXIT_INTERRUPTED = 130  # 128 + SIGINT
_EXIT_BROKEN_PIPE = 141  # 128 + SIGPIPE


def build_parser() -> ArgumentParser:
    description = "Linear regression that is exact, checks its own assumptions and explains itself."
    parser = ArgumentParser("leastwise", description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"leastwise {__version__}")
    subparsers = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND")
    for name, module in COMMANDS.items():
        help_text = module.__doc__ or ""
        subparser = subparsers.add_parser(
            name,
            help=help_text.partition("\n")[0],
            description=help_text,
            usage=f"%(prog)s {module.USAGE} [OPTIONS]",
            allow_abbrev=False,
        )
        module.add_arguments(subparser)
    return parser


def run_command(argv: Sequence[str]) -> None:
    """Run the command that `argv` specifies, without the program name. Errors propagate."""
    parser = build_parser()
    arguments = parser.parse_args(argv)
    if arguments.command is None:
        parser.exit(_EXIT_ERROR, parser.format_help())
    defer_numpy_subpackages()
    COMMANDS[arguments.command].run_command(arguments)


def main() -> None:
    """Run the command in `sys.argv`, and convert each expected exception to a message and an exit code."""
    configure_process()
    _configure_standard_streams()
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {escape_control_characters(str(message))}\n"
    try:
        try:
            run_command(sys.argv[1:])
        finally:
            _flush_stream(sys.stdout)
    except BrokenPipeError:  # the reader, such as `head`, has exited
        sys.exit(_EXIT_BROKEN_PIPE)
    except LeastwiseError as error:
        _exit_with_error(format_error(error, FLAG_NAMES))
    except (OSError, MemoryError) as error:
        _exit_with_error(str(error) or "Out of memory.")
    except KeyboardInterrupt:
        sys.exit(_EXIT_INTERRUPTED)
    finally:
        with suppress(OSError):
            _flush_stream(sys.stderr)


def _configure_standard_streams() -> None:
    """Open the null device for each closed stream, and make standard output UTF-8 in every locale."""
    # In this order each gets its own descriptor number, which an output file could otherwise reuse.
    sys.stdin = sys.stdin or open(os.devnull)  # noqa: SIM115
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    sys.stderr = sys.stderr or open(os.devnull, "w", errors="replace")  # noqa: SIM115
    sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]


def _flush_stream(stream: TextIO) -> None:
    """Flush `stream`. On failure, redirect it to the null device, so that the flush at shutdown does not fail too."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise


def _exit_with_error(message: str) -> NoReturn:
    with suppress(OSError):
        print(f"Error: {escape_control_characters(message)}", file=sys.stderr)
    sys.exit(_EXIT_ERROR)
