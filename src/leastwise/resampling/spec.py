"""The options of cross-validation, validated once, and the record of how the rows were split."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from leastwise.errors import LeastwiseError, Option, require_choice

RULES = ("min", "1se")
_MAX_FOLDS = 100_000


@dataclass(frozen=True, eq=False)
class ExplicitSplits:
    """The user's (train, test) pairs of row indices. Model files omit the pairs, so a loaded record is empty."""

    pairs: tuple[Any, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class CrossValidationSpec:
    """How to split the rows, and how to choose among the candidates scored on the splits."""

    folds: int | ExplicitSplits | None = None  # None: 10, or as many as the data allows
    rule: str = "min"
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("rule", self.rule, RULES)
        if not isinstance(self.seed, Integral) or not 0 <= int(self.seed) < 2**63:
            raise LeastwiseError(t"{Option('seed', self.seed)} must be a non-negative integer.")
        object.__setattr__(self, "seed", int(self.seed))
        if self.folds is None or isinstance(self.folds, ExplicitSplits):
            return
        if not isinstance(self.folds, Integral) or self.folds < 2:
            option = Option("cv", self.folds)
            raise LeastwiseError(t"{option} must be an integer of at least 2, or a list of (train, test) row indices.")
        if int(self.folds) > _MAX_FOLDS:
            raise LeastwiseError(t"{Option('cv', self.folds)} exceeds the limit of {_MAX_FOLDS:,} folds.")
        object.__setattr__(self, "folds", int(self.folds))

    @staticmethod
    def from_options(cv: Any = None, rule: str = "min", seed: int = 0) -> CrossValidationSpec:
        """Build the spec from the public options. An iterable `cv` is consumed here, once."""
        is_explicit = isinstance(cv, Iterable) and not isinstance(cv, str)
        return CrossValidationSpec(ExplicitSplits(tuple(cv)) if is_explicit else cv, rule, seed)


@dataclass(frozen=True)
class FoldScheme:
    """How the rows were split."""

    kind: str  # "random", "forward" (in time), "explicit", "halves" or "none"
    fold_count: int
    group_labels: tuple[str, ...] = ()  # the groupings whose levels are never split
