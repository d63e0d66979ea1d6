"""The arguments of a call, as far as its source spells them out."""

import ast
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import Any

from codemode_sandbox.predefined import JSON_SPELLINGS
from mcp_codemode.script.grammar import is_json

UNKNOWN: Any = object()
"""A value that only running the script would tell."""

_NEVER_DICTS = (ast.Constant, ast.JoinedStr, ast.List, ast.ListComp, ast.Set, ast.SetComp, ast.Tuple)


@dataclass
class Written:
    args: list[Any] = field(default_factory=list)
    kwargs: dict[str, Any] = field(default_factory=dict)
    complete: bool = True
    """Whether every argument's name is known."""


def written(args: Sequence[ast.expr], keywords: Sequence[ast.keyword], bound: Container[str]) -> Written:
    """`bound` holds the names that the script has given a meaning of its own."""
    call = Written()
    for node in args:
        if isinstance(node, ast.Dict) and len(args) == 1:
            members, complete = _members(node, bound)
            call.args.append(members if complete else UNKNOWN)
            call.complete = complete
        elif isinstance(node, ast.Starred):
            call.complete = False
        else:
            call.args.append(value := _value(node, bound))
            # A lone value that turns out to be a dict may be all the arguments.
            call.complete &= value is not UNKNOWN or isinstance(node, _NEVER_DICTS)
    for keyword in keywords:
        if keyword.arg:
            call.kwargs[keyword.arg] = _value(keyword.value, bound)
        else:
            members, complete = _members(keyword.value, bound)
            call.kwargs |= members
            call.complete &= complete
    return call


def is_known(value: Any) -> bool:
    return value is not UNKNOWN and not (isinstance(value, dict) and any(item is UNKNOWN for item in value.values()))


def _members(node: ast.expr, bound: Container[str]) -> tuple[dict[str, Any], bool]:
    """The keys that a dict certainly has, and whether those are all."""
    if not isinstance(node, ast.Dict):
        return {}, False
    members: dict[str, Any] = {}
    complete = True
    for key, item in zip(node.keys, node.values, strict=True):
        if isinstance(key, ast.Constant) and isinstance(key.value, str) and is_json(key.value):
            members[key.value] = _value(item, bound)
        else:
            members, complete = dict.fromkeys(members, UNKNOWN), False  # It may replace any earlier value.
    return members, complete


def _value(node: ast.expr, bound: Container[str]) -> Any:
    match node:
        case ast.Constant(value=value) if is_json(value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number) | float(number))) if is_json(number):
            return -number
        case ast.Name(id=name) if name not in bound:
            return JSON_SPELLINGS.get(name, UNKNOWN)
        case ast.List(elts=nodes) | ast.Tuple(elts=nodes):
            items = [_value(item, bound) for item in nodes]
            return UNKNOWN if any(item is UNKNOWN for item in items) else items
        case ast.Dict():
            members, complete = _members(node, bound)
            return members if complete and is_known(members) else UNKNOWN
    return UNKNOWN
