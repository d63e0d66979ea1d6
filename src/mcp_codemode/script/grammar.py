"""What counts as a valid script. The sandbox runs this same file, so it imports only the standard library."""

import ast
import math
import warnings
from typing import Any

FILENAME = "<script>"
_SKIPPED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Assign, ast.Expr)

Mistake = tuple[int, int, str]
"""A syntax error's line, column and message."""


def parse(code: str) -> tuple[ast.Module | None, Mistake | None]:
    """The tree, if this Python can build one, and the first error. Neither, if the code is too much for it."""
    tree = None
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code, FILENAME)
            _drop_returns(tree)
            compile(tree, FILENAME, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError as error:
        line = error.lineno or code.count("\n", 0, max(0, code.find("\0"))) + 1
        return tree, (line, error.offset or 0, f"{type(error).__name__}: {error.msg}")
    except (ValueError, RecursionError, MemoryError):
        pass
    return tree, None


def _drop_returns(node: ast.AST) -> None:
    """Turn each top-level `return`, which a script may have and a module may not, into a plain expression."""
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        block = getattr(node, field, [])
        for index, child in enumerate(block):
            if isinstance(child, ast.Return):
                value = child.value or ast.copy_location(ast.Constant(None), child)
                block[index] = ast.copy_location(ast.Expr(value), child)
            elif not isinstance(child, _SKIPPED):
                _drop_returns(child)


def to_rows(tree: ast.AST, max_nodes: int) -> list[Any] | None:
    """A tree as flat JSON: a row for each node, in which `{"row": n}` stands for a later one."""
    nodes = [tree]

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return [plain(item) for item in value]
        if isinstance(value, ast.AST):
            nodes.append(value)
            return {"row": len(nodes) - 1}
        return value if is_json(value) else {}

    rows = []
    for node in nodes:  # Grows as it is read.
        fields = {name: plain(getattr(node, name, None)) for name in node._fields}
        rows.append([type(node).__name__, getattr(node, "lineno", 0), fields])
        if len(nodes) > max_nodes:
            return None
    return rows


def from_rows(rows: list[Any]) -> Any:
    """The tree again, also with nodes that this Python lacks. A constant that JSON could not hold is `...`."""
    names = {name for name, _, _ in rows}
    kinds: dict[str, Any] = {name: getattr(ast, name, None) or type(name, (ast.AST,), {}) for name in names}
    nodes = [kinds[name].__new__(kinds[name]) for name, _, _ in rows]

    def revived(value: Any) -> Any:
        if isinstance(value, list):
            return [revived(item) for item in value]
        if isinstance(value, dict):
            return nodes[value["row"]] if value else ...
        return value

    for node, (_, line, fields) in zip(nodes, rows, strict=True):
        vars(node).update({name: revived(value) for name, value in fields.items()}, lineno=line)
    return nodes[0]


def is_json(constant: object) -> bool:
    """Whether a constant reaches the other side of JSON as it is."""
    if isinstance(constant, str):
        return constant.isascii() or constant.encode(errors="replace").decode() == constant
    if isinstance(constant, int):
        return constant.bit_length() <= 63
    return constant is None or (isinstance(constant, float) and math.isfinite(constant))
