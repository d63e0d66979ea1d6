"""Reads the description and schemas of a saved script's function from its source, without running it.

This module also runs in the sandbox, for a source that is costly to parse.
"""

import ast
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from mcp_codemode.scripts.prepare import grammar
from mcp_codemode.scripts.prepare.analysis import MAX_NODES
from mcp_codemode.scripts.prepare.literals import json_constant
from mcp_codemode.scripts.saved.annotations import AnnotationConverter, Json

TOO_COMPLEX = "it is too large or too deeply nested to be read"

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef


class InvalidSavedScript(Exception):
    """A script cannot be offered as a tool. The message says why."""

    def __init__(self, message: str, line: int = 1) -> None:
        super().__init__(message)
        self.line = line


class Signature(NamedTuple):
    """A function's description and schemas, or the reason why it has none, as data that can leave the sandbox."""

    description: str
    input: Json
    output: Json | None = None
    error: tuple[str, int] | None = None
    """The message and line of an `InvalidSavedScript`."""


def signature_from_source(name: str, source: str) -> Signature:
    """Call this only in the sandbox, since nothing limits its cost."""
    try:
        return signature_from_tree(name, grammar.parse(source))
    except InvalidSavedScript as error:
        return Signature("", {}, error=(str(error), error.line))


def signature_from_tree(name: str, parsed: grammar.ParseResult) -> Signature:
    """Return the signature of the function called `name`. Raises `InvalidSavedScript`."""
    if parsed.syntax_error:
        raise InvalidSavedScript(parsed.syntax_error.message, parsed.syntax_error.line)
    tree = parsed.tree
    if tree is None or _has_too_many_nodes(tree):
        raise InvalidSavedScript(TOO_COMPLEX)
    for node in nodes_outside_functions(tree):
        if isinstance(node, ast.Await | ast.AsyncFor | ast.AsyncWith):
            raise InvalidSavedScript(f"this line awaits outside any function. Move it into {name}", node.lineno)

    functions = [node for node in tree.body if isinstance(node, FunctionNode) and node.name == name]
    if not functions:
        raise InvalidSavedScript(f"it defines no function {name}. Write `async def {name}(...):` at its top level")
    function = functions[-1]
    description = ast.get_docstring(function) or ast.get_docstring(tree) or ""
    return Signature(description, _input_schema(function, tree), _output_schema(function, tree))


def _has_too_many_nodes(tree: ast.Module) -> bool:
    return any(itertools.islice(ast.walk(tree), MAX_NODES, None))


def nodes_outside_functions(tree: ast.Module) -> Iterator[ast.AST]:
    nodes: list[ast.AST] = [tree]
    for node in nodes:  # The list grows as it is read.
        yield node
        nodes += (child for child in ast.iter_child_nodes(node) if not isinstance(child, FunctionNode | ast.Lambda))


def _input_schema(function: FunctionNode, tree: ast.Module) -> Json:
    parameters = function.args
    if parameters.posonlyargs or parameters.vararg:
        raise InvalidSavedScript("a tool is called by keyword, so it cannot have *args or a /", function.lineno)

    # Python lists defaults only for the last positional parameters, but for every keyword-only one.
    no_defaults: list[ast.expr | None] = [None] * (len(parameters.args) - len(parameters.defaults))
    defaults = [*no_defaults, *parameters.defaults, *parameters.kw_defaults]
    converter = AnnotationConverter(tree)
    properties: Json = {}
    required = []
    for parameter, default in zip([*parameters.args, *parameters.kwonlyargs], defaults, strict=True):
        properties[parameter.arg] = converter.schema(parameter.annotation)
        if default is None:
            required.append(parameter.arg)
        elif constant := json_constant(default):
            properties[parameter.arg]["default"] = constant.value

    additional: Json | bool = False
    if parameters.kwarg:
        additional = converter.schema(parameters.kwarg.annotation) or True
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": additional}
    return converter.with_definitions(schema)


def _output_schema(function: FunctionNode, tree: ast.Module) -> Json | None:
    converter = AnnotationConverter(tree)
    schema = converter.schema(function.returns)
    if not schema:
        return None
    return converter.with_definitions(schema)
