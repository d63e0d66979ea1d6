"""Sends requests over pooled connections. Credentials stay on their origin, and only what is safe is sent twice."""

import asyncio
import logging
import time
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from email.utils import mktime_tz, parsedate_tz
from http.cookiejar import CookieJar, DefaultCookiePolicy
from urllib.parse import unquote_plus

import httpx2

from mcp_codemode.errors import CallError
from mcp_codemode.models import MAX_RESULT_BYTES, Call
from mcp_codemode.upstreams.http import NOT_SENT, open_pool, read_body
from mcp_codemode.upstreams.openapi.servers import origin
from mcp_codemode.version import __version__

MAX_REDIRECTS = 10
MAX_RETRIES = 5
MAX_ERROR_BYTES = 1024 * 1024
_LONGEST_WAIT_SECONDS = 60.0
# A retry is worth its wait only if this much of the call's time is left for the answer.
_ANSWER_SECONDS = 0.25
_USUAL_HEADERS = {"user-agent": f"mcp-codemode/{__version__}", "accept": "*/*", "accept-encoding": "gzip, deflate"}
_NOT_SENT = (*NOT_SENT, httpx2.LocalProtocolError)

# The library logs URLs and response headers, which may hold a key that is too short for the gateway's masking.
_is_sending = ContextVar("is_sending", default=False)
for _name in ("httpx2", "httpcore2.http11", "httpcore2.http2"):
    logging.getLogger(_name).addFilter(lambda _: not _is_sending.get())


@dataclass(frozen=True)
class Outgoing:
    method: str
    url: httpx2.URL = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    """With lower-case names."""
    body: bytes | None = field(default=None, repr=False)
    keys: dict[str, str] = field(default_factory=dict, repr=False)
    """Credentials that go in the query: each name, and its encoded `name=value`."""
    may_leave: bool = True
    """Whether a redirect to another origin is followed."""


@dataclass(frozen=True)
class HttpResponse:
    status: int
    headers: httpx2.Headers
    body: bytes
    url: httpx2.URL
    may_have_acted: bool = False
    """Whether an earlier request of the same call may have taken effect, whatever this answer says."""


class Client:
    def __init__(self) -> None:
        self._pool: httpx2.AsyncClient | None = None

    async def close(self) -> None:
        if self._pool:
            await self._pool.aclose()

    async def send(self, request: Outgoing, call: Call | None = None, *, limit: int = MAX_RESULT_BYTES) -> HttpResponse:
        """The last answer, after redirects and retries. Raises `CallError` if there is none."""
        redirects = retries = 0
        acted = was_lost = False
        repeatable = call is not None and call.repeatable
        while True:
            if call:
                call.sent = True
            try:
                answer = await self._exchange(request, limit)
            except CallError as error:
                acted |= error.outcome == "unknown"
                if repeatable and error.outcome == "unknown" and error.status is None and not was_lost:
                    was_lost = True
                    continue
                if call:
                    call.sent = acted
                raise CallError(str(error), "unknown" if acted else "failed", status=error.status) from None
            if redirects < MAX_REDIRECTS and (onward := _redirected(request, answer)):
                acted |= onward.method != request.method
                request, redirects = onward, redirects + 1
            elif call and repeatable and retries < MAX_RETRIES and (wait := _wait(answer, call)) is not None:
                acted |= answer.status == 503
                call.sent, retries = acted, retries + 1
                await asyncio.sleep(wait)
            else:
                return replace(answer, may_have_acted=True) if acted else answer

    async def _exchange(self, request: Outgoing, limit: int) -> HttpResponse:
        url = _with_keys(request.url, request.keys, send=True)
        headers = [(name.encode(), value.encode()) for name, value in (_USUAL_HEADERS | request.headers).items()]
        token = _is_sending.set(True)
        try:
            pool = self._pool or self._open()
            response = await pool.send(
                pool.build_request(request.method, url, headers=headers, content=request.body), stream=True
            )
            try:
                return HttpResponse(response.status_code, response.headers, await _read(response, limit), request.url)
            finally:
                await response.aclose()
        except _NOT_SENT as error:
            # The library quotes the header that it refuses.
            cause = "a header is not valid HTTP" if isinstance(error, httpx2.LocalProtocolError) else _cause(error)
            raise CallError(f"cannot connect to {origin(url)}: {cause}") from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise CallError(f"the answer from {origin(url)} broke off: {_cause(error)}", "unknown") from None
        finally:
            _is_sending.reset(token)

    def _open(self) -> httpx2.AsyncClient:
        try:
            self._pool = open_pool(
                # A cookie that one call earned must not vouch for the next, which may be another caller's.
                cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            )
        except (ValueError, ImportError, OSError) as error:
            raise CallError(f"the environment's proxy or certificate settings cannot be used: {error}") from None
        return self._pool


async def _read(response: httpx2.Response, limit: int) -> bytes:
    if not response.is_success:  # Its status is news enough, even if the body is endless or breaks off.
        body = bytearray()
        with suppress(httpx2.HTTPError):
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MAX_ERROR_BYTES:
                    break
        return bytes(body[:MAX_ERROR_BYTES])
    announced = response.headers.get("content-length", "") if response.request.method != "HEAD" else ""
    if not announced.isdecimal() or int(announced) <= limit:
        whole = await read_body(response, limit)
        if len(whole) <= limit:
            return whole
    message = f"the response (HTTP {response.status_code}) is larger than the limit of {limit >> 20} MB"
    raise CallError(message, "unknown", status=response.status_code)


def _redirected(request: Outgoing, answer: HttpResponse) -> Outgoing | None:
    if answer.status not in (301, 302, 303, 307, 308) or "location" not in answer.headers:
        return None
    try:
        url = _with_keys(request.url.join(answer.headers["location"]), request.keys, send=False)
    except (httpx2.InvalidURL, ValueError):
        return None
    if request.method not in ("GET", "HEAD"):
        if answer.status == 303 or (answer.status, request.method) == (302, "POST"):
            headers = {name: value for name, value in request.headers.items() if not name.startswith("content-")}
            request = replace(request, method="GET", headers=headers, body=None)
        elif answer.status not in (307, 308):
            return None  # A browser would turn this write into a read, and report success.
    if origin(url) == origin(request.url):
        return replace(request, url=url)
    if not origin(url) or not request.may_leave or request.method not in ("GET", "HEAD"):
        return None
    return Outgoing(request.method, url, {n: request.headers[n] for n in ("accept", "range") if n in request.headers})


def _with_keys(url: httpx2.URL, keys: dict[str, str], *, send: bool) -> httpx2.URL:
    """The URL with its query's credentials put in or, since a redirect may echo them, taken out."""
    if not keys:
        return url
    pairs = [pair for pair in url.query.decode().split("&") if pair and unquote_plus(pair.split("=")[0]) not in keys]
    return url.copy_with(query="&".join([*pairs, *keys.values()] if send else pairs).encode() or None)


def _wait(answer: HttpResponse, call: Call) -> float | None:
    """The seconds that a busy server asks for, if the call has that long."""
    if answer.status not in (429, 503):
        return None
    asked = answer.headers.get("retry-after", "")
    try:
        date = parsedate_tz(asked)
        seconds = max(mktime_tz(date) - time.time(), 0) if date else float(asked)
    except (ValueError, OverflowError):
        return None
    left = _LONGEST_WAIT_SECONDS if call.deadline is None else call.deadline - asyncio.get_running_loop().time()
    return seconds if 0 <= seconds <= left - _ANSWER_SECONDS else None


def _cause(error: BaseException) -> str:
    """The innermost reason, since the library's own message is often empty."""
    inner = error.exceptions[0] if isinstance(error, ExceptionGroup) else error.__cause__ or error.__context__
    deeper = _cause(inner) if isinstance(inner, OSError | ExceptionGroup) or (inner and not str(error)) else ""
    return deeper or str(error) or type(error).__name__
