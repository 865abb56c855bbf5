"""The choice between classes and proportions for the binomial family, and the validation of a numeric response."""

from functools import partial

import numpy as np

from leastwise.data.block import Block
from leastwise.data.columns import ColumnKind
from leastwise.data.placeholders import get_display_name
from leastwise.data.source import Source
from leastwise.design.dataset import Dataset
from leastwise.design.formula import Formula
from leastwise.design.recipe import Rows
from leastwise.design.syntax import Call, Name
from leastwise.design.variables import NumericVariable
from leastwise.errors import LeastwiseError, Option
from leastwise.families.family import Family
from leastwise.families.proportion import Proportion

_BLOCK_ROWS = 1 << 16


def resolve_binomial(family: Family, formula: Formula, source: Source, has_trials: bool) -> Family:
    """Return `Proportion` in place of `Binomial` if there are trials or the response is not two classes."""
    if family.is_categorical:
        return Proportion(family.link) if has_trials or not _is_class_response(formula, source) else family
    if has_trials and not family.accepts_trials:
        raise LeastwiseError(
            t"{Option('trials')} needs {Option('family', 'binomial')}. For an exposure n, add offset(log(n))."
        )
    return family


def _is_class_response(formula: Formula, source: Source) -> bool:
    """Return whether the response is labels, a `C()` call, or a column of at most two distinct integers."""
    if not isinstance(response := formula.response, Name):
        return isinstance(response, Call) and response.function == "C"
    source.require_column(response.name)
    if source.get_kind(response.name) is not ColumnKind.NUMBER:
        return True
    values = set(source.reduce(partial(_list_lowest_values, response.name), (response.name,), _BLOCK_ROWS))
    return len(values) <= 2 and all(value.is_integer() for value in values)


def _list_lowest_values(name: str, block: Block) -> list[float]:
    values = block.get_numbers(name)
    return np.unique(values[~np.isnan(values)])[:3].tolist()


def require_support(dataset: Dataset, family: Family) -> None:
    """Raise, naming the column and the row, if a response is outside the family's support."""
    source, recipe = dataset.source, dataset.recipe
    response, trials, weights = recipe.response, recipe.trials, recipe.weights
    assert isinstance(response, NumericVariable)
    if trials is not None:  # the dataset omits the rows that have no trials
        columns = tuple(dict.fromkeys(filter(None, (*response.columns, trials, weights))))
        source.reduce(partial(_require_trials, response, trials, weights), columns, _BLOCK_ROWS)
    elif _is_column_in_support(source, response, family):  # otherwise it matters which rows are used
        return
    dataset.reduce(partial(require_block_support, family, response.label, trials))


def _is_column_in_support(source: Source, response: NumericVariable, family: Family) -> bool:
    """Return whether the response is a plain column with only valid or missing values. No other column is read."""

    def count_invalid(block: Block) -> int:
        values = block.get_numbers(response.label)
        return int(np.count_nonzero(~(family.is_in_support(values) | np.isnan(values))))

    return isinstance(response.expression, Name) and not source.reduce(count_invalid, response.columns, _BLOCK_ROWS)


def _require_trials(response: NumericVariable, trials: str, weights: str | None, block: Block) -> int:
    """Raise if a row has successes but no trials, unless a weight of 0 deletes it."""
    mask = block.get_numbers(trials) == 0
    if weights is not None:
        mask &= block.get_numbers(weights) > 0
    if mask.any():
        empty = block.filter_rows(mask)
        successes = response.evaluate(response.expression, empty)
        if (is_invalid := np.abs(successes) > 0).any():
            index = int(np.argmax(is_invalid))
            raise LeastwiseError(
                f"{response.label} is {successes[index]:g} in row {empty.row_numbers[index]} (counting from 0), but "
                f"{get_display_name(trials)} is 0 there. A row cannot have more successes than trials."
            )
    return len(block)


def require_block_support(family: Family, label: str, trials: str | None, rows: Rows) -> int:
    counts = np.ones(len(rows)) if trials is None else rows.block.get_numbers(trials)
    if trials is not None and (is_invalid := (counts < 0) | (counts != np.floor(counts))).any():
        index = int(np.argmax(is_invalid))
        raise LeastwiseError(
            f"{get_display_name(trials)} is {counts[index]:g} in row {rows.block.row_numbers[index]} (counting from "
            "0), but a number of trials must be an integer of 0 or more."
        )
    is_valid, successes = family.is_in_support(rows.y), rows.y * np.maximum(counts, 1)
    if is_valid.all() and trials is not None and (is_fraction := np.abs(successes - successes.round()) > 1e-6).any():
        index = int(np.argmax(is_fraction))
        raise LeastwiseError(
            t"{label} is {format(successes[index], 'g')} in row {rows.block.row_numbers[index]} (counting from 0), but "
            t"with {Option('trials')} it must count the successes. For a proportion, give the trials as "
            t"{Option('weights')}."
        )
    if not is_valid.all():
        index = int(np.argmin(is_valid))
        raise LeastwiseError(
            f"{label} is {successes[index]:g} in row {rows.block.row_numbers[index]} (counting from 0), which is "
            f"outside the support of the {family.name.replace('_', ' ')} family: it must be {family.support}. "
            "Correct it, or use another family."
        )
    return len(rows)
