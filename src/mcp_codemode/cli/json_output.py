"""Formats a script's values as JSON that any parser accepts."""

import math
from typing import Any

import msgspec

from mcp_codemode.common import jsonio


def standard_json(value: Any, *, indent: int = 0) -> str:
    """Format a value from `jsonio.loads`. Numbers keep their digits, and those that JSON lacks become strings."""
    return msgspec.json.format(jsonio.dumps(_with_finite_numbers(value)), indent=indent).decode()


def _with_finite_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_finite_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_finite_numbers(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return jsonio.as_text(jsonio.dumps(value))
    return value
