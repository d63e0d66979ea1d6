"""A user's OAuth login to one service, built on the SDK's OAuth client.

A login is made by the `login` command, or by a caller on the console. An upstream only refreshes tokens.
"""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import httpx2
from mcp.client.oauth import (
    AuthContext,
    AuthorizationRequiredError,
    Challenge,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    UserAuth,
    authorize_in_browser,
)

from mcp_codemode.common.errors import CallError, UpstreamError
from mcp_codemode.common.shell import shell_line
from mcp_codemode.config.models import DEFAULT_CALLBACK_PORT, OAuth, Server
from mcp_codemode.upstreams.backoff import WaitingTransport
from mcp_codemode.upstreams.base import UpstreamKey
from mcp_codemode.upstreams.http import cause_of, open_pool
from mcp_codemode.upstreams.login_storage import LoginFolder, LoginStorage, token_folder
from mcp_codemode.upstreams.oauth_steps import LoginSteps

_MASKED_TOKENS = 32
"""How many recent tokens stay masked. A token that has been replaced may still be valid."""
_OFFLINE_ACCESS_REFUSALS = ("invalid_request", "invalid_scope", "consent_required")

# For these reasons, the SDK's message ends with advice for a programmer. Ours, for a user, replaces it.
_SDK_ADVICE = re.compile(r"\. [^.]*ServerSettings.*")
_ADVICE_BY_REASON = {
    "pkce_not_advertised": 'If it does support PKCE, ask its owner for a client, and give its "clientId" under "oauth"',
    "issuer_not_listed": "Its authorization server has changed, so log in again",
    "insecure_server_url": 'Give it an https "url"',
}


class OfflineAccessRefused(UpstreamError):
    """The authorization server refused a login, perhaps only because it asked for a refresh token."""


class Login:
    """The tokens of one account, for one URL and OAuth client.

    `McpLogin` and `ApiLogin` add how the authorization server is found.
    """

    def __init__(
        self, key: UpstreamKey, url: str, server: Server, config_path: Path | None, storage: LoginStorage | None
    ) -> None:
        """Without a `storage`, this is the login of the user who runs the gateway."""
        self.secrets: frozenset[str] = frozenset()
        self._name = key.server
        self._url = url
        self._oauth = server.oauth or OAuth()
        self._ca_file = server.ca_file
        self.storage = storage or LoginFolder(token_folder(url, self._oauth.client_id), key.server, config_path)
        self._steps = LoginSteps()
        self._recent_tokens: deque[str] = deque(maxlen=_MASKED_TOKENS)

    async def login(self) -> None:
        """Log in through this machine's browser. Raises `UpstreamError`."""
        try:
            await self._authorize_in_browser()
        except OfflineAccessRefused:
            self._steps.asks_for_offline_access = False
            await self._authorize_in_browser()
        await self._note_login()

    async def start(self, session_id: str, *, asks_for_offline_access: bool) -> str:
        """Return the address at which a console session's browser logs in. Raises `UpstreamError`."""
        self._steps.asks_for_offline_access = asks_for_offline_access
        with self._explaining_errors():
            challenge = await self._prepare()
            request = await self._auth.start_authorization(challenge, session_id=session_id)
        return request.url

    async def finish(self, callback_url: str, session_id: str) -> None:
        """Finish a login that the same session began with `start`. Raises `UpstreamError`."""
        with self._explaining_errors():
            result = await self._auth.finish_authorization(callback_url, session_id=session_id)
        if not result.repeated or self.storage.login_id is None:
            await self._note_login()

    async def logout(self) -> bool:
        """Delete the tokens, and revoke them if the server allows. Return False if there were none."""
        try:
            had_tokens = self.storage.may_have_tokens() and await self._auth.get_tokens() is not None
            if had_tokens:
                await self._auth.delete_tokens()
        except OAuthError as error:
            raise UpstreamError(f"could not log out of {self._name}: {_explain(error)}") from None
        await self.storage.note_logout()
        return had_tokens

    async def token(self, rejected: str | None = None, challenge: Challenge | None = None) -> str | None:
        """Return an access token other than `rejected`, refreshed if need be, or None if the user has to log in."""
        if not self.storage.may_have_tokens():
            return None
        try:
            token = await self._auth.get_access_token(rejected_token=rejected, challenge=challenge)
            if token not in self.secrets:
                await self._add_to_secrets(token)
        except AuthorizationRequiredError:
            return None
        except OAuthError as error:
            message = f"its access token could not be refreshed: {_explain(error)}"
            if error.retry_after:
                message += f"; try again in {error.retry_after:.0f} s"
            raise CallError(message) from None
        return token

    async def _add_to_secrets(self, access_token: str) -> None:
        stored = await self._auth.get_tokens()
        if access_token:
            self._recent_tokens.append(access_token)
        if stored and stored.refresh_token:
            self._recent_tokens.append(stored.refresh_token)
        self.secrets = frozenset(self._recent_tokens)

    @cached_property
    def _auth(self) -> UserAuth:
        async def look_up_settings(_: AuthContext) -> ServerSettings:
            return self._settings()

        app = OAuthApp(
            "mcp-codemode",
            store=self.storage.token_store(),
            server_settings=look_up_settings,
            steps=self._steps,
            http_client_factory=self._open_client,
        )
        return app.auth(self._url, user_id=self.storage.user_id)

    def _open_client(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(transport=WaitingTransport(open_pool(self._ca_file)))

    def _settings(self) -> ServerSettings:
        """Return the SDK's settings for what the config's `oauth` block says. Subclasses add to them."""
        redirect = self.storage.redirect_uri or self._oauth.redirect
        return ServerSettings(
            scopes=self._oauth.scopes or None, redirect_uri=redirect, allow_fixed_redirect_uri=redirect is not None
        )

    def _with_configured_client(self, settings: ServerSettings, issuer: str) -> ServerSettings:
        """Add the config's OAuth client. Passing it as a setting keeps its secret out of the token store."""
        oauth = self._oauth
        client = RegisteredClient(issuer=issuer, client_id=oauth.client_id or "", client_secret=oauth.client_secret)
        # Some servers, such as Entra ID, support PKCE without saying so.
        return replace(settings, client=client, assume_pkce_support=True)

    async def _prepare(self) -> Challenge | None:
        """Check that a login can begin, and return the server's request for more scopes, if it has made one."""
        return None

    async def _note_login(self) -> None:
        await self.storage.note_login()

    async def _authorize_in_browser(self) -> None:
        with self._explaining_errors():
            challenge = await self._prepare()
            await authorize_in_browser(self._auth, challenge)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except PreRegistrationRequiredError as error:
            raise UpstreamError(self._how_to_register(error.issuer)) from None
        except OAuthError as error:
            message = f"could not log in to {self._name}: {_explain(error)}"
            if error.reason == "authorization_refused" and error.error_code in _OFFLINE_ACCESS_REFUSALS:
                raise OfflineAccessRefused(message) from None
            raise UpstreamError(message) from None

    def _how_to_register(self, issuer: str) -> str:
        default_redirect = OAuth(callback_port=DEFAULT_CALLBACK_PORT).redirect
        redirect = self.storage.redirect_uri or self._oauth.redirect or default_redirect
        return (
            f"could not log in to {self._name}: {issuer} does not let clients register themselves.\n"
            f"Ask its owner for an OAuth client (an app) with the redirect URI {redirect},\n"
            f"and for its client ID and, if it has one, its secret. Then add this to {self._name} in the config:\n\n"
            f'  "oauth": {{"clientId": "...", "clientSecret": "${{keyring:{self._name}}}"}}\n\n'
            f"and store the secret with `{shell_line(['mcp-codemode', 'secret', 'set', self._name])}`."
        )


def _explain(error: OAuthError) -> str:
    """Return the SDK's message, with advice that a user can follow."""
    if error.reason == "port_unavailable":
        return f'{error}. Stop the program that uses that port, or register another and give it as "callbackPort"'
    if error.reason == "client_rejected" or error.error_code == "invalid_client":
        return f'{error}. Check "clientId" and "clientSecret" under "oauth"'
    if error.reason in _ADVICE_BY_REASON:
        return f"{_SDK_ADVICE.sub('', str(error))}. {_ADVICE_BY_REASON[error.reason]}"
    if isinstance(error.__cause__, httpx2.HTTPError):
        return f"{error}: {cause_of(error.__cause__)}"
    return str(error)
