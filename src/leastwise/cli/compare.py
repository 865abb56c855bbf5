"""Score linear and nonlinear models on held-out rows."""

from argparse import ArgumentParser, Namespace
from typing import Any

from leastwise.cli.common import add_formula_argument, add_json_flag, print_result
from leastwise.cli.files import add_file_argument, add_file_flags, open_file
from leastwise.cli.flags import Flag, add_flags, get_keyword_arguments
from leastwise.cli.models import MODEL_FLAGS
lazy from leastwise.api.comparison import compare
lazy from leastwise.presentation.json_values import to_json_records, to_json_value

USAGE = "FILE FORMULA"
FLAGS = {
    "models": Flag(
        list,
        "Comma-separated: ols, ridge, lasso, elastic_net, polynomial, knn, tree, forest, svr, mlp; all by default. "
        "Also median and robust.",
        "NAMES",
        lambda values: [name.strip().replace("-", "_") for value in values for name in value.split(",")],
    ),
    **{name: MODEL_FLAGS[name] for name in ("family", "link", "power")},
    "weights": Flag(str, "Row weights.", "COLUMN"),
    "cv": Flag(int, "The number of folds; 5 by default.", "N"),
    "groups": Flag(list, "Group labels; each group is held out whole.", "COLUMN"),
    "order": Flag(str, "Each row's time; folds then train on earlier rows.", "COLUMN"),
    "seed": Flag(int, "The random seed for the folds; 0 by default.", "N"),
}


def add_arguments(parser: ArgumentParser) -> None:
    add_file_argument(parser)
    add_formula_argument(parser)
    add_flags(parser, FLAGS)
    add_json_flag(parser)
    add_file_flags(parser, can_use_cluster=True)


def run_command(arguments: Namespace) -> None:
    result = compare(arguments.formula, open_file(arguments), **get_keyword_arguments(arguments, FLAGS))
    print_result(arguments, result, lambda: _build_json(result))


def _build_json(result: Any) -> dict[str, Any]:
    rows = to_json_records(result.compute_columns())
    summary = {"baseline": to_json_value(result.baseline), "line_is_enough": result.line_is_enough}
    return {"models": rows, **summary, "verdict": result.verdict, "notes": list(result.notes)}
