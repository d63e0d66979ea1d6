"""The issuer's metadata and signing keys. Keys that have been fetched keep working while the issuer is away."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import httpx2
import jwt

from mcp_codemode.common import jsonio
from mcp_codemode.common.budgets import clip
from mcp_codemode.common.errors import CodemodeError
from mcp_codemode.common.models import Json
from mcp_codemode.common.urls import is_secure_url
from mcp_codemode.upstreams.http import cause_of, open_pool
from mcp_codemode.upstreams.http_body import read_body

logger = logging.getLogger(__name__)

REFRESH_SECONDS = 300
"""How often the keys are fetched unasked, so that one which the issuer has withdrawn stops working."""
UNKNOWN_KEY_SECONDS = 5
"""After a fetch that did not bring a token's key, no token causes another for this long. Anyone can send tokens."""
RETRY_SECONDS = 1
"""The same, after a fetch that failed."""
REQUEST_SECONDS = 4
CLOCK_SKEW_SECONDS = 30
"""How far the issuer's clock may be ahead of ours. A token's expiry gets no such allowance."""
MAX_DOCUMENT_BYTES = 1 << 20

# None of these is symmetric, so a public key can never serve as the secret.
_KEY_TYPE_BY_ALGORITHM = {
    **dict.fromkeys(("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"), "RSA"),
    **dict.fromkeys(("ES256", "ES384", "ES512"), "EC"),
    "EdDSA": "OKP",
}


class InvalidToken(CodemodeError):
    """A token proves nothing. The message says why, and quotes nothing from the token."""


class IssuerUnavailable(CodemodeError):
    """The issuer cannot be reached, or its answer cannot be used."""


class _UnknownKey(InvalidToken):
    """None of the keys at hand has signed a token."""


@dataclass(frozen=True)
class _SigningKey:
    """One of the issuer's public keys."""

    jwk: jwt.PyJWK
    algorithm: str | None
    """The one algorithm that the issuer allows for it, if it names one."""

    def fits(self, header: Json) -> bool:
        if self.algorithm not in (None, header["alg"]) or self.jwk.key_type != _KEY_TYPE_BY_ALGORITHM[header["alg"]]:
            return False
        return header.get("kid") in (None, self.jwk.key_id)


class OidcIssuer:
    """One issuer. Nothing is fetched from an address that a token names."""

    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        self._metadata: Json | None = None
        self._keys: list[_SigningKey] = []
        self._fetching: asyncio.Task[None] | None = None
        self._failure: str | None = None
        self._next_fetch_at = 0.0

    async def keep_keys_fresh(self) -> None:
        """Fetch the keys now and then, until cancelled."""
        while True:
            await self._refresh()
            await asyncio.sleep(UNKNOWN_KEY_SECONDS if self._metadata is None else REFRESH_SECONDS)

    async def endpoint(self, name: str) -> str:
        """Return the URL that the metadata has under this name. Raises `IssuerUnavailable`."""
        if self._metadata is None and time.monotonic() >= self._next_fetch_at:
            await self._refresh()
        if self._metadata is None:
            raise IssuerUnavailable(self._failure)
        return _secure_url_in(self._metadata, name)

    def supported(self, name: str) -> list[Any]:
        """Return a list from the metadata, such as `scopes_supported`. It is empty if that is not known."""
        values = (self._metadata or {}).get(name)
        return values if isinstance(values, list) else []

    async def verify(self, token: str, audiences: Sequence[str]) -> Json:
        """Return the claims of a token that is signed by this issuer, for one of these audiences, and in date.

        Raises `InvalidToken`, or `IssuerUnavailable` if the token's key is not at hand and cannot be fetched.
        """
        header = _header_of(token)
        with suppress(_UnknownKey):
            return self._decode(token, header, audiences)

        was_fetched = time.monotonic() >= self._next_fetch_at
        if was_fetched:  # The issuer may have rotated its keys.
            await self._refresh()
        if self._failure:
            raise IssuerUnavailable(self._failure)
        try:
            return self._decode(token, header, audiences)
        except _UnknownKey:
            if was_fetched:
                self._next_fetch_at = time.monotonic() + UNKNOWN_KEY_SECONDS
            raise

    def _decode(self, token: str, header: Json, audiences: Sequence[str]) -> Json:
        for key in self._keys:
            if key.fits(header):
                with suppress(jwt.InvalidSignatureError):
                    return self._decode_with(key, token, header["alg"], audiences)
        raise _UnknownKey("The token is not signed with any of the issuer's keys.")

    def _decode_with(self, key: _SigningKey, token: str, algorithm: str, audiences: Sequence[str]) -> Json:
        assert self._metadata
        try:
            claims: Json = jwt.decode(
                token,
                key.jwk.key,
                [algorithm],
                options={"require": ["exp", "iss", "aud", "sub"]},
                audience=audiences,
                issuer=[self._metadata["issuer"]],
                leeway=CLOCK_SKEW_SECONDS,
            )
        except jwt.InvalidSignatureError:
            raise
        except jwt.InvalidAudienceError:
            raise InvalidToken(f"The token's audience is not {' or '.join(audiences)}.") from None
        except jwt.InvalidIssuerError:
            raise InvalidToken(f"The token's issuer is not {self._metadata['issuer']}.") from None
        except (jwt.PyJWTError, TypeError, ValueError, OverflowError) as error:
            raise InvalidToken(f"The token is not valid: {clip(str(error), 100)}.") from None
        if float(claims["exp"]) <= time.time():
            raise InvalidToken("The token has expired.")
        return claims

    async def _refresh(self) -> None:
        """Fetch the metadata and the keys, or wait for the fetch that is under way."""
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch())
        await asyncio.shield(self._fetching)

    async def _fetch(self) -> None:
        try:
            metadata = await fetch_json(httpx2.Request("GET", f"{self._url}/.well-known/openid-configuration"))
            if str(metadata.get("issuer")).rstrip("/") != self._url:
                named = clip(str(metadata.get("issuer")), 200)
                raise IssuerUnavailable(
                    f"it calls itself {named!r}. If that is right, make it codemode.http.oidc.issuer"
                )
            key_set = await fetch_json(httpx2.Request("GET", _secure_url_in(metadata, "jwks_uri")))
            self._keys = _signing_keys(key_set)
        except IssuerUnavailable as error:
            if self._failure != str(error):
                logger.warning("The keys of the issuer %s cannot be fetched: %s", self._url, error)
            self._failure = str(error)
            self._next_fetch_at = time.monotonic() + RETRY_SECONDS
            return
        self._metadata = metadata
        self._failure = None


async def fetch_json(request: httpx2.Request) -> Json:
    """Send a request to the issuer, and return the JSON object of its answer. Raises `IssuerUnavailable`."""
    request.headers["accept"] = "application/json"
    request.headers["user-agent"] = "mcp-codemode"
    try:
        async with asyncio.timeout(REQUEST_SECONDS), open_pool(None) as client:
            response = await client.send(request, stream=True)
            body = await read_body(response, MAX_DOCUMENT_BYTES)
    except TimeoutError:
        raise IssuerUnavailable(f"it did not answer within {REQUEST_SECONDS} s") from None
    except httpx2.HTTPError as error:
        raise IssuerUnavailable(cause_of(error).partition(". If a private")[0]) from None

    document = None
    with suppress(ValueError):
        document = jsonio.loads(body)
    if response.is_success and isinstance(document, dict):
        return document
    problem = f"{request.url.path} answered HTTP {response.status_code}"
    if not isinstance(document, dict):
        raise IssuerUnavailable(f"{problem}, without a JSON object")
    details = " ".join(str(document[name]) for name in ("error", "error_description") if name in document)
    raise IssuerUnavailable(f"{problem} {clip(details, 300)}".strip())


def _header_of(token: str) -> Json:
    try:
        header: Json = jwt.get_unverified_header(token)
    except (jwt.PyJWTError, ValueError, RecursionError):
        raise InvalidToken("The token is neither a caller's token nor a JWT.") from None
    if not isinstance(header.get("alg"), str) or header["alg"] not in _KEY_TYPE_BY_ALGORITHM:
        raise InvalidToken("The token is not signed with a public-key algorithm.")
    return header


def _secure_url_in(metadata: Json, name: str) -> str:
    url = metadata.get(name)
    if not isinstance(url, str) or not is_secure_url(url):
        raise IssuerUnavailable(f"its metadata has no https URL as {name}")
    return url


def _signing_keys(key_set: Json) -> list[_SigningKey]:
    """A set may also have keys for encryption, or of kinds that we do not know."""
    listed = key_set.get("keys")
    if not isinstance(listed, list):
        raise IssuerUnavailable("its jwks_uri gave no list of keys")
    keys = []
    for data in listed:
        if isinstance(data, dict) and data.get("use", "sig") == "sig":
            with suppress(jwt.PyJWTError, TypeError, ValueError):
                keys.append(_SigningKey(jwt.PyJWK(data), data.get("alg")))
    return keys
