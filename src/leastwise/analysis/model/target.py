"""The scales on which a target may be modelled, and the range that its predictions must stay in."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leastwise.analysis.columns import split_words
from leastwise.analysis.task import Task
from leastwise.design.syntax import Call, Node
from leastwise.families.counts import Poisson
from leastwise.families.family import Family
from leastwise.families.gaussian import Gaussian
from leastwise.families.links import LOG
from leastwise.families.percentage import Percentage
from leastwise.families.proportion import Proportion
from leastwise.families.tweedie import Tweedie
from leastwise.models.core.prediction_rules import Bounds

_PERCENTAGE_WORDS = {"percent", "percentage", "pct", "perc", "share", "fraction", "proportion", "probability"}
_MIN_SMALL_VALUE_SHARE = 0.02  # of the counts that are 0 or 1, or of the amounts that are 0
_MAX_MEDIAN_COUNT = 100  # of the positive values; larger integers beside zeros are amounts, such as incomes
_TWEEDIE_POWER = 1.25  # near 1, since the squared error on the target's scale weights the large values most


@dataclass(frozen=True)
class TargetScale:
    """A family, and the function that is applied to the response before fitting it."""

    family: Family
    transform: str | None = None

    @property
    def name(self) -> str:
        return self.transform or self.family.name

    @property
    def is_multiplicative(self) -> bool:
        return self.transform == "log" or self.family.link == LOG


def list_scales(task: Task) -> list[TargetScale]:
    """Return the candidate scales. The first is chosen in a tie."""
    identity = TargetScale(task.family)
    if (bounds := find_bounds(task)) is None:
        return [identity]
    y, (_, limit) = task.block.get_numbers(task.target), bounds
    transformed = [TargetScale(Gaussian(), name) for name in ("sqrt", "log")[: 2 if y.min() > 0 else 1]]
    if limit is not None:
        logit = TargetScale(Proportion() if limit == 1 else Percentage())
        is_preferred = task.order is None and _is_percentage(task.target, y, limit)
        return [logit, identity, *transformed] if is_preferred else [identity, logit, *transformed]
    is_count = (y == np.round(y)).all() and np.median(y[y > 0]) <= _MAX_MEDIAN_COUNT
    if is_count and np.mean(y <= 1) >= _MIN_SMALL_VALUE_SHARE:
        return [TargetScale(Poisson()), identity, transformed[0]]
    has_zeros = np.mean(y == 0) >= _MIN_SMALL_VALUE_SHARE
    return [identity, *transformed, *[TargetScale(Tweedie(power=_TWEEDIE_POWER))] * int(has_zeros)]


def choose_offset_scale(task: Task, terms: Sequence[Node]) -> TargetScale | None:
    """Return the one scale on which the `offset()` among `terms` keeps its meaning; None if there is no offset."""
    offsets = [term.children[0] for term in terms if isinstance(term, Call) and term.function == "offset"]
    if not offsets:
        return None
    if task.family.is_categorical or not all(isinstance(node, Call) and node.function == "log" for node in offsets):
        return TargetScale(task.family)
    y = task.block.get_numbers(task.target)
    return TargetScale(Poisson() if y.min() >= 0 and (y == np.round(y)).all() else task.family)


def find_bounds(task: Task) -> Bounds | None:
    """Return zero as the lower bound of a non-negative target, and 1 or 100 as the upper bound of a proportion."""
    if task.family.is_categorical or (y := task.block.get_numbers(task.target)).min() < 0:
        return None
    limit = 1.0 if y.max() <= 1 else 100.0
    # A series that has risen to just under the limit may go on rising.
    is_near_limit = task.order is None and y.max() > 0.9 * limit and np.median(y) > 0.2 * limit
    return 0.0, limit if y.max() <= limit and (is_near_limit or _is_percentage(task.target, y, limit)) else None


def _is_percentage(name: str, y: np.ndarray, limit: float) -> bool:
    """Return whether the target's name says that it is a percentage or a fraction, or values are tied at `limit`."""
    return "%" in name or not _PERCENTAGE_WORDS.isdisjoint(split_words(name)) or int(np.sum(y == limit)) > 1
