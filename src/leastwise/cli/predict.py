"""Write a file's rows as CSV, with a saved model's predictions."""

import signal
import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, BinaryIO

from leastwise.cli.common import add_model_argument, get_input_paths
from leastwise.cli.files import add_file_argument, add_file_flags, open_file
lazy from leastwise.api.fits import load
lazy from leastwise.effects.prediction_table import build_prediction_columns, count_unfamiliar_values
lazy from leastwise.io.atomic_write import open_atomically
lazy from leastwise.io.csv_output import write_csv
lazy from leastwise.io.prediction_stream import PredictionStream
lazy from leastwise.models.core.classes import require_threshold
lazy from leastwise.presentation.notices import format_notices
lazy from leastwise.presentation.page import escape_control_characters

USAGE = "MODEL.json FILE"
_MAX_VALUE_NOTES = 5


def add_arguments(parser: ArgumentParser) -> None:
    add_model_argument(parser)
    add_file_argument(parser)
    parser.add_argument("--intervals", action="store_true", help="Add 95%% intervals, and flag extrapolation.")
    parser.add_argument("--explain", action="store_true", help="Add each feature's contribution.")
    parser.add_argument(
        "--threshold", type=float, metavar="P", help="Of two classes, predict the event above this probability."
    )
    parser.add_argument("--output", default="-", metavar="OUT.csv", help="The output file; standard output by default.")
    add_file_flags(parser, can_use_cluster=False)


def run_command(arguments: Namespace) -> None:
    model_path, data, output = arguments.model, open_file(arguments), arguments.output
    fit = load(model_path)
    require_threshold(fit.classes, arguments.threshold)
    stream = PredictionStream(data.files, fit.recipe.input_kinds, fit.recipe.formats)
    row_count = unpredicted_count = 0
    unfamiliar_counts: Counter[tuple[str, bool]] = Counter()

    def predict_batches() -> Iterator[tuple[Any, dict[str, Any]]]:
        nonlocal row_count, unpredicted_count
        for cells, rows in stream.read_with_original_cells():
            columns, count = build_prediction_columns(
                fit, rows, intervals=arguments.intervals, explain=arguments.explain, threshold=arguments.threshold
            )
            row_count, unpredicted_count = row_count + len(rows), unpredicted_count + count
            unfamiliar_counts.update(count_unfamiliar_values(fit, rows))
            yield cells, columns

    with _open_output(output, [model_path, *get_input_paths(data)]) as file:
        write_csv(predict_batches(), file)
    if unpredicted_count:
        stream.log.add_notice("rows_without_prediction", count=unpredicted_count, row_count=row_count)
    for (name, is_factor), count in (+unfamiliar_counts).most_common(_MAX_VALUE_NOTES):
        if is_factor:
            stream.log.add_notice("unseen_levels_predicted", column=name, count=count)
        else:
            stream.log.add_notice("values_far_out_of_range", column=name, count=count)
    for note in format_notices(stream.log.notices):
        print(f"Note: {escape_control_characters(note)}", file=sys.stderr)


def _open_output(path: str, input_paths: list[str]) -> AbstractContextManager[BinaryIO]:
    """Open `path` for an atomic write, or standard output if it is "-"."""
    if path != "-":
        return open_atomically(path, input_paths)
    if sys.platform != "win32":
        # polars reports a broken pipe as an OSError without an errno, so let SIGPIPE terminate the process.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return nullcontext(sys.stdout.buffer)
