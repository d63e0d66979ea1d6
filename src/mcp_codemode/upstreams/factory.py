"""Creates the handles of a config's servers, with the right upstream, settings and cache for each kind of account."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mcp_codemode.common.callers import LOCAL, caller_data_folder, caller_folder, is_team_caller
from mcp_codemode.common.errors import UpstreamError
from mcp_codemode.common.models import ElicitationSupport
from mcp_codemode.common.secrets import Masker
from mcp_codemode.config import caller_references
from mcp_codemode.config.models import Config, McpServer, OpenApiServer
from mcp_codemode.config.secret_sources import SecretSources
from mcp_codemode.upstreams.account import CallerAccount
from mcp_codemode.upstreams.base import NO_ACCOUNT, Upstream, UpstreamKey
from mcp_codemode.upstreams.cache import CachedListing
from mcp_codemode.upstreams.deferred import DeferredUpstream
from mcp_codemode.upstreams.handle import UpstreamHandle
from mcp_codemode.upstreams.login_storage import LoginStorage
from mcp_codemode.upstreams.mcp import McpUpstream

if TYPE_CHECKING:
    from mcp_codemode.upstreams.login import Login
    from mcp_codemode.upstreams.openapi.api import Api

CreateUpstream = Callable[[McpServer | OpenApiServer], Upstream]


@dataclass
class HandleFactory:
    """Creates handles for one version of the config. It starts nothing."""

    config: Config
    add_secrets: Callable[[frozenset[str]], None]
    elicitation: ElicitationSupport
    loaded_apis: dict[str, list["Api"]] = field(default_factory=lambda: defaultdict(list))
    """By name, the specs that have been loaded for callers to use. They outlast a reload that keeps their server."""
    sources: SecretSources = field(default_factory=SecretSources)

    def for_local_user(self, name: str, masker: Masker) -> UpstreamHandle:
        key = UpstreamKey(name, LOCAL)
        return self._handle(key, masker, lambda server: self._upstream(key, server, masker))

    def for_listing(self, name: str, masker: Masker) -> UpstreamHandle:
        """Return a handle with nobody's login, secrets or folders, so that its listing is private to nobody."""
        key = UpstreamKey(name, NO_ACCOUNT)
        storage = CallerAccount(NO_ACCOUNT).login_storage(name, self.config.servers[name])
        apis: list[Api] = []
        self.loaded_apis[name] = apis

        def create(server: McpServer | OpenApiServer) -> Upstream:
            if isinstance(server, OpenApiServer):
                return self._upstream(key, caller_references.with_placeholders(server), masker, storage, apis)
            server = caller_references.without_placeholders(caller_references.with_placeholders(server))
            return self._upstream(key, _with_own_folders(server, NO_ACCOUNT), masker, storage)

        return self._handle(key, masker, create)

    def for_caller(self, name: str, account: CallerAccount, masker: Masker) -> UpstreamHandle:
        key = UpstreamKey(name, account.name)
        configured = self.config.servers[name]
        storage = account.login_storage(name, configured)
        # A handle whose caller lacks a secret is never started.
        secrets = dict.fromkeys(configured.caller_secrets, caller_references.PLACEHOLDER) | account.secrets
        apis = self.loaded_apis[name]

        def create(server: McpServer | OpenApiServer) -> Upstream:
            if isinstance(server, McpServer):
                server = _with_own_folders(caller_references.with_secrets(server, secrets), account.name)
                return self._upstream(key, server, masker, storage)
            from mcp_codemode.upstreams.openapi.caller_upstream import CallerApiUpstream

            return CallerApiUpstream(name, caller_references.with_secrets(server, secrets), apis, masker, storage)

        return self._handle(key, masker, create, account.credentials_id(name, configured))

    async def login_for_caller(self, name: str, account: CallerAccount) -> "Login":
        """Return a caller's login to a remote server, for the console. Raises `UpstreamError`."""
        server = self.config.servers[name]
        storage = account.login_storage(name, server)
        if name in self.config.deferred:
            server, secrets = await self.config.deferred[name].complete(self.sources)
            self.add_secrets(secrets)
        if server.problem:
            raise UpstreamError(f"{name} cannot be used: {server.problem}")
        missing = account.missing_secrets(server)
        if missing:
            raise UpstreamError(f"{name} needs {' and '.join(missing)} first.")

        if isinstance(server, McpServer):
            from mcp_codemode.upstreams.mcp.oauth import McpLogin

            server = caller_references.with_secrets(server, account.secrets)
            return McpLogin(UpstreamKey(name, account.name), server, storage=storage)
        from mcp_codemode.upstreams.openapi.caller_upstream import login_of

        return login_of(name, caller_references.with_secrets(server, account.secrets), self.loaded_apis[name], storage)

    def _handle(
        self, key: UpstreamKey, masker: Masker, create: CreateUpstream, credentials_id: str = ""
    ) -> UpstreamHandle:
        server = self.config.servers[key.server]
        cache = None
        # An API caches its spec instead. For a caller with no credentials, the template's listing is newer.
        if isinstance(server, McpServer) and (credentials_id or not is_team_caller(key.account)):
            cache = CachedListing(self.config.path, key, server, credentials_id)
        deferred = self.config.deferred.get(key.server)
        if deferred:
            upstream: Upstream = DeferredUpstream(key.server, deferred, self.sources, create, self.add_secrets)
        else:
            upstream = create(server)
        return UpstreamHandle(key, upstream, server, masker, cache)

    def _upstream(
        self,
        key: UpstreamKey,
        server: McpServer | OpenApiServer,
        masker: Masker,
        storage: LoginStorage | None = None,
        apis: list["Api"] | None = None,
    ) -> Upstream:
        if isinstance(server, McpServer):
            return McpUpstream(key, server, self.config.path, self.elicitation, masker, storage)
        from mcp_codemode.upstreams.openapi import OpenApiUpstream

        return OpenApiUpstream(key, server, self.config.path, masker, storage, apis)


def _with_own_folders(server: McpServer, account: str) -> McpServer:
    if not server.command:
        return server
    return caller_references.with_folders(
        server, data=caller_data_folder(account), home=caller_folder(account) / "home"
    )
