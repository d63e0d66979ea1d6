"""OAuth for a remote MCP server, which names its own authorization server and asks for scopes as it needs them."""

import shutil
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import httpx2
from mcp.client.oauth import Challenge, ServerSettings, StepContext

from mcp_codemode.common.errors import CodemodeError, UpstreamError
from mcp_codemode.config.models import McpServer
from mcp_codemode.upstreams.base import UpstreamKey
from mcp_codemode.upstreams.login import Login
from mcp_codemode.upstreams.login_storage import NOTE_FILES, LoginStorage, token_folder
from mcp_codemode.upstreams.mcp.errors import LoginRequired, TokenRefused

Send = Callable[[httpx2.Request], Awaitable[httpx2.Response]]


class McpLogin(Login):
    """The login to one remote MCP server. It adds the access token to each request, and renews it when refused."""

    def __init__(
        self, key: UpstreamKey, server: McpServer, config_path: Path | None = None, storage: LoginStorage | None = None
    ) -> None:
        super().__init__(key, server.url or "", server, config_path, storage)
        self._has_headers = bool(server.headers)
        self._has_authorization_header = server.has_authorization_header
        if self._oauth.client_id and storage is None:
            _migrate_login_without_client(token_folder(self._url, None), token_folder(self._url, self._oauth.client_id))

    async def send(self, request: httpx2.Request, send: Send) -> httpx2.Response:
        """Send a request with the current token, and once more with a new one if the server refuses that token.

        Raises `LoginRequired` if only a new login can help.
        """
        if self._has_authorization_header or not self.storage.is_offered:
            return await send(request)

        token = await self.token()
        may_retry = True
        while True:
            if token:
                request.headers["authorization"] = f"Bearer {token}"
            response = await send(request)
            challenge = Challenge.from_response(response, self._url)
            if challenge is None or self._is_about_api_key(response, token):
                return response

            await response.aclose()
            if challenge.insufficient_scope:
                with suppress(OSError, CodemodeError):
                    await self.storage.write_note("challenge", response.headers.get("www-authenticate", ""))
            if not token or not may_retry:
                break
            may_retry = False
            token = await self.token(token, challenge)
            if not token:
                break

        need = "more permissions" if response.status_code == 403 else "a login"
        message = f"the server needs {need}: {self.storage.advice}"
        if token and not challenge.insufficient_scope:
            raise TokenRefused(message, status=response.status_code)
        raise LoginRequired(message, status=response.status_code)

    def _is_about_api_key(self, response: httpx2.Response, token: str | None) -> bool:
        """Whether a refusal most likely concerns a key in the config's headers, so that a login would not help."""
        return self._has_headers and not token and "www-authenticate" not in response.headers

    def _settings(self) -> ServerSettings:
        settings = super()._settings()
        if not self._oauth.client_id:
            return settings
        issuer = self.storage.read_note("issuer")
        if not issuer:
            return settings
        return self._with_configured_client(settings, issuer)

    async def _prepare(self) -> Challenge | None:
        if self._has_authorization_header:
            raise UpstreamError(f"{self._name} has an Authorization header in the config; remove it to log in instead")
        if self._oauth.client_id:
            await self._record_issuer(self._oauth.client_id)
        header = self.storage.read_note("challenge")
        if not header:
            return None
        return Challenge.from_response(httpx2.Response(403, headers={"www-authenticate": header}), self._url)

    async def _note_login(self) -> None:
        await self.storage.write_note("challenge", None)
        await self.storage.write_note("client", self._oauth.client_id or "")
        await super()._note_login()

    async def _record_issuer(self, client_id: str) -> None:
        """Find the authorization server, and record it as the one that the configured client is used with."""
        discovery = await self._steps.discover(StepContext(server_url=self._url, http_client_factory=self._open_client))
        metadata = discovery.authorization_server
        is_metadata_document = client_id.startswith("https://") and not self._oauth.client_secret
        only_registers = metadata.registration_endpoint and not metadata.client_id_metadata_document_supported
        if is_metadata_document and only_registers:
            # Without a recorded issuer, the configured client is not used, and the SDK registers a new one.
            await self.storage.write_note("issuer", None)
        else:
            await self.storage.write_note("issuer", metadata.issuer)


def _migrate_login_without_client(old_folder: Path, new_folder: Path) -> None:
    """Copy a login from a release that ignored `clientId`, and filed it by URL alone. It serves until a new login."""
    if new_folder.exists() or not old_folder.is_dir() or (old_folder / NOTE_FILES["client"]).exists():
        return
    with suppress(OSError), tempfile.TemporaryDirectory(dir=new_folder.parent) as scratch:
        shutil.copytree(old_folder, Path(scratch, "copy")).rename(new_folder)
