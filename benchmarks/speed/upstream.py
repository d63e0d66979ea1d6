"""The upstream that every contestant calls: an ordinary server on the MCP SDK. Usage: upstream.py [EXTRA_TOOLS]

No tool is marked read-only, so the gateway records each call before it sends it, which is its slowest path.
"""

import json
import sys
from functools import cache
from typing import Any

import anyio
import mcp_types as types
from mcp.server import Server
from mcp.server.stdio import stdio_server

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
EXTRA = int(sys.argv[1]) if len(sys.argv) > 1 else 0
NAMES = ["step", "wait", "rows", "rows_text", *(f"extra_{n}" for n in range(EXTRA))]


@cache
def rows(count: int) -> dict[str, Any]:
    """100 bytes a row."""
    row = {"customer": "Alder Cafe", "status": "shipped", "placed": "2026-01-01"}
    return {"rows": [{"id": f"o{n:07}", **row, "total": 1000 + n % 100} for n in range(count)]}


@cache
def rows_text(count: int) -> str:
    return json.dumps(rows(count), separators=(",", ":"))


async def list_tools(*_: object) -> types.ListToolsResult:
    return types.ListToolsResult(
        tools=[types.Tool(name=n, description=f"The {n} tool.", input_schema=SCHEMA) for n in NAMES]
    )


async def call_tool(_: object, params: types.CallToolRequestParams) -> types.CallToolResult:
    n = (params.arguments or {})["n"]
    if params.name == "rows_text":
        return types.CallToolResult(content=[types.TextContent(text=rows_text(n))])
    if params.name == "rows":
        return types.CallToolResult(content=[], structured_content=rows(n))
    if params.name == "wait":
        await anyio.sleep(0.05)
    return types.CallToolResult(content=[types.TextContent(text=f'{{"n":{n + 1}}}')], structured_content={"n": n + 1})


async def main() -> None:
    server: Server[Any] = Server("upstream", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (read, write):
        await server.run(read, write, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
