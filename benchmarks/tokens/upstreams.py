"""The servers that both modes call. `python -m benchmarks.tokens.upstreams NAME [ARGUMENT...]` runs one on stdio."""

import gzip
import json
import random
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import httpx2
from mcp.server import MCPServer
from mcp.types import CallToolResult, TextContent, Tool
from pydantic import BaseModel

from benchmarks.tokens import fixtures
from examples import shop


class Transfer(BaseModel):
    id: str
    amount: int
    next_id: str


class Stock(BaseModel):
    sku: str
    warehouse: str
    units: int


class Receipt(BaseModel):
    record_id: str
    checksum: str


def get_transfer(id: str) -> Transfer:
    """Get one transfer, with the id of the transfer that followed it."""
    return Transfer(**fixtures.TRANSFERS[id])


def get_stock(sku: str) -> Stock:
    """Get the stock of one product."""
    return Stock(**fixtures.STOCK[sku])


def count_items(bin: str) -> int:
    """Count the items in one bin."""
    return fixtures.BINS[bin]


def read_page(name: str) -> str:
    """Read one page of the help centre."""
    return fixtures.PAGES[name]


def update_record(record_id: str, notes: str) -> Receipt:
    """Replace a record's notes, and get the checksum of what was stored."""
    return Receipt(record_id=record_id, checksum=fixtures.checksum(notes))


def _serving(function: Any, **options: Any) -> MCPServer:
    server = MCPServer("fixture", log_level="WARNING")
    server.add_tool(function, **options)
    return server


def _drive(folder: str) -> MCPServer:
    def get_document(document_id: str) -> str:
        """Get a document's text."""
        return Path(folder, document_id).read_text(encoding="utf-8")

    return _serving(get_document)


class _Listing(MCPServer):
    """Lists ready-made definitions."""

    def __init__(self, tools: list[dict[str, Any]]) -> None:
        super().__init__("fixture", log_level="WARNING")
        self._definitions = [Tool.model_validate(tool) for tool in tools]

    async def list_tools(self) -> list[Tool]:
        return self._definitions


def _flood(catalog: str, size: str) -> MCPServer:
    """A seeded sample of a catalog's tools, as distractors. A name that is taken gains its server's."""
    tools: dict[str, dict[str, Any]] = {}
    for server, listing in _read(catalog)["servers"].items():
        for tool in listing["tools"]:
            name = f"{server}_{tool['name']}" if tool["name"] in tools else tool["name"]
            tools[name] = {"name": name, "description": tool.get("description"), "inputSchema": tool["inputSchema"]}
    return _Listing(random.Random(8).sample(list(tools.values()), int(size)))


class _Bridge(_Listing):
    """An API as plain MCP tools, for JSON calling. Leaving out the bodies' schemas makes its cost a lower bound."""

    def __init__(self, spec: str, base_url: str) -> None:
        document = _read(spec)
        self._base_url = base_url
        self._routes: dict[str, tuple[str, str]] = {}
        tools = []
        for path, item in document["paths"].items():
            for method in (m for m in ("get", "post", "put", "patch", "delete") if m in item):
                operation = item[method]
                name = re.sub(r"\W", "_", operation.get("operationId", method + path))
                self._routes[name] = method, path
                listed = [*item.get("parameters", ()), *operation.get("parameters", ())]
                shared = document["components"]["parameters"]
                parameters = [shared[p["$ref"].rpartition("/")[2]] if "$ref" in p else p for p in listed]
                properties = {p["name"]: p.get("schema", {}) for p in parameters}
                if "requestBody" in operation:
                    properties["body"] = {"type": "object"}
                required = [p["name"] for p in parameters if p.get("required")]
                schema = {"type": "object", "properties": properties, "required": required}
                tools.append({"name": name, "description": operation.get("summary"), "inputSchema": schema})
        super().__init__(tools)

    async def call_tool(self, name: str, arguments: dict[str, Any], *_: Any, **__: Any) -> CallToolResult:
        method, path = self._routes[name]
        async with httpx2.AsyncClient(base_url=self._base_url, trust_env=False) as http:
            response = await http.request(method, path.format_map(arguments))
        return CallToolResult(content=[TextContent(text=response.text)], is_error=response.is_error)


class _Graph(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = json.dumps(fixtures.GRAPH.get(self.path)).encode()
        self.send_response(200 if self.path in fixtures.GRAPH else 404)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def graph_api() -> Iterator[str]:
    """The URL of a loopback stand-in for Microsoft Graph."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Graph) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _read(path: str) -> Any:
    return json.loads(gzip.decompress(Path(path).read_bytes()))


_SERVERS = {
    "shop": lambda: shop.shop,
    "untyped": lambda: _serving(shop.list_orders, structured_output=False),
    "ledger": lambda: _serving(get_transfer),
    "stock": lambda: _serving(get_stock),
    "bins": lambda: _serving(count_items),
    "pages": lambda: _serving(read_page),
    "crm": lambda: _serving(update_record),
    "drive": _drive,
    "flood": _flood,
    "bridge": _Bridge,
}

if __name__ == "__main__":
    _SERVERS[sys.argv[1]](*sys.argv[2:]).run()
