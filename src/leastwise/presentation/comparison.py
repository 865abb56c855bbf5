"""The printed result of `compare`."""

from leastwise.formatting import format_count, format_fixed, format_number, format_percent
from leastwise.model_selection.ranking import ComparisonOutcome, ModelRanking
from leastwise.presentation.labels import format_fold_scheme
from leastwise.presentation.page import Grid, Heading, Page, Paragraph
from leastwise.presentation.statistics import STATISTIC_LABELS
from leastwise.presentation.summary import build_notes_section


def build_comparison_page(ranking: ModelRanking) -> Page:
    header = ["Model", *(STATISTIC_LABELS.get(name, "±") for name in ranking.scores[ranking.best]), "Standing"]
    rows = [
        [name, format_number(score), format_number(error, 2), format_number(loss), format_fixed(fraction, 4), standing]
        for name, score, error, loss, fraction, standing in zip(*ranking.compute_columns().values(), strict=True)
    ]
    prediction = "the mean" if ranking.metric == "rmse" else "each class's share"
    baseline = f"{STATISTIC_LABELS[ranking.metric]} {format_number(ranking.baseline)}"
    return Page(
        [
            Heading(f"Held-out error in {ranking.response}"),
            Paragraph(f"{format_count(ranking.row_count, 'row')} · {format_fold_scheme(ranking.fold_scheme)}"),
            Grid(header, rows),
            Paragraph(
                f"The baseline of always predicting {prediction} has {baseline}. "
                "± is one standard error; a tie is within noise of the best."
            ),
            Paragraph(format_comparison_verdict(ranking)),
            *build_notes_section(ranking.notices),
        ]
    )


def format_comparison_verdict(ranking: ModelRanking) -> str:
    best, linear, label = ranking.best, ranking.best_linear, STATISTIC_LABELS[ranking.metric]
    match ranking.outcome:
        case ComparisonOutcome.BASELINE_TIED:
            return f"No model predicts {ranking.response} clearly better than the baseline."
        case ComparisonOutcome.ONE_KIND_SCORED:
            ties = f", in a tie with {', '.join(ranking.ties[1:])}" if len(ranking.ties) > 1 else ""
            return f"The lowest {label} is that of {best}{ties}."
        case ComparisonOutcome.LINEAR_BEST:
            return f"A line is enough: no nonlinear model that was tried does better than {linear}."
        case ComparisonOutcome.LINEAR_TIED:
            return f"A line is enough, as far as these rows can tell: {linear} ties with the best model, {best}."
        case ComparisonOutcome.NONLINEAR_BEST:
            assert linear is not None
            gain = 1 - ranking.scores[best][ranking.metric] / ranking.scores[linear][ranking.metric]
            return (
                f"A line is not enough: the {label} of {best} is {format_percent(gain, 2)} lower than that of "
                f"{linear}, the best linear model. A curve or an interaction in the formula may close the gap."
            )
