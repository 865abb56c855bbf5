"""The migration of a version 1 `model` to version 2, JSON to JSON. The result is validated like any other file."""

import re
from math import nan
from typing import Any

import msgspec
import numpy as np

from leastwise.data.placeholders import get_display_name, is_placeholder
from leastwise.design.syntax import Name, parse_expression
from leastwise.serialization.codec import Array, Number, decode_value, encode_value

type Json = dict[str, Any]

_BOUNDS = {"low": "minimum", "high": "maximum"}

# For each version 1 record whose structure is unchanged: its tag, and its renamed keys. None drops a key.
_RECORDS: dict[str, tuple[str, dict[str, Any]]] = {
    "Factor": ("factor", {"missing": "missing_level", "unseen": "unseen_level"}),
    "Term": ("term", {"full": "full_coding"}),
    "Design": ("design", {}),
    "RandomEffect": ("random_effect", {}),
    "Recipe": (
        "recipe",
        {
            "groups": None,
            "random": "random_effects",
            "spread": "variance_design",
            "also": "extra_columns",
            "carried": "passthrough_columns",
            "complete": "complete_case_columns",
        },
    ),
    "Basis": (
        "basis",
        {
            "kept": "retained",
            "repaired": "orthogonalised",
            "mix": "combinations",
            "null": "null_space",
            "extended": "needs_extended_precision",
        },
    ),
    "Estimate": ("estimate", {"undefined": "undefined_columns"}),
    "Spread": ("column_statistics", {"squares": "sum_of_squares", **_BOUNDS}),
    "Survey": ("training_summary", {"most_leverage": "max_leverage"}),
    "SpreadFeatures": ("variance_features", _BOUNDS),
    "SpreadModel": ("log_variance_model", _BOUNDS),
    "Noise": (
        "residual_variance",
        {"spread": "log_variance_model", "most_variance": "max_variance", "usual_weight": "typical_weight"},
    ),
    "Stability": ("stability", {"resamples": "refit_count"}),
    "Curve": ("validation_curve", {"count": "row_count", "method": "scheme"}),
    "Path": (
        "coefficient_path",
        {"spreads": "column_sds", "violation": "kkt_violation", "frames": None, "objective": None},
    ),
    "Axes": ("component_axes", {"shares": "variance_ratios"}),
    "Validation": ("component_validation", {"measure": "metric", "description": "scheme"}),
    "Rule": ("selection_rule", {"most_terms": "max_terms"}),
    "NoisyFeature": ("attenuated_feature", {}),
    "Measurements": ("measurement_errors", {}),
    "Links": ("sparse_entries", {}),
    "RandomTerm": ("random_term", {}),
    "Equations": ("mixed_model_equations", {"n": "row_count", "roots": "covariance_roots"}),
}
_FOLD_PATTERNS = {
    "explicit": r"cross-validation on (\d+) given splits()",
    "forward": r"(\d+)-fold cross-validation that predicts forward in time()",
    "random": r"(\d+)-fold cross-validation(?: that keeps each (.*) whole)?",
}


def migrate_version1(model: Json) -> Json:
    old = _rename_keys(model)
    options = old["origin"]["options"]
    estimator, part = _migrate_estimator(old, options)
    return {
        "type": old["type"],
        "origin": _migrate_spec(old, options, estimator),
        "recipe": old["recipe"] | {"formats": None},
        "estimate": old["estimate"],
        "column_means": old["means"],
        "figures": old["figures"],
        "notes": [_build_record("notice", code="verbatim", parameters={"text": text}) for text in old["notes"]],
        "frame_library": old["origin"]["frames"],
        "covariance_spec": _migrate_covariance(old, options),
        "part": part,
        "bread": old["bread"],
        "predictor_basis": old.get("class_basis"),
        "is_heteroscedastic": old.get("follows_spread", False),
        "survey": old["survey"],
        "training_scores": _migrate_training_scores(old),
        "term_sds": old["standardised"],
        "noise": old.get("noise"),
        "held_out_error": _migrate_held_out_error(old),
        "stability": old.get("stability"),
        "robust_estimate": None,
        "dispersion_model": None,
    }


def _rename_keys(value: Any) -> Any:
    """Apply `_RECORDS` at every depth. A column may be called "type", but never maps to a record's name."""
    match value:
        case {"type": "Numeric", "state": dict(state)}:  # version 1 quoted the names that have combining marks
            return value | {"type": "numeric", "state": {str(parse_expression(call)): state[call] for call in state}}
        case {"type": str(name)} if name in _RECORDS:
            tag, renames = _RECORDS[name]
            items = ((renames.get(key, key), item) for key, item in value.items())
            return {key: _rename_keys(item) for key, item in items if key is not None} | {"type": tag}
        case dict():
            return {key: _rename_keys(item) for key, item in value.items()}
        case list():
            return [_rename_keys(item) for item in value]
    return value


def _migrate_spec(old: Json, options: Json, estimator: Json) -> Json:
    is_categorical, formula, folds = "performance" in old, old["origin"]["formula"], options.get("cv")
    name, link = ("binomial", "logit") if is_categorical else ("gaussian", "identity")
    clusters = options.get("cluster", [])
    default_kind = "classical" if "errors" in old and old["recipe"]["weights"] else "auto"
    return _build_record(
        "spec",
        function=old["origin"]["function"],
        formula=formula or f"{_get_positional_response(old)} ~ .",
        is_positional=not formula,
        family=_build_record("family", name=name, link=link, power=None),
        estimator=estimator,
        penalty=_migrate_penalty(old, options) if "objective" in old else None,
        covariance=_build_covariance(
            "CR1" if clusters else options.get("se", default_kind) if "errors" in old else "auto",
            clusters=clusters,
            lags=_migrate_covariance(old, options)["lags"],
        ),
        cross_validation=_build_record(
            "cross_validation",
            folds=_build_record("explicit_splits") if folds == "(cv)" else folds,
            rule=options.get("rule", "min"),
            seed=options.get("seed", 0),
        ),
        intercept=options.get("intercept", True),
        event=options.get("event"),
        weights=old["recipe"]["weights"],
        # Version 1 read the weights of a logistic fit as precisions, which is no longer the default.
        weight_type="precision" if old["type"] == "LogisticFit" and old["recipe"]["weights"] else None,
        groups=_get_groups(options),
        order=old["recipe"]["order"],
        variance_formula=options.get("spread"),
    )


def _get_positional_response(old: Json) -> str:
    """Return the name of y, as formula text, for a fit of X and y."""
    response = old["recipe"]["response"]
    if response["type"] == "factor":
        return str(Name(response["columns"][0]))
    return response["expression"][len("log(") : -1] if "law" in old else response["expression"]


def _get_groups(options: Json) -> list[str]:
    groups = options.get("groups", [])
    return [groups] if isinstance(groups, str) else groups


def _migrate_estimator(old: Json, options: Json) -> tuple[Json, Json]:
    """Return the spec's estimator and the fit's part."""

    def read_options(tag: str, **defaults: Any) -> Json:
        return _build_record(tag, **{name: options.get(name, default) for name, default in defaults.items()})

    def read_fields(tag: str, *names: str, **renamed: str) -> Json:
        return _build_record(tag, **{name: old[name] for name in names}, **{k: old[v] for k, v in renamed.items()})

    def migrate_scheme(record: Json | None) -> Json | None:
        return record and record | {"scheme": _parse_fold_scheme(record["scheme"], options)}

    firth = False if old["type"] == "LogisticFit" else None
    maximum_likelihood = read_options("maximum_likelihood", firth=firth, solver="exact")
    match old["type"]:
        case "LeastSquaresFit" if old["loss_history"] is not None:
            return maximum_likelihood, read_fields("gradient_descent", "loss_history")
        case "LeastSquaresFit" | "LogisticFit":
            return maximum_likelihood, _build_record("empty")
        case "GrowthFit":
            return read_fields("growth_law", "law"), _build_record("empty")
        case "PenalisedFit" | "PenalisedLogisticFit":
            part = read_fields("penalised", "path", column_sds="spreads")
            return maximum_likelihood, part | {"curve": migrate_scheme(old["curve"])}
        case "MixedFit":
            part = read_fields("random_effects", "shifts", "effects", "covariances", "equations")
            return read_options("mixed", reml=True, correction=None), part
        case "GaussianGeeFit" | "BinomialGeeFit":
            estimator = read_options("gee", correction="mancl-derouen") | {"working_correlation": old["corr"]}
            return estimator, _build_record("gee")
        case "ErrorsInVariablesFit":
            estimator = read_options("errors_in_variables", reliability=None, error_sd=None)
            return estimator, read_fields("attenuation", features="noisy")
        case "YorkFit":
            estimator = read_options("york", x_sd=None, y_sd=None, correlation=0.0, se="scatter")
            return estimator, read_fields("york", "information", measurement_errors="measured")
        case "ComponentFit" | "DiscriminantFit":
            estimator = read_options("components", components=None) | {"method": old["origin"]["function"]}
            part = read_fields("component_regression" if old["type"] == "ComponentFit" else "discriminant", "axes")
            return estimator, part | {"validation": migrate_scheme(old["validation"])}
        case "SelectedFit":
            estimator = read_options("term_selection", method=None, criterion="bic", max_terms=None, keep=[])
            is_validated = old["rule"]["criterion"] == "cv"
            scheme = _parse_fold_scheme(old["choice"].partition(" by ")[2], options) if is_validated else None
            return estimator, read_fields("selection", "rule", "validated_variance") | {"fold_scheme": scheme}
        case "CurveFit":
            estimator = read_options("curve_selection", feature=None, kind="poly", degree=None, max_degree=10)
            pattern = rf"degree \d+ in (.*?), (?:checked|chosen) by ({'|'.join(_FOLD_PATTERNS.values())})"
            feature, description, *_ = _parse_text(pattern, old["choice"])
            part = read_fields("curve", "training_rmse", "held_out_rmse", degrees="tried")
            return estimator, part | {"feature": feature, "fold_scheme": _parse_fold_scheme(description, options)}
    raise ValueError(f"there is no type of fit called {old['type']!r}")


def _migrate_penalty(old: Json, options: Json) -> Json:
    objective, alpha = old["objective"], options.get("alpha", "cv")
    # Version 1 has a list of candidates only in the validation curve.
    alphas = _read_array(old["curve"]["alphas"]).tolist() if alpha == "(alpha)" else None if alpha == "cv" else [alpha]
    kind = "elastic_net" if objective["kind"] == "logistic" else objective["kind"]
    return objective | {"type": "penalty", "kind": kind, "alphas": alphas}


def _migrate_covariance(old: Json, options: Json) -> Json:
    """Return the covariance estimator as used. Version 1 has the cluster counts and default lags only in a phrase."""
    match old:
        case {"errors": {"kind": "clustered", "description": description}}:
            clusters = options["cluster"]
            pattern = " and ".join(rf"{re.escape(get_display_name(label))} \(([\d,]+)\)" for label in clusters)
            counts = _parse_text(f"standard errors clustered by {pattern}", description)
            return _build_covariance("CR1", clusters=clusters, cluster_counts=list(map(_parse_count, counts)))
        case {"errors": {"kind": "HAC", "description": description}}:
            (lags,) = _parse_text(r"Newey-West standard errors \(([\d,]+) lag.*", description)
            return _build_covariance("HAC", lags=_parse_count(lags), order=old["recipe"]["order"])
        case {"errors": {"kind": kind}}:
            return _build_covariance(kind)
        case {"type": "GaussianGeeFit" | "BinomialGeeFit"}:
            return _build_covariance("gee")
        case {"type": "ErrorsInVariablesFit"}:
            return _build_covariance("attenuation")
        case {"type": "YorkFit"} if old["recipe"]["extra_columns"]:
            return _build_covariance("stated")
    return _build_covariance("classical")


def _migrate_training_scores(old: Json) -> Json:
    if (performance := old.get("performance")) is None:
        return _build_record("training_scores", values={"mae": old["mae"]}, confusion=_to_json(np.empty((0, 0))))
    confusion = _read_array(performance["confusion"])
    values = {name: performance[name] for name in (*["auc"] * (len(confusion) == 2), "log_loss", "brier")}
    values["accuracy"] = _to_json(confusion.trace() / confusion.sum())
    return _build_record("training_scores", values=values, confusion=performance["confusion"])


def _migrate_held_out_error(old: Json) -> Json | None:
    mean_weight = 1.0
    match old:
        case {"held_out": None}:
            variance, df = nan, 1
        case {"held_out": curve}:
            weights, row_count = _read_array(curve["fold_weights"]), curve["row_count"]
            mean_weight, df = weights.sum() / row_count, max(row_count - 1, 1)
            variance = np.average(_read_array(curve["fold_errors"]), axis=0, weights=weights)[0] * mean_weight
        case {"held_out_mse": mse}:
            variance, df = _read_number(mse), old["figures"]["n"] - 1
        case {"honest_variance": held_out_variance, "figures": statistics}:
            variance = max(_read_number(held_out_variance), _read_number(statistics["sigma"]) ** 2)
            df = statistics["df_resid"]
        case _:
            return None
    return _to_json(_build_record("held_out_error", variance=variance, df=df, mean_weight=mean_weight))


def _parse_fold_scheme(description: str, options: Json) -> Json:
    for kind, pattern in _FOLD_PATTERNS.items():
        if match := re.fullmatch(pattern, description, re.DOTALL):
            # A label may contain " and ", so read the options. Of crossed groupings, only the first is kept whole.
            labels = ["group" if is_placeholder(label) else label for label in _get_groups(options)]
            labels = labels if match[2] == " and ".join(labels) else labels[:1] if match[2] else []
            return _build_record("fold_scheme", kind=kind, fold_count=int(match[1]), group_labels=labels)
    raise ValueError(f"{description!r} does not describe a cross-validation scheme")


def _parse_text(pattern: str, text: str) -> tuple[str, ...]:
    if (match := re.fullmatch(pattern, text, re.DOTALL)) is None:
        raise ValueError(f"{text!r} is not a description that version 1 writes")
    return match.groups()


def _parse_count(text: str) -> int:
    return int(text.replace(",", ""))


def _build_record(tag: str, /, **fields: Any) -> Json:
    return {"type": tag, **fields}


def _build_covariance(kind: str, **fields: Any) -> Json:
    return _build_record("covariance", kind=kind, clusters=[], lags=None, cluster_counts=[], order=None) | fields


def _read_array(value: Json) -> np.ndarray:
    return msgspec.convert(value, Array).decode()


def _read_number(value: Any) -> float:
    return decode_value(msgspec.convert(value, Number))


def _to_json(value: Any) -> Any:
    return msgspec.to_builtins(encode_value(value))
