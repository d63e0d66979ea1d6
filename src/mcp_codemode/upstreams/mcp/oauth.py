"""OAuth for a remote server, on the SDK's client. Only `login` opens a browser; a gateway only refreshes."""

import asyncio
import hashlib
import shlex
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import httpx2
from mcp.client.oauth import (
    AuthorizationRequiredError,
    Challenge,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    UserAuth,
    authorize_in_browser,
)

from mcp_codemode import files, jsonio
from mcp_codemode.config.models import McpServer
from mcp_codemode.errors import CallError, UpstreamError
from mcp_codemode.upstreams.mcp.failures import NeedsLogin

_VERSION = 1
# A replaced token may still be valid, so it stays masked for a while.
_MASKED_TOKENS = 32

Send = Callable[[httpx2.Request], Awaitable[httpx2.Response]]


class Login:
    """The tokens for one URL, which every gateway and command of this user shares."""

    def __init__(self, name: str, server: McpServer, config_path: Path | None = None):
        self._name = name
        self._command = shlex.join(
            ["mcp-codemode", "login", name, *(["--config", str(config_path)] if config_path else [])]
        )
        self._url = server.url or ""
        self._has_headers = bool(server.headers)
        self._fixed = any(header.lower() == "authorization" for header in server.headers)
        self._folder = files.state_dir() / "oauth" / hashlib.sha256(self._url.encode()).hexdigest()[:32]
        self._step_up = self._folder / "step-up.json"
        self._last_stamp: list[int] = []
        self._seen: deque[str] = deque(maxlen=_MASKED_TOKENS)
        self.secrets: frozenset[str] = frozenset()

    @cached_property
    def _auth(self) -> UserAuth:
        store = FileOAuthStore(files.make_private(self._folder), encryption_key=None)
        return OAuthApp("mcp-codemode", store=store).auth(self._url, user_id="local")

    async def login(self) -> None:
        if self._fixed:
            raise UpstreamError(f"{self._name} has an Authorization header in the config; remove it to log in instead")
        try:
            await authorize_in_browser(self._auth, self._saved_challenge())
        except OAuthError as error:
            raise UpstreamError(f"could not log in to {self._name}: {error}") from None
        self._step_up.unlink(missing_ok=True)

    async def logout(self) -> bool:
        """Delete the tokens, and revoke them where the server allows. False if there were none."""
        try:
            if not self._folder.exists() or await self._auth.get_tokens() is None:
                return False
            await self._auth.delete_tokens()
        except OAuthError as error:
            raise UpstreamError(f"could not log out of {self._name}: {error}") from None
        self._step_up.unlink(missing_ok=True)
        return True

    async def changed(self) -> None:
        """Return once another process may have logged in."""
        while self._stamp() == self._last_stamp:
            await asyncio.sleep(0.5)

    def _stamp(self) -> list[int]:
        """When the token store last changed; empty if nobody has ever logged in."""
        with suppress(OSError):
            return [path.stat().st_mtime_ns for path in self._folder.glob("*.sqlite3")]
        return []

    async def send(self, request: httpx2.Request, send: Send) -> httpx2.Response:
        """Send with the current token, and once more with a new one if the server turned that one away."""
        if self._fixed:
            return await send(request)
        self._last_stamp = self._stamp()
        token = await self._token() if self._last_stamp else None
        for last in (False, True):
            if token:
                request.headers["authorization"] = f"Bearer {token}"
            response = await send(request)
            challenge = Challenge.from_response(response, self._url)
            wants_api_key = self._has_headers and not token and "www-authenticate" not in response.headers
            if challenge is None or wants_api_key:
                return response
            await response.aclose()
            if challenge.insufficient_scope:
                self._save_challenge(response)
            if last or not token or not (token := await self._token(token, challenge)):
                break
        need = "more permissions" if response.status_code == 403 else "a login"
        raise NeedsLogin(f"the server needs {need}: run `{self._command}`", status=response.status_code)

    async def _token(self, rejected: str | None = None, challenge: Challenge | None = None) -> str | None:
        """A token that should work, or None if only the user can get one."""
        try:
            token = await self._auth.get_access_token(rejected_token=rejected, challenge=challenge)
            if token not in self.secrets:
                tokens = await self._auth.get_tokens()
                self._seen.extend(filter(None, [token, tokens.refresh_token if tokens else None]))
                self.secrets = frozenset(self._seen)
        except AuthorizationRequiredError:
            return None
        except OAuthError as error:
            retry = f"; try again in {error.retry_after:.0f} s" if error.retry_after else ""
            raise CallError(f"its access token could not be refreshed: {error}{retry}") from None
        return token

    def _save_challenge(self, response: httpx2.Response) -> None:
        """Keep the server's request for more scopes, for the next login to ask for."""
        saved = {"version": _VERSION, "challenge": response.headers.get("www-authenticate", "")}
        with suppress(OSError):
            files.write_atomically(self._step_up, jsonio.dumps(saved))

    def _saved_challenge(self) -> Challenge | None:
        with suppress(OSError, ValueError):
            match jsonio.loads(self._step_up.read_bytes()):
                case {"version": version, "challenge": str(header)} if version == _VERSION:
                    return Challenge.from_response(
                        httpx2.Response(403, headers={"www-authenticate": header}), self._url
                    )
        return None
