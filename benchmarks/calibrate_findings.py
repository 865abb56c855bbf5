"""Print the error rate and power of the findings: `python benchmarks/calibrate_findings.py [RUNS [SCENARIO ...]]`.

In every scenario `z` affects the target `y`, and no column whose name starts with `x` does. Only the findings are
computed, not the rest of the analysis. docs/analyze.md summarises the table that this prints.
"""

import sys
from collections.abc import Callable
from functools import partial
from time import process_time

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit

from leastwise.analysis.findings.procedure import compute_findings
from leastwise.analysis.preparation import prepare_columns
from leastwise.analysis.task import create_task
from leastwise.data.threads import single_threaded_blas
from leastwise.io.sources import open_table

type Simulator = Callable[[np.random.Generator], dict[str, np.ndarray]]


def simulate_independent(kind: str, rng: np.random.Generator, n: int = 400) -> dict[str, np.ndarray]:
    z, w, e, f, noise = rng.standard_normal((5, n))
    data = {"x": z + w + e, "z": z, "w": w, "y": z + w + noise}
    match kind:
        case "noise columns":
            data |= {f"x{k}": rng.standard_normal(n) for k in range(18)}
        case "correlated columns":
            data |= {f"x{k}": z + e + rng.standard_normal(n) for k in range(18)}
        case "near-duplicate":
            data["x"] = z + 0.25 * e
        case "nearly a total":
            data["x"] = z - w + 0.25 * e
        case "sorted by a proxy":
            order = np.argsort(data["y"] + 0.15 * f)
            data = {name: values[order] for name, values in data.items()}
        case "repeated measurements":
            codes = np.arange(n) // 3
            data = {"z": z[codes], "x": (z + e)[codes], "x2": f[codes] + w / 3, "y": (z + w)[codes] + noise / 2}
            data = {name: values[order] for order in [rng.permutation(n)] for name, values in data.items()}
        case "heteroscedastic":
            data |= {"x": e, "x2": np.exp(e + f), "y": z + noise * np.exp(0.5 * e)}
        case "heavy tails":
            data |= {"x2": rng.lognormal(0, 2, n), "y": z + rng.standard_t(2, n)}
        case "curved confounder":
            data |= {"x": z**2 + e, "y": z + 0.15 * z**2 + noise}
        case "wavy confounder":
            data |= {"x": np.sin(3 * z) + 0.5 * e, "y": np.sin(3 * z) + noise}
        case "step confounder":
            data |= {"x": 2 * (z > 0.3) + e, "y": 2 * (z > 0.3) + noise}
        case "interacting confounder":
            data |= {"x": z * w + e, "x2": z + rng.standard_normal(n), "y": z + 0.5 * z * w + noise}
        case "30 levels" | "120 levels":
            codes, effects = rng.integers(int(kind.split()[0]), size=n), rng.standard_normal(120)
            data |= {
                "shop": np.char.add("s", codes.astype(str)),
                "x": effects[codes] + e,
                "y": z + effects[codes] + noise,
            }
        case "U-shaped effect":
            data["y"] = 0.3 * z**2 + w + noise
        case "interaction only":
            data["y"] = 0.35 * z * w + noise
        case "skewed":
            data |= {"x2": np.exp(z + f), "y": np.exp(z + w + noise)}
        case "skewed, values near zero":
            data["y"] = np.maximum(np.exp(1 + 0.25 * z + 0.6 * w + 0.4 * noise) - 1, 0.05)
        case "counts":
            data["y"] = rng.poisson(np.exp(0.6 * (z + w)) * rng.gamma(2, 0.5, n))
        case "binary":
            data["y"] = rng.random(n) < expit(1.5 * (z + w))
        case "rare class":
            data |= {"x2": rng.random(n) < 0.05, "x3": np.exp(f), "y": rng.random(n) < expit(1.5 * z - 4)}
            data["x4"] = rng.choice(list("abcdefgh"), n, p=[0.5, 0.2, 0.1, 0.1, 0.04, 0.03, 0.02, 0.01])
        case "separation":
            data["y"] = z + w > 0
        case "four classes":
            data["y"] = np.array(list("abcd"))[np.argmax(np.array([z, -z, w, 0 * z]) + rng.gumbel(size=(4, n)), axis=0)]
    return data


def simulate_missing(kind: str, rng: np.random.Generator, n: int = 400) -> dict[str, np.ndarray]:
    z, e, noise = rng.standard_normal((3, n))
    data, uniform = {"x": z + 0.7 * e, "z": z, "y": z + noise}, rng.random(n)
    if kind == "in every column":
        others = {f"w{k}": 0.7 * z + rng.standard_normal(n) for k in range(12)}
        data |= others | {"x2": rng.standard_normal(n) + others["w0"], "y": z + 0.3 * sum(others.values()) + noise}
        return {name: np.where((rng.random(n) < 0.1) & (name != "y"), np.nan, v) for name, v in data.items()}
    rates = {
        "30%": 0.3,
        "70%": 0.7,
        "by x": expit(2 * data["x"] - 1),
        "by y": expit(data["y"] - 1),
        "by z": expit(2 * z - 1),
    }
    return data | {"z": np.where(uniform < rates[kind], np.nan, z)}


def simulate_groups(rng: np.random.Generator, count: int, name: str, is_binary: bool = False) -> dict[str, np.ndarray]:
    codes = rng.integers(count, size=400) if name == "clinic" else np.arange(400) * count // 400
    z, e, noise = rng.standard_normal((3, 400))
    first, second, effects = rng.standard_normal((3, count))[:, codes]
    y = z + noise + effects
    labels = np.char.add("g", codes.astype(str)) if name == "clinic" else codes
    return {name: labels, "x": first, "x2": second + e, "x3": second > 0, "z": z, "y": y > 0 if is_binary else y}


def simulate_series(kind: str, rng: np.random.Generator, n: int = 400) -> dict[str, np.ndarray]:
    z, e, f, noise, extra = rng.standard_normal((5, n))
    t, dates = np.arange(n), pd.date_range("2020-01-01", periods=n).to_numpy()
    correlation = 0.9 if "AR(0.9)" in kind else 1.0
    x, x2, errors = (lfilter([1], [1, -correlation], values) for values in (e, f, noise))
    data = {"date": dates, "x": x, "x2": x2, "z": z, "y": z + errors}
    match kind:
        case "walks plus noise":
            data["y"] += 2 * extra
        case "binary AR(0.9)":
            data["y"] = data["y"] > 0
        case "trends, no time column":
            data |= {"x": 4 * t / n + e, "x2": f, "y": z + 6 * (t / n) ** 2 + noise}
        case "trends":
            data |= {"x": 8 * t / n + e, "x2": np.exp(3 * t / n) + f, "y": z + 6 * (t / n) ** 2 + noise}
        case "seasons":
            wave, weekend = np.sin(2 * np.pi * t / 30.4), t % 7 > 4
            data |= {"x": 2 * wave + e, "x2": 2 * weekend + f, "y": z + wave + 2 * weekend + noise}
    return {name: values for name, values in data.items() if name != "date" or "no time" not in kind}


def simulate_panel(rng: np.random.Generator, unit_count: int, period_count: int) -> dict[str, np.ndarray]:
    z, e, noise = rng.standard_normal((3, unit_count, period_count))
    units, periods = np.indices(z.shape)
    common, shocks = rng.standard_normal((2, period_count)).cumsum(axis=1)[:, periods]
    traits, effects = rng.standard_normal((2, unit_count))[:, units]
    data = {"firm": np.char.add("f", units.astype(str)), "year": 1980 + periods, "z": z, "x2": common, "x3": traits}
    data |= {"x": e.cumsum(axis=1) + effects + shocks, "y": z + noise.cumsum(axis=1) + 2 * effects + shocks}
    return {name: values.ravel() for name, values in data.items()}


def build_scenarios() -> dict[str, Simulator]:
    kinds = [
        *("noise columns", "correlated columns", "heteroscedastic", "heavy tails", "curved confounder"),
        *("wavy confounder", "step confounder", "interacting confounder", "30 levels", "120 levels"),
        *("U-shaped effect", "interaction only", "skewed", "counts", "binary", "separation", "four classes"),
        *("near-duplicate", "nearly a total", "sorted by a proxy", "repeated measurements"),
    ]
    series = ["walks", "walks, no time column", "walks plus noise", "AR(0.9)", "binary AR(0.9)", "trends", "seasons"]
    series.append("trends, no time column")
    scenarios: dict[str, Simulator] = {kind: partial(simulate_independent, kind) for kind in kinds}
    scenarios["rare class"] = partial(simulate_independent, "rare class", n=1000)
    for kind in ("30%", "70%", "by x", "by y", "by z", "in every column"):
        scenarios[f"gaps {kind}"] = partial(simulate_missing, kind)
    for count, name in ((20, "school_id"), (8, "school_id"), (5, "school_id"), (20, "school"), (40, "clinic")):
        scenarios[f"{count} groups, {name}"] = partial(simulate_groups, count=count, name=name)
    scenarios["20 groups, binary"] = partial(simulate_groups, count=20, name="school_id", is_binary=True)
    scenarios |= {kind: partial(simulate_series, kind) for kind in series}
    for units, periods in ((40, 10), (10, 40), (80, 5), (4, 100)):
        scenarios[f"panel {units} x {periods}"] = partial(simulate_panel, unit_count=units, period_count=periods)
    for kind in ("noise columns", "curved confounder", "heteroscedastic", "skewed", "skewed, values near zero"):
        scenarios[f"60 rows, {kind}"] = partial(simulate_independent, kind, n=60)
    scenarios |= {f"60 rows, {kind}": partial(simulate_series, kind, n=60) for kind in ("walks", "AR(0.9)")}
    for kind in ("step confounder", "interacting confounder", "counts", "binary", "separation"):
        scenarios[f"5,000 rows, {kind}"] = partial(simulate_independent, kind, n=5000)
    scenarios["5,000 rows, gaps in every column"] = partial(simulate_missing, "in every column", n=5000)
    return scenarios


def find_significant_features(data: dict[str, np.ndarray]) -> set[str]:
    task = create_task(open_table(pd.DataFrame(data)), "y", (), None)
    classes = task.block.get_labels("y").levels if task.family.is_categorical else ()
    findings = compute_findings(prepare_columns(task, ()), classes).significant
    # A set is a true finding if any of its members has an effect.
    sets = ([name for name in f.features if not name.startswith("x")] or f.features for f in findings)
    return {*names for names in sets}


def main(run_count: int, patterns: list[str]) -> None:
    print("| Scenario | Any false finding | z found | CPU ms |\n|---|---|---|---|")
    for name, simulate in build_scenarios().items():
        if patterns and not any(pattern in name for pattern in patterns):
            continue
        start = process_time()
        runs = [find_significant_features(simulate(np.random.default_rng(seed))) for seed in range(run_count)]
        false_rate = np.mean([any(feature.startswith("x") for feature in features) for features in runs])
        power, milliseconds = (
            np.mean(["z" in features for features in runs]),
            1000 * (process_time() - start) / run_count,
        )
        print(f"| {name} | {false_rate:.1%} | {power:.0%} | {milliseconds:.0f} |", flush=True)


if __name__ == "__main__":
    with single_threaded_blas():
        main(int(sys.argv[1]) if sys.argv[1:] else 200, sys.argv[2:])
