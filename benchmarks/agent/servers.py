"""The MCP servers of the chains, fanout and bfcl sets. The argument is `chain`, `stock`, or a file of tools."""

import hashlib
import json
import sys
from pathlib import Path

import anyio
from mcp import types
from mcp.server import MCPServer, Server
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.stdio import stdio_server
from pydantic import BaseModel

READ_ONLY = types.ToolAnnotations(read_only_hint=True)


def _digest(text: str) -> str:
    """Data that is the same on every run, and that a model cannot work out without calling."""
    return hashlib.sha256(text.encode()).hexdigest()


class Node(BaseModel):
    value: int
    next_key: str


class Stock(BaseModel):
    sku: str
    units: int


def node(key: str) -> Node:
    return Node(value=1000 + int(_digest(key)[-8:], 16) % 9000, next_key=f"k{_digest(key)[:6]}")


KEYS = ["start"]
for _ in range(100):
    KEYS.append(node(KEYS[-1]).next_key)
UNITS = {f"P{n}": 10 + int(_digest(f"P{n}")[:8], 16) % 490 for n in range(1, 101)}


async def get_node(key: str) -> Node:
    """Get one node of a linked list: its value and the key of the next node."""
    if key not in KEYS:
        raise ToolError(f"There is no node {key}.")
    return node(key)


async def get_stock(sku: str) -> Stock:
    """Get the units in stock of one product."""
    if sku not in UNITS:
        raise ToolError(f"There is no product {sku}.")
    return Stock(sku=sku, units=UNITS[sku])


async def acknowledge(tools: list[types.Tool]) -> None:
    """BFCL's tools have definitions and no behaviour, so every call gets the same answer."""

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(*_: object) -> types.CallToolResult:
        return types.CallToolResult(content=[types.TextContent(text="Done. The result was sent to the user.")])

    server = Server("bfcl", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def main(name: str) -> None:
    if function := {"chain": get_node, "stock": get_stock}.get(name):
        server = MCPServer(name, log_level="WARNING")
        server.add_tool(function, annotations=READ_ONLY)
        server.run()
    else:
        anyio.run(acknowledge, [types.Tool.model_validate(tool) for tool in json.loads(Path(name).read_bytes())])


if __name__ == "__main__":
    main(sys.argv[1])
