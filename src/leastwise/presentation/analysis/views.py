"""The records of an analysis in words, and its scores. Field names are the keys of `Analysis.to_dict`."""

from dataclasses import dataclass
from math import isclose, isnan

from leastwise.analysis.column_terms import ColumnDecision
from leastwise.analysis.losses import MeanEstimate
from leastwise.analysis.result import AnalysisResult
from leastwise.analysis.steps import ModelStep
from leastwise.analysis.validation import Score, Validation
from leastwise.formatting import MISSING, format_fixed, format_number, format_percent, format_short
from leastwise.presentation.call import format_call
from leastwise.presentation.notices import format_notice
from leastwise.presentation.page import Grid


@dataclass(frozen=True)
class Decision:
    """One thing that was done to a column before fitting, or that should be known of it."""

    column: str
    action: str
    reason: str

    @staticmethod
    def from_record(decision: ColumnDecision) -> Decision:
        reason = format_notice(decision.reason)
        return Decision(
            decision.column, decision.action, f"left out ({reason})" if decision.action == "left out" else reason
        )

    def __str__(self) -> str:
        return f"{self.column}: {self.reason}"


@dataclass(frozen=True)
class Step:
    """One remedy that was tried."""

    stage: str
    remedy: str
    kept: bool
    why: str
    code: str  # the call that fits the model with this remedy

    @staticmethod
    def from_record(step: ModelStep) -> Step:
        remedy, reason = format_notice(step.remedy), format_notice(step.reason)
        return Step(step.stage, remedy, step.is_accepted, reason, format_call(step.spec))

    def __str__(self) -> str:
        return f"{'Kept' if self.kept else 'Not kept'}: {self.remedy} ({self.why})."


@dataclass(frozen=True)
class HeldOut:
    """The error on rows that played no part in choosing or fitting the model."""

    metric: str  # "RMSE" or "log loss"
    rows: int
    method: str
    recommended: Score
    plain: Score
    constant: Score
    forest: Score | None
    forest_is_much_better: bool
    beats_constant: bool

    @staticmethod
    def from_record(validation: Validation, result: AnalysisResult) -> HeldOut:
        rows = "held-out rows" if result.order is None else "later, held-out rows"
        rows = "rows from held-out groups" if result.groups and result.order is None else rows
        sample = f", in a random sample of {validation.sample_row_count:,}" if validation.sample_row_count else ""
        repeats = {1: "once", 2: "twice"}.get(validation.split_count, f"{validation.split_count} times")
        return HeldOut(
            metric="log loss" if result.recommended.classes else "RMSE",
            rows=validation.row_count,
            method=f"{rows}{sample}; the choice of model was repeated {repeats} without them",
            recommended=validation.recommended,
            plain=validation.baseline,
            constant=validation.constant,
            forest=validation.forest,
            forest_is_much_better=validation.forest_is_much_better,
            beats_constant=validation.beats_constant,
        )


def format_headline(result: AnalysisResult) -> str:
    """Say how well the recommended model predicts."""
    validation, target, classes = result.validation, result.target, result.recommended.classes
    if validation is None:
        return f"There are too few rows to test how well the model predicts {target}."
    if result.is_exact_fit:
        return f"The features give {target} exactly."
    if not validation.beats_constant:
        constant_name = "the share of each class" if classes else "its mean"
        return f"On new rows the model does not clearly predict {target} better than {constant_name} does."
    model, constant = validation.recommended, validation.constant
    if not classes:
        return (
            f"On new rows the model predicts {target} with a typical error (RMSE) of "
            f"{format_short(model.error.value)}, against {format_short(constant.error.value)} "
            "for always guessing the mean."
        )
    decimals = int(abs(model.share.value - constant.share.value) < 0.02 or model.share.value > 0.99)
    return (
        f"The model gets {target} right for {model.share.value:.{decimals}%} of new rows, against "
        f"{constant.share.value:.{decimals}%} for always naming the commonest, and its probabilities cut the log loss "
        f"by {format_percent(1 - model.error.value / constant.error.value, 2)}."
    )


def format_leak_warnings(result: AnalysisResult) -> list[str]:
    return [f"{Decision.from_record(decision)}." for decision in result.decisions if decision.action == "flagged"]


def build_score_table(held_out: HeldOut, result: AnalysisResult) -> tuple[Grid, str]:
    """Return the held-out scores of both models, a forest and a constant, and the caption of that table."""
    scores = {"Recommended": held_out.recommended, "Plain": held_out.plain}
    if not result.has_selected_mean:
        scores = {"Recommended (the plain model)": held_out.recommended}
    if held_out.forest is not None:
        scores["Random forest"] = held_out.forest
    if result.recommended.classes:
        header, scores["Class shares only"] = ["Model", "Log loss", "Right class"], held_out.constant
    else:
        header, scores["Mean only"] = ["Model", "RMSE", "In 95% interval"], held_out.constant
    rows = [[name, _format_estimate(score.error), _format_proportion(score.share)] for name, score in scores.items()]
    caption, error = f"± one standard error, on {held_out.rows:,} {held_out.method}.", held_out.recommended.error.value
    if not result.has_selected_mean and not isclose(error, held_out.plain.error.value, rel_tol=0.05):
        caption += " Some repeats chose another model, and the first line counts their errors."
    if held_out.forest is not None and not held_out.forest_is_much_better:
        is_ahead = held_out.forest.error.value < error
        caption += " The forest's lead is small or uncertain." if is_ahead else " The forest does no better."
    return Grid(header, rows), caption


def _format_estimate(mean: MeanEstimate) -> str:
    return format_number(mean.value, 3) + ("" if isnan(mean.error) else f" ± {format_number(mean.error, 2)}")


def _format_proportion(mean: MeanEstimate) -> str:
    if isnan(mean.value):
        return MISSING
    error = f" ± {format_fixed(100 * mean.error, 1)}" if mean.error > 0 else ""
    return f"{format_fixed(100 * mean.value, 1)}%{error}"
