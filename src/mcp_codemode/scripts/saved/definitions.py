"""Tells a file that only defines functions, as a saved script does, from one that calls them itself."""

import ast

from codemode_sandbox import MAX_SCRIPT_BYTES
from mcp_codemode.scripts.prepare import grammar
from mcp_codemode.scripts.saved.signature import FunctionNode, nodes_outside_functions


def only_defines_functions(source: str) -> bool:
    """Return whether running the source is certain to do nothing but define functions and constants."""
    tree = parse_own_file(source) if "def" in source else None
    if tree is None:
        return False
    functions = [node for node in tree.body if isinstance(node, FunctionNode)]
    if not functions or any(function.decorator_list for function in functions):
        return False
    if any(isinstance(node, ast.Call | ast.Await | ast.Raise | ast.Assert) for node in nodes_outside_functions(tree)):
        return False
    statements = tree.body[1:] if ast.get_docstring(tree) else tree.body
    definition = FunctionNode | ast.ClassDef | ast.Import | ast.ImportFrom | ast.Assign | ast.AnnAssign
    return all(isinstance(statement, definition) for statement in statements)


def uses_own_function(source: str, name: str) -> bool:
    """Return whether the source refers to its function `name` anywhere outside that function."""
    tree = parse_own_file(source)
    if tree is None:
        return False
    for statement in tree.body:
        if isinstance(statement, FunctionNode) and statement.name == name:
            continue
        if any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(statement)):
            return True
    return False


def parse_own_file(source: str) -> ast.Module | None:
    """Parse a file of the user's in this process. Nothing limits the cost, so only a command may call this."""
    if len(source) > MAX_SCRIPT_BYTES:
        return None
    return grammar.parse(source, also_compile=False).tree
