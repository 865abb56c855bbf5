"""Whatever a model file holds, opening and using it raises nothing but `LeastwiseError`."""

import hashlib
import json
import pickle
import tracemalloc
from contextlib import suppress
from functools import cache, reduce
from operator import getitem
from pathlib import Path

import pytest
from catalogue import MODELS, build_new_rows, get_fit
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from leastwise.serialization import files

VERSION1_MODELS = {path.stem: path for path in sorted(Path(__file__).parent.glob("version1/models/*.json"))}
VALUES = st.one_of(
    st.sampled_from([0, -1, 2, 0.5, 10**12, 10**400, 1e308, 1e-320, {"float": "nan"}, {"float": "inf"}]),
    st.sampled_from([None, True, [], {}, "", "x", "colour", "text", "int", "poly(x, 3)", "\ud800", "MixedFit"]),
    st.sampled_from(["binomial", "lda", "HAC", "CR1", "forward", {"type": "empty"}, {"type": "explicit_splits"}]),
    st.sampled_from([[], [0], [10**12, 0], [-1]]).map(lambda shape: {"array": "float", "shape": shape, "values": []}),
)


@pytest.fixture(scope="module")
def get_saved_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.json"

    @cache
    def get_text(name):
        get_fit(name).save(path)
        return path.read_text()

    return get_text


def write_with_checksum(document, path):
    """Write a document with a checksum made as the manual describes."""
    compact = json.dumps(document["model"], separators=(",", ":"))
    path.write_text(json.dumps(document | {"checksum": hashlib.sha256(compact.encode()).hexdigest()}))
    return path


def iter_paths(value, path=()):
    """The path to every part of a JSON value; of a list, to its first and last items."""
    keys = value if isinstance(value, dict) else {0, len(value) - 1} if isinstance(value, list) and value else ()
    for key in keys:
        yield (*path, key)
        yield from iter_paths(value[key], (*path, key))


def run_operations(fit, new):
    for operation in (
        lambda: (str(fit), fit.terms(), dict(fit.stats)),
        lambda: fit.anova(),
        lambda: fit.predict(new),
        lambda: fit.intervals(new, "prediction"),
        lambda: fit.intervals(new, "confidence"),
        lambda: str(lw.explain(fit)),
        lambda: lw.contributions(fit, new),
    ):
        with suppress(lw.LeastwiseError):
            operation()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # extreme values overflow
@pytest.mark.parametrize("name", MODELS)
@given(data=st.data())
def test_an_edited_file_with_a_valid_checksum_raises_only_leastwise_errors(get_saved_text, tmp_path, name, data):
    edit_and_load(json.loads(get_saved_text(name)), build_new_rows(get_fit(name)), tmp_path, data)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=300)
@given(name=st.sampled_from(list(VERSION1_MODELS)), data=st.data())
def test_an_edited_version_1_file_raises_only_leastwise_errors(tmp_path, name, data):
    edit_and_load(json.loads(VERSION1_MODELS[name].read_bytes()), build_new_rows(get_fit(name)), tmp_path, data)


def edit_and_load(document, new, tmp_path, data):
    for _ in range(data.draw(st.integers(1, 2))):
        paths = list(iter_paths(document["model"]))
        *path, key = data.draw(st.sampled_from(paths))
        parent, edit = reduce(getitem, path, document["model"]), data.draw(st.integers(0, 4))
        if edit == 4:
            del parent[key]
        else:
            other = reduce(getitem, data.draw(st.sampled_from(paths)), document["model"])
            parent[key] = json.loads(json.dumps(other if edit == 3 else data.draw(VALUES)))
    with suppress(lw.LeastwiseError):
        run_operations(lw.load(write_with_checksum(document, tmp_path / "model.json")), new)


@settings(max_examples=300)
@given(data=st.data())
def test_random_corruption_is_rejected_or_harmless(get_saved_text, tmp_path, data):
    content, fit = get_saved_text("ols_robust").encode(), get_fit("ols_robust")
    start = data.draw(st.integers(0, len(content)))
    stop = data.draw(st.sampled_from([start, start + 1, start + 50, len(content)]))
    (path := tmp_path / "model.json").write_bytes(content[:start] + data.draw(st.binary(max_size=3)) + content[stop:])
    with suppress(lw.LeastwiseError):
        assert lw.load(path).intervals(build_new_rows(fit)).equals(fit.intervals(build_new_rows(fit)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: "", "damaged.*complete JSON"),
        (lambda text: text[:-40], "damaged.*complete JSON"),
        (lambda text: "[" * 100_000, "damaged.*complete JSON"),
        (lambda text: "[1]", "leastwise model.*--save"),
        (lambda text: text.replace(f'"version":{files.VERSION}', '"version":99'), "version 99.*newer"),
        (lambda text: text.replace(f'"version":{files.VERSION}', '"version":"1"'), "damaged"),
        (lambda text: text.replace('"n":120', '"n":121'), "checksum"),
        (lambda text: text.replace('"n":120', '"n":NaN'), "damaged"),
    ],
)
def test_error_names_the_kind_of_corruption(get_saved_text, tmp_path, change, message):
    (tmp_path / "model.json").write_text(change(get_saved_text("ols")))
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.load(tmp_path / "model.json")


def test_other_files_are_refused(get_saved_text, tmp_path, monkeypatch):
    (tmp_path / "fit.pickle").write_bytes(pickle.dumps(get_fit("ols")))
    (tmp_path / "large.json").write_text(get_saved_text("ols_functions"))
    monkeypatch.setattr(files, "MAX_BYTES", 20_000)
    refusals = {"fit.pickle": "not a leastwise", "absent": "Cannot read", ".": "Cannot read", "large.json": "may have"}
    for name, message in refusals.items():
        with pytest.raises(lw.LeastwiseError, match=message):
            lw.load(tmp_path / name)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"type":"LeastSquaresFit"', '"type":"os.system"'),
        ('"type":"LeastSquaresFit"', '"type":"MixedFit"'),
        ('"type":"covariance"', '"type":"coefficient_path"'),
        ('"type":"empty"', '"type":"gee"'),
        ('"name":"gaussian"', '"name":"os.system"'),
        ('"link":"identity"', '"link":"logit"'),
        ('"notes":[]', '"notes":[{"type":"notice","code":"{0.__class__}","parameters":{}}]'),
        ('"expression":"x"', "\"expression\":\"__import__('os').mkdir('ran')\""),
        ('"expression":"x"', '"expression":"eval(x)"'),
        ('"array":"float"', '"array":"object"'),
        ('"recipe":{', '"dataset":"a key that the format lacks","recipe":{'),
    ],
)
def test_a_file_chooses_no_class_and_runs_no_code(get_saved_text, tmp_path, monkeypatch, old, new):
    monkeypatch.chdir(tmp_path)
    assert old in get_saved_text("ols")
    with pytest.raises(lw.LeastwiseError, match="damaged"):
        lw.load(write_with_checksum(json.loads(get_saved_text("ols").replace(old, new)), tmp_path / "model.json"))
    assert [path.name for path in tmp_path.iterdir()] == ["model.json"]


def test_declared_size_is_validated_before_allocation(get_saved_text, tmp_path):
    document = json.loads(get_saved_text("ols"))
    term = next(entry for entry in document["model"]["recipe"]["design"]["terms"] if isinstance(entry, dict))
    term.update(variables=term["variables"] * 40, full_coding=[True] * 40)  # 3^40 columns
    path = write_with_checksum(document, tmp_path / "model.json")
    tracemalloc.start()
    try:
        with pytest.raises(lw.LeastwiseError, match="inconsistent"):
            lw.load(path)
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()
