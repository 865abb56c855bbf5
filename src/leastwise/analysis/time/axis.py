"""The time axis of a series or a panel: the expression that gives each row's time, and the column of its unit."""

from dataclasses import dataclass

import numpy as np

from leastwise.analysis.columns import split_words
from leastwise.analysis.preparation import Preparation, PreparedFeature
from leastwise.analysis.roles import find_subperiod_count, is_complete_grid
from leastwise.analysis.task import Task
from leastwise.data.columns import ColumnKind
from leastwise.data.placeholders import is_placeholder
from leastwise.design.syntax import Call, Name, Node, build_call, parse_expression
from leastwise.design.variables import NumericVariable

_MIN_STEP_COUNT = 2  # between distinct times, for a trend
_MIN_REDUNDANT_CORRELATION = 0.97
_COARSE_TIME_WORDS = {"year", "yr", "date", "time", "t", "trend", "period"}


@dataclass(frozen=True, eq=False)
class TimeAxis:
    feature: PreparedFeature  # the column that orders the rows
    node: Node  # the time: that feature, or a year plus the fraction that a month or a quarter gives
    times: np.ndarray  # of the task's rows, shape (n,)
    step: float  # the median interval between distinct times
    is_date: bool
    unit: Node | None = None
    unit_codes: np.ndarray | None = None
    redundant_columns: frozenset[str] = frozenset()  # other features that are functions of the time
    has_subperiod: bool = False  # whether `node` adds a month or a quarter to the year


def build_time_axis(preparation: Preparation, task: Task) -> TimeAxis | None:
    """Return None unless the task's `order` is a complete feature, so that new rows have it, with enough values."""
    features, block = {feature.name: feature for feature in preparation.features}, task.block
    feature = None if task.order is None else features.get(task.order)
    if feature is None or feature.is_factor or np.isnan(block.get_numbers(feature.name)).any():
        return None
    node = feature.operand
    is_date = task.source.get_kind(feature.name) is ColumnKind.DATE or isinstance(node, Call)
    others = [other for other in features.values() if other is not feature]
    numeric = [o for o in others if o.operand == Name(o.name) and not o.is_factor]
    for other in numeric if not is_date else ():
        if count := find_subperiod_count(feature.name, other.name, preparation.task.block):
            node = parse_expression(f"I({node} + ({other.operand} - 1) / {count})")
            break
    times = NumericVariable(node).compute_columns(block)[:, 0]
    if len(steps := np.diff(np.unique(times))) < _MIN_STEP_COUNT:
        return None
    redundant = frozenset(o.name for o in numeric if _is_redundant_with_time(o.name, block.get_numbers(o.name), times))
    name, unit = _find_unit(others, preparation.task, node)
    codes = None if name is None else block.get_labels(name).codes
    return TimeAxis(
        feature, node, times, float(np.median(steps)), is_date, unit, codes, redundant, node != feature.operand
    )


def _is_redundant_with_time(name: str, values: np.ndarray, times: np.ndarray) -> bool:
    if _COARSE_TIME_WORDS.isdisjoint(split_words(name)) or not (np.ptp(values) > 0 and np.ptp(times) > 0):
        return False
    is_monotone = (np.diff(values[np.lexsort((values, times))]) >= 0).all()
    return bool(is_monotone or np.corrcoef(values, times)[0, 1] > _MIN_REDUNDANT_CORRELATION)


def _find_unit(features: list[PreparedFeature], task: Task, time: Node) -> tuple[str | None, Node | None]:
    """Return the name and the operand of the first of the groups, or else of a factor that has one row per time."""
    block = task.block
    if task.groups and not is_placeholder(name := task.groups[0]):
        operands = (feature.operand for feature in features if feature.name == name)
        is_complete = block.get_labels(name).codes.min() >= 0
        return (name, next(operands, build_call("C", Name(name)))) if is_complete else (None, None)
    periods = np.unique(NumericVariable(time).compute_columns(block)[:, 0], return_inverse=True)[1]
    for feature in features if periods.max() + 1 < len(block) else ():
        if feature.is_factor and is_complete_grid(block.get_labels(feature.name).codes, periods):
            return feature.name, feature.operand
    return None, None
