"""The HTTP connection pool that MCP servers, APIs and logins use, and the translation of its errors into ours."""

import ssl
from pathlib import Path
from typing import Any

import httpx2

from mcp_codemode.upstreams.base import ConnectionLost, ServerUnreachable
from mcp_codemode.upstreams.http_body import BUDGET_EXTENSION, BodyBudget
from mcp_codemode.upstreams.proxies import proxy_for

_NOT_SENT_ERRORS = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.UnsupportedProtocol)
"""The errors which prove that the server never got the request."""

_CONNECT_SECONDS = 10.0
# Servers commonly close an idle connection after 5 s, and a write that races with the close has an unknown outcome.
_KEEP_ALIVE_SECONDS = 4.0
_COMPRESSIONS = frozenset({"gzip", "x-gzip", "deflate", "br", "zstd"})
_PRIVATE_HEADERS = frozenset({"set-cookie", "set-cookie2", "cookie", "authorization", "proxy-authorization"})


def open_pool(ca_file: Path | None, **options: Any) -> httpx2.AsyncClient:
    """Return a client that limits only the time to connect. Its callers limit the time of a whole request."""
    timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS)
    return httpx2.AsyncClient(transport=_TransportByOrigin(ca_file), timeout=timeout, **options)


class _TransportByOrigin(httpx2.AsyncBaseTransport):
    """Opens a transport for each origin at its first request.

    A bad proxy or certificate setting then fails only the requests that need it.
    """

    def __init__(self, ca_file: Path | None) -> None:
        self._ca_file = ca_file
        self._transports: dict[tuple[str, bytes], httpx2.AsyncHTTPTransport] = {}
        self._body_budget = BodyBudget()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        origin = (request.url.scheme, request.url.netloc)
        if origin not in self._transports:
            self._transports[origin] = self._open_transport(request.url)
        response = await self._transports[origin].handle_async_request(request)
        # Each layer multiplies the work by a thousand, and an inner layer need not give any output that we could count.
        if _count_compressions(response) > 1:
            await response.aclose()
            raise httpx2.DecodingError("its body is compressed more than once")
        response.extensions[BUDGET_EXTENSION] = self._body_budget
        return response

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()

    def _open_transport(self, url: httpx2.URL) -> httpx2.AsyncHTTPTransport:
        limits = httpx2.Limits(max_connections=None, keepalive_expiry=_KEEP_ALIVE_SECONDS)
        ssl_context = self._create_ssl_context()
        try:
            return httpx2.AsyncHTTPTransport(verify=ssl_context, limits=limits, proxy=proxy_for(url))
        except ImportError:
            problem = "a SOCKS proxy needs the socksio package beside the gateway"
        except (ValueError, httpx2.InvalidURL):  # The error's message quotes the address, which may hold a password.
            problem = "the proxy that the environment names is not an http, https or socks5 URL"
        # Raised outside the handlers, so that `cause_of` does not find the library's error behind it.
        raise httpx2.ProxyError(problem)

    def _create_ssl_context(self) -> ssl.SSLContext:
        source = "SSL_CERT_FILE"
        try:
            context = httpx2.create_ssl_context()
            if self._ca_file:
                source = f"its caFile, {self._ca_file},"
                context.load_verify_locations(self._ca_file)
            return context
        except ssl.SSLError:
            problem = "holds no certificate in PEM format, which must be saved as ASCII or UTF-8"
        except OSError as error:
            problem = f"cannot be read: {error.strerror}"
        raise httpx2.ConnectError(f"{source} {problem}")


def _count_compressions(response: httpx2.Response) -> int:
    codings = response.headers.get_list("content-encoding", split_commas=True)
    return sum(coding.strip().lower() in _COMPRESSIONS for coding in codings)


def public_headers(headers: httpx2.Headers) -> dict[str, str]:
    """Return the response headers that a script may see, with lower-case names."""
    return {name: value for name, value in headers.items() if name not in _PRIVATE_HEADERS}


def connection_error(error: Exception, address: str | None) -> ConnectionLost:
    """Translate the library's error for a request to `address`, keeping whether the request may have arrived."""
    cause = cause_of(error)
    if isinstance(error, httpx2.LocalProtocolError):
        return ConnectionLost(cause, delivered=False)
    if isinstance(error, _NOT_SENT_ERRORS):
        return ServerUnreachable(f"cannot connect to {address}: {cause}")
    return ConnectionLost(f"the response from {address} broke off: {cause}", delivered=True)


def cause_of(error: BaseException) -> str:
    """Return the innermost reason for an error. The library's own message is often empty or vague."""
    if isinstance(error, httpx2.LocalProtocolError):  # Its message quotes the header, which may be a secret.
        return "one of its headers holds a character that HTTP does not allow"
    reason = type(error).__name__
    cause: BaseException | None = error
    while isinstance(cause, Exception):
        if isinstance(cause, ssl.SSLCertVerificationError):
            advice = 'If a private authority signed it, name that authority\'s certificate as "caFile"'
            return f"its certificate is not trusted: {cause.verify_message.rstrip('.')}. {advice}"
        reason = str(cause) or reason
        cause = _inner_error(cause)
    return reason


def _inner_error(error: Exception) -> BaseException | None:
    if isinstance(error, ExceptionGroup):
        first: Exception = error.exceptions[0]
        return first
    return error.__cause__ or error.__context__
