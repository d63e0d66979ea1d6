"""The console as a client of the issuer: the authorization code flow, with PKCE."""

import base64
import hashlib
import secrets
from dataclasses import replace
from urllib.parse import quote_plus

import httpx2
import msgspec

from mcp_codemode.common.callers import Identity
from mcp_codemode.common.models import Json
from mcp_codemode.server.oidc.issuer import InvalidToken, fetch_json
from mcp_codemode.server.oidc.tokens import OidcSignIn, display_name_in

_NAME_SCOPES = ("email", "profile")


class PendingSignIn(msgspec.Struct, frozen=True):
    """A sign-in that has begun. The browser keeps this in a cookie, so that strangers cannot fill the store."""

    next_page: str
    state: str = msgspec.field(default_factory=secrets.token_urlsafe)
    nonce: str = msgspec.field(default_factory=secrets.token_urlsafe)
    verifier: str = msgspec.field(default_factory=secrets.token_urlsafe)


class OidcClient:
    """Asks for the same access token as a host does, so that a person is the same caller in both."""

    def __init__(self, sign_in: OidcSignIn, client_id: str, redirect_uri: str) -> None:
        self._sign_in = sign_in
        self._issuer = sign_in.issuer
        self._client_id = client_id
        self._redirect_uri = redirect_uri

    async def authorization_url(self, pending: PendingSignIn) -> str:
        """Raises `IssuerUnavailable`."""
        endpoint = await self._issuer.endpoint("authorization_endpoint")
        offered = self._issuer.supported("scopes_supported")
        scopes = ["openid", *(scope for scope in _NAME_SCOPES if scope in offered), *self._sign_in.settings.scopes]
        challenge = base64.urlsafe_b64encode(hashlib.sha256(pending.verifier.encode()).digest()).rstrip(b"=")
        parameters = {
            "response_type": "code",
            "client_id": self._client_id,
            "redirect_uri": self._redirect_uri,
            "scope": " ".join(dict.fromkeys(scopes)),
            "resource": self._sign_in.resource,
            "state": pending.state,
            "nonce": pending.nonce,
            "code_challenge": challenge.decode(),
            "code_challenge_method": "S256",
        }
        return str(httpx2.URL(endpoint).copy_merge_params(parameters))

    async def identify(self, code: str, pending: PendingSignIn) -> Identity:
        """Return who has signed in. Raises `InvalidToken`, `NotAdmitted` or `IssuerUnavailable`."""
        tokens = await self._exchange(code, pending)
        claims = await self._issuer.verify(str(tokens.get("id_token")), [self._client_id])
        if claims.get("nonce") != pending.nonce:
            raise InvalidToken("The ID token is from another sign-in.")
        try:
            # Entra ID gives each application its own subject, and some issuers list groups only in this token.
            identity = await self._sign_in.identify(str(tokens.get("access_token")))
        except InvalidToken:  # The issuer gives this client no access token for the gateway.
            return self._sign_in.identity_in(claims)
        return replace(identity, display_name=identity.display_name or display_name_in(claims))

    async def _exchange(self, code: str, pending: PendingSignIn) -> Json:
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "redirect_uri": self._redirect_uri,
            "code_verifier": pending.verifier,
            "resource": self._sign_in.resource,
        }
        endpoint = await self._issuer.endpoint("token_endpoint")
        secret = self._sign_in.settings.client_secret
        methods = self._issuer.supported("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
        headers = {}
        if secret and "client_secret_basic" in methods:
            pair = f"{quote_plus(self._client_id)}:{quote_plus(secret)}"
            headers["authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        else:
            form["client_id"] = self._client_id
            if secret:
                form["client_secret"] = secret
        return await fetch_json(httpx2.Request("POST", endpoint, data=form, headers=headers))
