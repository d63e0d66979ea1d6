"""The catalog that one run keeps, and the upstream connections that it uses."""

import re
from collections.abc import Callable, Iterable

from mcp_codemode.catalog.live_catalog import LiveCatalog, build_server
from mcp_codemode.catalog.tools import Catalog, CatalogServer, CatalogTool
from mcp_codemode.common.budgets import clip
from mcp_codemode.common.errors import CallError
from mcp_codemode.upstreams.handle import UpstreamHandle

NEW_TOOLS_CHARS = 120
ANNOUNCEMENT_SECONDS = 1
"""How long a call to an unknown tool waits for it. A server may announce a tool just after the call that added it."""


class RunCatalog:
    """A run's snapshot of the catalog, so that a name means the same tool for the whole run.

    It changes only for a server that had not listed its tools, for one whose new tool the run calls, or by a reload.
    """

    def __init__(self, live: LiveCatalog, view: Callable[[Catalog], Catalog]) -> None:
        """`view` takes out what the caller's policy denies."""
        self.upstreams = live.upstreams
        self._live = live
        self._view = view
        self._acquired: dict[str, UpstreamHandle] = {}
        self._restart_notes: list[str] = []
        self._announced_nothing: set[str] = set()
        """The servers for whose announcement the run has waited in vain. It does not wait for them again."""
        self.renew()

    def renew(self) -> None:
        """Take the catalog as it is now. This is for a run that has made no call yet."""
        self.whole = self._live.current
        """The catalog with the tools that policy denies too."""
        self._reloads = self.upstreams.reloads

    @property
    def visible(self) -> Catalog:
        """The catalog that the caller may see."""
        return self._view(self.whole)

    def named_in(self, code: str) -> list[str]:
        """The words of a script that are names of servers."""
        names = set()
        for server in self.visible.servers:
            names.add(server.name)
            names.add(server.python_name)
        candidates = [name for name in names if name in code and name.isidentifier()]
        # A pattern that starts with plain text is searched for far more quickly than one that starts with `\b`.
        return [name for name in candidates if re.search(rf"{name}(?!\w)(?<!\w{name})", code)]

    async def fill(self, servers: Iterable[str], seconds: float) -> None:
        """Wait for these servers' first listings, and take them in."""
        await self.upstreams.listed(servers, seconds)
        self.whole = self.whole.filled_from(self._live.current)

    async def find_announced(self, server: CatalogServer, name: str) -> CatalogTool | None:
        """Find a tool that a server has gained since the run began. If there is one, the run takes the new listing."""
        was_called = server.name in self._acquired
        if was_called and server.may_announce_tools and server.name not in self._announced_nothing:
            await self.upstreams.until(lambda: self._latest(server).find(name) is not None, ANNOUNCEMENT_SECONDS)

        latest = self._latest(server)
        tool = latest.find(name)
        if tool is None or _reassigns_a_name(server, latest):
            self._announced_nothing.add(server.name)
            return None
        self._take(latest)
        return tool

    async def connect(self, server: CatalogServer, seconds: float) -> CatalogServer:
        """Start a server that runs on demand, and take its live listing. The one that was known may be months old."""
        supervisor = self.upstreams.supervisors.get(server.name)
        if supervisor is None or not supervisor.plan.is_lazy or server.name in self._acquired:
            return server
        await self.upstreams.connected([server.name], seconds)
        latest = self._latest(server)
        self._take(latest)
        return latest

    def as_listed_now(self, tool: CatalogTool) -> CatalogTool | None:
        """Return a tool as its connection lists it, or None if that is how the run knows it, or it is not listed."""
        known = self.whole.server(tool.server)
        handle = self._acquired.get(tool.server)
        if known is None or handle is None or handle.listing is None:
            return None
        if handle.listing is known.listing and known.find(tool.python_name) is tool:
            return None
        return self._latest(known).find(tool.tool.name)

    def _take(self, latest: CatalogServer) -> None:
        self.whole = Catalog(tuple(latest if old.name == latest.name else old for old in self.whole.servers))

    def notes(self) -> list[str]:
        """For the reply: what has happened to the servers that the run called."""
        return [*self._restart_notes, *self._notes_on_new_tools()]

    def _notes_on_new_tools(self) -> list[str]:
        notes = []
        for name in self._acquired:
            known = self.whole.server(name)
            _, listing = self.upstreams.state(name)
            if known is None or known.listing is listing:
                continue
            latest = self._view(self._live.current).server(name)
            if latest is None:
                continue
            known_names = {tool.tool.name for tool in known.tools}
            added = [tool.python_name for tool in latest.tools if tool.tool.name not in known_names]
            if added:
                listed = clip(", ".join(added), NEW_TOOLS_CHARS)
                notes.append(f"tools.{latest.python_name} gained {listed}: a new script can search and call them")
        return notes

    def acquire(self, server: str) -> UpstreamHandle:
        """The connection for the run's calls to a server, from the first until `release_all`. Raises `CallError`."""
        handle = self._acquired.get(server)
        if handle is None:
            supervisor = self.upstreams.supervisors.get(server)
            if supervisor is None:
                raise _server_is_gone(server, "was removed from the config")
            handle = supervisor.acquire()
            self._acquired[server] = handle
            idle_seconds = supervisor.owner.stopped_when_idle.pop(server, None)
            if idle_seconds:
                self._restart_notes.append(
                    f"the server {server!r} was stopped after {idle_seconds:g}s idle, and started again for this run: "
                    "what it held in memory is gone"
                )
        if handle.withdrawn:
            raise _server_is_gone(server, handle.withdrawn)
        return handle

    def release(self, server: str) -> None:
        """Release one server's connection. The run's next call to it takes the current connection."""
        if server in self._acquired:
            self._acquired.pop(server).release()

    def release_all(self) -> None:
        """Release every connection, when the run ends."""
        for server in list(self._acquired):
            self.release(server)

    def follow_reloads(self) -> None:
        """After a reload, add the new servers, and apply the new settings. Known servers keep their Python names."""
        if self._reloads == self.upstreams.reloads:
            return
        self._reloads = self.upstreams.reloads
        known = self.whole
        added = []
        for server in self._live.current.servers:
            if not known.server(server.name) and not known.server(server.python_name):
                added.append(server)
        self.whole = Catalog((*map(self._latest, known.servers), *added))

    def _latest(self, old: CatalogServer) -> CatalogServer:
        """A server as its connection lists it now, under the Python name that the run knows it by."""
        handle = self._acquired.get(old.name) or self.upstreams.find(old.name)
        if handle is None:
            return old
        current = self._live.current.server(old.name)
        if current and current.python_name == old.python_name and not handle.is_retired:
            return current
        listing = handle.listing or old.listing  # A caller's handle may have no listing of its own.
        return build_server(old.name, old.python_name, handle.server, handle.status, listing)


def _reassigns_a_name(old: CatalogServer, new: CatalogServer) -> bool:
    """A new "a_b" takes that Python name from an old "a-b", which is what a running script means by it."""
    for tool in old.tools:
        successor = new.find(tool.python_name)
        if successor is not None and successor.tool.name != tool.tool.name:
            return True
    return False


def _server_is_gone(server: str, change: str) -> CallError:
    return CallError(f"Not sent: the server {server!r} {change} while this run was going on.", "denied")
