"""Matches the config's credentials to the spec's security schemes, and says which of them each operation gets."""

import asyncio
import base64
import math
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import quote_plus, urlencode

import httpx2

from mcp_codemode.common import jsonio
from mcp_codemode.common.budgets import clip
from mcp_codemode.common.errors import CallError, UpstreamError
from mcp_codemode.common.models import MAX_ERROR_BYTES, Json
from mcp_codemode.common.secrets import Masker
from mcp_codemode.config.models import BasicAuth, ClientCredentials, OpenApiServer
from mcp_codemode.config.secret_names import is_secret_name
from mcp_codemode.upstreams.openapi.client import ApiClient, HttpRequest, HttpResponse
from mcp_codemode.upstreams.openapi.media_types import URLENCODED_FORM
from mcp_codemode.upstreams.openapi.spec import Spec, list_at, object_at, text_at
from mcp_codemode.upstreams.openapi.styles import CONTROL_CHARACTER
from mcp_codemode.upstreams.openapi.urls import BaseUrls, display_url, origin

if TYPE_CHECKING:
    from mcp_codemode.upstreams.openapi.oauth import ApiLogin

_RENEW_EARLY_SECONDS = 30
"""A token is renewed this long before it expires, or halfway through a shorter life."""
_TOKEN_REQUEST_SECONDS = 30
_CLIENT_REFUSED_STATUSES = (400, 401, 403, 422)
_AUTH_SCHEME_PREFIX = re.compile(r"^(?:bearer|basic|token) +", re.IGNORECASE)
_COOKIE_NAME = re.compile(r"([^\s;=]+)=")


class ApiSecrets:
    """All the credentials of one API, including those that are too short to be masked in ordinary data."""

    def __init__(self, server: OpenApiServer, gateway_masker: Masker | None = None) -> None:
        self.values = frozenset[str]()
        self.masker = Masker(frozenset(), lambda: self.values, parent=gateway_masker)
        """Masks the gateway's secrets and these. It is for errors and response headers."""
        self.add(value for name, value in server.headers.items() if is_secret_name(name))
        for credential in server.auth.values():
            if isinstance(credential, BasicAuth):
                self.add([credential.password, _basic_header(credential.username, credential.password)])
            elif isinstance(credential, ClientCredentials):
                self.add([credential.client_secret])
            else:
                self.add([credential])

    def add(self, values: Iterable[str]) -> None:
        """Add credentials. Of a header's value such as `Bearer x`, only `x` is the secret."""
        self.values |= {_AUTH_SCHEME_PREFIX.sub("", value) for value in values}


class ClientCredentialsToken:
    """An OAuth access token from the client credentials grant, fetched when first needed and again when stale."""

    def __init__(self, url: str, credentials: ClientCredentials, client: ApiClient, secrets: ApiSecrets) -> None:
        self._url = url
        self._credentials = credentials
        self._client = client
        self._secrets = secrets
        self._lock = asyncio.Lock()
        self._header = ""
        self._stale_at = 0.0

    async def header(self, rejected: str | None = None) -> str:
        """Return a value for the Authorization header, with a new token if the current one is stale or `rejected`."""
        async with self._lock:
            if self._header == rejected or time.monotonic() >= self._stale_at:
                await self._renew()
            return self._header

    async def _renew(self) -> None:
        self._stale_at = 0.0  # If this attempt fails, the next call must try again.
        started = time.monotonic()
        grant = self._read_grant(await self._request_grant())
        self._secrets.add([grant["access_token"]])
        self._header = f"Bearer {grant['access_token']}"
        self._stale_at = math.inf
        with suppress(KeyError, TypeError, ValueError):
            lifetime = float(grant["expires_in"])
            self._stale_at = started + lifetime - min(_RENEW_EARLY_SECONDS, lifetime / 2)

    async def _request_grant(self) -> HttpResponse:
        credentials = self._credentials
        form = {"grant_type": "client_credentials"}
        if credentials.scopes:
            form["scope"] = " ".join(credentials.scopes)
        basic = _basic_header(quote_plus(credentials.client_id), quote_plus(credentials.client_secret))
        self._secrets.add([basic])

        response = await self._post(form, {"authorization": basic})
        if response.status not in _CLIENT_REFUSED_STATUSES:
            return response
        # The standard says that a server takes the client's credentials in the header. Many take them only in the form.
        return await self._post(form | {"client_id": credentials.client_id, "client_secret": credentials.client_secret})

    async def _post(self, form: dict[str, str], extra_headers: dict[str, str] | None = None) -> HttpResponse:
        headers = {"content-type": URLENCODED_FORM, "accept": "application/json"} | (extra_headers or {})
        request = HttpRequest("POST", httpx2.URL(self._url), headers, urlencode(form).encode(), may_change_origin=False)
        try:
            async with asyncio.timeout(_TOKEN_REQUEST_SECONDS):
                return await self._client.send(request, limit=MAX_ERROR_BYTES)
        except (CallError, TimeoutError) as error:
            raise self._error(str(error) or "it did not answer") from None

    def _read_grant(self, response: HttpResponse) -> Json:
        grant: Json = {}
        with suppress(ValueError, TypeError):
            grant = dict(jsonio.loads(response.body))
        if response.status < 300 and text_at(grant, "access_token"):
            return grant
        explanation = f"{text_at(grant, 'error')} {text_at(grant, 'error_description')}".strip()
        explanation = clip(self._secrets.masker.text(explanation), 300) or "without a token"
        raise self._error(f"HTTP {response.status} {explanation}")

    def _error(self, cause: str) -> CallError:
        return CallError(f"Not sent: no OAuth token from {display_url(self._url)}: {cause}")


@dataclass(frozen=True, repr=False)
class Credential:
    """One credential, and where it goes in a request."""

    location: str
    """One of "header", "query" and "cookie"."""
    name: str
    value: "str | ClientCredentialsToken | ApiLogin"
    """The text to send, or an object that provides an OAuth token."""


class ApiAuth:
    """The config's headers and credentials, as one spec wants them sent."""

    def __init__(
        self,
        spec: Spec,
        server: OpenApiServer,
        base_urls: BaseUrls,
        client: ApiClient,
        secrets: ApiSecrets,
        login: "ApiLogin | None",
        operations: Iterable[Json],
    ) -> None:
        """Raises `UpstreamError` if a credential does not fit its scheme."""
        self.headers = _lower_case_headers(server)
        self._default_requirements = list_at(spec.root, "security")
        self._credentials: dict[str, Credential] = {}
        """By the name of the security scheme."""
        if login:
            self._credentials[login.scheme] = Credential("header", "authorization", login)

        schemes = spec.security_schemes()
        for name, configured in server.auth.items():
            # A spec may declare no schemes at all, as GitHub's does. Then any name will do.
            if schemes and name not in schemes:
                raise UpstreamError(f"auth: the spec has no security scheme {name!r}. It has: {', '.join(schemes)}")
            scheme = spec.follow(schemes.get(name)) or {}
            if isinstance(configured, ClientCredentials):
                token = ClientCredentialsToken(_token_url(name, scheme, base_urls), configured, client, secrets)
                self._credentials[name] = Credential("header", "authorization", token)
            else:
                self._credentials[name] = _static_credential(name, scheme, configured)
                secrets.add([str(self._credentials[name].value)])

        self.reserved = self._find_reserved()
        """The location and lower-case name of each parameter that the config fills, and a script may not set."""
        self._unrequired_schemes = self._find_unrequired(operations)
        """The configured schemes that nothing in the spec asks for. They go with every request that takes any."""

    def for_operation(self, operation: Json) -> list[Credential]:
        """Return the credentials to send with one operation, at most one for each place in the request."""
        if operation.get("security") == []:
            return []
        by_place: dict[tuple[str, str], Credential] = {}
        for name in [*self._required_schemes(operation), *self._unrequired_schemes]:
            credential = self._credentials[name]
            is_overridden = credential.location == "header" and credential.name in self.headers
            if not is_overridden:
                by_place.setdefault((credential.location, credential.name), credential)
        return list(by_place.values())

    def _required_schemes(self, operation: Json) -> list[str]:
        """Return the schemes of the first requirement that the config meets: the operation's, or else the spec's."""
        partly_met = []
        for requirement in [*list_at(operation, "security"), *self._default_requirements]:
            if not isinstance(requirement, dict) or not requirement:
                continue
            if requirement.keys() <= self._credentials.keys():
                return list(requirement)
            partly_met += [name for name in requirement if name in self._credentials]
        # No requirement is met in full, but the rest of one may be among the config's `headers`.
        return partly_met

    def _find_reserved(self) -> set[tuple[str, str]]:
        reserved = {("header", name) for name in self.headers}
        reserved |= {(credential.location, credential.name.lower()) for credential in self._credentials.values()}
        reserved |= {("cookie", name.lower()) for name in _COOKIE_NAME.findall(self.headers.get("cookie", ""))}
        if any(location == "cookie" for location, _ in reserved):
            reserved.add(("header", "cookie"))
        return reserved

    def _find_unrequired(self, operations: Iterable[Json]) -> list[str]:
        if not self._credentials:
            return []
        requirements = list(self._default_requirements)
        for operation in operations:
            requirements += list_at(operation, "security")
        required: set[str] = set()
        for requirement in requirements:
            if isinstance(requirement, dict):
                required.update(requirement)
        return [name for name in self._credentials if name not in required]


def headers_to_try(server: OpenApiServer) -> Iterator[dict[str, str]]:
    """Yield the headers to try in turn on the spec's own URL, before the spec has said how credentials are sent."""
    headers = _lower_case_headers(server)
    yield headers
    if "authorization" in headers:
        return
    for name, configured in server.auth.items():
        if not isinstance(configured, ClientCredentials):
            yield headers | {"authorization": str(_static_credential(name, {}, configured).value)}


def _lower_case_headers(server: OpenApiServer) -> dict[str, str]:
    return {name.lower(): value for name, value in server.headers.items()}


def _static_credential(name: str, scheme: Json, configured: str | BasicAuth) -> Credential:
    """Fit a key, a token or a password to its scheme, which is empty if unknown. Raises `UpstreamError`."""
    kind = text_at(scheme, "scheme" if scheme.get("type") == "http" else "type").lower()
    if isinstance(configured, BasicAuth):
        if kind not in ("basic", ""):
            raise UpstreamError(f"auth.{name}: this scheme is {kind}, which takes no username and password")
        return Credential("header", "authorization", _basic_header(configured.username, configured.password))

    value = configured.strip()
    if CONTROL_CHARACTER.search(value):
        raise UpstreamError(f"auth.{name} holds a line break or another control character")
    if kind == "apikey":
        return _api_key_credential(name, scheme, value)
    if kind == "basic":
        raise UpstreamError(f'auth.{name}: this scheme is basic, which takes {{"username", "password"}}')
    if kind in ("digest", "mutualtls"):
        raise UpstreamError(f"auth.{name}: {kind} authentication is not supported")

    if " " not in value:  # Otherwise it has its own prefix, as in `Token abc`.
        prefix = "Bearer" if kind in ("", "bearer", "oauth2", "openidconnect") else text_at(scheme, "scheme")
        value = f"{prefix} {value}"
    return Credential("header", "authorization", value)


def _api_key_credential(name: str, scheme: Json, value: str) -> Credential:
    location = text_at(scheme, "in").lower()
    parameter_name = text_at(scheme, "name")
    if location not in ("header", "query", "cookie") or not parameter_name:
        raise UpstreamError(f'auth.{name}: the spec does not say where this key goes. Put it in "headers"')
    if location == "header":
        parameter_name = parameter_name.lower()
    return Credential(location, parameter_name, value)


def _token_url(name: str, scheme: Json, base_urls: BaseUrls) -> str:
    """Return the token URL of the client credentials flow, or else of Swagger's one flow, or else of any flow."""
    flows = object_at(scheme, "flows")
    for flow in (flows.get("clientCredentials"), scheme, *flows.values()):
        declared = text_at(flow, "tokenUrl")
        if not declared:
            continue
        url = base_urls.oauth_url(declared)
        if origin(url):
            return url
    raise UpstreamError(f"auth.{name}: the spec gives this scheme no tokenUrl, so it takes a token and no clientId")


def _basic_header(username: str, password: str) -> str:
    encoded = base64.b64encode(f"{username}:{password}".encode()).decode()
    return f"Basic {encoded}"
