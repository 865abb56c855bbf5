"""What a file's grouping factors disclose: their labels and, in a mixed model, the rows behind each group's sums."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from leastwise.design.recipe import Rows
from leastwise.design.terms import INTERCEPT
from leastwise.design.variables import Factor
from leastwise.models.core.fit import FittedModel
from leastwise.notices import Notice
from leastwise.serialization.disclosure.leverage import UNIT_LEVERAGE
from leastwise.serialization.disclosure.record import Disclosure
lazy from leastwise.models.linear.selected import SelectionPart
lazy from leastwise.models.mixed.result import RandomEffectsPart
lazy from leastwise.models.mixed.structure import GroupingFactor

_GROUP_NOTICE = "predicts_per_group"


@dataclass(frozen=True, eq=False)
class GroupLeverageTest:
    """Finds the rows with unit leverage in their own group's regression on its random-effect columns Z."""

    factor: GroupingFactor
    inverses: np.ndarray  # the pseudo-inverse of each group's Z'Z, shape (levels, k, k)

    def scan_rows(self, rows: Rows) -> list[Disclosure]:
        grouping, group = self.factor.build_grouping(rows.block), self.factor.group
        leverage = np.einsum("ij,ijk,ik->i", grouping.columns, self.inverses[grouping.codes], grouping.columns)
        return [
            Disclosure("cell", group.label, ((group.label, group.levels[code]),))
            for code in np.unique(grouping.codes[leverage > UNIT_LEVERAGE])
        ]


def build_group_leverage_tests(fit: FittedModel) -> list[GroupLeverageTest]:
    """Return a test for each grouping factor with a random slope. For the others, the row counts decide."""
    tests = []
    for factor, gram, scales in _list_group_grams(fit):
        if factor.names != (INTERCEPT,):
            tests.append(GroupLeverageTest(factor, np.linalg.pinv(gram, rtol=1e-12, hermitian=True) / scales))
    return tests


def find_small_groups(fit: FittedModel) -> Iterator[Disclosure]:
    """Yield the groups, and the cells of crossed groups, whose stored sums are those of single rows."""
    if not (grams := _list_group_grams(fit)):
        return
    for factor, gram, scales in grams:
        if factor.names[0] == INTERCEPT:  # whose sum of squares is the row count
            group, row_counts = factor.group, np.rint(gram[:, 0, 0] * scales[0, 0])
            codes = np.flatnonzero(row_counts <= len(factor.names))
            for code in codes[row_counts[codes] == np.linalg.matrix_rank(gram[codes], rtol=1e-12, hermitian=True)]:
                yield Disclosure("cell", group.label, ((group.label, group.levels[code]),))
    pairs = combinations((factor for factor, _, _ in grams), 2)
    for (first, second), entries in zip(pairs, fit.require_part(RandomEffectsPart).get_design_sums()[1], strict=True):
        if first.names[0] == second.names[0] == INTERCEPT and len(first.names + second.names) > 2:
            first_codes, first_effects = np.divmod(entries.rows, len(first.names))
            second_codes, second_effects = np.divmod(entries.columns, len(second.names))
            # One example suffices: in a fully crossed design, every cell has one row.
            for index in np.flatnonzero((first_effects == 0) & (second_effects == 0) & (entries.values == 1))[:1]:
                cell = (first.group, first_codes[index]), (second.group, second_codes[index])
                levels = tuple((group.label, group.levels[code]) for group, code in cell)
                yield Disclosure("crossing", f"{first.group.label}:{second.group.label}", levels)


def _list_group_grams(fit: FittedModel) -> list[tuple[GroupingFactor, np.ndarray, np.ndarray]]:
    """Return each grouping factor, its groups' Z'Z divided by `scales`, shape (levels, k, k), and `scales`."""
    if not fit.recipe.random_effects:
        return []
    part, grams = fit.require_part(RandomEffectsPart), []
    for factor, gram in zip(part.build_linear_predictor(fit).factors, part.get_design_sums()[0], strict=True):
        norms = np.sqrt(gram.sum(axis=0).diagonal())
        grams.append((factor, gram / np.outer(norms, norms), np.outer(norms, norms)))
    return grams


def find_group_labels(fit: FittedModel) -> Iterator[Disclosure]:
    """Yield each column of `groups=` whose labels are the levels of a stored factor."""
    marked = [str(notice.parameters["column"]) for notice in fit.notices if notice.code == _GROUP_NOTICE]
    for name in _select_stored_columns(fit, (*fit.spec.groups, *marked)):
        yield Disclosure("group_labels", name)


def mark_group_labels[Fit: FittedModel](fit: Fit, groups: tuple[str, ...]) -> Fit:
    """Return the fit with a notice for each of `groups` whose labels it stores, although its spec has no `groups`."""
    if not (notices := [Notice(_GROUP_NOTICE, {"column": name}) for name in _select_stored_columns(fit, groups)]):
        return fit
    return fit.copy_with(notices=(*fit.notices, *notices))


def _select_stored_columns(fit: FittedModel, names: tuple[str, ...]) -> list[str]:
    if not names:
        return []
    variables = replace(fit.recipe, groups=()).derived_variables
    if isinstance(fit.part, SelectionPart):
        variables += fit.part.rule.candidates.variables
    stored = {name for variable in variables if isinstance(variable, Factor) for name in variable.columns}
    return [name for name in dict.fromkeys(names) if name in stored]
