"""Every record that a model file can hold, with the JSON type of each key, as text. It has no Python names."""

from msgspec import inspect

from leastwise.models.core.fit import FittedModel
from leastwise.serialization.codec import SCHEMAS, Array, NonFinite
from leastwise.serialization.schema import fit  # noqa: F401  defines the schema of the whole model
from leastwise.serialization.schema.parts.registry import PART_SCHEMAS, import_part_schemas

TYPE_NAMES = {inspect.BoolType: "bool", inspect.IntType: "int", inspect.FloatType: "float", inspect.StrType: "str"}


def format_schema():
    import_part_schemas()
    records, lines = [inspect.type_info(SCHEMAS[FittedModel].struct_type)], []

    def format_type(node):
        match node:
            case inspect.StructType(cls=cls) if cls in (Array, NonFinite):
                return "array" if cls is Array else "float"
            case inspect.StructType():
                records.extend([node] * all(node.cls is not record.cls for record in records))
                return f"<{node.tag}>"
            case inspect.UnionType():
                return " | ".join(sorted(set(map(format_type, node.types))))
            case inspect.VarTupleType():
                return f"list[{format_type(node.item_type)}]"
            case inspect.TupleType():
                return f"[{', '.join(map(format_type, node.item_types))}]"
            case inspect.DictType(value_type=inspect.AnyType()):  # the part, whose tag selects its schema
                parts = (inspect.type_info(schema.struct_type) for schema in PART_SCHEMAS.values())
                return format_type(inspect.UnionType(tuple(parts)))
            case inspect.DictType():
                return f"map[{format_type(node.value_type)}]"
            case inspect.LiteralType():
                return " | ".join(sorted(map(repr, node.values)))
            case inspect.EnumType():
                return " | ".join(sorted(repr(member.value) for member in node.cls))
            case inspect.NoneType():
                return "null"
        return TYPE_NAMES[type(node)]

    for record in records:  # which grows as their fields are formatted
        lines += [f"{record.tag or 'model'}.{f.encode_name}: {format_type(f.type)}\n" for f in record.fields]
    return "".join(sorted(lines))
