"""The forecast that repeats each unit's latest value, which a model of a series or a panel has to beat."""

from dataclasses import dataclass

import numpy as np

from leastwise.analysis.task import Task


@dataclass(frozen=True)
class NaiveScore:
    absolute_error: float  # the mean, on the held-out rows
    horizon: int  # the most time steps that a held-out row lies ahead


def score_naive_forecast(splits: list[tuple[Task, Task]]) -> NaiveScore | None:
    """Score the training and test rows of `splits`; None unless they are numbers with one row per unit and time."""
    errors, horizon = [], 0
    for train, test in splits:
        if train.order is None or train.family.is_categorical or not train.source.get_kind(train.order).is_numeric:
            return None
        times, y = map(train.block.get_numbers, (train.order, train.target))
        units = _list_units(train)
        if len(set(zip(units, times.tolist(), strict=True))) < train.row_count:
            return None
        latest, mean = {units[index]: y[index] for index in np.argsort(times)}, y.mean()
        errors.append(test.block.get_numbers(test.target) - [latest.get(unit, mean) for unit in _list_units(test)])
        horizon = max(horizon, len(np.unique(test.block.get_numbers(train.order))))
    return NaiveScore(float(np.abs(np.concatenate(errors)).mean()), horizon) if errors else None


def _list_units(task: Task) -> list[str | None]:
    if not task.groups:
        return [None] * task.row_count
    labels = task.block.get_labels(task.groups[0])
    return list(np.array([*labels.levels, None], object)[labels.codes])
