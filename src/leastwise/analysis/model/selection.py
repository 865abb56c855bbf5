"""Choose the scale, the curves and the interactions of the recommended model, and whether it needs a penalty at all."""

from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from leastwise.analysis.model.choice import MAX_SCREENED_LEVELS, ModelChoice, ModelSpace
from leastwise.analysis.model.screening import build_margins, find_variance_features, screen_nuggets, screen_pairs
from leastwise.analysis.model.target import TargetScale, choose_offset_scale, list_scales
from leastwise.analysis.model.working import ColumnBlock, WorkingDesign, WorkingFit
from leastwise.analysis.steps import ModelStep
from leastwise.analysis.task import encode_classes
from leastwise.data.block import Block
from leastwise.design.syntax import Name
from leastwise.models.core.spec import ModelSpec
from leastwise.notices import Notice, NoticeValue
from leastwise.solvers.additive.shrinkage import ComponentKind

# Gains are falls in leave-one-out deviance. A smaller one than these is a tie, and the simpler model is chosen.
_MIN_SCALE_GAIN = 2.0
_MAX_POISSON_DISPERSION = 2.0  # beyond it, least squares is the default for counts
_MIN_PENALTY_GAIN = 4.0
_MIN_GAIN_PER_ROW = 0.002
_MIN_CURVE_EVIDENCE = 2.5  # a log marginal likelihood ratio
_MAX_LINE_KURTOSIS = 5.0
# The distance between two fits is about the R² that the simpler one is expected to lose.
_MAX_TIED_DISTANCE = 0.005
_MAX_PARTIAL_DISTANCE = 0.001  # for removing only some of the curves
_SCREENING_ROUNDS = 2
_MAX_ADDED_COLUMNS = 800  # of all interactions, nuggets and linear predictors together
_MAX_SCREENED_CLASSES = 6
_MAX_VARIANCE_INFLATION = 100.0  # beyond it, unpenalised coefficients amplify a small change in one feature


@dataclass(eq=False)
class _Selection:
    """The best working fit so far, and the steps that led to it."""

    space: ModelSpace
    block: Block  # the rows of the working design
    fit: WorkingFit
    steps: list[ModelStep] = field(default_factory=list)

    def build_choice(self, fit: WorkingFit) -> ModelChoice:
        def list_features(kind: ComponentKind) -> list[tuple[str, ...]]:
            blocks = (block for block in fit.design.blocks if block.kind is kind)
            return [block.features for block in blocks if self.space.features.keys() >= set(block.features)]

        curves, nuggets = (sum(list_features(kind), ()) for kind in (ComponentKind.CURVE, ComponentKind.NUGGET))
        return ModelChoice(fit.scale, False, curves, nuggets, tuple(list_features(ComponentKind.INTERACTION)))

    def record_step(self, remedy: Notice, is_accepted: bool, before: WorkingFit, after: WorkingFit) -> None:
        is_categorical = after.scale.family.is_categorical
        errors = [fit.loss / (2 * len(fit.fits)) if is_categorical else fit.loss**0.5 for fit in (before, after)]
        parameters: dict[str, NoticeValue] = {"before": errors[0], "after": errors[1], "is_categorical": is_categorical}
        reason = Notice("reason_lower_error" if is_accepted else "reason_no_lower_error", parameters)
        spec = self.space.build_spec(self.build_choice(after))
        self.steps.append(ModelStep("mean", remedy, is_accepted, reason, spec))

    def select_scale(self, scales: list[TargetScale]) -> None:
        default, others, losses = self.fit, [], {"gaussian": np.inf, self.fit.scale.name: self.fit.compute_scale_loss()}
        for scale in scales:
            if scale.name != "log" or losses["sqrt"] < losses["gaussian"]:  # the log is a stronger square root
                others.append(self.fit.refit(scale=scale))
                losses[scale.name] = others[-1].compute_scale_loss()
        # A log link turns the few large counts of a heavy tail into large factors, so there it must be clearly better.
        if default.scale.name == "poisson" and default.fits[0].optimum.dispersion > _MAX_POISSON_DISPERSION:
            default, others[0] = others[0], default
        losses[default.scale.name] -= _MIN_SCALE_GAIN
        self.fit = min(default, *others, key=lambda fit: losses[fit.scale.name])
        for fit in others:
            remedy = Notice("remedy_scale", {"scale": fit.scale.name, "target": self.space.task.target})
            self.record_step(remedy, fit is self.fit, default if fit is self.fit else self.fit, fit)

    def remove_unsupported_curves(self) -> None:
        """Make lines of the weak curves, if that hardly changes the fit.

        Removing only some of them can overfit, since the pooled penalty is then estimated from the largest curves.
        """
        fit, candidates = self.fit, {(name,) for name in self.space.curve_candidates if not self._has_long_tail(name)}
        curves = [b for b in fit.design.blocks if b.kind is ComponentKind.CURVE and b.features in candidates]
        weak = [block for block in curves if fit.compute_evidence([block]) < _MIN_CURVE_EVIDENCE]
        max_distance = _MAX_TIED_DISTANCE if weak == curves else _MAX_PARTIAL_DISTANCE
        if (reduced := fit.remove_blocks(weak)).compute_distance(fit) < max_distance:
            self.fit = reduced

    def _has_long_tail(self, name: str) -> bool:
        """A line would give the few rows in a long tail too much leverage, so such a feature keeps its curve."""
        values = self.block.get_numbers(name)
        squares = (values[~np.isnan(values)] - np.nanmean(values)) ** 2
        return bool(np.mean(squares**2) > _MAX_LINE_KURTOSIS * squares.mean() ** 2)

    def add_screened_terms(self, main_blocks: tuple[ColumnBlock, ...]) -> None:
        space, budget = self.space, _MAX_ADDED_COLUMNS / self.space.predictor_count
        margins = build_margins(main_blocks, space.features)
        for _ in range(_SCREENING_ROUNDS):
            terms: list[list[ColumnBlock]] = []
            nuggets = screen_nuggets(self.fit, list(space.features.values()), self.block)
            for blocks in (*screen_pairs(self.fit, margins), *([block] for block in nuggets)):
                if (column_count := space.count_columns(blocks[0].features)) <= budget:
                    terms, budget = [*terms, blocks], budget - column_count
            if not terms:
                return
            candidate = self.fit.refit([*self.fit.design.blocks, *chain(*terms)])
            redundant = _find_redundant_terms(candidate, terms[1:])
            candidate = candidate.remove_blocks(list(chain(*redundant)))
            budget += sum(space.count_columns(blocks[0].features) for blocks in redundant)
            names = tuple(blocks[0].features for blocks in terms if blocks not in redundant)
            is_accepted = candidate.compute_gain(self.fit) > 0
            self.record_step(Notice("remedy_screened_terms", {"terms": names}), is_accepted, self.fit, candidate)
            if not is_accepted:
                return
            self.fit = candidate

    def fit_plain_model(self, main_blocks: tuple[ColumnBlock, ...]) -> WorkingFit | None:
        """Return the fit of unpenalised lines and levels; None if there are too many, or they are nearly collinear."""
        space, blocks, unpenalised = self.space, [], []
        for block in main_blocks:
            feature = space.features.get(block.features[0]) if len(block.features) == 1 else None
            if feature is None or space.is_always_shrunk(feature):
                blocks.append(block)
            elif block.kind is not ComponentKind.CURVE:
                unpenalised.append(block.remove_penalties())
        if 2 * sum(block.columns.shape[1] for block in unpenalised) * space.predictor_count > len(self.block):
            return None
        lines = [block.columns[:, 0] for block in unpenalised if block.kind is ComponentKind.LINE]
        if len(lines) > 1 and np.linalg.eigvalsh(np.corrcoef(lines))[0] < 1 / (2 * _MAX_VARIANCE_INFLATION):
            return None
        return self.fit.refit([*blocks, *unpenalised])

    def select_penalty(self, plain: WorkingFit | None, can_be_plain: bool) -> ModelChoice:
        choice, min_gain = self.build_choice(self.fit), max(_MIN_PENALTY_GAIN, _MIN_GAIN_PER_ROW * len(self.block))
        remedy, spec = Notice("remedy_shrinkage", {"curves": choice.curves}), self.space.build_spec(choice)
        if plain is None or not can_be_plain:
            reason = Notice("reason_unstable_plain_model" if plain is None else "reason_all_rows")
            self.steps.insert(0, ModelStep("mean", remedy, True, reason, spec))
            return choice
        is_accepted = self.fit.compute_gain(plain) > min_gain
        if not is_accepted and self._is_plain_model_risky(plain):
            self.steps.insert(0, ModelStep("mean", remedy, True, Notice("reason_noisy_plain_model"), spec))
            return choice
        if not is_accepted:
            self.steps = [step for step in self.steps if step.remedy.code != "remedy_screened_terms"]
        self.record_step(remedy, is_accepted, plain, self.fit)
        self.steps.insert(0, self.steps.pop())
        return choice if is_accepted else ModelChoice(choice.scale, is_plain=True)

    def _is_plain_model_risky(self, plain: WorkingFit) -> bool:
        """Leave-one-out error is too noisy to show a loss from overfitting, and omits one from extrapolation."""
        is_convex = plain.scale.is_multiplicative or plain.scale.transform == "sqrt"
        can_extrapolate_far = is_convex and any(map(self._has_long_tail, self.space.curve_candidates))
        return can_extrapolate_far or self.fit.compute_distance(plain) > _MAX_TIED_DISTANCE


def _find_redundant_terms(fit: WorkingFit, terms: list[list[ColumnBlock]]) -> list[list[ColumnBlock]]:
    """Eliminate `terms` backward, since correlated features pass the screen together and explain the same residuals."""
    redundant, evidence = list[list[ColumnBlock]](), 0.0
    for blocks in reversed(terms):
        if (joint_evidence := fit.compute_evidence(list(chain(*redundant, blocks)))) < evidence:
            redundant, evidence = [*redundant, blocks], joint_evidence
    return redundant


def select_model(space: ModelSpace, can_be_plain: bool) -> tuple[ModelSpec, tuple[ModelStep, ...]]:
    """Return the spec of the recommended model, and the steps that chose it on a sample of the task's rows.

    `can_be_plain` is false if the unpenalised model has no stable estimate, or omits rows or features.
    """
    task, has_raw_response = space.task, isinstance(space.preparation.formula.response, Name)
    default, *others = list_scales(task) if has_raw_response else [TargetScale(task.family)]
    if offset_scale := choose_offset_scale(task, space.preparation.fixed_terms) if has_raw_response else None:
        default, others = offset_scale, []
    start = ModelChoice(TargetScale(task.family), curves=space.curve_candidates)
    formula = space.build_formula(start, MAX_SCREENED_LEVELS)
    if not formula.has_smooths or not space.preparation.has_intercept:
        return space.build_spec(ModelChoice(offset_scale or start.scale, is_plain=True, variance_features=())), ()
    dataset = ModelSpec(formula, task.family).prepare_dataset(task.sample.source)
    design = WorkingDesign.from_dataset(dataset)
    block, _ = dataset.recipe.row_filter.apply(dataset.source.head(task.sample.row_count).get_block())
    rows = dataset.recipe.build_rows(block)
    responses = encode_classes(rows.y, _MAX_SCREENED_CLASSES) if task.family.is_categorical else [rows.y]
    bounds = space.bounds if has_raw_response and rows.offset is None else None
    offset = 0.0 if rows.offset is None else rows.offset
    selection = _Selection(space, block, WorkingFit(design, responses, default, bounds, offset=offset).refit())
    if others:
        selection.select_scale(others)
    selection.remove_unsupported_curves()
    main_fit = selection.fit
    selection.add_screened_terms(design.blocks)
    if selection.fit is not main_fit:  # a curve may have followed an interaction that was missing
        selection.remove_unsupported_curves()
    choice = selection.select_penalty(selection.fit_plain_model(design.blocks), can_be_plain)
    names = find_variance_features(selection.fit, space.features) if choice.scale.family.has_additive_errors else None
    if names is not None:
        spec = space.build_spec(replace(choice, variance_features=names))
        step = ModelStep("variance", Notice("remedy_robust_errors"), True, Notice("reason_heteroscedasticity"), spec)
        return spec, (*selection.steps, step)
    return space.build_spec(choice), tuple(selection.steps)
