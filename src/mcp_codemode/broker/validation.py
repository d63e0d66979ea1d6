"""Checks arguments against the upstream's own schema. A broken part of a schema is dropped, never fatal."""

import itertools
from collections.abc import Collection
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from mcp_codemode import jsonio
from mcp_codemode.catalog import Entry
from mcp_codemode.models import Json, Tool

MAX_PROBLEMS = 5
MAX_REPAIRS = 200
MANY_DEFINITIONS = 100
"""Past this, a validator may take tens of megabytes, so few such are kept."""


def violations(entry: Entry, arguments: Json, *, only: Collection[str] | None = None) -> list[str]:
    """What the schema has against these arguments, or against the values of the keys in `only`."""
    shared = entry.tool.schemas.input.get("$defs")
    validator = (_few if isinstance(shared, dict) and len(shared) > MANY_DEFINITIONS else _many)(entry.tool)
    try:
        if validator.is_valid(arguments):
            return []
        errors = (e for e in validator.iter_errors(arguments) if only is None or _is_about(e, only))
        return list(dict.fromkeys(_explain(entry, _closest(error)) for error in itertools.islice(errors, MAX_PROBLEMS)))
    except ValueError as error:
        return [f"the arguments cannot be checked: {error}"]


def _is_about(error: jsonschema_rs.ValidationError, keys: Collection[str]) -> bool:
    return bool(error.instance_path) and error.instance_path[0] in keys


def _closest(error: jsonschema_rs.ValidationError) -> jsonschema_rs.ValidationError:
    """Where a value fits no branch of a union, the complaint of the branch that it comes nearest to."""
    kinds = jsonschema_rs.ValidationErrorKind
    if not isinstance(error.kind, kinds.AnyOf | kinds.OneOfNotValid):
        return error

    def is_other_kind(found: jsonschema_rs.ValidationError) -> bool:
        at_top = len(found.instance_path) == len(error.instance_path)
        return at_top and isinstance(found.kind, kinds.Type | kinds.Enum | kinds.Constant)

    def distance(branch: list[jsonschema_rs.ValidationError]) -> tuple[int, int]:
        return sum(isinstance(found.kind, kinds.Enum | kinds.Constant) for found in branch), len(branch)

    branches = sorted((b for b in error.kind.context if b and not any(map(is_other_kind, b))), key=distance)
    is_clear = len(branches) == 1 or (branches and distance(branches[0]) < distance(branches[1]))
    return _closest(branches[0][0]) if is_clear else error


def _explain(entry: Entry, error: jsonschema_rs.ValidationError) -> str:
    shown = jsonio.dumps(error.instance).decode()
    message = error.message.replace(shown, shown[:60] + "…") if len(shown) > 60 else error.message
    message = message if len(message) <= 240 else f"{message[:80]}…{message[-160:]}"
    if not error.instance_path:
        return message
    key, *rest = error.instance_path
    name = next((name for name, original in entry.parameters.keys.items() if original == key), key)
    expected = ""
    if not rest and not isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Type):
        expected = f" (expected {entry.parameters.type_text(str(key))[:200]})"
    return f"{name}{''.join(f'[{part!r}]' for part in rest)[:200]}: {message}{expected}"


def _validator(tool: Tool) -> jsonschema_rs.Validator:
    schema = tool.schemas.input
    try:
        return _compile(schema)
    except (ValueError, jsonschema_rs.ReferencingError):
        pass
    try:
        schema = _without_lost_references(schema, schema)
        for _ in range(MAX_REPAIRS):
            try:
                return _compile(schema)
            except jsonschema_rs.ValidationError as error:
                if not _remove(schema, error.instance_path) and not _remove(schema, ["$schema"]):
                    break
    except (ValueError, RecursionError, jsonschema_rs.ReferencingError):
        pass
    return _compile({})


_many, _few = lru_cache(2048)(_validator), lru_cache(16)(_validator)


def _compile(schema: Json) -> jsonschema_rs.Validator:
    # Formats are advice, as the standard says. The retriever keeps a `$ref` from reading files or the network.
    return jsonschema_rs.validator_for(schema, validate_formats=False, retriever=_refuse)


def _refuse(uri: str) -> Any:
    raise ValueError(f"{uri} is outside the schema")


def _without_lost_references(node: Any, root: Json) -> Any:
    """A copy with only the references that point at a schema within `root`."""
    if isinstance(node, list):
        return [_without_lost_references(item, root) for item in node]
    if not isinstance(node, dict):
        return node
    return {
        key: _without_lost_references(value, root)
        for key, value in node.items()
        if not (isinstance(value, str) and (key == "$id" or (key == "$ref" and not _resolves(value, root))))
    }


def _resolves(reference: str, root: Json) -> bool:
    start, *steps = (step.replace("~1", "/").replace("~0", "~") for step in unquote(reference).split("/"))
    target: Any = root
    try:
        for step in steps:
            target = target[int(step) if isinstance(target, list) else step]
    except (LookupError, TypeError, ValueError):
        return False
    return start == "#" and isinstance(target, dict | bool)


def _remove(schema: Json, path: list[Any]) -> bool:
    """Drop the keyword that `path` leads to or into, and say whether there was one."""
    owner, keyword, node = None, None, schema
    for step in path:
        if isinstance(node, dict):
            if (step := str(step)) not in node:
                break
            owner, keyword = node, step
        node = node[step]
    if owner is None or keyword is None:
        return False
    del owner[keyword]
    return True
