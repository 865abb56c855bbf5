"""One way in which a model file would disclose training data."""

from dataclasses import dataclass
from typing import Literal

type Cause = Literal[
    "cell",  # a level, interaction cell or group has no more rows than the file has sums for it
    "class",  # a class of the response has one row
    "weight",  # one row has nearly all the weight of a cell, or of the data
    "column",  # a design column is constant except in one row
    "response",  # likewise the response
    "leverage",  # any other direction of the design depends on one row
    "crossing",  # two grouping factors with random slopes share one row
    "row_count",  # the mean and the variance determine the rows
    "interpolation",  # the predictions equal the training responses
    "folds",  # each cross-validation fold is one row
    "group_labels",
]


@dataclass(frozen=True)
class Disclosure:
    cause: Cause
    term: str = ""  # the label of the term, grouping factor or response; empty if the cause is the whole fit
    levels: tuple[tuple[str, str], ...] = ()  # (factor, level) pairs
    row_number: int | None = None  # in the data given, counting from 0
    is_exact: bool = False  # for "leverage": whether it is one to within rounding error, unlike that of an outlier
