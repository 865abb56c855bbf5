"""The schema agrees with the records that it stores. See "Changing the format" in docs/saved-models.md."""

import json
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import get_args

import pytest
from catalogue import get_fit
from saved.schema import format_schema

import leastwise as lw
from leastwise.families.gaussian import Gaussian
from leastwise.families.registry import FAMILIES
from leastwise.models.core.estimators import Estimator
from leastwise.models.core.fit import ModelPart
from leastwise.models.core.lazy import get_persisted_properties
from leastwise.serialization.codec import SCHEMAS
from leastwise.serialization.files import VERSION
from leastwise.serialization.schema.parts.registry import FIT_TYPES, import_part_schemas

DIRECTORY = Path(__file__).parent / f"version{VERSION}"
import_part_schemas()


@pytest.mark.parametrize("record_type", list(SCHEMAS), ids=lambda record_type: record_type.__name__)
def test_a_schema_names_every_attribute_of_its_record(record_type):
    schema = SCHEMAS[record_type]
    expected = {*(field.name for field in fields(record_type) if field.init), *get_persisted_properties(record_type)}
    named = {*(schema.renamed.get(key, key) for key in schema.keys), *schema.omitted}
    assert expected <= named <= {*expected, *(schema.renamed.get(key, key) for key in schema.types if schema.build)}


def test_every_estimator_has_a_schema():
    assert set(get_args(Estimator.__value__)) <= SCHEMAS.keys()


def test_the_keys_and_types_are_those_of_the_format_version():
    expected = (DIRECTORY / "schema.txt").read_text(encoding="utf-8")
    assert format_schema() == expected, "The JSON form changed. A released version needs a successor and a migration."


def test_every_type_of_fit_has_a_file():
    types = {json.loads(path.read_bytes())["model"]["type"] for path in DIRECTORY.glob("models/*.json")}
    assert types >= {name for _, _, _, names in FIT_TYPES for name in names[:2] if name}


def test_a_part_without_a_schema_is_not_saved_as_its_base_class(tmp_path):
    class UnknownPart(ModelPart):
        pass

    with pytest.raises(lw.LeastwiseError, match="UnknownPart"):
        replace(get_fit("ols"), part=UnknownPart()).save(tmp_path / "model.json")


def test_a_family_needs_only_its_registration(tmp_path, monkeypatch):
    @dataclass(frozen=True)
    class Normal(Gaussian):
        name = "normal"

    fit = replace(get_fit("ols"), spec=replace(get_fit("ols").spec, family=Normal()))
    with pytest.raises(lw.LeastwiseError, match="'normal'"):
        fit.save(tmp_path / "model.json")
    monkeypatch.setitem(FAMILIES, "normal", Normal())
    fit.save(tmp_path / "model.json")
    assert lw.load(tmp_path / "model.json").family == Normal()
