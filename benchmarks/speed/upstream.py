"""The upstream that every contestant calls. Usage: upstream.py bare|sdk [EXTRA_TOOLS]

`bare` speaks the protocol by hand and costs next to nothing, so it shows the gateways' own time. `sdk` is an ordinary
server on the Python SDK, whose own time is in every figure. Only `read` is marked read-only. Any other call is
recorded before it is sent, which is the gateway's slowest path.
"""

import asyncio
import json
import sys
import threading
from functools import cache
from typing import Any

WAIT_SECONDS = 0.05
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
NAMES = [
    "read",
    "step",
    "wait",
    "rows",
    "rows_text",
    *(f"extra_{n}" for n in range(int(sys.argv[2]) if sys.argv[2:] else 0)),
]
LISTING = {"tools": [{"name": name, "description": f"The {name} tool.", "inputSchema": SCHEMA} for name in NAMES]}
LISTING["tools"][0]["annotations"] = {"readOnlyHint": True}


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


@cache
def result(tool: str, n: int) -> dict[str, Any]:
    if not tool.startswith("rows"):
        return {"content": [{"type": "text", "text": compact({"n": n + 1})}], "structuredContent": {"n": n + 1}}
    row = {"customer": "Alder Cafe", "status": "shipped", "placed": "2026-01-01"}
    rows = {"rows": [{"id": f"o{i:07}", **row, "total": 1000 + i % 100} for i in range(n)]}  # 100 bytes each
    if tool == "rows":
        return {"content": [], "structuredContent": rows}
    return {"content": [{"type": "text", "text": compact(rows)}]}


async def serve_with_sdk() -> None:
    import mcp_types as types
    from mcp.server import Server
    from mcp.server.stdio import stdio_server

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult.model_validate(LISTING)

    async def call_tool(_: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        if params.name == "wait":
            await asyncio.sleep(WAIT_SECONDS)
        return types.CallToolResult.model_validate(result(params.name, (params.arguments or {})["n"]))

    server: Server[Any] = Server("upstream", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (read, write):
        await server.run(read, write, server.create_initialization_options())


def serve_bare() -> None:
    timers, lock = asyncio.new_event_loop(), threading.Lock()
    threading.Thread(target=timers.run_forever, daemon=True).start()
    encoded = cache(lambda tool, n: compact(result(tool, n)).encode())

    def send(request: dict[str, Any], member: bytes, body: bytes) -> None:
        with lock:
            sys.stdout.buffer.write(
                b'{"jsonrpc":"2.0","id":%b,"%b":%b}\n' % (compact(request["id"]).encode(), member, body)
            )
            sys.stdout.buffer.flush()

    hello = {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "up", "version": "1"},
    }
    for request in map(json.loads, sys.stdin.buffer):
        match request:
            case {"method": "tools/call", "params": {"name": "wait", "arguments": {"n": n}}}:
                timers.call_soon_threadsafe(
                    timers.call_later, WAIT_SECONDS, send, request, b"result", encoded("wait", n)
                )
            case {"method": "tools/call", "params": {"name": tool, "arguments": {"n": n}}}:
                send(request, b"result", encoded(tool, n))
            case {"method": "initialize" | "tools/list" as method}:
                send(request, b"result", compact(hello if method == "initialize" else LISTING).encode())
            case {"id": _}:
                send(request, b"error", b'{"code":-32601,"message":"Method not found"}')


if __name__ == "__main__":
    serve_bare() if sys.argv[1] == "bare" else asyncio.run(serve_with_sdk())
