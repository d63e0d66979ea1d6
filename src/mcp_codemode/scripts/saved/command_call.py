"""Writes the call for `run saved.NAME --arg KEY=VALUE`, converting each text by its parameter's annotation.

An argument's text gets into the code only through `repr`, so it is always a literal.
"""

import ast
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import jsonschema_rs

from mcp_codemode.catalog.arguments.binding import bind
from mcp_codemode.catalog.tools import CatalogTool
from mcp_codemode.common import jsonio
from mcp_codemode.common.errors import ConfigError
from mcp_codemode.common.models import Json
from mcp_codemode.scripts.saved.annotations import type_name
from mcp_codemode.scripts.saved.definitions import parse_own_file
from mcp_codemode.scripts.saved.signature import FunctionNode

_INTEGER = re.compile(r"[+-]?[0-9]+")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_BOOLEANS = {"true": True, "false": False}
_TYPES_OF_DEFAULTS = {bool: "boolean", int: "integer", float: "number"}
_HINTS = {
    "boolean": "Write true or false.",
    "array": "Write it as JSON.",
    "object": "Write it as JSON.",
}


def _finite_decimal(text: str) -> Decimal:
    number = Decimal(text)
    if not math.isfinite(number):  # A tool's arguments get the same test in the sandbox.
        raise ValueError(text)
    return number


# The types that JSON lacks. For each: the parser that checks a text here, the same in the script, and an example.
_PARSED_TYPES: dict[str, tuple[Callable[[str], object], str, str]] = {
    "date": (date.fromisoformat, "datetime.date.fromisoformat", "2030-01-31"),
    "datetime": (datetime.fromisoformat, "datetime.datetime.fromisoformat", "2030-01-31T08:00:00"),
    "Decimal": (_finite_decimal, "decimal.Decimal", "19.99"),
}


def call_code(tool: CatalogTool, texts: Mapping[str, str]) -> str:
    """Return the code that calls a saved script. The order of `texts` does not change it. Raises `ConfigError`."""
    bound, problems = bind(tool.parameters, (), texts)
    if problems:
        raise ConfigError(f"Bad arguments for {tool.key}: {'; '.join(problems)}. Give each as --arg KEY=VALUE.")
    if not bound:
        return f"await {tool.path}()"

    schema = tool.tool.schemas.input
    function = _function_of(tool)
    modules = set()
    keywords = []
    for key, text in sorted(bound.items()):
        if jsonio.clean(key + text) != key + text:
            raise ConfigError(f"--arg {key!r} has bytes that are not text in this locale's encoding.")
        annotation = _annotation_of(function, key)
        bare_type = _bare_type(annotation)
        if bare_type in _PARSED_TYPES:
            expression = _parsed_expression(key, text, bare_type)
            modules.add(expression.partition(".")[0])
        else:
            expression = _json_expression(key, text, schema, annotation)
        if key in schema["properties"]:
            keywords.append(f"{key}={expression}")
        else:  # The key is one for `**kwargs`, so it too is only text.
            keywords.append(f"**{{{key!r}: {expression}}}")

    imports = "".join(f"import {module}; " for module in sorted(modules))
    return f"{imports}await {tool.path}({', '.join(keywords)})"


def _function_of(tool: CatalogTool) -> FunctionNode:
    tree = parse_own_file(tool.tool.source)
    if tree is None:
        raise ConfigError(
            f"--arg cannot read the annotations of {tool.key}, whose syntax is too new for the Python that runs this "
            f'command. Pass the arguments in code instead: run -c "{tool.path}(...)".'
        )
    return [node for node in tree.body if isinstance(node, FunctionNode) and node.name == tool.tool.name][-1]


def _annotation_of(function: FunctionNode, key: str) -> ast.expr | None:
    parameters = function.args
    for parameter in [*parameters.args, *parameters.kwonlyargs]:
        if parameter.arg == key:
            return parameter.annotation
    return parameters.kwarg.annotation if parameters.kwarg else None


def _bare_type(annotation: ast.expr | None) -> str | None:
    """Return "date" for `date`, for its union with `None` in any spelling, and for `Annotated[date, ...]`."""
    if annotation is None:
        return None
    names = set(_member_names(annotation)) - {"None"}
    return names.pop() if len(names) == 1 else None


def _member_names(annotation: ast.expr) -> list[str | None]:
    """Return the name of each member of a union. Any other annotation is a union of one."""
    match annotation:
        case ast.Constant(value=None):
            return ["None"]
        case ast.Constant(value=str(quoted)):
            match parse_own_file(quoted):
                case ast.Module(body=[ast.Expr(value=inner)]):
                    return _member_names(inner)
        case ast.BinOp(left=left, op=ast.BitOr(), right=right):
            return _member_names(left) + _member_names(right)
        case ast.Subscript(value=generic, slice=inside):
            members = inside.elts if isinstance(inside, ast.Tuple) else [inside]
            if type_name(generic) == "Annotated":
                members = members[:1]
            if type_name(generic) in ("Annotated", "Optional", "Union"):
                return [name for member in members for name in _member_names(member)]
    return [type_name(annotation)]


def _parsed_expression(key: str, text: str, bare_type: str) -> str:
    parse, parser_in_script, example = _PARSED_TYPES[bare_type]
    try:
        parse(text)
    except (ValueError, ArithmeticError):
        raise ConfigError(f"--arg {key} is not a {bare_type}. Write it like {example}.") from None
    return f"{parser_in_script}({text!r})"


def _json_expression(key: str, text: str, input_schema: Json, annotation: ast.expr | None) -> str:
    """Return the first reading of the text that the parameter's schema accepts."""
    schema = _parameter_schema(key, input_schema, annotation)
    types = {option.get("type") for option in schema.get("anyOf", [schema])}
    validator = jsonschema_rs.validator_for(schema | {"$defs": input_schema.get("$defs", {})})
    for value, expression in _readings(text, types):
        if validator.is_valid(value):
            return expression
    expected = ast.unparse(annotation) if annotation else "of its default"
    hints = {hint for json_type, hint in _HINTS.items() if json_type in types}
    raise ConfigError(" ".join([f"--arg {key} does not fit the type {expected}.", *sorted(hints)]))


def _parameter_schema(key: str, input_schema: Json, annotation: ast.expr | None) -> Json:
    schema = input_schema["properties"].get(key, input_schema["additionalProperties"])
    if schema is True:
        schema = {}
    if schema.keys() - {"default", "description"}:
        return dict(schema)
    if annotation and _bare_type(annotation) not in ("Any", "object"):
        raise ConfigError(
            f"--arg {key} cannot be converted to the type {ast.unparse(annotation)}. "
            "Annotate the parameter as str, and convert it in the script."
        )
    return {"type": _TYPES_OF_DEFAULTS.get(type(schema.get("default")), "string")}


def _readings(text: str, types: set[str | None]) -> Iterator[tuple[Any, str]]:
    """Yield each value that the text may mean, with the code for that value. The text itself comes first."""
    yield text, repr(text)
    wants_only_floats = "number" in types and "integer" not in types
    with suppress(ValueError):  # Python refuses an integer with thousands of digits.
        if _INTEGER.fullmatch(text) and not wants_only_floats:
            yield int(text), repr(int(text))
    if _NUMBER.fullmatch(text) and math.isfinite(float(text)):
        # JSON Schema takes 5.0 for an integer, and Python does not.
        if "number" in types or not float(text).is_integer():
            yield float(text), repr(float(text))
    elif text.lower() in _BOOLEANS:
        yield _BOOLEANS[text.lower()], repr(_BOOLEANS[text.lower()])
    elif text == "null":
        yield None, "None"
    elif text.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            yield jsonio.loads_rounded(text.encode()), f"json.loads({text!r})"
