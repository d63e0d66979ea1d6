"""Tells a file that only defines functions, as a saved script does, from one that calls them itself."""

import ast

from codemode_sandbox import MAX_SCRIPT_BYTES
from mcp_codemode.scripts.prepare import grammar
from mcp_codemode.scripts.saved.signature import FunctionNode

_Definition = FunctionNode | ast.ClassDef
_Branch = ast.If | ast.For | ast.AsyncFor | ast.While | ast.match_case | ast.ExceptHandler
_WORK = {"tools", "call_tool", "paginate", "print", "attach", "save_script", "stop_run"}
"""The names by which a script acts. If a run did nothing with one, that was skipped or left no trace."""
_REFLECTION = {"globals", "locals", "vars", "eval", "exec"}
"""These can reach a function without its name."""


def forgotten_function(source: str) -> str | None:
    """For a script whose run did nothing, return the function that it never uses, if that is the cause.

    It is not the cause if the rest of the script is a check that passed, or may have work on another day.
    """
    tree = parse_own_file(source) if "def" in source else None
    if tree is None:
        return None
    unused = {node.name: node for node in tree.body if isinstance(node, _Definition)}
    reached: list[ast.AST] = [node for node in tree.body if not isinstance(node, _Definition)]
    for definition in list(unused.values()):
        parts = [part for decorator in definition.decorator_list for part in ast.walk(decorator)]
        if any(isinstance(part, ast.Name) and part.id in unused for part in parts):
            reached.append(unused.pop(definition.name))  # The script's own decorator may call it.
    for node in reached:  # The list grows as it is read.
        if _may_be_the_work(node):
            return None
        reached += ast.iter_child_nodes(node)
        if isinstance(node, ast.Name) and node.id in unused:
            reached.append(unused.pop(node.id))

    names = [name for name, node in unused.items() if any(isinstance(part, FunctionNode) for part in ast.walk(node))]
    return names[-1] if names else None  # Helpers usually come before the function that uses them.


def _may_be_the_work(node: ast.AST) -> bool:
    match node:
        case ast.Assert() | ast.Raise() | ast.Await():
            return True
        case ast.Name(id=name):
            return name in _WORK or name in _REFLECTION
        case ast.Expr(value=ast.BoolOp() | ast.IfExp() | ast.ListComp()):
            return True
    if not isinstance(node, _Branch):
        return False
    statements = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.stmt)]
    return any(isinstance(part, ast.Call | ast.Return) for statement in statements for part in ast.walk(statement))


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
