"""Data with a known truth for `bench_coverage.py`. In each data set the true coefficient of `x` is `SLOPE`."""

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit, ndtr, softmax

SLOPE = 0.5

type Columns = dict[str, np.ndarray]


def add_response(columns: Columns, errors: np.ndarray) -> Columns:
    return columns | {"y": 1 + SLOPE * columns["x"] + errors}


def add_binary_response(columns: Columns, normal_errors: np.ndarray, offset: np.ndarray | float = 0.0) -> Columns:
    """Threshold standard normal errors, so that the marginal model is logistic whatever their correlation."""
    return columns | {"y": (ndtr(normal_errors) < expit(SLOPE * columns["x"] + offset)).astype(int)}


def simulate_linear(rng: np.random.Generator, row_count: int) -> Columns:
    x, z, errors = rng.standard_normal((3, row_count))
    return add_response({"x": x, "z": z + 0.5 * x}, errors)


def simulate_heteroscedastic(rng: np.random.Generator, row_count: int) -> Columns:
    """The error SD is exp(x / 2)."""
    x, z, errors = rng.standard_normal((3, row_count))
    return add_response({"x": x, "z": z}, errors * np.exp(x / 2))


def simulate_unequal_arms(rng: np.random.Generator, row_count: int) -> Columns:
    """A fifth of the rows are treated, and their error SD is three times that of the others."""
    x, (z, errors) = (np.arange(row_count) % 5 == 0).astype(float), rng.standard_normal((2, row_count))
    return add_response({"x": x, "z": z}, errors * (1 + 2 * x))


def simulate_weighted(rng: np.random.Generator, row_count: int, are_precisions: bool) -> Columns:
    """The log weights are standard normal. The error variance is their inverse if `are_precisions`, or else 1."""
    x, z, errors, log_weights = rng.standard_normal((4, row_count))
    weights = np.exp(log_weights)
    return add_response({"x": x, "z": z, "w": weights}, errors / np.sqrt(weights) if are_precisions else errors)


def simulate_frequencies(rng: np.random.Generator, row_count: int, is_binary: bool = False) -> Columns:
    """Collapse rows of integers into the distinct rows and their counts."""
    x, z = rng.integers(-1, 2, (2, row_count)) * np.array([[2.0], [1.0]])
    errors = rng.standard_normal(row_count)
    data = add_binary_response({"x": x}, errors) if is_binary else add_response({"x": x}, errors.round())
    rows, counts = np.unique([x, z, data["y"]], axis=1, return_counts=True)
    return dict(zip("xzy", rows, strict=True)) | {"w": counts}


def draw_clustered(rng: np.random.Generator, groups: np.ndarray, correlation: float) -> np.ndarray:
    """Return standard normal values with the given intraclass correlation."""
    shared = rng.standard_normal(groups.max() + 1)[groups]
    return correlation**0.5 * shared + (1 - correlation) ** 0.5 * rng.standard_normal(len(groups))


def simulate_clusters(
    rng: np.random.Generator,
    group_count: int,
    treated_count: int | None = None,
    is_unequal: bool = False,
    is_binary: bool = False,
) -> Columns:
    """Clusters of 20 rows, or of log-normal sizes, with an ICC of 0.3. `x` is a treatment, or has an ICC of 0.5."""
    sizes = 2 + rng.lognormal(2.4, 1, group_count).astype(int) if is_unequal else 20
    groups = np.repeat(np.arange(group_count), sizes)
    x = draw_clustered(rng, groups, 0.5) if treated_count is None else (groups < treated_count).astype(float)
    columns = {"x": x, "z": rng.standard_normal(len(groups)), "g": groups}
    return (add_binary_response if is_binary else add_response)(columns, draw_clustered(rng, groups, 0.3))


def simulate_crossed(rng: np.random.Generator, level_count: int, other_count: int) -> Columns:
    """One row for each pair of levels of `g` and `h`. Both `x` and the errors have an effect of each."""
    g, h = np.divmod(np.arange(level_count * other_count), other_count)
    x, errors = (draw_clustered(rng, g, 0.5) + draw_clustered(rng, h, 0.5) for _ in range(2))
    return add_response({"x": x, "z": rng.standard_normal(len(g)), "g": g, "h": h}, errors)


def simulate_random_slopes(rng: np.random.Generator, group_count: int, varies_within: bool = False) -> Columns:
    """Groups of 8 rows with intercepts of SD 1 and slopes of SD 0.7, on `x` or else on `z` with `x` a treatment."""
    groups = np.repeat(np.arange(group_count), 8)
    feature, errors = rng.standard_normal((2, len(groups)))
    intercepts, slopes = rng.standard_normal((2, group_count))[:, groups]
    x, z = (feature, groups % 2.0) if varies_within else (groups % 2.0, feature)
    return add_response({"x": x, "z": z, "g": groups}, intercepts + 0.7 * slopes * feature + errors)


def simulate_series(rng: np.random.Generator, row_count: int, rho: float, is_trend: bool = False) -> Columns:
    """The errors are AR(1), and so is `x` unless it is a time trend. They are stationary if `rho` is below 1."""
    innovations = rng.standard_normal((2, row_count))
    innovations[:, 0] /= np.sqrt(1 - rho**2) if rho < 1 else 1
    x, errors = lfilter([1], [1, -rho], innovations)
    columns = {"x": np.linspace(0, 1, row_count) if is_trend else x, "z": rng.standard_normal(row_count)}
    return add_response(columns, errors)


def simulate_binary(rng: np.random.Generator, row_count: int) -> Columns:
    """The column `w` holds survey weights, log-normal with a median of 100."""
    x, z, errors, log_weights = rng.standard_normal((4, row_count))
    return add_binary_response({"x": x, "z": z, "w": 100 * np.exp(log_weights)}, errors, z - 0.5)


def simulate_wide(rng: np.random.Generator, row_count: int, is_binary: bool = False) -> Columns:
    """There are 40 features, of which `x` and nine others have the coefficient `SLOPE`."""
    features, errors = rng.standard_normal((40, row_count)), rng.standard_normal(row_count)
    columns = dict(zip(["x", *(f"z{index}" for index in range(39))], features, strict=True))
    offset = SLOPE * features[1:10].sum(axis=0)
    return add_binary_response(columns, errors, offset) if is_binary else add_response(columns, offset + errors)


def simulate_multinomial(rng: np.random.Generator, row_count: int, is_wide: bool = False) -> Columns:
    """Three classes. With `is_wide`, there are 20 features, of which five affect each class."""
    features = rng.standard_normal((20 if is_wide else 2, row_count))
    predictors = SLOPE * np.stack([np.zeros(row_count), features[:5].sum(axis=0), -features[1:6].sum(axis=0)])
    classes = (rng.random(row_count) > softmax(predictors, axis=0).cumsum(axis=0)[:2]).sum(axis=0)
    return dict(zip(["x", *(f"z{index}" for index in range(19))], features, strict=False)) | {"y": classes}


def simulate_normal_classes(rng: np.random.Generator, row_count: int) -> Columns:
    y, (x, z) = np.arange(row_count) % 2, rng.standard_normal((2, row_count))
    return {"x": x + SLOPE * y, "z": z + y, "y": y}


def simulate_mismeasured(rng: np.random.Generator, row_count: int) -> Columns:
    """`x` is observed with an error of SD 0.6, so its reliability is 1 / 1.36."""
    data = simulate_linear(rng, row_count)
    return data | {"x": data["x"] + 0.6 * rng.standard_normal(row_count)}


def simulate_growth(rng: np.random.Generator, row_count: int, is_power_law: bool = False) -> Columns:
    """log y is linear in `x`, or in log x, with errors of SD 1."""
    data = simulate_linear(rng, row_count)
    return data | {name: np.exp(data[name]) for name in ("xy" if is_power_law else "y")}
