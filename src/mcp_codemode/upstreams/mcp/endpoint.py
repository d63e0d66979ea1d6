"""HTTP requests to one server: credentials, redirects within its origin, and every failure as a `CallError`."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import httpx2

from mcp_codemode import jsonio
from mcp_codemode.config.models import McpServer
from mcp_codemode.errors import CallError, UpstreamError
from mcp_codemode.models import MAX_RESULT_BYTES
from mcp_codemode.upstreams.http import NOT_SENT, open_pool, read_body
from mcp_codemode.upstreams.mcp import wire
from mcp_codemode.upstreams.mcp.failures import Lost, Rejected
from mcp_codemode.upstreams.mcp.oauth import Login

_MAX_REDIRECTS = 5
_ERROR_BYTES = 1 << 16
_NOT_SENT = (*NOT_SENT, httpx2.UnsupportedProtocol)


class Endpoint:
    def __init__(self, server: McpServer, login: Login):
        self._login = login
        try:
            self.url = httpx2.URL(server.url or "")
            self.client = open_pool(headers=server.headers)
        except (httpx2.InvalidURL, ValueError, ImportError) as error:
            raise UpstreamError(f"its url, headers or proxy cannot be used: {error}") from None

    def owns(self, url: httpx2.URL) -> bool:
        """Whether the server's credentials may be sent there."""
        own = self.url
        upgraded = (own.scheme, url.scheme, own.port, url.port) == ("http", "https", None, None)
        return url.host == own.host and (upgraded or (url.scheme, url.port) == (own.scheme, own.port))

    @asynccontextmanager
    async def open(
        self, method: str, headers: dict[str, str], body: bytes | None = None, url: httpx2.URL | None = None
    ) -> AsyncIterator[httpx2.Response]:
        """Yield a successful response whose body is still to be read."""
        with self._translated():
            request = self.client.build_request(method, url or self.url, headers=headers, content=body)
            response = await self._login.send(request, self._follow)
            try:
                if not response.is_success:
                    raise await _refusal(response)
                yield response
            finally:
                await response.aclose()

    async def _follow(self, request: httpx2.Request) -> httpx2.Response:
        response = await self.client.send(request, stream=True)
        for _ in range(_MAX_REDIRECTS):
            onward = response.next_request
            if onward is None or onward.method != request.method or not self.owns(onward.url):
                break
            await response.aclose()
            response = await self.client.send(onward, stream=True)
        return response

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except _NOT_SENT as error:
            raise Lost(f"cannot connect to {self.url.netloc.decode()}: {_root(error)}", delivered=False) from None
        except httpx2.LocalProtocolError:
            raise Lost("one of its headers holds a character that HTTP does not allow", delivered=False) from None
        except httpx2.HTTPError as error:
            raise Lost(f"the response broke off: {_root(error)}", delivered=True) from None


def is_stream(response: httpx2.Response) -> bool:
    return response.headers.get("content-type", "").lower().startswith("text/event-stream")


async def events(response: httpx2.Response) -> AsyncIterator[httpx2.ServerSentEvent]:
    if not is_stream(response):
        raise CallError("the server did not answer with an event stream")
    try:
        async for event in httpx2.EventSource(response, max_event_size=MAX_RESULT_BYTES):
            yield event
    except httpx2.SSEError:
        raise wire.too_large() from None


async def _refusal(response: httpx2.Response) -> CallError:
    status = response.status_code
    body: Any = ""
    with suppress(httpx2.HTTPError, ValueError):
        body = (await read_body(response, _ERROR_BYTES))[:_ERROR_BYTES].decode(errors="replace")
        body = jsonio.loads(body)
    if isinstance(body, dict) and "jsonrpc" in body and body.get("error"):
        return Rejected(body["error"], status, body)
    message = f"the server answered HTTP {status} {response.reason_phrase}".strip()
    if response.next_request:
        target = response.next_request.url.copy_with(userinfo=b"", query=None)
        message += f"; if {target} is the right server, make that its url"
    elif status == 401:
        message += "; check the credentials in its headers"
    elif wait := response.headers.get("retry-after"):
        message += f" (Retry-After: {wait[:40]})"
    return CallError(message, "unknown" if status >= 500 else "failed", status=status, body=body)


def _root(error: BaseException) -> str:
    """httpx's own message is often empty, or just says that all attempts failed."""
    text = type(error).__name__
    cause: BaseException | None = error
    while isinstance(cause, Exception):
        text = str(cause) or text
        cause = cause.exceptions[0] if isinstance(cause, ExceptionGroup) else cause.__cause__ or cause.__context__
    return text
