"""The names that a script finds defined. The image holds a copy, so that the guest and pre-flight cannot differ."""

SDK_NAMES = ("ToolError", "call_tool", "read_resource", "list_resources", "search_tools", "describe_tool", "recall")
"""Builtins, and also attributes of `tools`."""
MODULES = ("tools", "asyncio", "json")
JSON_SPELLINGS = {"true": True, "false": False, "null": None}
