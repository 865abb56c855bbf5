"""Streams and clusters must give the same results as in-memory data."""

import gzip
import json

import dask
import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster, get_worker
from helpers import capture_cli_output
from polars.testing import assert_frame_equal

import leastwise as lw
from leastwise.data import batch_cache, lazy_stream, stream
from leastwise.io import scanning
from leastwise.io.files.fileset import FileSet

ROW_COUNT = 3000
NO_DASHBOARD = {"dashboard_address": None, "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}


def simulate_data():
    """Return data with a large mean, missing values, a level only in the last rows, and groups across partitions."""
    rng, t = np.random.default_rng(0), np.arange(ROW_COUNT)
    x, z, site = rng.standard_normal(ROW_COUNT), rng.standard_normal(ROW_COUNT), rng.integers(0, 40, ROW_COUNT)
    y = x + rng.standard_normal(40)[site] + rng.standard_normal(ROW_COUNT)
    g = np.where(t > ROW_COUNT - 60, "a", rng.choice(["m", "z"], ROW_COUNT))
    columns = {"t": t, "x": 1e6 + x, "z": np.where(t % 97 == 5, np.nan, z), "g": g, "site": site, "y": y}
    return pl.DataFrame({**columns, "b": y > 0.5, "w": rng.uniform(0.5, 2, ROW_COUNT), "run": t // 7}, nan_to_null=True)


DATA = simulate_data()
PARTITIONS = [DATA[:0], DATA[:900], DATA[:0], DATA[900:901], DATA[901:2900], DATA[2900:]]
MODELS = [
    ("ols", "y ~ scale(x) + bs(z, df=5) + g", {"weights": "w"}),
    ("ols", "y ~ x * g + z", {"se": "HC3"}),
    ("ols", "y ~ x + z + g", {"cluster": ["site", "run"]}),
    ("ols", "y ~ x + z + C(site)", {"se": "HAC", "order": "t"}),
    ("ridge", "y ~ x + z + g", {}),
    ("lasso", "y ~ x + z + g", {}),
    ("elastic_net", "y ~ x + z + g", {"groups": "site"}),
    ("lasso", "y ~ x + z + g", {"order": "t"}),
    ("logistic", "b ~ x + z + g", {"cluster": "site"}),
    ("logistic", "b ~ x + z + g", {"alpha": 0.01}),
    ("fit_glm", "site ~ x + g + offset(log(w))", {"family": "negative_binomial"}),
    ("fit_glm", "I(w / 2) ~ x + z + g", {"family": "binomial", "link": "probit"}),
    ("mixed", "y ~ x + g + (z | site)", {}),
    ("mixed", "y ~ x + g + (1 | site) + (1 | run)", {}),
    ("gee", "y ~ x + z + g", {"groups": "site"}),
    ("gee", "b ~ x + g", {"groups": "run", "corr": "ar1", "order": "t", "family": "binomial"}),
]


@pytest.fixture(autouse=True)
def use_small_batches(monkeypatch):
    monkeypatch.setattr(scanning, "STREAM_ABOVE_BYTES", 0)
    monkeypatch.setattr(scanning, "_HEAD_BYTES", 1 << 13)
    monkeypatch.setattr(scanning, "BATCH_BYTES", 1 << 15)
    monkeypatch.setattr(lazy_stream, "_BATCH_CELLS", 5000)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("parts")
    for k, partition in enumerate(PARTITIONS):
        partition.write_parquet(directory / f"{k}.parquet")
        partition.write_csv(directory / f"{k}.csv")
    text = "Export\n\n" + DATA.write_csv(separator=";", decimal_comma=True, null_value="NA") + "\nSource: us\n"
    (directory / "messy.txt").write_text(text)
    (directory / "messy.gz").write_bytes(gzip.compress(text.encode("utf-16"), 1))
    return directory


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(n_workers=2, processes=False, protocol="tcp://", host="127.0.0.1", **NO_DASHBOARD)
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


def build_dask_frame(partitions=PARTITIONS):
    return dd.from_map(lambda k: partitions[k].to_pandas(), range(len(partitions)), meta=partitions[0][:0].to_pandas())


def assert_same_fit(fit, expected, rel=1e-7):
    assert list(fit.coef) == list(expected.coef)
    assert fit.stats["n"] == expected.stats["n"]
    for actual_values, expected_values in ((fit.coef, expected.coef), (fit.se, expected.se)):
        np.testing.assert_allclose(list(actual_values.values()), list(expected_values.values()), rtol=rel, atol=1e-10)


@pytest.mark.parametrize(("model", "formula", "options"), MODELS)
def test_every_model_matches_the_in_memory_fit(directory, client, model, formula, options):
    fit = getattr(lw, model)
    expected = fit(formula, DATA, **options)
    for data in (directory / "*.csv", directory / "*.parquet", DATA.lazy(), build_dask_frame()):
        with dask.config.set(scheduler=client):
            assert_same_fit(fit(formula, data, **options), expected, 1e-5 if model == "mixed" else 1e-7)


@pytest.mark.parametrize("name", ["messy.txt", "messy.gz", "*.csv", "*.parquet"])
@pytest.mark.parametrize("on_workers", [False, True])
def test_scanned_files_preserve_rows_and_notices(directory, client, name, on_workers):
    source = lw.scan(directory / name, scheduler=client if on_workers else None)
    fit, expected = (lw.ols("y ~ x + z + g", data) for data in (source, DATA))
    assert_same_fit(fit, expected)
    assert_frame_equal(fit.rows(), expected.rows())
    np.testing.assert_allclose(fit.predict(source), expected.predict(DATA), atol=1e-8)
    skipped_lines = {notice.code: notice.parameters["lines"] for notice in fit.notices if "lines" in notice.parameters}
    expected_lines = {"preamble_skipped": ("Export",), "footer_skipped": ("Source: us",)}
    assert skipped_lines == (expected_lines if name.startswith("messy") else {})
    assert all(path.startswith(str(directory)) for path in fit.input_paths)


def test_the_command_line_uses_a_scheduler(directory, client):
    arguments = ["fit", str(directory / "messy.txt"), "y ~ x", "--json", "--scheduler", client.scheduler.address]
    transition_count = client.cluster.scheduler.transition_counter
    result = json.loads(capture_cli_output(*arguments, "--decimal", ","))
    assert result["terms"][1]["estimate"] == pytest.approx(np.polyfit(DATA["x"] - 1e6, DATA["y"], 1)[0])
    assert client.cluster.scheduler.transition_counter > transition_count
    assert "mae" not in result["stats"]


def test_fit_is_unchanged_by_a_worker_failure(tmp_path):
    partitions, load_log = list(DATA.iter_slices(500)), tmp_path / "loads"

    def load_partition(k):
        import os

        with load_log.open("a") as file:
            file.write(f"{k}\n")
        if k == 4 and load_log.read_text().count("4") == 3:  # its third read is in the middle of the fit
            (tmp_path / "failed_worker").write_text(get_worker().address)
            os._exit(1)
        return partitions[k].to_pandas()

    frame = dd.from_map(load_partition, range(len(partitions)), meta=DATA[:0].to_pandas())
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", silence_logs=50, **NO_DASHBOARD)
    with cluster, Client(cluster) as client:
        fit = lw.ols("y ~ x + z + g", frame, se="HC1")
        assert (tmp_path / "failed_worker").read_text() not in client.scheduler_info()["workers"]
    assert_same_fit(fit, lw.ols("y ~ x + z + g", DATA, se="HC1"))


@pytest.mark.parametrize(
    ("formula", "options", "pass_count"),
    [("y ~ x + z", {"se": "classical"}, 1), ("y ~ x + g", {"se": "HC3"}, 3)],
)
def test_a_summary_takes_few_passes_and_text_is_parsed_once(directory, monkeypatch, formula, options, pass_count):
    source, parse_calls, read_batches = lw.scan(directory / "*.csv"), [], FileSet.read_batches
    source.head(1000)
    monkeypatch.setattr(
        FileSet,
        "read_batches",
        lambda *arguments: (parse_calls.append(arguments) or batch for batch in read_batches(*arguments)),
    )
    assert "MAE" not in str(lw.ols(formula, source, **options))
    assert source._pass_count == pass_count
    assert len({id(arguments) for arguments in parse_calls}) == 1


@pytest.mark.parametrize("pattern", ["*.csv", "*.parquet"])
@pytest.mark.parametrize("max_bytes", [0, 100_000, 10**8])
def test_a_fit_does_not_depend_on_the_memory_budget(directory, monkeypatch, pattern, max_bytes):
    monkeypatch.setattr(stream, "MAX_KEPT_BYTES", max_bytes)
    source = lw.scan(directory / pattern)
    assert_same_fit(lw.logistic("b ~ x + z + g", source), lw.logistic("b ~ x + z + g", DATA))
    assert (source._loaded is not None) == (max_bytes == 10**8)


def test_a_file_modified_after_it_is_cached_is_rejected(tmp_path):
    DATA.write_csv(path := tmp_path / "t.csv")
    fit = lw.ols("y ~ x", path)
    DATA[1:].write_csv(path)
    with pytest.raises(lw.LeastwiseError, match="has changed"):
        fit.rows()


@pytest.mark.parametrize("columns", [["y", "x", "g"], ["y", "z"]])
def test_prefetching_does_not_change_a_fit(directory, columns):
    source = lw.scan(directory / "messy.txt")
    source.prefetch_columns(columns)
    assert_same_fit(lw.ols("y ~ x + g", source), lw.ols("y ~ x + g", DATA))


def test_fit_is_unchanged_without_disk_space_for_the_cache(directory, monkeypatch):
    monkeypatch.setattr(stream, "MAX_KEPT_BYTES", 0)
    monkeypatch.setattr(batch_cache, "_MAX_FREE_SPACE_FRACTION", 0)
    assert_same_fit(lw.ols("y ~ x + g", directory / "*.csv"), lw.ols("y ~ x + g", DATA))


@pytest.mark.parametrize("wrap", [pl.DataFrame.lazy, lambda frame: build_dask_frame(list(frame.iter_slices(625)))])
def test_order_is_verified_across_batches(wrap):
    swapped = pl.concat([DATA[625:1250], DATA[:625], DATA[1250:]])
    with pytest.raises(lw.LeastwiseError, match=r"Row 625 .*order by t\b"):
        lw.ols("y ~ x", wrap(swapped), se="HAC", order="t")
    with pytest.raises(lw.LeastwiseError, match="order"):
        lw.gee("y ~ x", wrap(swapped), groups="site", corr="ar1", order="t")


def write_csv_with_last_row(tmp_path, last_row, initial_value="1"):
    rows = "".join(f"{k % 7},{initial_value if k % 2 or not initial_value else k % 5},{k % 3}\n" for k in range(20_000))
    (tmp_path / "t.csv").write_text(f"y,x,unused\n{rows}{last_row}\n1,{initial_value},0\n")
    return tmp_path / "t.csv"


@pytest.mark.parametrize(
    "last_row", ["2,1.5,0", "2,NA,0", "2, 7 ,x", "\n2,3,0" * 30, '2,"1,234.5",0', "y,x,unused", '2,3,"a\nb"']
)
def test_values_after_the_first_batch_are_parsed_as_in_memory(tmp_path, last_row):
    path = write_csv_with_last_row(tmp_path, last_row)
    assert_same_fit(lw.ols("y ~ x", path), lw.ols("y ~ x", lw.read(path)))


@pytest.mark.parametrize("last_row", ["2,oops,0", '2,"1,234",0', "2,3,4,5", "2,3", '2,3,"a'])
def test_errors_after_the_first_batch_name_their_line(tmp_path, last_row):
    with pytest.raises(lw.LeastwiseError, match="ine 20,002"):
        lw.ols("y ~ x", write_csv_with_last_row(tmp_path, last_row))


def test_type_inference_continues_past_empty_or_ambiguous_batches(tmp_path):
    path = write_csv_with_last_row(tmp_path, "2,a,0\n3,b,0\n5,a,0\n4,b,0\n9,b,0", initial_value="")
    assert dict(lw.ols("y ~ x", path).coef) == pytest.approx({"Intercept": 3.5, "x[b]": 16 / 3 - 3.5})
    days = "".join(f"{k % 7},0{k % 9 + 1}/02/2024\n" for k in range(9000))
    path.write_text(f"y,day\n{days}3,13/02/2024\n")
    assert_same_fit(lw.ols("y ~ day", path), lw.ols("y ~ day", lw.read(path, dates="dmy")))


def test_partition_with_another_type_is_rejected_unless_it_is_null(tmp_path):
    DATA.write_parquet(tmp_path / "1.parquet")
    DATA.with_columns(x=pl.lit(None, pl.String)).write_parquet(tmp_path / "2.parquet")
    assert_same_fit(lw.ols("y ~ x", tmp_path / "*"), lw.ols("y ~ x", DATA))
    DATA.with_columns(x=pl.lit("a")).write_parquet(tmp_path / "2.parquet")
    with pytest.raises(lw.LeastwiseError, match=r"'x'.*number.*text.*row 3000"):
        lw.ols("y ~ x", tmp_path / "*")


@pytest.mark.parametrize("threshold_bytes", [0, 1 << 30], ids=["streamed", "in_memory"])
def test_null_first_partition_does_not_determine_the_types(tmp_path, monkeypatch, threshold_bytes):
    monkeypatch.setattr(scanning, "STREAM_ABOVE_BYTES", threshold_bytes)
    DATA.with_columns(x=pl.lit(None, pl.String), g=pl.lit(None, pl.Float64)).write_parquet(tmp_path / "1.parquet")
    DATA.write_parquet(tmp_path / "2.parquet")
    assert_same_fit(lw.ols("y ~ x + g", tmp_path / "*"), lw.ols("y ~ x + g", DATA))


def test_highly_compressed_file_is_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(scanning, "STREAM_ABOVE_BYTES", 1 << 19)
    frame = pl.DataFrame({"x": [1, 2] * 100_000, "y": [3, 5] * 100_000})
    frame.write_parquet(tmp_path / "t.parquet")
    (tmp_path / "t.gz").write_bytes(gzip.compress(frame.write_csv().encode()))
    assert all(isinstance(lw.scan(tmp_path / name), stream.Stream) for name in ("t.parquet", "t.gz"))


def test_array_options_align_with_a_stream():
    arrays = {"weights": DATA["w"].to_numpy(), "cluster": DATA["g"].to_list()}
    assert_same_fit(lw.ols("y ~ x", DATA.lazy(), **arrays), lw.ols("y ~ x", DATA, **arrays))
    with pytest.raises(lw.LeastwiseError, match="3,001 values"):
        lw.ols("y ~ x", DATA.lazy(), weights=np.ones(ROW_COUNT + 1))


def test_modified_file_is_detected(tmp_path):
    DATA.write_csv(tmp_path / "t.csv")
    fits = [lw.ols("y ~ x + g", data) for data in (tmp_path / "t.csv", pl.scan_csv(tmp_path / "t.csv"))]
    DATA.with_columns(y=-pl.col("y")).write_csv(tmp_path / "t.csv")
    for fit in fits:
        with pytest.raises(lw.LeastwiseError, match="changed"):
            fit.rows()


@pytest.mark.parametrize("data", [DATA[:0].lazy(), build_dask_frame([DATA[:0]] * 2)], ids=["lazy", "dask"])
def test_empty_stream_raises(data):
    with pytest.raises(lw.LeastwiseError, match="no rows"):
        lw.ols("y ~ x", data)


def test_an_identifier_is_refused_before_the_stream_ends():
    read_calls = []
    source = lazy_stream.LazyStream(pl.LazyFrame({"k": np.arange(200_000)}).with_columns(name=pl.format("id{}", "k")))
    batches = source.iter_batches
    source.iter_batches = lambda columns: (read_calls.append(None) or batch for batch in batches(columns))
    with pytest.raises(lw.LeastwiseError, match="more than 10,000"):
        lw.ols("k ~ name", source)
    assert len(read_calls) < 25
