"""Templates for the notices of model selection."""

from leastwise.presentation.sentence_templates import Templates


def _format_subsampled_models(row_count: int, subsample_sizes: tuple[tuple[str, int], ...]) -> str:
    sizes = ", ".join(f"{name} on {size:,}" for name, size in subsample_sizes)
    return (
        f"Slow models were trained on a subsample of the {row_count:,} training rows, and may do better on all: "
        f"{sizes}."
    )


TEMPLATES: Templates = {
    "compared_on_sample": "The data is not held in memory, so {row_count:,} rows were sampled from it.",
    "folds_ignore_time": "The folds mix early and late values of {column!r}, so the errors are those of filling gaps, "
    "which flatters flexible models. To judge forecasts, pass order={column!r} (--order).",
    "scored_on_sample": "Every model was scored on the same sample of {row_count:,} held-out rows.",
    "trained_on_subsample": _format_subsampled_models,
    "sklearn_missing": "Without scikit-learn, {models:list} were not tried. Install it with: "
    "pip install 'leastwise[sklearn]'",
    "models_skipped": lambda models, error: f"Skipped {', '.join(models)}, for this in a training fold: {error}",
    "no_tests_after_selection": "No standard errors or p-values are shown: the same rows chose the model, so the "
    "usual ones would be too small. To test it, fit it with lw.ols on fresh rows.",
    "forward_selection_fallback": "Too many subsets fit about equally well to search them all, so forward selection "
    "was used.",
    "selection_penalty_raised": "{columns:,} columns could fit {rows:,} rows exactly, so the {criterion} penalty for "
    "each was raised by 2 log({columns:,}), about what the best of so many gains by chance.",
    "few_rows_for_selection": "With {rows:,} rows for {columns:,} columns, {criterion} tends to keep too many. Try "
    "criterion='cv'.",
    "degree_overfits": "Degree {degree} overfits: it follows the noise. Its RMSE on held-out rows is {rmse:number}, "
    "against {best_rmse:number} at degree {best_degree}.",
    "degree_underfits": "Degree {degree} is too stiff. Its RMSE on held-out rows is {rmse:number}, against "
    "{best_rmse:number} at degree {best_degree}.",
    "highest_degree_best": "The highest degree tried, {degree}, did best. Raise max_degree, or try kind='spline'.",
    "overfitting_onset": "From degree {degree} the curve overfits: it suits the training rows better and held-out "
    "rows worse.",
    "growth_law_skipped": "Skipped the {law} law. {error}",
    "only_growth_law": "Only the {best} law is defined on this data.",
    "growth_laws_tie": "By AIC on the response's own scale the {best} law fits best, but the {second} law is within 2 "
    "of it: the data do not tell them apart.",
    "growth_law_exact": "By AIC on the response's own scale the {best} law fits best, and fits exactly.",
    "growth_law_best": "By AIC on the response's own scale the {best} law fits best, {gap:fixed 1} ahead of {second}.",
}
