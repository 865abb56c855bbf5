"""The response and the variables of the tests, with the groups and the time that relate their rows."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leastwise.analysis.findings.groups import Grouping, fit_group_effects
from leastwise.analysis.findings.variables import Variable
from leastwise.analysis.task import Task
from leastwise.notices import Notice

MIN_SERIES_LENGTH = 8

_MIN_SKEWNESS = 0.2  # of a target that may be tested on the log scale
_SHIFT_QUANTILES = (0.25, 0.75)  # of the positive values, that may be added to the target before the log


@dataclass(frozen=True, eq=False)
class StandardisedResponse:
    """The target on the scale of the tests, standardised; or an indicator of each class."""

    values: np.ndarray  # shape (n, r)
    scales: np.ndarray  # that undo the standardisation, shape (r,)
    events: tuple[str, ...] = ()  # the class of each column
    log_mean: float | None = None  # for a logged target, its mean after the shift and before the log

    @staticmethod
    def from_columns(
        columns: np.ndarray, events: tuple[str, ...] = (), log_mean: float | None = None
    ) -> StandardisedResponse:
        scales = columns.std(axis=0)
        return StandardisedResponse((columns - columns.mean(axis=0)) / scales, scales, events, log_mean)

    @staticmethod
    def from_task(task: Task, classes: tuple[str, ...]) -> StandardisedResponse:
        """Of two `classes`, only the second gets a column."""
        if not classes:
            return StandardisedResponse.from_columns(task.block.get_numbers(task.target)[:, None])
        labels = task.block.get_labels(task.target)
        codes = {level: code for code, level in enumerate(labels.levels) if 0 < np.mean(labels.codes == code) < 1}
        events = tuple(label for label in classes[len(classes) == 2 :] if label in codes)
        indicators = labels.codes[:, None] == [codes[label] for label in events]
        return StandardisedResponse.from_columns(indicators * 1.0, events)

    def generate_log_alternatives(self, target: np.ndarray) -> Iterator[tuple[StandardisedResponse, float]]:
        """Yield shifted logs of a skewed, non-negative `target`, each with its geometric mean derivative by `values`.

        A shift gives a scale between the log and the identity, on which values near zero are not outliers.
        """
        if target.min() < 0 or np.mean(self.values**3) < _MIN_SKEWNESS:
            return
        shifts = np.quantile(target[target > 0], _SHIFT_QUANTILES)
        for shift in (0, *shifts) if target.min() > 0 else shifts:
            logs = np.log(target + shift)
            logged = StandardisedResponse.from_columns(logs[:, None], log_mean=float(target.mean() + shift))
            yield logged, float(self.scales[0] / logged.scales[0] / np.exp(logs.mean()))


@dataclass(frozen=True, eq=False)
class DataLayout:
    """The rows of the table, or the means of its groups."""

    variables: tuple[Variable, ...]
    response: StandardisedResponse
    groupings: tuple[Grouping, ...] = ()  # those with fixed effects
    time: Variable | None = None  # one of `variables`, which may get a trend and seasons
    unit_name: str | None = None  # the grouping whose groups are separate series
    clusters: Grouping | None = None  # of rows whose errors are correlated
    positions: np.ndarray | None = None  # of each row in its series, if the errors may be autocorrelated
    optional: frozenset[str] = frozenset()  # the variables that are adjusted for only if they prove relevant
    notices: tuple[Notice, ...] = ()  # on how the row order is treated

    @property
    def row_count(self) -> int:
        return len(self.response.values)

    @cached_property
    def free_row_count(self) -> int:
        """The degrees of freedom that the fixed effects leave."""
        finest: list[Grouping] = []
        for grouping in sorted(self.groupings, key=lambda grouping: -grouping.count):
            finest += [] if any(other.is_nested_in(grouping) for other in finest) else [grouping]
        return self.row_count - sum(grouping.count for grouping in finest) + max(len(finest) - 1, 0)

    def absorb(self, values: np.ndarray) -> np.ndarray:
        return fit_group_effects(values, self.groupings)[0]

    def take_rows(self, indices: np.ndarray) -> DataLayout:
        variables = tuple(variable.take_rows(indices) for variable in self.variables)
        groupings = tuple(Grouping(g.name, np.unique(g.codes[indices], return_inverse=True)[1]) for g in self.groupings)
        response = replace(self.response, values=self.response.values[indices])
        time = self.time and variables[self.variables.index(self.time)]
        return replace(self, variables=variables, response=response, groupings=groupings, time=time)

    def restrict_tests(self, names: Collection[str]) -> DataLayout:
        """Return the layout in which the variables outside `names` are only adjusted for."""
        variables = {v: v if v.name in names else replace(v, is_tested=False) for v in self.variables}
        return replace(self, variables=tuple(variables.values()), time=self.time and variables[self.time])

    def get_grouping(self, name: str | None) -> Grouping | None:
        return next((grouping for grouping in self.groupings if grouping.name == name), None)

    def sort_rows(self) -> DataLayout:
        if self.time is None:
            return self
        units = self.get_grouping(self.unit_name)
        return self.take_rows(np.lexsort([self.time.values, *([units.codes] if units else [])]))

    def add_grouping(self, variable: Variable) -> DataLayout:
        return replace(self, groupings=(*self.groupings, Grouping(variable.name, variable.codes)))

    @property
    def modelled_variables(self) -> tuple[Variable, ...]:
        """The variables, except for the factors that are absorbed."""
        return tuple(v for v in self.variables if not (v.levels and self.get_grouping(v.name)))


def merge_recodings(layout: DataLayout) -> tuple[DataLayout, dict[str, tuple[str, ...]]]:
    """Drop each factor that only relabels an earlier one. Also return the dropped names, by the factor that is kept."""
    names: dict[bytes, list[str]] = {}
    for variable in (variable for variable in layout.variables if variable.levels):
        first_rows = np.unique(variable.codes, return_index=True)[1]
        names.setdefault(first_rows[variable.codes].tobytes(), []).append(variable.name)
    recodings = {first: tuple(others) for first, *others in names.values()}
    variables = tuple(v for v in layout.variables if not v.levels or v.name in recodings)
    return replace(layout, variables=variables), recodings
