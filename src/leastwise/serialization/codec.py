"""The conversion between frozen records and JSON. msgspec checks the JSON against each record's annotations.

Decoding builds only the records that a `Schema` names, so a file can neither choose a class nor run code.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

import msgspec
import numpy as np

_DTYPES = {"float": "<f8", "int": "<i8", "bool": "|b1"}
_DTYPE_NAMES: dict[str, Any] = {"f": "float", "i": "int", "u": "int", "b": "bool"}
_MAX_INTEGER = 1 << 128  # above any seed, and small enough to convert to float
_MAX_LISTED_VALUES = 4096  # larger arrays are stored as base64, which is half the size and far faster


class NonFinite(msgspec.Struct, forbid_unknown_fields=True):
    """A float that JSON has no literal for."""

    value: Literal["nan", "inf", "-inf"] = msgspec.field(name="float")


type Number = int | float | NonFinite  # a count stays an int

_LIST_TYPES = {"float": list[Number], "int": list[int], "bool": list[bool]}


class Array(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """An ndarray in row-major order, with either `values` or `base64`."""

    array: Literal["float", "int", "bool"]
    shape: tuple[int, ...]
    values: Any = None
    base64: bytes | None = None

    @staticmethod
    def encode(array: np.ndarray) -> Array:
        name = _DTYPE_NAMES[array.dtype.kind]
        if array.size > _MAX_LISTED_VALUES:
            return Array(name, array.shape, base64=array.astype(_DTYPES[name]).tobytes())
        return Array(name, array.shape, values=encode_value(array.ravel().tolist()))

    def decode(self) -> np.ndarray:
        if self.base64 is not None:
            return np.frombuffer(self.base64, _DTYPES[self.array]).reshape(self.shape).copy()
        values = decode_value(msgspec.convert(self.values, _LIST_TYPES[self.array]))
        return np.array(values, _DTYPES[self.array]).reshape(self.shape)


@dataclass(frozen=True)
class Conversion:
    """The stored form of an attribute that a file does not hold as it is, such as a parsed expression."""

    stored_type: Any
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


class _RecordStruct(msgspec.Struct, forbid_unknown_fields=True):
    schema: ClassVar[Schema]


type Validator = Callable[[Any], Iterable[bool]]


@dataclass(eq=False)
class Schema:
    """The JSON form of one dataclass. A file may omit a key whose attribute has a default."""

    tag: str | None  # the value of the key "type"
    record_type: Any
    keys: Sequence[str]
    renamed: Mapping[str, str] = frozendict()  # the attribute of each key that has another name
    types: Mapping[str, Any] = frozendict()  # by key: a type or a `Conversion`, in place of the attribute's annotation
    omitted: tuple[str, ...] = ()  # the attributes that a file does not store
    extract: Callable[[Any], Mapping[str, Any]] | None = None  # returns the values that are not the record's attributes
    build: Callable[..., Any] | None = None  # in place of the record's constructor
    # Yields the conditions that the record must meet; the records within it have passed already. They reject a file
    # that was edited and given a new checksum, before any size that it claims is allocated.
    validate: Validator | None = None

    @cached_property
    def struct_type(self) -> type[msgspec.Struct]:
        annotations = get_type_hints(self.record_type)
        required = {f.name for f in fields(self.record_type) if f.default is MISSING and f.default_factory is MISSING}
        members: list[Any] = []
        for key in self.keys:
            attribute = self.renamed.get(key, key)
            stored_type = _to_stored_type(self.types[key] if key in self.types else annotations[attribute])
            is_optional = attribute in annotations and attribute not in required
            members.append((key, stored_type, msgspec.UNSET) if is_optional else (key, stored_type))
        options: Any = {"bases": (_RecordStruct,), "namespace": {"schema": self}, "kw_only": True}
        return msgspec.defstruct(self.tag or "model", members, tag=self.tag, **options)

    def get_values(self, record: Any) -> dict[str, Any]:
        """Return the value of each key, before encoding."""
        stated = self.extract(record) if self.extract else {}
        return {key: stated[key] if key in stated else getattr(record, self.renamed.get(key, key)) for key in self.keys}

    def encode(self, record: Any) -> dict[str, Any]:
        values = self.get_values(record)
        values |= {key: form.encode(values[key]) for key, form in self.types.items() if isinstance(form, Conversion)}
        return {"type": self.tag, **encode_value(values)}

    def decode_json(self, json: Any) -> Any:
        return self.decode(msgspec.convert(json, self.struct_type))

    def decode(self, struct: Any) -> Any:
        attributes = {}
        for key in self.keys:
            if (stored := getattr(struct, key)) is not msgspec.UNSET:
                form, value = self.types.get(key), decode_value(stored)
                attributes[self.renamed.get(key, key)] = form.decode(value) if isinstance(form, Conversion) else value
        record = (self.build or self.record_type)(**attributes)
        try:
            is_valid = self.validate is None or all(self.validate(record))
        except ValueError, LookupError, TypeError, ArithmeticError:
            is_valid = False
        if not is_valid:
            raise ValueError(f"the fields of its {self.tag or 'model'} record are inconsistent")
        return record


SCHEMAS: dict[type, Schema] = {}


def define_schema(
    tag: str | None, record_type: type, keys: str = "", **options: Any
) -> Callable[[Validator], Validator]:
    """Register a `Schema` whose `keys` are separated by spaces. The result is a decorator that sets its validator."""
    schema = SCHEMAS[record_type] = Schema(tag, record_type, keys.split(), **options)

    def set_validator(validate: Validator) -> Validator:
        schema.validate = validate
        return validate

    return set_validator


def _to_stored_type(annotation: Any) -> Any:
    """Return the type that msgspec checks for an attribute with this annotation."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if isinstance(annotation, TypeAliasType):
        return _to_stored_type(annotation.__value__)
    if isinstance(annotation, Conversion):
        return _to_stored_type(annotation.stored_type)
    if origin in (Union, tuple, dict, Mapping):
        return (dict if origin is Mapping else origin)[tuple(map(_to_stored_type, arguments))]
    if annotation in SCHEMAS:
        return SCHEMAS[annotation].struct_type
    return {float: Number.__value__, np.ndarray: Array}.get(annotation, annotation)


def encode_value(value: Any) -> Any:
    match value:
        case np.generic():
            return encode_value(value.item())
        case float() if not math.isfinite(value):
            return {"float": repr(value)}
        case None | bool() | int() | float() | str() | msgspec.Struct():
            return value
        case np.ndarray():
            return Array.encode(value)
        case Sequence():
            return [encode_value(item) for item in value]
        case Mapping():
            return {key: encode_value(item) for key, item in value.items()}
    if type(value) not in SCHEMAS:
        raise TypeError(f"the model file format has no schema for {type(value).__name__}")
    return SCHEMAS[type(value)].encode(value)


def decode_value(value: Any) -> Any:
    match value:
        case str():
            value.encode()  # JSON can spell a lone surrogate, which no table can hold
        case int() if abs(value) >= _MAX_INTEGER:
            raise ValueError(f"an integer has more than {_MAX_INTEGER.bit_length() - 1} bits")
        case NonFinite():
            return float(value.value)
        case Array():
            return value.decode()
        case _RecordStruct():
            return value.schema.decode(value)
        case tuple() | list():
            return tuple(map(decode_value, value))
        case dict():
            return {decode_value(key): decode_value(item) for key, item in value.items()}
    return value


def count_base64_bytes(value: Any) -> int:
    """Return the bytes that the large arrays in `value` take in a file: a lower bound on its encoded size."""
    if isinstance(value, np.ndarray):
        return value.nbytes * 4 // 3 if value.size > _MAX_LISTED_VALUES else 0
    if schema := SCHEMAS.get(type(value)):
        value = tuple(schema.get_values(value).values())
    return sum(map(count_base64_bytes, value)) if isinstance(value, tuple) else 0
