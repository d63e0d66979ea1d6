"""The gateway's own upstreams, which it starts and stops as the config is reloaded.

For the user who runs the gateway, these are all the servers. When it serves named callers, these are the shared servers
and, for each of the others, a template: a connection with nobody's account that only lists the tools.
"""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field, replace
from functools import partial

import anyio

from mcp_codemode.common.callers import LOCAL
from mcp_codemode.common.files import raise_open_limit
from mcp_codemode.common.models import ElicitationSupport, Json
from mcp_codemode.config.models import Config, McpServer, OpenApiServer
from mcp_codemode.config.secret_sources import SecretSources
from mcp_codemode.upstreams.account import CallerAccount
from mcp_codemode.upstreams.base import NO_ACCOUNT, Upstream, UpstreamKey
from mcp_codemode.upstreams.cache import forget_unused
from mcp_codemode.upstreams.caller_group import CallerUpstreams
from mcp_codemode.upstreams.factory import HandleFactory
from mcp_codemode.upstreams.group import UpstreamGroup
from mcp_codemode.upstreams.handle import UpstreamHandle
from mcp_codemode.upstreams.outages import Outages
from mcp_codemode.upstreams.supervisor import StartPlan, UpstreamSupervisor


@dataclass(frozen=True)
class ReloadResult:
    """The names of the servers, sorted by what a reload did to them."""

    added: list[str] = field(default_factory=list)
    restarted: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)


class GatewayUpstreams(UpstreamGroup):
    """The gateway's group. It also runs the handles of the callers' groups, and tells those of its changes."""

    def __init__(self, config: Config, saved: Upstream | None = None) -> None:
        """`saved` is the upstream that offers the saved scripts, beside the config's servers."""
        super().__init__(Outages(self.supervisors_of))
        self.elicitation_support = ElicitationSupport(modes=())
        self.factory = HandleFactory(config, self._add_secrets, self.elicitation_support)
        self.caller_groups: dict[str, CallerUpstreams] = {}
        self._saved_name: str | None = None
        self._pending_starts: asyncio.Queue[Callable[[], Coroutine[None, None, None]]] = asyncio.Queue()
        self._roots: list[Json] = []
        self._apply_config(config, saved)

    async def run(self) -> None:
        """Run every handle that is started, until cancelled."""
        raise_open_limit()
        async with anyio.create_task_group() as tasks:
            while not self._pending_starts.empty():
                tasks.start_soon(self._pending_starts.get_nowait())
                await anyio.sleep(0)  # Starting hundreds of processes must not hold up a request.
            tasks.start_soon(asyncio.to_thread, forget_unused)
            while True:
                tasks.start_soon(await self._pending_starts.get())
                await anyio.sleep(0)

    def run_handle(self, handle: UpstreamHandle, changed: Callable[[], None], after: UpstreamHandle | None) -> None:
        self._pending_starts.put_nowait(partial(handle.run, changed, after))

    def announce_change(self) -> None:
        super().announce_change()
        for group in self.caller_groups.values():
            group.announce_change()

    def supervisors_of(self, name: str) -> list[UpstreamSupervisor]:
        """Return every account's supervisor of a server, each once. Any thread may call this."""
        found = []
        for group in (self, *list(self.caller_groups.values())):
            supervisor = group.supervisors.get(name)
            if supervisor and supervisor.owner is group:
                found.append(supervisor)
        return found

    def open_for(self, account: CallerAccount) -> CallerUpstreams:
        """Return a new group for a caller. It follows this one until `close_for`."""
        group = CallerUpstreams(self, account)
        self.caller_groups[account.name] = group
        return group

    def close_for(self, caller: str) -> None:
        self.caller_groups.pop(caller).close()

    def reload(self, config: Config, saved: Upstream | None) -> ReloadResult:
        """Start and stop upstreams so that the group has the servers of `config`."""
        self.factory = replace(self.factory, config=config, sources=SecretSources())
        result = self._apply_config(config, saved)
        self._announce_reload()
        self.outages.note_reload(config.servers)
        return result

    def offer(self, saved: Upstream) -> None:
        """Put the saved scripts in the catalog from now on, even for runs that are under way."""
        if self._saved_name is None:
            self._add_saved_scripts(saved)
        self._announce_reload()

    def set_roots(self, roots: list[Json]) -> None:
        self._roots = roots
        for handle in (*self.handles, *self._retired):
            handle.upstream.set_roots(roots)

    def _announce_reload(self) -> None:
        self.reloads += 1
        for group in self.caller_groups.values():
            group.update()
        self.announce_change()

    def _apply_config(self, config: Config, saved: Upstream | None) -> ReloadResult:
        self._add_secrets(config.secrets)
        previous = self.supervisors
        old_servers = {name: supervisor for name, supervisor in previous.items() if name != self._saved_name}
        self.supervisors = {}
        self._saved_name = None

        result = ReloadResult(removed=[name for name in old_servers if name not in config.servers])
        for name, server in config.servers.items():
            old = old_servers.get(name)
            self._add_server(name, server, _plan_for(server, config), old)
            if old is None:
                result.added.append(name)
            elif old is self.supervisors[name]:
                result.kept.append(name)
            else:
                result.restarted.append(name)
        if saved:
            self._add_saved_scripts(saved)
        self._retire_unused(previous)
        return result

    def _add_server(
        self, name: str, server: McpServer | OpenApiServer, plan: StartPlan, old: UpstreamSupervisor | None
    ) -> None:
        create_handle = partial(self._create_handle, name, plan)
        if old and self._keep(old, server, plan, create_handle):
            self.supervisors[name] = old
            return
        supervisor = UpstreamSupervisor(self, plan, create_handle, previous=old)
        self.supervisors[name] = supervisor
        if not plan.is_lazy and not plan.lists_only:
            supervisor.start()
        elif not plan.is_lazy or supervisor.listing is None:
            supervisor.start_to_list()

    def _create_handle(self, name: str, plan: StartPlan) -> UpstreamHandle:
        if plan.lists_only:
            return self.factory.for_listing(name, self.masker)
        handle = self.factory.for_local_user(name, self.masker)
        handle.upstream.set_roots(self._roots)
        return handle

    def _add_saved_scripts(self, saved: Upstream) -> None:
        create_handle = partial(UpstreamHandle, UpstreamKey(saved.name), saved, McpServer(), self.masker)
        self._saved_name = saved.name
        self.supervisors[saved.name] = UpstreamSupervisor(self, StartPlan(LOCAL), create_handle)
        self.supervisors[saved.name].start()

    def _add_secrets(self, secrets: frozenset[str]) -> None:
        """Mask secrets from the config. Unlike a newly issued token, they may be in listings that already exist."""
        known = self.masker.known()
        self.masker.add(secrets)
        if self.supervisors and self.masker.known() is not known:
            for group in (self, *self.caller_groups.values()):
                group._mask_listings_again()
            self.announce_change()


def _plan_for(server: McpServer | OpenApiServer, config: Config) -> StartPlan:
    is_per_caller = config.serves_callers and not server.shared
    if is_per_caller or server.caller_secrets:
        return StartPlan(NO_ACCOUNT, server.lazy, lists_only=True)
    return StartPlan(LOCAL, server.lazy, server.idle_seconds)
