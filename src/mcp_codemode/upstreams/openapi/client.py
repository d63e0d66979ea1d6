"""Sends an API's requests and follows their redirects. Credentials stay on their origin, and no write is sent twice."""

import logging
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from http.cookiejar import CookieJar, DefaultCookiePolicy
from pathlib import Path

import httpx2

from mcp_codemode.common.errors import CallError
from mcp_codemode.common.models import MAX_ERROR_BYTES, MAX_RESULT_BYTES, UpstreamCall
from mcp_codemode.common.version import __version__
from mcp_codemode.upstreams.base import ConnectionLost, ServerUnreachable
from mcp_codemode.upstreams.http import connection_error, open_pool
from mcp_codemode.upstreams.http_body import read_body, read_error_body
from mcp_codemode.upstreams.openapi.redirects import READ_METHODS, RedirectMeaning, meaning_of
from mcp_codemode.upstreams.openapi.urls import origin, split_query, with_query

MAX_REDIRECTS = 10
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_DEFAULT_HEADERS = {"user-agent": f"mcp-codemode/{__version__}", "accept": "*/*", "accept-encoding": "gzip, deflate"}
_HEADERS_FOR_OTHER_ORIGINS = ("accept", "range")

# The library logs URLs and response headers, which may hold a key that is too short for the gateway's masking.
_is_sending = ContextVar("is_sending", default=False)
for _name in ("httpx2", "httpcore2.http11", "httpcore2.http2"):
    logging.getLogger(_name).addFilter(lambda _: not _is_sending.get())


@dataclass(frozen=True)
class HttpRequest:
    """A request to an API. The parts that may hold credentials are left out of its repr."""

    method: str
    url: httpx2.URL = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    """The headers, with lower-case names."""
    body: bytes | None = field(default=None, repr=False)
    query_credentials: dict[str, str] = field(default_factory=dict, repr=False)
    """By name, the encoded `name=value` of each credential that is added to the query when the request is sent."""
    may_change_origin: bool = True
    """Whether a redirect to another origin is followed."""
    declared_statuses: frozenset[str] = frozenset()
    """The statuses that the spec lists for the operation."""
    has_arguments_in_query: bool = True
    """Whether the query holds a call's arguments. That of a spec's URL does not, nor one that a redirect made up."""


@dataclass(frozen=True)
class HttpResponse:
    """The last response to a request, after any redirects."""

    status: int
    headers: httpx2.Headers
    body: bytes
    url: httpx2.URL
    may_have_acted: bool = False
    """Whether an earlier request of the same call may have taken effect, whatever this response says."""
    redirected_from: httpx2.URL | None = None
    """Where the call's first request went, if that was redirected."""
    not_followed_because: str | None = None
    """For a redirect that was not followed because of what it means, the explanation for the model."""

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "")


class ApiClient:
    """The HTTP client of one API. Its connection pool is opened at the first request."""

    def __init__(self, ca_file: Path | None) -> None:
        self._ca_file = ca_file
        self._pool: httpx2.AsyncClient | None = None

    async def close(self) -> None:
        if self._pool:
            await self._pool.aclose()

    async def send(
        self, request: HttpRequest, call: UpstreamCall | None = None, *, limit: int = MAX_RESULT_BYTES
    ) -> HttpResponse:
        """Send a request, follow its redirects, and return the last response. Raises `CallError` if there is none.

        A repeatable `call` is sent once more if its connection is lost.
        """
        first_url = request.url
        redirects = 0
        may_have_acted = False
        may_retry = call is not None and call.repeatable
        while True:
            if call:
                call.sent = True
            try:
                response = await self._send_once(request, limit)
            except CallError as error:
                if error.outcome == "unknown":
                    may_have_acted = True
                if may_retry and isinstance(error, ConnectionLost) and error.delivered:
                    may_retry = False
                    continue
                if call:
                    call.sent = may_have_acted
                    call.is_unanswered = isinstance(error, ConnectionLost)
                    call.found_unreachable = isinstance(error, ServerUnreachable) and not redirects
                raise CallError(str(error), "unknown" if may_have_acted else "failed", status=error.status) from None
            if redirects:
                response = replace(response, redirected_from=first_url)

            target = _redirect_target(request, response)
            if target is None:
                break
            meaning = _meaning_of_redirect(request, response.status, target)
            if _may_have_been_applied(request, response.status, meaning):
                may_have_acted = True
            if not meaning.is_followed:
                response = replace(response, not_followed_because=meaning.value)
                break
            next_request = _redirected_request(request, target, meaning, first_url)
            if next_request is None or redirects == MAX_REDIRECTS:
                break
            request = next_request
            redirects += 1

        return replace(response, may_have_acted=True) if may_have_acted else response

    async def _send_once(self, request: HttpRequest, limit: int) -> HttpResponse:
        url = _with_query_credentials(request.url, request.query_credentials)
        headers = [(name.encode(), value.encode()) for name, value in (_DEFAULT_HEADERS | request.headers).items()]
        context_token = _is_sending.set(True)
        try:
            pool = self._pool or self._open_pool()
            built = pool.build_request(request.method, url, headers=headers, content=request.body)
            response = await pool.send(built, stream=True)
            try:
                body = await _read_response_body(response, limit)
            finally:
                await response.aclose()
            return HttpResponse(response.status_code, response.headers, body, request.url)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise connection_error(error, origin(url)) from None
        finally:
            _is_sending.reset(context_token)

    def _open_pool(self) -> httpx2.AsyncClient:
        # No cookies are kept. One that a call received must not authenticate the next, which may be another caller's.
        self._pool = open_pool(self._ca_file, cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])))
        return self._pool


async def _read_response_body(response: httpx2.Response, limit: int) -> bytes:
    if not response.is_success:
        return await read_error_body(response, MAX_ERROR_BYTES)
    if not _announces_more_than(response, limit):
        body = await read_body(response, limit)
        if len(body) <= limit:
            return body
    message = f"the response (HTTP {response.status_code}) is larger than the limit of {limit >> 20} MB"
    raise CallError(message, "unknown", status=response.status_code)


def _announces_more_than(response: httpx2.Response, limit: int) -> bool:
    if response.request.method == "HEAD":  # Its Content-Length is that of a body that is not sent.
        return False
    length = response.headers.get("content-length", "")
    return length.isdecimal() and int(length) > limit


def _redirect_target(request: HttpRequest, response: HttpResponse) -> httpx2.URL | None:
    """Return where a response redirects to, or None if it is not a valid redirect."""
    if response.status not in _REDIRECT_STATUSES or "location" not in response.headers:
        return None
    try:
        target = request.url.join(response.headers["location"])
        return _without_query_credentials(target, request.query_credentials)  # The server may have echoed them.
    except (httpx2.InvalidURL, ValueError):
        return None


def _meaning_of_redirect(request: HttpRequest, status: int, target: httpx2.URL) -> RedirectMeaning:
    if request.method in READ_METHODS and not request.has_arguments_in_query:
        return RedirectMeaning.REPEAT  # Only lost arguments could be a reason not to follow it.
    return meaning_of(status, request.method, request.url, target, request.declared_statuses)


def _may_have_been_applied(request: HttpRequest, status: int, meaning: RedirectMeaning) -> bool:
    """Whether a redirected request may have had an effect. Servers send most redirects after applying a write, too."""
    if request.method in READ_METHODS:
        return False
    return status not in (307, 308) and meaning is not RedirectMeaning.MOVED


def _redirected_request(
    request: HttpRequest, target: httpx2.URL, meaning: RedirectMeaning, first_url: httpx2.URL
) -> HttpRequest | None:
    """Return the request that follows a redirect, or None if it may not go to the target's origin."""
    if not any(name in target.params for name in first_url.params):
        request = replace(request, has_arguments_in_query=False)
    if meaning is RedirectMeaning.FETCH:
        headers = {name: value for name, value in request.headers.items() if not name.startswith("content-")}
        request = replace(request, method="GET", headers=headers, body=None)
    if origin(target) == origin(request.url):
        return replace(request, url=target)

    if not origin(target) or not request.may_change_origin or request.method not in READ_METHODS:
        return None
    # The request is built anew, so that it takes no credentials to the other origin.
    return HttpRequest(
        request.method,
        target,
        {name: request.headers[name] for name in _HEADERS_FOR_OTHER_ORIGINS if name in request.headers},
        declared_statuses=request.declared_statuses,
        has_arguments_in_query=request.has_arguments_in_query,
    )


def _with_query_credentials(url: httpx2.URL, credentials: dict[str, str]) -> httpx2.URL:
    if not credentials:
        return url
    return with_query(url, [*_query_pairs_except(url, credentials), *credentials.values()])


def _without_query_credentials(url: httpx2.URL, credentials: dict[str, str]) -> httpx2.URL:
    if not credentials:
        return url
    return with_query(url, _query_pairs_except(url, credentials))


def _query_pairs_except(url: httpx2.URL, names: dict[str, str]) -> list[str]:
    return [pair.text for pair in split_query(url.query.decode()) if pair.name not in names]
