"""The catalog: an immutable table of the tools and their Python names. Stubs, pre-flight and calls all read it."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from codemode_stubgen import Function, Parameters, parameters, python_names
from mcp_codemode.catalog.paging.parameters import Paging, find_paging
from mcp_codemode.catalog.paging.schemas import may_hold_list
from mcp_codemode.catalog.suggestions import nearest
from mcp_codemode.common import jsonio
from mcp_codemode.common.models import Json, Listing, Status, Tool

MAX_REMEMBERED_UNKNOWN_NAMES = 256
"""A loop may ask for the same unknown name again and again, and finding suggestions is slow."""
MAX_NAME_CHARS = 200
"""How much of an unknown name is read for a suggestion."""
MAX_LISTED_NAMES_CHARS = 400

_STATE_TEXTS = {
    "idle": "starts at its first call",
    "connecting": "is still connecting",
    "ready": "is ready",
    "failed": "is unavailable",
    "needs login": "is not connected",
}


@dataclass(frozen=True, eq=False)
class CatalogTool:
    """One tool as scripts see it."""

    server: str
    python_server: str
    python_name: str
    tool: Tool
    """The tool as its upstream lists it."""
    read_only: bool
    """This and the next two are the tool's annotations, as the config's `reads` and `writes` correct them."""
    repeatable: bool
    destructive: bool

    @cached_property
    def key(self) -> str:
        """`server.tool`, in original names."""
        return f"{self.server}.{self.tool.name}"

    @cached_property
    def python_key(self) -> str:
        """`server.tool`, in Python names."""
        return f"{self.python_server}.{self.python_name}"

    @property
    def path(self) -> str:
        """`tools.server.tool`, as a script writes it."""
        return f"tools.{self.python_key}"

    @property
    def spellings(self) -> set[str]:
        """Every `server.tool` that a pattern may use for this tool."""
        names = (self.tool.name, self.python_name, *unmasked_names(self.tool))
        return {f"{server}.{name}" for server in (self.server, self.python_server) for name in names}

    @cached_property
    def parameters(self) -> Parameters:
        return parameters(self.tool.schemas.input)

    @cached_property
    def paging(self) -> Paging:
        return find_paging(self.tool.schemas.input)

    @cached_property
    def is_paged(self) -> bool:
        """Whether its schemas show a paged list. Many writes take a `page` or an `offset` that means something else."""
        return self._may_be_a_read() and self.paging.is_evident and may_hold_list(self.tool.schemas.output)

    @cached_property
    def schema_digest(self) -> str:
        schemas = self.tool.schemas
        return hashlib.sha256(jsonio.dumps([schemas.input, schemas.output], sort_keys=True)).hexdigest()[:16]

    def function(self, observed: Json | None = None) -> Function:
        """The tool for the stub generator. `observed` is a learned schema of its results."""
        schemas = self.tool.schemas
        return Function(
            self.python_server,
            self.python_name,
            self.tool.description,
            schemas.input,
            observed or schemas.output,
            bool(observed),
            self.is_paged and may_hold_list(observed),
        )

    def _may_be_a_read(self) -> bool:
        if self.read_only and not self.tool.source:
            return True
        page_size = self.paging.size
        if page_size is None or self.destructive:
            return False
        # An MCP tool with no annotations counts as a write. So does a search by POST, whose page size is in its body.
        is_mcp_tool = self.tool.definition is not None
        return is_mcp_tool or len(page_size.path) > 1


@dataclass(frozen=True, eq=False)
class CatalogServer:
    """One server's tools. `tools` stays the same object for as long as `listing` does."""

    name: str
    python_name: str
    status: Status
    listing: Listing | None = None
    """None until the server has listed its tools."""
    tools: tuple[CatalogTool, ...] = ()

    @cached_property
    def _by_name(self) -> dict[str, CatalogTool]:
        by_original_name = {tool.tool.name: tool for tool in self.tools}
        by_python_name = {tool.python_name: tool for tool in self.tools}
        return by_original_name | by_python_name

    def find(self, name: str) -> CatalogTool | None:
        """The tool with this original or Python name."""
        return self._by_name.get(name)

    @property
    def may_announce_tools(self) -> bool:
        """Only an MCP server announces new tools, and only its tools have a `definition`."""
        return bool(self.tools) and self.tools[0].tool.definition is not None

    def as_read_only_tool(self, tool: Tool) -> CatalogTool:
        """One of this server's prompts or resource requests, in the form that policy and the call route take."""
        return CatalogTool(
            self.name, self.python_name, tool.name, tool, read_only=True, repeatable=True, destructive=False
        )

    @property
    def state_text(self) -> str:
        text = f"server {self.name!r} {_STATE_TEXTS[self.status.state]}"
        if self.status.cause:
            return f"{text}: {self.status.cause}"
        return f"{text}."


@dataclass(frozen=True)
class UnknownName:
    """The error for a server or a tool that does not exist."""

    text: str
    likeliest: CatalogTool | None = None
    """The tool that the text suggests first, or the one of that name on the server that it suggests."""


@dataclass(frozen=True, eq=False)
class Catalog:
    """All servers and their tools, at one moment."""

    servers: tuple[CatalogServer, ...] = ()

    @cached_property
    def _by_name(self) -> dict[str, CatalogServer]:
        by_original_name = {server.name: server for server in self.servers}
        by_python_name = {server.python_name: server for server in self.servers}
        return by_original_name | by_python_name

    @cached_property
    def tools(self) -> tuple[CatalogTool, ...]:
        """Every server's tools, as `CatalogServer.tools` has one server's."""
        return tuple(self)

    def __iter__(self) -> Iterator[CatalogTool]:
        for server in self.servers:
            yield from server.tools

    def server(self, name: str) -> CatalogServer | None:
        """The server with this original or Python name."""
        return self._by_name.get(name)

    def find(self, path: str) -> CatalogTool | None:
        """The tool at `server.tool` or `tools.server.tool`. Original names may hold dots, so each dot is tried."""
        longest_server_name = max(map(len, self._by_name), default=0)
        for text in dict.fromkeys((path.removeprefix("tools."), path)):
            for separator in re.finditer(r"[./]", text[: longest_server_name + 1]):
                server = self.server(text[: separator.start()])
                tool = server.find(text[separator.end() :]) if server else None
                if tool:
                    return tool
        return None

    def filled_from(self, later: "Catalog") -> "Catalog":
        """This catalog, with a later one's version of each server that had not listed its tools."""
        servers = []
        for server in self.servers:
            if server.listing is None:
                server = later.server(server.name) or server
            servers.append(server)
        if tuple(servers) == self.servers:
            return self
        return Catalog(tuple(servers))

    def unknown(self, server: str, tool: str | None = None) -> UnknownName:
        """Say that a server, or its tool, does not exist, and what was probably meant."""
        names = server[:MAX_NAME_CHARS], tool[:MAX_NAME_CHARS] if tool else tool
        if names not in self._unknown_names:
            if len(self._unknown_names) == MAX_REMEMBERED_UNKNOWN_NAMES:
                self._unknown_names.clear()
            self._unknown_names[names] = self._explain_unknown(*names)
        return self._unknown_names[names]

    @cached_property
    def _unknown_names(self) -> dict[tuple[str, str | None], UnknownName]:
        return {}

    def _explain_unknown(self, server_name: str, tool_name: str | None) -> UnknownName:
        server = self.server(server_name)
        if server is None or tool_name is None:
            return self._unknown_server(server_name, tool_name)
        return self._unknown_tool(server, tool_name)

    def _unknown_server(self, server_name: str, tool_name: str | None) -> UnknownName:
        names = [server.python_name for server in self.servers]
        # The script may have left the server out, or named a real tool under a server that does not exist.
        paths = [tool.path for tool in self if tool.python_name in (server_name, tool_name)][:3]
        if not paths:
            paths = [f"tools.{name}" for name in nearest(server_name, names)]
        return self._with_advice(f"There is no server {server_name[:80]!r}.", paths, names, tool_name)

    def _unknown_tool(self, server: CatalogServer, tool_name: str) -> UnknownName:
        server_path = f"tools.{server.python_name}"
        if server.listing and tool_name in server.listing.broken:
            return UnknownName(f"{server_path}.{tool_name} cannot be used. {server.listing.broken[tool_name]}")
        names = [tool.python_name for tool in server.tools]
        paths = [f"{server_path}.{name}" for name in nearest(tool_name, names)]
        paths += [tool.path for tool in self if tool.python_name == tool_name][:2]  # It may be another server's.
        return self._with_advice(f"{server_path} has no tool {tool_name[:80]!r}.", paths, names, tool_name)

    def _with_advice(self, text: str, suggested: list[str], available: list[str], tool_name: str | None) -> UnknownName:
        if suggested:
            likeliest = self.find(suggested[0]) or self.find(f"{suggested[0]}.{tool_name}")
            return UnknownName(f"{text} Did you mean {' or '.join(suggested)}?", likeliest)
        listed = ", ".join(available) or "none"
        if len(listed) <= MAX_LISTED_NAMES_CHARS:
            return UnknownName(f"{text} Available: {listed}.")
        return UnknownName(f"{text} Find the right one with search_tools(...).")


def unmasked_names(tool: Tool) -> list[str]:
    """The tool's names before a secret in them was masked. A pattern that names the tool must still match it."""
    if tool.original is None or tool.original.name == tool.name:
        return []
    return [tool.original.name, *python_names([tool.original.name]).values()]
