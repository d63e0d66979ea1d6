"""Decides whether an HTTP request may reach the MCP endpoint, and who sent it."""

import hashlib
import hmac
import socket
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from mcp_codemode.catalog.globs import matcher
from mcp_codemode.common.callers import ANONYMOUS, CONFIGURED_PREFIX, SIGNED_IN_PREFIX, TOKEN_HOLDER, Identity
from mcp_codemode.common.urls import is_loopback
from mcp_codemode.config.models import Http
from mcp_codemode.server.message_limits import error_line
from mcp_codemode.server.oidc.issuer import InvalidToken, IssuerUnavailable
from mcp_codemode.server.oidc.tokens import InsufficientScope, NotAdmitted, OidcSignIn

RETRY_AFTER = {"Retry-After": "5"}


def error_response(reason: str, status: int, headers: dict[str, str] | None = None) -> Response:
    """The body is a JSON-RPC error, because clients pass the message of one on."""
    return Response(error_line(None, reason), status, headers, "application/json")


class HttpAuthenticator:
    """Checks a request's Host, Origin and bearer token against one version of the settings.

    `own_token` is the token that the gateway generated, and `is_open` admits everyone. Both count only while the
    settings have no callers. With none of the three, nobody is admitted.
    """

    def __init__(
        self,
        settings: Http,
        bound_to: str,
        *,
        own_token: str | None = None,
        is_open: bool = False,
        sign_in: OidcSignIn | None = None,
    ) -> None:
        self.settings = settings
        self._sign_in = sign_in
        self._is_open = is_open and not settings.has_callers
        self._token_digests = {
            CONFIGURED_PREFIX + name: _digest(caller.token) for name, caller in settings.callers.items()
        }
        self._token_advice = "Send a caller's token as `Authorization: Bearer`."
        if sign_in:
            self._token_advice = "Sign in with your host, or send a caller's token as `Authorization: Bearer`."
        if own_token is not None and not settings.has_callers:
            self._token_digests[TOKEN_HOLDER] = _digest(own_token)
            self._token_advice = "Send `Authorization: Bearer` with the token in the state folder's file http-token."

        self._is_bound_to_loopback = is_loopback(bound_to)
        self._own_names = {bound_to.lower()}
        if not self._is_bound_to_loopback:
            self._own_names.add(socket.gethostname().lower())
        if settings.public_url:
            self._own_names.add(_hostname(settings.public_url))
        self._is_listed_host = matcher(tuple(host.lower() for host in settings.allowed_hosts))
        self._is_listed_origin = matcher(tuple(origin.lower().rstrip("/") for origin in settings.allowed_origins))

    def check_host_and_origin(self, request: Request) -> Response | None:
        """Return a refusal if a web page may have made the user's browser send the request."""
        host = request.headers.get("host", "").lower()
        if not self._allows_host(host, request):
            return PlainTextResponse("This Host is not allowed. List it in codemode.http.allowedHosts.", 421)
        origin = request.headers.get("origin")
        if origin is not None and not self._allows_origin(origin.lower(), host):
            return PlainTextResponse("This Origin is not allowed. List it in codemode.http.allowedOrigins.", 403)
        return None

    def _allows_host(self, host: str, request: Request) -> bool:
        name = _hostname(f"//{host}")
        if is_loopback(name) or name in self._own_names:
            return True
        local_address = request.scope.get("server")
        if local_address and name == local_address[0]:
            return True
        return self._is_listed_host((host, name))

    def _allows_origin(self, origin: str, host: str) -> bool:
        if origin in (f"http://{host}", f"https://{host}", self.settings.public_url):
            return True
        if self._is_bound_to_loopback and is_loopback(_hostname(origin)):
            return True
        return self._is_listed_origin((origin,))

    async def identify(self, request: Request) -> Identity | Response:
        """Return who sent a request, or the refusal to send."""
        if self._is_open:
            return Identity(ANONYMOUS)
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        token = token.strip()
        if not token or scheme.lower() != "bearer":
            return self._challenge(401, self._token_advice, "invalid_token" if token else None)
        name = self.caller_with_token(token)
        if name:
            return Identity(name)
        if self._sign_in is None:
            return self._challenge(401, self._token_advice, "invalid_token")

        try:
            identity = await self._sign_in.identify(token)
            self.check_groups(identity)
        except InvalidToken as error:
            return self._challenge(401, str(error), "invalid_token")
        except InsufficientScope as error:
            return self._challenge(403, str(error), "insufficient_scope")
        except NotAdmitted as error:
            return error_response(str(error), 403)
        except IssuerUnavailable:
            # A 401 would make the host throw away a token that may be good.
            return error_response("The token cannot be checked, as its issuer is unavailable.", 503, RETRY_AFTER)
        return identity

    def caller_with_token(self, token: str) -> str | None:
        """Return the name of the caller that the config, or the state folder, gives this token."""
        # Digests have one length, and every one is compared, so timing tells nothing about any token.
        given = _digest(token)
        matches = [name for name, digest in self._token_digests.items() if hmac.compare_digest(digest, given)]
        return matches[0] if matches else None

    def token_digest(self, name: str) -> bytes | None:
        return self._token_digests.get(name)

    def check_groups(self, identity: Identity) -> None:
        """Raise `NotAdmitted` if a person who has signed in is in none of the config's groups."""
        if identity.name.startswith(SIGNED_IN_PREFIX) and not self.settings.groups_named(identity.groups):
            raise NotAdmitted(
                "You have signed in, but your token names none of the groups that may use this gateway. "
                "Ask its operator, who lists them in codemode.http.groups."
            )

    def _challenge(self, status: int, message: str, error: str | None) -> Response:
        parameters = [f'error="{error}"'] if error else []
        if self._sign_in:
            parameters += self._sign_in.challenge_parameters()
        return PlainTextResponse(message, status, {"WWW-Authenticate": f"Bearer {', '.join(parameters)}".strip()})


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _hostname(url: str) -> str:
    """Return the host's name. It is empty if the URL is malformed, or has a user or a path."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    if "@" in parts.netloc or parts.path:
        return ""
    return parts.hostname or ""
