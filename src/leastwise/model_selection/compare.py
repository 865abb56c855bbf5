"""Cross-validation of linear and nonlinear models on the same folds."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from leastwise.data.columns import ColumnKind
from leastwise.data.progress import show_progress
from leastwise.data.source import Source
from leastwise.design.dataset import Dataset
from leastwise.design.formula import Formula
from leastwise.design.formula_parts import require_single_part
from leastwise.design.levels import LevelCounts, find_non_numeric_values
from leastwise.design.offsets import build_offset_error
from leastwise.design.syntax import Call, Name
from leastwise.errors import LeastwiseError, format_list, require_choice
from leastwise.families.categorical import compute_class_probabilities
from leastwise.families.family import Family
from leastwise.model_selection.nonlinear_models import NONLINEAR_MODELS, FoldPredictions, has_sklearn, predict_nonlinear
from leastwise.model_selection.ranking import HeldOutRows, ModelRanking, rank_models
from leastwise.model_selection.subsamples import (
    Split,
    collect_row_numbers,
    load_into_memory,
    subsample_rows,
    subset_dataset,
)
from leastwise.models.core.estimators import Estimator, MaximumLikelihood, Quantile, Robust
from leastwise.models.core.penalty import PenaltySpec
from leastwise.models.core.response_transform import ResponseTransform, get_response_transform
from leastwise.models.core.spec import ModelSpec
from leastwise.models.fitting import fit_dataset
from leastwise.notices import Notice
from leastwise.resampling.cross_validation import map_folds
from leastwise.resampling.folds import build_folds

_L1_RATIOS = {"ridge": 0.0, "lasso": 1.0, "elastic_net": 0.5}
MODEL_NAMES = ("ols", *_L1_RATIOS, *NONLINEAR_MODELS)
_ROBUST_ESTIMATORS: dict[str, Estimator] = {"median": Quantile(), "robust": Robust()}  # scored only on request
_DEFAULT_FOLD_COUNT = 5
_MAX_SCORED_ROWS = 20_000
_MAX_LOADED_CELLS = 20_000_000
_VANISHING_RIDGE = PenaltySpec("ridge", 0.0, "mean", True, (1e-8,))
_WEAK_RIDGE = PenaltySpec("elastic_net", 0.0, "sum", True, (0.01,))  # finite even if classes are separated


def compare_models(spec: ModelSpec, source: Source, models: Sequence[str] | None = None) -> ModelRanking:
    """Rank `models`, by default all that are installed, by their loss on the folds of `spec`."""
    full, cross_validation = spec.prepare_dataset(source), spec.cross_validation
    if full.recipe.offsets and models is None:
        models = ["ols", *_L1_RATIOS]
    names, notices = _resolve_model_names(models, spec.family)
    if full.recipe.offsets and any(name in NONLINEAR_MODELS or name in _ROBUST_ESTIMATORS for name in names):
        raise build_offset_error(full.recipe)
    dataset = load_into_memory(full, max(_MAX_LOADED_CELLS // len(full.recipe.columns), _MAX_SCORED_ROWS))
    if dataset.row_counts.used_count < full.row_counts.used_count:
        notices.append(Notice("compared_on_sample", {"row_count": dataset.row_counts.used_count}))
    folds = build_folds(dataset, cross_validation)
    if cross_validation.folds is None and len(folds) > _DEFAULT_FOLD_COUNT:
        folds = build_folds(dataset, replace(cross_validation, folds=_DEFAULT_FOLD_COUNT))
    rows, index_splits = collect_row_numbers(dataset), folds.compute_splits(dataset)
    max_test_count = _MAX_SCORED_ROWS // len(folds) + 1
    splits = [
        (rows[train], subsample_rows(rows[test], max_test_count, cross_validation.seed)) for train, test in index_splits
    ]
    if any(len(test) > max_test_count for _, test in index_splits):
        notices.append(Notice("scored_on_sample", {"row_count": sum(len(test) for _, test in splits)}))
    transform = get_response_transform(full.recipe.response) if spec.family.has_additive_errors else ResponseTransform()
    held_out = HeldOutRows.from_splits(dataset, splits, transform)
    dates = [name for name in full.recipe.design.columns if full.recipe.kinds.get(name) is ColumnKind.DATE]
    if dates and full.recipe.order is None:
        notices.append(Notice("folds_ignore_time", {"column": dates[0]}))
    predictions, model_notices = _predict_held_out(names, spec, dataset, splits, transform)
    return rank_models(full, folds.scheme, held_out, predictions, [*full.notices, *notices, *model_notices])


def has_categorical_response(formula: Formula, source: Source) -> bool:
    """Return whether the response is text or a `C()` call. A numeric column with a few non-numeric values is not."""
    if not isinstance(response := formula.response, Name):
        return isinstance(response, Call) and response.function == "C"
    source.require_column(response.name)
    if (kind := source.get_kind(response.name)) is not ColumnKind.TEXT:
        return kind is ColumnKind.CATEGORY
    labels = source.head(_MAX_SCORED_ROWS).get_block().get_labels(response.name)
    return find_non_numeric_values(LevelCounts.from_labels(labels).get_observed_counts(kind)) is None


def _resolve_model_names(models: Sequence[str] | None, family: Family) -> tuple[list[str], list[Notice]]:
    requested = MODEL_NAMES if models is None else models
    unpenalised = "ols" if family.has_additive_errors else "logistic" if family.is_binary_logistic else "glm"
    for name in requested or [""]:
        require_choice(
            "models", name, MODEL_NAMES + (tuple(_ROBUST_ESTIMATORS) if unpenalised == "ols" else (unpenalised,))
        )
    names = list(dict.fromkeys(unpenalised if name == "ols" else name for name in requested))
    from_sklearn = tuple(name for name in names if name in NONLINEAR_MODELS and NONLINEAR_MODELS[name].needs_sklearn)
    if not from_sklearn or has_sklearn():
        return names, []
    if models is not None:
        raise LeastwiseError(
            f"scikit-learn is needed for {format_list(from_sklearn)}. Install it with: pip install 'leastwise[sklearn]'"
        )
    return [name for name in names if name not in from_sklearn], [Notice("sklearn_missing", {"models": from_sklearn})]


def _predict_held_out(
    names: Sequence[str], spec: ModelSpec, dataset: Dataset, splits: Sequence[Split], transform: ResponseTransform
) -> tuple[dict[str, np.ndarray], list[Notice]]:
    """Return each model's predictions for the concatenated test rows, and notices of skipped and subsampled models."""
    predictions, subsample_sizes = {}, {}
    failures: dict[str, list[tuple[str, LeastwiseError]]] = {}
    with show_progress("Comparing models", len(names), "models") as report_progress:
        for index, name in enumerate(names):
            report_progress(index)
            try:
                if name in NONLINEAR_MODELS:
                    require_single_part(spec.formula)
                    results = predict_nonlinear(NONLINEAR_MODELS[name], dataset, splits, spec.cross_validation.seed)
                else:
                    results = map_folds(partial(_predict_linear, _build_linear_spec(name, spec), dataset), splits)
            except LeastwiseError as error:
                failures.setdefault(str(error), []).append((name, error))
                continue
            predictions[name] = np.concatenate([_back_transform(result, transform) for result in results])
            if any(result.training_row_count < len(train) for result, (train, _) in zip(results, splits, strict=True)):
                subsample_sizes[name] = max(result.training_row_count for result in results)
    if not predictions:
        skipped, errors = zip(*next(iter(failures.values())), strict=True)
        raise LeastwiseError(
            t"No model could be scored. Skipped {', '.join(skipped)}, for this in a training fold: {errors[0]}"
        )
    notices = [
        Notice("models_skipped", {"models": tuple(name for name, _ in skipped), "error": message})
        for message, skipped in failures.items()
    ]
    if subsample_sizes:
        row_count, sizes = max(len(train) for train, _ in splits), tuple(subsample_sizes.items())
        notices.append(Notice("trained_on_subsample", {"row_count": row_count, "subsample_sizes": sizes}))
    return predictions, notices


def _build_linear_spec(name: str, spec: ModelSpec) -> ModelSpec:
    """Return the spec of one linear model, which tunes its penalty on default inner folds."""
    if name in _ROBUST_ESTIMATORS:
        return replace(spec, estimator=_ROBUST_ESTIMATORS[name])
    kind = name if spec.family.has_additive_errors else "elastic_net"
    penalty = PenaltySpec(kind, _L1_RATIOS[name], "mean", True) if name in _L1_RATIOS else None
    return replace(spec, penalty=penalty, cross_validation=replace(spec.cross_validation, folds=None))


def _predict_linear(spec: ModelSpec, dataset: Dataset, split: Split) -> FoldPredictions:
    train, test = (subset_dataset(dataset, rows) for rows in split)
    fit = fit_dataset(spec, train)
    predictor, residuals = fit.linear_predictor, np.empty(0)
    eta = test.collect(predictor.predict)
    if (is_inestimable := np.isnan(eta)).any():
        # A level that the training rows lack. The limit of ridge gives it the mean effect, for any reference level.
        penalty = _VANISHING_RIDGE if spec.family.has_additive_errors else _WEAK_RIDGE
        limit = fit_dataset(replace(spec, estimator=MaximumLikelihood(), penalty=penalty), train)
        eta[is_inestimable] = test.collect(limit.linear_predictor.compute_fitted)[is_inestimable]
    if spec.is_robust:
        residuals = np.zeros(1)  # no smearing, as in `predict`
    elif not fit.response_transform.is_identity:
        residuals = train.collect(lambda rows: rows.y - predictor.compute_fitted(rows))
    predicted = (
        compute_class_probabilities(fit.family.compute_class_log_odds(eta))
        if fit.classes
        else fit.family.compute_mean(eta)
    )
    return FoldPredictions(predicted, residuals, len(split[0]))


def _back_transform(result: FoldPredictions, transform: ResponseTransform) -> np.ndarray:
    """Return the predicted mean on the original scale of y; after a logarithm, by Duan's smearing."""
    if transform.is_identity:
        return result.predicted
    if transform.is_sqrt:
        return transform.compute_mean(result.predicted, np.mean(result.residuals**2), 1.0)
    smearing = float(transform.compute_smearing_terms(result.residuals, 0.0).mean())
    return transform.compute_mean(result.predicted, 0.0, smearing)
