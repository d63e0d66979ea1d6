"""Writes values in OpenAPI's styles. Each piece is escaped before the pieces are joined, so a value stays a value."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from mcp_codemode import jsonio
from mcp_codemode.models import Json
from mcp_codemode.upstreams.openapi.spec import text

Escape = Callable[[str], str]

CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
"""What no header may hold."""

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "ssv": " ", "tsv": "\t", "pipes": "|"}


@dataclass(frozen=True)
class Style:
    name: str
    explode: bool

    @classmethod
    def declared(cls, node: Json, location: str, *, is_swagger: bool) -> "Style":
        if is_swagger:
            name = text(node, "collectionFormat")
            return cls(name, name == "multi")
        name = text(node, "style") or ("simple" if location in ("path", "header") else "form")
        explode = node.get("explode")
        return cls(name, explode if isinstance(explode, bool) else name in ("form", "cookie"))


def scalar(value: Any) -> str:
    """A string as it is. The rest is JSON, which is also how `true` and `2` are spelled."""
    return str.__str__(value) if isinstance(value, str) else "" if value is None else jsonio.dumps(value).decode()


def pairs(name: str, value: Any, style: Style, escape: Escape) -> Iterator[tuple[str, str]]:
    """For a query, a cookie or a form: names as they are, with escaped values."""
    if value is None or value == [] or value == {}:
        return
    if style.name == "deepObject" and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from pairs(f"{name}[{key}]", item, style, escape)
    elif style.explode and isinstance(value, dict):
        for key, item in value.items():
            yield from pairs(key, scalar(item) if isinstance(item, dict) else item, style, escape)
    elif style.explode and isinstance(value, list):
        yield from ((name, escape(scalar(item))) for item in value if item is not None)
    else:
        yield name, _delimiter(style, escape).join(_pieces(value, escape, explode=False))


def expansion(name: str, value: Any, style: Style, escape: Escape) -> str:
    """For a path or a header."""
    pieces = _pieces(value, escape, explode=style.explode)
    if style.name == "label":
        return "." + ("." if style.explode else ",").join(pieces)
    if style.name != "matrix":
        return _delimiter(style, escape).join(pieces)
    if style.explode and isinstance(value, dict):
        return "".join(f";{piece}" for piece in pieces)
    return "".join(f";{escape(name)}={piece}" for piece in (pieces if style.explode else [",".join(pieces)]))


def _pieces(value: Any, escape: Escape, *, explode: bool) -> list[str]:
    if not isinstance(value, dict):
        return [escape(scalar(item)) for item in (value if isinstance(value, list) else [value])]
    entries = [(escape(key), escape(scalar(item))) for key, item in value.items() if item is not None]
    return ["=".join(entry) for entry in entries] if explode else [piece for entry in entries for piece in entry]


def _delimiter(style: Style, escape: Escape) -> str:
    return escape(_DELIMITERS[style.name]) if style.name in _DELIMITERS else ","
