"""The cases of `sweep.py`: every public function once, and a few models through every interface."""

import io
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse
from harness import make_dense_problem

import leastwise as lw
import leastwise.sklearn

FEATURES = [f"x{index + 1}" for index in range(10)]
TERMS = " + ".join([*FEATURES, "label"])
SMOOTH_TERMS = " + ".join([*(f"s({name})" for name in FEATURES[:4]), *FEATURES[4:], "label"])
LINEAR_MODELS = ["ols", "ridge", "lasso", "polynomial"]
# A process's own high-water mark: `ru_maxrss` would include that of its parent.
PRINT_STATUS_AT_EXIT = "import atexit, sys; atexit.register(lambda: sys.stderr.write(open('/proc/self/status').read()))"


class Workload:
    """Simulated rows with 10 uncentred features, a text factor of 5 levels, and groups of 50 rows in random order."""

    def __init__(self, row_count: int, directory: Path) -> None:
        self.row_count, self.directory = row_count, directory

    @cached_property
    def frame(self) -> pl.DataFrame:
        rng, row_count = np.random.default_rng(1), self.row_count
        x, y = make_dense_problem(row_count, len(FEATURES), seed=1)
        groups, labels = rng.integers(0, max(row_count // 50, 20), row_count), rng.integers(0, 5, row_count)
        y = y + rng.standard_normal(groups.max() + 1)[groups] + labels / 4
        score = (y - y.mean()) / y.std()
        latent = score + rng.logistic(size=row_count)
        features = (x + rng.uniform(7, 9, len(FEATURES))) * 10 ** rng.uniform(-1, 3, len(FEATURES))
        return pl.DataFrame(features, schema=FEATURES).with_columns(
            label=pl.Series(list("abcde")).gather(labels),
            y=y,
            sold=(latent > 0).astype(int),
            grade=pl.Series(["low", "mid", "high"]).gather(np.digitize(latent, [-1, 1])),
            count=rng.poisson(np.exp(1 + score / 2)),
            cost=np.exp(score / 2),
            instrument=x[:, 0] + rng.standard_normal(row_count),
            group=groups,
            treated=groups % 2,
            level=rng.integers(0, min(2000, row_count // 20), row_count),
            weight=rng.uniform(0.5, 2, row_count),
        )

    @cached_property
    def x(self) -> np.ndarray:
        return self.frame.select(FEATURES).to_numpy(order="c")

    @cached_property
    def row(self) -> pl.DataFrame:
        return self.frame.head(1)

    def select_table(self, *responses: str) -> pl.DataFrame:
        return self.frame.select(*FEATURES, "label", *responses)

    def write_file(self, suffix: str) -> Path:
        """Return the path of the features, `y` and `sold` as a "csv" or "parquet" file, writing it if necessary."""
        path = self.directory / f"data{self.row_count}.{suffix}"
        if not path.exists():
            table = self.select_table("y", "sold")
            table.write_csv(path, float_precision=5) if suffix == "csv" else table.write_parquet(path)
        return path

    def save_model(self, model: str) -> Path:
        path = self.directory / f"{model}{self.row_count}.json"
        if not path.exists():
            MODELS[model](self).save(path, allow_disclosure=True)
        return path


@dataclass(frozen=True)
class Case:
    """`call(setup(workload), workload)` is timed, without `setup`, which runs again before each repetition."""

    call: Callable[[Any, Workload], object]
    setup: Callable[[Workload], Any] = lambda workload: None
    reuses_setup: bool = False  # if so, `setup` runs only once
    is_process: bool = False  # if so, `call` returns the text of the process's /proc status


def define_model(function: str, formula: str, **options: Any) -> Callable[[Workload], Any]:
    return lambda workload: getattr(lw, function)(formula, workload.frame, **options)


MODELS = {
    "ols": define_model("ols", f"y ~ {TERMS}"),
    "ols, HC3": define_model("ols", f"y ~ {TERMS}", se="HC3"),
    "ols, weights": define_model("ols", f"y ~ {TERMS}", weights="weight"),
    "ols, cluster": define_model("ols", f"y ~ {TERMS}", cluster="group"),
    "ols, HAC": define_model("ols", f"y ~ {TERMS}", se="HAC"),
    "ols, AR(1)": define_model("ols", f"y ~ {TERMS}", corr="ar1"),
    "ols, 2,000 levels": define_model("ols", f"y ~ {TERMS} + C(level)"),
    "ols, counts": define_model("ols", f"count ~ {TERMS}"),
    "absorbed effects": define_model("ols", f"y ~ {TERMS} | group + level"),
    "instruments": define_model("ols", "y ~ x2 + x3 + label | x1 ~ instrument"),
    "smooths": define_model("ols", f"y ~ {SMOOTH_TERMS}"),
    "ridge": define_model("ridge", f"y ~ {TERMS}"),
    "lasso": define_model("lasso", f"y ~ {TERMS}"),
    "elastic_net": define_model("elastic_net", f"y ~ {TERMS}"),
    "path": define_model("path", f"y ~ {TERMS}"),
    "logistic": define_model("logistic", f"sold ~ {TERMS}"),
    "logistic, 3 classes": define_model("logistic", f"grade ~ {TERMS}"),
    "logistic, penalised": define_model("logistic", f"sold ~ {TERMS}", alpha=0.01),
    "Poisson": define_model("fit_glm", f"count ~ {TERMS}", family="poisson"),
    "negative binomial": define_model("fit_glm", f"count ~ {TERMS}", family="negative_binomial"),
    "gamma": define_model("fit_glm", f"cost ~ {TERMS}", family="gamma"),
    "mixed": define_model("mixed", f"y ~ {TERMS} + (1 | group)"),
    "mixed, binomial": define_model("mixed", "sold ~ x1 + x2 + (1 | group)", family="binomial"),
    "gee": define_model("gee", f"y ~ {TERMS}", groups="group"),
    "fit_quantile": define_model("fit_quantile", f"y ~ {TERMS}"),
    "fit_robust": define_model("fit_robust", f"y ~ {TERMS}"),
    "errors_in_variables": define_model("errors_in_variables", f"y ~ {TERMS}", reliability={"x1": 0.9}),
    "york": define_model("york", "y ~ instrument", x_sd=0.5, y_sd="weight"),
    "pcr": define_model("pcr", f"y ~ {TERMS}"),
    "pls": define_model("pls", f"y ~ {TERMS}"),
    "lda": define_model("lda", f"grade ~ {TERMS}"),
    "select": define_model("select", f"y ~ {TERMS}"),
    "curve": define_model("curve", f"y ~ {TERMS}"),
    "exponential": define_model("exponential", "cost ~ x1"),
    "allometric": define_model("allometric", "cost ~ x1"),
    "growth": define_model("growth", "cost ~ x1"),
    "compare, linear models": define_model("compare", f"y ~ {TERMS}", models=LINEAR_MODELS),
    "analyze": lambda workload: lw.analyze(workload.select_table("y"), "y"),
}

OPERATIONS = {
    "print": lambda fit, workload: str(fit),
    "predict": lambda fit, workload: fit.predict(workload.frame),
    "intervals": lambda fit, workload: fit.intervals(workload.frame, "confidence" if fit.classes else "prediction"),
    "rows": lambda fit, workload: fit.rows(),
    "anova": lambda fit, workload: fit.anova(),
    "check": lambda fit, workload: str(lw.check(fit)),
    "explain": lambda fit, workload: str(lw.explain(fit)),
    "report": lambda fit, workload: lw.report(fit, workload.directory / "report.html"),
    "contributions": lambda fit, workload: lw.contributions(fit, workload.frame),
    "estimate_means": lambda fit, workload: lw.estimate_means(fit, "label"),
    "estimate_contrasts": lambda fit, workload: lw.estimate_contrasts(fit, "label"),
    "estimate_slopes": lambda fit, workload: lw.estimate_slopes(fit),
    "test_hypothesis": lambda fit, workload: lw.test_hypothesis(fit, "x1 = 2 * x2"),
    "table": lambda fit, workload: lw.table(fit, fit).text(),
    "save": lambda fit, workload: fit.save(workload.directory / "model.json", allow_disclosure=True),
    "export_sql": lambda fit, workload: lw.export_sql(fit, allow_disclosure=True),
    "evaluate_model": lambda fit, workload: lw.evaluate_model(fit, workload.frame),
}
# Each operation runs on "ols", and on these models too.
FURTHER_OPERATIONS = {
    "ols, counts": ["check"],
    "ols, 2,000 levels": ["check"],
    "logistic": ["anova", "check", "estimate_slopes", "save"],
    "mixed": ["intervals", "check"],
}


def build_model_cases() -> dict[str, Case]:
    def fit_model(model, _, workload):
        return getattr(model(workload), "se", None)

    return {name: Case(partial(fit_model, model)) for name, model in MODELS.items()}


def build_operation_cases() -> dict[str, Case]:
    cases = {name: Case(call, MODELS["ols"]) for name, call in OPERATIONS.items()}
    cases["test"] = Case(
        lambda fits, workload: lw.test(*fits),
        lambda workload: (lw.ols("y ~ x1", workload.frame), MODELS["ols"](workload)),
    )
    cases["load"] = Case(lambda path, workload: lw.load(path), lambda workload: workload.save_model("ols"))
    cases["metrics.r2"] = Case(lambda _, workload: lw.metrics.r2(workload.frame["y"], workload.frame["cost"]))
    for model, names in FURTHER_OPERATIONS.items():
        cases |= {f"{name} of {model}": Case(OPERATIONS[name], MODELS[model]) for name in names}
    return cases


def build_one_row_cases() -> dict[str, Case]:
    def define_case(fit_model, get_row, method="predict"):
        def setup(workload):
            predict, row = getattr(fit_model(workload), method), get_row(workload)
            predict(row)  # computes any persisted property
            return partial(predict, row)

        return Case(lambda predict, workload: predict(), setup, reuses_setup=True)

    def get_dict(workload):
        return workload.row.row(0, named=True)

    def analyze_sample(workload):  # the time of a prediction does not depend on the number of training rows
        return lw.analyze(workload.select_table("cost").head(500), "cost").fit

    return {
        "from an array": define_case(
            lambda workload: lw.ols(workload.x, workload.frame["y"]), lambda workload: workload.x[:1]
        ),
        "from a dict": define_case(MODELS["ols"], get_dict),
        "from polars": define_case(MODELS["ols"], lambda workload: workload.row),
        "from pandas": define_case(MODELS["ols"], lambda workload: workload.row.to_pandas()),
        "after load": define_case(lambda workload: lw.load(workload.save_model("ols")), get_dict),
        "with intervals": define_case(MODELS["ols"], get_dict, "intervals"),
        "of mixed": define_case(MODELS["mixed"], get_dict),
        "of analyze's model": define_case(analyze_sample, get_dict),
    }


def build_plot_cases() -> dict[str, Case]:
    def draw(name, arguments, fit, workload):
        arguments = (workload.row,) if name == "waterfall" else arguments
        options = {"across": "treated"} if name == "event_study" else {}
        getattr(lw.plot, name)(fit, *arguments, **options).savefig(io.BytesIO(), format="png")

    models = dict.fromkeys(["calibration", "roc"], MODELS["logistic"]) | dict.fromkeys(["cv", "path"], MODELS["lasso"])
    models |= {"group_effects": MODELS["mixed"], "event_study": define_model("ols", "y ~ x1 + label * treated")}
    arguments = dict.fromkeys(["curve", "line"], ("x1",)) | dict.fromkeys(
        ["means", "contrasts", "event_study"], ("label",)
    )
    return {
        name: Case(partial(draw, name, arguments.get(name, ())), models.get(name, MODELS["ols"]))
        for name in sorted(lw.plot.__all__)
    }


def build_interface_cases() -> dict[str, Case]:
    def make_sparse(workload):
        is_kept = np.random.default_rng(2).random(workload.x.shape, np.float32) < 0.1
        return scipy.sparse.csr_array(workload.x * is_kept)

    def fit_array(function, response, x, workload):
        return getattr(lw, function)(x, workload.frame[response].to_numpy()).se

    def fit_table(function, response, table, workload):
        return getattr(lw, function)(f"{response} ~ {TERMS}", table).se

    def fit_adapter(name, x, workload):
        response = workload.frame["sold" if name == "LogisticRegression" else "y"].to_numpy()
        return getattr(leastwise.sklearn, name)().fit(x, response).predict(x)

    arrays = {
        "C array": lambda workload: workload.x,
        "Fortran array": lambda workload: np.asfortranarray(workload.x),
        "float32 array": lambda workload: workload.x.astype(np.float32),
        "sparse matrix": make_sparse,
    }
    tables = {
        "pandas": lambda workload: workload.select_table("y", "sold").to_pandas(),
        "Parquet": lambda workload: workload.write_file("parquet"),
        "CSV": lambda workload: workload.write_file("csv"),
    }
    cases = {f"ols, {name}": Case(partial(fit_array, "ols", "y"), setup) for name, setup in arrays.items()}
    cases |= {f"ols, {name}": Case(partial(fit_table, "ols", "y"), setup) for name, setup in tables.items()}
    cases["lasso, scan of CSV"] = Case(
        lambda path, workload: fit_table("lasso", "y", lw.scan(path), workload), tables["CSV"]
    )
    cases["logistic, Parquet"] = Case(partial(fit_table, "logistic", "sold"), tables["Parquet"])
    cases |= {f"read, {name}": Case(lambda path, workload: lw.read(path), tables[name]) for name in ("Parquet", "CSV")}
    adapters = leastwise.sklearn.__all__
    return cases | {f"sklearn.{name}": Case(partial(fit_adapter, name), arrays["C array"]) for name in adapters}


def build_command_cases() -> dict[str, Case]:
    def define_case(code, *arguments):
        def build_command(workload):
            paths = {"CSV": partial(workload.write_file, "csv"), "PARQUET": partial(workload.write_file, "parquet")}
            paths["MODEL"] = partial(workload.save_model, "ols")
            operands = [str(paths[argument]()) if argument in paths else argument for argument in arguments]
            return [sys.executable, "-c", f"{PRINT_STATUS_AT_EXIT}\n{code}", *operands]

        def run_command(command, workload):
            streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
            return subprocess.run(command, cwd=workload.directory, check=True, text=True, **streams).stderr

        return Case(run_command, build_command, is_process=True)

    formula, row = f"y ~ {TERMS}", dict.fromkeys(FEATURES, 1.0) | {"label": "a"}
    commands = {
        "fit, CSV": ["CSV", formula],
        "check": ["PARQUET", formula],
        "analyze --report": ["PARQUET", "--target", "y", "--ignore", "sold", "--report", "analysis.html"],
        "compare": ["PARQUET", formula, "--models", "ols"],
        "predict": ["MODEL", "PARQUET"],
        "evaluate": ["MODEL", "PARQUET"],
        "export": ["MODEL"],
        "means": ["MODEL", "label"],
        "contrasts": ["MODEL", "label"],
        "slopes": ["MODEL"],
        "hypothesis": ["MODEL", "x1 = 2 * x2"],
    }
    run_main = "from leastwise.cli import main; main()"
    cases = {name: define_case(run_main, name.split()[0].strip(","), *rest) for name, rest in commands.items()}
    load_and_predict = f"import leastwise; leastwise.load(sys.argv[1]).predict({row})"
    return cases | {"Python: load and predict a row": define_case(load_and_predict, "MODEL")}


def build_cross_product_cases() -> dict[str, Case]:
    not_fits = ("path", "growth", "compare, linear models", "analyze")
    models = {name: model for name, model in MODELS.items() if name not in not_fits}
    return {f"{name} of {key}": Case(call, model) for key, model in models.items() for name, call in OPERATIONS.items()}


SECTIONS = {
    "Model": build_model_cases,
    "Operation": build_operation_cases,
    "One-row predict": build_one_row_cases,
    "Plot": build_plot_cases,
    "Interface": build_interface_cases,
    "Command": build_command_cases,
}
OPTIONAL_SECTIONS = {"Cross product": build_cross_product_cases}
