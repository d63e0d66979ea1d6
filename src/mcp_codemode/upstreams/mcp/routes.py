"""The ways to reach an MCP server, in the order to try them. The route that worked last time goes first."""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from mcp_codemode.common import files, jsonio
from mcp_codemode.config.models import McpServer

logger = logging.getLogger(__name__)

TransportName = Literal["stdio", "http", "sse"]

_VERSION = 1


class ConnectionRoute(NamedTuple):
    """A transport and a kind of handshake. The cache stores these field names."""

    transport: TransportName
    legacy: bool
    """Whether to skip the probe for the modern protocol. Some servers ignore the probe, and some crash on it."""


def routes_to_try(server: McpServer) -> list[ConnectionRoute]:
    routes = []
    for transport in _transports(server):
        routes.append(ConnectionRoute(transport, legacy=False))
        routes.append(ConnectionRoute(transport, legacy=True))
    with suppress(OSError, ValueError):
        remembered = jsonio.loads(_cache_path(server).read_bytes())
        routes.sort(key=lambda route: _to_json(route) != remembered)
    return routes


def remember(server: McpServer, route: ConnectionRoute) -> None:
    """Cache a route that has worked, unless it would be tried first anyway."""
    if route == routes_to_try(server)[0]:
        return
    try:
        files.write_atomically(_cache_path(server), jsonio.dumps(_to_json(route)))
    except OSError as error:
        logger.debug("could not remember a server's route: %s", error)


def _transports(server: McpServer) -> list[TransportName]:
    if server.url is None:
        return ["stdio"]
    if server.transport == "sse":
        return ["sse", "http"]
    return ["http", "sse"]


def _to_json(route: ConnectionRoute) -> dict[str, object]:
    return {"version": _VERSION, **route._asdict()}


def _cache_path(server: McpServer) -> Path:
    """The variables' values and the URL's query are left out, since a caller's secret may be in them."""
    url = (server.url or "").partition("?")[0]
    identity = jsonio.dumps([server.command, server.args, sorted(server.env), str(server.cwd), url, server.transport])
    return files.cache_dir() / "routes" / f"{hashlib.sha256(identity).hexdigest()[:32]}.json"
