"""What every kind of upstream shares: the key that identifies it, and the protocol that it follows."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from mcp_codemode.common.callers import LOCAL
from mcp_codemode.common.errors import CallError
from mcp_codemode.common.models import Json, Listing, Result, Schemas, Status, Tool, UpstreamCall
from mcp_codemode.upstreams.identity import Destination

NO_ACCOUNT = "nobody"
"""The account that lists a server's tools for callers who have not connected yet. It has no secrets and no login."""

PROXY_STATUSES = (502, 503, 504)
"""What a proxy answers when the server behind it is down."""

# Reading resources takes the same route as calling a tool, so each of the two requests has a tool that stands for it.
_URI_SCHEMA = {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]}
READ_RESOURCE = Tool("read_resource", "", lambda: Schemas(_URI_SCHEMA))
LIST_RESOURCES = Tool("list_resources", "", lambda: Schemas({"type": "object"}))


class UpstreamKey(NamedTuple):
    """One account on one configured server. Each key has its own connection, pacing, cached listing and login."""

    server: str
    account: str = LOCAL
    """A caller's name, or `NO_ACCOUNT`."""


class ConnectionLost(CallError):
    """The connection to a server broke. `delivered` is false only with proof that the server never got the request."""

    def __init__(self, cause: str, *, delivered: bool):
        super().__init__(cause, "unknown" if delivered else "failed")
        self.delivered = delivered


class ServerUnreachable(ConnectionLost):
    """No connection to a remote server could be opened."""

    def __init__(self, cause: str):
        super().__init__(cause, delivered=False)


class Upstream(Protocol):
    """One configured server. Constructing an upstream does no I/O."""

    name: str
    status: Status
    listing: Listing | None
    """What the server offers, or None until that is known. The listing is kept when the connection is lost."""

    async def run(self, changed: Callable[[], None]) -> None:
        """Own the connection until cancelled. Call `changed` after `status` or `listing` changes. Never raise."""

    async def request(self, call: UpstreamCall) -> Result:
        """Make one request, connecting first if need be. Raises `CallError`. Cancelling tells the server to stop.

        `call.tool` says what to request: a listed tool, a `Prompt`, `READ_RESOURCE` or `LIST_RESOURCES`.
        """

    def set_roots(self, roots: list[Json]) -> None:
        """Take note of the host's roots, which are spelled as in MCP's messages."""

    def destination(self) -> Destination | None:
        """Return where calls go. Return None if that is not known yet, or if the upstream is not a real server."""

    def secrets(self) -> frozenset[str]:
        """Return the credentials that are not in the config, such as OAuth tokens.

        The result is the same object until the credentials change.
        """
