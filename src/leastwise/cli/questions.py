"""The commands that put a question to a fit: `means`, `contrasts`, `slopes` and `hypothesis`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from typing import Any

import leastwise
from leastwise.cli.common import add_json_flag, print_result
from leastwise.cli.files import FILE_FLAGS, add_file_flags, open_file
from leastwise.cli.flags import Flag, add_flags, get_keyword_arguments
from leastwise.cli.models import MODEL_FLAGS, add_model_flags, build_fit_function
from leastwise.errors import LeastwiseError, Option
lazy from leastwise.api.base_fit import Fit
lazy from leastwise.api.fits import load
lazy from leastwise.io.scanning import scan
lazy from leastwise.presentation.questions import build_question_json, build_question_page


def _parse_settings(texts: list[str]) -> dict[str, list[str]]:
    settings: dict[str, list[str]] = {}
    for text in texts:
        name, separator, values = text.partition("=")
        if not separator:
            raise LeastwiseError(t"{Option('at', text)} must have the form NAME=VALUE,VALUE.")
        settings.setdefault(name.strip(), []).extend(value.strip() for value in values.split(","))
    return settings


_LEVEL_FLAG = {"level": Flag(float, "The confidence level; 0.95 by default.", "SHARE")}
_AVERAGE_FLAGS = {
    "by": Flag(list, "A column whose groups are averaged separately; may be repeated.", "COLUMN"),
    "at": Flag(list, "Values to set a feature to, such as age=30,60; may be repeated.", "NAME=VALUES", _parse_settings),
    "scale": Flag(str, "response (the default) or link.", "NAME"),
    "average": Flag(str, "rows (the default), or grid: levels equally weighted and numbers at their means.", "NAME"),
    "data": Flag(str, "A file of other rows to average over.", "FILE"),
    **_LEVEL_FLAG,
}
_CONTRAST_FLAGS = {
    "comparison": Flag(str, "pairwise (the default) or reference.", "NAME"),
    "measure": Flag(str, "difference (the default) or ratio.", "NAME"),
    "adjust": Flag(str, "tukey, holm or none.", "NAME", lambda name: None if name == "none" else name),
    "across": Flag(str, "Another feature, for differences of differences.", "FEATURE"),
    **_AVERAGE_FLAGS,
}
_HYPOTHESIS_FLAGS = {"joint": Flag(bool, "Test all the equations together."), **_LEVEL_FLAG}
FLAGS = _CONTRAST_FLAGS | _HYPOTHESIS_FLAGS


class QuestionCommand:
    """It has the members of a command module. `operands` is their usage, in which brackets make them optional."""

    def __init__(self, description: str, function_name: str, operands: str, flags: Mapping[str, Flag]) -> None:
        self.__doc__, self.USAGE = description, f"(FILE FORMULA | MODEL.json) {operands}"
        self.function_name, self.operands, self.flags = function_name, operands, flags

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", metavar="FILE", help="A table to fit FORMULA to, or a model written by --save.")
        parser.add_argument("operands", nargs="*", metavar="ARGUMENT", help=f"Any FORMULA, then {self.operands}.")
        add_flags(parser, self.flags)
        add_json_flag(parser)
        add_model_flags(parser)
        add_file_flags(parser, can_use_cluster=True)

    def run_command(self, arguments: Namespace) -> None:
        operands, options = list(arguments.operands), get_keyword_arguments(arguments, self.flags)
        formula = operands.pop(0) if operands and "~" in operands[0] else None
        takes_list = "..." in self.operands
        if not (operands or self.operands.startswith("[")) or (len(operands) > 1 and not takes_list):
            raise LeastwiseError(f"Expected {self.USAGE}.")
        fit = _load_fit(arguments) if formula is None else build_fit_function(arguments)(formula, open_file(arguments))
        if "data" in options:
            options["data"] = scan(options["data"], **get_keyword_arguments(arguments, FILE_FLAGS))
        subject: Any = (operands if takes_list else operands[0]) if operands else None
        table = getattr(leastwise, self.function_name)(fit, subject, **options)
        print_result(arguments, build_question_page(fit, table).render_text(), lambda: build_question_json(fit, table))


def _load_fit(arguments: Namespace) -> Fit:
    for name in get_keyword_arguments(arguments, MODEL_FLAGS) | ({} if arguments.model == "ols" else {"model": None}):
        raise LeastwiseError(t"{Option(name)} needs a FORMULA. A saved model is already fitted.")
    return load(arguments.file)


COMMANDS = frozendict(
    means=QuestionCommand(
        "Estimate the mean at each level of a feature.", "estimate_means", "[FEATURE]", _AVERAGE_FLAGS
    ),
    contrasts=QuestionCommand("Compare the levels of a feature.", "estimate_contrasts", "FEATURE", _CONTRAST_FLAGS),
    slopes=QuestionCommand(
        "Estimate the average slopes of features.", "estimate_slopes", "[FEATURE...]", _AVERAGE_FLAGS
    ),
    hypothesis=QuestionCommand(
        "Test equations in the coefficients.", "test_hypothesis", "EQUATION...", _HYPOTHESIS_FLAGS
    ),
)
