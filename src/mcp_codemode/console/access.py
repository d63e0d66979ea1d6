"""Lets in only a browser that has signed in with a one-time code. Every secret is kept in this process alone.

Browsers send a loopback cookie to every port. So the pages lie under a random path, and the cookie is for that path
only: another local server neither gets it, nor knows which address would make the browser send it.
"""

import hashlib
import hmac
import secrets
import time
from collections.abc import Collection
from typing import NamedTuple

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mcp_codemode.console.rendering import templates
from mcp_codemode.console.state import ConsoleState
from mcp_codemode.server.http_listener import answer_and_close, connection_of

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # With no-referrer, our own forms would be sent with no Origin to check.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _SignInCode(NamedTuple):
    """What a one-time code is good for."""

    expires: float
    page: str


class ConsoleAccess:
    """Issues the sign-in codes and the cookie, and checks each request's host, origin and cookie."""

    def __init__(self, port: int) -> None:
        self.home = f"/{secrets.token_urlsafe(12)}"
        self._port = port
        # Browsers leave the default port out.
        self._hosts = {f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")}
        self._cookie_name = f"codemode-{secrets.token_hex(4)}"
        self._cookie = secrets.token_urlsafe(32)
        self._codes: dict[bytes, _SignInCode] = {}

    def new_address(self, page: str, seconds: float) -> str:
        """An address that signs one browser in, within this time, and takes it to this page."""
        code = secrets.token_urlsafe(24)
        self._codes[_digest(code)] = _SignInCode(time.time() + seconds, page)
        return f"http://127.0.0.1:{self._port}/?code={code}"

    def intercept(self, request: Request) -> Response | None:
        """Return the response for a request that must not reach the pages, and None for one that may."""
        host = request.headers.get("host", "").lower()
        if host not in self._hosts:
            return PlainTextResponse(f"The console answers only at 127.0.0.1:{self._port}.", 421)
        if not is_same_origin(request, [f"http://{host}"]):
            return PlainTextResponse("The console takes requests only from its own pages.", 403)
        if request.scope["path"].startswith("/static/") or self.is_signed_in(request):
            return None
        return self._sign_in(request) or templates.TemplateResponse(
            request, "signed_out.html", {"static": "/static"}, status_code=403
        )

    def _sign_in(self, request: Request) -> Response | None:
        """Use up the request's code, and set the cookie. Return None if it has no valid code."""
        if request.scope["path"] != "/" or request.method != "GET":
            return None
        code = self._codes.pop(_digest(request.query_params.get("code", "")), None)
        if code is None or time.time() >= code.expires:
            return None
        response = RedirectResponse(f"{self.home}/{code.page}", 303)
        response.set_cookie(self._cookie_name, self._cookie, path=self.home, httponly=True, samesite="lax")
        return response

    def is_signed_in(self, request: Request) -> bool:
        return hmac.compare_digest(_digest(request.cookies.get(self._cookie_name, "")), _digest(self._cookie))


class AccessCheck:
    """An ASGI app that applies `ConsoleAccess` to every request, and adds the security headers to every response."""

    def __init__(self, app: ASGIApp, access: ConsoleAccess, console: ConsoleState) -> None:
        self._console = console
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        send_protected = with_security_headers(send)
        scope["console"] = self._console
        request = Request(scope)
        response = self._access.intercept(request)
        if response:
            await answer_and_close(response, scope, receive, send_protected)
            return
        connection = connection_of(scope)
        # The styles and scripts need no sign-in, so requests for them must not count against the user's connections.
        if not connection.assign("user" if self._access.is_signed_in(request) else "anyone"):
            busy = PlainTextResponse("The console has too many requests in progress. Close some tabs.", 429)
            await answer_and_close(busy, scope, receive, send_protected)
            return
        with connection.busy():
            await self._app(scope, receive, send_protected)


def with_security_headers(send: Send) -> Send:
    async def send_protected(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            for name, value in _HEADERS.items():
                headers.setdefault(name, value)
        await send(message)

    return send_protected


def is_same_origin(request: Request, own_origins: Collection[str]) -> bool:
    origin = request.headers.get("origin")
    if origin is None:
        return request.method in ("GET", "HEAD")  # Browsers send an Origin with everything else.
    return origin in own_origins


def _digest(text: str) -> bytes:
    """Secrets are looked up and compared by their digests, so that timing tells nothing about them."""
    return hashlib.sha256(text.encode(errors="replace")).digest()
