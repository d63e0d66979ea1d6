"""Answers a script's questions about the tools: `search_tools`, `describe_tool` and `dir`."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

from codemode_stubgen import Sheet, Stub, TypeRef, expand, stub
from codemode_stubgen.text import size
from mcp_codemode.catalog.run_catalog import RunCatalog
from mcp_codemode.catalog.search.answers import CatalogSearcher, MostUsed, find_server
from mcp_codemode.catalog.search.index import SearchIndex
from mcp_codemode.catalog.search.server_text import ObservedSchema, join_what_fits, overview, server_line, server_page
from mcp_codemode.catalog.suggestions import nearest
from mcp_codemode.catalog.tools import Catalog, CatalogServer, CatalogTool
from mcp_codemode.common.errors import Refusal
from mcp_codemode.common.models import Json

NEEDED_SECONDS = 20
"""How long to wait for the first listing of a server without which there is no answer."""
OTHERS_SECONDS = 4
"""How long to wait for servers that might add to an answer. It is spent once, so a silent one slows only one search."""
MAX_PATHS = 50
MAX_REPEATED_PATHS = 5000
"""A longer list of names is refused without looking for repeats in it."""
MIN_TEXT_BYTES = 300
REMEMBERED_TYPES = 1000
SCANNED_TOOLS = 20
SCANNED_STUBS = 100
SCANNED_STUB_BYTES = 3000
"""These three bound the search for a type that the caller has not been shown."""


@dataclass(frozen=True, slots=True)
class ToolType:
    """A named type, with the tool in whose stub it appears."""

    tool: CatalogTool
    ref: TypeRef


@dataclass
class DiscoveryMemory:
    """What discovery remembers from one run to the next. Each caller has its own."""

    types: dict[str, ToolType] = field(default_factory=dict)
    """The types that stubs have named, oldest first."""

    @cached_property
    def others_deadline(self) -> float:
        """When the wait of `OTHERS_SECONDS` ends. It starts when this is first read."""
        return time.monotonic() + OTHERS_SECONDS

    def remember(self, tool: CatalogTool, shown: Stub) -> None:
        for name, ref in shown.types.items():
            self.types.pop(name, None)  # This moves the name to the end.
            self.types[name] = ToolType(tool, ref)
        excess = max(len(self.types) - REMEMBERED_TYPES, 0)
        for name in list(islice(self.types, excess)):
            del self.types[name]


class Discovery:
    """Searches and describes the catalog for one run."""

    def __init__(
        self,
        snapshot: RunCatalog,
        index: SearchIndex,
        memory: DiscoveryMemory,
        *,
        observed: ObservedSchema,
        refresh_shapes: Callable[[], Awaitable[None]],
        seconds_left: Callable[[], float],
        output_chars: int,
        most_used: MostUsed = lambda _: (),
    ) -> None:
        self._snapshot = snapshot
        self._index = index
        self._memory = memory
        self._observed = observed
        self._most_used = most_used
        self._refresh_shapes = refresh_shapes
        self._seconds_left = seconds_left
        self._budget = output_chars * 9 // 10  # The rest is for whatever else the script prints.
        self._notes: dict[str, str] = {}

    @property
    def notes(self) -> list[str]:
        """The notes for the reply's last line: the latest of each kind."""
        return list(self._notes.values())

    async def search(self, queries: Sequence[str], limit: int, server_name: str | None) -> Json:
        """Answer `search_tools`."""
        if server_name:
            catalog = await self._wait_for_servers_in([server_name])
        else:
            catalog = await self._wait_for_all_servers()
        await self._refresh_shapes()
        searcher = CatalogSearcher(
            self._index, catalog, self._observed, self._budget, self._with_current_status, most_used=self._most_used
        )
        answer = await searcher.answer(queries, limit, server_name)
        # The last type of a name wins, so the better matches come later, and the printed ones last.
        for tool, shown in (*reversed(answer.stubs.items()), *answer.printed.items()):
            self._memory.remember(tool, shown)
        for note in answer.notes:
            kind = note.partition(":")[0]
            self._notes[kind] = note
        return {"matches": answer.matches, "text": answer.text}

    async def names(self, server_name: str | None) -> list[str]:
        """Answer `dir(tools)`, or `dir` of one server."""
        if server_name is None:
            return [server.python_name for server in self._snapshot.visible.servers]
        catalog = await self._wait_for_servers_in([server_name])
        server = catalog.server(server_name)
        if server is None:
            raise Refusal(catalog.unknown(server_name).text)
        return [tool.python_name for tool in server.tools]

    async def describe(self, paths: Sequence[str]) -> str:
        """Answer `describe_tool`. Each path names a tool, a server or a type."""
        if len(paths) <= MAX_REPEATED_PATHS:
            trimmed = (path[:500].strip().removesuffix("()") for path in paths)
            paths = list(dict.fromkeys(filter(None, trimmed)))
        if len(paths) > MAX_PATHS:
            raise Refusal(f"describe_tool takes at most {MAX_PATHS} names, and this has {len(paths)}.")
        if not paths:
            catalog = await self._wait_for_all_servers()
            return overview(map(self._with_current_status, catalog.servers), self._budget)

        catalog = await self._wait_for_servers_in(paths)
        has_bare_name = any("." not in path and not catalog.server(path) for path in paths)
        if has_bare_name and not any(map(catalog.find, paths)):
            catalog = await self._wait_for_all_servers()  # A bare name could be any server's.
        await self._refresh_shapes()

        tools = {}
        for path in paths:
            tool = _find_tool(catalog, path)
            if tool:
                tools[path] = tool
        types = {}
        for path in paths:
            if path not in tools and not find_server(catalog, path):
                found = await self._find_type(catalog, path, list(tools.values()))
                if found:
                    types[path] = found
        return await self._describe_all(catalog, paths, tools, types)

    async def _describe_all(
        self, catalog: Catalog, paths: Sequence[str], tools: dict[str, CatalogTool], types: dict[str, ToolType]
    ) -> str:
        """Describe each path within a share of the budget, and print each type only once."""
        sheet = Sheet((tool.python_name for tool in tools.values()), reserved=types)
        for tool in tools.values():
            sheet.expect(tool.function(self._observed(tool)))
        texts: dict[str, str] = {}
        bytes_left = self._budget
        # Tools go first, so that a type which is asked for is the one that its name means from now on.
        for path in sorted(paths, key=lambda path: path not in tools):
            budget = max(bytes_left // (len(paths) - len(texts)) - 2, MIN_TEXT_BYTES)
            if path in tools:
                tool = tools[path]
                # Beside a type, a tool mostly says whose type is meant, so its result is only named.
                shown = sheet.stub(tool.function(self._observed(tool)), budget, open_result=not types)
                self._memory.remember(tool, shown)
                texts[path] = shown.text
            elif path in types:
                shown = sheet.define(types[path].ref, budget)
                self._memory.remember(types[path].tool, shown)
                texts[path] = shown.text
            elif server := find_server(catalog, path):
                texts[path] = server_page(self._with_current_status(server), self._observed, budget)
            else:
                texts[path] = await self._explain_unknown(catalog, path)
            bytes_left -= size(texts[path]) + 2
            await asyncio.sleep(0)
        return "\n\n".join(texts[path] for path in paths)

    async def _explain_unknown(self, catalog: Catalog, path: str) -> str:
        name, _, tool_name = path.removeprefix("tools.").partition(".")
        server = catalog.server(name)
        if server and not server.listing:
            return server_line(self._with_current_status(server))
        if tool_name:
            return catalog.unknown(name, tool_name).text
        same_name = [tool.path for tool in catalog if name in (tool.tool.name, tool.python_name)]
        if same_name:
            return f"Several servers have {path[:80]!r}: {join_what_fits(same_name, MIN_TEXT_BYTES, '{} more', ', ')}."

        server_names = [server.python_name for server in catalog.servers]
        close = [f"tools.{server_name}" for server_name in nearest(name, server_names)]
        close += [tool.path for tool in await self._index.by_keywords(catalog, name, 3)]
        text = f"There is no server, tool or type {path[:80]!r}."
        if close:
            text += f" Did you mean {' or '.join(close)}?"
        return f'{text} A tool is "server.tool", and a type goes beside its tool: ("server.tool", "Type").'

    async def _find_type(self, catalog: Catalog, name: str, named_tools: list[CatalogTool]) -> ToolType | None:
        """Look for a type in the tools named beside it, then in the stubs shown before, then in likely tools."""
        if not name.isidentifier():
            return None
        remembered = self._memory.types.get(name)
        if remembered and remembered.tool in named_tools:
            return remembered
        found = await self._scan_for_type(named_tools, name)
        if found:
            return found
        if remembered:
            server = catalog.server(remembered.tool.server)
            if server and remembered.tool in server.tools:
                return remembered
        if name.islower():
            return None
        # A type is named after its tool or its component, so the tools that share its words are the likeliest.
        likely = await self._index.by_keywords(catalog, name, SCANNED_TOOLS)
        return await self._scan_for_type(dict.fromkeys([*likely, *islice(catalog, SCANNED_TOOLS)]), name)

    async def _scan_for_type(self, tools: Iterable[CatalogTool], name: str) -> ToolType | None:
        """Look through these tools' stubs, and then through the types that those stubs only name."""
        pending: deque[CatalogTool | ToolType] = deque(tools)
        seen: set[tuple[str, str]] = set()
        for _ in range(SCANNED_STUBS):
            if not pending:
                break
            item = pending.popleft()
            if isinstance(item, ToolType):
                tool = item.tool
                scanned = expand(item.ref, SCANNED_STUB_BYTES)
            else:
                tool = item
                scanned = stub(tool.function(self._observed(tool)), SCANNED_STUB_BYTES)
            if name in scanned.types:
                return ToolType(tool, scanned.types[name])
            if not scanned.complete:
                pending += [
                    ToolType(tool, ref) for ref in scanned.types.values() if (tool.server, ref.name) not in seen
                ]
                seen |= {(tool.server, other) for other in scanned.types}
            await asyncio.sleep(0)
        return None

    async def _wait_for_servers_in(self, paths: Sequence[str]) -> Catalog:
        """Return the caller's catalog, after waiting for the first listing of each server that the paths name."""
        servers = self._snapshot.visible.servers
        unlisted = [server.name for server in servers if not server.listing and _is_named(server, paths)]
        if unlisted:
            await self._snapshot.fill(unlisted, self._at_most(NEEDED_SECONDS))
        return self._snapshot.visible

    async def _wait_for_all_servers(self) -> Catalog:
        """Return the caller's catalog, after a long wait for any server's first listing and a short one for all."""
        servers = self._snapshot.visible.servers
        unlisted = [server.name for server in servers if not server.listing]
        if unlisted:
            await self._snapshot.upstreams.listed(unlisted, seconds=0)  # This starts a caller's own, if need be.
            await self._snapshot.upstreams.until(lambda: self._can_answer(servers), self._at_most(NEEDED_SECONDS))
            await self._snapshot.fill(unlisted, self._at_most(self._memory.others_deadline - time.monotonic()))
        return self._snapshot.visible

    def _at_most(self, seconds: float) -> float:
        """Shorten a wait to half of the time that the run has left."""
        return min(seconds, self._seconds_left() / 2)

    def _can_answer(self, servers: Sequence[CatalogServer]) -> bool:
        """Whether some server has listed its tools, or none is going to."""
        states = [self._snapshot.upstreams.state(server.name) for server in servers]
        return any(listing for _, listing in states) or all(status.state != "connecting" for status, _ in states)

    def _with_current_status(self, server: CatalogServer) -> CatalogServer:
        status, _ = self._snapshot.upstreams.state(server.name)
        return server if status == server.status else replace(server, status=status)


def _is_named(server: CatalogServer, paths: Sequence[str]) -> bool:
    """Whether any path is this server's, or that of one of its tools."""
    names = (server.name, server.python_name, f"tools.{server.name}", f"tools.{server.python_name}")
    prefixes = tuple(f"{name}." for name in names)
    return any(path == server.name or f"{path}.".replace("/", ".").startswith(prefixes) for path in paths)


def _find_tool(catalog: Catalog, path: str) -> CatalogTool | None:
    """The tool at a path, or else the only tool with this bare name, unless a server has that name."""
    tool = catalog.find(path)
    if tool or find_server(catalog, path):
        return tool
    same_name = list(filter(None, (server.find(path) for server in catalog.servers)))
    return same_name[0] if len(same_name) == 1 else None
