"""One small fit of every model, on one simulated table, for the tests that apply to all models."""

from functools import cache

import numpy as np
import polars as pl

import leastwise as lw


def simulate_table(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    x, z, u, noise = rng.standard_normal((4, rows))
    site, rater, days = np.arange(rows) % 12, rng.integers(0, 5, rows), rng.integers(0, 900, rows)
    colour, size = rng.choice(["red", "green", "blue"], rows), rng.uniform(1, 9, rows)
    mean = 2 * x - z + (colour == "red") + np.sin(site) * (1 + x / 2) + np.cos(rater)
    score = x - z + rng.logistic(size=rows)
    return pl.DataFrame(
        {
            "y": mean + noise * np.exp(x / 4),
            "cost": np.exp(1 + days / 900 + noise / 4) * size**0.5,
            "sold": np.where(score > 0, "yes", "no"),
            "grade": np.array(["low", "mid", "high"])[np.digitize(score, [-1, 1])],
            "x": x,
            "z": z,
            "u": u,
            "twice": 2 * x + 1,
            "far": 1e9 + u,
            "size": size,
            "gappy": np.where(rng.random(rows) < 0.2, np.nan, u),
            "flag": u > 0,
            "colour": colour,
            "brand": np.where(np.arange(rows) % 20 == 1, [f"rare{k}" for k in range(rows)], colour[::-1]),
            "day": np.datetime64("2020-01-01") + days,
            "site": [f"s{k}" for k in site],
            "rater": [f"r{k}" for k in rater],
            "time": np.arange(rows),
            "w": rng.uniform(0.5, 2, rows),
            "visits": rng.poisson(size * np.exp(x / 2) * rng.gamma(3, 1 / 3, rows)),
            "tries": (tries := rng.integers(15, 40, rows)),
            "wins": rng.binomial(tries, 1 / (1 + np.exp(-x / 2 - u / 4))),
        }
    )


def get_features(data):
    return data.select("x", "z", "u").to_numpy()


ALL_FUNCTIONS_FORMULA = (
    "y ~ poly(x, 2) + bs(size, df=4) + ns(z, df=2) + fill(gappy) + pool(brand) + day + flag"
    " + scale(w):C(colour, ref='red') + I(center(time)^2 / 1e3)"
)

MODELS = {
    "ols": lambda data: lw.ols("y ~ x * colour + z", data),
    "ols_arrays": lambda data: lw.ols(get_features(data), data["y"].to_numpy()),
    "ols_functions": lambda data: lw.ols(ALL_FUNCTIONS_FORMULA, data),
    "ols_aliased": lambda data: lw.ols("y ~ x + twice + far + I(far^2)", data),
    "ols_weighted": lambda data: lw.ols("y ~ x + colour", data, weights="w"),
    "ols_robust": lambda data: lw.ols("y ~ x + colour", data, se="HC3"),
    "ols_hac": lambda data: lw.ols("y ~ x + z", data, se="HAC", order="time"),
    "ols_clustered": lambda data: lw.ols("y ~ x + z", data, cluster="site"),
    "ols_two_way": lambda data: lw.ols("y ~ x + z", data, cluster=["site", "colour"]),
    "ols_ar1": lambda data: lw.ols("y ~ x + z", data, corr="ar1", order="time"),
    "ols_frequencies": lambda data: lw.ols(
        "y ~ x + z", data, weights=1 + np.arange(len(data)) % 3, weight_type="frequency"
    ),
    "ols_spread": lambda data: lw.ols("y ~ x + colour", data, spread="x + size"),
    "ols_log": lambda data: lw.ols("log(cost) ~ log(size) + day", data),
    "ols_descent": lambda data: lw.ols("y ~ x + z", data, solver="gradient_descent"),
    "ols_absorbed": lambda data: lw.ols("y ~ x + colour | site + rater", data, cluster="site"),
    "ols_instruments": lambda data: lw.ols("y ~ u | x ~ I(x + size) + w", data, se="HC1"),
    "ols_absorbed_instruments": lambda data: lw.ols("y ~ z | site | x ~ I(x / 2 + size)", data),
    "poisson_absorbed": lambda data: lw.fit_glm("cost ~ x + offset(log(size)) | site", data, family="poisson"),
    "ridge": lambda data: lw.ridge("y ~ x + z + colour", data, alpha=2),
    "lasso": lambda data: lw.lasso("y ~ x + z + u + colour", data, alpha=[1, 0.3, 0.1], cv=4, groups="site"),
    "elastic_net": lambda data: lw.elastic_net(get_features(data), data["y"].to_numpy(), alpha=0.1),
    "logistic": lambda data: lw.logistic("sold ~ x + z + colour", data),
    "logistic_survey": lambda data: lw.logistic("sold ~ x + z", data, weights="w"),
    "multinomial_clustered": lambda data: lw.logistic("grade ~ x", data, cluster="site"),
    "logistic_arrays": lambda data: lw.logistic(get_features(data)[:, :2], data["flag"].to_numpy(), se="HC1"),
    "firth": lambda data: lw.logistic("sold ~ x + z", data, firth=True, event="no"),
    "multinomial": lambda data: lw.logistic("grade ~ x + z", data),
    "logistic_penalised": lambda data: lw.logistic("sold ~ x + z + u", data, alpha=[0.1, 0.03, 0.01], cv=4),
    "multinomial_penalised": lambda data: lw.logistic("grade ~ x + colour", data, alpha=0.02),
    "poisson": lambda data: lw.fit_glm("visits ~ x + colour + offset(log(size))", data, family="poisson"),
    "poisson_penalised": lambda data: lw.fit_glm(
        "visits ~ x + z + offset(log(size))", data, family="poisson", alpha=0.1
    ),
    "negative_binomial": lambda data: lw.fit_glm("visits ~ x + log(size)", data, family="negative_binomial"),
    "gamma": lambda data: lw.fit_glm("cost ~ log(size) + day", data, family="gamma", cluster="site"),
    "tweedie": lambda data: lw.fit_glm("visits ~ x + z", data, family="tweedie", power=1.3, weights="w"),
    "percentage": lambda data: lw.fit_glm("visits ~ x + z", data, family="percentage"),
    "binomial_trials": lambda data: lw.fit_glm("wins ~ x + z", data, family="binomial", trials="tries"),
    "probit": lambda data: lw.fit_glm("sold ~ x + z", data, family="binomial", link="probit"),
    "ols_offset": lambda data: lw.ols("y ~ x + colour + offset(-z)", data),
    "mixed": lambda data: lw.mixed("y ~ x + z + (x | site)", data, correction="kackar-harville"),
    "mixed_crossed": lambda data: lw.mixed("log(cost) ~ size + (1 | site/flag) + (1 | rater)", data, reml=False),
    "mixed_binomial": lambda data: lw.mixed("sold ~ x + z + (1 | site)", data, family="binomial"),
    "mixed_counts": lambda data: lw.mixed(
        "visits ~ x + offset(log(size)) + (1 | site) + (1 | rater)", data, family="negative_binomial"
    ),
    "gee_poisson": lambda data: lw.gee("visits ~ x + offset(log(size))", data, groups="site", family="poisson"),
    "gee": lambda data: lw.gee("y ~ x + z", data, groups="site", corr="ar1", order="time"),
    "gee_binomial": lambda data: lw.gee("sold ~ x + z", data, groups="site", family="binomial"),
    "errors_in_variables": lambda data: lw.errors_in_variables("y ~ x + z", data, reliability={"x": 0.9}),
    "york": lambda data: lw.york("y ~ x", data, x_sd=0.2, y_sd="w"),
    "quantile": lambda data: lw.fit_quantile("y ~ x + colour", data, quantile=0.75),
    "quantile_clustered": lambda data: lw.fit_quantile("log(cost) ~ log(size) + day", data, cluster="site"),
    "robust": lambda data: lw.fit_robust("y ~ x + colour + z + twice", data),
    "robust_arrays": lambda data: lw.fit_robust(get_features(data), data["y"].to_numpy(), weights=data["w"], se="HAC"),
    "smooth": lambda data: lw.ols("y ~ s(x, k=5) + s(fill(gappy), k=4, shrink=True) + s(colour) + u", data),
    "smooth_robust": lambda data: lw.ols("log(cost) ~ s(size, k=4, by=colour) + day", data, se="HC3"),
    "smooth_gamma": lambda data: lw.fit_glm("cost ~ te(size, day, k=4) + x", data, family="gamma"),
    "trend_season": lambda data: lw.ols("log(cost) ~ trend(day, k=5) + season(day, period=365.25, k=4) + size", data),
    "trend_panel": lambda data: lw.ols(
        "y ~ x + trend(time, colour, k=4) + shrink(colour) + season(time, period=7, k=3, drift=True)",
        data,
        optional_columns="colour",
    ),
    "trend_binomial": lambda data: lw.logistic("sold ~ x + trend(day, k=4)", data),
    "pcr": lambda data: lw.pcr("y ~ x + z + colour", data, components=2),
    "pls": lambda data: lw.pls("y ~ x + z + u", data),
    "lda": lambda data: lw.lda("sold ~ x + z", data),
    "lda_reduced": lambda data: lw.lda("grade ~ x + z + u", data, components=1, cv=4),
    "select": lambda data: lw.select("y ~ x + z + u + size", data),
    "curve": lambda data: lw.curve("cost ~ size", data),
    "exponential": lambda data: lw.exponential("cost ~ day", data),
    "allometric": lambda data: lw.allometric("cost ~ size + colour", data),
    "growth": lambda data: lw.growth("cost ~ size", data).fit,
    "analyze": lambda data: lw.analyze(data.select("cost", "size", "day", "gappy", "colour"), "cost").fit,
}


@cache
def get_fit(name):
    return MODELS[name](simulate_table())


def build_new_rows(fit, data=None):
    """Return rows outside the training data, as a table or, for a positional formula, a matrix."""
    data = simulate_table(6, seed=1) if data is None else data
    return data if not fit.spec.formula.is_positional else get_features(data)[:, : len(fit.recipe.design.columns)]


def compute_outputs(fit, new):
    """Return the numeric outputs that need no training data, as lists by name."""
    tables = {
        "terms": fit.terms(),
        "importance": lw.explain(fit).importance(),
        "sentences": lw.explain(fit, adjust=None).table(),
        "contributions": lw.contributions(fit, new),
    }
    for kind in ("prediction", "confidence"):
        try:
            tables[kind] = fit.intervals(new, kind)
        except lw.LeastwiseError:
            continue  # the models that raise are listed in test_every_operation.py
    columns = {f"{name}.{column.name}": column for name, frame in tables.items() for column in frame.iter_columns()}
    numbers = {name: column.cast(float).to_list() for name, column in columns.items() if column.dtype != pl.String}
    stats = {f"stats.{name}": [float(value)] for name, value in fit.stats.items()}
    return {"predict": fit.predict(new).ravel().tolist(), **numbers, **stats}
