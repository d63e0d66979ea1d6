"""What MCP and OpenAPI upstreams share of HTTP: the connection pool, bounded reads, and what counts as not sent."""

from typing import Any

import httpx2

NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
"""The errors which prove that the server never had the request."""

_CONNECT_SECONDS = 10.0
# Servers commonly close an idle connection after 5 s, and a write that meets the close has an unknown outcome.
_KEEP_ALIVE_SECONDS = 4.0


def open_pool(**options: Any) -> httpx2.AsyncClient:
    """A client that bounds only the time to connect. The broker bounds the rest."""
    return httpx2.AsyncClient(
        timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
        limits=httpx2.Limits(max_connections=None, keepalive_expiry=_KEEP_ALIVE_SECONDS),
        **options,
    )


async def read_body(response: httpx2.Response, limit: int) -> bytes:
    """The body, or enough of it to show that it is over the limit."""
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > limit:
            break
    return bytes(body)
