"""Bytes go to a tool as base64. Where nothing says that it takes base64, it may well keep that as the text."""

import re
from collections.abc import Iterator
from typing import Any

from mcp_codemode import jsonio
from mcp_codemode.catalog import Entry
from mcp_codemode.models import Binary, Json

_TAKES_BYTES = re.compile(rb'base.?64|b64|"format":"(?:byte|binary)"|"contentMediaType"', re.IGNORECASE)
_REFERENCE = re.compile(rb'"\$ref":"#/(\$defs|definitions)/([^"]+)"')


def base64_notes(entry: Entry, arguments: Json) -> Iterator[str]:
    schema = entry.tool.schemas.input
    properties = schema.get("properties")
    for name, value in arguments.items():
        if _has_binary(value):
            declared = properties.get(name) if isinstance(properties, dict) else None
            # A tool may be told what it is given in another argument, as in `encoding="base64"`.
            others = [other for other in arguments.values() if type(other) is str and len(other) < 20]
            if not _mentions_bytes([name, declared, entry.tool.description, others], schema):
                yield f"{entry.key} takes text as {name}, so the bytes were sent as base64"


def _has_binary(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_binary, value.values()))
    if isinstance(value, list):
        return any(map(_has_binary, value))
    return isinstance(value, Binary)


def _mentions_bytes(start: Any, schema: Json) -> bool:
    pending = [start]
    seen: set[tuple[bytes, bytes]] = set()
    while pending:
        text = jsonio.dumps(pending.pop())
        if _TAKES_BYTES.search(text):
            return True
        for table, name in set(_REFERENCE.findall(text)) - seen:
            seen.add((table, name))
            definitions = schema.get(table.decode())
            if isinstance(definitions, dict):
                pending.append(definitions.get(name.decode()))
    return False
