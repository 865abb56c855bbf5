"""The result of testing each feature."""

from dataclasses import dataclass
from math import isnan, nan
from typing import Literal

from leastwise.analysis.feature_tests import SIGNIFICANCE
from leastwise.data.columns import ColumnKind
from leastwise.effects.features import Value
from leastwise.notices import Notice

type Shape = Literal["increasing", "decreasing", "peak", "trough", "irregular", "levels", "seasonal", "interaction"]

_MAX_REPORTED = 5


@dataclass(frozen=True)
class Condition:
    """The value of a moderator at which an effect holds."""

    feature: str
    value: Value
    kind: ColumnKind
    is_negated: bool = False  # whether it stands for every level except `value`


@dataclass(frozen=True)
class StepEffect:
    """The change in the target's mean, or in a class's probability, from `start` to `end`, with its 95% interval."""

    start: Value
    end: Value
    estimate: float
    low: float
    high: float
    condition: Condition | None = None

    @property
    def margin(self) -> float:
        """The distance from zero to the interval; negative if it contains zero."""
        return max(self.low, -self.high)


@dataclass(frozen=True)
class Finding:
    """The test of one feature, or the joint test of near-duplicate features."""

    features: tuple[str, ...]
    kind: ColumnKind  # of `feature`
    p_value: float = nan  # adjusted by Holm's method once it is in a `FindingSet`; NaN if there is no test
    importance: float = nan  # the standard deviation of the partial effect, in the target's units or as a probability
    event: str = ""  # the class that `importance` and `steps` refer to
    shape: Shape | None = None
    steps: tuple[StepEffect, ...] = ()
    moderator: str | None = None
    is_collinear: bool = False  # whether the other features determine nearly all of it
    overlapping: tuple[str, ...] = ()  # features with their own tests, which move with it in `importance` and `steps`

    @property
    def feature(self) -> str:
        """The feature whose values `steps` refer to."""
        return self.features[0]

    @property
    def members(self) -> tuple[str, ...]:
        """The features that move together in `importance` and `steps`."""
        return *self.features, *self.overlapping

    @property
    def is_significant(self) -> bool:
        return self.p_value < SIGNIFICANCE


@dataclass(frozen=True)
class FindingSet:
    all: tuple[Finding, ...] = ()  # by descending importance
    notices: tuple[Notice, ...] = ()  # on the method of the tests
    changed_conclusions: tuple[Notice, ...] = ()  # from the tests of the baseline to these
    joint_effects: tuple[Finding, ...] = ()  # sets of features that are significant together, but not singly

    @property
    def significant(self) -> tuple[Finding, ...]:
        """The significant findings and the joint effects, by descending importance."""
        findings = (*(finding for finding in self.all if finding.is_significant), *self.joint_effects)
        return tuple(sorted(findings, key=lambda finding: -finding.importance))

    @property
    def reported(self) -> tuple[Finding, ...]:
        """The findings that the summary and the report describe."""
        return self.significant[:_MAX_REPORTED]

    @property
    def _unexplained(self) -> list[Finding]:
        """The findings of the features that no significant finding accounts for."""
        explained = {*finding.members for finding in self.significant}
        return [finding for finding in self.all if finding.feature not in explained]

    @property
    def collinear(self) -> tuple[str, ...]:
        """The features that are not significant, or have no test, and are multicollinear."""
        return tuple(*f.features for f in self._unexplained if f.is_collinear)

    @property
    def not_significant(self) -> tuple[str, ...]:
        return tuple(*f.features for f in self._unexplained if not (f.is_collinear or isnan(f.p_value)))

    @property
    def untested(self) -> tuple[str, ...]:
        return tuple(*f.features for f in self._unexplained if not f.is_collinear and isnan(f.p_value))
