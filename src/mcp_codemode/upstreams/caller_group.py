"""One caller's upstreams: their own connection, process and login for each server that is not shared."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from mcp_codemode.config.models import McpServer, OpenApiServer
from mcp_codemode.config.secrets import maskable, token_forms
from mcp_codemode.upstreams.account import CallerAccount
from mcp_codemode.upstreams.group import UpstreamGroup
from mcp_codemode.upstreams.handle import UpstreamHandle
from mcp_codemode.upstreams.supervisor import StartPlan, UpstreamSupervisor

if TYPE_CHECKING:
    from mcp_codemode.upstreams.gateway_group import GatewayUpstreams
    from mcp_codemode.upstreams.login import Login

IDLE_SECONDS = 600
"""How long a caller's server stays without a call, unless its entry has `idleSeconds`."""


class CallerUpstreams(UpstreamGroup):
    """A caller's group. Its masker alone knows the caller's secrets, so they can change nobody else's results."""

    def __init__(self, gateway: "GatewayUpstreams", account: CallerAccount) -> None:
        super().__init__(gateway.outages, gateway.masker)
        self.account = account
        self._gateway = gateway
        account.on_change = self.update
        self.update()
        self.reloads = 0

    @property
    def has_connections(self) -> bool:
        """Whether one of the caller's own MCP servers runs, or is still stopping."""
        for supervisor in self._own_supervisors().values():
            if supervisor.handle.is_started and isinstance(supervisor.handle.server, McpServer):
                return True
        return any(not handle.stopped.is_set() for handle in self._retired)

    def run_handle(self, handle: UpstreamHandle, changed: Callable[[], None], after: UpstreamHandle | None) -> None:
        self._gateway.run_handle(handle, changed, after)

    def account_link(self, name: str) -> str | None:
        if name not in self._own_supervisors():
            return None
        return self.account.link(name)

    def own_servers(self) -> dict[str, McpServer | OpenApiServer]:
        """Return the settings of the servers that are not shared, as the config has them."""
        return {name: supervisor.handle.server for name, supervisor in self._own_supervisors().items()}

    async def login(self, name: str) -> "Login":
        """Return the caller's login to one of their remote servers. Raises `UpstreamError`."""
        return await self._gateway.factory.login_for_caller(name, self.account)

    def update(self) -> None:
        """Follow the gateway's servers and the caller's credentials, after either has changed."""
        self._mask_own_secrets()
        previous = self._own_supervisors()
        self.supervisors = {}
        for name, gateways in self._gateway.supervisors.items():
            if gateways.plan.lists_only:
                self._add_server(name, gateways, previous.get(name))
            else:
                self.supervisors[name] = gateways
        self._retire_unused(previous)
        self.reloads += 1
        self.announce_change()

    def close(self) -> None:
        """Stop the caller's servers, each once no run uses it."""
        self.account.on_change = lambda: None
        previous = self._own_supervisors()
        self.supervisors = {}
        self._retire_unused(previous)
        self.announce_change()

    async def wait_until_stopped(self) -> None:
        for handle in list(self._retired):
            await handle.stopped.wait()

    async def listed(self, names: Iterable[str], seconds: float) -> None:
        """Also list the servers that may have tools for this caller's account alone, if that has not been done."""
        awaited = list(names)
        deadline = time.monotonic() + seconds
        await super().listed(awaited, seconds)
        own = self._own_supervisors()
        unlisted = [name for name in awaited if name in own and _needs_own_listing(own[name])]
        for name in unlisted:
            own[name].start_to_list()
        await self.settled(unlisted, deadline - time.monotonic())

    def _add_server(self, name: str, template: UpstreamSupervisor, old: UpstreamSupervisor | None) -> None:
        server = template.handle.server
        plan = self._plan_for(name, server)
        create_handle = partial(self._create_handle, name)
        # A caller's API calls through the spec that its template has loaded, so it cannot outlast that.
        fits_template = old is not None and (old.template is template or isinstance(server, McpServer))
        if old and fits_template and self._keep(old, server, plan, create_handle):
            old.template = template
            self.supervisors[name] = old
            return
        if old and old.plan.credentials_id != plan.credentials_id:
            old.handle.withdrawn = "had its credentials changed"
        self.supervisors[name] = UpstreamSupervisor(self, plan, create_handle, previous=old, template=template)

    def _plan_for(self, name: str, server: McpServer | OpenApiServer) -> StartPlan:
        account = self.account
        storage = account.login_storage(name, server)
        missing = account.missing_secrets(server)
        lacks = None
        if missing:
            lacks = account.advice_for_secrets(name, missing)
        elif isinstance(server, OpenApiServer) and server.oauth and not storage.login_id:
            lacks = f"it needs a login: {storage.advice}"
        idle_seconds = server.idle_seconds or IDLE_SECONDS
        credentials_id = account.credentials_id(name, server)
        return StartPlan(account.name, True, idle_seconds, credentials_id=credentials_id, lacks=lacks)

    def _create_handle(self, name: str) -> UpstreamHandle:
        return self._gateway.factory.for_caller(name, self.account, self.masker)

    def _mask_own_secrets(self) -> None:
        declared = [form for secret in self.account.secrets.values() for form in token_forms(secret)]
        known = self.masker.known()
        self.masker.add(maskable((), declared))
        if self.masker.known() is not known:
            self._mask_listings_again()


def _needs_own_listing(supervisor: UpstreamSupervisor) -> bool:
    """Connecting to a URL costs little. A process is started for its listing only if the template has none."""
    server = supervisor.handle.server
    if not isinstance(server, McpServer) or supervisor.handle.listing:
        return False
    if supervisor.listing is None:
        return bool(supervisor.plan.credentials_id) or supervisor.status.state == "idle"
    return bool(server.url and supervisor.plan.credentials_id)
