"""Print the coverage of 95% intervals for docs/inference.md: `python benchmarks/bench_coverage.py [RUNS [TEXT]]`.

TEXT selects the scenarios whose name contains it. A result below `TARGET` is printed in bold. The default of 200 runs
takes about 4 CPU-minutes, and has a Monte Carlo standard error of 1.5 points at 95%.
"""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from coverage_glm import GLM_COEFFICIENT_SCENARIOS, GLM_PREDICTION_SCENARIOS
from coverage_mixed import MIXED_COEFFICIENT_SCENARIOS
from coverage_panels import PANEL_COEFFICIENT_SCENARIOS
from coverage_robust import ROBUST_COEFFICIENT_SCENARIOS, ROBUST_PREDICTION_SCENARIOS
from coverage_simulations import (
    SLOPE,
    Columns,
    simulate_binary,
    simulate_clusters,
    simulate_crossed,
    simulate_frequencies,
    simulate_growth,
    simulate_heteroscedastic,
    simulate_linear,
    simulate_mismeasured,
    simulate_multinomial,
    simulate_normal_classes,
    simulate_random_slopes,
    simulate_series,
    simulate_unequal_arms,
    simulate_weighted,
    simulate_wide,
)
from coverage_smooths import (
    SMOOTH_PREDICTION_SCENARIOS,
    SMOOTH_SCENARIOS,
    SMOOTH_TEST_SCENARIOS,
    score_band,
    score_null_test,
)

import leastwise as lw
from leastwise.models.core.robust_view import prefer_robust_errors

TARGET = 0.92
NEW_ROW_COUNT = 200
RUNS_PER_PREDICTION_RUN = 5  # a run of prediction intervals scores many rows, so fewer runs give the same precision


@dataclass(frozen=True)
class Scenario:
    name: str
    simulate: Callable[[np.random.Generator, int], Columns]
    sizes: tuple[int, int]  # small and large, in rows unless the name gives another unit
    fit: Callable[..., lw.Fit]
    former_options: Mapping[str, object] = field(default_factory=dict)  # restore the former default, if it differs
    term: str = "x"


def bind_model(model, formula="y ~ x + z", **options):
    return partial(model, formula, **options)


def fit_as_summarised(data, **options):
    """Return the least-squares fit with the standard errors that its summary leads with."""
    return prefer_robust_errors(lw.ols("y ~ x + z", data, **options))


def fit_hac(data, newey_west=False):
    lags = int(4 * (len(data["y"]) / 100) ** (2 / 9)) if newey_west else None
    return lw.ols("y ~ x + z", data, se="HAC", lags=lags)


CLASSICAL, CR1, NEWEY_WEST = {"se": "classical"}, {"se": "CR1"}, {"newey_west": True}
UNCORRECTED, NO_FIRTH = {"correction": None}, {"firth": False}

precisions, sampled = (partial(simulate_weighted, are_precisions=value) for value in (True, False))
three_treated = partial(simulate_clusters, treated_count=3)
unequal_clusters = partial(simulate_clusters, is_unequal=True)
binary_clusters = partial(simulate_clusters, is_binary=True)
binary_three_treated = partial(three_treated, is_binary=True)
binary_frequencies = partial(simulate_frequencies, is_binary=True)
within_slopes, between_slopes = (partial(simulate_random_slopes, varies_within=value) for value in (True, False))
crossed = partial(simulate_crossed, other_count=30)
power_law = partial(simulate_growth, is_power_law=True)
time_trend = partial(simulate_series, rho=0.5, is_trend=True)
series = {rho: partial(simulate_series, rho=rho) for rho in (0.5, 0.8, 0.95, 1)}
wide_binary, wide_multinomial = partial(simulate_wide, is_binary=True), partial(simulate_multinomial, is_wide=True)

ols, logistic, multinomial = bind_model(lw.ols), bind_model(lw.logistic), bind_model(lw.logistic, "y ~ .")
weighted, clustered, ar1 = partial(ols, weights="w"), partial(ols, cluster="g"), partial(ols, corr="ar1")
frequency_weighted = partial(weighted, weight_type="frequency")
weighted_logistic, clustered_logistic = partial(logistic, weights="w"), partial(logistic, cluster="g")
gee, binomial_gee = bind_model(lw.gee, groups="g"), bind_model(lw.gee, groups="g", family="binomial")
random_intercepts = bind_model(lw.mixed, "y ~ x + z + (1 | g)")
slopes_of_x, slopes_of_z = (bind_model(lw.mixed, f"y ~ x + z + ({feature} | g)") for feature in "xz")
two_way = partial(ols, cluster=["g", "h"])
crossed_mixed = bind_model(lw.mixed, "y ~ x + z + (1 | g) + (1 | h)")
known_error_sd = bind_model(lw.errors_in_variables, error_sd={"x": 0.6})
known_reliability = bind_model(lw.errors_in_variables, reliability={"x": 1 / 1.36})
york = bind_model(lw.york, "y ~ x", x_sd=0.6, y_sd=1)
exponential, allometric = bind_model(lw.exponential, "y ~ x"), bind_model(lw.allometric, "y ~ x")

COEFFICIENT_SCENARIOS = (
    Scenario("`ols`, constant variance", simulate_linear, (20, 1000), fit_as_summarised, CLASSICAL),
    Scenario("`ols`, error SD exp(x / 2)", simulate_heteroscedastic, (50, 1000), fit_as_summarised, CLASSICAL),
    Scenario("`ols`, a fifth treated, with 3× the SD", simulate_unequal_arms, (50, 1000), fit_as_summarised, CLASSICAL),
    Scenario("`ols`, precision weights", precisions, (30, 1000), weighted, CLASSICAL),
    Scenario("`ols`, sampling weights", sampled, (30, 1000), weighted, CLASSICAL),
    Scenario("`ols`, declared frequencies", simulate_frequencies, (50, 1000), frequency_weighted),
    Scenario("`ols`, equal clusters", simulate_clusters, (6, 100), clustered, CR1),
    Scenario("`ols`, unequal clusters", unequal_clusters, (12, 100), clustered, CR1),
    Scenario("`ols`, clusters, 3 treated", three_treated, (10, 40), clustered, CR1),
    Scenario("`ols`, clusters crossed with 30 others", crossed, (5, 50), two_way, CR1),
    Scenario("`ols`, clusters crossed with 8 others", partial(crossed, other_count=8), (8, 20), two_way, CR1),
    Scenario("`ols`, HAC, ρ = 0.5", series[0.5], (50, 1000), fit_hac, NEWEY_WEST),
    Scenario("`ols`, HAC, ρ = 0.8", series[0.8], (200, 1000), fit_hac, NEWEY_WEST),
    Scenario("`ols`, HAC, time trend, ρ = 0.5", time_trend, (50, 1000), fit_hac, NEWEY_WEST),
    Scenario("`ols`, AR(1), time trend, ρ = 0.5", time_trend, (50, 1000), ar1),
    Scenario("`ols`, AR(1), ρ = 0.95", series[0.95], (50, 1000), ar1),
    Scenario("`ols`, AR(1), random walk", series[1], (50, 1000), ar1),
    Scenario("`exponential`", simulate_growth, (20, 1000), exponential),
    Scenario("`allometric`", power_law, (20, 1000), allometric, term="log(x)"),
    Scenario("`logistic`", simulate_binary, (50, 1000), logistic),
    Scenario("`logistic`, 40 coefficients", wide_binary, (200, 500), multinomial, NO_FIRTH),
    Scenario("`logistic`, frequencies", binary_frequencies, (50, 1000), weighted_logistic),
    Scenario("`logistic`, survey weights", simulate_binary, (100, 1000), weighted_logistic, CLASSICAL),
    Scenario("`logistic`, equal clusters", binary_clusters, (8, 100), clustered_logistic, CR1),
    Scenario("`logistic`, clusters, 3 treated", binary_three_treated, (10, 40), clustered_logistic, CR1),
    Scenario("`logistic`, 3 classes", simulate_multinomial, (60, 1000), multinomial, term="1:x"),
    Scenario("`logistic`, 3 classes, 40 coefficients", wide_multinomial, (150, 1000), multinomial, term="1:x"),
    Scenario("`lda`", simulate_normal_classes, (30, 1000), bind_model(lw.lda), term="x"),
    Scenario("`mixed`, groups with random intercepts, 3 treated", three_treated, (6, 40), random_intercepts),
    Scenario("`mixed`, groups with random slopes: the slope", within_slopes, (8, 50), slopes_of_x, UNCORRECTED),
    Scenario("`mixed`, groups with random slopes: a treatment", between_slopes, (8, 12), slopes_of_z, UNCORRECTED),
    Scenario("`mixed`, groups crossed with 30 others", crossed, (5, 30), crossed_mixed),
    Scenario("`gee`, unequal groups", unequal_clusters, (12, 100), gee),
    Scenario("`gee`, groups, 3 treated", three_treated, (10, 40), gee),
    Scenario("`gee`, binomial, equal groups", binary_clusters, (10, 100), binomial_gee),
    Scenario("`gee`, binomial, groups, 3 treated", binary_three_treated, (10, 40), binomial_gee),
    Scenario("`errors_in_variables`, `error_sd`", simulate_mismeasured, (50, 1000), known_error_sd),
    Scenario("`errors_in_variables`, `reliability`", simulate_mismeasured, (50, 1000), known_reliability),
    Scenario("`york`", simulate_mismeasured, (20, 500), york),
    *(Scenario(*arguments) for arguments in GLM_COEFFICIENT_SCENARIOS),
    *(Scenario(*arguments) for arguments in MIXED_COEFFICIENT_SCENARIOS),
    *(Scenario(*arguments) for arguments in PANEL_COEFFICIENT_SCENARIOS),
    *(Scenario(*arguments) for arguments in ROBUST_COEFFICIENT_SCENARIOS),
    *(Scenario(*arguments) for arguments in SMOOTH_SCENARIOS),
)

PREDICTION_SCENARIOS = (
    Scenario("`ols`", simulate_linear, (20, 1000), ols),
    Scenario("`ols`, error SD exp(x / 2)", simulate_heteroscedastic, (50, 1000), ols),
    Scenario('`ols`, error SD exp(x / 2), `se="HC3"`', simulate_heteroscedastic, (50, 1000), partial(ols, se="HC3")),
    Scenario("`ols`, precision weights", precisions, (30, 1000), weighted, CLASSICAL),
    Scenario("`ols`, sampling weights", sampled, (30, 1000), weighted, CLASSICAL),
    Scenario("`ols`, equal clusters", simulate_clusters, (6, 100), clustered, CR1),
    Scenario("`ols`, HAC, ρ = 0.5", series[0.5], (50, 1000), fit_hac, NEWEY_WEST),
    Scenario("`ols`, HAC, ρ = 0.8", series[0.8], (50, 1000), fit_hac, NEWEY_WEST),
    Scenario("`ols`, AR(1), ρ = 0.8", series[0.8], (50, 1000), ar1),
    Scenario("`ols`, `log(y)`", simulate_growth, (20, 1000), bind_model(lw.ols, "log(y) ~ x + z")),
    Scenario("`exponential`", simulate_growth, (20, 1000), exponential),
    Scenario("`allometric`", power_law, (20, 1000), allometric),
    *(
        Scenario(f"`{model.__name__}`, 40 features", simulate_wide, (30, 500), bind_model(model, "y ~ ."))
        for model in (lw.ridge, lw.lasso, lw.elastic_net, lw.pcr, lw.pls)
    ),
    Scenario("`ridge`, precision weights", precisions, (30, 500), bind_model(lw.ridge, weights="w")),
    Scenario("`ridge`, sampling weights", sampled, (30, 500), bind_model(lw.ridge, weights="w")),
    Scenario("`select`, 40 features", simulate_wide, (60, 500), bind_model(lw.select, "y ~ .", method="forward")),
    Scenario("`curve`", simulate_linear, (30, 500), bind_model(lw.curve)),
    Scenario("`mixed`, groups with random slopes", within_slopes, (8, 50), slopes_of_x, UNCORRECTED),
    Scenario("`gee`, equal groups", simulate_clusters, (10, 100), gee),
    Scenario("`errors_in_variables`", simulate_mismeasured, (50, 1000), known_error_sd),
    Scenario("`york`", simulate_mismeasured, (20, 500), york),
    *(Scenario(*arguments) for arguments in GLM_PREDICTION_SCENARIOS),
    *(Scenario(*arguments) for arguments in ROBUST_PREDICTION_SCENARIOS),
    *(Scenario(*arguments) for arguments in SMOOTH_PREDICTION_SCENARIOS),
)


def score_coefficient(scenario: Scenario, fit: lw.Fit, rng: np.random.Generator) -> float:
    """Return 1 if the confidence interval contains the true coefficient. A missing interval scores 0."""
    terms, index = fit.terms(), list(fit.coef).index(scenario.term)
    return float(terms["conf_low"][index] < SLOPE < terms["conf_high"][index])


def score_predictions(scenario: Scenario, fit: lw.Fit, rng: np.random.Generator) -> float:
    """Return the share of new rows, from new groups or a new series, that lie in their prediction intervals."""
    new = scenario.simulate(rng, NEW_ROW_COUNT)
    intervals = fit.intervals(new | {"g": -1 - new["g"]} if "g" in new else new)
    return float(np.mean((intervals["low"].to_numpy() <= new["y"]) & (new["y"] <= intervals["high"].to_numpy())))


def estimate_coverage(scenario: Scenario, score, size: int, run_count: int, options: Mapping) -> tuple[float, float]:
    """Return the coverage and its Monte Carlo standard error, over the data sets that the fit does not refuse."""
    scores = []
    for seed in range(run_count):
        rng = np.random.default_rng([size, seed])
        try:
            scores.append(score(scenario, scenario.fit(scenario.simulate(rng, size), **options), rng))
        except lw.LeastwiseError as error:
            print(f"Not counted: {scenario.name}, size {size}, seed {seed}. {error}", file=sys.stderr)
    return float(np.mean(scores)), float(np.std(scores) / len(scores) ** 0.5)


def print_table(title: str, scenarios: list[Scenario], score, run_count: int) -> None:
    print(f"\n| {title} | Sizes | Small | Large | Former default |\n|---|---|--:|--:|--:|")
    standard_errors = [0.0]
    for scenario in scenarios:
        results = [estimate_coverage(scenario, score, size, run_count, {}) for size in scenario.sizes]
        standard_errors += [standard_error for _, standard_error in results]
        cells = [f"{100 * share:.1f}" if share >= TARGET else f"**{100 * share:.1f}**" for share, _ in results]
        former = (
            f"{100 * estimate_coverage(scenario, score, size, run_count, scenario.former_options)[0]:.1f}"
            for size in scenario.sizes
            if scenario.former_options
        )
        sizes = "; ".join(f"{size:,}" for size in scenario.sizes)
        print(f"| {' | '.join([scenario.name, sizes, *cells, '; '.join(former)])} |", flush=True)
    print(f"\n{run_count:,} runs each. Largest Monte Carlo standard error: {100 * max(standard_errors):.1f} points.")


def main(run_count: int, text: str) -> None:
    for title, scenarios, score, count in (
        ("Confidence interval", COEFFICIENT_SCENARIOS, score_coefficient, run_count),
        ("Prediction interval", PREDICTION_SCENARIOS, score_predictions, run_count // RUNS_PER_PREDICTION_RUN),
        ("Confidence band", [Scenario(*arguments) for arguments in SMOOTH_SCENARIOS], score_band, run_count),
        (
            "Null term not rejected",
            [Scenario(*arguments) for arguments in SMOOTH_TEST_SCENARIOS],
            score_null_test,
            run_count,
        ),
    ):
        print_table(title, [scenario for scenario in scenarios if text in f"{title} {scenario.name}"], score, count)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200, sys.argv[2] if sys.argv[2:] else "")
