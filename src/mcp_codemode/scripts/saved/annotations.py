"""Converts a function's type annotations to JSON Schema.

A type that JSON cannot express, or that is not understood, becomes the empty schema, which allows any value.
"""

import ast
from typing import Any

from mcp_codemode.scripts.prepare.grammar import is_cheap
from mcp_codemode.scripts.prepare.literals import json_constant

# This module also runs in the sandbox, where it cannot import `common.models`.
Json = dict[str, Any]

_SCALARS = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_TUPLES = {"tuple", "Tuple"}
_ARRAYS = {"list", "List", "Sequence", "Iterable", "set", "Set", "frozenset", *_TUPLES}
_DICTS = {"dict", "Dict", "Mapping"}
_QUALIFIERS = {"Required", "NotRequired", "ReadOnly", "Final"}
_MAX_DEPTH = 12
_MAX_QUOTED_CHARS = 500


class AnnotationConverter:
    """Converts the annotations of one module, and collects the `TypedDict` classes that they refer to."""

    def __init__(self, module: ast.Module) -> None:
        self._classes = {node.name: node for node in module.body if isinstance(node, ast.ClassDef)}
        self._definitions: Json = {}

    def schema(self, node: ast.expr | None, depth: int = 0) -> Json:
        if depth > _MAX_DEPTH:
            return {}
        match node:
            case ast.Constant(value=None):
                return {"type": "null"}
            case ast.Constant(value=str(quoted)):
                return self._quoted(quoted, depth)
            case ast.BinOp(left=left, op=ast.BitOr(), right=right):
                return _any_of([self.schema(left, depth + 1), self.schema(right, depth + 1)])
            case ast.Subscript(value=generic, slice=inside):
                arguments = inside.elts if isinstance(inside, ast.Tuple) else [inside]
                return self._generic(type_name(generic), arguments, depth)
            case ast.Name(id=name) | ast.Attribute(attr=name):
                return self._named(name, depth)
        return {}

    def with_definitions(self, schema: Json) -> Json:
        """Return the schema with the `$defs` that the annotations converted so far refer to."""
        if schema and self._definitions:
            return schema | {"$defs": self._definitions}
        return schema

    def _quoted(self, annotation: str, depth: int) -> Json:
        if len(annotation) > _MAX_QUOTED_CHARS or not is_cheap(annotation):
            return {}
        try:
            return self.schema(ast.parse(annotation, mode="eval").body, depth + 1)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return {}

    def _named(self, name: str, depth: int) -> Json:
        if name in self._classes:
            return self._typed_dict(self._classes[name], depth)
        if name in _SCALARS:
            return {"type": _SCALARS[name]}
        if name in _ARRAYS:
            return {"type": "array"}
        if name in _DICTS:
            return {"type": "object"}
        return {}

    def _generic(self, name: str | None, arguments: list[ast.expr], depth: int) -> Json:
        if name == "Literal":
            values = _json_values(arguments)
            return {"enum": values} if len(values) == len(arguments) else {}
        if name == "Annotated" and arguments:
            return self._annotated(arguments[0], arguments[1:], depth)

        schemas = [self.schema(argument, depth + 1) for argument in arguments]
        if not schemas:  # As in `list[()]`.
            schemas = [{}]
        if name == "Union":
            return _any_of(schemas)
        if name == "Optional":
            return _any_of([*schemas, {"type": "null"}])
        if name in _TUPLES:
            return {"type": "array"}
        if name in _ARRAYS:
            return {"type": "array", "items": schemas[0]}
        if name in _DICTS:
            return {"type": "object", "additionalProperties": schemas[-1]}
        if name in _QUALIFIERS:
            return schemas[0]
        return {}

    def _annotated(self, annotation: ast.expr, metadata: list[ast.expr], depth: int) -> Json:
        """Convert `Annotated[...]`, whose first string is the description."""
        schema = self.schema(annotation, depth + 1)
        for value in _json_values(metadata):
            if isinstance(value, str):
                return schema | {"description": value}
        return schema

    def _typed_dict(self, node: ast.ClassDef, depth: int) -> Json:
        if [type_name(base) for base in node.bases] != ["TypedDict"]:
            return {}
        if node.name not in self._definitions:
            self._define(node, depth)
        return {"$ref": f"#/$defs/{node.name}"}

    def _define(self, node: ast.ClassDef, depth: int) -> None:
        properties: Json = {}
        required: list[str] = []
        # The definition is stored before its fields are converted, since a field may refer to its own class.
        self._definitions[node.name] = {"type": "object", "properties": properties, "required": required}
        is_total = False not in _json_values([keyword.value for keyword in node.keywords if keyword.arg == "total"])
        for field in node.body:
            if isinstance(field, ast.AnnAssign) and isinstance(field.target, ast.Name):
                properties[field.target.id] = self.schema(field.annotation, depth + 1)
                if _is_required(field.annotation, is_total):
                    required.append(field.target.id)


def _is_required(annotation: ast.expr, is_total: bool) -> bool:
    if isinstance(annotation, ast.Subscript):
        qualifier = type_name(annotation.value)
        if qualifier in ("Required", "NotRequired"):
            return qualifier == "Required"
    return is_total


def _json_values(nodes: list[ast.expr]) -> list[Any]:
    """Return the values of those nodes that are JSON scalars."""
    return [constant.value for constant in map(json_constant, nodes) if constant]


def type_name(node: ast.expr) -> str | None:
    """Return "List" for both `List` and `typing.List`."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
    return None


def _any_of(schemas: list[Json]) -> Json:
    options = []
    for schema in schemas:
        options += schema.get("anyOf", [schema])
    if {} in options:  # One option allows any value, so the union does.
        return {}
    return {"anyOf": options}
